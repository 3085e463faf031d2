//! All that differs between the kinds of Ray object, as plain facts.
//!
//! Each kind has a file that starts from a plain cluster's facts, and changes those that differ.

mod borrowing_job;
mod cluster;
mod dispatched;
mod job;
mod service;

use jiff::Timestamp;

use super::Context;
use crate::api::{Condition, Kind, PodSet, Ray};
use crate::cache::Claim;

pub struct Subject<'a> {
    /// The object whose spec says what pods there will be: the cluster, or a job that has none yet.
    pub current: Option<&'a Ray>,
    /// That object without what we added to its templates, and at the size that it starts with.
    pub as_written: Option<Ray>,
    /// What a new core would need.
    pub pod_sets: Vec<PodSet>,
    /// The WorkloadPriorityClass of the workers above its minimum, if they are optional.
    pub burst_class: Option<&'a str>,
    /// Its core holds only `minReplicas`, and bursts hold the rest.
    pub starts_at_minimum: bool,
    pub wants_to_run: bool,
    /// False if it wants to run, but it is too early to ask for quota.
    pub may_ask: bool,
    /// It is a job that has started and not ended, whether or not it has a cluster just now.
    pub is_under_way: bool,
    /// It is under way, and its next cluster is yet to be made or started.
    pub awaits_cluster: bool,
    /// A cluster that KubeRay has made for the running job. Every such cluster is born suspended.
    pub cluster_to_start: Option<&'a Ray>,
    /// KubeRay will not submit it until every pod that its cluster asks for runs.
    pub awaits_whole_cluster: bool,
    /// It cannot be suspended, so it starts when its pod is ungated.
    pub starts_at_its_gate: bool,
    /// It is a cluster that a RayService prepares or retires beside its active one.
    pub is_upgrade: bool,
    /// Whether Kueue is to take it for ready, if that does not depend on its cluster's pods.
    pub is_ready: Option<bool>,
    /// The condition that its Workload ends with, once it has ended for good.
    pub ending: Option<Condition>,
    /// The object that its clusters are copied from, which holds placement if Kueue started it.
    pub parent: Option<&'a Ray>,
    pub stopping: Stopping<'a>,
}

/// How it is made to stop. A cluster that is not named here is suspended.
#[derive(Default)]
pub struct Stopping<'a> {
    /// To be suspended in the place of its cluster.
    pub suspend_instead: Option<&'a Ray>,
    /// It is suspended, and its cluster has yet to follow.
    pub has_begun: bool,
    /// Clusters that nothing will use again, which are deleted.
    pub left_over: Vec<&'a Ray>,
    /// Clusters that KubeRay is about to delete, which are left to it.
    pub doomed: Vec<&'a Ray>,
    /// KubeRay deletes its clusters in the end, also those that are suspended.
    pub deletes_clusters: bool,
    /// KubeRay deletes its submitter when it is suspended.
    pub deletes_submitter: bool,
    /// Its pods are in another cluster, and count as running until then.
    pub awaited_until: Option<Timestamp>,
}

impl<'a> Subject<'a> {
    pub fn of(claim: &Claim<'a>, context: &Context) -> Self {
        let is_served = |ray: &Ray| ray.meta.controller_of_kind(Kind::RayService).is_some();
        if let Some(ray) = claim.subject.filter(|ray| ray.is_dispatched()) {
            return dispatched::describe(ray, claim, context);
        }
        match claim.job() {
            Some(job) if job.borrows_cluster() => borrowing_job::describe(job, claim, context),
            Some(job) => job::describe(job, claim, context),
            None if claim.subject.is_none() => job::describe_deleted(claim, context),
            None if claim.subject.is_some_and(is_served) => service::describe(claim, context),
            None => cluster::describe(claim.subject, claim, context),
        }
    }
}

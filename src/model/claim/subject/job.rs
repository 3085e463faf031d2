//! A RayJob. KubeRay makes a new cluster for each of its runs, and deletes it to suspend the job.

use super::cluster;
use super::description::{Run, Stopping, Subject, SubjectKind};
use crate::model::api::{Condition, ConditionType, JobState, Ray, Role};
use crate::model::claim::{Claim, Context, suspend};
use crate::model::podsets::{growth, pod_sets, submitter_set};

const LONGEST_MESSAGE: usize = 1024;

pub fn describe<'a>(job: &'a Ray, claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let rules = context.pod_set_rules(job);
    let child = current_child(job, claim);
    let mut subject = cluster::describe(child.or(Some(job)), claim, context);
    if child.is_some() {
        // A cluster's spec does not have the submitter, whose PodSet comes before the cleanup's.
        let cleanup = subject.pod_sets.pop_if(|set| set.role() == Role::RedisCleanup);
        subject.pod_sets.extend(submitter_set(&suspend::unplaced(job), &rules));
        subject.pod_sets.extend(cleanup);
    }
    subject.kind = SubjectKind::Job(job);
    subject.run = run(job, child, claim);
    if subject.is_under_way() {
        subject.parent = Some(job);
    }
    if job.has_ended() {
        subject.wants_to_run = false;
        subject.ending = Some(ending(job));
    }
    // Another webhook may add to a job's cluster as it is made. Suspending the job would only make
    // the same cluster again, so that cluster stays, and is queued as it is.
    let keeps_its_cluster = job.status.job_deployment_status == JobState::Initializing
        && subject.cluster_to_start().is_some()
        && !growth(&pod_sets(&suspend::unplaced(job), &rules), &subject.pod_sets).is_empty();
    subject.stopping = stopping(job, keeps_its_cluster, claim);
    subject
}

fn run<'a>(job: &Ray, child: Option<&'a Ray>, claim: &Claim) -> Run<'a> {
    let has_running_cluster = claim.running_cluster().is_some();
    if job.has_ended() {
        return Run::NotUnderWay;
    }
    if job.is_suspended() && has_running_cluster {
        return Run::Suspending;
    }
    if !job.is_on() {
        return Run::NotUnderWay;
    }
    let is_in_an_attempt =
        !matches!(job.status.job_deployment_status, JobState::New | JobState::BetweenRuns);
    match child {
        Some(child) if child.is_paused() => Run::HasCluster,
        Some(child) if child.is_suspended() && is_in_an_attempt => Run::ClusterToStart(child),
        _ if has_running_cluster => Run::HasCluster,
        _ => Run::AwaitsCluster,
    }
}

fn stopping<'a>(job: &'a Ray, keeps_its_cluster: bool, claim: &Claim<'a>) -> Stopping<'a> {
    let mut stopping = Stopping {
        deletes_clusters: job.status.job_deployment_status != JobState::Waiting
            && !keeps_its_cluster,
        ..Stopping::default()
    };
    if job.heeds_suspend() && !job.is_suspended() && !keeps_its_cluster {
        stopping.suspend_instead = Some(job);
    }
    // Suspending a job that has ended would fail it, or run it again.
    if job.has_ended() {
        stopping.left_over = claim.children().collect();
    }
    if job.meta.is_terminating() || job.heeds_suspend() {
        stopping.doomed = claim.children().collect();
    }
    stopping
}

/// A claim whose object is gone. If that was a job, its clusters are about to follow.
pub fn describe_deleted<'a>(claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let stopping = Stopping {
        doomed: claim.children().collect(),
        deletes_clusters: true,
        ..Stopping::default()
    };
    Subject { stopping, ..cluster::describe(None, claim, context) }
}

/// The cluster for the current run, if there is one and it is to stay.
fn current_child<'a>(job: &Ray, claim: &Claim<'a>) -> Option<&'a Ray> {
    if job.is_suspended() && job.heeds_suspend() {
        return None;
    }
    let mut clusters = claim.clusters.iter().copied();
    clusters.find(|child| {
        child.meta.name == job.status.ray_cluster_name && !child.meta.is_terminating()
    })
}

pub fn ending(job: &Ray) -> Condition {
    let status = &job.status;
    // KubeRay calls a job that was stopped Complete too.
    let has_succeeded =
        status.job_deployment_status == JobState::Complete && status.job_status == "SUCCEEDED";
    let message: String = status.message.chars().take(LONGEST_MESSAGE).collect();
    let reason = if has_succeeded { "Succeeded" } else { "Failed" };
    Condition::new(ConditionType::FINISHED, true, reason, message)
}

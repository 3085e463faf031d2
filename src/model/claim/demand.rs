//! How much of a reservation is still needed: for pods that exist, and for pods yet to come.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::worker_places::{close_retired_flavors, share_out};
use super::{Account, Claim, Context, Deadline, Pods, Reservation, Share, Subject};
use crate::model::api::{Condition, PodSet, Ray, Role, keys};

/// How long KubeRay may go on making pods from an older spec, if it does not say that it stopped.
const OPERATOR_LAG: SignedDuration = SignedDuration::from_secs(10);

pub struct Demand<'a> {
    /// The shares of the [`Account`], each with the pods that are yet to come added to `needed`.
    pub shares: Vec<Share<'a>>,
    /// By PodSet name, how many more pods the running cluster asks for than it has quota for.
    pub missing: BTreeMap<String, u32>,
    /// KubeRay makes no more pods than the current specs ask for.
    pub is_settled: bool,
    /// The cluster has more workers than it asks for, so some of them are going to leave.
    pub is_shrinking: bool,
    /// When we stop waiting for KubeRay to acknowledge a spec.
    pub changes_at: Option<Timestamp>,
}

impl<'a> Demand<'a> {
    pub fn new(
        account: Account<'a>,
        claim: &Claim<'a>,
        subject: &Subject,
        reservation: &Reservation<'a>,
        pods: &Pods<'a>,
        is_stopping: bool,
        context: &Context,
    ) -> Self {
        let is_stopping = is_stopping && subject.stopping.awaited_until.is_none();
        let lag = context.deadline(claim.spec_seen_at, OPERATOR_LAG);
        let forecast = Forecast { claim, subject, is_stopping, lag };
        let cleanup_payer = reservation.cleanup_payer(context.config).map(|(_, set)| &set.name);
        let expects_cleanup = forecast.expects_cleanup(context);

        let mut shares: Vec<Share> = Vec::with_capacity(account.shares.len());
        for mut share in account.shares {
            let set = share.set;
            if share.is_burst {
                let mut waiting = pods.waiting.iter().filter(|pod| pod.belongs_to(set));
                // The group's pods may have become larger since the burst was asked for.
                share.takes_new_pods = !share.workload.is_revoked()
                    && (share.is_full() || waiting.all(|pod| pod.fits(set)));
            } else if let Some(first) = shares.iter().find(|first| first.set.name == set.name) {
                // An inherited Workload is needed only for the pods that exceed the core's count.
                share.needed = first.present().saturating_sub(first.held);
            } else {
                share.takes_new_pods = share.role != Role::Submitter || subject.is_under_way();
                share.needed = share.needed.max(forecast.pods_to_come(set, share.held));
                if expects_cleanup && cleanup_payer == Some(&set.name) {
                    share.needed = share.needed.max(1);
                }
            }
            shares.push(share);
        }

        let mut missing = BTreeMap::new();
        if !is_stopping
            && reservation.core.is_some()
            && let Some(cluster) = claim.running_cluster()
        {
            for group in cluster.worker_groups().iter().filter(|group| group.is_gated()) {
                close_retired_flavors(group, &mut shares, context.catalog);
                let elsewhere = claim.pods_left_out(&group.pod_set());
                missing.insert(group.pod_set(), share_out(group, &mut shares, elsewhere));
            }
        }
        missing.retain(|_, count| *count > 0);

        let groups = claim.running_clusters().flat_map(Ray::worker_groups);
        let asked: usize = groups.map(|group| group.pod_count() as usize).sum();
        let workers = pods.present.iter().filter(|pod| pod.role == Role::Worker).count();
        let is_shrinking = workers + claim.all_pods_left_out() > asked;

        let is_settled = forecast.clusters().all(|cluster| forecast.has_settled(cluster));
        let mut changes_at = subject.stopping.awaited_until;
        if !shares.is_empty() && !is_settled {
            changes_at = lag.pending().or(changes_at);
        }
        Self { shares, missing, is_settled, is_shrinking, changes_at }
    }

    /// The shares of each Workload.
    pub fn by_workload(&self) -> impl Iterator<Item = &[Share<'a>]> {
        self.shares.chunk_by(|one, next| std::ptr::eq(one.workload, next.workload))
    }

    pub fn burst_shares(&self) -> impl Iterator<Item = &Share<'a>> {
        self.shares.iter().filter(|share| share.is_burst)
    }

    pub fn group_shares(&self, pod_set: &str) -> impl Iterator<Item = &Share<'a>> {
        self.shares.iter().filter(move |share| share.is_for_workers(pod_set))
    }
}

/// Works out which pods KubeRay may still create.
struct Forecast<'a> {
    claim: &'a Claim<'a>,
    subject: &'a Subject<'a>,
    is_stopping: bool,
    /// Until then, KubeRay may be acting on an older spec.
    lag: Deadline,
}

impl Forecast<'_> {
    fn clusters(&self) -> impl Iterator<Item = &Ray> {
        self.claim.clusters.iter().copied().filter(|cluster| !cluster.meta.is_terminating())
    }

    fn has_settled(&self, cluster: &Ray) -> bool {
        let is_unreadable = cluster.fault.is_some() && !cluster.is_suspended();
        !is_unreadable && (is_acknowledged(cluster) || self.lag.has_passed())
    }

    /// Quota that is given back cannot be had again, so a job keeps all of it between its clusters.
    fn keeps_all(&self) -> bool {
        self.subject.awaits_cluster() && self.claim.running_cluster().is_none() && !self.is_stopping
    }

    /// How many pods of the set there may be at once, from now on.
    fn pods_to_come(&self, set: &PodSet, held: u32) -> u32 {
        match set.role() {
            Role::Head | Role::Worker if self.keeps_all() => held,
            Role::Head | Role::Worker => {
                let mut most = 0;
                for cluster in self.clusters() {
                    if !cluster.is_suspended() {
                        most = most.max(pod_count(cluster, set));
                    }
                    if !self.has_settled(cluster) {
                        most = most.max(held);
                    }
                }
                most
            }
            Role::Submitter if self.subject.is_under_way() && !self.is_stopping => 1,
            Role::Submitter | Role::RedisCleanup => 0,
        }
    }

    fn expects_cleanup(&self, context: &Context) -> bool {
        let claim = self.claim;
        if !context.config.accounts_for_cleanup()
            || context.catalog.is_namespace_terminating(&claim.id.namespace)
        {
            return false;
        }
        let next_cluster_will = self.keeps_all() && claim.subject.is_some_and(Ray::uses_redis);
        next_cluster_will || claim.clusters.iter().any(|ray| self.will_run_cleanup(ray, context))
    }

    fn will_run_cleanup(&self, cluster: &Ray, context: &Context) -> bool {
        if cluster.meta.is_terminating() {
            return cluster.meta.has_finalizer(keys::RAY_CLEANUP_FINALIZER)
                && !context.is_stuck(&cluster.meta);
        }
        // A suspended cluster may stay so for ever, unless it is sure to be deleted.
        let will_be_deleted = cluster.is_deletion_deferred()
            || (self.subject.stopping.deletes_clusters && self.claim.belongs_to_job(cluster));
        cluster.uses_redis() && (cluster.is_on() || will_be_deleted)
    }
}

/// Whether KubeRay's status shows that it makes no more pods than the current spec asks for.
fn is_acknowledged(cluster: &Ray) -> bool {
    let conditions = &cluster.status.conditions;
    if cluster.is_suspended() {
        return cluster.meta.generation <= 1
            || Condition::holds(conditions, "RayClusterSuspending")
            || Condition::holds(conditions, "RayClusterSuspended");
    }
    let counts = cluster.worker_groups().iter().map(|group| i64::from(group.pod_count()));
    cluster.status.desired_worker_replicas == counts.sum::<i64>()
}

/// How many pods of the set the cluster's spec asks for.
pub fn pod_count(cluster: &Ray, set: &PodSet) -> u32 {
    match set.role() {
        Role::Head if cluster.fault.is_none() => 1,
        Role::Worker => cluster.worker_group(&set.name).map_or(0, |group| group.pod_count()),
        Role::Head | Role::Submitter | Role::RedisCleanup => 0,
    }
}

//! How much of a reservation is still needed: for pods that exist, and for pods yet to come.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::share::{Share, close_retired_flavors, share_out};
use super::{Context, Pods, Reservation, Subject};
use crate::api::{Condition, Pod, PodSet, Ray, Role, keys};
use crate::cache::Claim;

/// How long KubeRay may go on making pods from an older spec, if it does not say that it stopped.
const OPERATOR_LAG: SignedDuration = SignedDuration::from_secs(10);

pub struct Demand<'a> {
    /// The core's first, then the bursts' from the oldest on.
    pub shares: Vec<Share<'a>>,
    /// By PodSet name, how many more pods the running cluster asks for than it has quota for.
    pub missing: BTreeMap<String, u32>,
    /// KubeRay makes no more pods than the current specs ask for.
    pub is_settled: bool,
    /// It has more workers than it asks for, so more of them are going to leave.
    pub is_shrinking: bool,
    /// When we stop waiting for KubeRay to acknowledge a spec.
    pub changes_at: Option<Timestamp>,
}

impl<'a> Demand<'a> {
    pub fn of(
        claim: &Claim<'a>,
        subject: &Subject,
        reservation: &Reservation<'a>,
        pods: &Pods<'a>,
        is_stopping: bool,
        context: &Context,
    ) -> Self {
        let is_stopping = is_stopping && subject.stopping.awaited_until.is_none();
        // Quota that is given back cannot be had again, so a job keeps it all between its clusters.
        let keeps_all = subject.awaits_cluster && !is_stopping;
        let lag = context.deadline(claim.spec_seen_at, OPERATOR_LAG);
        let alive = || claim.clusters.iter().filter(|cluster| !cluster.meta.is_terminating());
        let has_settled = |cluster: &Ray| {
            let is_unreadable = cluster.fault.is_some() && !cluster.is_suspended();
            !is_unreadable && (is_acknowledged(cluster) || lag.has_passed())
        };
        let to_come = |set: &PodSet, held: u32| {
            let of_cluster = |cluster: &&Ray| {
                let count = if cluster.is_suspended() { 0 } else { pod_count(cluster, set) };
                if has_settled(cluster) { count } else { count.max(held) }
            };
            match set.role() {
                Role::Head | Role::Worker if keeps_all => held,
                Role::Head | Role::Worker => alive().map(of_cluster).max().unwrap_or(0),
                Role::Submitter => u32::from(subject.is_under_way && !is_stopping),
                Role::RedisCleanup => 0,
            }
        };
        let cleanup_payer = reservation.cleanup_payer(context.config).map(|(_, set)| &set.name);
        let expects_cleanup = cleanup_is_to_come(claim, subject, keeps_all, context);

        let mut core_pods = Vec::new();
        let mut burst_pods = vec![Vec::new(); reservation.bursts.len()];
        for &pod in &pods.present {
            match reservation.burst_index(pod).and_then(|index| burst_pods.get_mut(index)) {
                Some(members) => members.push(pod),
                None => core_pods.push(pod),
            }
        }

        let mut shares: Vec<Share> = Vec::with_capacity(reservation.bursts.len() + 4);
        for (workload, set) in reservation.sets() {
            let (role, pays_for_cleanup) = (set.role(), cleanup_payer == Some(&set.name));
            let is_paid_here = |pod: &&Pod| match pod.role {
                Role::RedisCleanup => pays_for_cleanup,
                _ => pod.belongs_to(set),
            };
            let mut share = Share::new(workload, set, Vec::new());
            match shares.iter().find(|earlier| earlier.set.name == set.name) {
                Some(earlier) => share.needed = earlier.present().saturating_sub(earlier.held),
                None => {
                    share.pods.extend(core_pods.iter().copied().filter(is_paid_here));
                    share.takes_new_pods = role != Role::Submitter || subject.is_under_way;
                    share.needed = to_come(set, share.held)
                        .max(share.present())
                        .max((pays_for_cleanup && expects_cleanup).into());
                }
            }
            shares.push(share);
        }
        for (burst, members) in reservation.bursts.iter().zip(burst_pods) {
            let Some(set) = burst.spec.pod_sets.first() else { continue };
            let mut share = Share::new(burst, set, members);
            let mut waiting = pods.waiting.iter().filter(|pod| pod.belongs_to(set));
            // The group's pods may have become larger since the burst was asked for.
            share.takes_new_pods =
                !burst.is_revoked() && (share.is_full() || waiting.all(|pod| pod.fits(set)));
            shares.push(share);
        }

        let mut missing = BTreeMap::new();
        if !is_stopping && !reservation.is_empty() {
            let groups = claim.running_clusters().take(1).flat_map(Ray::worker_groups);
            for group in groups.filter(|group| group.is_gated()) {
                close_retired_flavors(group, &mut shares, context.catalog);
                let elsewhere = claim.pods_left_out(&group.pod_set());
                missing.insert(group.pod_set(), share_out(group, &mut shares, elsewhere));
            }
        }
        missing.retain(|_, count| *count > 0);
        let is_settled = alive().all(|cluster| has_settled(cluster));
        let asked = claim.running_clusters().flat_map(Ray::worker_groups);
        let asked: usize = asked.map(|group| group.pod_count() as usize).sum();
        let workers = pods.present.iter().filter(|pod| pod.role == Role::Worker).count();
        let is_shrinking = workers + claim.all_pods_left_out() > asked;
        let changes_at = lag.pending().filter(|_| !shares.is_empty() && !is_settled);
        let changes_at = changes_at.or(subject.stopping.awaited_until);
        Self { shares, missing, is_settled, is_shrinking, changes_at }
    }

    /// The shares of each Workload.
    pub fn by_workload(&self) -> impl Iterator<Item = &[Share<'a>]> {
        self.shares.chunk_by(|one, next| std::ptr::eq(one.workload, next.workload))
    }

    pub fn of_bursts(&self) -> impl Iterator<Item = &Share<'a>> {
        self.shares.iter().filter(|share| share.is_burst)
    }

    pub fn of_group(&self, pod_set: &str) -> impl Iterator<Item = &Share<'a>> {
        self.shares.iter().filter(move |share| share.is_for_workers(pod_set))
    }
}

/// Whether KubeRay's status shows that it makes no more pods than the current spec asks for.
fn is_acknowledged(cluster: &Ray) -> bool {
    if cluster.is_suspended() {
        let says = |condition| Condition::holds(&cluster.status.conditions, condition);
        return cluster.meta.generation <= 1
            || says("RayClusterSuspending")
            || says("RayClusterSuspended");
    }
    let counts = cluster.worker_groups().iter().map(|group| i64::from(group.pod_count()));
    cluster.status.desired_worker_replicas == counts.sum::<i64>()
}

fn cleanup_is_to_come(
    claim: &Claim,
    subject: &Subject,
    awaits_cluster: bool,
    context: &Context,
) -> bool {
    let will_run = |cluster: &&Ray| {
        if cluster.meta.is_terminating() {
            return cluster.meta.has_finalizer(keys::RAY_CLEANUP_FINALIZER)
                && !context.is_stuck(&cluster.meta);
        }
        // A suspended cluster may stay so for ever, unless it is sure to be deleted.
        let will_be_deleted = cluster.is_deletion_deferred()
            || (subject.stopping.deletes_clusters && claim.belongs_to_job(cluster));
        cluster.uses_redis() && (cluster.is_on() || will_be_deleted)
    };
    let next_cluster_will = awaits_cluster && claim.subject.is_some_and(Ray::uses_redis);
    context.config.accounts_for_cleanup()
        && !context.catalog.is_namespace_terminating(&claim.id.namespace)
        && (next_cluster_will || claim.clusters.iter().any(will_run))
}

/// How many pods of the set the cluster's spec asks for.
pub fn pod_count(cluster: &Ray, set: &PodSet) -> u32 {
    match set.role() {
        Role::Head => u32::from(cluster.fault.is_none()),
        Role::Worker => cluster.worker_group(&set.name).map_or(0, |group| group.pod_count()),
        Role::Submitter | Role::RedisCleanup => 0,
    }
}

/// The PodSets whose new pods wait for us.
pub fn gated_groups(cluster: &Ray) -> Vec<String> {
    let groups = cluster.worker_groups().iter();
    groups.filter(|group| group.is_gated()).map(|group| group.pod_set()).collect()
}

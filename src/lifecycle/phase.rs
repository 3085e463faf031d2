//! Where a claim is in its life, and why it must stop if it must.

use crate::api::{Condition, Ray, Role, Workload};
use crate::cache::Claim;
use crate::claim::placement::beyond_reservation;
use crate::claim::{Context, Pods, Reservation, Subject, desired_workload, gated_groups, suspend};
use crate::podsets::{Fingerprint, Growth, pod_sets};

/// ```text
///  Idle ──> Queued ──> Reserved ──> Running ──> Stopping   (we end it)
///   ^         ^                        └──────> Ending     (the user or KubeRay ends it)
///   └─────────┴──────── the last pod is gone ──────┘
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// It has no queue, or a wrapper's Workload pays for it.
    Unmanaged,
    /// It has no quota and asks for none: it is paused, finished or gone.
    Idle,
    Queued,
    /// It has its quota, and starts once its admission checks have passed.
    Reserved,
    Running,
    Stopping,
    Ending,
}

impl Phase {
    pub fn of(
        claim: &Claim,
        subject: &Subject,
        reservation: &Reservation,
        pods: &Pods,
        is_stopping: bool,
        context: &Context,
    ) -> Self {
        // The reservation is whole and right, and nothing of an earlier run is left to use it.
        let is_ready_to_start = |only: &Workload| {
            let is_leaving =
                |cluster: &&Ray| cluster.meta.is_terminating() && !context.is_stuck(&cluster.meta);
            only.is_reserved_as_written()
                && pods.present.is_empty()
                && !pods.block_start
                && !claim.clusters.iter().any(is_leaving)
                && desired_workload::is_served_by(only, claim, subject, context)
        };
        match reservation.workloads[..] {
            _ if !context.manages_claim(claim) => Self::Unmanaged,
            [] if subject.wants_to_run => Self::Queued,
            [] => Self::Idle,
            _ if is_stopping => Self::Stopping,
            _ if subject.is_under_way || claim.running_clusters().next().is_some() => Self::Running,
            [only] if subject.wants_to_run && is_ready_to_start(only) => Self::Reserved,
            _ => Self::Ending,
        }
    }
}

#[derive(Debug)]
pub enum Cause<'a> {
    Evicted(&'a Condition),
    WorkloadDeleted,
    /// The RayJob is suspended, and its cluster has yet to follow.
    JobSuspended,
    Outgrown(Growth),
}

impl<'a> Cause<'a> {
    pub fn of(
        claim: &Claim,
        subject: &Subject,
        reservation: &Reservation<'a>,
        context: &Context,
    ) -> Option<Self> {
        if reservation.is_empty() {
            None
        } else if let Some(eviction) = reservation.eviction() {
            Some(Self::Evicted(eviction))
        } else if reservation.is_deleted() {
            Some(Self::WorkloadDeleted)
        } else if subject.stopping.has_begun {
            Some(Self::JobSuspended)
        } else {
            let unseen = claim
                .running_clusters()
                .filter_map(|cluster| unseen_growth(cluster, reservation, context));
            shortfall_of_next_cluster(subject, reservation, context)
                .into_iter()
                .chain(unseen)
                .next()
                .map(Self::Outgrown)
        }
    }
}

/// A job's new cluster is made from the job's spec of that moment, which may have grown.
fn shortfall_of_next_cluster(
    subject: &Subject,
    reservation: &Reservation,
    context: &Context,
) -> Option<Growth> {
    subject.cluster_to_start?;
    let mut wanted = subject.pod_sets.clone();
    wanted.retain(|set| {
        set.role() != Role::RedisCleanup || reservation.cleanup_payer(context.config).is_none()
    });
    beyond_reservation(&reservation.workloads, &wanted, context.catalog).into_iter().next()
}

/// Growth that got past the webhook. The fingerprint tells a user's edit, which counts, from a change
/// in our own arithmetic or settings, which must restart nothing.
fn unseen_growth(cluster: &Ray, reservation: &Reservation, context: &Context) -> Option<Growth> {
    let workloads = &reservation.workloads;
    let admitted: Vec<Fingerprint> =
        workloads.iter().map(|workload| Fingerprint::on(workload)).collect::<Option<_>>()?;
    let (gated, cluster) = (gated_groups(cluster), suspend::unplaced(cluster));
    let current = Fingerprint::of(&cluster);
    let is_whole = reservation
        .sets()
        .all(|(workload, set)| set.role() != Role::Worker || workload.held(set) == set.count);
    if cluster.fault.is_some() || (is_whole && admitted.contains(&current)) {
        return None;
    }
    let was_edited = |grown: &Growth| match grown {
        Growth::Group(set) => !gated.contains(set),
        Growth::Count { set, to, .. } => {
            let is_reclaimed = workloads.iter().any(|workload| workload.reclaimed(set) > 0);
            !gated.contains(set)
                && (is_reclaimed || admitted.iter().all(|old| old.count(set) < Some(*to)))
        }
        Growth::Pod { set, .. } => !admitted.iter().any(|old| old.has_same_pods(&current, set)),
    };
    let mut wanted = pod_sets(&cluster, &context.rules(&cluster));
    // The feature gate makes this set come and go, and the head's quota can stand in for it.
    wanted.retain(|set| set.role() != Role::RedisCleanup);
    beyond_reservation(workloads, &wanted, context.catalog).into_iter().find(was_edited)
}

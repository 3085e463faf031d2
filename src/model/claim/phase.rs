//! Where a claim is in its life, and why it must stop if it must.

use super::placement::beyond_reservation;
use super::{
    Claim, Context, Notice, Pods, Reservation, Subject, TimeLimit, desired_workload, suspend,
};
use crate::model::api::{Condition, Ray, Role, Workload};
use crate::model::podsets::{Fingerprint, Growth, pod_sets};

/// ```text
///  Resting ──> Queued ──> Reserved ──> Running ──> Stopping   (we end it)
///     ^          ^                        └──────> Ending     (the user or KubeRay ends it)
///     └──────────┴──────── the last pod is gone ──────┘
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Kueue's built-in integration is in charge of the object.
    LeftToBuiltIn,
    /// The object has no queue, or a wrapper's Workload pays for it.
    Unmanaged,
    /// The claim has no quota and asks for none: its object is paused, finished or gone.
    Resting,
    Queued,
    /// The claim has its quota, and starts once its admission checks have passed.
    Reserved,
    Running,
    Stopping,
    Ending,
}

impl Phase {
    pub fn read(
        claim: &Claim,
        subject: &Subject,
        reservation: &Reservation,
        pods: &Pods,
        is_stopping: bool,
        context: &Context,
    ) -> Self {
        if context.leaves_claim_to_built_in(claim) {
            return Self::LeftToBuiltIn;
        }
        if !context.manages_claim(claim) {
            return Self::Unmanaged;
        }
        let Some(core) = reservation.core else {
            return if subject.wants_to_run { Self::Queued } else { Self::Resting };
        };
        if is_stopping {
            return Self::Stopping;
        }
        if subject.is_under_way() || claim.running_cluster().is_some() {
            return Self::Running;
        }
        let can_start = subject.wants_to_run
            && reservation.inherited.is_empty()
            && core.is_reserved_as_written()
            && !has_remains_of_a_run(claim, pods, context)
            && desired_workload::is_served_by(core, claim, subject, context);
        if can_start { Self::Reserved } else { Self::Ending }
    }
}

fn has_remains_of_a_run(claim: &Claim, pods: &Pods, context: &Context) -> bool {
    let mut metas = claim.clusters.iter().map(|cluster| &cluster.meta);
    !pods.present.is_empty()
        || pods.block_start
        || metas.any(|meta| meta.is_terminating() && !context.is_stuck(meta))
}

/// Why a claim that has quota must stop.
#[derive(Debug)]
pub enum Cause<'a> {
    Evicted(&'a Condition),
    WorkloadDeleted,
    /// The notice before its time limit has begun.
    TimeLimit(TimeLimit),
    /// The RayJob is suspended, and its cluster has yet to follow.
    JobSuspended,
    Outgrown(Growth),
}

impl<'a> Cause<'a> {
    pub fn find(
        claim: &Claim,
        subject: &Subject,
        reservation: &Reservation<'a>,
        notice: Option<Notice>,
        context: &Context,
    ) -> Option<Self> {
        reservation.core?;
        if let Some(eviction) = reservation.eviction() {
            return Some(Self::Evicted(eviction));
        }
        if reservation.is_deleted() {
            return Some(Self::WorkloadDeleted);
        }
        if let Some(limit) = notice.and_then(|notice| notice.time_limit)
            && limit.notice_begins <= context.now
        {
            return Some(Self::TimeLimit(limit));
        }
        if subject.is_suspending() {
            return Some(Self::JobSuspended);
        }
        if let Some(growth) = shortfall_of_next_cluster(subject, reservation, context) {
            return Some(Self::Outgrown(growth));
        }
        let mut running = claim.running_clusters();
        running.find_map(|cluster| unseen_growth(cluster, reservation, context)).map(Self::Outgrown)
    }
}

/// A job's new cluster is made from the job's spec of that moment, which may have grown.
fn shortfall_of_next_cluster(
    subject: &Subject,
    reservation: &Reservation,
    context: &Context,
) -> Option<Growth> {
    subject.cluster_to_start()?;
    let mut wanted = subject.pod_sets.clone();
    if reservation.cleanup_payer(context.config).is_some() {
        wanted.retain(|set| set.role() != Role::RedisCleanup);
    }
    let cores: Vec<&Workload> = reservation.cores().collect();
    beyond_reservation(&cores, &wanted, context.catalog).into_iter().next()
}

/// Growth that got past the webhook. The fingerprint tells a user's edit, which counts, from a change
/// in our own arithmetic or settings, which must restart nothing.
fn unseen_growth(cluster: &Ray, reservation: &Reservation, context: &Context) -> Option<Growth> {
    let admitted: Vec<Fingerprint> =
        reservation.cores().map(Fingerprint::on).collect::<Option<_>>()?;
    let unplaced = suspend::unplaced(cluster);
    let current = Fingerprint::new(&unplaced);
    let is_whole = reservation
        .core_sets()
        .all(|(workload, set)| set.role() != Role::Worker || workload.held(set) == set.count);
    if cluster.fault.is_some() || (is_whole && admitted.contains(&current)) {
        return None;
    }
    // The new pods of a gated group wait for a burst, so they are no reason to stop.
    let is_gated = |set: &str| {
        cluster.worker_groups().iter().any(|group| group.is_gated() && group.pod_set() == set)
    };
    let was_edited = |grown: &Growth| match grown {
        Growth::Group(set) => !is_gated(set),
        Growth::Count { set, to, .. } => {
            let is_reclaimed = reservation.cores().any(|workload| workload.reclaimed(set) > 0);
            !is_gated(set)
                && (is_reclaimed || admitted.iter().all(|old| old.count(set) < Some(*to)))
        }
        Growth::Pod { set, .. } => !admitted.iter().any(|old| old.has_same_pods(&current, set)),
    };
    let mut wanted = pod_sets(&unplaced, &context.pod_set_rules(&unplaced));
    // The feature gate makes this set come and go, and the head's quota can stand in for it.
    wanted.retain(|set| set.role() != Role::RedisCleanup);
    let cores: Vec<&Workload> = reservation.cores().collect();
    beyond_reservation(&cores, &wanted, context.catalog).into_iter().find(was_edited)
}

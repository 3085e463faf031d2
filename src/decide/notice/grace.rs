//! Which pods get notice, and for how long.

use jiff::Timestamp;

use crate::model::api::{Kind, Pod, Role, Workload, Write, keys};
use crate::model::claim::{Cause, Facts};

/// When the whole cluster's notice was to begin, if it must stop and is to have one.
pub fn start_for_cluster(Facts { reservation, notice, cause, .. }: &Facts) -> Option<Timestamp> {
    // Kueue has freed the quota of a deactivated Workload, so the next job would overlap the pods.
    if notice.is_none() || !reservation.cores().all(Workload::uses_quota) {
        return None;
    }
    match cause.as_ref()? {
        Cause::Evicted(eviction) => eviction.last_transition_time,
        Cause::TimeLimit(limit) => Some(limit.notice_begins),
        Cause::WorkloadDeleted | Cause::JobSuspended | Cause::Outgrown(_) => None,
    }
}

/// When the pod's notice was to begin: with its cluster's, or else at the eviction of its burst.
pub fn start_for(
    facts @ Facts { reservation, notice, cause, .. }: &Facts,
    pod: &Pod,
) -> Option<Timestamp> {
    if notice.is_none() || !matches!(pod.role, Role::Head | Role::Worker) {
        return None;
    }
    let burst = reservation.burst_of(pod);
    let is_covered = match burst {
        Some(burst) => burst.uses_quota(),
        None => pod.meta.label(keys::BURST_UID).is_none(),
    };
    if !is_covered {
        return None;
    }
    if cause.is_some() {
        return start_for_cluster(facts);
    }
    burst?.eviction()?.last_transition_time
}

/// The grace period to delete the pod with, if it is to have a notice that is longer than its own.
pub fn seconds_for(facts @ Facts { notice, context, .. }: &Facts, pod: &Pod) -> Option<i64> {
    start_for(facts, pod)?;
    let notice = notice.as_ref()?;
    let mut length = notice.length;
    if let Some(limit) = notice.time_limit {
        length = length.min(context.now.duration_until(limit.ends));
    }
    if length.as_secs() > pod.grace_seconds { Some(length.as_secs()) } else { None }
}

/// Every deletion of a pod goes through this, so that none takes a notice away.
pub fn deletion(facts: &Facts, pod: &Pod) -> Write {
    match seconds_for(facts, pod) {
        Some(seconds) => Write::delete_with_grace(pod, seconds),
        None => Write::delete(Kind::Pod, &pod.meta),
    }
}

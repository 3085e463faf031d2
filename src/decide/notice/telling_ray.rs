//! Telling Ray's nodes for how long to drain, and its autoscaler which workers have notice.

use jiff::SignedDuration;

use crate::model::api::{
    Placement, Pod, Ray, StartRecord, Template, WorkerGroup, Workload, short_hash,
};
use crate::model::claim::Facts;

/// What a node needs to shut down in good order, after it has drained and before it is killed.
const MOST_SECONDS_TO_SHUT_DOWN: i64 = 10;

/// Adds the drain timeout to what the cluster's templates get as it starts. It cannot be set later,
/// since KubeRay may restart a cluster whose templates change.
pub fn set_drain_timeouts(started: &mut StartRecord, cluster: &Ray, notice: SignedDuration) {
    for (set, template) in cluster.cluster().into_iter().flat_map(|spec| spec.templates()) {
        if !template.spec.has_drain_timeout() {
            started.added.entry(set).or_default().drain_timeout =
                Some(drain_timeout(template, notice));
        }
    }
}

/// Does the same for a group that is added to a running cluster.
pub fn set_drain_timeout_of_new(
    started: &mut StartRecord,
    group: &WorkerGroup,
    notice: SignedDuration,
) {
    let drain_timeout = Some(drain_timeout(&group.template, notice));
    // Our own value is there already in the webhook's second pass, and in a copy of another group.
    let mut written = group.template.clone();
    Placement { drain_timeout, ..Placement::default() }.remove_from(&mut written);
    if !written.spec.has_drain_timeout() {
        started.added.entry(group.pod_set()).or_default().drain_timeout = drain_timeout;
    }
}

fn drain_timeout(template: &Template, notice: SignedDuration) -> i64 {
    let grace = notice.as_secs().max(template.spec.grace_seconds());
    grace - (grace / 6).min(MOST_SECONDS_TO_SHUT_DOWN)
}

/// Names one eviction of a burst, which may be admitted and evicted again.
fn eviction_hash(burst: &Workload) -> Option<String> {
    let time = burst.eviction()?.last_transition_time?;
    Some(short_hash(&format!("{}{time}", burst.meta.uid), 8))
}

/// The evicted workers that have notice, and that the cluster's autoscaler has not been told of.
///
/// The autoscaler overwrites `workersToDelete` while they are still there, so that list cannot tell.
pub fn untold_workers<'a>(
    Facts { reservation, pods, .. }: &Facts<'a>,
    cluster: &Ray,
) -> Vec<&'a Pod> {
    let mut workers = pods.present.clone();
    workers.retain(|pod| pod.end_of_notice().is_some());
    if workers.is_empty() {
        return workers;
    }
    let told = cluster.started().unwrap_or_default().told_evictions;
    workers.retain(|pod| {
        reservation.burst_of(pod).and_then(eviction_hash).is_some_and(|hash| !told.contains(&hash))
    });
    workers
}

/// Notes that the autoscaler is told of every burst that is evicted now.
pub fn note_as_told(Facts { reservation, .. }: &Facts, started: &mut StartRecord) {
    started.told_evictions = reservation.bursts.iter().copied().filter_map(eviction_hash).collect();
}

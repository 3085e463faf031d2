//! A RayCluster that its user made.

use super::{Stopping, Subject};
use crate::api::{ConditionType, Kind, Ray, Workload, keys};
use crate::cache::Claim;
use crate::claim::{Context, suspend};
use crate::podsets::{at_minimum, lowered, pod_sets};

pub fn describe<'a>(current: Option<&'a Ray>, claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let burst_class = claim.owner().and_then(Ray::burst_class);
    let has_a_burst_for_each_replica = |ray: &Ray| {
        claim.prebuilt_in_use().is_none()
            && claim.owner().is_some_and(|owner| context.autoscales_on_topology(ray, owner))
    };
    let starts_at_minimum = burst_class.is_some()
        || current.is_some_and(|ray| ray.was_autoscaled() || has_a_burst_for_each_replica(ray));
    let as_written = current.map(suspend::unplaced).map(|ray| {
        // The pods of one that runs without quota are past their gate, so its core must hold them all.
        if claim.running_clusters().next().is_some() {
            ray
        } else if starts_at_minimum {
            at_minimum(ray)
        } else if let Some(core) = evicted_core(claim) {
            // It may have given up part of that core long ago, and never have got it back.
            if ray.meta.has_flag(keys::PARTLY_GROWN) {
                return at_minimum(ray);
            }
            lowered(ray, |group| core.pod_set(&group.pod_set()).map_or(0, |set| set.count))
        } else {
            ray
        }
    });
    let pod_sets = |ray: &Ray| pod_sets(ray, &context.rules(claim.owner().unwrap_or(ray)));
    let is_wanted = |ray: &Ray| !ray.meta.is_terminating() && !ray.is_paused();
    Subject {
        current,
        pod_sets: as_written.as_ref().map(pod_sets).unwrap_or_default(),
        as_written,
        burst_class,
        starts_at_minimum,
        wants_to_run: claim.subject.is_some_and(is_wanted)
            && !context.catalog.is_namespace_terminating(&claim.id.namespace),
        may_ask: true,
        is_under_way: false,
        awaits_cluster: false,
        cluster_to_start: None,
        awaits_whole_cluster: false,
        starts_at_its_gate: false,
        is_upgrade: false,
        is_ready: None,
        ending: None,
        parent: None,
        stopping: Stopping::default(),
    }
}

/// A cluster comes back from an eviction at the size that it last started with, and grows again as
/// it did then. It may never have had room for all that it asks for by now.
fn evicted_core<'a>(claim: &Claim<'a>) -> Option<&'a Workload> {
    let cluster = claim.subject?;
    if cluster.kind() != Kind::RayCluster
        || cluster.is_dispatched()
        || claim.prebuilt_in_use().is_some()
    {
        return None;
    }
    let mut workloads = claim.workloads.iter().copied();
    workloads.rfind(|core| core.has_head() && core.condition(ConditionType::EVICTED).is_some())
}

//! A RayCluster that its user made.

use super::description::{Run, Stopping, Subject, SubjectKind};
use crate::model::api::{ConditionType, Kind, Ray, Workload};
use crate::model::claim::{Claim, Context, suspend};
use crate::model::podsets::{at_minimum, lowered, pod_sets};

pub fn describe<'a>(current: Option<&'a Ray>, claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let burst_class = claim.owner().and_then(Ray::burst_class);
    let starts_at_minimum = burst_class.is_some()
        || current.is_some_and(|ray| {
            ray.was_autoscaled() || has_a_burst_for_each_replica(ray, claim, context)
        });
    let as_written = current.map(|ray| at_starting_size(ray, starts_at_minimum, claim));
    let pod_sets = match &as_written {
        Some(ray) => pod_sets(ray, &context.pod_set_rules(claim.owner().unwrap_or(ray))),
        None => Vec::new(),
    };
    let is_wanted = claim.subject.is_some_and(|ray| !ray.meta.is_terminating() && !ray.is_paused());
    Subject {
        kind: SubjectKind::Cluster,
        run: Run::NotUnderWay,
        current,
        pod_sets,
        as_written,
        burst_class,
        starts_at_minimum,
        wants_to_run: is_wanted && !context.catalog.is_namespace_terminating(&claim.id.namespace),
        is_ready: None,
        ending: None,
        parent: None,
        stopping: Stopping::default(),
    }
}

fn has_a_burst_for_each_replica(ray: &Ray, claim: &Claim, context: &Context) -> bool {
    claim.prebuilt_in_use().is_none()
        && claim.owner().is_some_and(|owner| context.autoscales_on_topology(ray, owner))
}

/// The object without our placement, and with the `replicas` that its core is to hold.
fn at_starting_size(ray: &Ray, starts_at_minimum: bool, claim: &Claim) -> Ray {
    let ray = suspend::unplaced(ray);
    // A cluster that runs without quota has no gated pods, so its core must hold them all.
    if claim.running_cluster().is_some() {
        return ray;
    }
    if starts_at_minimum {
        return at_minimum(ray);
    }
    // A cluster comes back from an eviction at the size that it last started with, and grows again as
    // it did then. It may never have had room for all that it asks for by now.
    match evicted_core(claim) {
        // It may have given up part of that core long ago, and never have got it back.
        Some(_) if ray.marks().is_partly_grown => at_minimum(ray),
        Some(core) => {
            lowered(ray, |group| core.pod_set(&group.pod_set()).map_or(0, |set| set.count))
        }
        None => ray,
    }
}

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

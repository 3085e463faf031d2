//! Leaving when nothing takes over.
//!
//! A Workload that no controller looks after would hold its quota after its job has ended, and
//! would block whoever preempts it. So the Workloads go, and Ray's pods run on without quota.

use super::{Forecast, Handback, Inventory, has_marks, without_marks};
use crate::model::api::{Kind, Pod, Ray, Workload, Write, items, keys};

/// Why an uninstall would end work that still runs.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WouldKill {
    #[error(
        "these RayClusters are being deleted and wait for their jobs: {}; try again when they are gone, or remove their finalizer {}",
        .0.join(", "),
        keys::DRAIN_FINALIZER
    )]
    Draining(Vec<String>),
    #[error(
        "MultiKueue would stop these when their Workloads go: {}; let them end or delete them, or hand them to the built-in integration with `rayquota detach`",
        .0.join(", ")
    )]
    Dispatched(Vec<String>),
}

pub fn check_uninstall(inventory: &Inventory) -> Result<(), WouldKill> {
    let names = |is_at_risk: &dyn Fn(&Ray) -> bool| {
        let rays = inventory.rays.iter().filter(|(ray, _)| is_at_risk(ray));
        let name = |(ray, _): &(Ray, _)| format!("{}/{}", ray.meta.namespace, ray.meta.name);
        Some(rays.map(name).collect::<Vec<_>>()).filter(|names| !names.is_empty())
    };
    let runs_on_ours = |ray: &Ray| {
        inventory.workloads.iter().any(|(workload, _)| {
            workload.uses_quota()
                && has_marks(&workload.meta)
                && workload.meta.is_controlled_by(&ray.meta)
        })
    };
    let draining = names(&Ray::is_draining).map(WouldKill::Draining);
    let dispatched =
        names(&|ray| (ray.is_dispatched() || ray.is_from_manager()) && runs_on_ours(ray));
    draining.or(dispatched.map(WouldKill::Dispatched)).map_or(Ok(()), Err)
}

/// What an earlier `detach` has handed to the built-in integration has no marks, and stays as it is.
pub fn uninstall(inventory: &Inventory) -> Handback {
    let mut plan = Handback::default();
    for (ray, _) in &inventory.rays {
        let after = released(ray);
        if after != *ray {
            plan.writes.push(Write::edit(ray.kind(), &ray.meta, ray, &after));
        }
        plan.forecasts.extend(forecasts(ray, &after).map(|message| Forecast::of(ray, message)));
    }
    let ours = inventory.workloads.iter().filter(|(workload, _)| has_marks(&workload.meta));
    plan.writes.extend(ours.filter_map(|(workload, _)| remove(workload)));
    plan.writes.extend(inventory.pods.iter().filter_map(super::bursts::leave_burst));
    let gated = inventory.pods.iter().filter(|pod| {
        let is_gated_for_us = pod.has_gate(keys::QUOTA_GATE)
            || (has_marks(&pod.meta) && keys::ALL_GATES.iter().any(|gate| pod.has_gate(gate)));
        is_gated_for_us && !pod.meta.is_terminating() && !is_handed_over(inventory, pod)
    });
    plan.writes.extend(
        gated.map(|pod| Write::edit_pod(pod, |pod| pod.spec.remove_gates(&keys::ALL_GATES))),
    );
    plan
}

fn released(ray: &Ray) -> Ray {
    let mut after = ray.clone();
    // One that began to drain a moment ago is left for `check_uninstall` to report.
    if ray.is_draining() {
        return after;
    }
    if has_marks(&ray.meta) {
        after = without_marks(ray, true);
        after.edit_templates(|_, template| template.spec.remove_gates(&keys::ALL_GATES));
    }
    after.meta.set_finalizer(keys::DRAIN_FINALIZER, false);
    after
}

fn forecasts(before: &Ray, after: &Ray) -> impl Iterator<Item = String> {
    let quota = match (before.is_suspended(), after.is_suspended()) {
        _ if before.is_child() || before.has_ended() => None,
        (true, true) => before.queue().map(|_| "stays suspended until you resume it"),
        (true, false) => Some("starts at once, without quota"),
        (false, _) => before.started().map(|_| "runs on, without quota"),
    };
    let finalizer = (before.meta.has_finalizer(keys::DRAIN_FINALIZER) && !before.is_draining())
        .then(|| format!("loses its finalizer {}", keys::DRAIN_FINALIZER));
    quota.map(str::to_owned).into_iter().chain(finalizer)
}

/// The finalizers go first, and the marks stay, so that the next round finds it again.
pub fn remove(workload: &Workload) -> Option<Write> {
    if workload.is_guarded() {
        return Some(Write::edit_workload(workload, Workload::unguard));
    }
    (!workload.meta.is_terminating()).then(|| Write::delete(Kind::Workload, &workload.meta))
}

/// The built-in integration lifts the gates of a cluster that `detach` has marked as elastic.
fn is_handed_over(inventory: &Inventory, pod: &Pod) -> bool {
    inventory.rays.iter().any(|(cluster, spec)| {
        let gates = &spec["headGroupSpec"]["template"]["spec"]["schedulingGates"];
        pod.meta.controller().is_some_and(|(_, owner)| owner.uid == cluster.meta.uid)
            && !has_marks(&cluster.meta)
            && items(gates).any(|gate| gate["name"] == keys::ELASTIC)
    })
}

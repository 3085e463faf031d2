//! Leaving when nothing takes over.
//!
//! A Workload that no controller looks after would hold its quota after its job has ended, and
//! would block whoever preempts it. So the Workloads go, and Ray's pods run on without quota.

use super::unmarking::{has_marks, without_marks};
use super::{Consequence, Handback, Inventory};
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
    let mut draining = Vec::new();
    let mut dispatched = Vec::new();
    for (ray, _) in &inventory.rays {
        let name = format!("{}/{}", ray.meta.namespace, ray.meta.name);
        let is_under_multikueue = ray.is_dispatched() || ray.is_from_manager();
        if ray.is_draining() && !inventory.is_the_built_ins(ray) {
            draining.push(name);
        } else if is_under_multikueue && runs_on_our_workload(ray, inventory) {
            dispatched.push(name);
        }
    }
    if !draining.is_empty() {
        return Err(WouldKill::Draining(draining));
    }
    if !dispatched.is_empty() {
        return Err(WouldKill::Dispatched(dispatched));
    }
    Ok(())
}

fn runs_on_our_workload(ray: &Ray, inventory: &Inventory) -> bool {
    inventory.workloads.iter().any(|(workload, _)| {
        workload.uses_quota()
            && has_marks(&workload.meta)
            && workload.meta.is_controlled_by(&ray.meta)
    })
}

/// What an earlier `detach` has handed to the built-in integration has no marks, and stays as it is.
pub fn uninstall(inventory: &Inventory) -> Handback {
    let mut plan = Handback::default();
    for (ray, _) in &inventory.rays {
        if !inventory.is_the_built_ins(ray) {
            release(ray, &mut plan);
        }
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

/// Takes all of ours off an object that nothing takes over, and says what becomes of it.
pub(super) fn release(ray: &Ray, plan: &mut Handback) {
    let after = released(ray);
    if after != *ray {
        plan.writes.push(Write::edit(ray.kind(), &ray.meta, ray, &after));
    }
    if let Some(message) = fate(ray, &after) {
        plan.forecasts.push(Consequence::about(ray, message.to_owned()));
    }
    if ray.meta.has_finalizer(keys::DRAIN_FINALIZER) && !ray.is_draining() {
        let message = format!("loses its finalizer {}", keys::DRAIN_FINALIZER);
        plan.forecasts.push(Consequence::about(ray, message));
    }
}

/// The objects that have only our queue label, and still run or wait to. No other integration takes them.
pub fn stranded(inventory: &Inventory) -> Vec<String> {
    let mut names = Vec::new();
    for (ray, _) in &inventory.rays {
        let has_pods_left = inventory.workloads_of(ray).any(Workload::uses_quota);
        if ray.has_only_our_label() && !ray.is_child() && (!ray.has_ended() || has_pods_left) {
            names.push(format!("{}/{ray}", ray.meta.namespace));
        }
    }
    names
}

fn released(ray: &Ray) -> Ray {
    let mut after = ray.clone();
    // A cluster that began to drain a moment ago is left for `check_uninstall` to report.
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

/// Whether the object runs after the uninstall, if its user needs to be told.
fn fate(before: &Ray, after: &Ray) -> Option<&'static str> {
    if before.is_child() || before.has_ended() {
        None
    } else if !before.is_suspended() {
        before.started().map(|_| "runs on, without quota")
    } else if after.is_suspended() {
        before.queue().map(|_| "stays suspended until you resume it")
    } else {
        Some("starts at once, without quota")
    }
}

/// The finalizers go first, and the marks stay, so that the next round finds the Workload again.
pub fn remove(workload: &Workload) -> Option<Write> {
    if workload.is_guarded() {
        return Some(Write::edit_workload(workload, Workload::unguard));
    }
    if workload.meta.is_terminating() {
        return None;
    }
    Some(Write::delete(Kind::Workload, &workload.meta))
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

//! Handing every object over to Kueue's built-in integration, or to another controller.

use serde_json::Value;

use super::unmarking::{has_marks, remove_marks, without_marks};
use super::{Consequence, Handback, Inventory, built_in, bursts, uninstall};
use crate::model::api::{Kind, Pod, Ray, Workload, Write, keys};

/// With `for_built_in`, elastic objects get the annotation and the gates that the built-in webhooks demand.
pub fn hand_back(inventory: &Inventory, for_built_in: bool) -> Handback {
    let mut handover = Handover {
        inventory,
        for_built_in,
        elastic_clusters: Vec::new(),
        plan: Handback::default(),
    };
    for (ray, spec) in &inventory.rays {
        let drains = ray.meta.has_finalizer(keys::DRAIN_FINALIZER);
        if inventory.is_the_built_ins(ray) {
            continue;
        }
        if ray.has_only_our_label() {
            uninstall::release(ray, &mut handover.plan);
        } else if ray.queue().is_some() || has_marks(&ray.meta) || drains {
            handover.add_ray(ray, spec);
        }
    }
    for (workload, _) in &inventory.workloads {
        if has_marks(&workload.meta) {
            handover.plan.writes.extend(handover.workload_write(workload));
        }
    }
    for pod in &inventory.pods {
        if !pod.meta.is_terminating() {
            handover.plan.writes.extend(handover.pod_write(pod));
        }
    }
    handover.plan
}

struct Handover<'a> {
    inventory: &'a Inventory,
    for_built_in: bool,
    /// The clusters that get Kueue's gate, each with its claim.
    elastic_clusters: Vec<(&'a Ray, String)>,
    plan: Handback,
}

impl<'a> Handover<'a> {
    fn add_ray(&mut self, ray: &'a Ray, spec: &Value) {
        let inventory = self.inventory;
        let (top, top_spec) = match inventory.parent(ray) {
            Some((parent, parent_spec)) => (parent, parent_spec),
            None => (ray, spec),
        };
        let restarts = inventory.would_restart(top, top_spec);
        let mut after = without_marks(&inventory.with_placed_templates(ray), restarts);
        after.edit_templates(|_, template| template.spec.remove_gates(&[keys::QUOTA_GATE]));
        if !self.for_built_in {
            after.edit_templates(|_, template| template.spec.remove_gates(&[keys::ELASTIC]));
        } else if built_in::must_leave_queue(top, inventory) {
            after.meta.labels.remove(keys::QUEUE);
        } else {
            self.mark_if_elastic(ray, &mut after);
        }

        if self.for_built_in && ray.kind() == Kind::RayCluster {
            self.plan.forecasts.extend(inventory.foresee_loss_of_bursts(ray));
        }
        if !ray.is_child() {
            self.plan.forecasts.extend(foresee(ray, &after));
            if self.for_built_in {
                self.plan.forecasts.extend(built_in::forecast(ray, &after, restarts, inventory));
            }
        }
        if after != *ray {
            self.plan.writes.push(Write::edit(ray.kind(), &ray.meta, ray, &after));
        }
    }

    fn mark_if_elastic(&mut self, ray: &'a Ray, after: &mut Ray) {
        let is_queued = ray.queue().is_some() || ray.started().is_some();
        if !is_queued || !ray.is_elastic() || ray.meta.is_terminating() {
            return;
        }
        after.meta.set_flag(keys::ELASTIC, true);
        if ray.kind() == Kind::RayCluster {
            after.edit_templates(|_, template| template.spec.add_gate(keys::ELASTIC));
            self.elastic_clusters.push((ray, ray.claim()));
        }
    }

    fn workload_write(&self, workload: &Workload) -> Option<Write> {
        // No other integration would find a Workload that its Ray object does not own.
        if workload.meta.any_controller().is_none() {
            return uninstall::remove(workload);
        }
        // The built-in integration allows an object one Workload, and might keep a burst and delete the core.
        if self.for_built_in && (workload.is_burst() || self.owner_leaves_queue(workload)) {
            return uninstall::remove(workload);
        }
        let claim = workload.meta.label(keys::CLAIM);
        let is_elastic = self.elastic_clusters.iter().any(|(_, elastic)| claim == Some(elastic));
        Some(Write::edit_workload(workload, |workload| give_to_kueue(workload, is_elastic)))
    }

    fn owner_leaves_queue(&self, workload: &Workload) -> bool {
        self.inventory.rays.iter().any(|(ray, _)| {
            workload.meta.is_controlled_by(&ray.meta)
                && built_in::must_leave_queue(ray, self.inventory)
        })
    }

    fn pod_write(&self, pod: &Pod) -> Option<Write> {
        let cluster_name = pod.meta.label(keys::RAY_CLUSTER);
        let stays_gated = self.elastic_clusters.iter().any(|(cluster, _)| {
            cluster.meta.namespace == pod.meta.namespace && cluster_name == Some(&cluster.meta.name)
        });
        let has_our_gate = pod.has_gate(keys::QUOTA_GATE);
        let waits_for_us = has_our_gate || (pod.awaits_quota() && has_marks(&pod.meta));
        if waits_for_us && !stays_gated {
            Some(Write::edit_pod(pod, |pod| pod.spec.remove_gates(&keys::ALL_GATES)))
        } else if has_our_gate {
            // A pod takes no new gate, so KubeRay has to make the pod again, with Kueue's gate.
            Some(Write::delete(Kind::Pod, &pod.meta))
        } else {
            bursts::leave_burst(pod)
        }
    }
}

fn give_to_kueue(workload: &mut Workload, is_elastic: bool) {
    let is_live = !workload.is_finished() && !workload.meta.is_terminating();
    let meta = &mut workload.meta;
    meta.owner_references.retain(|owner| owner.kind != Kind::Namespace.name());
    if let Some(owner) = meta.any_controller().cloned() {
        meta.labels.set(keys::JOB_UID, owner.uid);
    }
    if is_elastic {
        meta.set_flag(keys::ELASTIC, true);
    }
    meta.set_finalizer(keys::IN_USE_FINALIZER, is_live);
    remove_marks(meta);
}

fn foresee(before: &Ray, after: &Ray) -> Vec<Consequence> {
    let mut messages = Vec::new();
    if before.is_suspended() && !after.is_suspended() && !before.has_ended() {
        messages.push(
            "starts at once, without quota: KubeRay cannot keep it suspended under its own policy"
                .to_owned(),
        );
    }
    if before.queue().is_some() && after.queue().is_none() {
        messages.push(
            "has ended, and loses its queue label, with which the built-in integration would refuse to update or delete it"
                .to_owned(),
        );
    }
    let finalizer = keys::DRAIN_FINALIZER;
    if before.meta.has_finalizer(finalizer) {
        let cancelled = ", and its deferred deletion is cancelled";
        let also = if before.is_deletion_deferred() { cancelled } else { "" };
        messages.push(format!("nothing will remove its finalizer {finalizer}{also}"));
    }
    messages.into_iter().map(|text| Consequence::about(before, text)).collect()
}

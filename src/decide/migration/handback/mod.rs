//! Undoing our marks, and foreseeing what Kueue's built-in integration will make of each object.

mod built_in;
mod bursts;
#[cfg(test)]
mod tests;
mod uninstall;

use jiff::Timestamp;
use serde_json::Value;

use crate::model::api::keys::{self, is_ours};
use crate::model::api::{Kind, Meta, Object, Pod, Ray, Workload, Write};
use crate::model::cache::Cache;
use crate::model::claim::{initializing_timeout, suspend};
pub use uninstall::{check_uninstall, uninstall};

/// Everything in the cluster that we may have touched. The JSON is each object's whole `spec`.
#[derive(Default)]
pub struct Inventory {
    pub rays: Vec<(Ray, Value)>,
    pub workloads: Vec<(Workload, Value)>,
    pub pods: Vec<Pod>,
    /// The ResourceFlavors.
    pub settings: Cache,
    /// Kueue's setting, with which removing a queue label gets no object past its webhooks.
    pub manages_jobs_without_queue_name: bool,
}

impl Inventory {
    /// `whole` is the JSON that the object was decoded from.
    pub fn add(&mut self, object: Object, whole: &Value) {
        match object {
            Object::Ray(ray) => self.rays.push((*ray, whole["spec"].clone())),
            Object::Workload(workload) if workload.is_variant() => {}
            Object::Workload(workload) => self.workloads.push((*workload, whole["spec"].clone())),
            Object::Pod(pod) => self.pods.push(*pod),
            setting => drop(self.settings.apply(setting, Timestamp::UNIX_EPOCH)),
        }
    }
}

#[derive(Default)]
pub struct Handback {
    pub writes: Vec<Write>,
    pub forecasts: Vec<Forecast>,
}

pub struct Forecast {
    pub namespace: String,
    pub object: String,
    /// The built-in webhooks would refuse every update, KubeRay's removal of finalizers included.
    pub is_refusal: bool,
    pub message: String,
}

/// With `for_built_in`, elastic objects get the annotation and the gates that its webhooks demand.
pub fn hand_back(inventory: &Inventory, for_built_in: bool) -> Handback {
    let mut plan = Handback::default();
    let (mut gated_clusters, mut elastic_claims) = (Vec::new(), Vec::new());
    let is_concerned = |ray: &Ray| {
        ray.queue().is_some()
            || has_marks(&ray.meta)
            || ray.meta.has_finalizer(keys::DRAIN_FINALIZER)
    };
    for own @ (ray, _) in inventory.rays.iter().filter(|(ray, _)| is_concerned(ray)) {
        let top = ray.meta.controller().filter(|_| ray.is_child());
        let top = top.and_then(|(_, owner)| {
            inventory.rays.iter().find(|(other, _)| other.meta.uid == owner.uid)
        });
        let (top, spec) = top.unwrap_or(own);
        let restarts = inventory.would_restart(top, spec);
        let mut after = without_marks(&inventory.with_placed_templates(ray), restarts);
        after.edit_templates(|_, template| template.spec.remove_gates(&[keys::QUOTA_GATE]));
        let leaves_queue = for_built_in && built_in::must_leave_queue(top, inventory);
        if leaves_queue {
            after.meta.labels.remove(keys::QUEUE);
        }
        let is_queued = !leaves_queue && (ray.queue().is_some() || ray.started().is_some());
        if for_built_in && is_queued && ray.is_elastic() && !ray.meta.is_terminating() {
            after.meta.set_flag(keys::ELASTIC, true);
            if ray.kind() == Kind::RayCluster {
                after.edit_templates(|_, template| template.spec.add_gate(keys::ELASTIC));
                elastic_claims.push(ray.claim());
                gated_clusters.push((&ray.meta.namespace, ray.meta.name.as_str()));
            }
        } else if !for_built_in {
            after.edit_templates(|_, template| template.spec.remove_gates(&[keys::ELASTIC]));
        }
        if for_built_in && ray.kind() == Kind::RayCluster {
            plan.forecasts.extend(inventory.foresee_loss_of_bursts(ray));
        }
        if !ray.is_child() {
            plan.forecasts.extend(foresee(ray, &after));
            if for_built_in {
                plan.forecasts.extend(built_in::forecast(ray, &after, restarts, inventory));
            }
        }
        plan.writes
            .extend((after != *ray).then(|| Write::edit(ray.kind(), &ray.meta, ray, &after)));
    }
    let has_no_queue_to_be_in = |workload: &Workload| {
        let mut rays = inventory.rays.iter().map(|(ray, _)| ray);
        rays.any(|ray| {
            workload.meta.is_controlled_by(&ray.meta) && built_in::must_leave_queue(ray, inventory)
        })
    };
    let ours = inventory.workloads.iter().filter(|(workload, _)| has_marks(&workload.meta));
    plan.writes.extend(ours.filter_map(|(workload, _)| {
        // It might keep a burst and delete the core, as it allows an object only one Workload.
        if for_built_in && (workload.is_burst() || has_no_queue_to_be_in(workload)) {
            return uninstall::remove(workload);
        }
        let is_elastic =
            elastic_claims.iter().any(|claim| workload.meta.label(keys::CLAIM) == Some(claim));
        Some(Write::edit_workload(workload, |workload| give_to_kueue(workload, is_elastic)))
    }));

    let stays_gated = |pod: &Pod| {
        let cluster = pod.meta.label(keys::RAY_CLUSTER);
        cluster.is_some_and(|name| gated_clusters.contains(&(&pod.meta.namespace, name)))
    };
    for pod in inventory.pods.iter().filter(|pod| !pod.meta.is_terminating()) {
        if !stays_gated(pod)
            && (pod.has_gate(keys::QUOTA_GATE) || (pod.awaits_quota() && has_marks(&pod.meta)))
        {
            plan.writes.push(Write::edit_pod(pod, |pod| pod.spec.remove_gates(&keys::ALL_GATES)));
        } else if pod.has_gate(keys::QUOTA_GATE) {
            // A pod takes no new gate, so KubeRay has to make it again, with Kueue's.
            plan.writes.push(Write::delete(Kind::Pod, &pod.meta));
        } else {
            plan.writes.extend(bursts::leave_burst(pod));
        }
    }
    plan
}

fn has_marks(meta: &Meta) -> bool {
    let finalizers = meta.finalizers.iter().map(String::as_str);
    meta.labels.keys().chain(meta.annotations.keys()).chain(finalizers).any(is_ours)
}

fn remove_marks(meta: &mut Meta) {
    meta.labels.retain(|key, _| !is_ours(key));
    meta.annotations.retain(|key, _| !is_ours(key));
    meta.finalizers.retain(|name| !is_ours(name));
}

fn without_marks(ray: &Ray, restarts: bool) -> Ray {
    // Placement that stayed would pin the next run to this flavor.
    let mut ray = if restarts { suspend::unplaced(ray) } else { ray.clone() };
    if ray.marks().parked_policy.is_some() {
        suspend::unpark(&mut ray);
        // KubeRay would fail it for good if it stayed suspended under its own policy.
        *ray.suspend_mut() = Some(false);
    }
    initializing_timeout::unpark(&mut ray);
    ray.edit_templates(|_, template| {
        template.metadata.iter_mut().for_each(|meta| meta.labels.retain(|key, _| !is_ours(key)));
    });
    remove_marks(&mut ray.meta);
    ray
}

fn give_to_kueue(workload: &mut Workload, is_elastic: bool) {
    let is_live = !workload.is_finished() && !workload.meta.is_terminating();
    let meta = &mut workload.meta;
    meta.owner_references.retain(|owner| owner.kind != Kind::Namespace.name());
    let owner = meta.controller().map(|(_, owner)| owner.uid.as_str()).or(meta.label(keys::CLAIM));
    meta.labels.set(keys::JOB_UID, owner.unwrap_or_default().to_owned());
    if is_elastic {
        meta.set_flag(keys::ELASTIC, true);
    }
    meta.set_finalizer(keys::IN_USE_FINALIZER, is_live);
    remove_marks(meta);
}

fn foresee(before: &Ray, after: &Ray) -> Vec<Forecast> {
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
    messages.into_iter().map(|text| Forecast::of(before, text)).collect()
}

impl Forecast {
    fn of(ray: &Ray, message: String) -> Self {
        let (namespace, object) = (ray.meta.namespace.clone(), ray.to_string());
        Self { namespace, object, is_refusal: false, message }
    }
}

//! What Kueue's built-in integration, as of v0.19, refuses and restarts.

use serde_json::{Value, json};

use super::{Consequence, Inventory};
use crate::model::api::{Kind, Quantity, Ray, Requirements, Role, SubmissionMode, decode, items};

/// The built-in webhooks allow this many PodSets, whatever the installed CRD allows.
const BUILT_IN_POD_SET_LIMIT: usize = 18;

pub fn forecast(
    before: &Ray,
    after: &Ray,
    restarts: bool,
    inventory: &Inventory,
) -> Option<Consequence> {
    let is_managed = after.queue().is_some() || inventory.manages_jobs_without_queue_name;
    let refusal = if is_managed { refusal(after) } else { None };
    let what = match &refusal {
        Some(why) => &format!("would refuse to update it: {why}"),
        None if restarts => "would restart it, as its Workload is not the one it would make",
        None if before.is_paused() => "knows no pause, and would queue it",
        None => return None,
    };
    let forecast = Consequence::about(before, format!("the built-in integration {what}"));
    Some(Consequence { is_refusal: refusal.is_some(), ..forecast })
}

/// A job that has ended needs no queue, and without one the built-in webhooks let it be.
/// This still holds once the job's label is gone, since its cluster and Workloads may follow later.
pub fn must_leave_queue(ray: &Ray, inventory: &Inventory) -> bool {
    ray.has_ended()
        && !inventory.manages_jobs_without_queue_name
        && (ray.queue().is_none() || refusal(ray).is_some())
}

fn refusal(ray: &Ray) -> Option<String> {
    let groups = ray.worker_groups();
    if let Some(job) = ray.job() {
        if ray.borrows_cluster() {
            if job.ray_cluster_spec.is_some() {
                return Some("it has both clusterSelector and rayClusterSpec".to_owned());
            }
            return None;
        }
        if job.shutdown_after_job_finishes != Some(true) {
            return Some("shutdownAfterJobFinishes is not true".to_owned());
        }
    }
    if ray.kind() == Kind::RayCluster && ray.is_dispatched() && ray.autoscales() {
        return Some("it autoscales under MultiKueue".to_owned());
    }
    if groups.iter().any(|group| group.group_name == Role::Head.name()) {
        return Some("a worker group is named head".to_owned());
    }
    if groups.len() >= BUILT_IN_POD_SET_LIMIT {
        return Some(format!("it has {} worker groups", groups.len()));
    }
    None
}

impl Inventory {
    /// The built-in integration stops what runs unless its Workload matches, container by container.
    pub(super) fn would_restart(&self, ray: &Ray, spec: &Value) -> bool {
        let mut own = self.workloads.iter().filter(|(workload, _)| {
            workload.has_reservation()
                && !workload.is_burst()
                && workload.meta.is_controlled_by(&ray.meta)
        });
        let is_waiting_service = ray.kind() == Kind::RayService && own.clone().next().is_none();
        let runs = ray.queue().is_some()
            && ray.is_on()
            && !ray.has_ended()
            && !ray.borrows_cluster()
            && !is_waiting_service;
        runs && !own.any(|(_, workload)| is_equivalent(ray, spec, workload))
    }
}

fn is_equivalent(ray: &Ray, spec: &Value, workload: &Value) -> bool {
    let cluster = spec.get("rayClusterSpec").or(spec.get("rayClusterConfig")).unwrap_or(spec);
    let groups: Vec<_> = [&cluster["headGroupSpec"]]
        .into_iter()
        .chain(items(&cluster["workerGroupSpecs"]))
        .collect();
    let has_submitter =
        ray.job().is_some_and(|job| job.submission_mode == SubmissionMode::K8sJobMode);
    let sets: Vec<_> = items(&workload["podSets"]).collect();
    if sets.len() != groups.len() + usize::from(has_submitter) {
        return false;
    }
    // Of an elastic object's PodSets, the built-in integration compares only the names.
    if ray.is_elastic() {
        return true;
    }
    groups.into_iter().zip(sets).enumerate().all(|(index, (group, set))| {
        // The built-in integration raises the requests of a fault-tolerant head.
        let ignores_resources = index == 0 && ray.uses_redis();
        matches_pod_set(group, set, ignores_resources)
    })
}

fn matches_pod_set(group: &Value, set: &Value, ignores_resources: bool) -> bool {
    let replicas = group["replicas"].as_i64().unwrap_or(1);
    let hosts = group["numOfHosts"].as_i64().unwrap_or(1);
    let written = &group["template"]["spec"];
    // The built-in integration adds containers of its own to the head, after the user's.
    let user_containers = items(&written["containers"]).count();
    let containers = |pod: &Value| -> Vec<Value> {
        let all =
            items(&pod["initContainers"]).chain(items(&pod["containers"]).take(user_containers));
        all.map(|container| normalized(container.clone(), ignores_resources)).collect()
    };
    set["count"] == replicas.saturating_mul(hosts)
        && containers(written) == containers(&set["template"]["spec"])
}

fn normalized(mut container: Value, ignores_resources: bool) -> Value {
    let spelled = match decode::<Requirements>(&container["resources"].to_string()) {
        Ok(resources) if !ignores_resources => {
            [resources.requests, resources.limits].map(|amounts| amounts.map(Quantity::in_decimal))
        }
        _ => Default::default(),
    };
    if let Some(fields) = container.as_object_mut() {
        fields.insert("resources".to_owned(), json!(spelled));
    }
    container
}

//! What Kueue's built-in integration, as of v0.19, refuses and restarts.

use serde_json::{Value, json};

use super::{Forecast, Inventory};
use crate::model::api::{Kind, Quantity, Ray, Requirements, Role, SubmissionMode, decode, items};

/// Its webhooks have this number built in, whatever the installed CRD allows.
const BUILT_IN_POD_SET_LIMIT: usize = 18;

pub fn forecast(
    before: &Ray,
    after: &Ray,
    restarts: bool,
    inventory: &Inventory,
) -> Option<Forecast> {
    let is_managed = after.queue().is_some() || inventory.manages_jobs_without_queue_name;
    let refusal = if is_managed { refusal(after) } else { None };
    let what = match &refusal {
        Some(why) => &format!("would refuse to update it: {why}"),
        None if restarts => "would restart it, as its Workload is not the one it would make",
        None => before.is_paused().then_some("knows no pause, and would queue it")?,
    };
    let forecast = Forecast::of(before, format!("the built-in integration {what}"));
    Some(Forecast { is_refusal: refusal.is_some(), ..forecast })
}

/// A job that has ended needs no queue, and without one the built-in webhooks let it be.
/// This still holds once its label is gone, since its cluster and its Workloads may follow later.
pub fn must_leave_queue(ray: &Ray, inventory: &Inventory) -> bool {
    ray.has_ended()
        && !inventory.manages_jobs_without_queue_name
        && (ray.queue().is_none() || refusal(ray).is_some())
}

fn refusal(ray: &Ray) -> Option<String> {
    let groups = ray.worker_groups();
    match ray.job() {
        Some(job) if ray.borrows_cluster() => job
            .ray_cluster_spec
            .is_some()
            .then(|| "it has both clusterSelector and rayClusterSpec".to_owned()),
        Some(job) if job.shutdown_after_job_finishes != Some(true) => {
            Some("shutdownAfterJobFinishes is not true".to_owned())
        }
        _ if ray.kind() == Kind::RayCluster && ray.is_dispatched() && ray.autoscales() => {
            Some("it autoscales under MultiKueue".to_owned())
        }
        _ if groups.iter().any(|group| group.group_name == Role::Head.name()) => {
            Some("a worker group is named head".to_owned())
        }
        _ => (groups.len() >= BUILT_IN_POD_SET_LIMIT)
            .then(|| format!("it has {} worker groups", groups.len())),
    }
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
    let is_same = |(index, (group, set)): (usize, (&Value, &Value))| {
        let [ours, theirs] = [group, set].map(|holder| &holder["template"]["spec"]);
        let [replicas, hosts] = ["replicas", "numOfHosts"].map(|n| group[n].as_i64().unwrap_or(1));
        let count = replicas.saturating_mul(hosts);
        // It adds containers of its own to the head, and raises a fault-tolerant head's requests.
        let (own, is_raised) = (items(&ours["containers"]).count(), index == 0 && ray.uses_redis());
        let containers = |pod: &Value| -> Vec<Value> {
            let all = items(&pod["initContainers"]).chain(items(&pod["containers"]).take(own));
            all.map(|container| normalized(container.clone(), is_raised)).collect()
        };
        // Of an elastic object's PodSets, it compares only the names.
        ray.is_elastic() || (set["count"] == count && containers(ours) == containers(theirs))
    };
    sets.len() == groups.len() + usize::from(has_submitter)
        && groups.into_iter().zip(sets).enumerate().all(is_same)
}

fn normalized(mut container: Value, ignores_resources: bool) -> Value {
    let resources = decode::<Requirements>(&container["resources"].to_string())
        .ok()
        .filter(|_| !ignores_resources);
    let spelled =
        resources.map(|r| [r.requests, r.limits].map(|amounts| amounts.map(Quantity::in_decimal)));
    if let Some(fields) = container.as_object_mut() {
        fields.insert("resources".to_owned(), json!(spelled.unwrap_or_default()));
    }
    container
}

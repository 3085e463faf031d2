//! Undoing our marks, and foreseeing what Kueue's built-in integration will make of each object.

use serde_json::{Value, json};

use crate::api::{
    Kind, Meta, Pod, Quantity, Ray, Requirements, Role, SubmissionMode, Workload, Write, decode,
    keys,
};
use crate::lifecycle::{Step, edit_pod, switch};

const BUILT_IN_POD_SET_LIMIT: usize = 18;

/// Everything in the cluster that we may have touched. The JSON is each object's whole `spec`.
#[derive(Default)]
pub struct Inventory {
    pub rays: Vec<(Ray, Value)>,
    pub workloads: Vec<(Workload, Value)>,
    pub pods: Vec<Pod>,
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
    let mut gated_clusters = Vec::new();
    for (ray, spec) in inventory.rays.iter().filter(|(ray, _)| {
        ray.meta.label(keys::QUEUE).is_some()
            || has_marks(&ray.meta)
            || ray.meta.has_finalizer(keys::DRAIN_FINALIZER)
    }) {
        let top = ray.meta.controller().filter(|_| ray.is_child());
        let top = top.and_then(|(_, owner)| {
            inventory.rays.iter().find(|(other, _)| other.meta.uid == owner.uid)
        });
        let restarts = top.map_or_else(
            || inventory.would_restart(ray, spec),
            |(top, spec)| inventory.would_restart(top, spec),
        );
        let mut after = without_marks(ray, restarts);
        let is_queued = ray.meta.label(keys::QUEUE).is_some() || ray.started().is_some();
        if for_built_in && is_queued && ray.is_elastic() && !ray.meta.is_terminating() {
            after.meta.set_flag(keys::ELASTIC, true);
            if ray.kind() == Kind::RayCluster {
                after.edit_templates(|_, template| template.spec.add_gate(keys::ELASTIC));
                gated_clusters.push((&ray.meta.namespace, ray.meta.name.as_str()));
            }
        } else if !for_built_in {
            after.edit_templates(|_, template| template.spec.remove_gates(&[keys::ELASTIC]));
        }
        if !ray.is_child() {
            plan.foresee(ray, &after, restarts, for_built_in);
        }
        plan.writes
            .extend((after != *ray).then(|| Write::edit(ray.kind(), &ray.meta, ray, &after)));
    }
    let ours = inventory.workloads.iter().filter(|(workload, _)| has_marks(&workload.meta));
    plan.writes.extend(
        ours.flat_map(|(workload, _)| {
            Step::edit_workload("detach", workload, give_to_kueue).writes
        }),
    );

    let stays_gated = |pod: &Pod| {
        pod.meta
            .label(keys::RAY_CLUSTER)
            .is_some_and(|name| gated_clusters.contains(&(&pod.meta.namespace, name)))
    };
    let gated = inventory
        .pods
        .iter()
        .filter(|pod| pod.awaits_quota() && has_marks(&pod.meta) && !stays_gated(pod));
    plan.writes.extend(
        gated.map(|pod| {
            edit_pod(pod, |pod| pod.spec.remove_gates(&[keys::QUOTA_GATE, keys::ELASTIC]))
        }),
    );
    plan
}

fn is_ours(key: &str) -> bool {
    key.starts_with(keys::OWN_PREFIX)
}

fn has_marks(meta: &Meta) -> bool {
    meta.labels
        .keys()
        .chain(meta.annotations.keys())
        .chain(meta.finalizers.iter().map(String::as_str))
        .any(is_ours)
}

fn remove_marks(meta: &mut Meta) {
    meta.labels.retain(|key, _| !is_ours(key));
    meta.annotations.retain(|key, _| !is_ours(key));
    meta.finalizers.retain(|name| !is_ours(name));
}

fn without_marks(ray: &Ray, restarts: bool) -> Ray {
    // Placement that stayed would pin the next run to this flavor.
    let mut ray = if restarts { switch::unplaced(ray) } else { ray.clone() };
    if ray.meta.annotation(keys::PARKED_POLICY).is_some() {
        switch::unpark(&mut ray);
        // KubeRay would fail it for good if it stayed suspended under its own policy.
        *ray.suspend_mut() = Some(false);
    }
    ray.edit_templates(|_, template| {
        template.metadata.iter_mut().for_each(|meta| meta.labels.retain(|key, _| !is_ours(key)));
    });
    remove_marks(&mut ray.meta);
    ray
}

fn give_to_kueue(workload: &mut Workload) {
    let is_live = !workload.is_finished() && !workload.meta.is_terminating();
    let meta = &mut workload.meta;
    let owner = meta.controller().map(|(_, owner)| owner.uid.as_str()).or(meta.label(keys::CLAIM));
    meta.labels.set(keys::JOB_UID, owner.unwrap_or_default().to_owned());
    meta.set_finalizer(keys::IN_USE_FINALIZER, is_live);
    remove_marks(meta);
}

impl Handback {
    fn foresee(&mut self, before: &Ray, after: &Ray, restarts: bool, for_built_in: bool) {
        let mut say = |is_refusal, message: &str| {
            let (namespace, object) = (before.meta.namespace.clone(), before.to_string());
            self.forecasts.push(Forecast {
                namespace,
                object,
                is_refusal,
                message: message.to_owned(),
            });
        };
        if before.is_suspended() && !after.is_suspended() && !before.has_ended() {
            say(
                false,
                "starts at once, without quota: KubeRay cannot keep it suspended under its own policy",
            );
        }
        if before.meta.has_finalizer(keys::DRAIN_FINALIZER) {
            let forgotten = if before.is_deletion_deferred() {
                ", and its deferred deletion is cancelled"
            } else {
                ""
            };
            say(
                false,
                &format!("nothing will remove its finalizer {}{forgotten}", keys::DRAIN_FINALIZER),
            );
        }
        if !for_built_in {
            return;
        }
        if let Some(why) = refusal(after) {
            say(
                true,
                &format!(
                    "the built-in integration would refuse to update it: {why}; change that, or remove its queue label"
                ),
            );
        } else if restarts {
            say(
                false,
                "the built-in integration would restart it, as its Workload is not the one it would make",
            );
        } else if before.is_paused() {
            say(false, "the built-in integration knows no pause, and would queue it");
        }
    }
}

fn refusal(ray: &Ray) -> Option<String> {
    ray.meta.label(keys::QUEUE)?;
    let groups =
        ray.cluster().map(|cluster| cluster.worker_group_specs.as_slice()).unwrap_or_default();
    match ray.job() {
        Some(job) if ray.borrows_cluster() => job
            .ray_cluster_spec
            .as_ref()
            .map(|_| "it has both clusterSelector and rayClusterSpec".to_owned()),
        Some(job) if job.shutdown_after_job_finishes != Some(true) => {
            Some("shutdownAfterJobFinishes is not true".to_owned())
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
    fn would_restart(&self, ray: &Ray, spec: &Value) -> bool {
        let mut own = self.workloads.iter().filter(|(workload, _)| {
            workload.has_reservation()
                && workload.meta.controller().is_some_and(|(_, owner)| owner.uid == ray.meta.uid)
        });
        let is_waiting_service = ray.kind() == Kind::RayService && own.clone().next().is_none();
        let runs = ray.meta.label(keys::QUEUE).is_some()
            && ray.is_on()
            && !ray.has_ended()
            && !ray.borrows_cluster()
            && !is_waiting_service;
        runs && !own.any(|(_, workload)| is_equivalent(ray, spec, workload))
    }
}

fn is_equivalent(ray: &Ray, spec: &Value, workload: &Value) -> bool {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let cluster = spec.get("rayClusterSpec").or(spec.get("rayClusterConfig")).unwrap_or(spec);
    let groups =
        [vec![cluster["headGroupSpec"].clone()], list(&cluster["workerGroupSpecs"])].concat();
    let has_submitter =
        ray.job().is_some_and(|job| job.submission_mode == SubmissionMode::K8sJobMode);
    let sets = list(&workload["podSets"]);
    let is_same = |(index, (group, set)): (usize, (&Value, &Value))| {
        let [ours, theirs] = [group, set].map(|holder| &holder["template"]["spec"]);
        let count = group["replicas"]
            .as_i64()
            .unwrap_or(1)
            .saturating_mul(group["numOfHosts"].as_i64().unwrap_or(1));
        // It adds containers of its own to the head, and raises a fault-tolerant head's requests.
        let own = list(&ours["containers"]).len();
        let containers = |pod: &Value| {
            let all = [
                list(&pod["initContainers"]),
                list(&pod["containers"]).into_iter().take(own).collect(),
            ]
            .concat();
            all.into_iter()
                .map(|container| normalized(container, index == 0 && ray.uses_redis()))
                .collect::<Vec<_>>()
        };
        // Of an elastic object's PodSets, it compares only the names.
        ray.is_elastic() || (set["count"] == count && containers(ours) == containers(theirs))
    };
    sets.len() == groups.len() + usize::from(has_submitter)
        && groups.iter().zip(&sets).enumerate().all(is_same)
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

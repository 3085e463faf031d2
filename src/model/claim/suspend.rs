//! The edits that turn a Ray object on and off. The controller and the webhook share them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::api::{JobSpec, Kind, Ray, Role, Spec, StartRecord, keys};

/// What a RayJob does when it ends.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub shutdown_after_job_finishes: Option<bool>,
    pub deletion_strategy: Option<Value>,
}

impl Policy {
    pub fn new(job: &JobSpec) -> Self {
        Self {
            shutdown_after_job_finishes: job.shutdown_after_job_finishes,
            deletion_strategy: job.deletion_strategy.clone(),
        }
    }

    pub fn parked_on(ray: &Ray) -> Option<Self> {
        serde_json::from_str(ray.marks().parked_policy?).ok()
    }

    pub fn set_on(self, ray: &mut Ray) {
        if let Spec::Job(job) = &mut ray.spec {
            job.shutdown_after_job_finishes = self.shutdown_after_job_finishes;
            job.deletion_strategy = self.deletion_strategy;
        }
    }

    /// The nearest policy under which KubeRay agrees to suspend a job. A strategy stays a strategy,
    /// so that a KubeRay with that feature turned off says so now, not after hours in a queue.
    fn suspendable(&self) -> Self {
        let delete_cluster = json!({"policy": "DeleteCluster"});
        let strategy = json!({"onSuccess": delete_cluster, "onFailure": delete_cluster});
        Self {
            shutdown_after_job_finishes: Some(true),
            deletion_strategy: self.deletion_strategy.as_ref().map(|_| strategy),
        }
    }
}

pub fn turn_off(ray: &mut Ray) {
    ray.meta.set_flag(keys::AUTOSCALED, ray.was_autoscaled());
    ray.meta.annotations.remove(keys::WAITING_WORKERS);
    forget_idleness(ray);
    unplace(ray);
    unpark(ray);
    remove_kueues_gates(ray);
    *ray.suspend_mut() = Some(true);
    park(ray);
}

/// KubeRay suspends only a RayJob that shuts down when it ends, so any other policy is set aside.
fn park(ray: &mut Ray) {
    let Some(policy) = ray.job().map(Policy::new) else { return };
    if ray.fault.is_none() && policy.shutdown_after_job_finishes != Some(true) {
        ray.meta.annotate(keys::PARKED_POLICY, json!(policy).to_string());
        policy.suspendable().set_on(ray);
    }
}

pub fn turn_on(ray: &mut Ray, started: &StartRecord) {
    unpark(ray);
    remove_kueues_gates(ray);
    place(ray, started);
    ray.meta.annotations.remove(keys::RESUMED);
    ray.meta.annotations.remove(keys::PARTLY_GROWN);
    forget_idleness(ray);
    // A RayCluster stays suspended unless the field is there and says false.
    *ray.suspend_mut() = Some(false);
}

pub fn forget_idleness(ray: &mut Ray) {
    ray.meta.annotations.retain(|key, _| !keys::IDLE_MARKS.contains(&key));
}

pub fn place(ray: &mut Ray, started: &StartRecord) {
    ray.edit_templates(|set, template| {
        if let Some(placement) = started.added.get(set) {
            placement.add_to(template);
        }
    });
    ray.meta.annotate(keys::STARTED, json!(started).to_string());
}

/// Takes out what the object's own record says that we added.
pub fn unplace(ray: &mut Ray) {
    if let Some(started) = ray.started() {
        remove_placement(ray, &started);
    }
    ray.meta.annotations.remove(keys::STARTED);
}

pub fn remove_placement(ray: &mut Ray, started: &StartRecord) {
    ray.edit_templates(|set, template| {
        if let Some(placement) = started.added.get(set) {
            placement.remove_from(template);
        }
    });
}

/// Gives a RayJob its own deletion policy back.
pub fn unpark(ray: &mut Ray) {
    if let Some(policy) = Policy::parked_on(ray) {
        policy.set_on(ray);
    }
    ray.meta.annotations.remove(keys::PARKED_POLICY);
}

/// The object with its templates as the user wrote them.
pub fn unplaced(ray: &Ray) -> Ray {
    let mut ray = ray.clone();
    unplace(&mut ray);
    ray
}

pub fn remove_kueues_gates(ray: &mut Ray) {
    ray.edit_templates(|_, template| template.spec.remove_gates(&[keys::ELASTIC]));
}

/// Puts our gate in the place of Kueue's on a running cluster, since Kueue would lift its own
/// whatever quota there is. KubeRay restarts nothing for a change of gates.
pub fn translate_gates(cluster: &mut Ray) {
    if !has_kueues_gates(cluster) {
        return;
    }
    let mut started = record_for_gates(cluster);
    for added in started.added.values_mut() {
        added.gates.retain(|gate| gate != keys::ELASTIC);
    }
    for group in
        cluster.worker_groups().iter().filter(|group| group.template.spec.has_gate(keys::ELASTIC))
    {
        started.gate(&group.pod_set());
    }
    remove_kueues_gates(cluster);
    place(cluster, &started);
}

pub fn has_kueues_gates(cluster: &Ray) -> bool {
    let workers = cluster.worker_groups().iter().map(|group| &group.template);
    let mut templates = workers.chain(cluster.template(Role::Head.name()));
    cluster.kind() == Kind::RayCluster
        && cluster.is_on()
        && templates.any(|template| template.spec.has_gate(keys::ELASTIC))
}

/// The cluster's record, or else a record only for the gates of a cluster that ran before it was ours.
pub fn record_for_gates(cluster: &Ray) -> StartRecord {
    cluster.started().unwrap_or_else(|| StartRecord {
        claim: cluster.claim(),
        unadmitted: true,
        ..StartRecord::default()
    })
}

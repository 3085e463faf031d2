//! The edits that turn a Ray object on and off. The controller and the webhook share them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{JobSpec, Ray, Spec, Started, keys};

/// What a RayJob does when it ends.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown_after_job_finishes: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_strategy: Option<Value>,
}

impl Policy {
    pub fn of(job: &JobSpec) -> Self {
        Self {
            shutdown_after_job_finishes: job.shutdown_after_job_finishes,
            deletion_strategy: job.deletion_strategy.clone(),
        }
    }

    pub fn parked_on(ray: &Ray) -> Option<Self> {
        serde_json::from_str(ray.meta.annotation(keys::PARKED_POLICY)?).ok()
    }

    pub fn set_on(self, ray: &mut Ray) {
        if let Spec::Job(job) = &mut ray.spec {
            job.shutdown_after_job_finishes = self.shutdown_after_job_finishes;
            job.deletion_strategy = self.deletion_strategy;
        }
    }

    /// The nearest policy under which KubeRay agrees to suspend a job. A strategy stays a strategy,
    /// so that an operator with that feature turned off says so now, not after hours in a queue.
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
    unplace(ray);
    unpark(ray);
    *ray.suspend_mut() = Some(true);
    let policy = ray.job().filter(|_| ray.fault.is_none()).map(Policy::of);
    if let Some(policy) = policy.filter(|policy| policy.shutdown_after_job_finishes != Some(true)) {
        ray.meta.annotate(keys::PARKED_POLICY, json!(policy).to_string());
        policy.suspendable().set_on(ray);
    }
}

pub fn turn_on(ray: &mut Ray, started: &Started) {
    unpark(ray);
    place(ray, started);
    // A RayCluster stays suspended unless the field is there and says false.
    *ray.suspend_mut() = Some(false);
}

pub fn place(ray: &mut Ray, started: &Started) {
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

pub fn remove_placement(ray: &mut Ray, started: &Started) {
    ray.edit_templates(|set, template| {
        if let Some(placement) = started.added.get(set) {
            placement.remove_from(template);
        }
    });
}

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

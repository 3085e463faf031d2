//! The objects that a handback is planned from.

use jiff::Timestamp;
use serde_json::Value;

use super::unmarking::has_marks;
use crate::model::api::{Kind, Object, Pod, Ray, Workload, keys};
use crate::model::cache::Cache;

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
    /// The kinds that Kueue's built-in integration is on for already, as in a trial.
    pub built_in_kinds: Vec<Kind>,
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

    /// Whether the built-in integration is in charge of the object, and nothing of ours is left on it.
    pub(super) fn is_the_built_ins(&self, ray: &Ray) -> bool {
        let claim = ray.claim();
        let is_paying = |workload: &Workload| workload.meta.label(keys::CLAIM) == Some(&claim);
        // `rayquota submit` puts this label on jobs that it leaves to the built-in integration too.
        let mut meta = ray.meta.clone();
        meta.labels.remove(keys::SUBMITTED);
        self.built_in_kinds.contains(&ray.top_kind())
            && !has_marks(&meta)
            && !self.workloads.iter().any(|(workload, _)| is_paying(workload))
    }

    /// The RayJob or RayService that made the cluster, with its whole `spec`.
    pub(super) fn parent(&self, ray: &Ray) -> Option<&(Ray, Value)> {
        if !ray.is_child() {
            return None;
        }
        self.rays.iter().find(|(other, _)| ray.meta.is_controlled_by(&other.meta))
    }
}

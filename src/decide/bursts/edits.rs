//! Refusing at once an object that could never grow as it asks to.

use crate::decide::edits::{Refusal, Review};
use crate::model::api::{Kind, Ray};
use crate::model::podsets::worker_set;

impl Review<'_> {
    /// Only what the write brings in counts, and a child's faults are its parent's.
    pub fn refuse_bad_bursts(&self, before: Option<&Ray>) -> Result<(), Refusal> {
        if self.request.parent.is_some() {
            return Ok(());
        }
        if let Some(class) = self.object.burst_class()
            && before.and_then(Ray::burst_class) != Some(class)
            && self.context.catalog.priority(Kind::WorkloadPriorityClass, class).is_err()
        {
            return Err(Refusal::UnknownBurstClass(class.to_owned()));
        }
        let known = before.map(|old| self.confined_groups(old)).unwrap_or_default();
        for group in self.confined_groups(&self.object) {
            if !known.contains(&group) {
                return Err(Refusal::AutoscalesInOneDomain(group));
            }
        }
        Ok(())
    }

    /// The groups that an autoscaler would grow, and that must stay in one topology domain.
    fn confined_groups(&self, ray: &Ray) -> Vec<String> {
        if !ray.autoscales() {
            return Vec::new();
        }
        let groups = ray.worker_groups().iter().filter(|group| group.has_range());
        let confined = groups.filter(|group| self.is_confined(ray, &group.pod_set()));
        confined.map(|group| group.group_name.clone()).collect()
    }

    /// Whether the group's workers must stay in one topology domain, and so cannot come in bursts.
    pub fn is_confined(&self, ray: &Ray, pod_set: &str) -> bool {
        let rules = self.context.pod_set_rules(ray);
        worker_set(ray, pod_set, &rules).is_some_and(|set| !set.can_burst())
    }
}

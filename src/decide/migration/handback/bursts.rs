//! What becomes of bursts, which no other controller knows.

use super::{Consequence, Inventory};
use crate::model::api::{Pod, Ray, Workload, Write, keys};
use crate::model::claim::placement::placement;
use crate::model::claim::suspend;

/// After a new install, a pod that names a burst which is gone would be removed.
pub fn leave_burst(pod: &Pod) -> Option<Write> {
    pod.meta.label(keys::BURST_UID)?;
    Some(Write::edit_pod(pod, |pod| pod.meta_mut().labels.remove(keys::BURST_UID)))
}

impl Inventory {
    pub(super) fn workloads_of<'a>(
        &'a self,
        ray: &Ray,
    ) -> impl Iterator<Item = &'a Workload> + use<'a> {
        let claim = ray.claim();
        let all = self.workloads.iter().map(|(workload, _)| workload);
        all.filter(move |workload| workload.meta.label(keys::CLAIM) == Some(&claim))
    }

    /// Nobody will place a gated group's pods one by one, so its template gets the core's placement.
    pub(super) fn with_placed_templates(&self, ray: &Ray) -> Ray {
        let Some(mut started) = ray.started() else { return ray.clone() };
        let core = self.workloads_of(ray).filter(|w| w.has_reservation() && w.has_head()).last();
        let mut ray = suspend::unplaced(ray);
        for (name, added) in &mut started.added {
            if added.gates.iter().all(|gate| gate != keys::QUOTA_GATE) {
                continue;
            }
            added.gates.clear();
            if let Some(core) = core
                && let Some(set) = core.pod_set(name)
                && set.count > 0
                && let Ok(placed) = placement(core, set, &self.settings.catalog)
                && let Some(template) = ray.template(name)
            {
                added.extend(&placed.missing_from(template));
            }
        }
        suspend::place(&mut ray, &started);
        ray
    }

    pub(super) fn foresee_loss_of_bursts(&self, cluster: &Ray) -> Option<Consequence> {
        let message = "its bursts are deleted, and their workers have no quota until the built-in integration has reserved it";
        let has_bursts = self.workloads_of(cluster).any(|w| w.is_burst() && w.uses_quota());
        if has_bursts { Some(Consequence::about(cluster, message.to_owned())) } else { None }
    }
}

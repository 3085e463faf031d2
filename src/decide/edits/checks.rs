//! Refusing an object that could never run, and a change that comes too late.

use std::mem::discriminant;

use super::{Refusal, Review};
use crate::model::api::Ray;
use crate::model::claim::suspend;
use crate::model::podsets::{Fault, admission_gates, faults, pod_sets, submitter_set};

impl Review<'_> {
    /// A fault that was there already never blocks a write, so the object can still be suspended.
    pub(super) fn refuse_new_faults(&self, managed_before: Option<&Ray>) -> Result<(), Refusal> {
        // A child's faults are its parent's, and refusing KubeRay would tell nobody.
        if self.request.creates_child() {
            return Ok(());
        }
        let mut faults = self.faults(&self.object);
        if let Some(old) = managed_before {
            let known = self.faults(&suspend::unplaced(old));
            faults.retain(|fault| known.iter().all(|old| discriminant(old) != discriminant(fault)));
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(Refusal::Faults { object: self.object.target(), faults })
    }

    fn faults(&self, ray: &Ray) -> Vec<Fault> {
        let sets = pod_sets(ray, &self.context.pod_set_rules(ray));
        faults(ray, &sets, self.context.catalog.versions.pod_set_limit)
    }

    /// Kueue would admit such an object, which would then hold quota for pods that KubeRay never makes.
    pub(super) fn refuse_what_kuberay_rejects(
        &self,
        managed_before: Option<&Ray>,
    ) -> Result<(), Refusal> {
        let change = self.request.change;
        let mut objections = change.new_objections.clone();
        if managed_before.is_some() {
            objections.retain(|objection| !change.old_objections.contains(objection));
        }
        if objections.is_empty() || self.request.creates_child() {
            return Ok(());
        }
        Err(Refusal::KubeRayWouldReject { object: self.object.target(), objections })
    }

    /// Kueue takes no new admission gate on a Workload, and a prebuilt one in use cannot be swapped.
    pub(super) fn refuse_late_changes(&self, old: &Ray) -> Result<(), Refusal> {
        if self.request.parent.is_some() {
            return Ok(());
        }
        let is_queued = old.is_suspended() && !old.is_paused();
        if is_queued {
            let known = admission_gates(&old.meta);
            for gate in admission_gates(&self.object.meta) {
                if !known.contains(&gate) {
                    let gate = gate.to_owned();
                    return Err(Refusal::LateAdmissionGate { object: old.target(), gate });
                }
            }
        }
        if let Some(name) = old.prebuilt_workload()
            && old.is_on()
            && self.object.prebuilt_workload() != Some(name)
        {
            return Err(Refusal::PrebuiltInUse { object: old.target(), name: name.to_owned() });
        }
        Ok(())
    }

    /// A job that stopped borrowing would, when suspended, delete the cluster that it borrowed.
    pub(super) fn refuse_change_of_cluster(&self, old: &Ray) -> Result<(), Refusal> {
        if old.fault.is_some() {
            return Ok(());
        }
        if old.borrows_cluster() != self.object.borrows_cluster() {
            return Err(Refusal::ClusterSelectorChanged(old.target()));
        }
        let rules = self.context.pod_set_rules(old);
        let requests = |job: &Ray| submitter_set(job, &rules).map(|set| set.total());
        if old.borrows_cluster()
            && (requests(old) != requests(&self.object) || self.submitter_growth(old).is_some())
        {
            return Err(Refusal::SubmitterChanged(old.target()));
        }
        Ok(())
    }
}

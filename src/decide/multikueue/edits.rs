//! Objects in a queue that MultiKueue serves. KubeRay ignores them here, so they need no holding back.

use crate::decide::edits::{Refusal, Review};
use crate::model::api::{Ray, keys};

impl Review<'_> {
    /// An object runs here or in a worker cluster for all its life, since `managedBy` cannot change.
    pub fn settle_managed_by(&mut self) -> Result<(), Refusal> {
        let queue_dispatches = self.request.dispatch.queue_dispatches;
        let object = self.object.target();
        let is_for_multikueue = queue_dispatches == Some(true) || self.object.is_dispatched();
        // MultiKueue finds the object as its Workload's owner, and such a Workload has none.
        if is_for_multikueue && self.object.own_queue().is_some() {
            return Err(Refusal::OwnLabelWithMultiKueue(object));
        }
        match self.request.old {
            None if queue_dispatches == Some(true) => {
                *self.object.managed_by_mut() = Some(keys::MULTIKUEUE.to_owned());
            }
            // The user's manifest need not have the field that we added.
            Some(old) if old.is_dispatched() => {
                *self.object.managed_by_mut() = old.managed_by().map(str::to_owned);
            }
            Some(_) if self.object.is_dispatched() => return Err(Refusal::LateDispatch(object)),
            _ => {}
        }
        match queue_dispatches {
            Some(true) if !self.object.is_dispatched() => Err(Refusal::LateDispatch(object)),
            Some(false) if self.object.is_dispatched() => {
                Err(Refusal::QueueDoesNotDispatch(object))
            }
            _ => Ok(()),
        }
    }

    /// MultiKueue copies no edits to a worker cluster, so the spec is fixed while the object has quota.
    pub fn refuse_edit_of_dispatched(&self, old: &Ray) -> Result<(), Refusal> {
        let has_quota = self.request.workloads.iter().any(|workload| workload.has_reservation());
        if self.request.dispatch.changes_spec && has_quota {
            return Err(Refusal::EditsDispatched(old.target()));
        }
        Ok(())
    }
}

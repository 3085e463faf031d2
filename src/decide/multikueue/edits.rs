//! Objects in a queue that MultiKueue serves. KubeRay ignores them here, so they need no holding back.

use crate::decide::edits::{Refusal, Review};
use crate::model::api::{Ray, keys};

/// What the webhook has looked up about a write.
#[derive(Default)]
pub struct Dispatch {
    /// Whether the object's queue has a MultiKueue check. `None` if that does not matter or is not known.
    pub queue_dispatches: Option<bool>,
    /// It changes the spec of a dispatched object, in more than `suspend`.
    pub changes_spec: bool,
}

impl Review<'_> {
    /// An object runs here or in a worker cluster for all its life, since `managedBy` cannot change.
    pub fn settle_managed_by(&mut self) -> Result<(), Refusal> {
        let queue_dispatches = self.request.dispatch.queue_dispatches;
        let object = self.object.target();
        match self.request.old {
            None if queue_dispatches == Some(true) => {
                *self.object.managed_by_mut() = Some(keys::MULTIKUEUE.to_owned());
            }
            // Its manifest need not have the field that we added.
            Some(old) if old.is_dispatched() => {
                *self.object.managed_by_mut() = old.managed_by().map(str::to_owned);
            }
            Some(_) if self.object.is_dispatched() => return Err(Refusal::LateDispatch(object)),
            _ => {}
        }
        match (queue_dispatches, self.object.is_dispatched()) {
            (Some(true), false) => Err(Refusal::LateDispatch(object)),
            (Some(false), true) => Err(Refusal::QueueDoesNotDispatch(object)),
            _ => Ok(()),
        }
    }

    /// `suspend` is its user's alone, and pauses it. As everywhere, at first it means "queue me".
    pub fn keep_dispatched(&mut self, old: &Ray) -> Result<(), Refusal> {
        let has_quota = self.request.workloads.iter().any(|workload| workload.has_reservation());
        if self.request.dispatch.changes_spec && has_quota {
            return Err(Refusal::EditsDispatched(old.target()));
        }
        let is_paused = self.object.is_suspended() && (old.is_paused() || !old.is_suspended());
        self.object.meta.set_flag(keys::PAUSED, is_paused);
        if let Some(reason) = old.meta.annotation(keys::ENDED) {
            self.object.meta.annotate(keys::ENDED, reason);
        }
        Ok(())
    }
}

//! A review in progress. Each file that adds methods to [`Review`] is one of its stages.

use super::Request;
use crate::model::api::Ray;
use crate::model::claim::Context;

pub struct Review<'a> {
    pub request: &'a Request<'a>,
    pub context: &'a Context<'a>,
    /// The object starts as its user means it, and ends as it is stored.
    pub object: Ray,
    pub warnings: Vec<String>,
}

/// What a write does to its object. The marks that carry over depend on this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Transition {
    /// The object is not ours, before or after the write.
    Unmanaged,
    /// The object is new, or has just been given a queue.
    TakenIn,
    /// MultiKueue runs the object in a worker cluster.
    Dispatched,
    /// The object keeps its placement. It runs, has ended, borrows a cluster, or is a RayService.
    Kept,
    /// The object was suspended, and stays so until its queue admits it.
    StillSuspended,
    /// The user suspends the running object.
    Paused,
    /// We suspend the running object, because it needs more quota or has `idleSuspend` set.
    Stopped,
}

//! What to tell a user, as a Kubernetes event.

use strum::IntoStaticStr;

use crate::model::api::Condition;
use crate::model::claim::desired_workload::CannotQueue;
use crate::model::claim::placement;

/// An event's reason. The manual lists them.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
pub enum Reason {
    Adopted,
    CannotQueue,
    CannotStart,
    ClusterReplaced,
    DashboardLocked,
    DashboardSilent,
    Deleted,
    Dispatched,
    DrainAbandoned,
    DrainEnded,
    Drained,
    Draining,
    Evicted,
    Finished,
    Growing,
    GrowthWaiting,
    Idle,
    IdlePaused,
    IdleTimeoutIgnored,
    MultiKueueUnsupported,
    Paused,
    PodStuck,
    PolicyApplied,
    PriorityClassMissing,
    QuotaKept,
    QuotaReleased,
    QuotaReturned,
    Requeued,
    Shrinking,
    Started,
    Stopped,
    SubmitterStopped,
    Unadmitted,
    UpgradeWaiting,
    Waiting,
    WriteRefused,
}

/// A Kubernetes event on the object that the user made.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: Reason,
    pub message: String,
}

impl Event {
    pub fn normal(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason, message: message.into() }
    }

    pub fn warning(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }

    pub fn evicted(Condition { reason, message, .. }: &Condition) -> Self {
        Self::warning(Reason::Evicted, format!("Stopping ({reason}): {message}"))
    }
}

impl From<CannotQueue> for Event {
    fn from(error: CannotQueue) -> Self {
        Self::warning(Reason::CannotQueue, format!("Cannot be queued: {error}"))
    }
}

impl From<placement::Error> for Event {
    fn from(error: placement::Error) -> Self {
        Self::warning(Reason::CannotStart, format!("Cannot start: {error}"))
    }
}

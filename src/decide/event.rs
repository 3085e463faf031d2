//! What to tell a user, as a Kubernetes event.

use strum::IntoStaticStr;

use crate::decide::why::{Explanation, Waiter, Why};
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
    EvictionNotice,
    EvictionNoticeInvalid,
    Finished,
    Growing,
    GrowthWaiting,
    Idle,
    IdlePaused,
    IdleTimeoutIgnored,
    InternalError,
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
    WaitingForNotice,
    WriteRefused,
}

/// A Kubernetes event on the object that the user made.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: Reason,
    pub message: String,
    /// What `message` was worded from, if the event is about a wait.
    pub explanation: Option<Box<Explanation>>,
}

impl Event {
    pub fn normal(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason, message: message.into(), explanation: None }
    }

    pub fn warning(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }

    pub fn waiting(waiter: Waiter, why: Why) -> Self {
        let explanation = Explanation { waiter, why };
        let message = explanation.to_string();
        let event = match explanation.waiter {
            Waiter::Object | Waiter::Workload { .. } => Self::normal(Reason::Waiting, message),
            Waiter::Upgrade { .. } => Self::normal(Reason::UpgradeWaiting, message),
            Waiter::NewPods => Self::normal(Reason::GrowthWaiting, message),
            Waiter::Unadmitted => Self::warning(Reason::Unadmitted, message),
            Waiter::StuckGroup(_) => Self::warning(Reason::CannotQueue, message),
        };
        Self { explanation: Some(Box::new(explanation)), ..event }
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

//! What `status` must look up in events and pods, because the cache does not tell.

use jiff::Timestamp;

use crate::decide::event::Reason;
use crate::decide::why::FailedWrite;

/// What is still to be learnt about one object.
#[derive(Default)]
pub struct Questions {
    /// The writes that are due, any of which the API server may have refused.
    pub due: Vec<FailedWrite>,
    /// When the object was admitted, if no pod has been made since.
    pub without_pods_since: Option<Timestamp>,
    /// When the object was admitted, if its submitter has not been made since.
    pub without_submitter_since: Option<Timestamp>,
    /// The claim's UID, if the object has pods that are not ready.
    pub unready_claim: Option<String>,
    pub told: Told,
    /// The present time, if the object waits, and the Workloads that it may have preempted are hidden.
    pub may_await_notice_at: Option<Timestamp>,
    /// How the controller's event would end, if the object's new priority class did not exist.
    pub doubtful_class: Option<String>,
}

/// The controller's events that would say better than we can why the object is as it is.
#[derive(Default)]
pub struct Told {
    pub reasons: Vec<Reason>,
    /// An earlier event is about an earlier state.
    pub since: Option<Timestamp>,
    /// An event is not sent twice, so one with this message beats a newer one.
    pub likeliest: Option<String>,
    /// The start of the entry's reason, which the event takes the place of.
    pub in_place_of: String,
}

impl Questions {
    pub fn need_events(&self) -> bool {
        !self.due.is_empty()
            || self.without_pods_since.is_some()
            || self.without_submitter_since.is_some()
            || self.doubtful_class.is_some()
            || !self.told.reasons.is_empty()
            || self.may_await_notice_at.is_some()
    }

    /// Whether warnings are not enough.
    pub fn need_normal_events(&self) -> bool {
        self.told.reasons.contains(&Reason::Waiting) || self.may_await_notice_at.is_some()
    }
}

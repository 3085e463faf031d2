//! What `status` must look up in events and pods, because the cache does not tell.

use jiff::Timestamp;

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
}

impl Questions {
    pub fn need_events(&self) -> bool {
        !self.due.is_empty()
            || self.without_pods_since.is_some()
            || self.without_submitter_since.is_some()
    }
}

//! Where the watches report the claims that the leader must reconcile.

use std::collections::BTreeSet;

use futures::channel::mpsc::UnboundedSender;
use kube::runtime::scheduler::ScheduleRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::model::claim::ClaimId;

/// While another replica leads, the inbox keeps nothing.
#[derive(Default)]
pub struct Inbox {
    pub(super) requests: Mutex<Option<UnboundedSender<ScheduleRequest<ClaimId>>>>,
    pub(super) changed: Notify,
}

impl Inbox {
    pub fn report(&self, touched: BTreeSet<ClaimId>) {
        self.changed.notify_one();
        touched.into_iter().for_each(|id| self.schedule(id, Instant::now()));
    }

    pub(super) fn schedule(&self, message: ClaimId, run_at: Instant) {
        if let Some(requests) = &*self.requests.lock() {
            requests.unbounded_send(ScheduleRequest { message, run_at }).ok();
        }
    }
}

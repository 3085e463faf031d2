//! Runs the meter for as long as this replica leads, and no longer.

use std::borrow::Cow;

use jiff::Timestamp;
use tokio::time::Instant;

use super::state::ReplicaState;
use crate::decide::event::Reason;
use crate::decide::step::Step;
use crate::model::claim::{Claim, ClaimId, Context};

/// The meter stops when this is dropped.
pub struct Metering<'a>(&'a ReplicaState);

pub fn start(state: &ReplicaState) -> Metering<'_> {
    state.metrics.meter.lock().start(Timestamp::now());
    Metering(state)
}

impl Drop for Metering<'_> {
    fn drop(&mut self) {
        self.0.metrics.meter.lock().stop(now(self.0));
    }
}

/// A process that was paused past its term must not count what the next leader has counted.
fn now(state: &ReplicaState) -> Instant {
    state.leads_until.lock().unwrap_or_else(Instant::now).min(Instant::now())
}

pub fn observe(state: &ReplicaState, claim: &Claim, context: &Context) {
    state.metrics.meter.lock().observe(claim, context, now(state));
}

pub fn prepare_scrape(state: &ReplicaState) {
    let cache = state.cache.read();
    let mut meter = state.metrics.meter.lock();
    meter.count_until(now(state));
    meter.forget_deleted_namespaces(&cache.catalog, Instant::now());
}

/// Adds a job's totals to its last event.
pub fn with_totals<'a>(state: &ReplicaState, id: &ClaimId, step: &'a Step) -> Cow<'a, Step> {
    if let Some(event) = &step.event
        && matches!(event.reason, Reason::Finished | Reason::QuotaReleased)
        && let Some(totals) = state.metrics.meter.lock().totals(id)
    {
        let mut event = event.clone();
        event.message = format!("{}. {totals}", event.message);
        return Cow::Owned(step.clone().with_event(event));
    }
    Cow::Borrowed(step)
}

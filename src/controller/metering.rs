//! Runs the meter for as long as this replica leads, and no longer.

use std::borrow::Cow;

use jiff::Timestamp;
use tokio::time::Instant;

use super::state::State;
use crate::decide::event::Reason;
use crate::decide::step::Step;
use crate::model::claim::{Claim, ClaimId, Context};

/// The meter stops when this is dropped.
pub struct Metering<'a>(&'a State);

pub fn start(state: &State) -> Metering<'_> {
    state.metrics.meter.lock().start(Timestamp::now());
    Metering(state)
}

impl Drop for Metering<'_> {
    fn drop(&mut self) {
        self.0.metrics.meter.lock().stop(now(self.0));
    }
}

/// A process that was paused past its term must not count what the next leader has counted.
fn now(state: &State) -> Instant {
    state.leads_until.lock().unwrap_or_else(Instant::now).min(Instant::now())
}

pub fn observe(state: &State, claim: &Claim, context: &Context) {
    state.metrics.meter.lock().observe(claim, context, now(state));
}

pub fn prepare_scrape(state: &State) {
    let (cache, mut meter) = (state.cache.read(), state.metrics.meter.lock());
    meter.count_until(now(state));
    meter.forget_deleted_namespaces(&cache.catalog, Instant::now());
}

/// Adds a job's totals to its last event.
pub fn with_totals<'a>(state: &State, id: &ClaimId, step: &'a Step) -> Cow<'a, Step> {
    let is_last = |reason| matches!(reason, Reason::Finished | Reason::QuotaReleased);
    let last = step.event.as_ref().filter(|event| is_last(event.reason));
    match last.and_then(|event| Some((event.clone(), state.metrics.meter.lock().totals(id)?))) {
        Some((mut event, totals)) => {
            event.message = format!("{}. {totals}", event.message);
            Cow::Owned(step.clone().with_event(event))
        }
        None => Cow::Borrowed(step),
    }
}

//! Reconciling one claim: choose a view that can be trusted, decide, write, publish events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;

use super::events::{Events, Regarding};
use crate::client::Error;
use crate::controller::state::ReplicaState;
use crate::controller::{metering, panics};
use crate::decide::event::{Event, Reason};
use crate::decide::lifecycle::{
    Backoff, Freshness, decide_from_cache, decide_on_fresh_view, next_reconcile,
};
use crate::decide::step::{Action, Step};
use crate::model::api::Reply;
use crate::model::cache::{Cache, Expectations, Summary};
use crate::model::claim::ClaimId;

/// Timers cannot be set arbitrarily far ahead, and deciding again costs nothing.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);
/// Workers that leave within this time of each other give their quota back in one write.
const REST_AFTER_RECLAIM: Duration = Duration::from_millis(100);
const OFFER_EVENTS_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// The back-off counts from here, so that the first pause after a panic is about a second.
const FAILURES_BEFORE_PANIC: u32 = 3;

pub struct Reconciler {
    pub state: Arc<ReplicaState>,
    pub events: Events,
}

/// What is remembered of a claim between reconciliations. Losing it costs only a few reads.
#[derive(Default)]
pub struct Memo {
    expectations: Expectations,
    summary: Summary,
    backoff: Backoff,
    failed_reads: u32,
    panics: u32,
    published: Vec<Event>,
    repeat_at: Option<Timestamp>,
    rests_until: Option<Instant>,
}

impl Memo {
    pub fn inherited() -> Self {
        Self { expectations: Expectations::inherited(), ..Self::default() }
    }

    pub fn is_blank(&self) -> bool {
        self.expectations.is_clear()
            && !self.expectations.is_inherited()
            && self.expectations.checked_bounds.is_none()
            && self.summary.is_empty()
            && self.backoff.is_empty()
            && self.failed_reads == 0
            && self.published.is_empty()
            && self.rests_until.is_none_or(|end| end <= Instant::now())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Read(#[from] Error),
    #[error("{0}")]
    Write(String),
    #[error("it panicked")]
    Panic,
}

impl Reconciler {
    /// Returns how soon to look again, even if nothing changes.
    #[tracing::instrument(skip_all, fields(namespace = id.namespace, claim = id.uid))]
    pub async fn reconcile(&self, id: &ClaimId, memo: &mut Memo) -> Option<Duration> {
        if let Some(rest) =
            memo.rests_until.and_then(|end| end.checked_duration_since(Instant::now()))
        {
            return Some(rest);
        }
        let metrics = &self.state.metrics;
        let _timer = metrics.reconcile_duration.with_label_values::<&str>(&[]).start_timer();
        let outcome = panics::contain_async(self.attempt(id, memo)).await;
        let outcome = outcome.unwrap_or(Err(Failure::Panic));
        metrics
            .reconciles
            .with_label_values(&[if outcome.is_ok() { "success" } else { "error" }])
            .inc();
        if matches!(outcome, Err(Failure::Panic)) {
            return Some(self.back_off_after_panic(id, memo));
        }
        memo.panics = 0;
        memo.failed_reads = match outcome {
            Err(Failure::Read(_)) => memo.failed_reads.saturating_add(1),
            _ => 0,
        };
        outcome.unwrap_or_else(|error| {
            tracing::warn!(%error, "will retry");
            Some(Backoff::delay(memo.failed_reads).unsigned_abs())
        })
    }

    /// Returns how long the claim is left alone, whatever happens to it meanwhile.
    fn back_off_after_panic(&self, id: &ClaimId, memo: &mut Memo) -> Duration {
        let panics = memo.panics.saturating_add(1);
        let pause = Backoff::delay(panics.saturating_add(FAILURES_BEFORE_PANIC)).unsigned_abs();
        // The memo may be half changed, and may lack a write. A new leader knows no more.
        *memo = Memo { panics, rests_until: Some(Instant::now() + pause), ..Memo::inherited() };
        let regarding = panics::contain(|| Regarding::claim(&self.state.cache.read().claim(id)));
        let message = "rayquota met a bug of its own, and cannot start, resize or stop this object for now. It keeps trying. Ask your admin to report the panic in its log";
        let warning = Event::warning(Reason::InternalError, message);
        self.events.publish_once(regarding.flatten().as_ref(), &warning);
        pause
    }

    async fn attempt(&self, id: &ClaimId, memo: &mut Memo) -> Result<Option<Duration>, Failure> {
        let cached = {
            let cache = self.state.cache.read();
            let claim = memo.summary.claim(&cache, id);
            let context = self.state.context(&cache);
            #[cfg(debug_assertions)]
            super::injected::strike(&id.namespace);
            metering::observe(&self.state, &claim, &context);
            match decide_from_cache(
                &cache,
                &claim,
                &mut memo.expectations,
                &mut memo.backoff,
                &context,
            ) {
                Freshness::Wait => return Ok(Some(Expectations::PATIENCE.unsigned_abs())),
                Freshness::Decided(decision) => Some((decision, Regarding::claim(&claim))),
                Freshness::NeedsFreshView => None,
            }
        };
        let (decision, regarding) = match cached {
            Some(cached) => cached,
            None => {
                let fresh = self.read_anew(id, &mut memo.expectations).await?;
                let Memo { expectations, backoff, .. } = &mut *memo;
                let context = self.state.context(&fresh);
                let decision = decide_on_fresh_view(&fresh, id, expectations, backoff, &context);
                (decision, Regarding::claim(&fresh.claim(id)))
            }
        };
        tracing::debug!(phase = ?decision.phase, "decided");

        let regarding = regarding.as_ref();
        let has_published_all = self.publish_standing(&decision.standing, regarding, memo);
        if let Some(step) = decision.steps.first() {
            self.take(&metering::with_totals(&self.state, id, step), regarding, memo).await?;
            if step.action == Action::Reclaim {
                memo.rests_until = Some(Instant::now() + REST_AFTER_RECLAIM);
            }
        }
        let now = Timestamp::now();
        let until = |time: Timestamp| now.duration_until(time).try_into().unwrap_or(Duration::ZERO);
        let next = next_reconcile(&decision, &memo.expectations, now)
            .into_iter()
            .chain(memo.repeat_at)
            .min();
        let sleep = next.map(|time| until(time).min(LONGEST_SLEEP));
        if has_published_all {
            return Ok(sleep);
        }
        Ok(Some(sleep.unwrap_or(LONGEST_SLEEP).min(OFFER_EVENTS_AGAIN_AFTER)))
    }

    /// Publishes the standing events that are new, and all of them when they are due to be repeated.
    /// Returns whether there was room for all.
    fn publish_standing(
        &self,
        standing: &[Event],
        regarding: Option<&Regarding>,
        memo: &mut Memo,
    ) -> bool {
        let repeat_at = match regarding {
            Some(regarding) if !standing.is_empty() => {
                Some(regarding.next_repeat(Timestamp::now()))
            }
            _ => None,
        };
        if memo.repeat_at != repeat_at {
            memo.repeat_at = repeat_at;
            memo.published.clear();
        }
        let before = std::mem::take(&mut memo.published);
        for event in standing {
            if before.contains(event) || self.events.publish_once(regarding, event) {
                memo.published.push(event.clone());
            }
        }
        memo.published.shrink_to_fit();
        memo.published.len() == standing.len()
    }

    async fn read_anew(
        &self,
        id: &ClaimId,
        expectations: &mut Expectations,
    ) -> Result<Cache, Error> {
        let reads = expectations.reads(&self.state.cache.read().claim(id));
        let mut answers = Vec::new();
        for read in &reads {
            answers.extend(self.state.work_api.read(read).await?);
        }
        Ok(expectations.refresh(&self.state.cache.read(), id, answers, Timestamp::now()))
    }

    pub async fn take(
        &self,
        step: &Step,
        regarding: Option<&Regarding>,
        memo: &mut Memo,
    ) -> Result<(), Failure> {
        let ReplicaState { cache, metrics, .. } = &*self.state;
        let replies =
            join_all(step.writes.iter().map(|write| self.state.write_as_leader(write))).await;
        let action: &str = step.action.into();
        let mut failure = None;
        for (write, reply) in step.writes.iter().zip(&replies) {
            memo.expectations.wrote(write, reply, &cache.read(), Timestamp::now());
            memo.backoff.wrote(step.action, write, reply, Timestamp::now());
            let result = match reply {
                Reply::Applied(_) => "applied",
                Reply::Outdated => "conflict",
                Reply::Refused(why) | Reply::Unknown(why) => {
                    let message = step.cannot(write).message(why);
                    if matches!(reply, Reply::Refused(_)) {
                        self.events.publish_once(
                            regarding,
                            &Event::warning(Reason::WriteRefused, &message),
                        );
                    }
                    failure = Some(Failure::Write(message));
                    "error"
                }
            };
            metrics.writes.with_label_values(&[action, result]).inc();
            tracing::info!(namespace = write.target.namespace, object = %write.target, result, "{action}");
        }
        if replies.iter().any(|reply| matches!(reply, Reply::Applied(_))) {
            step.event.iter().for_each(|event| self.events.publish(regarding, event));
            if let Some((queue, waited)) = &step.waited {
                metrics
                    .admission_wait
                    .with_label_values(&[queue])
                    .observe(waited.as_secs_f64().max(0.0));
            }
        }
        failure.map_or(Ok(()), Err)
    }
}

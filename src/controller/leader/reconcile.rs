//! Reconciling one claim: choose a view that can be trusted, decide, write, publish events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;

use super::events::{Events, Regarding};
use crate::client::Error;
use crate::controller::metering;
use crate::controller::state::ReplicaState;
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
        let outcome = self.attempt(id, memo).await;
        metrics
            .reconciles
            .with_label_values(&[if outcome.is_ok() { "success" } else { "error" }])
            .inc();
        memo.failed_reads = match outcome {
            Err(Failure::Read(_)) => memo.failed_reads.saturating_add(1),
            _ => 0,
        };
        outcome.unwrap_or_else(|error| {
            tracing::warn!(%error, "will retry");
            Some(Backoff::delay(memo.failed_reads).unsigned_abs())
        })
    }

    async fn attempt(&self, id: &ClaimId, memo: &mut Memo) -> Result<Option<Duration>, Failure> {
        let cached = {
            let cache = self.state.cache.read();
            let claim = memo.summary.claim(&cache, id);
            let context = self.state.context(&cache);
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
        self.publish_notices(&decision.standing, regarding, memo);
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
        Ok(next.map(|time| until(time).min(LONGEST_SLEEP)))
    }

    /// Publishes the notices that are new, and all of them when they are due to be repeated.
    fn publish_notices(&self, notices: &[Event], regarding: Option<&Regarding>, memo: &mut Memo) {
        let repeat_at = match regarding {
            Some(regarding) if !notices.is_empty() => Some(regarding.next_repeat(Timestamp::now())),
            _ => None,
        };
        if memo.repeat_at != repeat_at {
            memo.repeat_at = repeat_at;
            memo.published.clear();
        }
        for notice in notices.iter().filter(|notice| !memo.published.contains(notice)) {
            self.events.publish_once(regarding, notice);
        }
        memo.published = notices.to_vec();
    }

    async fn read_anew(
        &self,
        id: &ClaimId,
        expectations: &mut Expectations,
    ) -> Result<Cache, Error> {
        let reads = expectations.reads(&self.state.cache.read().claim(id));
        let mut answers = Vec::new();
        for read in &reads {
            answers.extend(self.state.api.read(read).await?);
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

//! Which view of a claim to decide on, and when to look again. The controller and the simulation
//! share this, and add only their I/O.

use jiff::Timestamp;

use super::{Backoff, Decision, decide};
use crate::decide::step::{Effect, Step};
use crate::model::api::Verb;
use crate::model::cache::{Cache, Expectations, Trust};
use crate::model::claim::{Claim, ClaimId, Context, Phase};

/// What can be made of a claim without asking the API server.
pub enum Freshness {
    Decided(Decision),
    /// The cache is about to show a write of ours.
    Wait,
    NeedsFreshView,
}

pub fn decide_from_cache(
    cache: &Cache,
    claim: &Claim,
    expectations: &mut Expectations,
    backoff: &mut Backoff,
    context: &Context,
) -> Freshness {
    let decision = match expectations.trust(cache, context.now) {
        Trust::Wait => return Freshness::Wait,
        Trust::OnlyApiServer => return Freshness::NeedsFreshView,
        Trust::Cache => backoff.defer(decide_from_summary(cache, claim, context), context.now),
    };
    let is_checked =
        decision.bounds.is_some_and(|bounds| expectations.checked_bounds == Some(bounds.hash));
    let needs_fresh_view = match decision.steps.first() {
        Some(step) if is_checked && step.effect.only_shrinks() => false,
        Some(step) => step.needs_fresh_view || expectations.is_inherited(),
        // Workers are about to leave. With the view read now, the first of them need not wait for it.
        None => {
            !is_checked
                && decision.bounds.is_some_and(|bounds| bounds.is_settled && bounds.is_shrinking)
        }
    };
    if needs_fresh_view {
        return Freshness::NeedsFreshView;
    }
    if claim.subject.is_none() && claim.workloads.is_empty() && decision.steps.is_empty() {
        // The claim is over, so there is nothing left to expect.
        *expectations = Expectations::default();
    }
    Freshness::Decided(decision)
}

/// A [summary](crate::model::cache::Summary) is enough to add workers. Any other step may concern the
/// bursts that it leaves out, and is decided again on the whole claim.
pub fn decide_from_summary(cache: &Cache, claim: &Claim, context: &Context) -> Decision {
    let decision = decide(claim, context);
    let only_adds_workers = |step: &Step| {
        // A new burst may have been given the name of one that is left out.
        let mut creations = step.writes.iter().filter(|write| write.verb == Verb::Create);
        step.effect == Effect::Grows
            && creations.all(|write| cache.named(write.target.clone()).is_none())
    };
    let is_enough =
        decision.phase == Phase::Running && decision.steps.iter().all(only_adds_workers);
    if claim.left_out.is_empty() || is_enough {
        return decision;
    }
    decide(&cache.claim(&claim.id), context)
}

/// `fresh` is what [`Expectations::refresh`] has just returned.
pub fn decide_on_fresh_view(
    fresh: &Cache,
    id: &ClaimId,
    expectations: &mut Expectations,
    backoff: &mut Backoff,
    context: &Context,
) -> Decision {
    let decision = backoff.defer(decide(&fresh.claim(id), context), context.now);
    expectations.checked_bounds =
        decision.bounds.filter(|bounds| bounds.is_settled).map(|bounds| bounds.hash);
    decision
}

/// When to look at the claim again, even if no watch reports a change.
pub fn next_reconcile(
    decision: &Decision,
    expectations: &Expectations,
    now: Timestamp,
) -> Option<Timestamp> {
    let is_unfinished = !decision.steps.is_empty() || !expectations.is_clear();
    if is_unfinished { Some(now + Expectations::PATIENCE) } else { decision.wake_at }
}

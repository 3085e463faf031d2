//! Which view of a claim to decide on, and when to look again. The controller and the simulation
//! share this, and add only their I/O.

use jiff::Timestamp;

use super::{Context, Decision, decide};
use crate::api::Object;
use crate::world::{ClaimId, Lag, Trust, World};

/// What can be made of a claim without asking the API server.
pub enum Look {
    Decided(Decision),
    /// The cache is about to show a write of ours.
    Wait,
    NeedsFreshView,
}

pub fn look(cache: &World, id: &ClaimId, lag: &mut Lag, context: &Context) -> Look {
    let claim = cache.claim(id);
    match lag.trust(cache, context.now) {
        Trust::Wait => Look::Wait,
        Trust::Nothing => Look::NeedsFreshView,
        Trust::Cache => match decide(&claim, context) {
            Decision { step: Some(step), .. } if step.needs_fresh_view || lag.is_inherited() => {
                Look::NeedsFreshView
            }
            decision => {
                if claim.subject.is_none() && claim.workloads.is_empty() && decision.step.is_none()
                {
                    // There is nothing left to remember it for.
                    *lag = Lag::default();
                }
                Look::Decided(decision)
            }
        },
    }
}

/// The claim as the API server's `answers` to its reads show it.
pub fn fresh_view(
    cache: &World,
    id: &ClaimId,
    answers: Vec<Object>,
    lag: &mut Lag,
    now: Timestamp,
) -> World {
    let fresh = cache.refreshed(id, answers, now);
    lag.saw(fresh.objects(), cache, now);
    fresh
}

impl Decision {
    /// When to look again, even if no watch reports a change.
    pub fn next_look(&self, lag: &Lag, now: Timestamp) -> Option<Timestamp> {
        let is_unfinished = self.step.is_some() || !lag.is_clear();
        if is_unfinished { Some(now + Lag::PATIENCE) } else { self.wake_at }
    }
}

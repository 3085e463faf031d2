//! Applying the rules to one claim.

use jiff::Timestamp;

use super::bounds::Bounds;
use super::{rules, standing};
use crate::decide::event::Event;
use crate::decide::step::Step;
use crate::model::claim::{Claim, Context, Facts, Phase};

#[derive(Debug)]
pub struct Decision {
    pub phase: Phase,
    /// The most urgent first. Only one may be taken before the next decision.
    pub steps: Vec<Step>,
    /// What a user should know for as long as it holds.
    pub standing: Vec<Event>,
    /// When the decision could change with time alone.
    pub wake_at: Option<Timestamp>,
    pub(super) bounds: Option<Bounds>,
}

pub fn decide(claim: &Claim, context: &Context) -> Decision {
    let facts = Facts::read(claim, context);
    let mut steps = Vec::new();
    let mut obstacle = None;
    let mut deadlines = vec![facts.pods.changes_at, facts.demand.changes_at];
    for (_, outcome) in rules::apply(&facts) {
        steps.extend(outcome.steps);
        obstacle = obstacle.or(outcome.obstacle);
        deadlines.push(outcome.wake_at);
    }
    let (standing, next_event) = standing::events(&facts, obstacle);
    deadlines.push(next_event);
    let wake_at = deadlines.into_iter().flatten().min();
    Decision { phase: facts.phase, steps, standing, wake_at, bounds: Bounds::read(&facts) }
}

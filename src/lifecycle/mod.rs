//! From an observed claim and the time to the steps that are due.
//!
//! [`Facts`] are worked out once, and each of the [`rules`] for the claim's [`Phase`] reads those that it
//! needs. Nothing is remembered between decisions, and a step is one write or a batch of independent
//! ones, so the process may die at any point.

mod backoff;
mod freshness;
mod needs;
mod notices;
mod phase;
mod rules;

use jiff::Timestamp;

pub use backoff::Backoff;
#[cfg(test)]
pub use freshness::decide_from_summary;
pub use freshness::{Freshness, decide_from_cache, decide_on_fresh_view};
pub use phase::Phase;
#[cfg(test)]
pub use rules::tests::{Scene, describe};

use crate::api::Workload;
use crate::cache::Claim;
use crate::claim::{Context, Demand, Pods, Reservation, Subject};
use crate::step::{Event, Step};
use freshness::Bounds;
use phase::Cause;

/// A claim at one moment.
pub struct Facts<'a> {
    pub claim: &'a Claim<'a>,
    pub context: &'a Context<'a>,
    pub subject: Subject<'a>,
    pub reservation: Reservation<'a>,
    pub pods: Pods<'a>,
    pub demand: Demand<'a>,
    /// Why it must stop, if it must.
    cause: Option<Cause<'a>>,
    pub phase: Phase,
}

impl<'a> Facts<'a> {
    pub fn of(claim: &'a Claim<'a>, context: &'a Context<'a>) -> Self {
        let subject = Subject::of(claim, context);
        let reservation = Reservation::of(claim);
        let pods = Pods::of(claim, &subject, context);
        let cause = Cause::of(claim, &subject, &reservation, context);
        let demand = Demand::of(claim, &subject, &reservation, &pods, cause.is_some(), context);
        let phase = Phase::of(claim, &subject, &reservation, &pods, cause.is_some(), context);
        Self { claim, context, subject, reservation, pods, demand, cause, phase }
    }

    /// Whether the Workload's empty places are kept for new pods, and not given back.
    ///
    /// Kueue cannot replace a failed node, or assign a delayed topology, in a Workload that has
    /// reclaimable pods. It then stops counting that Workload, and overbooks the queue.
    fn keeps_places_of(&self, workload: &Workload) -> bool {
        self.phase == Phase::Running
            && self.subject.wants_to_run
            && workload.is_topology_aware()
            && !workload.is_revoked()
    }
}

#[derive(Debug)]
pub struct Decision {
    pub phase: Phase,
    /// The most urgent first. Only one may be taken before the next decision.
    pub steps: Vec<Step>,
    /// What a user should know for as long as it holds.
    pub notices: Vec<Event>,
    /// When the decision could change with time alone.
    pub wake_at: Option<Timestamp>,
    bounds: Option<Bounds>,
}

pub fn decide(claim: &Claim, context: &Context) -> Decision {
    let facts = Facts::of(claim, context);
    let (mut steps, mut obstacle) = (Vec::new(), None);
    let mut deadlines = vec![facts.pods.changes_at, facts.demand.changes_at];
    for (_, outcome) in rules::apply(&facts) {
        steps.extend(outcome.steps);
        obstacle = obstacle.or(outcome.obstacle);
        deadlines.push(outcome.wake_at);
    }
    let (notices, next_notice) = notices::of(&facts, obstacle);
    let wake_at = deadlines.into_iter().flatten().chain(next_notice).min();
    Decision { phase: facts.phase, steps, notices, wake_at, bounds: Bounds::of(&facts) }
}

//! Which view of a claim to decide on, and when to look again. The controller and the simulation
//! share this, and add only their I/O.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;

use super::{Backoff, Decision, Facts, Phase, decide};
use crate::api::Role;
use crate::cache::{Cache, Claim, ClaimId, Expectations, Trust};
use crate::claim::Context;
use crate::step::{Action, Step};

/// What can be made of a claim without asking the API server.
pub enum Freshness {
    Decided(Decision),
    /// The cache is about to show a write of ours.
    Wait,
    NeedsFreshView,
}

/// All that bounds which pods a claim with workers can come to have.
///
/// A fresh view guards against pods that the cache has yet to show. KubeRay makes no more workers
/// than a spec that it has seen asks for, and gated ones need no quota. So one fresh view serves for
/// as long as the bounds stay the same, however many workers leave.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    hash: u64,
    is_settled: bool,
    is_shrinking: bool,
}

impl Bounds {
    pub fn of(Facts { claim, reservation, pods, demand, .. }: &Facts) -> Option<Self> {
        let ([core], []) = (&reservation.workloads[..], &reservation.pending[..]) else {
            return None;
        };
        pods.present.iter().find(|pod| pod.role == Role::Worker)?;
        let mut hasher = DefaultHasher::new();
        core.meta.uid.hash(&mut hasher);
        for cluster in &claim.clusters {
            (&cluster.meta.uid, cluster.meta.is_terminating(), cluster.is_on()).hash(&mut hasher);
            for group in cluster.worker_groups() {
                (&group.group_name, (!group.is_gated()).then(|| group.pod_count()))
                    .hash(&mut hasher);
            }
        }
        // No spec bounds the pods of a Job, so each change in these takes a fresh view.
        let others = demand.shares.iter().filter(|share| share.role != Role::Worker);
        others.for_each(|share| share.needed.hash(&mut hasher));
        let (is_settled, is_shrinking) = (demand.is_settled, demand.is_shrinking);
        Some(Self { hash: hasher.finish(), is_settled, is_shrinking })
    }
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
        Trust::Nothing => return Freshness::NeedsFreshView,
        Trust::Cache => backoff.defer(decide_from_summary(cache, claim, context), context.now),
    };
    let is_checked = decision.bounds.is_some_and(|now| expectations.checked == Some(now.hash));
    let needs_fresh_view = match decision.steps.first() {
        Some(step) if is_checked && concerns_workers(step) => false,
        Some(step) => step.needs_fresh_view || expectations.is_inherited(),
        // Now, so that the first worker to leave need not wait for it.
        None => {
            !is_checked && decision.bounds.is_some_and(|now| now.is_settled && now.is_shrinking)
        }
    };
    if needs_fresh_view {
        return Freshness::NeedsFreshView;
    }
    if claim.subject.is_none() && claim.workloads.is_empty() && decision.steps.is_empty() {
        // There is nothing left to remember it for.
        *expectations = Expectations::default();
    }
    Freshness::Decided(decision)
}

/// A [summary](crate::cache::Summary) is enough to add workers. Any other step may concern the
/// bursts that it leaves out, and is decided again on the whole claim.
pub fn decide_from_summary(cache: &Cache, claim: &Claim, context: &Context) -> Decision {
    let decision = decide(claim, context);
    let only_adds_workers = |step: &Step| match step.action {
        Action::CreateWorkload => {
            step.writes.iter().all(|write| cache.named(write.target.clone()).is_none())
        }
        Action::UpdateWorkload | Action::PodsReady | Action::Ungate | Action::NoteWaiting => true,
        _ => false,
    };
    let is_enough =
        decision.phase == Phase::Running && decision.steps.iter().all(only_adds_workers);
    if claim.left_out.is_empty() || is_enough {
        return decision;
    }
    decide(&cache.claim(&claim.id), context)
}

/// While a claim has [`Bounds`], these steps touch nothing but workers and their quota.
fn concerns_workers(step: &Step) -> bool {
    use Action::{DeletePods, DeleteWorkload, ScaleDown};
    step.gives_quota_back || matches!(step.action, DeletePods | DeleteWorkload | ScaleDown)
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
    expectations.checked = decision.bounds.filter(|now| now.is_settled).map(|now| now.hash);
    decision
}

impl Decision {
    /// When to look again, even if no watch reports a change.
    pub fn next_reconcile(&self, expectations: &Expectations, now: Timestamp) -> Option<Timestamp> {
        let is_unfinished = !self.steps.is_empty() || !expectations.is_clear();
        if is_unfinished { Some(now + Expectations::PATIENCE) } else { self.wake_at }
    }
}

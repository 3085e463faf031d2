//! What another configuration would do to the objects that exist.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::decide::lifecycle::decide;
use crate::model::api::{PodSet, Resources};
use crate::model::cache::Cache;
use crate::model::claim::usage::usage;
use crate::model::claim::{Claim, Context, Facts, Phase, Share};
use crate::model::podsets::{Fault, faults};

#[derive(Default, Serialize)]
pub struct Effect {
    /// By ClusterQueue.
    pub queues: BTreeMap<String, Figures>,
    /// The objects that could no longer be queued, each with the cause.
    pub refused: Vec<String>,
    /// The objects that would be stopped, or lose pods.
    pub interrupted: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub reserved: Resources,
    pub reserved_at_once: Resources,
    /// If every running object were admitted anew.
    pub reserved_once_readmitted: Resources,
    pub pending: Resources,
    pub pending_then: Resources,
}

pub fn effect(cache: &Cache, namespace: Option<&str>, now: &Context, then: &Context) -> Effect {
    let mut effect = Effect::default();
    for id in namespace.map_or_else(|| cache.claims(), |namespace| cache.claims_in(namespace)) {
        effect.add(&cache.claim(&id), now, then);
    }
    effect
}

fn interrupts(claim: &Claim, context: &Context) -> bool {
    decide(claim, context).steps.iter().any(|step| step.effect.interrupts())
}

impl Effect {
    fn add(&mut self, claim: &Claim, now: &Context, then: &Context) {
        if let Some(owner) =
            claim.owner().filter(|_| interrupts(claim, then) && !interrupts(claim, now))
        {
            self.interrupted.push(format!("{}/{owner}", claim.id.namespace));
        }
        let lines = usage(claim, now);
        let Some(first) = lines.first() else { return };
        let (before, after) = (Facts::read(claim, now), Facts::read(claim, then));
        let still_needed = |Share { workload, set, held, needed, .. }: &Share| {
            workload.charge(set).map(|all| all.share(*held) * *needed.min(held))
        };
        let shares = after.demand.shares.iter().filter(|share| share.workload.uses_quota());
        let kept: Resources = shares.map(still_needed).sum();
        let (sets, pending) =
            (&after.subject.pod_sets, lines.iter().map(|line| line.pending.clone()).sum());
        let wanted: Resources = sets.iter().map(PodSet::total).sum();
        let is_live =
            claim.subject.is_some_and(|ray| !ray.has_ended() && !ray.meta.is_terminating());
        let runs = is_live && matches!(after.phase, Phase::Running | Phase::Reserved);

        let figures = self.queues.entry(first.cluster_queue.clone()).or_default();
        figures.reserved.add(&lines.iter().map(|line| line.reserved.clone()).sum());
        figures.reserved_at_once.add(&kept);
        figures.reserved_once_readmitted.add(if runs { &wanted } else { &kept });
        figures.pending.add(&pending);
        figures.pending_then.add(if after.phase == Phase::Queued { &wanted } else { &pending });

        let Some(owner) = claim.owner().filter(|_| is_live) else { return };
        let limit = then.catalog.versions.pod_set_limit;
        let known: Vec<Fault> = faults(owner, &before.subject.pod_sets, limit);
        let new = faults(owner, sets, limit).into_iter().filter(|fault| !known.contains(fault));
        self.refused.extend(new.map(|fault| {
            format!("{}/{owner} could not be queued again: {fault}", claim.id.namespace)
        }));
    }
}

//! What another configuration would do to the objects that exist.

use std::collections::BTreeMap;

use serde::Serialize;

use super::board::sees_all;
use super::sight;
use crate::decide::lifecycle::decide;
use crate::model::api::{PodSet, Resources};
use crate::model::cache::Cache;
use crate::model::claim::usage::usage;
use crate::model::claim::{Claim, Context, Facts, Phase, Share};
use crate::model::podsets::{Fault, faults};

#[derive(Default, Serialize)]
pub struct Impact {
    /// The figures of each ClusterQueue.
    pub queues: BTreeMap<String, QueueImpact>,
    /// The objects that could no longer be queued, each with the cause.
    pub refused: Vec<String>,
    /// The objects that would be stopped, or lose pods.
    pub interrupted: Vec<String>,
    /// What the forecast has to do without, for the caller's permissions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<&'static str>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueImpact {
    pub reserved: Resources,
    pub reserved_at_once: Resources,
    /// What would be reserved if every running object were admitted anew.
    pub reserved_once_readmitted: Resources,
    pub pending: Resources,
    pub pending_then: Resources,
}

pub fn impact(
    cache: &Cache,
    namespace: Option<&str>,
    installed: &Context,
    proposed: &Context,
) -> Impact {
    let claims = match namespace {
        Some(namespace) => cache.claims_in(namespace),
        None => cache.claims(),
    };
    let mut impact = Impact::default();
    for id in claims {
        impact.add(&cache.claim(&id), installed, proposed);
    }
    if namespace.is_none() && !sees_all(cache) {
        impact
            .caveats
            .push("This counts only your own namespace, since you may not read the others.");
    }
    if sight::is_limited(installed.catalog) {
        impact.caveats.push("Your permissions hide settings or queues that shape each Workload, and defaults stand in for them. Only RESERVED is sure; for the rest, have an admin run this.");
    }
    impact
}

fn interrupts(claim: &Claim, context: &Context) -> bool {
    decide(claim, context).steps.iter().any(|step| step.effect.interrupts())
}

impl Impact {
    fn add(&mut self, claim: &Claim, installed: &Context, proposed: &Context) {
        if let Some(owner) = claim.owner()
            && interrupts(claim, proposed)
            && !interrupts(claim, installed)
        {
            self.interrupted.push(format!("{}/{owner}", claim.id.namespace));
        }
        let lines = usage(claim, installed);
        let Some(first) = lines.first() else { return };
        let before = Facts::read(claim, installed);
        let after = Facts::read(claim, proposed);
        let still_needed = |Share { workload, set, held, needed, .. }: &Share| {
            workload.charge(set).map(|all| all.share(*held) * *needed.min(held))
        };
        let shares = after.demand.shares.iter().filter(|share| share.workload.uses_quota());
        let kept: Resources = shares.map(still_needed).sum();
        let pending = lines.iter().map(|line| line.pending.clone()).sum();
        let sets = &after.subject.pod_sets;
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

        if !is_live {
            return;
        }
        let Some(owner) = claim.owner() else { return };
        let limit = proposed.catalog.versions.pod_set_limit;
        let known: Vec<Fault> = faults(owner, &before.subject.pod_sets, limit);
        let new = faults(owner, sets, limit).into_iter().filter(|fault| !known.contains(fault));
        self.refused.extend(new.map(|fault| {
            format!("{}/{owner} could not be queued again: {fault}", claim.id.namespace)
        }));
    }
}

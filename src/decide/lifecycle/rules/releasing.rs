//! Giving quota back: pod by pod as they leave, and the reservation itself after the last.

use crate::decide::event::{Event, Reason};
use crate::decide::notice::rules::awaits_deactivation;
use crate::decide::step::{Action, Step};
use crate::decide::workloads::{
    discard, finish, finish_if_out_of_sync, requeue, stays_deactivated, withdraw,
};
use crate::model::api::{ConditionType, Ray, Resources, Workload, Write, keys};
use crate::model::claim::{Facts, Phase, Share};

/// Deletes the waiting bursts and slices of a cluster that is not running.
pub fn withdraw_waiting(facts @ Facts { reservation, .. }: &Facts) -> Vec<Step> {
    let mut waiting = Vec::new();
    // Beside a core that has quota, a waiting core is a slice.
    if reservation.core.is_some() {
        waiting.extend(&reservation.waiting_cores);
    }
    waiting.extend(&reservation.waiting_bursts);
    Step::merged(waiting.into_iter().map(|workload| withdraw(facts, workload)))
}

/// Returns the quota of pods that have left and are not coming back.
pub fn reclaim(facts @ Facts { demand, phase, .. }: &Facts) -> Vec<Step> {
    let may_shrink = |share: &Share| {
        // A core that has yet to start is needed whole.
        share.spare() > 0
            && (share.is_burst || *phase != Phase::Reserved)
            && !facts.keeps_places_of(share.workload)
    };
    let mut steps = Vec::new();
    for shares in demand.by_workload() {
        if shares.iter().any(may_shrink) {
            steps.extend(reclaim_from(facts, shares));
        }
    }
    steps
}

/// `shares` are all those of one Workload.
fn reclaim_from(Facts { claim, demand, .. }: &Facts, shares: &[Share]) -> Option<Step> {
    // The copy in MultiKueue's worker cluster runs for as long as the Workload has its reservation.
    if claim.subject.is_some_and(Ray::is_dispatched) {
        return None;
    }
    let spare: Vec<&Share> = shares.iter().filter(|share| share.spare() > 0).collect();
    let write = Write::status(spare.first()?.workload, |status| {
        for share in &spare {
            status.reclaim(&share.set.name, share.set.count - share.needed);
        }
    });
    let step = Step::new(Action::Reclaim, write).giving_quota_back();
    // One event, after the last worker, stands for all that have left.
    if demand.is_shrinking {
        return Some(step);
    }
    let mut total = Resources::default();
    let mut parts = Vec::new();
    for share in shares.iter().filter(|share| share.returned() > 0) {
        total.add(&share.set.template.spec.requests().times(share.returned()));
        parts.push(format!("{} of {}", share.returned(), share.set.name));
    }
    let message = format!("Returned {} so far ({})", total.for_people(), parts.join(", "));
    Some(step.with_event(Event::normal(Reason::QuotaReturned, message)))
}

/// Ends the reservation once nothing is left of the run. The core goes last.
pub fn release(facts @ Facts { reservation, pods, demand, .. }: &Facts) -> Option<Step> {
    let core = reservation.core?;
    let is_needed = !pods.present.is_empty() || demand.shares.iter().any(|share| share.needed > 0);
    if is_needed || !reservation.waiting_cores.is_empty() || awaits_deactivation(facts) {
        return None;
    }
    let step = match reservation.inherited.last() {
        Some(inherited) => discard(inherited),
        None => give_up(facts, core),
    };
    Some(step.giving_quota_back())
}

fn give_up(facts @ Facts { claim, subject, demand, context, .. }: &Facts, core: &Workload) -> Step {
    let message = "The last pod is gone; its quota is released";
    let released = |more: &str| Event::normal(Reason::QuotaReleased, format!("{message}{more}"));
    if core.meta.is_terminating() {
        return discard(core).with_event(released(""));
    }
    let has_run = !core.status.reclaimable_pods.is_empty()
        || core.true_condition(ConditionType::PODS_READY).is_some();
    if let Some(step) = finish(facts, core) {
        return step;
    }
    if claim.is_prebuilt(core)
        && !has_run
        && let Some(step) = finish_if_out_of_sync(facts, core)
    {
        return step;
    }
    // Unless it has evicted the Workload, Kueue would use the ProvisioningRequest for its old PodSets again.
    let is_reusable = !has_run && context.catalog.check_by(keys::PROVISIONING, core).is_none();
    // An object that its user stopped or grew joins the queue anew. Any other keeps its place.
    let keeps_its_place = subject.wants_to_run && (core.eviction().is_some() || is_reusable);
    if keeps_its_place || claim.is_prebuilt(core) || stays_deactivated(facts, core) {
        return requeue(facts, core).with_event(released(", and it is back in its queue"));
    }
    // Deleting a Workload takes two writes, so reclaiming its pods first frees the quota sooner.
    let shares = demand.by_workload().next().unwrap_or_default();
    reclaim_from(facts, shares).unwrap_or_else(|| discard(core))
}

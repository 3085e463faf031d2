//! Giving quota back: pod by pod as they leave, and the reservation itself after the last.

use itertools::Itertools;
use serde_json::json;

use super::workloads::{discard, finish, finish_if_out_of_sync, stays_deactivated, withdraw};
use crate::api::{Condition, ConditionType, Ray, Resources, Workload, Write, keys};
use crate::claim::{Share, desired_workload};
use crate::lifecycle::{Facts, Phase};
use crate::step::{Action, Event, Reason, Step};

/// What does not run has no use for more quota.
pub fn withdraw_requests(facts @ Facts { reservation, .. }: &Facts) -> Vec<Step> {
    let slices = reservation.pending.iter().filter(|_| !reservation.is_empty());
    Step::merged(slices.chain(&reservation.requests).map(|request| withdraw(facts, request)))
}

/// Returns the quota of pods that have left and are not coming back.
pub fn reclaim(facts @ Facts { demand, phase, .. }: &Facts) -> Vec<Step> {
    let may_shrink = |shares: &&[Share]| {
        // A core that has yet to start is needed whole.
        shares.iter().any(|share| {
            share.spare() > 0
                && (share.is_burst || *phase != Phase::Reserved)
                && !facts.keeps_places_of(share.workload)
        })
    };
    demand
        .by_workload()
        .filter(may_shrink)
        .filter_map(|shares| reclaim_from(facts, shares))
        .collect()
}

/// Takes the shares of one Workload.
fn reclaim_from(Facts { claim, demand, .. }: &Facts, shares: &[Share]) -> Option<Step> {
    // Its copy in the worker cluster runs for as long as the Workload has its reservation.
    if claim.subject.is_some_and(Ray::is_dispatched) {
        return None;
    }
    let spare = || shares.iter().filter(|share| share.spare() > 0);
    let workload = spare().next()?.workload;
    let write = Write::status(workload, |status| {
        spare().for_each(|share| status.reclaim(&share.set.name, share.set.count - share.needed));
    });
    // One event, after the last worker, stands for all that have left.
    let event = (!demand.is_shrinking).then(|| {
        let gone =
            || shares.iter().map(|share| (share.set, share.returned())).filter(|(_, n)| *n > 0);
        let total: Resources = gone().map(|(set, n)| set.template.spec.requests().times(n)).sum();
        let names = gone().map(|(set, n)| format!("{n} of {}", set.name)).join(", ");
        Event::normal(Reason::QuotaReturned, format!("Returned {total} so far ({names})"))
    });
    Some(Step { event, ..Step::new(Action::Reclaim, write) }.giving_quota_back())
}

/// Ends the reservation once nothing is left of the run. The main Workload goes last.
pub fn release(facts @ Facts { reservation, pods, demand, .. }: &Facts) -> Option<Step> {
    let is_needed = !pods.present.is_empty() || demand.shares.iter().any(|share| share.needed > 0);
    let step = match reservation.workloads[..] {
        _ if is_needed || !reservation.pending.is_empty() => return None,
        [] => return None,
        [main] => give_up(facts, main),
        [.., last] => discard(last),
    };
    Some(step.giving_quota_back())
}

fn give_up(facts @ Facts { claim, subject, demand, context, .. }: &Facts, main: &Workload) -> Step {
    let message = "The last pod is gone; its quota is released";
    let released = |more: &str| Event::normal(Reason::QuotaReleased, format!("{message}{more}"));
    if main.meta.is_terminating() {
        return discard(main).with_event(released(""));
    }
    let has_run = !main.status.reclaimable_pods.is_empty()
        || main.true_condition(ConditionType::PODS_READY).is_some();
    let out_of_sync =
        finish_if_out_of_sync(facts, main).filter(|_| claim.is_prebuilt(main) && !has_run);
    if let Some(step) = finish(facts, main).or(out_of_sync) {
        return step;
    }
    // Unless it has evicted the Workload, Kueue would use the ProvisioningRequest for its old PodSets again.
    let is_reusable = !has_run && context.catalog.check_by(keys::PROVISIONING, main).is_none();
    // One that its user stopped or grew joins the queue anew; the others keep their place.
    let keeps_its_place = subject.wants_to_run && (main.eviction().is_some() || is_reusable);
    if keeps_its_place || claim.is_prebuilt(main) || stays_deactivated(facts, main) {
        return requeue(facts, main).with_event(released(", and it is back in its queue"));
    }
    // Discarding takes two steps, and this frees the quota with the first.
    let shares = demand.by_workload().next().unwrap_or_default();
    reclaim_from(facts, shares).unwrap_or_else(|| discard(main))
}

/// Clears the reservation and puts the Workload back in its queue, as Kueue expects of us.
pub fn requeue(Facts { claim, subject, pods, context, .. }: &Facts, workload: &Workload) -> Step {
    let now = context.now;
    let stopped = ("Stopped", "The Ray object was stopped");
    let (reason, message) =
        workload.eviction().map_or(stopped, |eviction| (&eviction.reason, &eviction.message));
    // For the other reasons, Kueue requeues the Workload itself when the time has come.
    let requeues = matches!(reason, "Preempted" | "NodeFailures" | "Stopped");
    // Kueue requeues a Workload that is activated again only if the reason has no suffix.
    let requeue_reason = if reason.starts_with("Deactivated") { "Deactivated" } else { reason };
    // On hold, it cannot be admitted again before it is brought up to date.
    let is_ready = subject.wants_to_run
        && !workload.is_burst()
        && !pods.block_start
        && desired_workload::is_up_to_date(workload, claim, subject, context);
    let state = if is_ready { "Pending" } else { "OnHold" };
    let conditions = [
        (ConditionType::QUOTA_RESERVED, false, state, message),
        (ConditionType::ADMITTED, false, "NoReservation", "The workload has no reservation"),
        (ConditionType::REQUEUED, requeues, requeue_reason, message),
        (ConditionType::PODS_READY, false, "WaitForStart", "Not all pods are ready"),
    ];
    let mut write = Write::status(workload, |status| {
        // Whoever activates it again after its time limit means it to have its time anew.
        let is_out_of_time = reason.ends_with("MaximumExecutionTimeExceeded");
        status.accumulated_past_execution_time_seconds =
            (!is_out_of_time).then(|| workload.time_used(now));
        status.admission = None;
        // Kueue would subtract these from the next admission too.
        status.reclaimable_pods.clear();
        for (kind, holds, reason, message) in conditions {
            Condition::new(kind, holds, reason, message).set_in(&mut status.conditions, now);
        }
    });
    // Kueue resets the checks when it evicts. Their answers were for the old reservation.
    let checks = &workload.status.admission_checks;
    if workload.eviction().is_none() && !checks.is_empty() {
        let time = format!("{now:.0}");
        let reset = |name| json!({"name": name, "state": "Pending", "message": "", "lastTransitionTime": time});
        write.body["status"]["admissionChecks"] =
            checks.iter().map(|check| reset(&check.name)).collect();
    }
    Step::new(Action::Release, write)
}

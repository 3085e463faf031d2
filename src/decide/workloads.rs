//! The steps on Workloads that several rules share.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::decide::event::{Event, Reason};
use crate::decide::step::{Action, Step};
use crate::model::api::{Condition, ConditionType, Kind, Verb, Workload, Write, keys};
use crate::model::catalog::Catalog;
use crate::model::claim::{Facts, desired_workload};
use crate::model::podsets::admission_gates;
use crate::model::slices;

/// Makes `desired` the one pending Workload. Updating `waiting` keeps its place in the queue.
pub fn ask_for(facts: &Facts, desired: Workload, waiting: Option<&Workload>) -> Option<Step> {
    let Facts { claim, context, .. } = facts;
    if let Some(step) = withdraw_all_but(facts, waiting) {
        return Some(step);
    }
    match waiting {
        Some(waiting) if desired_workload::is_same(waiting, &desired) => {
            make_admissible(waiting, context.now)
        }
        Some(waiting) => Some(update(waiting, &desired, &context.config.label_keys_to_copy)),
        None if claim.workloads.iter().any(|old| old.meta.name == desired.meta.name) => None,
        None => Some(create(desired, context.catalog)),
    }
}

pub fn create(mut desired: Workload, catalog: &Catalog) -> Step {
    desired_workload::identify(&mut desired.meta, catalog);
    Step::new(Action::CreateWorkload, Write::create(&desired))
}

pub fn update(waiting: &Workload, desired: &Workload, copied_labels: &[String]) -> Step {
    let old = &waiting.meta;
    let new = &desired.meta;
    // In a merge patch, the keys that `new` lacks are null, which removes them.
    let outdated = old.annotations.keys().filter(|key| {
        desired_workload::is_passed_on(key)
            || slices::ANNOTATIONS.contains(key)
            || *key == keys::FINGERPRINT
    });
    let mut annotations: BTreeMap<_, Value> = outdated
        .chain(new.annotations.keys())
        .map(|key| (key, json!(new.annotation(key))))
        .collect();
    // Kueue lets an admission gate be removed, but never added.
    let mut gates = admission_gates(old);
    gates.retain(|gate| admission_gates(new).contains(gate));
    let gates = if gates.is_empty() { Value::Null } else { json!(gates.join(",")) };
    annotations.insert(keys::GATED_BY, gates);
    let copied = copied_labels.iter().map(String::as_str).filter(|key| *key != keys::JOB_UID);
    let labels: BTreeMap<_, _> =
        copied.chain(new.labels.keys()).map(|key| (key, new.label(key))).collect();
    let spec = &desired.spec;
    let queue_name = if spec.queue_name.is_empty() { Value::Null } else { json!(spec.queue_name) };
    let body = json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {
            "queueName": queue_name,
            "podSets": spec.pod_sets,
            "priorityClassRef": spec.priority_class_ref,
            "priority": spec.priority,
            "maximumExecutionTimeSeconds": spec.maximum_execution_time_seconds,
        },
    });
    Step::new(Action::UpdateWorkload, Write::merge(Verb::MergePatch, Kind::Workload, old, body))
}

/// Clears what would keep a pending Workload out of the queue, or get it too little.
pub fn make_admissible(waiting: &Workload, now: Timestamp) -> Option<Step> {
    // We may have begun to withdraw it.
    if !waiting.is_guarded() {
        return Some(add_finalizer(waiting));
    }
    if waiting.is_on_hold() {
        let pending = Condition::new(ConditionType::QUOTA_RESERVED, false, "Pending", "");
        return Some(Step::new(Action::Hold, Write::condition(waiting, pending, now)));
    }
    if waiting.status.reclaimable_pods.is_empty() {
        return None;
    }
    let write = Write::status(waiting, |status| status.reclaimable_pods.clear());
    Some(Step::new(Action::ClearReclaimed, write))
}

/// Keeps a pending Workload out of its queue, without losing its place.
pub fn hold(waiting: &Workload, now: Timestamp) -> Option<Step> {
    if waiting.is_on_hold() {
        return None;
    }
    let why = "The Ray object cannot run now";
    let held = Condition::new(ConditionType::QUOTA_RESERVED, false, "OnHold", why);
    Some(Step::new(Action::Hold, Write::condition(waiting, held, now)))
}

/// Withdraws the next waiting core that is not `keep`.
pub fn withdraw_all_but(
    facts @ Facts { reservation, .. }: &Facts,
    keep: Option<&Workload>,
) -> Option<Step> {
    let other = reservation
        .waiting_cores
        .iter()
        .find(|other| keep.is_none_or(|keep| keep.meta.uid != other.meta.uid))?;
    Some(withdraw(facts, other))
}

/// The next step in deleting a Workload that has no quota.
pub fn withdraw(Facts { claim, .. }: &Facts, other: &Workload) -> Step {
    // A slice that is admitted at the last moment pays for the pods that are still leaving.
    let may_be_needed = slices::is_replacement(other) && claim.running_cluster().is_none();
    // Kueue admits a terminating Workload too, so any other loses its finalizer before it is deleted.
    if other.is_guarded() && !may_be_needed { remove_finalizer(other) } else { delete(other) }
}

/// Marks the Workload of a job that has ended. Kueue frees whatever it still holds.
pub fn finish(Facts { subject, context, .. }: &Facts, workload: &Workload) -> Option<Step> {
    let write = Write::condition(workload, subject.ending.clone()?, context.now);
    let message = "The job has ended and its last pod is gone; it holds no quota";
    Some(Step::new(Action::Finish, write).with_event(Event::normal(Reason::Finished, message)))
}

/// A prebuilt Workload is the user's, so we never change its spec to fit the object.
pub fn finish_if_out_of_sync(
    Facts { subject, context, .. }: &Facts,
    prebuilt: &Workload,
) -> Option<Step> {
    let shortfall = desired_workload::shortfall(prebuilt, subject)?;
    let message = format!("It does not cover the Ray object: {shortfall}");
    let finished = Condition::new(ConditionType::FINISHED, true, "OutOfSync", message);
    Some(Step::new(Action::Finish, Write::condition(prebuilt, finished, context.now)))
}

/// A Workload that an admin deactivated outlasts a pause, or pausing would undo the admin's work.
pub fn stays_deactivated(Facts { claim, subject, .. }: &Facts, workload: &Workload) -> bool {
    let may_run_again =
        subject.ending.is_none() && claim.subject.is_some_and(|ray| !ray.meta.is_terminating());
    workload.is_deactivated_by_hand() && may_run_again
}

/// Deletes a Workload in two steps. The finalizer goes last, so that a crash leaves none unguarded.
pub fn discard(workload: &Workload) -> Step {
    if workload.meta.is_terminating() { remove_finalizer(workload) } else { delete(workload) }
}

fn delete(workload: &Workload) -> Step {
    Step::new(Action::DeleteWorkload, Write::delete(Kind::Workload, &workload.meta)).on_fresh_view()
}

pub fn add_finalizer(workload: &Workload) -> Step {
    Step::edit_workload(Action::AddFinalizer, workload, |workload| {
        workload.meta.set_finalizer(keys::PODS_FINALIZER, true)
    })
}

pub fn remove_finalizer(workload: &Workload) -> Step {
    Step::edit_workload(Action::RemoveFinalizer, workload, Workload::unguard)
}

/// Clears the reservation and puts the Workload back in its queue, as Kueue expects of us.
pub fn requeue(Facts { claim, subject, pods, context, .. }: &Facts, workload: &Workload) -> Step {
    let now = context.now;
    let (reason, message) = match workload.eviction() {
        Some(eviction) => (eviction.reason.as_str(), eviction.message.as_str()),
        None => ("Stopped", "The Ray object was stopped"),
    };
    // For the other reasons, Kueue requeues the Workload itself when the time has come.
    let requeues = matches!(reason, "Preempted" | "NodeFailures" | "Stopped");
    // Kueue requeues a Workload that is activated again only if the reason has no suffix.
    let requeue_reason = if reason.starts_with("Deactivated") { "Deactivated" } else { reason };
    // A Workload that is out of date goes on hold, so that Kueue cannot admit it as it is.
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
            if is_out_of_time { None } else { Some(workload.time_used(now)) };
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

/// Keeps a Workload out of its queue until someone has looked at it, for a fault that would not go away.
pub fn deactivate(workload: &Workload) -> Step {
    Step::edit_workload(Action::Deactivate, workload, |workload| workload.spec.active = Some(false))
}

//! Upkeep that is due in any phase.

use crate::decide::activity::drain;
use crate::decide::event::{Event, Reason};
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Effect, Step};
use crate::decide::workloads::{discard, remove_finalizer};
use crate::model::api::{Condition, Pod, Workload, Write, keys};
use crate::model::claim::{Facts, desired_workload};
use crate::model::slices;

/// Ends the drain of a cluster where that needs no answer from its dashboard.
pub fn end_drain(Facts { claim, reservation, .. }: &Facts) -> Option<Step> {
    claim
        .clusters
        .iter()
        .find_map(|cluster| drain::step_without_asking(cluster, claim, reservation))
}

/// Deletes the Workloads that are no longer part of the reservation, such as replaced slices. The
/// finished Workload of a job stays as a record, and only loses our finalizer.
pub fn clear_spent_workloads(facts @ Facts { claim, reservation, .. }: &Facts) -> Option<Step> {
    for workload in &claim.workloads {
        let is_in_use =
            reservation.contains(workload) || (workload.is_burst() && workload.has_reservation());
        if is_in_use || workload.meta.label(keys::CLAIM).is_none() {
            continue;
        }
        if let Some(mut step) = clear(facts, workload) {
            if workload.uses_quota() {
                step.effect = Effect::ReturnsQuota;
            }
            return Some(step);
        }
    }
    None
}

fn clear(
    Facts { claim, subject, reservation, context, .. }: &Facts,
    spent: &Workload,
) -> Option<Step> {
    let has_ended = subject.ending.is_some() && reservation.core.is_none();
    let is_record =
        spent.is_finished() && !spent.is_burst() && (has_ended || claim.is_prebuilt(spent));
    if spent.meta.is_terminating() || is_record {
        return if spent.is_guarded() { Some(remove_finalizer(spent)) } else { None };
    }
    if spent.is_pending() || spent.is_burst() {
        return None;
    }
    // A prebuilt Workload is the user's, so it is finished as Kueue should have done, and not deleted.
    if claim.is_prebuilt(spent) {
        let write = Write::condition(spent, slices::replaced_condition(), context.now);
        return Some(Step::new(Action::Finish, write));
    }
    Some(discard(spent))
}

/// Adds the namespace as an owner, and `job-uid`, to Workloads that an earlier release made, or that
/// were made before the UID of their namespace was known.
pub fn label_workloads(Facts { claim, context, .. }: &Facts) -> Option<Step> {
    let workload = claim.workloads.iter().find(|w| {
        !w.meta.is_owned_by_its_namespace() && w.is_guarded() && !w.meta.is_terminating()
    })?;
    let mut meta = workload.meta.clone();
    desired_workload::identify(&mut meta, context.catalog);
    if meta == workload.meta {
        return None;
    }
    Some(Step::edit_workload(Action::LabelWorkload, workload, |workload| workload.meta = meta))
}

/// A pod that we did not place, or that has lost a label, gets our labels. It is found by them after
/// its cluster is gone.
pub fn label_pods(Facts { claim, reservation, .. }: &Facts) -> Option<Step> {
    reservation.core?;
    let label = |pod: &Pod| {
        let unnamed_burst = match pod.meta.label(keys::BURST_UID) {
            None => reservation.burst_of(pod),
            Some(_) => None,
        };
        if pod.ended || (pod.meta.label(keys::CLAIM).is_some() && unnamed_burst.is_none()) {
            return None;
        }
        Some(Write::edit_pod(pod, |pod| {
            let labels = &mut pod.meta_mut().labels;
            labels.set(keys::CLAIM, &claim.id.uid);
            if let Some(burst) = unnamed_burst {
                labels.set(keys::BURST_UID, &burst.meta.uid);
            }
        }))
    };
    Step::batch(Action::LabelPods, claim.pods.iter().copied().filter_map(label))
}

/// Kueue leaves its `afterDeactivatedByKueue` for each integration to carry out.
pub fn delete_deactivated(
    Facts { claim, subject, reservation, context, .. }: &Facts,
) -> Option<Outcome> {
    let retention = context.catalog.kueue.after_deactivated_by_kueue?;
    let owner = claim.owner()?;
    if owner.meta.is_terminating() || subject.ending.is_some() || subject.is_upgrade() {
        return None;
    }
    let mut waiting =
        reservation.waiting_cores.iter().filter(|waiting| !claim.is_given_up(waiting));
    let Condition { message, last_transition_time, .. } =
        waiting.find_map(|waiting| waiting.deactivation_by_kueue())?;
    let message = format!(
        "Deleted it, as Kueue's afterDeactivatedByKueue says, {retention:#} after this: {message}"
    );
    let step = Step::new(Action::DeleteDeactivated, Write::delete(owner.kind(), &owner.meta));
    let step = step.with_event(Event::normal(Reason::Deleted, message));
    Some(Outcome::after(context.deadline(*last_transition_time, retention), step))
}

//! Upkeep that is due in any phase.

use super::Outcome;
use super::workloads::{discard, remove_finalizer};
use crate::api::{Condition, Pod, Workload, Write, keys};
use crate::claim::desired_workload;
use crate::drain;
use crate::lifecycle::Facts;
use crate::step::{Action, Event, Reason, Step};

pub fn end_drain(Facts { claim, reservation, .. }: &Facts) -> Option<Step> {
    claim
        .clusters
        .iter()
        .find_map(|cluster| drain::step_without_asking(cluster, claim, reservation))
}

/// Replaced slices go. A job's finished Workload stays as a record, and no longer needs us.
pub fn clear_spent_workloads(
    Facts { claim, subject, reservation, context, .. }: &Facts,
) -> Option<Step> {
    let is_spent = |workload: &&&Workload| {
        if workload.has_reservation() && workload.is_burst() {
            return false;
        }
        workload.meta.label(keys::CLAIM).is_some()
            && !reservation.workloads.iter().any(|core| core.meta.uid == workload.meta.uid)
    };
    let has_ended = subject.ending.is_some() && reservation.is_empty();
    claim.workloads.iter().filter(is_spent).find_map(|workload| {
        let is_record = workload.is_finished()
            && !workload.is_burst()
            && (has_ended || claim.is_prebuilt(workload));
        let step = if workload.meta.is_terminating() || is_record {
            workload.is_guarded().then(|| remove_finalizer(workload))?
        } else if workload.is_pending() || workload.is_burst() {
            return None;
        } else if claim.is_prebuilt(workload) {
            // It is the user's, so it is finished as Kueue should have done, and not deleted.
            Step::new(
                Action::Finish,
                Write::condition(workload, Condition::replaced(), context.now),
            )
        } else {
            discard(workload)
        };
        Some(Step { gives_quota_back: workload.uses_quota(), ..step })
    })
}

/// For Workloads that an earlier release made, or that were made before their namespace was known.
pub fn label_workloads(Facts { claim, context, .. }: &Facts) -> Option<Step> {
    let is_due = |w: &&&Workload| {
        w.meta.label(keys::JOB_UID).is_none() && w.is_guarded() && !w.meta.is_terminating()
    };
    let workload = claim.workloads.iter().find(is_due)?;
    let mut meta = workload.meta.clone();
    desired_workload::identify(&mut meta, context.catalog);
    (meta != workload.meta).then(|| {
        Step::edit_workload(Action::LabelWorkload, workload, |workload| workload.meta = meta)
    })
}

/// A pod that we did not place, or that has lost a label, gets our labels. It is found by them after
/// its cluster is gone.
pub fn label_pods(Facts { claim, reservation, .. }: &Facts) -> Option<Step> {
    reservation.main()?;
    let label = |pod: &&Pod| {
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
    Step::batch(Action::LabelPods, claim.pods.iter().filter_map(label))
}

/// Kueue leaves its `afterDeactivatedByKueue` for each integration to carry out.
pub fn delete_deactivated(
    Facts { claim, subject, reservation, context, .. }: &Facts,
) -> Option<Outcome> {
    let retention = context.catalog.kueue.after_deactivated_by_kueue?;
    let owner = claim.owner().filter(|owner| {
        !owner.meta.is_terminating() && subject.ending.is_none() && !subject.is_upgrade
    })?;
    let mut waiting = reservation.pending.iter().filter(|waiting| !claim.is_given_up(waiting));
    let Condition { message, last_transition_time, .. } =
        waiting.find_map(|waiting| waiting.deactivation_by_kueue())?;
    let message = format!(
        "Deleted it, as Kueue's afterDeactivatedByKueue says, {retention:#} after this: {message}"
    );
    let step = Step::new(Action::DeleteDeactivated, Write::delete(owner.kind(), &owner.meta));
    let step = step.with_event(Event::normal(Reason::Deleted, message));
    Some(Outcome::after(context.deadline(*last_transition_time, retention), || Some(step)))
}

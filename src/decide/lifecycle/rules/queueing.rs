//! Without quota: keep exactly one Workload in the queue, and keep it true.

use crate::decide::event::Event;
use crate::decide::step::Step;
use crate::decide::why::{Waiter, Why};
use crate::decide::workloads::{
    ask_for, finish, finish_if_out_of_sync, hold, make_admissible, stays_deactivated,
    withdraw_all_but,
};
use crate::model::api::ConditionType;
use crate::model::claim::desired_workload::{self, CannotQueue};
use crate::model::claim::{Facts, SubjectKind};

/// Creates the core, or brings the waiting one up to date.
pub fn join_queue(
    facts @ Facts { claim, subject, reservation, pods, context, .. }: &Facts,
) -> Result<Option<Step>, Event> {
    if pods.block_start {
        return match reservation.waiting_cores.iter().find_map(|core| hold(core, context.now)) {
            Some(step) => Ok(Some(step)),
            None => Err(Event::waiting(Waiter::Object, Why::EarlierPods)),
        };
    }
    if let Some(name) = claim.prebuilt_in_use() {
        return Ok(queue_prebuilt(facts, name)?);
    }
    let waiting = reservation.waiting_cores.first().copied();
    if waiting.is_some_and(|waiting| claim.is_given_up(waiting)) {
        return Ok(withdraw_all_but(facts, None));
    }
    // Before its submitter exists, such a job could take the quota that its cluster is waiting for.
    let is_too_early = matches!(subject.kind, SubjectKind::BorrowingJob(_))
        && claim.pods.iter().all(|pod| pod.ended);
    if waiting.is_none() && is_too_early {
        return Ok(None);
    }
    match desired_workload::core(claim, subject, context) {
        Ok(desired) => Ok(ask_for(facts, desired, waiting)),
        Err(obstacle) => {
            let kept = waiting.filter(|waiting| stays_deactivated(facts, waiting));
            match withdraw_all_but(facts, kept) {
                Some(step) => Ok(Some(step)),
                None => Err(obstacle.into()),
            }
        }
    }
}

fn queue_prebuilt(
    facts @ Facts { claim, context, .. }: &Facts,
    name: &str,
) -> Result<Option<Step>, CannotQueue> {
    let prebuilt = claim.workloads.iter().copied().find(|workload| claim.is_prebuilt(workload));
    if let Some(step) = withdraw_all_but(facts, prebuilt) {
        return Ok(Some(step));
    }
    let prebuilt = prebuilt.ok_or_else(|| CannotQueue::PrebuiltMissing(name.to_owned()))?;
    if let Some(finished) = prebuilt.true_condition(ConditionType::FINISHED) {
        return Err(CannotQueue::PrebuiltFinished(name.to_owned(), finished.message.clone()));
    }
    Ok(finish_if_out_of_sync(facts, prebuilt).or_else(|| make_admissible(prebuilt, context.now)))
}

/// Takes the waiting core of an object that is paused, finished or gone out of its queue.
pub fn leave_queue(facts @ Facts { claim, reservation, context, .. }: &Facts) -> Option<Step> {
    let waiting = reservation.waiting_cores.first()?;
    if let Some(step) = finish(facts, waiting) {
        return Some(step);
    }
    if claim.is_prebuilt(waiting) || stays_deactivated(facts, waiting) {
        return hold(waiting, context.now);
    }
    withdraw_all_but(facts, None)
}

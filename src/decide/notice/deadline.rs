//! Saying when a notice ends: to its user, and on the Workload for whoever waits for its quota.

use jiff::Timestamp;

use super::grace;
use super::rules::shorten_notice;
use crate::decide::event::{Event, Reason};
use crate::decide::step::{Action, Step};
use crate::model::api::{Pod, Workload, keys};
use crate::model::claim::{Cause, Facts};

/// The pods that have notice, each with its end.
fn pods_with_notice<'a>(facts @ Facts { pods, .. }: &Facts<'a>) -> Vec<(&'a Pod, Timestamp)> {
    let mut found = Vec::new();
    for &pod in &pods.present {
        if let Some(end) = pod.end_of_notice()
            && grace::start_for(facts, pod).is_some()
        {
            found.push((pod, end));
        }
    }
    found
}

/// When the notice ends that `record_deadline` has noted on the Workload.
pub fn recorded(workload: &Workload) -> Option<Timestamp> {
    if !workload.uses_quota() {
        return None;
    }
    workload.meta.annotation(keys::NOTICE_ENDS)?.parse().ok()
}

/// Notes the end of a notice on its Workload, since whoever waits may not see another tenant's pods.
pub fn record_deadline(facts @ Facts { claim, reservation, cause, .. }: &Facts) -> Vec<Step> {
    // `shorten_notice` goes by the annotation, so that stays for as long as the rule has work.
    if shorten_notice(facts).is_some() {
        return Vec::new();
    }
    let pods = pods_with_notice(facts);
    let record = |workload: &Workload| {
        let is_paid_by_it = |pod: &Pod| {
            reservation.burst_of(pod).is_some_and(|burst| burst.meta.uid == workload.meta.uid)
        };
        let ends = if !workload.is_burst() && cause.is_some() && reservation.contains(workload) {
            pods.iter().map(|(_, end)| *end).max()
        } else if workload.eviction().is_some() {
            pods.iter().filter(|(pod, _)| is_paid_by_it(pod)).map(|(_, end)| *end).max()
        } else {
            None
        };
        let ends = ends.map(|end| format!("{end:.0}"));
        if workload.meta.annotation(keys::NOTICE_ENDS) == ends.as_deref() {
            return None;
        }
        Some(Step::edit_workload(Action::NoteDeadline, workload, |workload| match ends {
            Some(ends) => workload.meta.annotate(keys::NOTICE_ENDS, ends),
            None => workload.meta.annotations.remove(keys::NOTICE_ENDS),
        }))
    };
    Step::merged(claim.workloads.iter().copied().filter_map(record))
}

/// The standing event of a claim whose pods have notice.
pub fn event(facts @ Facts { cause, .. }: &Facts) -> Option<Event> {
    let end = pods_with_notice(facts).into_iter().map(|(_, end)| end).max()?;
    let who = if cause.is_some() { "Its pods" } else { "Its evicted workers" };
    let message = format!("{who} have until {end:.0} to save their work");
    Some(Event::warning(Reason::EvictionNotice, message))
}

/// The standing event of an object whose pods have left before its time limit.
pub fn stopped_in_time(Facts { pods, cause, .. }: &Facts) -> Option<Event> {
    let Some(Cause::TimeLimit(limit)) = cause else { return None };
    if !pods.present.is_empty() {
        return None;
    }
    let message =
        format!("It has stopped ahead of its time limit, which ends at {:.0}", limit.ends);
    Some(Event::normal(Reason::Stopped, message))
}

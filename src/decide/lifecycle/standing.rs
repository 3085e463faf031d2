//! Standing events: what a user should know about a claim for as long as it holds.

use jiff::{SignedDuration, Timestamp};

use crate::decide::activity::drain;
use crate::decide::event::{Event, Reason};
use crate::decide::notice::deadline;
use crate::decide::why::{Reactivation, UnreadyChecks, Waiter, Why};
use crate::model::api::{ConditionType, Resources, Workload, keys};
use crate::model::claim::desired_workload::WorkloadBuilder;
use crate::model::claim::{Cause, Context, Deadline, Facts, Phase};

/// Most Workloads are admitted or turned down sooner, and then a second event would be noise.
const SILENT_WAIT: SignedDuration = SignedDuration::from_secs(15);

/// Returns the events, the most important first, and the time at which there may be another.
pub fn events(
    facts @ Facts { claim, reservation, context, phase, .. }: &Facts,
    obstacle: Option<Event>,
) -> (Vec<Event>, Option<Timestamp>) {
    let draining = claim.subject.and_then(|cluster| drain::standing_event(cluster, context.config));
    let silence = reservation.waiting_cores.first().map(|waiting| end_of_silence(waiting, context));
    let state = match phase {
        Phase::LeftToBuiltIn => return (Vec::new(), None),
        Phase::Unmanaged => return (Vec::from_iter(draining), None),
        Phase::Resting | Phase::Running => None,
        Phase::Queued => waiting(facts),
        Phase::Reserved => {
            let checks = reservation.core.and_then(unready_checks);
            checks.map(|checks| Event::waiting(Waiter::Object, Why::AdmissionChecks(checks)))
        }
        Phase::Stopping | Phase::Ending => {
            deadline::stopped_in_time(facts).or_else(|| ending(facts))
        }
    };
    let events = [
        draining.or(obstacle).or(state),
        missing_priority_class(facts),
        stuck_pods(facts),
        kept_places(facts),
        deadline::event(facts),
    ];
    (events.into_iter().flatten().collect(), silence.and_then(Deadline::pending))
}

/// When to report the wait of a Workload that Kueue has said nothing about.
pub fn end_of_silence(waiting: &Workload, context: &Context) -> Deadline {
    context.deadline(waiting.meta.creation_timestamp, SILENT_WAIT)
}

fn waiting(facts @ Facts { subject, reservation, .. }: &Facts) -> Option<Event> {
    let waiting = reservation.waiting_cores.first()?;
    let why = why_it_waits(facts, waiting)?;
    let asked = waiting.total_charge().for_people();
    let waiter = if facts.predates_us() {
        Waiter::Unadmitted
    } else if subject.is_upgrade() {
        Waiter::Upgrade { asked }
    } else {
        Waiter::Workload { asked }
    };
    Some(Event::waiting(waiter, why))
}

/// Why a Workload has no quota reserved. Returns `None` while it is too early to say.
pub fn why_it_waits(Facts { claim, context, .. }: &Facts, waiting: &Workload) -> Option<Why> {
    if let Some(eviction) = waiting.deactivation_by_kueue()
        && !claim.is_prebuilt(waiting)
    {
        let ray = claim.subject?;
        let remedy = if context.is_overruled(ray) {
            Reactivation::ActivateWorkload(waiting.meta.name.clone())
        } else if ray.is_dispatched() {
            Reactivation::SuspendAndResume(ray.to_string())
        } else {
            Reactivation::Resume(ray.to_string())
        };
        return Some(Why::DeactivatedByKueue { eviction: eviction.message.clone(), remedy });
    }
    if !waiting.is_active() {
        return Some(Why::Deactivated(waiting.meta.name.clone()));
    }
    if let Some(gates) = waiting.meta.annotation(keys::GATED_BY)
        && !gates.is_empty()
    {
        return Some(Why::GatedBy(gates.to_owned()));
    }
    if waiting.spec.queue_name.is_empty() {
        return Some(Why::NoQueue);
    }
    if let Some(verdict) = waiting.condition(ConditionType::QUOTA_RESERVED)
        && !verdict.message.is_empty()
    {
        return Some(Why::KueueSays(verdict.message.clone()));
    }
    if end_of_silence(waiting, context).has_passed() {
        return Some(Why::NotItsTurn(waiting.spec.queue_name.clone()));
    }
    None
}

pub fn unready_checks(reserved: &Workload) -> Option<UnreadyChecks> {
    let mut unready = Vec::new();
    for check in &reserved.status.admission_checks {
        if check.state != "Ready" {
            unready.push((check.name.clone(), check.message.clone()));
        }
    }
    if unready.is_empty() { None } else { Some(UnreadyChecks(unready)) }
}

fn ending(Facts { claim, pods, cause, .. }: &Facts) -> Option<Event> {
    let ray = claim.subject.filter(|ray| ray.is_suspended() && !ray.meta.is_terminating())?;
    let is_by_user = matches!(cause, None | Some(Cause::JobSuspended));
    if !is_by_user || pods.present.is_empty() {
        return None;
    }
    if ray.is_paused() {
        Some(Event::normal(Reason::Paused, "Paused; its quota goes back as its pods leave"))
    } else {
        Some(Event::normal(Reason::Requeued, "It will be queued again once its pods are gone"))
    }
}

fn missing_priority_class(Facts { claim, reservation, context, .. }: &Facts) -> Option<Event> {
    let mut spec = reservation.waiting_cores.first()?.spec.clone();
    let missing = WorkloadBuilder::new(claim).ok()?.set_priority(&mut spec, context).err()?;
    Some(Event::warning(
        Reason::PriorityClassMissing,
        format!("It keeps the priority that it had, since {missing}"),
    ))
}

fn kept_places(facts @ Facts { demand, .. }: &Facts) -> Option<Event> {
    let mut total = Resources::default();
    for share in &demand.shares {
        let is_about_to_be_deleted = share.is_burst && share.needed == 0;
        if share.spare() > 0 && !is_about_to_be_deleted && facts.keeps_places_of(share.workload) {
            total.add(&share.set.template.spec.requests().times(share.spare()));
        }
    }
    if total.is_empty() || demand.is_shrinking {
        return None;
    }
    let message = format!(
        "{} stays reserved for no pod, because Kueue cannot take back part of a Workload that has a topology. New workers will use it; to give it back, suspend the cluster and resume it",
        total.for_people()
    );
    Some(Event::normal(Reason::QuotaKept, message))
}

fn stuck_pods(Facts { pods, context, .. }: &Facts) -> Option<Event> {
    let mut stuck = pods.stuck.iter().filter(|pod| pod.is_live());
    let first = &stuck.next()?.meta.name;
    let timeout = context.config.stuck_pod_timeout;
    let others = match stuck.count() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let message = format!(
        "Gave up on pod {first}{others}, still terminating {timeout:#} after its grace period; no quota is held for it. Check its node and its finalizers"
    );
    Some(Event::warning(Reason::PodStuck, message))
}

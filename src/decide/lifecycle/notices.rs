//! What a user should know about a claim for as long as it holds.

use jiff::{SignedDuration, Timestamp};

use crate::decide::activity::drain;
use crate::decide::event::{Event, Reason};
use crate::model::api::{CheckState, ConditionType, Resources, Workload, keys};
use crate::model::claim::desired_workload::WorkloadBuilder;
use crate::model::claim::{Cause, Context, Deadline, Facts, Phase, Share};

/// Most Workloads are admitted or turned down sooner, and then a second event would be noise.
const SILENT_WAIT: SignedDuration = SignedDuration::from_secs(15);

/// The notices, the most important first, and when there may be another.
pub fn notices(
    facts @ Facts { claim, reservation, context, phase, .. }: &Facts,
    obstacle: Option<Event>,
) -> (Vec<Event>, Option<Timestamp>) {
    let draining = claim.subject.and_then(|cluster| drain::notice(cluster, context.config));
    let silence = reservation.waiting_cores.first().map(|waiting| end_of_silence(waiting, context));
    let state = match phase {
        Phase::Unmanaged => return (Vec::from_iter(draining), None),
        Phase::Resting | Phase::Running => None,
        Phase::Queued => waiting(facts),
        Phase::Reserved => {
            reservation.core.and_then(unready_checks).map(|why| Event::normal(Reason::Waiting, why))
        }
        Phase::Stopping | Phase::Ending => ending(facts),
    };
    let notices = [
        draining.or(obstacle).or(state),
        missing_priority_class(facts),
        stuck_pods(facts),
        kept_places(facts),
    ];
    (notices.into_iter().flatten().collect(), silence.and_then(Deadline::pending))
}

pub fn end_of_silence(waiting: &Workload, context: &Context) -> Deadline {
    context.deadline(waiting.meta.creation_timestamp, SILENT_WAIT)
}

fn waiting(facts @ Facts { subject, reservation, .. }: &Facts) -> Option<Event> {
    let waiting = reservation.waiting_cores.first()?;
    let (why, asked) = (why_it_waits(facts, waiting)?, waiting.total_charge().for_people());
    Some(if facts.predates_us() {
        Event::warning(
            Reason::Unadmitted,
            format!(
                "It was running before it was queued, and is left running without quota: {why}"
            ),
        )
    } else if subject.is_upgrade() {
        Event::normal(
            Reason::UpgradeWaiting,
            format!("The old cluster keeps serving while the new one waits for {asked}: {why}"),
        )
    } else {
        Event::normal(Reason::Waiting, format!("Waiting for {asked}: {why}"))
    })
}

pub fn why_it_waits(Facts { claim, context, .. }: &Facts, waiting: &Workload) -> Option<String> {
    let verdict = waiting
        .condition(ConditionType::QUOTA_RESERVED)
        .filter(|verdict| !verdict.message.is_empty());
    Some(
        if let Some(eviction) =
            waiting.deactivation_by_kueue().filter(|_| !claim.is_prebuilt(waiting))
        {
            let (ray, name) = (claim.subject?, &waiting.meta.name);
            let how = if context.is_overruled(ray) {
                format!("spec.active of Workload {name} to true")
            } else if ray.is_dispatched() {
                format!("spec.suspend of {ray} to true, and then to false")
            } else {
                format!("spec.suspend of {ray} to false")
            };
            format!("{}; to queue it again, set {how}", eviction.message)
        } else if !waiting.is_active() {
            format!("Workload {} is deactivated; set its spec.active to true", waiting.meta.name)
        } else if let Some(gates) =
            waiting.meta.annotation(keys::GATED_BY).filter(|gates| !gates.is_empty())
        {
            format!("the annotation {} holds it for {gates}", keys::GATED_BY)
        } else if waiting.spec.queue_name.is_empty() {
            format!("it names no queue; add the label {}", keys::QUEUE)
        } else if let Some(verdict) = verdict {
            verdict.message.clone()
        } else {
            end_of_silence(waiting, context).has_passed().then(|| {
                format!(
                    "it is in LocalQueue {}, and its turn has not come",
                    waiting.spec.queue_name
                )
            })?
        },
    )
}

pub fn unready_checks(reserved: &Workload) -> Option<String> {
    let describe = |check: &CheckState| match check.message.as_str() {
        "" => check.name.clone(),
        message => format!("{} ({message})", check.name),
    };
    let checks = reserved.status.admission_checks.iter();
    let unready: Vec<String> =
        checks.filter(|check| check.state != "Ready").map(describe).collect();
    let message =
        format!("Quota is reserved; waiting for admission checks: {}", unready.join(", "));
    (!unready.is_empty()).then_some(message)
}

fn ending(Facts { claim, pods, cause, .. }: &Facts) -> Option<Event> {
    let ray = claim.subject.filter(|ray| ray.is_suspended() && !ray.meta.is_terminating())?;
    let is_by_user = matches!(cause, None | Some(Cause::JobSuspended));
    (is_by_user && !pods.present.is_empty()).then(|| match ray.is_paused() {
        true => Event::normal(Reason::Paused, "Paused; its quota goes back as its pods leave"),
        false => Event::normal(Reason::Requeued, "It will be queued again once its pods are gone"),
    })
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
    let is_kept = |share: &&Share| {
        // An empty burst is about to be deleted.
        share.spare() > 0
            && (share.needed > 0 || !share.is_burst)
            && facts.keeps_places_of(share.workload)
    };
    let kept = demand.shares.iter().filter(is_kept);
    let total: Resources =
        kept.map(|share| share.set.template.spec.requests().times(share.spare())).sum();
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
    let (first, timeout) = (&stuck.next()?.meta.name, context.config.stuck_pod_timeout);
    let others = match stuck.count() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let message = format!(
        "Gave up on pod {first}{others}, still terminating {timeout:#} after its grace period; no quota is held for it. Check its node and its finalizers"
    );
    Some(Event::warning(Reason::PodStuck, message))
}

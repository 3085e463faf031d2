//! Keeping KubeRay from making pods, and removing those that it leaves behind.

use jiff::SignedDuration;

use super::Outcome;
use crate::api::{Condition, Kind, Pod, Ray, Role, Write, keys};
use crate::claim::{Deadline, suspend};
use crate::lifecycle::{Cause, Facts};
use crate::step::{Action, Event, Reason, Step};

/// How long KubeRay gets to remove an evicted object's pods before we do. It ignores `suspend` on
/// a cluster that is invalid or being deleted, and that must not defeat preemption.
const EVICTION_GRACE: SignedDuration = SignedDuration::from_secs(60);

pub fn stop(facts @ Facts { cause, .. }: &Facts) -> Option<Outcome> {
    let event = match cause.as_ref()? {
        Cause::Evicted(eviction) => evicted(eviction),
        Cause::WorkloadDeleted => {
            Event::warning(Reason::Stopped, "Stopping, because its Workload was deleted")
        }
        Cause::JobSuspended => {
            Event::normal(Reason::Stopped, "Stopping the cluster of the suspended job")
        }
        Cause::Outgrown(growth) => {
            Event::normal(Reason::Requeued, format!("Stopping to queue again: {growth}"))
        }
    };
    Some(Outcome::from(halt(facts).map(|step| step.with_event(event))).or_at(end_of_grace(facts)))
}

pub fn evicted(Condition { reason, message, .. }: &Condition) -> Event {
    Event::warning(Reason::Evicted, format!("Stopping ({reason}): {message}"))
}

pub fn stop_unreserved(facts: &Facts) -> Option<Step> {
    let event = Event::warning(Reason::Stopped, "Stopping, because it has no quota reserved");
    Some(halt(facts).filter(|_| !predates_us(facts))?.with_event(event).on_fresh_view())
}

/// Whether it was already running when it came into our care. A wider scope restarts nothing.
pub fn predates_us(Facts { claim, pods, .. }: &Facts) -> bool {
    !claim.subject.iter().chain(&claim.clusters).any(|ray| ray.is_recorded())
        && !claim.subject.is_some_and(Ray::is_suspended)
        && claim.running_clusters().next().is_some()
        && !pods.present.is_empty()
}

fn halt(facts @ Facts { claim, subject, cause, .. }: &Facts) -> Option<Step> {
    let how = &subject.stopping;
    let is_in_the_way =
        |cluster: &&&Ray| !cluster.meta.is_terminating() && (cluster.is_on() || cause.is_some());
    if let Some(cluster) = how.left_over.iter().find(is_in_the_way) {
        return Some(Step::delete_cluster(cluster));
    }
    let is_doomed =
        |cluster: &Ray| how.doomed.iter().any(|doomed| doomed.meta.uid == cluster.meta.uid);
    let cluster = claim
        .running_clusters()
        .find(|cluster| !is_doomed(cluster) || end_of_grace(facts).has_passed());
    Some(Step::edit_ray(Action::Stop, how.suspend_instead.or(cluster)?, |ray| {
        if ray.meta.annotation(keys::WAITING_WORKERS).is_some() {
            ray.meta.set_flag(keys::PARTLY_GROWN, true);
        }
        suspend::turn_off(ray);
    }))
}

/// Evicted pods that nobody else is going to remove.
pub fn delete_stray_pods(
    facts @ Facts { claim, subject, reservation, pods, .. }: &Facts,
) -> Option<Step> {
    // KubeRay would only make them again for a cluster that we have yet to stop.
    reservation.eviction().filter(|_| halt(facts).is_none())?;
    let names = || claim.clusters.iter().map(|cluster| Some(cluster.meta.name.as_str()));
    let has_cluster = |pod: &Pod| names().any(|name| pod.meta.label(keys::RAY_CLUSTER) == name);
    let is_overdue = end_of_grace(facts).has_passed();
    let is_stray = |pod: &&&Pod| match pod.role {
        _ if pod.meta.is_terminating() => false,
        Role::RedisCleanup => false,
        Role::Submitter => is_overdue || !subject.stopping.deletes_submitter,
        Role::Head | Role::Worker => is_overdue || !has_cluster(pod),
    };
    let deletions =
        pods.present.iter().filter(is_stray).map(|pod| Write::delete(Kind::Pod, &pod.meta));
    Step::batch(Action::DeletePods, deletions).map(Step::on_fresh_view)
}

fn end_of_grace(Facts { reservation, context, .. }: &Facts) -> Deadline {
    let evicted_at = reservation.eviction().and_then(|eviction| eviction.last_transition_time);
    context.deadline(evicted_at, EVICTION_GRACE)
}

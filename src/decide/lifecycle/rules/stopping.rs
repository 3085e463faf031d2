//! Keeping KubeRay from making pods, and removing those that it leaves behind.

use jiff::SignedDuration;

use crate::decide::event::{Event, Reason};
use crate::decide::history::stops::note_stop;
use crate::decide::notice::grace;
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::model::api::{Pod, Ray, Role, keys};
use crate::model::claim::{Cause, Deadline, Facts, suspend};

/// How long KubeRay gets to remove an evicted object's pods before we do. It ignores `suspend` on
/// a cluster that is invalid or being deleted, and that must not defeat preemption.
const EVICTION_GRACE: SignedDuration = SignedDuration::from_secs(60);

/// Suspends or deletes the clusters of a claim that must give up its quota.
pub fn stop(facts @ Facts { cause, .. }: &Facts) -> Option<Outcome> {
    let event = match cause.as_ref()? {
        Cause::Evicted(eviction) => Event::evicted(eviction),
        Cause::WorkloadDeleted => {
            Event::warning(Reason::Stopped, "Stopping, because its Workload was deleted")
        }
        Cause::TimeLimit(limit) => {
            let message =
                format!("Stopping ahead of its time limit, which ends at {:.0}", limit.ends);
            Event::warning(Reason::Stopped, message)
        }
        Cause::JobSuspended => {
            Event::normal(Reason::Stopped, "Stopping the cluster of the suspended job")
        }
        Cause::Outgrown(growth) => {
            Event::normal(Reason::Requeued, format!("Stopping to queue again: {growth}"))
        }
    };
    Some(
        Outcome::from(halt(facts).map(|step| step.with_event(event)))
            .waking_at(end_of_grace(facts)),
    )
}

/// Stops an object that runs with no quota at all.
pub fn stop_unreserved(facts: &Facts) -> Option<Step> {
    if facts.predates_us() {
        return None;
    }
    let event = Event::warning(Reason::Stopped, "Stopping, because it has no quota reserved");
    Some(halt(facts)?.with_event(event).on_fresh_view())
}

/// The next write that keeps KubeRay from making pods. `None` if no more is needed.
fn halt(facts @ Facts { claim, subject, cause, .. }: &Facts) -> Option<Step> {
    let how = &subject.stopping;
    for cluster in &how.left_over {
        if !cluster.meta.is_terminating() && (cluster.is_on() || cause.is_some()) {
            return Some(Step::delete_cluster(cluster));
        }
    }
    let is_left_to_kuberay = |cluster: &Ray| {
        how.doomed.iter().any(|doomed| doomed.meta.uid == cluster.meta.uid)
            && !end_of_grace(facts).has_passed()
    };
    let cluster = claim.running_clusters().find(|cluster| !is_left_to_kuberay(cluster));
    let ray = how.suspend_instead.or(cluster)?;
    Some(Step::edit_ray(Action::Stop, ray, |ray| {
        if ray.marks().waiting_workers.is_some() {
            ray.meta.set_flag(keys::PARTLY_GROWN, true);
        }
        note_stop(facts, ray);
        suspend::turn_off(ray);
    }))
}

/// Deletes the evicted pods that nobody else is going to remove.
pub fn delete_stray_pods(
    facts @ Facts { claim, subject, reservation, pods, .. }: &Facts,
) -> Option<Step> {
    // KubeRay would only make them again for a cluster that we have yet to stop.
    if reservation.eviction().is_none() || halt(facts).is_some() {
        return None;
    }
    let has_cluster = |pod: &Pod| {
        let name = pod.meta.label(keys::RAY_CLUSTER);
        claim.clusters.iter().any(|cluster| name == Some(&cluster.meta.name))
    };
    let is_overdue = end_of_grace(facts).has_passed();
    let stray = pods.present.iter().filter(|pod| match pod.role {
        _ if pod.meta.is_terminating() => false,
        Role::RedisCleanup => false,
        Role::Submitter => is_overdue || !subject.deletes_submitter(),
        Role::Head | Role::Worker => is_overdue || !has_cluster(pod),
    });
    let deletions = stray.map(|pod| grace::deletion(facts, pod));
    Step::batch(Action::DeletePods, deletions).map(Step::on_fresh_view)
}

fn end_of_grace(Facts { reservation, context, .. }: &Facts) -> Deadline {
    let evicted_at = reservation.eviction().and_then(|eviction| eviction.last_transition_time);
    context.deadline(evicted_at, EVICTION_GRACE)
}

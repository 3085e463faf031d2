//! Giving a whole cluster its notice, and keeping KubeRay from deleting its pods before that.
//!
//! A cluster's pods are deleted first, and then it is suspended. A RayJob could end in between, if we
//! died there, and would never run again. So it is suspended first, while a finalizer keeps its cluster.

use jiff::{SignedDuration, Timestamp};

use super::grace;
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Effect, Step};
use crate::model::api::{Pod, Ray, Role, Workload, Write, keys};
use crate::model::claim::{Cause, Deadline, Facts, Notice};

/// For how long a notice that cannot be written holds its eviction up.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// Deletes the pods of a cluster that must stop, with the notice as their grace period.
pub fn give_notice(facts @ Facts { notice, cause, .. }: &Facts) -> Outcome {
    // Nothing but time begins the notice before a time limit.
    if cause.is_none()
        && let Some(limit) = notice.and_then(|notice| notice.time_limit)
    {
        return Outcome::default().waking_at(Deadline::At(limit.notice_begins));
    }
    notice_steps(facts).into()
}

fn notice_steps(facts: &Facts) -> Vec<Step> {
    let Some(start) = grace::start_for_cluster(facts) else { return Vec::new() };
    let mut steps = Vec::new();
    if let Some(cluster) = cluster_to_keep(facts, start) {
        steps.push(set_finalizer(Action::KeepCluster, cluster, true));
        if !facts.context.deadline(Some(start), PATIENCE).has_passed() {
            return steps;
        }
    } else if awaits_suspension(facts) {
        return steps;
    }
    let deletions = due_pods(facts, start).into_iter().map(|pod| grace::deletion(facts, pod));
    steps.extend(Step::batch(Action::GiveNotice, deletions).map(Step::on_fresh_view));
    steps
}

/// The pods to delete now, with the head last.
fn due_pods<'a>(facts @ Facts { claim, .. }: &Facts<'a>, start: Timestamp) -> Vec<&'a Pod> {
    let is_still_running = claim.running_cluster().is_some();
    let is_due = |pod: &Pod| {
        // Until the cluster stops, KubeRay replaces the pods that leave, and we would never be done.
        if is_still_running && pod.meta.creation_timestamp > Some(start) {
            return false;
        }
        // Nobody else deletes the pods of a cluster that we keep.
        grace::seconds_for(facts, pod).is_some()
            || kept_clusters(facts).any(|cluster| pod.meta.is_controlled_by(&cluster.meta))
    };
    let mut due: Vec<&Pod> =
        ray_pods(facts).filter(|pod| !pod.meta.is_terminating() && is_due(pod)).collect();
    due.sort_by_key(|pod| pod.role == Role::Head);
    due
}

fn ray_pods<'a>(Facts { pods, .. }: &Facts<'a>) -> impl Iterator<Item = &'a Pod> {
    pods.present.iter().copied().filter(|pod| matches!(pod.role, Role::Head | Role::Worker))
}

fn kept_clusters<'a>(Facts { claim, .. }: &Facts<'a>) -> impl Iterator<Item = &'a Ray> {
    claim.clusters.iter().copied().filter(|ray| ray.meta.has_finalizer(keys::NOTICE_FINALIZER))
}

/// The job's cluster, if it needs the finalizer. That is of no use on a fault-tolerant cluster, whose
/// pods KubeRay deletes as soon as the cluster's deletion begins.
fn cluster_to_keep<'a>(
    facts @ Facts { claim, subject, .. }: &Facts<'a>,
    start: Timestamp,
) -> Option<&'a Ray> {
    subject.stopping.suspend_instead?;
    let cluster = claim.running_cluster()?;
    if cluster.uses_redis() || cluster.meta.has_finalizer(keys::NOTICE_FINALIZER) {
        return None;
    }
    let due = due_pods(facts, start);
    if due.iter().any(|pod| pod.meta.is_controlled_by(&cluster.meta)) {
        Some(cluster)
    } else {
        None
    }
}

/// Whether the job's cluster is kept, and the job is yet to be suspended.
fn awaits_suspension(facts @ Facts { subject, .. }: &Facts) -> bool {
    subject.stopping.suspend_instead.is_some() && kept_clusters(facts).next().is_some()
}

fn set_finalizer(action: Action, cluster: &Ray, on: bool) -> Step {
    Step::edit_ray(action, cluster, |ray| ray.meta.set_finalizer(keys::NOTICE_FINALIZER, on))
}

/// Takes our finalizer off after the last pod. Until then the pods need the cluster's Service and Secrets.
pub fn let_cluster_go(facts @ Facts { context, .. }: &Facts) -> Option<Outcome> {
    let cluster = kept_clusters(facts).next()?;
    let step = set_finalizer(Action::LetClusterGo, cluster, false).on_fresh_view();
    let Some(start) = grace::start_for_cluster(facts) else { return Some(step.into()) };
    let mut own = ray_pods(facts).filter(|pod| pod.meta.is_controlled_by(&cluster.meta)).peekable();
    if own.peek().is_none() {
        return Some(step.into());
    }
    if awaits_suspension(facts) || own.all(|pod| pod.meta.is_terminating()) {
        return None;
    }
    // `give_notice` comes first, so this step is taken only if we cannot delete the pods ourselves.
    Some(Outcome::after(context.deadline(Some(start), PATIENCE), step))
}

/// Leaves out the steps after which KubeRay would delete pods that have yet to get their notice.
///
/// The notice comes first in any case. This lets it be tried again for a while if it fails.
pub fn hold_back(facts @ Facts { context, .. }: &Facts, mut outcome: Outcome) -> Outcome {
    let Some(start) = grace::start_for_cluster(facts) else { return outcome };
    let stops = |step: &Step| step.effect == Effect::StopsCluster;
    if !outcome.steps.iter().any(stops) {
        return outcome;
    }
    if let Some(end) = context.deadline(Some(start), PATIENCE).pending()
        && !notice_steps(facts).is_empty()
    {
        outcome.steps.retain(|step| !stops(step));
        outcome.wake_at = outcome.wake_at.into_iter().chain([end]).min();
    }
    // The cache may lack a pod.
    for step in &mut outcome.steps {
        step.needs_fresh_view |= stops(step);
    }
    outcome
}

/// When to go on without the notice of these evicted workers, if one of them has yet to get it.
pub fn end_of_patience(facts: &Facts, workers: &[&Pod]) -> Deadline {
    let due = workers.iter().filter(|pod| grace::seconds_for(facts, pod).is_some());
    match due.filter_map(|pod| grace::start_for(facts, pod)).max() {
        Some(start) => facts.context.deadline(Some(start), PATIENCE),
        None => Deadline::Passed,
    }
}

/// Gives evicted pods their own grace period after all, once their user has ended the run or Kueue
/// has freed their quota.
pub fn shorten_notice(
    facts @ Facts { claim, subject, reservation, context, .. }: &Facts,
) -> Option<Step> {
    // We may have died before we noted the deadline on the Workload.
    let is_owed_notice = |workload: &Workload| {
        let queue = Some(workload.spec.queue_name.as_str());
        workload.eviction().is_some()
            && claim.owner().is_some_and(|owner| Notice::length(owner, queue, context).is_some())
    };
    let is_over = |pod: &Pod| {
        let mut payers = reservation.cores().chain(reservation.burst_of(pod));
        payers.any(|workload| {
            let has_notice =
                workload.meta.annotation(keys::NOTICE_ENDS).is_some() || is_owed_notice(workload);
            has_notice && !(subject.wants_to_run && workload.uses_quota())
        })
    };
    let would_leave_sooner = |pod: &Pod| {
        let left = pod.end_of_notice().map(|end| context.now.duration_until(end).as_secs());
        left > Some(pod.grace_seconds)
    };
    let over = ray_pods(facts).filter(|pod| would_leave_sooner(pod) && is_over(pod));
    let deletions = over.map(|pod| Write::delete_with_grace(pod, pod.grace_seconds));
    Step::batch(Action::ShortenNotice, deletions).map(Step::on_fresh_view)
}

/// Whether the Workload must stay admitted, with no quota, for Kueue to deactivate it at its limit.
/// Back in its queue, it would start again for its last seconds.
pub fn awaits_deactivation(Facts { cause, .. }: &Facts) -> bool {
    matches!(cause, Some(Cause::TimeLimit(_)))
}

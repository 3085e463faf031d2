//! A RayJob. KubeRay makes a new cluster for each of its runs, and deletes it to suspend the job.

use super::{Stopping, Subject, cluster};
use crate::api::{Condition, ConditionType, JobState, Ray, Role};
use crate::cache::Claim;
use crate::claim::{Context, suspend};
use crate::podsets::{growth, pod_sets, submitter_set};

const LONGEST_MESSAGE: usize = 1024;

pub fn describe<'a>(job: &'a Ray, claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let (state, rules) = (job.status.job_deployment_status, context.rules(job));
    let child = current_child(job, claim);
    let mut base = cluster::describe(child.or(Some(job)), claim, context);
    if child.is_some() {
        let cleanup = base.pod_sets.pop_if(|set| set.role() == Role::RedisCleanup);
        base.pod_sets
            .extend(submitter_set(&suspend::unplaced(job), &rules).into_iter().chain(cleanup));
    }
    let is_under_way = job.is_on() && !job.has_ended();
    let in_a_run = is_under_way && !matches!(state, JobState::New | JobState::BetweenRuns);
    let cluster_to_start =
        child.filter(|child| in_a_run && child.is_suspended() && !child.is_paused());
    // Another webhook may add to a job's cluster as it is made. Suspending the job would only make
    // the same cluster again, so that cluster stays, and is queued as it is.
    let is_altered = state == JobState::Initializing
        && cluster_to_start.is_some()
        && !growth(&pod_sets(&suspend::unplaced(job), &rules), &base.pod_sets).is_empty();
    let (has_running_cluster, heeds_suspend) =
        (claim.running_clusters().next().is_some(), job.heeds_suspend());
    let children_if = |holds: bool| if holds { claim.children().collect() } else { Vec::new() };
    Subject {
        wants_to_run: base.wants_to_run && !job.has_ended(),
        is_under_way,
        awaits_cluster: is_under_way && !has_running_cluster && !child.is_some_and(Ray::is_paused),
        cluster_to_start,
        awaits_whole_cluster: matches!(state, JobState::New | JobState::Initializing),
        ending: job.has_ended().then(|| ending(job)),
        parent: is_under_way.then_some(job),
        stopping: Stopping {
            suspend_instead: (heeds_suspend && !job.is_suspended() && !is_altered).then_some(job),
            has_begun: job.is_suspended() && !job.has_ended() && has_running_cluster,
            // Suspending a job that has ended would fail it, or run it again.
            left_over: children_if(job.has_ended()),
            doomed: children_if(job.meta.is_terminating() || heeds_suspend),
            deletes_clusters: state != JobState::Waiting && !is_altered,
            deletes_submitter: heeds_suspend,
            awaited_until: None,
        },
        ..base
    }
}

/// A claim whose object is gone. If that was a job, its clusters are about to follow.
pub fn describe_deleted<'a>(claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let stopping = Stopping {
        doomed: claim.children().collect(),
        deletes_clusters: true,
        ..Stopping::default()
    };
    Subject { stopping, ..cluster::describe(None, claim, context) }
}

/// The cluster for the current run, if there is one and it is to stay.
fn current_child<'a>(job: &Ray, claim: &Claim<'a>) -> Option<&'a Ray> {
    let is_current = |child: &&Ray| {
        child.meta.name == job.status.ray_cluster_name && !child.meta.is_terminating()
    };
    claim
        .clusters
        .iter()
        .copied()
        .find(is_current)
        .filter(|_| !(job.is_suspended() && job.heeds_suspend()))
}

pub fn ending(job: &Ray) -> Condition {
    let status = &job.status;
    // KubeRay calls a job that was stopped Complete too.
    let has_succeeded =
        status.job_deployment_status == JobState::Complete && status.job_status == "SUCCEEDED";
    let message: String = status.message.chars().take(LONGEST_MESSAGE).collect();
    let reason = if has_succeeded { "Succeeded" } else { "Failed" };
    Condition::new(ConditionType::FINISHED, true, reason, message)
}

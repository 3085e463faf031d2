//! An object of any kind on MultiKueue's manager. KubeRay ignores it, so it has no pods here and is
//! never suspended. Kueue runs a copy in a worker cluster while it has quota, and copies the status back.

use jiff::{SignedDuration, Timestamp};

use super::description::{Run, Stopping, Subject, SubjectKind};
use super::{cluster, job};
use crate::model::api::{Condition, ConditionType, JobState, Kind, Ray};
use crate::model::claim::{Claim, Context};

/// How long an evicted object's quota waits for word that it has stopped. A lost worker sends none.
const SILENCE: SignedDuration = SignedDuration::from_secs(60);

pub fn describe<'a>(ray: &'a Ray, claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let base = cluster::describe(Some(ray), claim, context);
    let ending = ending(ray);
    Subject {
        kind: SubjectKind::Dispatched,
        // This holds after a job's end too: the worker finishes the Workload once the last pod is gone.
        run: if base.wants_to_run { Run::Elsewhere } else { Run::NotUnderWay },
        wants_to_run: base.wants_to_run && ending.is_none(),
        is_ready: Some(is_copy_ready(ray)),
        stopping: Stopping {
            awaited_until: awaited_until(ray, claim, context),
            ..Stopping::default()
        },
        ending,
        ..base
    }
}

fn ending(ray: &Ray) -> Option<Condition> {
    if ray.has_ended() {
        return Some(job::ending(ray));
    }
    let reason = ray.marks().ended?;
    Some(Condition::new(ConditionType::FINISHED, true, reason, ""))
}

fn awaited_until(ray: &Ray, claim: &Claim, context: &Context) -> Option<Timestamp> {
    if !may_copy_have_pods(ray) {
        return None;
    }
    let evicted_at = claim.workloads.iter().find_map(|w| w.eviction()?.last_transition_time);
    context.deadline(evicted_at, SILENCE).pending()
}

fn may_copy_have_pods(ray: &Ray) -> bool {
    let conditions = &ray.status.conditions;
    match ray.kind() {
        Kind::RayJob => {
            matches!(ray.status.job_deployment_status, JobState::Initializing | JobState::Running)
        }
        Kind::RayService => Condition::holds(conditions, "Ready"),
        _ => !conditions.is_empty() && !Condition::holds(conditions, "RayClusterSuspended"),
    }
}

fn is_copy_ready(ray: &Ray) -> bool {
    match ray.kind() {
        Kind::RayJob => ray.status.job_deployment_status == JobState::Running,
        Kind::RayService => Condition::holds(&ray.status.conditions, "Ready"),
        _ => Condition::holds(&ray.status.conditions, "HeadPodReady"),
    }
}

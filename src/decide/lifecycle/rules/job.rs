//! The rules that only a RayJob needs.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;

use crate::decide::event::{Event, Reason};
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::model::api::{
    DeletionPolicy, DeletionRule, JobState, Kind, Ray, Role, Target, Write, keys,
};
use crate::model::claim::{Facts, suspend};

/// Time for a submitter to end by itself after its job has.
const SUBMITTER_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// Kueue refuses a cleanup Job whose RayJob is gone, so the RayJob has to outlive its cluster.
pub fn outlive_cluster(Facts { claim, subject, context, .. }: &Facts) -> Option<Step> {
    let job = claim.job()?;
    let mut with_cleanup = claim.children().filter(|child| child.uses_redis()).peekable();
    let gives_up = context.is_stuck(&job.meta)
        || context.catalog.is_namespace_terminating(&job.meta.namespace);
    let has_cleanup = (subject.is_under_way() && job.uses_redis()) || with_cleanup.peek().is_some();
    let is_needed = context.config.kuberay.redis_cleanup && has_cleanup && !gives_up;
    let has_finalizer = job.meta.has_finalizer(keys::CLEANUP_FINALIZER);
    let set_finalizer = |on| {
        Step::edit_ray(Action::GuardCleanup, job, |job| {
            job.meta.set_finalizer(keys::CLEANUP_FINALIZER, on)
        })
    };
    if has_finalizer && !is_needed {
        return Some(set_finalizer(false).on_fresh_view());
    }
    if !has_finalizer && is_needed && !job.meta.is_terminating() {
        return Some(set_finalizer(true));
    }
    // The garbage collector would delete the cluster only after the job is gone.
    if has_finalizer && job.meta.is_terminating() && !job.meta.has_finalizer(keys::ORPHAN_FINALIZER)
    {
        return with_cleanup.find(|child| !child.meta.is_terminating()).map(Step::delete_cluster);
    }
    None
}

/// Gives a job its own deletion policy back if it ends while it is suspended, which it does by failing
/// validation or missing a deadline.
pub fn restore_policy(Facts { claim, .. }: &Facts) -> Option<Step> {
    let job = claim.job().filter(|job| job.has_ended() && job.marks().parked_policy.is_some())?;
    Some(Step::edit_ray(Action::RestorePolicy, job, |job| {
        suspend::unpark(job);
        *job.suspend_mut() = Some(false);
    }))
}

/// Suspends the submitter Job of a job that has ended. After a missed deadline, the submitter would
/// wait for ever for a dashboard that is gone.
pub fn stop_submitter(Facts { claim, context, .. }: &Facts) -> Option<Outcome> {
    let job = claim.job().filter(|job| job.has_ended())?;
    let has_dashboard = job.borrows_cluster() || claim.running_cluster().is_some();
    let pod = claim.pods.iter().find(|pod| {
        pod.role == Role::Submitter
            && !pod.ended
            && !pod.meta.is_terminating()
            && (pod.awaits_quota() || !has_dashboard)
    })?;
    let owner = pod.meta.controller_of_kind(Kind::Job)?;
    let target = Target::new(Kind::Job, &pod.meta.namespace, &owner.name);
    let write = Write::unversioned(target, &owner.uid, json!({"spec": {"suspend": true}}));
    let event = Event::normal(
        Reason::SubmitterStopped,
        "Suspended the submitter Job, which outlived the job",
    );
    let deadline = context.deadline(Some(job.status.end_time.unwrap_or_default()), SUBMITTER_GRACE);
    Some(Outcome::after(deadline, Step::new(Action::StopSubmitter, write).with_event(event)))
}

/// No deletion rule of KubeRay's matches a job that ended with `ray job stop`. For jobs that
/// `rayquota submit` made, we apply the rules for success.
pub fn apply_policy_after_stop(Facts { claim, context, .. }: &Facts) -> Option<Outcome> {
    let job = claim.job()?;
    let is_stopped = job.status.job_status == "STOPPED"
        && job.status.job_deployment_status == JobState::Complete;
    if !is_stopped
        || job.meta.label(keys::SUBMITTED).is_none()
        || job.meta.is_terminating()
        || job.borrows_cluster()
    {
        return None;
    }
    let strategy = job.job()?.deletion_strategy.as_ref()?;
    let mut rules = Vec::<DeletionRule>::deserialize(&strategy["deletionRules"]).ok()?;
    rules.retain(|rule| rule.condition.job_status == "SUCCEEDED");
    let deadline = |rule: &DeletionRule| {
        context.deadline(
            job.status.end_time,
            SignedDuration::from_secs(rule.condition.ttl_seconds.into()),
        )
    };
    let policy =
        rules.iter().filter(|rule| deadline(rule).has_passed()).map(|rule| rule.policy).max();
    let cluster = claim.children().find(|cluster| !cluster.meta.is_terminating());
    let mut outcome = Outcome::from(policy.and_then(|policy| apply(policy, job, cluster)));
    outcome.wake_at = rules.iter().filter_map(|rule| deadline(rule).pending()).min();
    Some(outcome)
}

fn apply(policy: DeletionPolicy, job: &Ray, cluster: Option<&Ray>) -> Option<Step> {
    let (write, what) = match policy {
        DeletionPolicy::DeleteNone => return None,
        DeletionPolicy::DeleteWorkers => (suspend_workers(cluster?)?, "its workers"),
        DeletionPolicy::DeleteCluster => {
            (Write::delete(Kind::RayCluster, &cluster?.meta), "its cluster")
        }
        DeletionPolicy::DeleteSelf => (Write::delete(Kind::RayJob, &job.meta), "it"),
    };
    let event =
        Event::normal(Reason::PolicyApplied, format!("The job was stopped; deleting {what}"));
    Some(Step::new(Action::ApplyPolicy, write).with_event(event))
}

fn suspend_workers(cluster: &Ray) -> Option<Write> {
    let groups = cluster.worker_groups();
    if groups.iter().all(|group| group.suspend) {
        return None;
    }
    let before = json!({"spec": {"workerGroupSpecs": vec![json!({}); groups.len()]}});
    let after = json!({"spec": {"workerGroupSpecs": vec![json!({"suspend": true}); groups.len()]}});
    Some(Write::edit(Kind::RayCluster, &cluster.meta, &before, &after))
}

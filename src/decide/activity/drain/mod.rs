//! `ray.io/wait-for-job-completion`: deleting a cluster only when its Ray jobs have ended.
//!
//! Every decision about a drain is here. The cluster need not have a queue.

mod awaited;
pub mod deletion;

use jiff::Timestamp;
use serde_json::json;

pub use awaited::Awaited;

use crate::decide::event::{Event, Reason};
use crate::decide::step::{Action, Step};
use crate::model::api::{Pod, Ray, Role, SubmissionMode, keys};
use crate::model::claim::{Claim, Context, Reservation};
use crate::model::config::Config;

const MOST_NAMED_JOBS: usize = 10;
const LONGEST_ID: usize = 64;

/// The IDs of the jobs that are pending or running.
pub type Answer = Result<Vec<String>, Unanswered>;

/// Why a dashboard tells us nothing.
#[derive(Clone)]
pub enum Unanswered {
    /// The dashboard refuses us. Jobs may well be running, so the drain has no limit.
    Locked(String),
    Silent {
        error: String,
        is_head_ready: bool,
    },
}

/// The RayJobs that borrow the cluster and have not ended. The dashboard may not know them yet.
pub fn borrowers<'a>(cluster: &Ray, jobs: impl Iterator<Item = &'a Ray>) -> Vec<String> {
    let is_awaited = |ray: &&Ray| {
        ray.selected_cluster() == Some(&cluster.meta.name)
            && ray.is_on()
            && !ray.has_ended()
            && ray.job().is_some_and(|job| job.submission_mode != SubmissionMode::Interactive)
    };
    jobs.filter(is_awaited).map(Ray::to_string).collect()
}

/// The step that the dashboard's answer calls for.
pub fn on_answer(cluster: &Ray, answer: Answer, context: &Context) -> Option<Step> {
    let limit = context.config.drain_silence_timeout;
    let before = Awaited::by(cluster);
    let was_reached = before.as_ref().is_some_and(Awaited::was_reached);
    let awaited = match (answer, &before) {
        (Ok(jobs), _) if jobs.is_empty() => {
            let message = "No Ray job is pending or running; deleting it";
            return Some(end(cluster, Event::normal(Reason::Drained, message)));
        }
        (Ok(mut jobs), _) => {
            jobs.sort();
            let shortened = |id: &String| id.chars().take(LONGEST_ID).collect();
            let first = jobs.iter().take(MOST_NAMED_JOBS).map(shortened).collect();
            Awaited::Jobs { count: jobs.len(), first }
        }
        (Err(Unanswered::Locked(error)), _) => Awaited::Locked { error },
        (Err(Unanswered::Silent { is_head_ready: true, .. }), Some(Awaited::Unreached { .. })) => {
            return None;
        }
        (Err(Unanswered::Silent { error, is_head_ready: true }), _) if !was_reached => {
            Awaited::Unreached { error }
        }
        (Err(Unanswered::Silent { error, .. }), Some(Awaited::Silent { since, .. }))
            if context.now.duration_since(*since) >= limit =>
        {
            let message =
                format!("Its dashboard has not answered for {limit:#} ({error}); deleting it");
            return Some(end(cluster, Event::warning(Reason::DrainAbandoned, message)));
        }
        // The first error stands, or a dashboard that fails in two ways would keep us writing.
        (Err(Unanswered::Silent { .. }), Some(Awaited::Silent { .. })) => return None,
        (Err(Unanswered::Silent { error, .. }), _) => {
            Awaited::Silent { since: context.now, error, was_reached }
        }
    };
    if before.as_ref() == Some(&awaited) {
        return None;
    }
    let note = |ray: &mut Ray| ray.meta.annotate(keys::AWAITED, json!(awaited).to_string());
    Some(Step::edit_ray(Action::NoteAwaited, cluster, note))
}

/// A deferred deletion follows in a step of its own, as it does when a user removes the finalizer.
fn end(cluster: &Ray, event: Event) -> Step {
    let release = |ray: &mut Ray| ray.meta.set_finalizer(keys::DRAIN_FINALIZER, false);
    Step::edit_ray(Action::EndDrain, cluster, release).with_event(event)
}

/// What can be settled without asking the dashboard.
pub fn step_without_asking(
    cluster: &Ray,
    claim: &Claim,
    reservation: &Reservation,
) -> Option<Step> {
    if !cluster.is_draining() {
        if cluster.is_deletion_deferred() {
            return Some(Step::delete_cluster(cluster));
        }
        return None;
    }
    let why = if reservation.eviction().is_some() {
        "it is evicted"
    } else if reservation.is_deleted() {
        "its Workload is deleted"
    } else if cluster.is_child() {
        "it belongs to a RayJob or RayService"
    } else if cluster.meta.is_terminating() {
        // KubeRay neither suspends a terminating cluster nor replaces its head.
        if claim.pods.iter().chain(&claim.namesakes).any(|pod| is_live_head(pod, cluster)) {
            return None;
        }
        "its head is gone"
    } else if cluster.is_suspended() {
        "it is suspended"
    } else {
        return None;
    };
    let message = format!("Not waiting for Ray jobs: {why}");
    Some(end(cluster, Event::normal(Reason::DrainEnded, message)))
}

fn is_live_head(pod: &Pod, cluster: &Ray) -> bool {
    pod.role == Role::Head
        && pod.meta.is_controlled_by(&cluster.meta)
        && !pod.ended
        && !pod.meta.is_terminating()
}

pub fn standing_event(cluster: &Ray, config: &Config) -> Option<Event> {
    if !cluster.is_draining() {
        return None;
    }
    let awaited = Awaited::by(cluster)?;
    let finalizer = keys::DRAIN_FINALIZER;
    let message = match &awaited {
        Awaited::Jobs { count, first } => {
            let more = count.saturating_sub(first.len());
            let others = if more > 0 { format!(" and {more} more") } else { String::new() };
            format!("It will be deleted when these Ray jobs end: {}{others}", first.join(", "))
        }
        Awaited::Locked { error } => format!(
            "Cannot see its Ray jobs: {error}. It stays until that is put right, or the finalizer {finalizer} is removed"
        ),
        Awaited::Unreached { error } => format!(
            "Its head is ready, but its dashboard has never answered: {error}. See that the dashboard is on and that network policies let rayquota in. It stays until then, or until the finalizer {finalizer} is removed"
        ),
        Awaited::Silent { since, error, .. } => {
            let end = since.checked_add(config.drain_silence_timeout).unwrap_or(Timestamp::MAX);
            format!("Cannot see its Ray jobs: {error}. If that lasts, it is deleted at {end:.0}")
        }
    };
    Some(match awaited {
        Awaited::Jobs { .. } => Event::normal(Reason::Draining, message),
        Awaited::Locked { .. } => Event::warning(Reason::DashboardLocked, message),
        _ => Event::warning(Reason::DashboardSilent, message),
    })
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::model::api::Kind;
    use crate::model::catalog::Catalog;
    use support::shapes::{plain, ray};

    /// The last action that these answers lead to, each given after so many minutes.
    fn last_action(answers: &[(i64, &Answer)]) -> Option<Action> {
        let (config, catalog) = (Config::default(), Catalog::default());
        let mut cluster = ray("RayCluster", plain());
        cluster["metadata"]["resourceVersion"] = "1".into();
        cluster["metadata"]["finalizers"] = json!([keys::DRAIN_FINALIZER]);
        let mut action = None;
        for (minutes, answer) in answers {
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_mins(*minutes);
            let decoded = Ray::decode(Kind::RayCluster, &cluster.to_string()).unwrap();
            let step = on_answer(
                &decoded,
                Answer::clone(answer),
                &Context { config: &config, catalog: &catalog, now },
            );
            for write in step.iter().flat_map(|step| &step.writes) {
                let patch: json_patch::Patch = serde_json::from_value(write.body.clone()).unwrap();
                json_patch::patch(&mut cluster, &patch).unwrap();
            }
            action = step.map(|step| step.action);
        }
        action
    }

    fn silence(error: &str, is_head_ready: bool) -> Answer {
        Err(Unanswered::Silent { error: error.to_owned(), is_head_ready })
    }

    #[test]
    fn a_ready_head_that_has_never_answered_is_not_given_up_on() {
        let (ready, unready) = (&silence("refused", true), &silence("refused", false));
        assert_eq!(last_action(&[(0, ready), (100_000, ready)]), None);
        assert_eq!(last_action(&[(0, unready), (61, ready), (100_000, ready)]), None);
        assert_eq!(last_action(&[(0, ready), (100_000, unready)]), Some(Action::NoteAwaited));
        let running = &Ok(vec!["a".to_owned()]);
        assert_eq!(last_action(&[(0, running), (1, ready), (61, ready)]), Some(Action::EndDrain));
    }

    #[test]
    fn only_unbroken_silence_has_a_limit() {
        let jobs = |ids: &[&str]| Answer::Ok(ids.iter().map(|&id| id.to_owned()).collect());
        let (running, silent) = (&jobs(&["a", "b"]), &silence("refused", false));
        let locked = &Err(Unanswered::Locked("401".to_owned()));
        assert_eq!(last_action(&[(0, silent), (1, locked), (100_000, locked)]), None);
        assert_eq!(last_action(&[(0, &jobs(&[]))]), Some(Action::EndDrain));
        assert_eq!(last_action(&[(0, running), (100_000, &jobs(&["b", "a"]))]), None);
        assert_eq!(last_action(&[(0, silent), (59, &silence("timed out", false))]), None);
        assert_eq!(last_action(&[(0, silent), (60, silent)]), Some(Action::EndDrain));
        assert_eq!(
            last_action(&[(0, silent), (30, running), (61, silent)]),
            Some(Action::NoteAwaited)
        );
    }
}

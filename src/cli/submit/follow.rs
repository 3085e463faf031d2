//! Watching a submitted job until it ends, and saying what it waits for.

use std::collections::BTreeSet;
use std::pin::pin;
use std::process::ExitCode;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Event as KubernetesEvent;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use tokio::sync::watch;

use super::logs;
use crate::cli::output;
use crate::client::ApiClient;
use crate::client::watch::changes;
use crate::model::api::{JobState, Kind, Object, Ray, keys};
use crate::report::job_result::{JobOutcome, JobResult};

/// What a shell reports for a program that SIGINT or SIGPIPE has ended.
const INTERRUPTED: u8 = 130;
const PIPE_CLOSED: u8 = 141;

#[derive(Debug)]
pub enum Ending {
    /// KubeRay has found the job valid, and we were not to wait for more.
    Accepted,
    Succeeded,
    /// Holds the words that follow the job's name in the message, such as "was stopped".
    Failed(String),
    Rejected(String),
}

/// How the job ended, or the exit code if its user detached first.
pub async fn see_through(
    api: &ApiClient,
    job: &Ray,
    only_until_accepted: bool,
    interrupt: impl Future,
) -> anyhow::Result<Result<Ending, ExitCode>> {
    let code = tokio::select! {
        ending = follow(api, job, only_until_accepted) => match ending {
            Err(error) if output::is_closed_pipe(&error) => PIPE_CLOSED,
            other => return other.map(Ok),
        },
        _ = interrupt => INTERRUPTED,
    };
    output::inform(&format!("Detached; {job} goes on. {}", hint(job)));
    Ok(Err(code.into()))
}

pub fn hint(job: &Ray) -> String {
    let namespace = &job.meta.namespace;
    let name = &job.meta.name;
    format!(
        "See: rayquota status -n {namespace} rayjob/{name}, or rayquota logs -n {namespace} {name} -f"
    )
}

/// Follows the job until its end, through lost connections and a laptop's sleep.
async fn follow(api: &ApiClient, job: &Ray, only_until_accepted: bool) -> anyhow::Result<Ending> {
    if job.is_dispatched() {
        output::inform(&where_the_log_is(api, job).await);
        // KubeRay sees the job only once a worker cluster has admitted its Workload.
        if only_until_accepted {
            return Ok(Ending::Accepted);
        }
    }
    let (latest, updates) = watch::channel(job.clone());
    let outcome = async {
        let ending = await_ending(api, job, only_until_accepted, &latest).await;
        drop(latest);
        ending
    };
    if only_until_accepted {
        return outcome.await;
    }
    let with_logs = async {
        if job.is_dispatched() {
            return outcome.await;
        }
        let (ending, ()) = tokio::try_join!(outcome, logs::relay(api, updates))?;
        Ok(ending)
    };
    tokio::select! {
        ending = with_logs => ending,
        never = relay_events(api, job) => never,
    }
}

/// Tells the user where to find the log of a job that MultiKueue runs in a worker cluster.
pub async fn where_the_log_is(api: &ApiClient, job: &Ray) -> String {
    let selector = format!("{}={}", keys::CLAIM, job.meta.uid);
    let workloads =
        api.list(Kind::Workload, &job.meta.namespace, &selector).await.unwrap_or_default();
    let worker =
        workloads.iter().find_map(|found| found.as_workload()?.status.cluster_name.as_deref());
    format!(
        "The log of {job} is in the worker cluster {}, until its last pod is gone; run `rayquota logs -n {} {}` there",
        worker.unwrap_or("that admits it"),
        job.meta.namespace,
        job.meta.name
    )
}

async fn await_ending(
    api: &ApiClient,
    job: &Ray,
    only_until_accepted: bool,
    latest: &watch::Sender<Ray>,
) -> anyhow::Result<Ending> {
    let only_it = Config::default().fields(&format!("metadata.name={}", job.meta.name));
    let mut events = pin!(changes(api, Kind::RayJob, Some(&job.meta.namespace), only_it));
    let mut is_listed = false;
    while let Some(event) = events.next().await {
        let (raw, is_deleted) = match event {
            Ok(Event::Apply(raw) | Event::InitApply(raw)) => (raw, false),
            Ok(Event::Delete(raw)) => (raw, true),
            Ok(Event::Init) => {
                is_listed = false;
                continue;
            }
            Ok(Event::InitDone) if is_listed => continue,
            Ok(Event::InitDone) => break,
            Err(error) => {
                let message = format!("cannot watch the job; trying again: {error}");
                output::complain("warning", &message);
                continue;
            }
        };
        let Some(Object::Ray(current)) = raw.decode(Kind::RayJob) else { continue };
        if current.meta.uid != job.meta.uid {
            continue;
        }
        is_listed = true;
        let before = latest.send_replace((*current).clone());
        let state = current.status.job_deployment_status;
        if let Some(ending) = ending(&current) {
            return Ok(ending);
        }
        if is_deleted {
            break;
        }
        if only_until_accepted && state != JobState::New {
            return Ok(Ending::Accepted);
        }
        if state != before.status.job_deployment_status
            && !current.is_suspended()
            && let Some(message) = progress(state)
        {
            output::inform(message);
        }
    }
    Ok(Ending::Failed("was deleted before its result could be seen".to_owned()))
}

fn progress(state: JobState) -> Option<&'static str> {
    match state {
        JobState::Initializing => Some("Waiting for its cluster"),
        JobState::Running => Some("Its cluster is ready"),
        _ => None,
    }
}

pub fn ending(job: &Ray) -> Option<Ending> {
    let JobResult { outcome, why, .. } = JobResult::from_job(job)?;
    Some(match outcome {
        JobOutcome::Succeeded => Ending::Succeeded,
        JobOutcome::Failed => Ending::Failed(format!("failed: {why}")),
        JobOutcome::Stopped => Ending::Failed("was stopped".to_owned()),
        JobOutcome::Rejected => Ending::Rejected(why),
    })
}

/// The controller's events say why the job waits, so we need not read the queues ourselves.
async fn relay_events(api: &ApiClient, job: &Ray) -> anyhow::Result<Ending> {
    let events = api.namespaced::<KubernetesEvent>(&job.meta.namespace).api;
    let about_it = Config::default().fields(&format!("involvedObject.uid={}", job.meta.uid));
    let mut events = pin!(watcher(events, about_it).default_backoff());
    let mut seen = BTreeSet::new();
    // If the job already runs, skip its past events: they only say what the job waited for.
    let mut is_history = job.status.job_deployment_status == JobState::Running;
    while let Some(event) = events.next().await {
        if matches!(event, Ok(Event::InitDone)) {
            is_history = false;
        }
        let Ok(Event::Apply(event) | Event::InitApply(event)) = event else { continue };
        let is_ours = event.reporting_component.is_some_and(|by| by.starts_with(keys::OWN_PREFIX));
        let is_of_interest = is_ours || event.type_.as_deref() == Some("Warning");
        if is_of_interest && seen.insert(event.metadata.uid) && !is_history {
            output::inform(&event.message.unwrap_or_default());
        }
    }
    std::future::pending().await
}

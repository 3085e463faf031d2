//! A submitted job's output, and what keeps its pods from starting.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::AsyncBufReadExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::LogParams;
use tokio::sync::watch;

use crate::cli::output;
use crate::client::{ApiClient, Objects};
use crate::model::api::{Ray, SubmissionMode, keys};
use crate::report::causes::obstacle;

const PAUSE: Duration = Duration::from_secs(1);
/// How long to wait for the rest of the log once the job has ended. After a missed deadline, the
/// log never ends.
const LAST_WORDS: Duration = Duration::from_secs(10);
const SIDECAR: &str = "ray-job-submitter";

struct Relay<'a> {
    pods: Objects<'a, Pod>,
    /// The time of the last line printed, from which a broken stream is resumed.
    printed_until: Timestamp,
    /// The UIDs of pods whose logs are printed whole.
    finished: BTreeSet<Option<String>>,
    said: BTreeSet<String>,
    /// Whether to wait for lines that are still to be written.
    follows: bool,
    has_read_a_log: bool,
}

/// Returns whether there was a log to read.
pub async fn print_so_far(api: &ApiClient, job: &Ray) -> anyhow::Result<bool> {
    let mut relay = Relay::new(api, job, false);
    relay.look(job).await?;
    Ok(relay.has_read_a_log)
}

/// Returns after `job`'s sender is dropped. Fails only if the output cannot be written.
pub async fn relay(api: &ApiClient, job: watch::Receiver<Ray>) -> anyhow::Result<()> {
    let mut relay = Relay::new(api, &job.borrow(), true);
    let mut updates = job.clone();
    let mut ending = job;
    let looks = async {
        loop {
            let is_last = updates.has_changed().is_err();
            let job = updates.borrow_and_update().clone();
            // A queued job has no pods, so hours in a queue cost no requests.
            if !job.is_suspended() {
                relay.look(&job).await?;
            }
            if is_last {
                return Ok(());
            }
            tokio::time::timeout(PAUSE, updates.changed()).await.ok();
        }
    };
    let patience = async {
        while ending.changed().await.is_ok() {}
        tokio::time::sleep(LAST_WORDS).await;
    };
    tokio::select! {
        done = looks => done,
        () = patience => Ok(()),
    }
}

impl<'a> Relay<'a> {
    fn new(api: &'a ApiClient, job: &Ray, follows: bool) -> Self {
        Self {
            pods: api.namespaced(&job.meta.namespace),
            printed_until: Timestamp::UNIX_EPOCH,
            finished: BTreeSet::new(),
            said: BTreeSet::new(),
            follows,
            has_read_a_log: false,
        }
    }

    async fn look(&mut self, job: &Ray) -> anyhow::Result<()> {
        let of_cluster = format!("{}={}", keys::RAY_CLUSTER, job.status.ray_cluster_name);
        let of_submitter =
            format!("{}={},!{}", keys::RAY_ORIGIN_NAME, job.meta.name, keys::RAY_NODE_TYPE);
        let nodes = self.list(job, &of_cluster).await;
        let submitters = self.list(job, &of_submitter).await;
        for obstacle in nodes.iter().chain(&submitters).filter_map(obstacle) {
            self.say_once(format!("A pod cannot start: {obstacle}"));
        }
        let is_sidecar =
            job.job().is_some_and(|job| job.submission_mode == SubmissionMode::SidecarMode);
        for pod in if is_sidecar { &nodes } else { &submitters } {
            let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            let Some(container) =
                containers.find(|container| !is_sidecar || container.name == SIDECAR)
            else {
                continue;
            };
            if matches!(phase, None | Some("Pending")) || self.finished.contains(&pod.metadata.uid)
            {
                continue;
            }
            let is_read_to_end = self.print(&pod.name_any(), &container.name).await?;
            if is_read_to_end && phase != Some("Running") {
                self.finished.insert(pod.metadata.uid.clone());
            }
        }
        Ok(())
    }

    /// The selected pods, oldest first, without those of an earlier job of the same name.
    async fn list(&mut self, job: &Ray, selector: &str) -> Vec<Pod> {
        let mut pods = self.pods.list(selector).await.unwrap_or_else(|error| {
            self.say_once(format!("Cannot list its pods: {error}"));
            Vec::new()
        });
        let born = |pod: &Pod| pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
        pods.retain(|pod| born(pod) >= job.meta.creation_timestamp);
        pods.sort_by_key(born);
        pods
    }

    /// Prints a container's log, and returns whether the stream was read to its end.
    async fn print(&mut self, pod: &str, container: &str) -> anyhow::Result<bool> {
        let wanted = LogParams {
            container: Some(container.to_owned()),
            follow: self.follows,
            timestamps: true,
            since_time: Timestamp::from_second(self.printed_until.as_second()).ok(),
            ..LogParams::default()
        };
        let mut stream = match self.pods.api.log_stream(pod, &wanted).await {
            Ok(stream) => Box::pin(stream),
            Err(error) => {
                self.say_once(format!("Cannot read the log of pod {pod}: {}", cause(&error)));
                return Ok(false);
            }
        };
        self.has_read_a_log = true;
        let resumed_after = self.printed_until;
        let mut line = Vec::new();
        loop {
            line.clear();
            match stream.read_until(b'\n', &mut line).await {
                Ok(1..) => {}
                end => return Ok(end.is_ok()),
            }
            let line = String::from_utf8_lossy(&line);
            match line.split_once(' ').and_then(|(time, text)| Some((time.parse().ok()?, text))) {
                Some((time, _)) if time <= resumed_after => {}
                Some((time, text)) => {
                    self.printed_until = self.printed_until.max(time);
                    output::relay(text)?;
                }
                None => output::relay(&line)?,
            }
        }
    }

    fn say_once(&mut self, message: String) {
        if self.said.insert(message.clone()) {
            output::inform(&message);
        }
    }
}

fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

//! How a RayJob ended.

use serde::Serialize;

use crate::model::api::{JobState, Ray};

#[derive(Clone, Debug, Serialize)]
pub struct JobResult {
    pub outcome: Outcome,
    /// From the start of its last run, which includes starting its cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i64>,
    /// Why it failed, or was rejected.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
pub enum Outcome {
    Succeeded,
    Failed,
    Stopped,
    /// KubeRay found its spec invalid.
    Rejected,
}

impl JobResult {
    /// Returns `None` if the job has not ended.
    pub fn from_job(job: &Ray) -> Option<Self> {
        let status = &job.status;
        let message = status.message.trim();
        let (outcome, why) = match (status.job_deployment_status, status.job_status.as_str()) {
            (JobState::ValidationFailed, _) => (Outcome::Rejected, message),
            (JobState::Complete, "STOPPED") => (Outcome::Stopped, ""),
            (JobState::Complete, _) => (Outcome::Succeeded, ""),
            (JobState::Failed, _) => {
                // The lines after the first repeat the end of the log.
                let first = message.lines().next().unwrap_or(&status.reason);
                let first = first.split(", last available logs").next().unwrap_or_default();
                (Outcome::Failed, if first.is_empty() { "no reason given" } else { first })
            }
            _ => return None,
        };
        let times = status.start_time.zip(status.end_time);
        let seconds = times.map(|(start, end)| end.duration_since(start).as_secs());
        Some(Self { outcome, seconds, why: why.to_owned() })
    }

    pub fn sentence(&self) -> String {
        let what = match self.outcome {
            Outcome::Succeeded => "It succeeded",
            Outcome::Failed => "It failed",
            Outcome::Stopped => "It was stopped",
            Outcome::Rejected => "KubeRay rejected it",
        };
        let after = self.seconds.map(|seconds| format!(" after {}", super::duration(seconds)));
        let colon = if self.why.is_empty() { "" } else { ": " };
        format!("{what}{}{colon}{}", after.unwrap_or_default(), self.why)
    }
}

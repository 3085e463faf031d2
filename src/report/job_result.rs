//! How a RayJob ended.

use serde::Serialize;

use crate::model::api::{JobState, Ray};

#[derive(Clone, Debug, Serialize)]
pub struct JobResult {
    pub outcome: JobOutcome,
    /// How long the job's last run took, including the start of its cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i64>,
    /// Why the job failed, or was rejected.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
pub enum JobOutcome {
    Succeeded,
    Failed,
    Stopped,
    /// KubeRay found the job's spec invalid.
    Rejected,
}

impl JobResult {
    /// Returns `None` if the job has not ended.
    pub fn from_job(job: &Ray) -> Option<Self> {
        let status = &job.status;
        let message = status.message.trim();
        let (outcome, why) = match (status.job_deployment_status, status.job_status.as_str()) {
            (JobState::ValidationFailed, _) => (JobOutcome::Rejected, message),
            (JobState::Complete, "STOPPED") => (JobOutcome::Stopped, ""),
            (JobState::Complete, _) => (JobOutcome::Succeeded, ""),
            (JobState::Failed, _) => {
                // The lines after the first repeat the end of the log.
                let first = message.lines().next().unwrap_or(&status.reason);
                let first = first.split(", last available logs").next().unwrap_or_default();
                (JobOutcome::Failed, if first.is_empty() { "no reason given" } else { first })
            }
            _ => return None,
        };
        let times = status.start_time.zip(status.end_time);
        let seconds = times.map(|(start, end)| end.duration_since(start).as_secs());
        Some(Self { outcome, seconds, why: why.to_owned() })
    }

    pub fn sentence(&self) -> String {
        let what = match self.outcome {
            JobOutcome::Succeeded => "It succeeded",
            JobOutcome::Failed => "It failed",
            JobOutcome::Stopped => "It was stopped",
            JobOutcome::Rejected => "KubeRay rejected it",
        };
        let after = self.seconds.map(|seconds| format!(" after {}", super::duration(seconds)));
        let colon = if self.why.is_empty() { "" } else { ": " };
        format!("{what}{}{colon}{}", after.unwrap_or_default(), self.why)
    }
}

//! The conditions in the status of Workloads, Ray objects and pods.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// The names of the Workload conditions in use.
pub struct ConditionType;

impl ConditionType {
    pub const QUOTA_RESERVED: &str = "QuotaReserved";
    pub const ADMITTED: &str = "Admitted";
    pub const EVICTED: &str = "Evicted";
    pub const PREEMPTED: &str = "Preempted";
    pub const REQUEUED: &str = "Requeued";
    pub const PODS_READY: &str = "PodsReady";
    pub const FINISHED: &str = "Finished";
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: reason.to_owned(),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn holds(conditions: &[Self], kind: &str) -> bool {
        conditions.iter().any(|condition| condition.kind == kind && condition.is_true())
    }

    /// Adds or replaces this condition. `lastTransitionTime` moves only when the status changes.
    pub fn set_in(mut self, conditions: &mut Vec<Self>, now: Timestamp) {
        self.last_transition_time = Timestamp::from_second(now.as_second()).ok();
        let Some(old) = conditions.iter_mut().find(|old| old.kind == self.kind) else {
            conditions.push(self);
            return;
        };
        if old.status == self.status {
            self.last_transition_time = old.last_transition_time;
        }
        *old = self;
    }
}

//! The last time that a Ray object was paused, stopped, shrunk or disrupted, as stored on it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Meta, is_default, keys};

/// The most bytes that are kept of a name or a message.
const LONGEST_TEXT: usize = 200;
const MOST_NODES: usize = 3;

/// One incident of each sort is kept, so frequent small ones never push out a rare large one.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct History {
    /// It was suspended until its user resumes it.
    pub paused: Option<Incident>,
    /// It lost all its pods, and went back to its queue.
    pub stopped: Option<Incident>,
    /// It lost the workers of some bursts, and ran on.
    pub shrunk: Option<Incident>,
    /// Kubernetes took some of its pods, as when their node was lost or drained.
    pub disrupted: Option<Incident>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Incident {
    #[serde_with(skip_apply)]
    pub at: Timestamp,
    /// That of the Workload's `Evicted` or the pod's `DisruptionTarget` condition, or one of ours.
    pub reason: String,
    /// The preemptor as `namespace/Kind/name`, or the user.
    pub by: String,
    pub by_cluster_queue: String,
    /// Which of Kueue's preemption policies applied.
    pub policy: String,
    pub message: String,
    pub workers: u32,
    /// More workers may have gone than were counted.
    pub workers_is_minimum: bool,
    /// The head was among the disrupted pods.
    pub head: bool,
    pub nodes: Vec<String>,
    pub more_nodes: bool,
    /// The RayCluster that it happened to, if the object is a RayService.
    pub cluster: String,
    pub counted: Counted,
}

/// Which evicted bursts or disrupted pods have been counted, so that none is counted twice.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Counted {
    /// All up to this time.
    pub through: Option<Timestamp>,
    /// The short hashes of later ones.
    pub ids: Vec<String>,
}

impl History {
    /// A value that cannot be decoded counts as empty.
    pub fn read(meta: &Meta) -> Self {
        let stored = meta.annotation(keys::HISTORY);
        stored.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The value of the annotation. All text is cut to a bound, since others choose much of it.
    pub fn encode(mut self) -> String {
        let all = [&mut self.paused, &mut self.stopped, &mut self.shrunk, &mut self.disrupted];
        for incident in all.into_iter().flatten() {
            incident.shorten();
        }
        json!(self).to_string()
    }

    pub fn edit(meta: &mut Meta, change: impl FnOnce(&mut Self)) {
        let mut history = Self::read(meta);
        change(&mut history);
        meta.annotate(keys::HISTORY, history.encode());
    }
}

impl Incident {
    /// A user set `suspend` or `idleSuspend`.
    pub const SUSPENDED: &str = "Suspended";
    pub const IDLE: &str = "Idle";
    /// KubeRay rejects the cluster's spec.
    pub const REJECTED: &str = "Rejected";
    /// An edit made the pods need more than was reserved.
    pub const OUTGROWN: &str = "Outgrown";
    pub const WORKLOAD_DELETED: &str = "WorkloadDeleted";
    /// Its notice began, so as to end at its time limit.
    pub const TIME_LIMIT: &str = "TimeLimit";
    pub const NO_QUOTA: &str = "NoQuota";
    pub const PREEMPTED: &str = "Preempted";

    /// Times are kept in whole seconds, as those of conditions are.
    pub fn new(at: Timestamp, reason: &str) -> Self {
        let at = Timestamp::from_second(at.as_second()).unwrap_or(at);
        Self { at, reason: reason.to_owned(), ..Self::default() }
    }

    fn shorten(&mut self) {
        if self.nodes.len() > MOST_NODES {
            self.nodes.truncate(MOST_NODES);
            self.more_nodes = true;
        }
        let Self { reason, by, by_cluster_queue, policy, message, cluster, nodes, .. } = self;
        let texts = [reason, by, by_cluster_queue, policy, message, cluster];
        for text in texts.into_iter().chain(nodes) {
            *text = shortened(text);
        }
    }
}

/// The text as it is stored. Shortening it again changes nothing.
pub fn shortened(text: &str) -> String {
    const MARK: &str = "...";
    let mut text = text.replace(char::is_control, " ");
    if text.len() > LONGEST_TEXT {
        text.truncate(text.floor_char_boundary(LONGEST_TEXT - MARK.len()));
        text.push_str(MARK);
    }
    text
}

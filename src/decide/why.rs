//! The reasons to wait, and their wording.
//!
//! Other code passes a [`Why`] around, and never takes its sentence apart. A few of our sentences are
//! stored in the API server and are the only record of a fact. Each of those is written and read here,
//! except that the cache finds a preemptor, and so `model/api/eviction.rs` reads its name.

use std::fmt;

use jiff::Timestamp;

use crate::model::api::eviction::{GIVES_WAY_TO, TO_MAKE_ROOM_FOR};
use crate::model::api::{Kind, Target, keys};
use crate::model::claim::desired_workload::CannotQueue;

/// Why an object, or some of its workers, cannot run yet.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Why {
    // The object has no Workload in a queue.
    #[error("Waiting for the pods of an earlier run to go; KubeRay cannot start it before")]
    EarlierPods,
    #[error("It waits for the RayCluster that its clusterSelector names")]
    NoSelectedCluster,
    #[error("It has no Workload yet; if that lasts, run `rayquota doctor`")]
    NoWorkload,
    #[error(
        "It has no Workload yet, and your permissions may hide why; if that lasts, check its priority class, and have an admin run `rayquota doctor`"
    )]
    NoWorkloadForHiddenReason,

    // A Workload has no quota reserved.
    #[error("It has just been queued")]
    JustQueued,
    #[error("{eviction}; to queue it again, set {remedy}")]
    DeactivatedByKueue { eviction: String, remedy: Reactivation },
    #[error("Workload {0} is deactivated; set its spec.active to true")]
    Deactivated(String),
    #[error("the annotation {key} holds it for {0}", key = keys::GATED_BY)]
    GatedBy(String),
    #[error("it names no queue; add the label {key}", key = keys::QUEUE)]
    NoQueue,
    /// The message of the Workload's `QuotaReserved` condition.
    #[error("{0}")]
    KueueSays(String),
    #[error("it is in LocalQueue {0}, and its turn has not come")]
    NotItsTurn(String),
    #[error("The pods that it preempts have notice until {0:.0}, and may leave sooner")]
    VictimsHaveNotice(Timestamp),
    #[error("A preemptor in its queue waits for pods that have notice until {0:.0}")]
    BehindANotice(Timestamp),

    // These are what `status` works out from the quotas, and shows in place of Kueue's message.
    #[error("an earlier one blocks this StrictFIFO queue")]
    BlockedInStrictFifo,
    #[error("{misfit}")]
    ShortOfQuota { misfit: String },
    #[error("it can never fit: {misfit}")]
    NeverFits { misfit: String },
    #[error("it can never fit beside the old cluster: {misfit}")]
    NeverFitsBesideOldCluster { misfit: String },

    // The Workload has its quota, and is not admitted yet.
    #[error("{0}")]
    AdmissionChecks(UnreadyChecks),
    #[error(
        "{0}. No worker cluster has been asked; see that one is connected, with `kubectl get multikueueclusters`"
    )]
    NoWorkerClusterAsked(UnreadyChecks),
    #[error("Quota is reserved; waiting for a worker cluster")]
    NoWorkerCluster,
    #[error(
        "Quota is reserved here; no worker cluster has admitted it yet. It is in the queues of {}, where Workload {workload} says why",
        .clusters.join(", ")
    )]
    QueuedInWorkerClusters { clusters: Vec<String>, workload: String },

    // A worker group lacks quota, and asks for none.
    #[error("Workload {0} is deactivated; set its spec.active to true, or delete it")]
    BurstDeactivated(String),
    #[error("the Workload of its added workers was evicted ({0}), and it will ask again shortly")]
    BurstEvicted(String),
    #[error("it leaves the quota to Workload {0}, which is waiting for it")]
    Yielding(String),
    #[error(
        "it requires one topology domain, and more pods could land in another; suspend and resume the cluster to place them all anew"
    )]
    OneTopologyDomain,
    #[error("they do not fill a topology slice of {0} pods; ask for a multiple of that")]
    PartOfASlice(u32),
    #[error("{0}")]
    CannotQueue(String),
    /// What the RayCluster's waiting-workers annotation already says about the group.
    #[error("{message}")]
    Recorded { label: String, message: String },

    // The Workload is not Ray's.
    #[error("Its turn has not come")]
    OtherNotItsTurn,
    #[error("It waits for admission checks")]
    OtherAdmissionChecks,
}

impl Why {
    /// The label of workers whose burst waits for Kueue to reserve quota.
    pub const QUOTA: &str = "Quota";

    /// The `reason` that is stored in a RayCluster's waiting-workers annotation.
    pub fn label(&self) -> &str {
        match self {
            Self::AdmissionChecks(_) => "AdmissionChecks",
            Self::BurstDeactivated(_) => "Deactivated",
            Self::BurstEvicted(_) => "Evicted",
            Self::Yielding(_) => "Yielding",
            Self::OneTopologyDomain | Self::PartOfASlice(_) => "Topology",
            Self::CannotQueue(_) => "CannotQueue",
            Self::Recorded { label, .. } => label,
            _ => Self::QUOTA,
        }
    }

    /// Whether this reason only passes on `refusal`, which is a message of Kueue's.
    pub fn quotes(&self, refusal: &str) -> bool {
        match self {
            Self::KueueSays(message) | Self::Recorded { message, .. } => message == refusal,
            _ => false,
        }
    }
}

impl From<CannotQueue> for Why {
    fn from(error: CannotQueue) -> Self {
        Self::CannotQueue(error.to_string())
    }
}

/// What a user must set to queue an object whose Workload Kueue has deactivated.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reactivation {
    #[error("spec.active of Workload {0} to true")]
    ActivateWorkload(String),
    #[error("spec.suspend of {0} to true, and then to false")]
    SuspendAndResume(String),
    #[error("spec.suspend of {0} to false")]
    Resume(String),
}

/// The name and the message of each admission check that is not `Ready`.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadyChecks(pub Vec<(String, String)>);

impl fmt::Display for UnreadyChecks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Quota is reserved; waiting for admission checks: ")?;
        for (index, (name, message)) in self.0.iter().enumerate() {
            if index > 0 {
                write!(f, ", ")?;
            }
            write!(f, "{name}")?;
            if !message.is_empty() {
                write!(f, " ({message})")?;
            }
        }
        Ok(())
    }
}

/// Who waits, which decides the words that lead up to the reason.
#[derive(Clone, Debug, PartialEq)]
pub enum Waiter {
    /// The whole object, for a reason that is a sentence by itself.
    Object,
    /// A Workload in its queue, with the amounts that it asks for.
    Workload { asked: String },
    /// The new cluster of a RayService's upgrade.
    Upgrade { asked: String },
    /// A cluster that was running before rayquota managed it.
    Unadmitted,
    /// The new pods of a running cluster.
    NewPods,
    /// A worker group, by name, that cannot grow until a person acts.
    StuckGroup(String),
}

/// A whole message about a wait.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub waiter: Waiter,
    pub why: Why,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let why = &self.why;
        match &self.waiter {
            Waiter::Object => write!(f, "{why}"),
            Waiter::Workload { asked } => write!(f, "Waiting for {asked}: {why}"),
            Waiter::Upgrade { asked } => {
                write!(
                    f,
                    "The old cluster keeps serving while the new one waits for {asked}: {why}"
                )
            }
            Waiter::Unadmitted => write!(
                f,
                "It was running before it was queued, and is left running without quota: {why}"
            ),
            Waiter::NewPods => write!(f, "New pods wait for quota: {why}"),
            Waiter::StuckGroup(group) => write!(f, "The worker group {group} cannot grow: {why}"),
        }
    }
}

// The sentences from here on are read back from conditions and events, possibly by another version.

const HAS_NO_QUOTA_FOR: &str = "has no quota for";

/// The eviction message of a burst that gives way to the Workload `waiting`, as `namespace/name`.
pub fn giving_way_message(waiting: &str) -> String {
    format!("It {GIVES_WAY_TO}{waiting}, which is waiting for its quota")
}

/// The Workload that a burst gives way to, if `eviction` is a [`giving_way_message`].
pub fn gives_way_to(eviction: &str) -> Option<Target> {
    let (waiting, _) = eviction.strip_prefix("It ")?.strip_prefix(GIVES_WAY_TO)?.split_once(',')?;
    workload_target(waiting)
}

/// The deadline in the message of a [`Why::VictimsHaveNotice`].
pub fn end_of_victims_notice(message: &str) -> Option<Timestamp> {
    message.split_once("notice until ")?.1.split(',').next()?.parse().ok()
}

/// The eviction message of a Workload that embedded admission preempts for the one that is named.
pub fn preemption_message(namespace: &str, name: &str) -> String {
    format!("Preempted {TO_MAKE_ROOM_FOR}{namespace}/{name}")
}

fn workload_target(qualified_name: &str) -> Option<Target> {
    let (namespace, name) = qualified_name.split_once('/')?;
    Some(Target::new(Kind::Workload, namespace, name))
}

/// How embedded admission refuses a PodSet that asks for a resource which its queue does not list.
pub fn no_quota_message(pod_set: &str, queue: &str, resource: &str) -> String {
    format!("PodSet {pod_set}: ClusterQueue {queue} {HAS_NO_QUOTA_FOR} {resource}")
}

/// Whether `refusal` is a [`no_quota_message`], or Kueue's message for the same fault.
pub fn is_no_quota_message(refusal: &str) -> bool {
    refusal.contains(HAS_NO_QUOTA_FOR) || refusal.contains("unavailable in ClusterQueue")
}

/// Whether Kueue's `refusal` says of some flavor that the queue could never get enough of it.
pub fn is_over_capacity_message(refusal: &str) -> bool {
    refusal.contains("> maximum capacity")
}

/// A write that may fail. Only its event records that the API server has refused it.
pub struct FailedWrite {
    pub target: Target,
    pub action: &'static str,
}

impl FailedWrite {
    pub fn message(&self, error: &str) -> String {
        format!("{}: {error}", self.opening())
    }

    /// Whether `event` is a [`Self::message`] about this write.
    pub fn is_reported_by(&self, event: &str) -> bool {
        event.starts_with(&self.opening())
    }

    fn opening(&self) -> String {
        format!("Cannot write {} ({})", self.target, self.action)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::eviction::{PreemptionMessage, Preemptor};

    fn named_preemptor(text: &str) -> Option<Target> {
        match PreemptionMessage::parse(text)?.preemptor {
            Preemptor::Named(target) => Some(target),
            Preemptor::Uid(_) => None,
        }
    }

    #[test]
    fn stored_sentences_keep_their_words_and_are_read_back() {
        let workload = Some(Target::new(Kind::Workload, "n", "w"));
        let giving_way = giving_way_message("n/w");
        assert_eq!(giving_way, "It gives way to n/w, which is waiting for its quota");
        assert_eq!(gives_way_to(&giving_way), workload);
        assert_eq!(named_preemptor(&format!("Stopping (Preempted): {giving_way}")), workload);

        let preempted = preemption_message("n", "w");
        assert_eq!(preempted, "Preempted to make room for n/w");
        assert_eq!(named_preemptor(&preempted), workload);
        assert_eq!(gives_way_to(&preempted), None);

        assert!(is_no_quota_message(&no_quota_message("head", "q", "cpu")));

        let write = |name| FailedWrite { target: Target::new(Kind::Pod, "n", name), action: "a" };
        assert_eq!(write("p").message("denied"), "Cannot write Pod/p (a): denied");
        assert!(write("p").is_reported_by(&write("p").message("denied")));
        assert!(!write("p").is_reported_by(&write("p2").message("denied")));
    }
}

//! Who preempted an object. Kueue names only a UID, in a message.

use jiff::Timestamp;
use serde::Serialize;

use crate::decide::why::named_preemptor;
use crate::model::api::{ConditionType, Object, Workload};
use crate::model::cache::Cache;

/// A part of Kueue's message, and the rest of our sentence about the preemptor.
const CAUSES: [(&str, &str); 4] = [
    ("prioritization in", "which outranks it in its queue"),
    ("while borrowing", "which outranks it and borrows from the same cohort"),
    ("reclamation", "whose queue took back quota that it had lent"),
    ("Fair Sharing", "whose queue had less than its fair share"),
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preempted {
    /// The preemptor, as `namespace/Kind/name`, unless it is gone or hidden from the caller.
    pub by: Option<String>,
    pub by_cluster_queue: Option<String>,
    pub at: Option<Timestamp>,
    pub why: &'static str,
    /// The object ran on, without some of its workers.
    pub only_bursts: bool,
    /// The UID of the preemptor's Workload.
    #[serde(skip)]
    pub uid: Option<String>,
}

impl Preempted {
    /// The latest preemption that the conditions of these Workloads record.
    pub fn latest(workloads: &[&Workload], cache: &Cache) -> Option<Self> {
        let all = workloads.iter().filter_map(|workload| Self::from_conditions(workload, cache));
        all.max_by_key(|found| (found.at, !found.only_bursts))
    }

    fn from_conditions(workload: &Workload, cache: &Cache) -> Option<Self> {
        // Once the Workload runs again, only `Requeued` has the message, and the time is lost.
        let eviction = workload.eviction();
        let condition = eviction.or(workload.condition(ConditionType::REQUEUED))?;
        if condition.reason != "Preempted" {
            return None;
        }
        let at = eviction.and_then(|eviction| eviction.last_transition_time);
        Self::parse(&condition.message, at, workload.is_burst(), cache)
    }

    /// Returns `None` if the message names no preemptor.
    pub fn parse(
        message: &str,
        at: Option<Timestamp>,
        only_bursts: bool,
        cache: &Cache,
    ) -> Option<Self> {
        let word_after = |start: &str| message.split_once(start)?.1.split([',', ';', ' ']).next();
        let uid = word_after("accommodate a workload (UID: ");
        let target = named_preemptor(message);
        let found = match &target {
            Some(target) => cache.named(target.clone()),
            None => cache.get(uid?),
        };
        let by = match found.and_then(Object::as_workload) {
            Some(workload) => {
                Some(format!("{}/{}", workload.meta.namespace, workload.object_name()))
            }
            None => target.map(|target| format!("{}/{target}", target.namespace)),
        };
        let queue = word_after("preemptor path: ").and_then(|path| Some(path.rsplit_once('/')?.1));
        let cause = CAUSES.iter().find(|(part, _)| message.contains(part));
        Some(Self {
            by,
            by_cluster_queue: queue.map(str::to_owned),
            at,
            why: cause.map_or("which needed the room", |(_, why)| why),
            only_bursts,
            uid: uid.map(str::to_owned),
        })
    }

    pub fn sentence(&self, now: Timestamp) -> String {
        let what = if self.only_bursts { "Some workers were preempted" } else { "Preempted" };
        let when = self.at.map_or("before this run".to_owned(), |at| {
            format!("{} ago", super::duration(now.duration_since(at).as_secs()))
        });
        let who = match (&self.by, &self.by_cluster_queue) {
            (Some(object), _) => object.clone(),
            (None, Some(queue)) => format!("a Workload of ClusterQueue {queue}"),
            (None, None) => "a Workload that is gone or hidden".to_owned(),
        };
        format!("{what} {when} by {who}, {}", self.why)
    }
}

//! Who last preempted an object, as its history, its Workloads or its events tell.

use jiff::Timestamp;
use serde::Serialize;

use super::history::{Happening, What, policy_in_words, preemptor_in_words};
use crate::decide::history::stops::preemptor_name;
use crate::model::api::eviction::{PreemptionMessage, Preemptor};
use crate::model::api::history::Incident;
use crate::model::api::{ConditionType, Workload};
use crate::model::cache::Cache;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preempted {
    /// The preemptor, as `namespace/Kind/name`, unless its name is lost or hidden from the caller.
    pub by: Option<String>,
    pub by_cluster_queue: Option<String>,
    pub at: Option<Timestamp>,
    pub why: &'static str,
    /// The object ran on, without some of its workers.
    pub only_bursts: bool,
    /// The UID of the preemptor's Workload.
    #[serde(skip)]
    pub uid: Option<String>,
    /// The object's history says the same, and more.
    #[serde(skip)]
    pub is_in_history: bool,
}

impl Preempted {
    /// The conditions tell of a preemption that an earlier release carried out, or that is just beginning.
    pub fn latest(history: &[Happening], workloads: &[&Workload], cache: &Cache) -> Option<Self> {
        let recorded = history.iter().filter_map(Self::from_history);
        let seen = workloads.iter().filter_map(|workload| Self::from_conditions(workload, cache));
        recorded.chain(seen).max_by_key(|found| (found.at, !found.only_bursts, found.is_in_history))
    }

    fn from_history(Happening { what, incident }: &Happening) -> Option<Self> {
        if incident.reason != Incident::PREEMPTED {
            return None;
        }
        let if_known = |text: &String| if text.is_empty() { None } else { Some(text.clone()) };
        Some(Self {
            by: if_known(&incident.by),
            by_cluster_queue: if_known(&incident.by_cluster_queue),
            at: Some(incident.at),
            why: policy_in_words(&incident.policy),
            only_bursts: *what == What::Shrunk,
            uid: None,
            is_in_history: true,
        })
    }

    fn from_conditions(workload: &Workload, cache: &Cache) -> Option<Self> {
        // Once the Workload runs again, only `Requeued` has the message, and the time is lost.
        let eviction = workload.eviction();
        let condition = eviction.or(workload.condition(ConditionType::REQUEUED))?;
        if condition.reason != Incident::PREEMPTED {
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
        let PreemptionMessage { preemptor, cluster_queue, policy } =
            PreemptionMessage::parse(message)?;
        Some(Self {
            by: preemptor_name(&preemptor, cache.preemptor(&preemptor)),
            by_cluster_queue: cluster_queue.map(str::to_owned),
            at,
            why: policy_in_words(policy.unwrap_or_default()),
            only_bursts,
            uid: match preemptor {
                Preemptor::Uid(uid) => Some(uid.to_owned()),
                Preemptor::Named(_) => None,
            },
            is_in_history: false,
        })
    }

    pub fn sentence(&self, now: Timestamp) -> String {
        let what = if self.only_bursts { "Some workers were preempted" } else { "Preempted" };
        let when = self.at.map_or("before this run".to_owned(), |at| super::ago(at, now));
        let by = self.by.as_deref().unwrap_or_default();
        let who = preemptor_in_words(by, self.by_cluster_queue.as_deref().unwrap_or_default());
        format!("{what} {when} by {who}, {}", self.why)
    }
}

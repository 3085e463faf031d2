//! What happened to an object, in words, from the history that is stored on it.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::ago;
use super::state::EntryState;
use crate::model::api::Ray;
use crate::model::api::history::{Counted, History, Incident};
use crate::model::claim::{Claim, Context};

/// For this long, a list of objects mentions a loss that the object has run on through.
const STILL_NEWS: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum What {
    Paused,
    Stopped,
    Shrunk,
    Disrupted,
}

#[derive(Serialize)]
pub struct Happening {
    pub what: What,
    #[serde(flatten)]
    pub incident: Incident,
}

/// The last happening of each sort, newest first.
pub fn happenings(owner: Option<&Ray>, claim: &Claim, context: &Context) -> Vec<Happening> {
    // The webhook may not see the other objects, so anybody could have written their history.
    if !owner.is_some_and(|owner| context.manages(owner)) {
        return Vec::new();
    }
    let mut all = Vec::new();
    // A user may pause the cluster of a job, and not the job.
    for ray in owner.into_iter().chain(claim.children()) {
        let History { paused, stopped, shrunk, disrupted } = History::read(&ray.meta);
        for (what, incident) in [
            (What::Paused, paused),
            (What::Stopped, stopped),
            (What::Shrunk, shrunk),
            (What::Disrupted, disrupted),
        ] {
            if let Some(incident) = incident.filter(|incident| concerns(incident, claim)) {
                let incident = Incident { counted: Counted::default(), ..incident };
                all.push(Happening { what, incident });
            }
        }
    }
    all.sort_by_key(|happening| Reverse(happening.incident.at));
    all.into_iter().unique_by(|happening| happening.what).collect()
}

/// A service has an entry for each cluster. Its first one also tells of the clusters that are gone.
fn concerns(incident: &Incident, claim: &Claim) -> bool {
    let is_named = |cluster: &Ray| cluster.meta.name == incident.cluster;
    let is_about_sibling = claim.siblings.iter().any(|sibling| is_named(sibling.cluster));
    claim.subject.is_some_and(is_named) || (claim.is_first_of_service() && !is_about_sibling)
}

/// The happening that explains how the object is now, if one does.
pub fn news(history: &[Happening], state: EntryState, now: Timestamp) -> Option<&Happening> {
    let is_halt = |what| matches!(what, What::Paused | What::Stopped);
    let last_halt = history.iter().find(|happening| is_halt(happening.what));
    match state {
        EntryState::Paused => last_halt.filter(|halt| halt.what == What::Paused),
        EntryState::Waiting => last_halt.filter(|halt| halt.what == What::Stopped),
        EntryState::Stopping => last_halt.filter(|halt| halt.is_recent(now)),
        EntryState::Starting | EntryState::Running | EntryState::Finished => {
            history.first().filter(|last| !is_halt(last.what) && last.is_recent(now))
        }
        _ => None,
    }
}

impl Happening {
    fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.incident.at) < STILL_NEWS
    }

    pub fn sentence(&self, now: Timestamp) -> String {
        let incident = &self.incident;
        let when = ago(incident.at, now);
        let sentence = match self.what {
            What::Paused => format!("Paused {when}{}", why_paused(incident)),
            What::Stopped => {
                let verb =
                    if incident.reason == Incident::PREEMPTED { "Preempted" } else { "Stopped" };
                let size = match incident.workers {
                    0 => String::new(),
                    _ => format!(". It had {}", workers(incident)),
                };
                format!("{verb} {when}{}{size}", why_evicted(incident, "its Workload"))
            }
            What::Shrunk => {
                let why = why_evicted(incident, "their Workload");
                if incident.reason == Incident::PREEMPTED {
                    format!("It lost {} {when}, preempted{why}", workers(incident))
                } else {
                    format!("It lost {} {when}{why}", workers(incident))
                }
            }
            What::Disrupted => {
                let pods = match (incident.head, incident.workers) {
                    (true, 0) => "its head".to_owned(),
                    (true, _) => format!("its head and {}", workers(incident)),
                    (false, _) => workers(incident),
                };
                format!("It lost {pods} {when}, {}", why_disrupted(incident))
            }
        };
        match incident.cluster.as_str() {
            "" => sentence,
            cluster => format!("{sentence} (RayCluster {cluster})"),
        }
    }
}

fn workers(incident: &Incident) -> String {
    let least = if incident.workers_is_minimum { "at least " } else { "" };
    let plural = if incident.workers == 1 { "" } else { "s" };
    format!("{least}{} worker{plural}", incident.workers)
}

fn why_paused(Incident { reason, by, message, .. }: &Incident) -> String {
    match reason.as_str() {
        Incident::IDLE => format!(" by rayquota, as Ray had been idle for {message}"),
        Incident::REJECTED => format!(" by rayquota, as KubeRay rejected it: {message}"),
        _ if by.is_empty() => String::new(),
        _ => format!(" by {by}"),
    }
}

fn why_evicted(incident: &Incident, workload: &str) -> String {
    let Incident { reason, by, by_cluster_queue, policy, message, .. } = incident;
    match reason.as_str() {
        Incident::PREEMPTED => {
            format!(" by {}, {}", preemptor_in_words(by, by_cluster_queue), policy_in_words(policy))
        }
        Incident::OUTGROWN if by.is_empty() => format!(", as it needed more quota: {message}"),
        Incident::OUTGROWN => format!(", as an edit by {by} needed more quota"),
        Incident::WORKLOAD_DELETED => format!(", as {workload} was deleted"),
        Incident::TIME_LIMIT => ", so that its notice would end at its time limit".to_owned(),
        Incident::NO_QUOTA => ", as it had no quota reserved".to_owned(),
        // For a node that has failed, Kueue's message has its name.
        _ if message.is_empty() => format!(", as {workload} was evicted ({reason})"),
        _ => format!(", as {workload} was evicted ({reason}): {message}"),
    }
}

fn why_disrupted(Incident { reason, nodes, more_nodes, .. }: &Incident) -> String {
    let plural = if nodes.len() == 1 { "" } else { "s" };
    let others = if *more_nodes { " and others" } else { "" };
    let nodes = format!("node{plural} {}{others}", nodes.join(", "));
    match reason.as_str() {
        "DeletionByPodGC" => format!("with the loss of {nodes}"),
        "DeletionByTaintManager" => format!("to a failure or a NoExecute taint of {nodes}"),
        "EvictionByEvictionAPI" => format!("to a drain or another eviction on {nodes}"),
        "TerminationByKubelet" => format!("to a shutdown or a lack of resources on {nodes}"),
        "PreemptionByScheduler" => format!("to pods of a higher PriorityClass on {nodes}"),
        other => format!("on {nodes} ({other})"),
    }
}

/// Either name may be empty.
pub fn preemptor_in_words(object: &str, cluster_queue: &str) -> String {
    match (object, cluster_queue) {
        ("", "") => "a Workload that is gone or hidden".to_owned(),
        ("", queue) => format!("a Workload of ClusterQueue {queue}"),
        (object, _) => object.to_owned(),
    }
}

/// The rest of our sentence about the preemptor.
pub fn policy_in_words(policy: &str) -> &'static str {
    match policy {
        "InClusterQueue" => "which outranks it in its queue",
        "InCohortReclaimWhileBorrowing" => "which outranks it and borrows from the same cohort",
        "InCohortReclamation" => "whose queue took back quota that it had lent",
        "InCohortFairSharing" => "whose queue had less than its fair share",
        _ => "which needed the room",
    }
}

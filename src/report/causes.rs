//! What only events and the pods' own statuses tell about an object.

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};

use super::entry::Entry;
use super::preemption::Preemption;
use crate::model::cache::Cache;

/// What an entry still has to learn.
#[derive(Default)]
pub struct Questions {
    /// For each write that is due, how the event begins if it is refused.
    pub due: Vec<String>,
    /// When it got its quota, if no pod has been made since.
    pub without_pods_since: Option<Timestamp>,
    /// Likewise, if its submitter has not.
    pub without_submitter_since: Option<Timestamp>,
    /// Its claim's UID, if it has pods that are not ready.
    pub unready_claim: Option<String>,
}

impl Questions {
    pub fn need_events(&self) -> bool {
        !self.due.is_empty() || self.without_pods_since.or(self.without_submitter_since).is_some()
    }
}

fn time(event: &Event) -> Option<Timestamp> {
    let created = event.metadata.creation_timestamp.as_ref();
    event.last_timestamp.as_ref().or(created).map(|time| time.0)
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

impl Entry {
    /// Takes in the warnings of its namespace.
    pub fn note_events(&mut self, warnings: &[&Event], cache: &Cache) {
        let is_about_it = |event: &&&Event| {
            let name = event.involved_object.name.as_ref();
            name.is_some_and(|name| *name == self.name || self.clusters.contains(name))
                && time(event) >= self.created
        };
        let own = warnings
            .iter()
            .filter(is_about_it)
            .sorted_by_key(|event| time(event))
            .rev()
            .collect_vec();
        let questions = &self.questions;
        let refusals = questions.due.iter().filter_map(|start| {
            warnings.iter().find(|event| text(&event.message).starts_with(start))
        });
        let failure = own.iter().copied().find(|event| {
            let since = match text(&event.reason) {
                "FailedCreate" | "FailedToCreateRayJobSubmitter" => {
                    questions.without_submitter_since
                }
                other if other.starts_with("FailedToCreate") => questions.without_pods_since,
                _ => None,
            };
            since.is_some() && time(event) >= since
        });
        let causes = refusals.chain(failure).map(|event| text(&event.message)).collect_vec();
        causes.into_iter().for_each(|cause| self.add_cause(cause));

        let preempted = own
            .iter()
            .filter(|event| text(&event.involved_object.kind) == self.kind)
            .find_map(|event| {
                let reason = text(&event.reason);
                let found = Preemption::parse(
                    text(&event.message),
                    time(event),
                    reason == "Shrinking",
                    cache,
                );
                found.filter(|_| matches!(reason, "Evicted" | "Shrinking"))
            });
        if self.preemption.as_ref().is_none_or(|known| known.at.is_none()) && preempted.is_some() {
            self.preemption = preempted;
        }
    }

    /// Takes in its own pods.
    pub fn note_pods(&mut self, pods: &[&Pod]) {
        let causes = pods.iter().filter_map(|pod| obstacle(pod)).sorted().collect_vec();
        match &causes[..] {
            [] => {}
            [only] => self.add_cause(&format!("A pod cannot start: {only}")),
            [first, ..] => self.add_cause(&format!("{} pods cannot start: {first}", causes.len())),
        }
    }
}

/// Why a pod that has its quota does not run.
pub fn obstacle(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let unschedulable =
        status.conditions.iter().flatten().find(|c| c.reason.as_deref() == Some("Unschedulable"));
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waiting = containers
        .find_map(|container| container.state.as_ref()?.waiting.as_ref()?.message.as_deref());
    unschedulable.and_then(|condition| condition.message.as_deref()).or(waiting)
}

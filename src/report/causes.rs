//! What only events and the pods' own statuses tell about an object.

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};

use super::entry::Entry;
use super::preemption::Preempted;
use crate::model::cache::Cache;

fn time(event: &Event) -> Option<Timestamp> {
    let created = event.metadata.creation_timestamp.as_ref();
    event.last_timestamp.as_ref().or(created).map(|time| time.0)
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

impl Entry {
    /// Adds the causes that the warning events of the entry's namespace give.
    pub fn note_events(&mut self, warnings: &[&Event], cache: &Cache) {
        let own = warnings.iter().copied().filter(|event| self.is_subject_of(event));
        let newest_first = own.sorted_by_key(|event| time(event)).rev().collect_vec();

        let mut causes: Vec<&Event> = Vec::new();
        for write in &self.questions.due {
            causes.extend(warnings.iter().find(|event| write.is_reported_by(text(&event.message))));
        }
        causes.extend(newest_first.iter().find(|event| self.is_missing_pod_explained_by(event)));
        for event in causes {
            self.add_cause(text(&event.message));
        }

        let knows_when = self.preemption.as_ref().is_some_and(|known| known.at.is_some());
        if !knows_when
            && let Some(found) =
                newest_first.iter().find_map(|event| self.preemption_in(event, cache))
        {
            self.preemption = Some(found);
        }
    }

    /// An event that is older than the object is about an earlier object of the same name.
    fn is_subject_of(&self, event: &Event) -> bool {
        let Some(name) = &event.involved_object.name else { return false };
        (*name == self.name || self.clusters.contains(name)) && time(event) >= self.created
    }

    fn is_missing_pod_explained_by(&self, event: &Event) -> bool {
        let missing_since = match text(&event.reason) {
            "FailedCreate" | "FailedToCreateRayJobSubmitter" => {
                self.questions.without_submitter_since
            }
            other if other.starts_with("FailedToCreate") => self.questions.without_pods_since,
            _ => None,
        };
        missing_since.is_some() && time(event) >= missing_since
    }

    fn preemption_in(&self, event: &Event, cache: &Cache) -> Option<Preempted> {
        if text(&event.involved_object.kind) != self.kind {
            return None;
        }
        let only_bursts = match text(&event.reason) {
            "Evicted" => false,
            "Shrinking" => true,
            _ => return None,
        };
        Preempted::parse(text(&event.message), time(event), only_bursts, cache)
    }

    /// Adds the cause, if some of the entry's own pods cannot start.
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

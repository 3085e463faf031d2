//! What only events and the pods' own statuses tell about an object.

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};

use super::entry::Entry;
use super::preemption::Preempted;
use crate::decide::event::Reason;
use crate::decide::why::{Why, end_of_victims_notice};
use crate::model::api::keys;
use crate::model::cache::Cache;

fn time(event: &Event) -> Option<Timestamp> {
    let created = event.metadata.creation_timestamp.as_ref();
    event.last_timestamp.as_ref().or(created).map(|time| time.0)
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

fn is_ours(event: &Event, reason: Reason) -> bool {
    text(&event.reporting_component).starts_with(keys::OWN_PREFIX)
        && text(&event.reason) == <&str>::from(reason)
}

impl Entry {
    /// Adds the causes that the events of the entry's namespace give.
    pub fn note_events(&mut self, events: &[&Event], cache: &Cache) {
        let own = events.iter().copied().filter(|event| self.is_subject_of(event));
        let newest_first = own.sorted_by_key(|event| time(event)).rev().collect_vec();

        self.note_what_the_controller_told(&newest_first);
        self.note_awaited_notice(&newest_first);

        let mut causes: Vec<&Event> = Vec::new();
        if let Some(ending) = &self.questions.doubtful_class {
            causes.extend(newest_first.iter().find(|event| {
                is_ours(event, Reason::PriorityClassMissing)
                    && text(&event.message).ends_with(ending)
            }));
        }
        for write in &self.questions.due {
            causes.extend(events.iter().find(|event| write.is_reported_by(text(&event.message))));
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

    fn note_what_the_controller_told(&mut self, newest_first: &[&Event]) {
        let told = &self.questions.told;
        let fitting = newest_first.iter().filter(|event| {
            time(event) >= told.since && told.reasons.iter().any(|reason| is_ours(event, *reason))
        });
        let messages = fitting.map(|event| text(&event.message)).collect_vec();
        let likeliest =
            messages.iter().find(|message| told.likeliest.as_deref() == Some(**message));
        if let Some(message) = likeliest.or(messages.first())
            && let Some(causes) = self.reason.strip_prefix(&told.in_place_of)
        {
            self.reason = format!("{message}{causes}");
        }
    }

    /// A victim in another namespace is hidden, but its preemptor has an event with the deadline.
    fn note_awaited_notice(&mut self, newest_first: &[&Event]) {
        let Some(now) = self.questions.may_await_notice_at else { return };
        let event = newest_first.iter().find(|event| is_ours(event, Reason::WaitingForNotice));
        if self.awaited_notice_ends.is_none()
            && let Some(end) = event.and_then(|event| end_of_victims_notice(text(&event.message)))
            && end > now
        {
            self.awaited_notice_ends = Some(end);
            self.add_cause(&Why::VictimsHaveNotice(end).to_string());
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

    /// Adds the cause, if some of the entry's own pods have a node and do not run.
    pub fn note_pods(&mut self, pods: &[&Pod]) {
        let silent = pods.iter().filter_map(|pod| silent_node(pod)).sorted().dedup().collect_vec();
        match &silent[..] {
            [] => {}
            [node] => self.add_cause(&format!("Node {node} is not ready, and may be lost")),
            [node, others @ ..] => self.add_cause(&format!(
                "Node {node} and {} more are not ready, and may be lost",
                others.len()
            )),
        }
        let placed = pods.iter().filter(|pod| node_of(pod).is_some());
        let causes = placed.filter_map(|pod| obstacle(pod)).sorted().collect_vec();
        match &causes[..] {
            [] => {}
            [only] => self.add_cause(&format!("A pod cannot start: {only}")),
            [first, ..] => self.add_cause(&format!("{} pods cannot start: {first}", causes.len())),
        }
    }
}

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// The pod's node, if that is not ready. Users may not read nodes, but the node controller then takes
/// `Ready` from each of its pods, and leaves `ContainersReady` as the kubelet last wrote it.
fn silent_node(pod: &Pod) -> Option<&str> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let find = |kind: &str| conditions.iter().find(|condition| condition.type_ == kind);
    let ready = find("Ready")?;
    let is_cut_off = ready.status == "False"
        && find("ContainersReady")?.status == "True"
        && text(&ready.reason) != "ReadinessGatesNotReady";
    if is_cut_off { node_of(pod) } else { None }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_named_if_only_its_silence_makes_a_pod_unready() {
        let reason = |containers_ready: &str, reason: &str| {
            let conditions = json!([
                {"type": "Ready", "status": "False", "reason": reason},
                {"type": "ContainersReady", "status": containers_ready},
            ]);
            let spec = json!({"containers": [], "nodeName": "a"});
            let pod = json!({"metadata": {}, "spec": spec, "status": {"conditions": conditions}});
            let mut entry = Entry { reason: "2 pods".to_owned(), ..Entry::default() };
            entry.note_pods(&[&serde_json::from_value(pod).unwrap()]);
            entry.reason
        };
        assert_eq!(reason("True", ""), "2 pods. Node a is not ready, and may be lost");
        assert_eq!(reason("True", "ReadinessGatesNotReady"), "2 pods");
        assert_eq!(reason("False", "ContainersNotReady"), "2 pods");
    }
}

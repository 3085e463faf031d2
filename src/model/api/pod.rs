//! The pods of Ray objects, cut down to what accounting and placement read.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Serialize};

use super::{
    Condition, Meta, PodSet, PodSpec, Resources, Role, SchedulingGate, StringMap, Template, keys,
};

const KEPT_LABELS: [&str; 8] = [
    keys::BURST_RANK,
    keys::BURST_UID,
    keys::RAY_REPLICA_NAME,
    keys::CLAIM,
    keys::CLUSTER_QUEUE,
    keys::RAY_CLUSTER,
    keys::RAY_NODE_TYPE,
    keys::RAY_ORIGIN_NAME,
];

/// A head, worker, submitter or cleanup pod.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WholePod")]
pub struct Pod {
    pub meta: Meta,
    pub role: Role,
    pub pod_set: String,
    pub requests: Resources,
    pub ended: bool,
    pub ready: bool,
    /// The grace period in the pod's own spec.
    pub grace_seconds: i64,
    /// The pod's scheduling fields. Only a pod with a scheduling gate has them, since only such a
    /// pod can still be placed.
    pub gated: Option<Box<Scheduling>>,
    /// Only a pod that [is unscheduled](Self::is_unscheduled) has this.
    pub unscheduled: Option<Box<Unscheduled>>,
    /// Only a pod that Kubernetes has taken off its node has this.
    pub disruption: Option<Box<Disruption>>,
}

/// A pod's `DisruptionTarget` condition, and the node that the pod was on.
#[derive(Clone, Debug, PartialEq)]
pub struct Disruption {
    pub at: Timestamp,
    pub reason: String,
    pub node: String,
}

/// What the scheduler says of a pod that it has found no node for.
#[derive(Clone, Debug, PartialEq)]
pub struct Unscheduled {
    /// Since when the pod's `PodScheduled` condition is false, or else when it was created. That
    /// includes any time behind a scheduling gate.
    pub since: Option<Timestamp>,
    /// Empty until the scheduler has tried.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scheduling {
    node_selector: StringMap,
    tolerations: Vec<Toleration>,
    gates: Vec<SchedulingGate>,
    /// Each container's name and requests.
    requests: Vec<(String, Resources)>,
}

impl Pod {
    /// Whether the pod may hold a node's resources.
    pub fn is_live(&self) -> bool {
        !self.ended && self.gated.is_none()
    }

    /// Whether the pod waits for a node, and for nothing else. Every pod does so for a moment.
    pub fn is_unscheduled(&self) -> bool {
        self.unscheduled.is_some()
    }

    /// When the pod is killed, if it was deleted with more than its own grace period.
    pub fn end_of_notice(&self) -> Option<Timestamp> {
        if self.meta.deletion_grace_period_seconds <= self.grace_seconds {
            return None;
        }
        self.meta.deletion_timestamp
    }

    pub fn has_gate(&self, name: &str) -> bool {
        self.gated.iter().flat_map(|pod| &pod.gates).any(|gate| gate.name == name)
    }

    /// Whether the pod waits behind one of our scheduling gates.
    pub fn awaits_quota(&self) -> bool {
        keys::QUOTA_GATES.iter().any(|gate| self.has_gate(gate))
    }

    pub fn belongs_to(&self, set: &PodSet) -> bool {
        self.pod_set == set.name && self.role == set.role()
    }

    /// The name of the pod's replica. Only a replica with several hosts has one.
    pub fn replica(&self) -> Option<&str> {
        self.meta.label(keys::RAY_REPLICA_NAME)
    }

    /// Whether no container of a gated pod asks for more than the PodSet's of the same name.
    pub fn fits(&self, set: &PodSet) -> bool {
        let mut containers = set.template.spec.all_containers();
        containers.all(|c| self.excess(&c.name, &c.resources.requests).is_empty())
    }

    /// Raises the PodSet's containers until this pod [`fits`](Self::fits).
    pub fn enlarge(&self, set: &mut PodSet) {
        let spec = &mut *set.template.spec;
        for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
            let resources = &mut container.resources;
            resources.requests.add(&self.excess(&container.name, &resources.requests));
            // Kueue refuses a request that is above its limit.
            let over = resources.requests.beyond(&resources.limits);
            let is_limited =
                |name: &str| resources.limits.iter().any(|(limited, _)| limited == name);
            let over = over.iter().filter(|(name, _)| is_limited(name)).collect();
            resources.limits.add(&over);
        }
    }

    /// How much more than `allowed` this container of a gated pod requests.
    fn excess(&self, container: &str, allowed: &Resources) -> Resources {
        if let Some(scheduling) = &self.gated
            && let Some((_, requests)) =
                scheduling.requests.iter().find(|(name, _)| name == container)
        {
            return requests.beyond(allowed);
        }
        Resources::default()
    }

    /// The fields of the pod that may still be changed, as a template.
    pub fn as_template(&self) -> Template {
        let spec = self.gated.clone().map(|pod| PodSpec {
            node_selector: pod.node_selector,
            tolerations: pod.tolerations,
            scheduling_gates: pod.gates,
            ..PodSpec::default()
        });
        Template::from_pod(&self.meta, spec.unwrap_or_default())
    }
}

#[derive(Deserialize)]
struct WholePod {
    metadata: Meta,
    spec: WholeSpec,
    #[serde(default)]
    status: PodStatus,
}

/// `nodeName` is kept out of `PodSpec`, which is copied into Workloads.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WholeSpec {
    #[serde(default)]
    node_name: String,
    #[serde(flatten)]
    rest: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

impl From<WholePod> for Pod {
    fn from(WholePod { metadata: mut meta, spec, status }: WholePod) -> Self {
        let unscheduled = Unscheduled::read(&meta, &spec, &status).map(Box::new);
        let disruption = Disruption::read(&meta, &spec, &status).map(Box::new);
        let spec = spec.rest;
        let role = meta.label(keys::RAY_NODE_TYPE).and_then(Role::named).unwrap_or(Role::Submitter);
        let pod_set = match role {
            Role::Worker => Role::worker_set(meta.label(keys::RAY_GROUP).unwrap_or_default()),
            other => other.name().to_owned(),
        };
        // Pods take most of the cache's memory. Only a gated pod needs all its labels and
        // annotations, since only that pod is still to be placed.
        if spec.scheduling_gates.is_empty() {
            meta.labels = meta.labels.only(|key| KEPT_LABELS.contains(&key));
            // The Workload's name tells which burst pays for a pod that has lost our label.
            let lacks_label = meta.label(keys::BURST_UID).is_none();
            meta.annotations = meta.annotations.only(|key| lacks_label && key == keys::WORKLOAD);
        }
        Self {
            meta,
            role,
            pod_set,
            requests: spec.requests(),
            ended: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            ready: Condition::holds(&status.conditions, "Ready"),
            grace_seconds: spec.grace_seconds(),
            gated: Scheduling::if_gated(spec),
            unscheduled,
            disruption,
        }
    }
}

impl Unscheduled {
    fn read(meta: &Meta, spec: &WholeSpec, status: &PodStatus) -> Option<Self> {
        let is_pending = matches!(status.phase.as_str(), "" | "Pending") && !meta.is_terminating();
        if !is_pending || !spec.node_name.is_empty() || !spec.rest.scheduling_gates.is_empty() {
            return None;
        }
        let mut conditions = status.conditions.iter();
        // The condition of a pod whose gate has just been lifted still speaks of the gate.
        let verdict =
            conditions.find(|c| c.kind == "PodScheduled" && c.reason != "SchedulingGated");
        Some(Self {
            since: verdict.and_then(|c| c.last_transition_time).or(meta.creation_timestamp),
            message: verdict.map(|c| c.message.clone()).unwrap_or_default(),
        })
    }
}

impl Disruption {
    fn read(meta: &Meta, spec: &WholeSpec, status: &PodStatus) -> Option<Self> {
        // The condition comes first, and the pod may yet be spared.
        if spec.node_name.is_empty() || !(meta.is_terminating() || status.phase == "Failed") {
            return None;
        }
        let target =
            status.conditions.iter().find(|c| c.kind == "DisruptionTarget" && c.is_true())?;
        Some(Self {
            at: target.last_transition_time?,
            reason: target.reason.clone(),
            node: spec.node_name.clone(),
        })
    }
}

impl Scheduling {
    fn if_gated(spec: PodSpec) -> Option<Box<Self>> {
        if spec.scheduling_gates.is_empty() {
            return None;
        }
        let requests = spec.all_containers().map(|c| (c.name.clone(), c.resources.effective()));
        Some(Box::new(Self {
            requests: requests.collect(),
            node_selector: spec.node_selector,
            tolerations: spec.tolerations,
            gates: spec.scheduling_gates,
        }))
    }
}

/// A submitter or cleanup Job, as the webhook sees it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BatchJob {
    pub metadata: Meta,
    pub spec: BatchJobSpec,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BatchJobSpec {
    pub template: Template,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(spec: Value, status: Value) -> Pod {
        let metadata = json!({"name": "a", "creationTimestamp": "2026-01-01T00:00:00Z"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status}))
            .unwrap()
    }

    #[test]
    fn only_a_pending_pod_with_no_gate_and_no_node_is_unscheduled() {
        let pending = || json!({"phase": "Pending"});
        assert!(pod(json!({}), pending()).is_unscheduled());
        assert!(!pod(json!({"nodeName": "n"}), pending()).is_unscheduled());
        assert!(!pod(json!({"schedulingGates": [{"name": "g"}]}), pending()).is_unscheduled());
        assert!(!pod(json!({}), json!({"phase": "Failed"})).is_unscheduled());
    }

    #[test]
    fn an_unscheduled_pod_keeps_only_what_the_scheduler_said() {
        let told = |reason: &str| {
            let condition = json!({
                "type": "PodScheduled", "status": "False", "reason": reason, "message": "no room",
                "lastTransitionTime": "2026-01-01T00:05:00Z",
            });
            let found = pod(json!({}), json!({"conditions": [condition]})).unscheduled.unwrap();
            format!("{} {}", found.since.unwrap(), found.message)
        };
        assert_eq!(told("Unschedulable"), "2026-01-01T00:05:00Z no room");
        assert_eq!(told("SchedulingGated"), "2026-01-01T00:00:00Z ");
    }
}

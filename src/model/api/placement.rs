//! What a reservation adds to a pod template, and the record that lets us take it out again.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Serialize};

use super::{StringMap, Template, is_default, keys};

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub labels: StringMap,
    pub annotations: StringMap,
    pub node_selector: StringMap,
    pub tolerations: Vec<Toleration>,
    pub gates: Vec<String>,
    /// For how many seconds Ray drains once its pod is given notice.
    pub drain_timeout: Option<i64>,
}

/// The value of the [`STARTED`](super::keys::STARTED) annotation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartRecord {
    pub claim: String,
    /// By PodSet name. A placement holds nothing that the user had written too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub added: BTreeMap<String, Placement>,
    /// The cluster was running before it was ours, and the record is only for the gates on its growth.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unadmitted: bool,
    /// We have lowered the `replicas` of this job's cluster until the job is submitted.
    #[serde(default, rename = "atMinimum", skip_serializing_if = "std::ops::Not::not")]
    pub is_held_at_minimum: bool,
    /// Hashes of the evictions whose workers have notice, and of which the autoscaler has been told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub told_evictions: Vec<String>,
    /// We have put names in `workersToDelete`, and take them out once those pods are gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub named_workers: bool,
}

impl StartRecord {
    /// Makes the PodSet's new pods wait for us. No gate can be added to a pod later, so each pod gets
    /// the topology gate too, which we lift if the pod's flavor has no topology.
    pub fn gate(&mut self, pod_set: &str) -> &mut Placement {
        let added = self.added.entry(pod_set.to_owned()).or_default();
        let gates = [keys::QUOTA_GATE, keys::TOPOLOGY_GATE].map(str::to_owned);
        added.gates = added.gates.drain(..).chain(gates).unique().collect();
        added
    }
}

impl Placement {
    pub fn add_to(&self, template: &mut Template) {
        if !self.labels.is_empty() || !self.annotations.is_empty() {
            let meta = template.meta_mut();
            meta.labels.extend(&self.labels);
            meta.annotations.extend(&self.annotations);
        }
        let spec = &mut template.spec;
        spec.node_selector.extend(&self.node_selector);
        for toleration in &self.tolerations {
            if !spec.tolerations.contains(toleration) {
                spec.tolerations.push(toleration.clone());
            }
        }
        for gate in &self.gates {
            spec.add_gate(gate);
        }
        if let Some(seconds) = self.drain_timeout
            && let Some(ray) = spec.containers.first_mut()
        {
            ray.env.add_drain_timeout(seconds);
        }
    }

    pub fn remove_from(&self, template: &mut Template) {
        if let Some(meta) = &mut template.metadata {
            subtract(&mut meta.labels, &self.labels);
            subtract(&mut meta.annotations, &self.annotations);
        }
        let spec = &mut template.spec;
        subtract(&mut spec.node_selector, &self.node_selector);
        spec.tolerations.retain(|toleration| !self.tolerations.contains(toleration));
        spec.scheduling_gates.retain(|gate| !self.gates.contains(&gate.name));
        if let Some(seconds) = self.drain_timeout
            && let Some(ray) = spec.containers.first_mut()
        {
            ray.env.remove_drain_timeout(seconds);
        }
    }

    /// The part of this placement that `template` does not have already.
    pub fn missing_from(mut self, template: &Template) -> Self {
        subtract(&mut self.labels, &template.meta().labels);
        subtract(&mut self.annotations, &template.meta().annotations);
        subtract(&mut self.node_selector, &template.spec.node_selector);
        self.tolerations.retain(|toleration| !template.spec.tolerations.contains(toleration));
        self.gates.retain(|gate| !template.spec.has_gate(gate));
        if template.spec.has_drain_timeout() {
            self.drain_timeout = None;
        }
        self
    }

    pub fn extend(&mut self, other: &Self) {
        self.labels.extend(&other.labels);
        self.annotations.extend(&other.annotations);
        self.node_selector.extend(&other.node_selector);
        let new = other.tolerations.iter().filter(|new| !self.tolerations.contains(new));
        self.tolerations.extend(new.cloned().collect_vec());
        self.gates.extend(other.gates.clone());
    }

    /// A node label, label or annotation that `template` wants to be something else.
    pub fn conflict_with(&self, template: &Template) -> Option<&str> {
        let meta = template.meta();
        let maps = [
            (&self.node_selector, &template.spec.node_selector),
            (&self.labels, &meta.labels),
            (&self.annotations, &meta.annotations),
        ];
        for (ours, theirs) in maps {
            for (key, value) in ours.iter() {
                if theirs.get(key).is_some_and(|wanted| wanted != value) {
                    return Some(key);
                }
            }
        }
        None
    }
}

fn subtract(from: &mut StringMap, entries: &StringMap) {
    from.retain(|key, value| entries.get(key) != Some(value));
}

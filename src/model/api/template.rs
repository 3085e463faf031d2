//! Pod templates, cut down to what quota, placement and admission checks read.
//!
//! Leaving out `env`, commands and probes keeps Workloads small, and copies no passwords into them.

use std::thread::LocalKey;

use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::env::Env;
use super::shared::{Pooled, ValuePool};
use super::{Meta, Quantity, Resources, Shared, StringMap, is_default};

/// What Kubernetes gives a pod that names no `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Template {
    /// Stays `Some` even when empty, so that a patch never replaces fields that we do not keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMeta>,
    #[serde(default)]
    pub spec: Shared<PodSpec>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct TemplateMeta {
    pub labels: StringMap,
    pub annotations: StringMap,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub init_containers: Vec<Container>,
    #[serde_with(skip_apply)]
    pub containers: Vec<Container>,
    pub resources: Requirements,
    pub overhead: Resources,
    pub resource_claims: Vec<Value>,
    pub node_selector: StringMap,
    pub affinity: Value,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<Value>,
    pub scheduling_gates: Vec<SchedulingGate>,
    pub priority_class_name: String,
    pub runtime_class_name: String,
    pub restart_policy: String,
    pub host_network: bool,
    pub volumes: Vec<Volume>,
    #[serde(skip_serializing)]
    pub termination_grace_period_seconds: Option<i64>,
}

/// A volume's other sources are left out, since only a claim limits where a pod can run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    name: String,
    persistent_volume_claim: Option<Value>,
    ephemeral: Option<Value>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    container_port: i32,
    host_port: Option<i32>,
    #[serde(rename = "hostIP")]
    host_ip: Option<String>,
    protocol: Option<String>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[serde_with(skip_apply)]
    pub name: String,
    pub image: String,
    pub resources: Requirements,
    pub restart_policy: String,
    pub ports: Vec<Port>,
    pub env: Env,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: Resources,
    pub limits: Resources,
    pub claims: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SchedulingGate {
    pub name: String,
}

impl Template {
    pub fn meta(&self) -> &TemplateMeta {
        static NONE: TemplateMeta =
            TemplateMeta { labels: StringMap::new(), annotations: StringMap::new() };
        self.metadata.as_ref().unwrap_or(&NONE)
    }

    pub fn meta_mut(&mut self) -> &mut TemplateMeta {
        self.metadata.get_or_insert_default()
    }

    /// The template that an existing pod amounts to.
    pub fn from_pod(meta: &Meta, spec: PodSpec) -> Self {
        let metadata =
            TemplateMeta { labels: meta.labels.clone(), annotations: meta.annotations.clone() };
        Self { metadata: Some(metadata), spec: spec.into() }
    }
}

impl Pooled for PodSpec {
    fn pool() -> &'static LocalKey<ValuePool<Self>> {
        thread_local!(static POOL: ValuePool<PodSpec> = ValuePool::default());
        &POOL
    }

    fn text(&self) -> impl AsRef<[u8]> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl Requirements {
    /// Requests, with a limit standing in for each missing one.
    pub fn effective(&self) -> Resources {
        let mut requests = self.requests.clone();
        requests.fill_from(&self.limits);
        requests
    }
}

impl PodSpec {
    /// What the scheduler charges for one such pod.
    pub fn requests(&self) -> Resources {
        let mut total = self.requests_without_overhead();
        total.add(&self.overhead);
        total
    }

    pub fn requests_without_overhead(&self) -> Resources {
        let mut total = self.resources.requests.clone();
        total.fill_from(&self.container_requests());
        total.fill_from(&self.resources.limits);
        total
    }

    fn container_requests(&self) -> Resources {
        let mut running = Resources::default();
        let mut startup_peak = Resources::default();
        for init in &self.init_containers {
            let mut alongside = init.resources.effective();
            alongside.add(&running);
            startup_peak.raise_to(&alongside);
            if init.restart_policy == "Always" {
                running = alongside;
            }
        }
        for container in &self.containers {
            running.add(&container.resources.effective());
        }
        running.raise_to(&startup_peak);
        running
    }

    /// Keeps only the volumes and ports that a node must be able to provide.
    pub fn keep_only_node_needs(&mut self) {
        self.volumes.retain(|volume| {
            volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
        });
        for container in self.init_containers.iter_mut().chain(&mut self.containers) {
            container.ports.retain(|port| self.host_network || port.host_port > Some(0));
        }
        self.forget_env();
    }

    /// No Workload may get what we keep of an `env`, which is not a valid one.
    pub fn forget_env(&mut self) {
        for container in self.init_containers.iter_mut().chain(&mut self.containers) {
            container.env = Env::default();
        }
    }

    pub fn has_env(&self) -> bool {
        self.all_containers().any(|container| !is_default(&container.env))
    }

    /// Whether Ray's container, which is the first, is told for how long to drain.
    pub fn has_drain_timeout(&self) -> bool {
        self.containers.first().is_some_and(|ray| ray.env.has_drain_timeout())
    }

    pub fn grace_seconds(&self) -> i64 {
        self.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// The first resource that anything in the pod asks a negative amount of.
    pub fn negative_resource(&self) -> Option<&str> {
        let requirements = self.all_containers().map(|c| &c.resources).chain([&self.resources]);
        let mut amounts = requirements.flat_map(|r| r.requests.iter().chain(r.limits.iter()));
        amounts.find(|(_, amount)| *amount < Quantity::ZERO).map(|(name, _)| name)
    }

    pub fn has_gate(&self, name: &str) -> bool {
        self.scheduling_gates.iter().any(|gate| gate.name == name)
    }

    pub fn add_gate(&mut self, name: &str) {
        if !self.has_gate(name) {
            self.scheduling_gates.push(SchedulingGate { name: name.to_owned() });
        }
    }

    pub fn remove_gates(&mut self, names: &[&str]) {
        self.scheduling_gates.retain(|gate| !names.contains(&gate.name.as_str()));
    }
}

//! Whether what a Ray object asks for still fits what was reserved for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::head_template;
use crate::model::api::{
    PodSet, Quantity, Ray, Requirements, Role, Template, TopologyRequest, Workload, keys,
    short_hash,
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Growth {
    #[error("{set} grows from {from} to {to} pods")]
    Count { set: String, from: u32, to: u32 },
    #[error("the worker group {0} is new")]
    Group(String),
    #[error("{set} pods {how}")]
    Pod { set: String, how: String },
}

impl Growth {
    pub fn set(&self) -> &str {
        match self {
            Self::Count { set, .. } | Self::Group(set) | Self::Pod { set, .. } => set,
        }
    }
}

/// Every way in which `wanted` needs more than `reserved` provides.
pub fn growth(reserved: &[PodSet], wanted: &[PodSet]) -> Vec<Growth> {
    let mut found = Vec::new();
    for set in wanted {
        let name = &set.name;
        let Some(old) = reserved.iter().find(|old| old.name == *name && old.role() == set.role())
        else {
            if set.role() != Role::Worker {
                found.push(Growth::Pod { set: name.clone(), how: "are new".to_owned() });
            } else if set.count > 0 {
                found.push(Growth::Group(name.clone()));
            }
            continue;
        };
        if let Some(how) = pod_change(old, set) {
            found.push(Growth::Pod { set: name.clone(), how });
        }
        if set.count > old.count {
            found.push(Growth::Count { set: name.clone(), from: old.count, to: set.count });
        }
    }
    found
}

fn pod_change(old: &PodSet, new: &PodSet) -> Option<String> {
    let before = &old.template.spec;
    let after = &new.template.spec;
    let more = after.requests().beyond(&before.requests());
    if !more.is_empty() {
        return Some(format!("each need {} more", more.for_people()));
    }
    let topology = |set: &PodSet| set.topology_request.as_ref().map(TopologyRequest::unranked);
    let what = if before.node_selector != after.node_selector {
        "node selector"
    } else if before.runtime_class_name != after.runtime_class_name {
        "runtime class"
    } else if before.resource_claims != after.resource_claims {
        "set of resource claims"
    } else if old.count > 0 && new.count > 0 && topology(old) != topology(new) {
        "topology"
    } else {
        return None;
    };
    Some(format!("need a different {what}"))
}

/// Each PodSet's count, and a hash of what its user asked for. No setting affects the hash.
///
/// The fingerprint tells a user's edit from an upgrade of rayquota or a changed setting, which must
/// never restart a cluster.
/// Workloads store the fingerprint. If the way to compute it changes, their PodSets are compared
/// instead.
#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Fingerprint(BTreeMap<String, (u32, String)>);

impl Fingerprint {
    pub fn new(ray: &Ray) -> Self {
        let Some(cluster) = ray.cluster() else { return Self::default() };
        let collector =
            cluster.history_server_options.as_ref().and_then(|h| h.collector_options.as_ref());
        let shared = json!([
            cluster.tls_options.as_ref().is_some_and(|tls| tls.enabled),
            collector.map(|options| options.resources.as_deref().map(amounts)),
        ]);
        let autoscales = cluster.enable_in_tree_autoscaling;
        let autoscaler = match &cluster.autoscaler_options {
            Some(options) if autoscales => options.resources.as_deref().map(amounts),
            _ => None,
        };
        let head = shape(&head_template(ray, cluster), &json!([shared, autoscales, autoscaler]));
        let workers = (cluster.worker_group_specs.iter())
            .map(|group| (group.pod_set(), (group.pod_count(), shape(&group.template, &shared))));
        Self(workers.chain([(Role::Head.name().to_owned(), (1, head))]).collect())
    }

    pub fn on(workload: &Workload) -> Option<Self> {
        serde_json::from_str(workload.meta.annotation(keys::FINGERPRINT)?).ok()
    }

    pub fn count(&self, set: &str) -> Option<u32> {
        self.0.get(set).map(|(count, _)| *count)
    }

    pub fn has_same_pods(&self, other: &Self, set: &str) -> bool {
        self.0.get(set).map(|(_, shape)| shape) == other.0.get(set).map(|(_, shape)| shape)
    }
}

fn shape(template: &Template, extras: &Value) -> String {
    let spec = &template.spec;
    let containers: Vec<Value> =
        spec.all_containers().map(|c| json!([c.restart_policy, amounts(&c.resources)])).collect();
    let facts = json!([
        spec.init_containers.len(),
        containers,
        amounts(&spec.resources),
        spec.node_selector,
        spec.runtime_class_name,
        extras,
    ]);
    short_hash(&facts.to_string(), 10)
}

/// The requests in decimal, since KubeRay's own updates change how a quantity is spelled.
fn amounts(requirements: &Requirements) -> Value {
    json!(requirements.effective().map(Quantity::in_decimal))
}

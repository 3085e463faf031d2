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
    let grown = |set: &PodSet| {
        let name = || set.name.clone();
        match reserved.iter().find(|old| old.name == set.name && old.role() == set.role()) {
            Some(old) => [
                pod_change(old, set).map(|how| Growth::Pod { set: name(), how }),
                (set.count > old.count).then(|| Growth::Count {
                    set: name(),
                    from: old.count,
                    to: set.count,
                }),
            ],
            None if set.role() == Role::Worker => {
                [(set.count > 0).then(|| Growth::Group(name())), None]
            }
            None => [Some(Growth::Pod { set: name(), how: "are new".to_owned() }), None],
        }
    };
    wanted.iter().flat_map(grown).flatten().collect()
}

fn pod_change(old: &PodSet, new: &PodSet) -> Option<String> {
    let (before, after) = (&old.template.spec, &new.template.spec);
    let more = after.requests().beyond(&before.requests());
    if !more.is_empty() {
        return Some(format!("each need {more} more"));
    }
    let topology = |set: &PodSet| set.topology_request.as_ref().map(TopologyRequest::unranked);
    let changes = [
        ("node selector", before.node_selector != after.node_selector),
        ("runtime class", before.runtime_class_name != after.runtime_class_name),
        ("set of resource claims", before.resource_claims != after.resource_claims),
        ("topology", old.count > 0 && new.count > 0 && topology(old) != topology(new)),
    ];
    let (what, _) = changes.into_iter().find(|(_, changed)| *changed)?;
    Some(format!("need a different {what}"))
}

/// What the user asked for, by PodSet, free of our arithmetic and of any configuration.
///
/// It tells an edit from an upgrade or a changed setting, which must never restart a cluster.
/// It is stored on Workloads: a new way to compute it only costs a comparison of PodSets.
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
        let autoscaler = cluster.enable_in_tree_autoscaling.then(|| {
            cluster
                .autoscaler_options
                .as_ref()
                .and_then(|options| options.resources.as_deref().map(amounts))
        });
        let head =
            shape(&head_template(ray, cluster), &json!([shared, autoscaler.is_some(), autoscaler]));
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

/// Requests in one spelling, since KubeRay's own updates respell them.
fn amounts(requirements: &Requirements) -> Value {
    json!(requirements.effective().map(Quantity::in_decimal))
}

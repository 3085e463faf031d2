//! Queues, flavors, and the other objects that an admin sets up.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Taint, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::json::decode_field;
use super::{
    ByFlavor, DecodeError, Kind, Limits, Meta, Quantity, Resources, StringMap, decode, items, keys,
};

/// What we keep of an object that changes seldom and belongs to no Ray object.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Namespace {
        uid: String,
        labels: StringMap,
        terminating: bool,
    },
    LimitRange(Box<Limits>),
    LocalQueue(LocalQueue),
    /// Only the spec is kept here, since the status changes with each admission.
    ClusterQueue(Box<ClusterQueueSpec>),
    Cohort(Cohort),
    Flavor(Flavor),
    Priority {
        value: i32,
        global_default: bool,
    },
    /// An AdmissionCheck's controller.
    CheckedBy(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueue {
    pub cluster_queue: String,
    pub stop_policy: StopPolicy,
    #[serde(skip)]
    pub uid: String,
    /// The text of the idle-timeout annotation, which may not be a valid duration.
    #[serde(skip)]
    pub idle_timeout: Option<String>,
    /// The text of the eviction-notice annotation, likewise.
    #[serde(skip)]
    pub eviction_notice: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cohort {
    pub parent_name: String,
    pub resource_groups: Vec<ResourceGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Flavor {
    pub node_labels: StringMap,
    pub node_taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
    pub topology_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ClusterQueue {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    pub spec: ClusterQueueSpec,
    #[serde(default)]
    pub status: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueueSpec {
    pub resource_groups: Vec<ResourceGroup>,
    pub namespace_selector: Option<LabelSelector>,
    pub queueing_strategy: String,
    pub stop_policy: StopPolicy,
    pub preemption: Preemption,
    flavor_fungibility: Value,
    /// In v1beta1 this field is called `cohort`.
    #[serde(alias = "cohort")]
    pub cohort_name: String,
    pub admission_checks_strategy: Option<Value>,
    pub fair_sharing: Option<Value>,
    pub admission_scope: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preemption {
    pub within_cluster_queue: String,
    pub reclaim_within_cohort: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    pub covered_resources: Vec<String>,
    pub flavors: Vec<FlavorQuota>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct FlavorQuota {
    pub name: String,
    resources: Vec<ResourceQuota>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    name: String,
    pub nominal_quota: Quantity,
    pub borrowing_limit: Option<Quantity>,
    pub lending_limit: Option<Quantity>,
}

impl ClusterQueue {
    /// Whether the queue admits from a namespace. With no `namespaceSelector`, it admits from none.
    pub fn selects(&self, namespace_labels: &BTreeMap<String, String>) -> bool {
        let selector = self.spec.namespace_selector.clone().map(Selector::try_from);
        matches!(selector, Some(Ok(selector)) if selector.matches(namespace_labels))
    }

    pub fn preempts_lower_priority(&self) -> bool {
        self.spec.preemption.within_cluster_queue.starts_with("Lower")
    }

    pub fn reclaims_what_it_lends(&self) -> bool {
        !matches!(self.spec.preemption.reclaim_within_cohort.as_str(), "" | "Never")
    }

    pub fn is_strict_fifo(&self) -> bool {
        self.spec.is_strict_fifo()
    }

    pub fn shares_admission_fairly(&self) -> bool {
        let mode = self.spec.admission_scope.as_ref().map(|scope| &scope["admissionMode"]);
        mode.is_some_and(|mode| mode == "UsageBasedAdmissionFairSharing")
    }

    /// Whether Kueue tries the queue's later flavors before it borrows an earlier one.
    pub fn avoids_borrowing(&self) -> bool {
        self.spec.flavor_fungibility["whenCanBorrow"] == "TryNextFlavor"
    }

    pub fn nominal(&self) -> ByFlavor {
        self.spec.resource_groups.iter().map(ResourceGroup::nominal).sum()
    }

    pub fn covers(&self, resource: &str) -> bool {
        self.spec.resource_groups.iter().any(|group| group.covers(resource))
    }

    /// The amounts in `status.flavorsReservation`.
    pub fn reported_reservation(&self) -> ByFlavor {
        let amounts = items(&self.status["flavorsReservation"]).flat_map(|flavor| {
            items(&flavor["resources"]).filter_map(|each| {
                let total = Quantity::deserialize(&each["total"]).ok()?;
                Some((flavor["name"].as_str()?, each["name"].as_str()?, total))
            })
        });
        amounts.collect()
    }
}

impl Preemption {
    /// Whether a Workload may preempt a newer one of the same priority.
    pub fn goes_by_age(&self) -> bool {
        self.within_cluster_queue == "LowerOrNewerEqualPriority"
    }

    pub fn is_enabled(&self) -> bool {
        let policies = [&self.within_cluster_queue, &self.reclaim_within_cohort];
        policies.iter().any(|policy| !matches!(policy.as_str(), "" | "Never"))
    }
}

impl ClusterQueueSpec {
    pub fn is_strict_fifo(&self) -> bool {
        self.queueing_strategy == "StrictFIFO"
    }

    pub fn admission_checks(&self) -> impl Iterator<Item = &str> {
        let strategy = self.admission_checks_strategy.iter();
        let checks = strategy.flat_map(|strategy| items(&strategy["admissionChecks"]));
        checks.filter_map(|check| check["name"].as_str())
    }

    pub fn flavor_names(&self) -> impl Iterator<Item = &str> {
        let quotas = self.resource_groups.iter().flat_map(|group| &group.flavors);
        quotas.map(|quota| quota.name.as_str())
    }
}

impl ResourceGroup {
    pub fn covers(&self, resource: &str) -> bool {
        self.covered_resources.iter().any(|name| name == resource)
    }

    pub fn quota(&self, flavor: &str, resource: &str) -> Option<&ResourceQuota> {
        let flavor = self.flavors.iter().find(|quota| quota.name == flavor)?;
        flavor.resources.iter().find(|quota| quota.name == resource)
    }

    pub fn nominal(&self) -> ByFlavor {
        let mut all = ByFlavor::default();
        self.flavors.iter().for_each(|flavor| all.add_to(&flavor.name, &flavor.nominal()));
        all
    }
}

impl FlavorQuota {
    pub fn nominal(&self) -> Resources {
        self.resources.iter().map(|quota| (quota.name.as_str(), quota.nominal_quota)).collect()
    }
}

impl Setting {
    pub fn decode(kind: Kind, json: &str) -> Result<(Meta, Self), DecodeError> {
        let whole: Value = decode(json)?;
        let meta: Meta = decode_field(&whole["metadata"])?;
        let spec = &whole["spec"];
        let setting = match kind {
            Kind::Namespace => Self::Namespace {
                uid: meta.uid.clone(),
                labels: meta.labels.clone(),
                terminating: meta.is_terminating(),
            },
            Kind::LimitRange => Self::LimitRange(Limits::from_spec(spec)?.into()),
            Kind::LocalQueue => Self::LocalQueue(LocalQueue {
                uid: meta.uid.clone(),
                idle_timeout: meta.annotation(keys::IDLE_TIMEOUT).map(str::to_owned),
                eviction_notice: meta.annotation(keys::EVICTION_NOTICE).map(str::to_owned),
                ..decode_field(spec)?
            }),
            Kind::Cohort => Self::Cohort(decode_field(spec)?),
            Kind::ResourceFlavor => Self::Flavor(decode_field(spec)?),
            Kind::AdmissionCheck => Self::CheckedBy(decode_field(&spec["controllerName"])?),
            _ => Self::Priority {
                value: decode_field(&whole["value"])?,
                global_default: whole["globalDefault"] == true,
            },
        };
        Ok((meta, setting))
    }
}

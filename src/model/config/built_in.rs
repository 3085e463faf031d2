//! Kueue's built-in Ray integration, which takes some objects while rayquota takes the others.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use crate::model::api::{Kind, items};

/// The default is that the integration is off.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BuiltIn {
    /// The kinds that it is on for.
    pub kinds: Vec<Kind>,
    /// Kueue's `managedJobsNamespaceSelector`.
    pub namespaces: Selector,
    /// Kueue's `manageJobsWithoutQueueName`.
    pub takes_jobs_without_label: bool,
}

impl BuiltIn {
    /// In a trial, all that lacks our label is left to the integration, whatever Kueue's settings are.
    pub fn in_trial() -> Self {
        Self { kinds: Kind::RAY.into(), ..Self::default() }
    }

    /// What Kueue's configuration file says. Kueue follows that only from its next start.
    pub fn configured(file: &Value) -> Self {
        let mut kinds = Vec::from(Kind::RAY);
        kinds.retain(|kind| {
            let name = Self::framework(*kind);
            items(&file["integrations"]["frameworks"]).any(|listed| *listed == name)
        });
        let selector = LabelSelector::deserialize(&file["managedJobsNamespaceSelector"]);
        Self {
            kinds,
            namespaces: selector.unwrap_or_default().try_into().unwrap_or_default(),
            takes_jobs_without_label: file["manageJobsWithoutQueueName"] == true,
        }
    }

    /// The kind's name in Kueue's `integrations.frameworks`.
    pub fn framework(kind: Kind) -> String {
        format!("ray.io/{}", kind.name().to_lowercase())
    }

    pub fn is_on_for(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind)
    }

    pub fn selects(&self, namespace_labels: &BTreeMap<String, String>) -> bool {
        self.namespaces.matches(namespace_labels)
    }
}

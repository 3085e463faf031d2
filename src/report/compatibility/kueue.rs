//! Kueue's configuration, and where it disagrees with ours.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Expression, Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Difference;
use crate::model::api::{DecodeError, Kind, decode, keys};
use crate::model::catalog::Catalog;
use crate::model::config::{BuiltIn, Config, QuotaRules};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub struct KueueConfig {
    /// The Ray kinds whose built-in integration is on.
    pub built_in: Vec<Kind>,
    /// Our configuration, if it took over the keys that it shares with Kueue's and changed no other.
    pub shared: Config,
    pub quota_rules: QuotaRules,
    file: File,
}

/// Other code reads the fields with an underscore. They are here so that a malformed one is an error.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    manage_jobs_without_queue_name: bool,
    managed_jobs_namespace_selector: Option<Value>,
    integrations: Integrations,
    multi_kueue: MultiKueue,
    #[serde(rename = "featureGates")]
    _feature_gates: BTreeMap<String, bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Integrations {
    #[serde(rename = "frameworks")]
    _frameworks: Vec<String>,
    external_frameworks: Vec<String>,
    label_keys_to_copy: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MultiKueue {
    external_frameworks: Vec<Adapter>,
}

#[derive(Deserialize)]
struct Adapter {
    name: String,
}

fn external_name(kind: Kind) -> String {
    format!("{}.v1.ray.io", kind.name())
}

impl KueueConfig {
    /// `namespace` is the one that Kueue runs in.
    pub fn new(whole: &Value, namespace: &str) -> Result<Self, DecodeError> {
        let file: File = decode(&whole.to_string())?;
        let outside =
            json!({"key": NAME_LABEL, "operator": "NotIn", "values": ["kube-system", namespace]});
        let by_default = json!({"matchExpressions": [outside]});
        let shared = json!({
            "manageJobsWithoutQueueName": file.manage_jobs_without_queue_name,
            "managedJobsNamespaceSelector": file.managed_jobs_namespace_selector.as_ref().unwrap_or(&by_default),
            "labelKeysToCopy": file.integrations.label_keys_to_copy,
        });
        Ok(Self {
            built_in: BuiltIn::configured(whole).kinds,
            shared: decode(&shared.to_string())?,
            quota_rules: QuotaRules::new(whole)?,
            file,
        })
    }

    pub fn selects(&self, namespace: &str, catalog: &Catalog) -> bool {
        self.shared.managed_jobs_namespace_selector.matches(&catalog.namespace_labels(namespace))
    }

    /// `home` is rayquota's own namespace. A manager is a cluster that has a MultiKueue AdmissionCheck.
    pub fn faults(&self, ours: &Config, home: &str, is_manager: bool) -> Vec<String> {
        let mut faults;
        if ours.trial {
            faults = self.faults_of_a_trial();
        } else {
            faults = self.faults_of_a_full_installation(is_manager);
            faults.extend(self.scope_differences(ours, home).into_iter().map(|found| found.fault));
        }
        faults.extend(self.label_difference(ours).map(|found| found.fault));
        faults
    }

    fn faults_of_a_trial(&self) -> Vec<String> {
        let off = Kind::RAY.into_iter().filter(|kind| !self.built_in.contains(kind));
        let fault = |kind: Kind| {
            format!(
                "the built-in integration {} is off, so in a trial nothing queues a {} with Kueue's label; add it to integrations.frameworks and restart Kueue, or set trial: false",
                BuiltIn::framework(kind),
                kind.name()
            )
        };
        off.map(fault).collect()
    }

    fn faults_of_a_full_installation(&self, is_manager: bool) -> Vec<String> {
        let mut faults = Vec::new();
        for kind in Kind::RAY {
            let name = external_name(kind);
            let is_external = self.file.integrations.external_frameworks.contains(&name);
            if self.built_in.contains(&kind) {
                faults.push(format!(
                    "the built-in integration {} is on, and meanwhile rayquota stands back from each {} without its label; remove it from integrations.frameworks, add {name} to integrations.externalFrameworks, and restart Kueue",
                    BuiltIn::framework(kind),
                    kind.name()
                ));
            } else if !is_external {
                faults.push(format!(
                    "Kueue may queue the Jobs and pods of a {} twice; add {name} to integrations.externalFrameworks",
                    kind.name()
                ));
            }
            let mut adapters = self.file.multi_kueue.external_frameworks.iter();
            if is_manager && adapters.all(|adapter| adapter.name != name) {
                faults.push(format!("MultiKueue rejects what it has no adapter for; add `name: {name}` to multiKueue.externalFrameworks, and restart Kueue"));
            }
        }
        faults
    }

    /// The differences in which objects are managed. A trial goes by its label alone, and ignores them.
    pub fn scope_differences(&self, ours: &Config, home: &str) -> Vec<Difference> {
        let theirs = &self.shared;
        let mut found = Vec::new();
        if ours.manage_jobs_without_queue_name != theirs.manage_jobs_without_queue_name {
            let value = theirs.manage_jobs_without_queue_name.into();
            found.push(difference("manageJobsWithoutQueueName", value));
        }
        let scope = |config: &Config| Scope::new(&config.managed_jobs_namespace_selector, home);
        if let Some(selector) = &self.file.managed_jobs_namespace_selector
            && !scope(ours).is_same(&scope(theirs))
        {
            let mut selector = selector.clone();
            if let Some(Value::Array(expressions)) = selector.get_mut("matchExpressions") {
                expressions.retain(|one| {
                    one["key"] != keys::OWN_QUEUE || one["operator"] != "DoesNotExist"
                });
            }
            found.push(difference("managedJobsNamespaceSelector", selector));
        }
        found
    }

    pub fn label_difference(&self, ours: &Config) -> Option<Difference> {
        let theirs = &self.shared.label_keys_to_copy;
        if ours.label_keys_to_copy == *theirs {
            return None;
        }
        Some(difference("labelKeysToCopy", json!(theirs)))
    }
}

fn difference(key: &'static str, value: Value) -> Difference {
    let fault = format!("Kueue has {key}: {value}; set the same in rayquota's configuration");
    Difference { key, value, fault }
}

/// A namespace selector, without the parts in which ours and Kueue's are meant to differ.
struct Scope {
    left_out: BTreeSet<String>,
    others: Vec<Expression>,
}

impl Scope {
    fn new(selector: &Selector, home: &str) -> Self {
        let mut scope = Self { left_out: BTreeSet::new(), others: Vec::new() };
        for expression in selector.clone() {
            match expression {
                Expression::NotIn(key, names) if key == NAME_LABEL => scope.left_out.extend(names),
                // By this, Kueue leaves whole namespaces to us.
                Expression::DoesNotExist(key) if key == keys::OWN_QUEUE => {}
                other => scope.others.push(other),
            }
        }
        // The webhook does not see rayquota's own namespace.
        scope.left_out.remove(home);
        scope
    }

    fn is_same(&self, other: &Self) -> bool {
        self.left_out == other.left_out
            && self.others.iter().all(|expression| other.others.contains(expression))
            && other.others.iter().all(|expression| self.others.contains(expression))
    }
}

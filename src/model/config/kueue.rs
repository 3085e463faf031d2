//! The settings of Kueue's own that we follow too.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use super::Program;
use crate::model::api::{DecodeError, Quantity, Resources, decode};
use crate::model::input;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KueueSettings {
    /// A new object with no priority class gets the WorkloadPriorityClass named `default`.
    pub defaults_priority_class: bool,
    /// How long an object is kept after Kueue has deactivated its Workload.
    pub after_deactivated_by_kueue: Option<SignedDuration>,
    pub shares_fairly: bool,
}

impl KueueSettings {
    /// Reads Kueue's configuration file, and its container's image and `--feature-gates` flags.
    pub fn new(file: &Value, image: &str, gate_flags: &[&str]) -> Self {
        let retention = &file["objectRetentionPolicies"]["workloads"]["afterDeactivatedByKueue"];
        Self {
            defaults_priority_class: Program::new(file, image, gate_flags)
                .defaults_priority_class(),
            after_deactivated_by_kueue: retention.as_str().and_then(|text| text.parse().ok()),
            shares_fairly: QuotaRules::new(file).is_ok_and(|rules| rules.shares_fairly()),
        }
    }
}

/// How Kueue turns what a pod asks for into what its queue is charged.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaRules {
    resources: ResourceRules,
    fair_sharing: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceRules {
    exclude_resource_prefixes: Vec<String>,
    transformations: Vec<Transformation>,
    quota_check_strategy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Transformation {
    input: String,
    strategy: String,
    multiply_by: String,
    outputs: Resources,
}

impl QuotaRules {
    pub fn new(file: &Value) -> Result<Self, DecodeError> {
        decode(&file.to_string())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, input::Error> {
        Ok(Self::new(&input::mapping(bytes)?)?)
    }

    pub fn shares_fairly(&self) -> bool {
        // v1beta1 has `fairSharing.enable`. In v1beta2, having the section turns fair sharing on.
        self.fair_sharing.as_ref().is_some_and(|section| section["enable"] != false)
    }

    /// Whether Kueue ignores a resource that a queue has no quota for, instead of refusing.
    pub fn ignores_undeclared(&self) -> bool {
        self.resources.quota_check_strategy == "IgnoreUndeclared"
    }

    pub fn charge(&self, pod: &Resources) -> Resources {
        let ResourceRules { exclude_resource_prefixes, transformations, .. } = &self.resources;
        let counted =
            pod.only(|name| !exclude_resource_prefixes.iter().any(|start| name.starts_with(start)));
        let amount = |name: &str| counted.iter().find(|each| each.0 == name).map(|each| each.1);
        let mut outputs = Resources::default();
        for rule in transformations {
            let Some(mut input) = amount(&rule.input) else { continue };
            if let Some(factor) = amount(&rule.multiply_by) {
                input = input.scaled_by(factor);
            }
            outputs.add(&rule.outputs.map(|factor| input.scaled_by(factor)));
        }
        // A negative output lowers other outputs, but never the pod's own requests.
        let mut charge = outputs.map(|total| total.max(Quantity::ZERO));
        charge.add(&counted.only(|name| {
            !transformations.iter().any(|rule| rule.input == name && rule.strategy == "Replace")
        }));
        charge
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn resources_are_excluded_and_then_transformed() {
        let transformations = json!([
            {"input": "a.io/gpu", "strategy": "Replace", "outputs": {"a.io/credits": 10}},
            {"input": "a.io/share", "multiplyBy": "a.io/gpu", "outputs": {"a.io/credits": "500m"}},
            {"input": "memory", "outputs": {"cpu": -1}},
            {"input": "ephemeral-storage", "outputs": {"a.io/credits": 1}},
        ]);
        let resources =
            json!({"excludeResourcePrefixes": ["eph"], "transformations": transformations});
        let rules = QuotaRules::new(&json!({"resources": resources})).unwrap();
        let pod =
            json!({"a.io/gpu": 2, "a.io/share": 3, "cpu": 1, "memory": 5, "ephemeral-storage": 7});
        let charge = rules.charge(&serde_json::from_value(pod).unwrap());
        assert_eq!(charge.to_string(), "a.io/credits 23, a.io/share 3, cpu 1, memory 5");
    }

    #[test]
    fn a_flag_beats_the_file_which_beats_the_default_of_the_release() {
        let on = json!({"featureGates": {"WorkloadPriorityClassDefaulting": true}});
        for (file, image, flag, expected) in [
            (&Value::Null, "", "", false),
            (&Value::Null, "host:5000/kueue:v0.19.2", "", false),
            (&Value::Null, "kueue:v0.20.0@sha256:0a", "", true),
            (&Value::Null, "kueue@sha256:0a", "", true),
            (&Value::Null, "kueue:main", "", true),
            (&on, "kueue:v0.19.2", "", true),
            (&on, "kueue:v0.20.0", "A=true, WorkloadPriorityClassDefaulting=false", false),
        ] {
            let settings = KueueSettings::new(file, image, &[flag]);
            assert_eq!(settings.defaults_priority_class, expected, "{file} {image} {flag}");
        }
    }
}

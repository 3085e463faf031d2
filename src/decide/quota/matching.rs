//! Whether a pod can run on a flavor's nodes.

use k8s_openapi::api::core::v1::{Taint, Toleration};
use serde_json::Value;

use crate::model::api::{Flavor, PodSpec, items};

/// Why the pod cannot run on the flavor's nodes, or `None` if the pod can.
pub fn mismatch(pod: &PodSpec, flavor: &Flavor) -> Option<String> {
    for taint in flavor.node_taints.iter().filter(|taint| taint.effect != "PreferNoSchedule") {
        let mut tolerations = pod.tolerations.iter().chain(&flavor.tolerations);
        if !tolerations.any(|toleration| tolerates(toleration, taint)) {
            return Some(format!("its taint {} is not tolerated", taint.key));
        }
    }
    if !meets_node_selector(pod, flavor) || !meets_affinity(pod, flavor) {
        return Some("it does not match the node selector or affinity".to_owned());
    }
    None
}

/// As in Kueue, only the node labels that the flavor sets count, here and for affinity.
fn meets_node_selector(pod: &PodSpec, flavor: &Flavor) -> bool {
    let mut wanted = pod.node_selector.iter();
    wanted.all(|(key, value)| flavor.node_labels.get(key).is_none_or(|label| label == value))
}

fn meets_affinity(pod: &PodSpec, flavor: &Flavor) -> bool {
    let required = &pod.affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let Some(terms) = required["nodeSelectorTerms"].as_array() else { return true };
    terms.is_empty()
        || terms.iter().any(|term| items(&term["matchExpressions"]).all(|rule| meets(flavor, rule)))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let matches = |ours: &Option<String>, theirs: &str| {
        ours.as_deref().is_none_or(|ours| ours.is_empty() || ours == theirs)
    };
    let value = |value: &Option<String>| value.clone().unwrap_or_default();
    matches(&toleration.effect, &taint.effect)
        && matches(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists")
            || value(&toleration.value) == value(&taint.value))
}

fn meets(flavor: &Flavor, rule: &Value) -> bool {
    let Some(label) = rule["key"].as_str().and_then(|key| flavor.node_labels.text(key)) else {
        return true;
    };
    let is_listed = items(&rule["values"]).any(|value| value == label);
    let bound = rule["values"][0].as_str().and_then(|bound| bound.parse().ok());
    let numbers = label.parse::<i64>().ok().zip(bound);
    match rule["operator"].as_str() {
        Some("In") => is_listed,
        Some("NotIn") => !is_listed,
        Some("Exists") => true,
        Some("Gt") => numbers.is_some_and(|(label, bound)| label > bound),
        Some("Lt") => numbers.is_some_and(|(label, bound)| label < bound),
        _ => false,
    }
}

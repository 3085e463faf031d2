//! Whether a pod can run on a flavor's nodes.

use k8s_openapi::api::core::v1::{Taint, Toleration};
use serde_json::Value;

use crate::model::api::{Flavor, PodSpec, items};

/// Why it cannot, if it cannot. As in Kueue, only the node labels that the flavor sets count.
pub fn mismatch(pod: &PodSpec, flavor: &Flavor) -> Option<String> {
    let tolerations = || pod.tolerations.iter().chain(&flavor.tolerations);
    let mut taints = flavor.node_taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    if let Some(taint) =
        taints.find(|taint| !tolerations().any(|toleration| tolerates(toleration, taint)))
    {
        return Some(format!("its taint {} is not tolerated", taint.key));
    }
    let agrees = |(key, value)| flavor.node_labels.get(key).is_none_or(|label| label == value);
    let required = &pod.affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = required["nodeSelectorTerms"].as_array().filter(|terms| !terms.is_empty());
    let meets_term =
        |term: &Value| items(&term["matchExpressions"]).all(|rule| meets(flavor, rule));
    let matches = pod.node_selector.iter().all(agrees)
        && terms.is_none_or(|terms| terms.iter().any(meets_term));
    (!matches).then(|| "it does not match the node selector or affinity".to_owned())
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

//! The reasons for which every release of KubeRay rejects a Ray object.
//!
//! Checks that depend on KubeRay's release or feature gates are left to KubeRay; see
//! [`crate::decide::lifecycle::rejected`].

pub mod slips;
#[cfg(test)]
mod tests;

use serde_json::Value;

use crate::model::api::names::{is_dns_label, is_label_key, is_label_value};
use crate::model::api::{Kind, items, keys};

/// What the API server adds to `generateName`.
const GENERATED_SUFFIX: &str = "xxxxx";

pub fn cluster_spec(kind: Kind, object: &Value) -> &Value {
    match kind {
        Kind::RayJob => &object["spec"]["rayClusterSpec"],
        Kind::RayService => &object["spec"]["rayClusterConfig"],
        _ => &object["spec"],
    }
}

/// KubeRay's objections to a whole Ray object. Each gives the cause and the fix.
pub fn objections(kind: Kind, object: &Value) -> Vec<String> {
    let mut found = Objections::default();
    let meta = &object["metadata"];
    let cluster = cluster_spec(kind, object);
    found.check_name(kind, meta);
    found.check_group("the head", &cluster["headGroupSpec"]);
    for group in items(&cluster["workerGroupSpecs"]) {
        let name = format!("the worker group {:?}", text(&group["groupName"]));
        found.check_group(&name, group);
        found.check_replicas(&name, group);
        if group["suspend"] == true && cluster["enableInTreeAutoscaling"] == true {
            found.add(format!(
                "{name} cannot be suspended in a cluster that autoscales; set its maxReplicas to 0"
            ));
        }
    }
    found.check_redis(cluster, &meta["annotations"]);
    if kind != Kind::RayCluster && cluster["upgradeStrategy"]["type"].is_string() {
        found
            .add("the cluster of a RayJob or RayService cannot have an upgradeStrategy; remove it");
    }
    match kind {
        Kind::RayJob => found.check_job(&object["spec"]),
        Kind::RayService => found.check_service(&object["spec"]),
        _ => {}
    }
    found.0
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_negative(value: &Value) -> bool {
    value.as_i64().is_some_and(i64::is_negative)
}

#[derive(Default)]
struct Objections(Vec<String>);

impl Objections {
    fn add(&mut self, objection: impl Into<String>) {
        self.0.push(objection.into());
    }

    fn check_name(&mut self, kind: Kind, meta: &Value) {
        let name = match text(&meta["name"]) {
            "" => format!("{}{GENERATED_SUFFIX}", text(&meta["generateName"])),
            name => name.to_owned(),
        };
        let longest = if kind == Kind::RayCluster { 53 } else { 47 };
        if name.len() > longest {
            self.add(format!("its name has {} characters; use at most {longest}", name.len()));
        } else if !is_dns_label(&name)
            || !name.starts_with(|first: char| first.is_ascii_lowercase())
        {
            self.add("its name must begin with a letter, and have only lowercase letters, digits and dashes");
        }
    }

    fn check_group(&mut self, name: &str, group: &Value) {
        let parameters = &group["rayStartParams"];
        let resource_parameters = ["num-cpus", "num-gpus", "memory", "resources"];
        if group["resources"].as_object().is_some_and(|resources| !resources.is_empty())
            && resource_parameters.iter().any(|key| !text(&parameters[key]).is_empty())
        {
            self.add(format!(
                "{name} has Ray resources in both `resources` and rayStartParams; keep one"
            ));
        }
        if !parameters["labels"].is_null() {
            self.add(format!(
                "{name} has `labels` in its rayStartParams; move them to its own `labels`"
            ));
        }
        for (key, value) in group["labels"].as_object().into_iter().flatten() {
            if !is_label_key(key) || !(text(value).is_empty() || is_label_value(text(value))) {
                self.add(format!(
                    "the label {key:?} of {name} must follow Kubernetes' rules for labels"
                ));
            }
        }
    }

    fn check_replicas(&mut self, name: &str, group: &Value) {
        for field in ["replicas", "minReplicas", "maxReplicas"] {
            if is_negative(&group[field]) {
                self.add(format!("{name} has negative {field}; make it 0 or more"));
            }
        }
        if let Some(min) = group["minReplicas"].as_i64()
            && let Some(max) = group["maxReplicas"].as_i64()
            && min > max
        {
            self.add(format!("{name} has minReplicas above its maxReplicas; change one of them"));
        }
    }

    fn check_redis(&mut self, cluster: &Value, annotations: &Value) {
        let head = &cluster["headGroupSpec"];
        let has_variable = |name: &str| {
            items(&head["template"]["spec"]["containers"][0]["env"])
                .any(|each| each["name"] == name)
        };
        let has_parameter = |name: &str| !text(&head["rayStartParams"][name]).is_empty();
        let has_annotation = |name: &str| !text(&annotations[name]).is_empty();
        let has_options = cluster["gcsFaultToleranceOptions"].is_object();
        let is_annotated =
            text(&annotations[keys::RAY_FAULT_TOLERANT]).eq_ignore_ascii_case("true");

        let older_settings = [
            (keys::RAY_FAULT_TOLERANT, has_options && has_annotation(keys::RAY_FAULT_TOLERANT)),
            (
                keys::RAY_STORAGE_NAMESPACE,
                has_options && has_annotation(keys::RAY_STORAGE_NAMESPACE),
            ),
            ("redis-password", has_options && has_parameter("redis-password")),
            ("REDIS_PASSWORD", has_options && has_variable("REDIS_PASSWORD")),
            (
                "RAY_REDIS_ADDRESS",
                (has_options || !is_annotated) && has_variable("RAY_REDIS_ADDRESS"),
            ),
            ("redis-username", has_parameter("redis-username")),
            ("REDIS_USERNAME", has_variable("REDIS_USERNAME")),
        ];
        for (setting, is_rejected) in older_settings {
            if is_rejected {
                self.add(format!("it sets {setting}; use gcsFaultToleranceOptions alone"));
            }
        }
    }

    fn check_job(&mut self, spec: &Value) {
        for field in ["ttlSecondsAfterFinished", "backoffLimit"] {
            if is_negative(&spec[field]) {
                self.add(format!("its {field} is negative; make it 0 or more"));
            }
        }
        for field in ["activeDeadlineSeconds", "preRunningDeadlineSeconds"] {
            if spec[field].as_i64().is_some_and(|seconds| seconds <= 0) {
                self.add(format!("its {field} must be positive; raise it, or remove it"));
            }
        }
    }

    fn check_service(&mut self, spec: &Value) {
        let head_service = &spec["rayClusterConfig"]["headGroupSpec"]["headService"];
        if !text(&head_service["metadata"]["name"]).is_empty() {
            self.add("it sets headService.metadata.name, and its clusters cannot share one Service; remove that name");
        }
        if is_negative(&spec["rayClusterDeletionDelaySeconds"]) {
            self.add("its rayClusterDeletionDelaySeconds is negative; make it 0 or more");
        }
    }
}

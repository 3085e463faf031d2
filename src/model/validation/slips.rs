//! Keys that look like slips for those that we count.
//!
//! A file has not been through the API server, which would refuse them. Any other unknown key may
//! be a field of a newer release, and passes.

use serde_json::Value;

use crate::model::api::Kind;

/// One kind of mapping in a manifest.
struct Shape {
    /// The keys that we read, and that hold nothing further to check.
    values: &'static [&'static str],
    /// The keys that we read, and that hold a mapping of another shape, or a list of them.
    parts: &'static [(&'static str, &'static Shape)],
    /// Keys that we read nearby, and that a wrong indentation would put here.
    strays: &'static [&'static str],
}

const EMPTY: Shape = Shape { values: &[], parts: &[], strays: &[] };

static METADATA: Shape = Shape { values: &["namespace", "labels", "annotations"], ..EMPTY };
static REQUIREMENTS: Shape = Shape {
    values: &["requests", "limits", "claims"],
    strays: &["cpu", "memory", "nvidia.com/gpu"],
    ..EMPTY
};
static CONTAINER: Shape = Shape {
    values: &["restartPolicy"],
    parts: &[("resources", &REQUIREMENTS)],
    strays: &["requests", "limits", "nodeSelector", "tolerations", "initContainers"],
};
static POD: Shape = Shape {
    values: &[
        "overhead",
        "resourceClaims",
        "nodeSelector",
        "affinity",
        "tolerations",
        "priorityClassName",
    ],
    parts: &[
        ("containers", &CONTAINER),
        ("initContainers", &CONTAINER),
        ("resources", &REQUIREMENTS),
    ],
    strays: &["requests", "limits", "replicas"],
};
static TEMPLATE: Shape = Shape {
    parts: &[("metadata", &METADATA), ("spec", &POD)],
    strays: &["containers", "initContainers", "resources", "replicas"],
    ..EMPTY
};
static HEAD: Shape = Shape {
    parts: &[("template", &TEMPLATE)],
    strays: &["spec", "containers", "workerGroupSpecs"],
    ..EMPTY
};
static WORKERS: Shape = Shape {
    values: &["groupName", "replicas", "minReplicas", "maxReplicas", "numOfHosts", "suspend"],
    parts: &[("template", &TEMPLATE)],
    strays: &["spec", "containers"],
};
static CONTAINER_OPTIONS: Shape =
    Shape { parts: &[("resources", &REQUIREMENTS)], strays: &["requests", "limits"], ..EMPTY };
static HISTORY_SERVER: Shape =
    Shape { parts: &[("collectorOptions", &CONTAINER_OPTIONS)], ..EMPTY };
static CLUSTER: Shape = Shape {
    values: &["enableInTreeAutoscaling", "gcsFaultToleranceOptions", "tlsOptions"],
    parts: &[
        ("headGroupSpec", &HEAD),
        ("workerGroupSpecs", &WORKERS),
        ("autoscalerOptions", &CONTAINER_OPTIONS),
        ("historyServerOptions", &HISTORY_SERVER),
    ],
    strays: &["submitterPodTemplate"],
};
const OF_CLUSTER: &[&str] =
    &["headGroupSpec", "workerGroupSpecs", "enableInTreeAutoscaling", "gcsFaultToleranceOptions"];
static JOB: Shape = Shape {
    values: &["submissionMode", "clusterSelector", "shutdownAfterJobFinishes"],
    parts: &[("rayClusterSpec", &CLUSTER), ("submitterPodTemplate", &TEMPLATE)],
    strays: OF_CLUSTER,
};
static SERVICE: Shape =
    Shape { parts: &[("rayClusterConfig", &CLUSTER)], strays: OF_CLUSTER, ..EMPTY };

static QUOTA: Shape =
    Shape { values: &["nominalQuota", "borrowingLimit", "lendingLimit"], ..EMPTY };
static FLAVOR_QUOTA: Shape = Shape { parts: &[("resources", &QUOTA)], ..EMPTY };
static RESOURCE_GROUP: Shape =
    Shape { values: &["coveredResources"], parts: &[("flavors", &FLAVOR_QUOTA)], ..EMPTY };
/// A ClusterQueue or a Cohort.
static QUEUE: Shape = Shape {
    values: &["cohortName", "parentName", "namespaceSelector", "queueingStrategy", "stopPolicy"],
    parts: &[("resourceGroups", &RESOURCE_GROUP)],
    ..EMPTY
};
static LOCAL_QUEUE: Shape = Shape { values: &["clusterQueue", "stopPolicy"], ..EMPTY };
static FLAVOR: Shape =
    Shape { values: &["nodeLabels", "nodeTaints", "tolerations", "topologyName"], ..EMPTY };
static LIMIT: Shape =
    Shape { values: &["type", "default", "defaultRequest", "min", "max"], ..EMPTY };
static LIMIT_RANGE: Shape = Shape { parts: &[("limits", &LIMIT)], ..EMPTY };
static OBJECT: Shape = Shape {
    values: &["spec"],
    parts: &[("metadata", &METADATA)],
    strays: &["labels", "annotations", "workerGroupSpecs"],
};

/// The slips in a whole object. Each names its key, and what was probably meant.
pub fn in_object(kind: Kind, object: &Value) -> Vec<String> {
    let spec = match kind {
        Kind::RayCluster => &CLUSTER,
        Kind::RayJob => &JOB,
        Kind::RayService => &SERVICE,
        Kind::ClusterQueue | Kind::Cohort => &QUEUE,
        Kind::LocalQueue => &LOCAL_QUEUE,
        Kind::ResourceFlavor => &FLAVOR,
        Kind::LimitRange => &LIMIT_RANGE,
        _ => &EMPTY,
    };
    let mut slips = Vec::new();
    OBJECT.check(object, "", &mut slips);
    spec.check(&object["spec"], "spec", &mut slips);
    slips
}

/// The slips in a list of containers, which is at `path`.
pub fn in_containers(containers: &Value, path: &str) -> Vec<String> {
    let mut slips = Vec::new();
    CONTAINER.check(containers, path, &mut slips);
    slips
}

impl Shape {
    fn check(&self, value: &Value, path: &str, slips: &mut Vec<String>) {
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check(item, &format!("{path}[{index}]"), slips);
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            let path = || if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            if let Some((_, shape)) = self.parts.iter().find(|(name, _)| name == key) {
                shape.check(field, &path(), slips);
            } else if self.strays.contains(&key.as_str()) {
                slips.push(format!("{} does not belong there; check its indentation.", path()));
            } else if let Some(meant) = self.meant_by(key) {
                slips.push(format!("{} is unknown; did you mean {meant}?", path()));
            }
        }
    }

    fn meant_by(&self, key: &str) -> Option<&'static str> {
        if self.values.contains(&key) {
            return None;
        }
        let typed = key.to_lowercase().replace(['_', '-', ' '], "");
        let known = self.values.iter().copied().chain(self.parts.iter().map(|(name, _)| *name));
        let near = known.filter_map(|name| Some((mistakes(&typed, &name.to_lowercase())?, name)));
        near.min().map(|(_, name)| name)
    }
}

/// How many letters differ, if that is few enough for a slip. Short words are all alike.
fn mistakes(typed: &str, known: &str) -> Option<usize> {
    let allowed = if known.len() < 8 { 1 } else { 2 };
    if typed.len().abs_diff(known.len()) > allowed {
        return None;
    }
    Some(strsim::osa_distance(typed, known)).filter(|count| *count <= allowed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use support::shapes::*;

    use super::*;

    fn slips(kind: Kind, right: &str, wrong: &str) -> String {
        let text = ray(kind.name(), plain()).to_string();
        let text = text.replacen(&format!("\"{right}\""), &format!("\"{wrong}\""), 1);
        in_object(kind, &serde_json::from_str(&text).unwrap()).join("\n")
    }

    #[test]
    fn a_slip_is_named_in_each_kind() {
        for (right, wrong) in [
            ("replicas", "replica"),
            ("replicas", "Replicas"),
            ("minReplicas", "min_replicas"),
            ("workerGroupSpecs", "workerGroupSpec"),
            ("resources", "resource"),
            ("resources", "ressources"),
            ("requests", "request"),
            ("requests", "reqeusts"),
            ("labels", "label"),
        ] {
            for kind in Kind::RAY {
                let found = slips(kind, right, wrong);
                assert!(
                    found.ends_with(&format!(".{wrong} is unknown; did you mean {right}?")),
                    "{found}"
                );
            }
        }
        assert_eq!(
            slips(Kind::RayCluster, "resources", "limits"),
            "spec.headGroupSpec.template.spec.containers[0].limits does not belong there; check its indentation."
        );
    }

    #[test]
    fn newer_fields_and_users_own_keys_pass() {
        for newer in ["replicaPolicy", "warmReplicas", "idleTimeoutSeconds", "resources", "labels"]
        {
            assert_eq!(slips(Kind::RayCluster, "scaleStrategy", newer), "");
        }
        let own = json!({"replica": "1", "request": "1"});
        let group = json!({"rayStartParams": own, "template": {"metadata": {"labels": own}}});
        let cluster = json!({"spec": {"workerGroupSpecs": [group]}});
        assert_eq!(in_object(Kind::RayCluster, &cluster), [""; 0]);
    }
}

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::*;

const FINALIZER: &str = "ray.io/rayservice-finalizer";
const HASH: &str = "ray.io/hash-without-replicas-and-workers-to-delete";
const GROUPS: &str = "ray.io/num-worker-groups";

pub fn reconcile(scene: &Scene, service: &Value) -> Vec<Op> {
    let children: Vec<&Value> =
        scene.all("RayCluster").filter(|child| is_owned_by(child, service)).collect();
    if is_terminating(service) {
        return if children.is_empty() {
            set_finalizer(service, FINALIZER, false)
        } else {
            delete(children)
        };
    }
    if !has_finalizer(service, FINALIZER) {
        return set_finalizer(service, FINALIZER, true);
    }
    let report = |active: &str, pending: &str, is_suspending: bool| {
        let mut conditions =
            conditions(&[("Ready", !active.is_empty()), ("Suspending", is_suspending)]);
        conditions[0]["reason"] =
            if active.is_empty() { "Initializing" } else { "NonZeroServeEndpoints" }.into();
        let (active, pending) =
            (json!({"rayClusterName": active}), json!({"rayClusterName": pending}));
        set_status(
            service,
            &json!({"activeServiceStatus": active, "pendingServiceStatus": pending, "conditions": conditions}),
        )
    };
    if has_condition(service, "Suspending") {
        return if children.is_empty() { report("", "", false) } else { delete(children) };
    }
    let [active, pending] = ["activeServiceStatus", "pendingServiceStatus"]
        .map(|field| text(&service["status"][field]["rayClusterName"]));
    if service["spec"]["suspend"] == true {
        return report("", "", !children.is_empty());
    }

    let mut ops =
        delete(children.iter().copied().filter(|child| ![active, pending].contains(&name(child))));
    let newest = scene.find("RayCluster", if pending.is_empty() { active } else { pending });
    let group_count =
        |cluster: &Value| text(&cluster["metadata"]["annotations"][GROUPS]).parse().unwrap_or(0);
    // KubeRay gives up before it writes the status if either cluster has no head.
    let lacks_head = |cluster: &&Value| {
        let is_head = |pod: &Value| {
            label(pod, "ray.io/cluster") == name(cluster)
                && label(pod, "ray.io/node-type") == "head"
        };
        [active, pending].contains(&name(cluster)) && !scene.all("Pod").any(is_head)
    };
    let is_frozen = children.iter().any(lacks_head);
    let report =
        |active, pending| if is_frozen { Vec::new() } else { report(active, pending, false) };
    let new_name = new_cluster_name(service);
    ops.extend(match newest {
        None if !pending.is_empty() => vec![Op::Create(goal(service, pending))],
        Some(cluster) if cluster["metadata"]["annotations"][HASH] == hash(service, usize::MAX) => {
            // KubeRay needs the head and Serve, and so does not wait for pods that are gated.
            let is_gated = |pod: &Value| {
                label(pod, "ray.io/cluster") == name(cluster)
                    && !items(&pod["spec"]["schedulingGates"]).is_empty()
            };
            if cluster["status"]["state"] == "ready" || scene.all("Pod").any(is_gated) {
                report(name(cluster), "")
            } else {
                Vec::new()
            }
        }
        Some(cluster)
            if cluster["metadata"]["annotations"][HASH] == hash(service, group_count(cluster)) =>
        {
            overwrite(cluster, service)
        }
        _ => report(active, &new_name),
    });
    ops
}

/// Of the spec with its first `groups` groups, less what can change without a new cluster.
fn hash(service: &Value, groups: usize) -> String {
    let spec = &service["spec"]["rayClusterConfig"];
    let unhashed = json!({"replicas": null, "minReplicas": null, "maxReplicas": null});
    let groups: Value = items(&spec["workerGroupSpecs"])
        .iter()
        .take(groups)
        .map(|group| merged(group, &unhashed))
        .collect();
    let mut hasher = DefaultHasher::new();
    merged(spec, &json!({"workerGroupSpecs": groups, "suspend": null})).hash(&mut hasher);
    hasher.finish().to_string()
}

/// The cluster that the service asks for now.
pub fn goal(service: &Value, name: &str) -> Value {
    let spec = &service["spec"]["rayClusterConfig"];
    let annotations = json!({HASH: hash(service, usize::MAX), GROUPS: items(&spec["workerGroupSpecs"]).len().to_string()});
    merged(&child_cluster(service, name, spec), &json!({"metadata": {"annotations": annotations}}))
}

/// Appended groups reach the running cluster, which keeps nothing of its own but `suspend`.
fn overwrite(cluster: &Value, service: &Value) -> Vec<Op> {
    let (mut after, goal) = (cluster.clone(), goal(service, name(cluster)));
    after["spec"] = merged(&goal["spec"], &json!({"suspend": cluster["spec"]["suspend"]}));
    for field in ["labels", "annotations"] {
        after["metadata"][field] = goal["metadata"][field].clone();
    }
    vec![Op::Update(after)]
}

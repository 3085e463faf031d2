//! A site's objects at one moment, and what the checks read from them.

use serde_json::Value;
use support::audit::{has_ended, holds_quota};
use support::stand_in::{has_condition, has_finalizer, is_terminating, items, label, name, text};

use super::site::{Site, queue_name};
use super::stage::Stage;

pub const REPLICA: &str = "ray.io/worker-group-replica-name";
/// The finalizer that keeps a pod in Terminating.
pub const WEDGE: &str = "example.com/dead-node";

pub struct World<'a> {
    pub site: &'a Site,
    pub prefix: &'a str,
    /// Ray objects, pods and Workloads, of both namespaces.
    objects: Vec<Value>,
    pub cluster_queues: Vec<Value>,
    pub nodes: Vec<Value>,
}

impl<'a> World<'a> {
    pub async fn read(stage: &'a Stage<'a>) -> Self {
        let (site, prefix) = (stage.site, stage.case.name.as_str());
        let kinds = ["RayService", "RayJob", "RayCluster", "Pod", "Workload"];
        let queue =
            |index| stage.case.stack.mirror.get("ClusterQueue", "", &queue_name(prefix, index));
        Self {
            site,
            prefix,
            nodes: stage.nodes().await,
            objects: kinds.iter().flat_map(|kind| stage.list(kind)).collect(),
            cluster_queues: (0..site.queues.len()).filter_map(queue).collect(),
        }
    }

    pub fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    /// Those of a kind that belong to one user's object.
    pub fn of(&self, object: &str, kind: &'static str) -> Vec<&Value> {
        self.all(kind).filter(|member| object_of(member) == object).collect()
    }

    /// The Workloads that Kueue charges a queue for.
    pub fn holders(&self, queue: usize) -> impl Iterator<Item = &Value> {
        let name = queue_name(self.prefix, queue);
        self.all("Workload").filter(move |workload| {
            holds_quota(workload)
                && workload["spec"]["active"] != false
                && workload["status"]["admission"]["clusterQueue"] == name
        })
    }

    /// The Workloads that wait for nothing but their turn and their quota.
    pub fn line(&self, queue: usize) -> Vec<&Value> {
        let name = queue_name(self.prefix, queue);
        self.all("Workload")
            .filter(|waiting| waiting["spec"]["queueName"] == name && is_in_line(waiting))
            .collect()
    }

    pub fn has_stuck_pod(&self, object: &str) -> bool {
        self.of(object, "Pod").into_iter().any(is_stuck)
    }
}

/// The name of the user's object that a cluster, a pod or a Workload belongs to.
pub fn object_of(member: &Value) -> &str {
    // A Workload's name begins with its owner's kind.
    let position = usize::from(member["kind"] == "Workload");
    name(member).split('-').nth(position).unwrap_or_default()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn is_in_line(workload: &Value) -> bool {
    !holds_quota(workload)
        && !has_condition(workload, "Finished")
        && !is_held_back_by_kueue(workload)
        && !is_on_hold(workload)
}

pub fn is_on_hold(workload: &Value) -> bool {
    condition(workload, "QuotaReserved")["reason"] == "OnHold"
}

/// It is deactivated, or waits out the backoff after a readiness timeout.
pub fn is_held_back_by_kueue(workload: &Value) -> bool {
    let requeued = condition(workload, "Requeued");
    workload["spec"]["active"] == false
        || (requeued["status"] == "False" && requeued["reason"] == "PodsReadyTimeout")
}

/// Kueue chose its flavors by their quota, and then found no nodes in them.
pub fn is_refused_for_nodes(workload: &Value) -> bool {
    let message = text(&condition(workload, "QuotaReserved")["message"]);
    message.contains("topology") && message.contains("to fit")
}

pub fn is_optional(workload: &Value) -> bool {
    label(workload, "rayquota.dev/burst") == "optional"
}

pub fn priority(workload: &Value) -> i64 {
    workload["spec"]["priority"].as_i64().unwrap_or(0)
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && !is_terminating(pod)
}

pub fn is_stuck(pod: &Value) -> bool {
    is_terminating(pod) && has_finalizer(pod, WEDGE)
}

pub fn awaits_quota(pod: &Value) -> bool {
    let gates = items(&pod["spec"]["schedulingGates"]);
    gates.iter().any(|gate| text(&gate["name"]) != "kueue.x-k8s.io/topology")
}

/// It has its quota, and lacks a node or has yet to start on one.
pub fn is_starting(pod: &Value) -> bool {
    !awaits_quota(pod) && !is_running(pod) && !is_terminating(pod) && !has_ended(pod)
}

pub fn is_on(cluster: &Value) -> bool {
    cluster["spec"]["suspend"] != true && !is_terminating(cluster)
}

//! The scheduler and the kubelets of one cohort. A worker needs a free node, whatever the quota says.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use support::api::path_of;
use support::day::NODES;
use support::day::training::Node;
use support::shapes::binding;
use support::stand_in::{items, label, name};

use super::calls::Calls;

/// How many minutes Ray takes to shut a node down once nothing runs on it.
const SHUT_DOWN: f64 = 0.25;

struct Pod {
    path: String,
    cluster: String,
    is_head: bool,
    /// When it was first seen without a scheduling gate.
    ungated_at: Option<f64>,
    has_node: bool,
    is_running: bool,
    /// When it ends, once it has been deleted.
    deadline: Option<f64>,
    has_ended: bool,
}

impl Pod {
    fn is_live_worker(&self) -> bool {
        !self.is_head && self.ungated_at.is_some() && !self.has_ended
    }
}

/// The pods, by name.
#[derive(Default)]
pub struct Nodes(BTreeMap<String, Pod>);

impl Nodes {
    pub fn observe(&mut self, object: &Value, is_deleted: bool, minute: f64) {
        if is_deleted {
            self.0.remove(name(object));
            return;
        }
        let pod = self.0.entry(name(object).to_owned()).or_insert_with(|| Pod {
            path: path_of(object),
            cluster: label(object, "ray.io/cluster").to_owned(),
            is_head: label(object, "ray.io/node-type") == "head",
            ungated_at: None,
            has_node: false,
            is_running: false,
            deadline: None,
            has_ended: false,
        });
        if items(&object["spec"]["schedulingGates"]).is_empty() {
            pod.ungated_at.get_or_insert(minute);
        }
        pod.is_running = object["status"]["phase"] == "Running";
        // The grace period passes in the day's time, and a second deletion may shorten it.
        if let Some(grace) = object["metadata"]["deletionGracePeriodSeconds"].as_f64() {
            let deadline = minute + grace / 60.0;
            pod.deadline = Some(deadline.min(pod.deadline.unwrap_or(deadline)));
        }
    }

    /// The workers that have a node or are asking for one.
    pub fn live_workers(&self) -> u32 {
        self.0.values().filter(|pod| pod.is_live_worker()).count() as u32
    }

    pub fn taken(&self) -> u32 {
        self.0.values().filter(|pod| pod.is_live_worker() && pod.has_node).count() as u32
    }

    pub fn running(&self, cluster: &str) -> Vec<Node> {
        let mut nodes = Vec::new();
        for (name, pod) in &self.0 {
            if pod.cluster == cluster && pod.is_running && !pod.has_ended {
                let is_terminating = pod.deadline.is_some();
                nodes.push(Node { name: name.clone(), is_head: pod.is_head, is_terminating });
            }
        }
        nodes
    }

    /// Ends the deleted pods that are no longer in use, or whose time is up.
    pub fn end_pods(&mut self, calls: &mut Calls, minute: f64, is_used: impl Fn(&str) -> bool) {
        for (name, pod) in &mut self.0 {
            let Some(deadline) = &mut pod.deadline else { continue };
            if !is_used(name) {
                *deadline = deadline.min(minute + SHUT_DOWN);
            }
            if !pod.has_ended && minute >= *deadline {
                pod.has_ended = true;
                let removal = ("DELETE", pod.path.clone(), json!({"gracePeriodSeconds": 0}));
                calls.send_for_pod(vec![removal]);
            }
        }
    }

    /// Starts each head, and as many workers as there are free nodes, the oldest first.
    pub fn start_pods(&mut self, calls: &mut Calls) {
        let mut free = NODES - self.taken();
        let is_pending =
            |pod: &Pod| pod.ungated_at.is_some() && !pod.has_node && pod.deadline.is_none();
        let mut pending: Vec<_> = self.0.iter_mut().filter(|(_, pod)| is_pending(pod)).collect();
        pending.sort_by(|one, other| one.1.ungated_at.partial_cmp(&other.1.ungated_at).unwrap());
        for (name, pod) in pending {
            if !pod.is_head {
                let Some(left) = free.checked_sub(1) else { continue };
                free = left;
            }
            pod.has_node = true;
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"phase": "Running", "conditions": ready, "podIP": "127.0.0.1"});
            calls.send_for_pod(vec![
                ("POST", format!("{}/binding", pod.path), binding(name, "node")),
                ("PATCH", format!("{}/status", pod.path), json!({"status": status})),
            ]);
        }
    }
}

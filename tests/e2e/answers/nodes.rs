//! The answers where nodes matter, with the real scheduler.

use std::process::Command;

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{label, name, text};

use super::callers::Callers;
use super::expire_events;
use crate::case::Case;
use crate::kueue::{HOST, add_node, use_racks};
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    alone(tests![
        a_worker_that_fits_no_node_is_unscheduled,
        a_drain_is_remembered_and_leaves_pods_unscheduled,
        a_node_that_kueue_cannot_replace_is_named,
    ])
}

/// The scheduler, which stops when this is dropped.
struct Scheduler<'a>(&'a Case);

impl<'a> Scheduler<'a> {
    async fn start(case: &'a Case) -> Self {
        case.hold("binding").await;
        let mut scheduler = Command::new("kube-scheduler");
        scheduler.arg("--kubeconfig").arg(&case.api().kubeconfig);
        scheduler.args(["--leader-elect=false", "--secure-port=0"]);
        case.stack.plane.processes.spawn("scheduler", &mut scheduler);
        Self(case)
    }
}

impl Drop for Scheduler<'_> {
    fn drop(&mut self) {
        self.0.stack.plane.processes.kill("scheduler");
    }
}

/// Gives the queue a flavor of its own, so that its pods go to no other test's nodes.
async fn use_nodes(case: &Case, nodes: &[(&str, &str)]) {
    let flavor = json!({"nodeLabels": {"test": case.name}});
    case.create_global(kueue("ResourceFlavor", &case.name, flavor)).await;
    case.set_flavors(&[(&case.name, "100")]).await;
    for (host, cpu) in nodes {
        add_node_with(case, host, cpu).await;
    }
}

async fn add_node_with(case: &Case, host: &str, cpu: &str) {
    let metadata = json!({"name": format!("{}-{host}", case.name), "labels": {"test": case.name}});
    let status = json!({"allocatable": {"cpu": cpu, "memory": "64Gi", "pods": "10"}});
    add_node(case, json!({"metadata": metadata, "status": status})).await;
}

async fn worker(case: &Case) -> Value {
    case.has_pods(1, "worker", |pod| label(pod, "ray.io/node-type") == "worker").await.remove(0)
}

fn has_unscheduled_pod(entry: &Value) -> bool {
    entry["state"] == "Running" && entry["unscheduled"]["pods"] == 1
}

async fn a_worker_that_fits_no_node_is_unscheduled(case: &Case) {
    let callers = Callers::new(case).await;
    let _scheduler = Scheduler::start(case).await;
    use_nodes(case, &[("small", "2")]).await;
    let mut cluster = plain();
    cluster["workerGroupSpecs"][0]["template"] = template("3");
    case.create(ray("RayJob", cluster)).await;

    let answers = callers.agree("rj/x", has_unscheduled_pod).await;
    assert_eq!(answers.tenant["unscheduled"]["reserved"]["cpu"], "3");
    let cause = "1 pod is unscheduled, and holds cpu 3, memory 512Mi without a node: 0/";
    let parts = ["PENDING UNSCHEDULED", "4+ 0+ 3+", " Unscheduled ", cause, "Insufficient cpu"];
    callers.is_told(&callers.tenant, "status", &parts).await;

    add_node_with(case, "large", "3").await;
    callers.agree("rj/x", |entry| entry["reason"] == "3 pods").await;
    callers.is_told("", "status rj/x", &["x: Running"]).await;
}

async fn a_drain_is_remembered_and_leaves_pods_unscheduled(case: &Case) {
    let callers = Callers::new(case).await;
    let _scheduler = Scheduler::start(case).await;
    use_nodes(case, &[("a", "1"), ("b", "1")]).await;
    case.create(ray("RayCluster", plain())).await;
    callers.agree("rc/x", |entry| entry["reason"] == "2 pods").await;
    let worker = worker(case).await;
    let node = text(&worker["spec"]["nodeName"]);

    // The pod takes a while to stop, as a real one does.
    case.hold("binding termination").await;
    let cordon = json!({"spec": {"unschedulable": true}});
    case.api().call("PATCH", &format!("/api/v1/nodes/{node}"), &cordon).await.unwrap();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(&worker)}});
    let path = format!("{}/eviction", case.path("Pod", name(&worker)));
    case.api().call("POST", &path, &eviction).await.unwrap();
    let drained = format!("ago, to a drain or another eviction on node {node}");
    callers.is_told("", "status rc/x", &[&drained]).await;
    case.hold("binding").await;

    callers.agree("rc/x", has_unscheduled_pod).await;
    expire_events(case).await;
    let parts = ["x: Unscheduled", "were unschedulable", "It lost 1 worker", &drained];
    callers.is_told(&callers.tenant, "status rc/x", &parts).await;
}

async fn a_node_that_kueue_cannot_replace_is_named(case: &Case) {
    let callers = Callers::new(case).await;
    let _scheduler = Scheduler::start(case).await;
    use_racks(case, &[("rack", "a", "1"), ("rack", "b", "1")]).await;
    case.create(ray("RayCluster", plain())).await;
    callers.agree("rc/x", |entry| entry["reason"] == "2 pods").await;
    let worker = worker(case).await;
    let node = text(&worker["spec"]["nodeSelector"][HOST]);
    case.api().call("DELETE", &format!("/api/v1/nodes/{node}"), &Value::Null).await.unwrap();

    let answers = callers.agree("rc/x", |entry| entry["state"] == "Waiting").await;
    assert_eq!(answers.tenant["history"][0]["reason"], "NodeFailures");
    expire_events(case).await;
    callers.is_told(&callers.tenant, "status", &[&format!("unhealthy node(s): {node}")]).await;
}

//! Quota whose pods have no node, with the real scheduler.

use std::process::Command;

use serde_json::{Value, json};
use support::api::{collection, until};
use support::control_plane::loopback;
use support::shapes::*;
use support::stand_in::{items, name};

use crate::case::{Case, expect};
use crate::kueue::add_node;
use crate::monitoring::{query, start_alerting, stop_prometheus};
use crate::usage::usage;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    alone(tests![a_drained_nodes_gpus_show_in_the_gauge_the_alert_and_the_hours])
}

async fn a_drained_nodes_gpus_show_in_the_gauge_the_alert_and_the_hours(case: &Case) {
    case.hold("binding").await;
    let mut scheduler = Command::new("kube-scheduler");
    scheduler.arg("--kubeconfig").arg(&case.api().kubeconfig);
    scheduler.args(["--leader-elect=false", "--secure-port=0"]);
    case.stack.plane.processes.spawn("scheduler", &mut scheduler);
    let nodes = ["a", "b"].map(|node| format!("{}-{node}", case.name));
    for node in &nodes {
        let status = json!({"allocatable": {"cpu": 8, "memory": "64Gi", "pods": 10, GPU: 1}});
        add_node(case, json!({"metadata": {"name": node}, "status": status})).await;
    }
    let path = |node: &str| format!("{}/{node}", collection("Node", ""));
    let cordon = async |is_cordoned: bool| {
        let patch = json!({"spec": {"unschedulable": is_cordoned}});
        case.api().call("PATCH", &path(&nodes[1]), &patch).await.unwrap();
    };
    let prometheus = start_alerting(case);
    let has = async |series: &str, gpus: usize| {
        let series = format!("{series}{{namespace='{}', resource='{GPU}'}}", case.name);
        let sum = format!("(sum({series}) or vector(0)) == {gpus}");
        until(&sum, async || expect(query(prometheus, &sum).await?.len(), 1)).await;
    };
    case.set_quota_with_gpus("10").await;
    case.create(ray("RayCluster", with_gpus(with_workers(2)))).await;
    case.runs(3000).await;
    has("rayquota_resource_used", 2).await;
    has("rayquota_resource_unscheduled", 0).await;

    cordon(true).await;
    let is_worker_there = |pod: &Value| {
        pod["spec"]["nodeName"] == nodes[1]
            && pod["metadata"]["labels"]["ray.io/node-type"] == "worker"
    };
    let worker = case.has_pods(1, "drained", is_worker_there).await.remove(0);
    // Its replacement must not run beside it.
    let at_once = json!({"gracePeriodSeconds": 0});
    case.api().call("DELETE", &case.path("Pod", name(&worker)), &at_once).await.unwrap();
    case.has_pods(1, "unschedulable", |pod| pod["status"].to_string().contains("Unschedulable"))
        .await;
    has("rayquota_resource_unscheduled", 1).await;
    has("rayquota_resource_used", 2).await;
    has("ALERTS", 1).await;
    until("two GPU-seconds in `usage`", async || {
        let flags = format!("--since 1h -n {} -o json", case.name);
        let (json, _) = usage(&format!("http://{}", loopback(prometheus)), &flags).await?;
        let report: Value = serde_json::from_str(&json).unwrap();
        let row = items(&report["usage"]).iter().find(|row| row["resource"] == GPU).ok_or(json)?;
        let [unscheduled, used] =
            ["unscheduled", "used"].map(|key| row[key].as_f64().unwrap() * 3600.0);
        expect(unscheduled >= 2.0 && unscheduled < used, true)
    })
    .await;

    cordon(false).await;
    case.runs(3000).await;
    has("rayquota_resource_unscheduled", 0).await;
    has("ALERTS", 0).await;
    case.hold("").await;
    case.delete_all().await;
    for node in &nodes {
        case.api().call("DELETE", &path(node), &Value::Null).await.unwrap();
    }
    case.stack.plane.processes.kill("scheduler");
    stop_prometheus(case);
}

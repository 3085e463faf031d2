//! Shrinking on a topology flavor, where Kueue keeps track of each node.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::{label, name, text};

use crate::bursts::{autoscaling, between};
use crate::case::Case;
use crate::growth::elastic;
use crate::kueue::{HOST, use_racks};
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        an_autoscaled_cluster_gives_its_nodes_back,
        a_shrunk_cluster_is_still_counted_after_a_node_fails,
    ]
}

fn is_worker(pod: &Value) -> bool {
    label(pod, "ray.io/node-type") == "worker"
}

async fn remove_node_of(case: &Case, pod: &Value) {
    let path = format!("/api/v1/nodes/{}", text(&pod["spec"]["nodeSelector"][HOST]));
    case.api().call("DELETE", &path, &Value::Null).await.unwrap();
}

async fn an_autoscaled_cluster_gives_its_nodes_back(case: &Case) {
    use_racks(case, &[("a", "head", "1500m"), ("a", "b", "1"), ("a", "c", "1")]).await;
    case.create(ray("RayCluster", autoscaling(between(0, 2)))).await;
    case.runs(3500).await;
    let remove_a_worker = async || {
        let worker = case.has_pods(2, "worker", is_worker).await.remove(0);
        let (group, named) =
            ("/spec/workerGroupSpecs/0", json!({"workersToDelete": [name(&worker)]}));
        let patch = json!([
            {"op": "add", "path": format!("{group}/replicas"), "value": 1},
            {"op": "add", "path": format!("{group}/scaleStrategy"), "value": named},
        ]);
        case.patch("RayCluster", "x", patch).await;
        case.runs(2500).await;
        worker
    };
    remove_a_worker().await;
    case.set_replicas("x", 2).await;
    case.runs(3500).await;

    let worker = remove_a_worker().await;
    let host = text(&worker["spec"]["nodeSelector"][HOST]);
    let mut workloads = case.list("Workload").await;
    workloads.retain(support::audit::holds_quota);
    assert!(!json!(workloads).to_string().contains(host), "a Workload still has {host}");
    assert_eq!(case.deleted_pods().await.len(), 2);
}

async fn a_shrunk_cluster_is_still_counted_after_a_node_fails(case: &Case) {
    use_racks(case, &["a", "b", "c", "d", "e"].map(|node| ("rack", node, "1"))).await;
    case.create(elastic("RayCluster", with_workers(3))).await;
    case.runs(4000).await;
    case.set_replicas("x", 2).await;
    case.reaches(4000, 3000).await;
    until("the reason in status", async || {
        let (is_sound, status) =
            case.stack.rayquota(&["status", "--check", "-n", &case.name, "raycluster/x"]).await;
        if is_sound && status.contains("stays reserved for no pod") { Ok(()) } else { Err(status) }
    })
    .await;

    let lost = case.has_pods(2, "worker", is_worker).await.remove(0);
    remove_node_of(case, &lost).await;
    case.delete("Pod", name(&lost), "Background").await;
    case.set_replicas("x", 3).await;
    case.has_pods(3, "surviving", |pod| {
        let host = &pod["spec"]["nodeSelector"][HOST];
        is_worker(pod) && host.is_string() && *host != lost["spec"]["nodeSelector"][HOST]
    })
    .await;
    case.runs(4000).await;
    assert_eq!(case.only("Workload").await["status"]["unhealthyNodes"], Value::Null);
}

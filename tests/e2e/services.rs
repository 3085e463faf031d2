//! RayServices, which KubeRay stops reconciling while one of their clusters has no head.

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{label, name, text};

use crate::bursts::{between, shrinkable};
use crate::case::{Case, expect};
use crate::growth::serve;
use crate::{Test, tests};

const IMAGE: &str = "/spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/image";
const REPLICAS: &str = "/spec/rayClusterConfig/workerGroupSpecs/0/replicas";
const PRIORITY: &str = "kueue.x-k8s.io/priority-class";

pub fn tests() -> Vec<Test> {
    tests![
        an_urgent_upgrade_preempts_others_and_not_its_own_service,
        a_waiting_service_starts_once_it_is_cut_to_fit,
        an_evicted_service_serves_again_once_it_is_cut_to_fit,
        a_new_cluster_takes_over_from_an_evicted_one,
        optional_workers_make_room_for_an_upgrade,
    ]
}

/// Waits until the service's only cluster is its active one, and is not `old`.
async fn serves_from_a_new_cluster(case: &Case, old: &str) {
    case.wait("a new active cluster", async |view| {
        let service = view.get("RayService", "x").await;
        let active = text(&service["status"]["activeServiceStatus"]["rayClusterName"]);
        let clusters = view.list("RayCluster").await;
        let is_its = |cluster: &&Value| label(cluster, "ray.io/originated-from-cr-name") == "x";
        expect(clusters.iter().filter(is_its).map(name).collect(), vec![active])?;
        expect(active == old, false)
    })
    .await;
}

async fn status_says(case: &Case, part: &str) -> String {
    support::api::until(part, async || {
        let (_, said) = case.stack.rayquota(&["status", "rayservice/x", "-n", &case.name]).await;
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        if said.contains(part) { Ok(said) } else { Err(said) }
    })
    .await
}

async fn an_urgent_upgrade_preempts_others_and_not_its_own_service(case: &Case) {
    case.set_quota("3").await;
    let old = serve(case).await;
    case.set("RayService", "x", IMAGE, "ray:next").await;
    let said = status_says(case, "can never fit beside the old cluster").await;
    assert!(
        said.contains("Delete the old RayCluster") && !said.contains("priority above"),
        "{said}"
    );

    case.create(named("other", labelled(PRIORITY, Value::Null, urgent("1")))).await;
    case.runs(3000).await;
    case.patch("RayService", "x", json!({"metadata": {"labels": {PRIORITY: "urgent"}}})).await;
    case.has("Workload", 2, "urgent", |workload| workload["spec"]["priority"] == 100).await;
    case.runs(3000).await;
    case.assert_nothing_restarted().await;

    case.set_quota("4").await;
    serves_from_a_new_cluster(case, name(&old)).await;
    case.runs(3000).await;
    assert!(case.deleted_pods().await.iter().any(|pod| pod.starts_with("other")));
}

async fn a_waiting_service_starts_once_it_is_cut_to_fit(case: &Case) {
    case.set_quota("4").await;
    case.create(ray("RayService", with_workers(9))).await;
    case.has_event("Waiting", "").await;
    case.set("RayService", "x", REPLICAS, 1).await;
    case.has_event("ClusterReplaced", "from the edited spec").await;
    case.runs(2000).await;
    serves_from_a_new_cluster(case, "").await;
}

async fn an_evicted_service_serves_again_once_it_is_cut_to_fit(case: &Case) {
    case.set_quota("3").await;
    let old = serve(case).await;
    case.create(urgent("1500m")).await;
    case.runs(1500).await;
    let workers = "/spec/rayClusterConfig/workerGroupSpecs/0/template";
    case.set("RayService", "x", workers, template("500m")).await;
    case.runs(3000).await;
    serves_from_a_new_cluster(case, name(&old)).await;
}

async fn a_new_cluster_takes_over_from_an_evicted_one(case: &Case) {
    case.set_quota("3").await;
    let old = serve(case).await;
    case.set("RayService", "x", IMAGE, "ray:next").await;
    case.has_event("UpgradeWaiting", "").await;
    case.create(urgent("2")).await;
    case.has_event("ClusterReplaced", "the new cluster can take over").await;
    case.has_pods(1, "urgent", |pod| label(pod, "ray.io/cluster") == "urgent").await;
    case.delete("RayCluster", "urgent", "Background").await;
    serves_from_a_new_cluster(case, name(&old)).await;
    case.runs(2000).await;
}

async fn optional_workers_make_room_for_an_upgrade(case: &Case) {
    case.set_quota("5").await;
    case.create(shrinkable("RayService", between(1, 4))).await;
    case.runs(5000).await;
    serves_from_a_new_cluster(case, "").await;
    let old = case.only("RayCluster").await;
    case.set("RayService", "x", IMAGE, "ray:next").await;
    serves_from_a_new_cluster(case, name(&old)).await;
    case.runs(5000).await;
    let reasons: Vec<Value> =
        case.list("Event").await.iter_mut().map(|event| event["reason"].take()).collect();
    assert!(reasons.contains(&"Shrinking".into()), "{reasons:?}");
    assert!(!reasons.contains(&"ClusterReplaced".into()), "{reasons:?}");
}

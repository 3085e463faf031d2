//! Growing and shrinking in place, and RayService upgrades.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::{has_condition, label, merged, name};

use crate::case::{Case, expect, is_cleanup, size};
use crate::{Test, tests};

const ELASTIC: &str = "kueue.x-k8s.io/elastic-job";
const IMAGE: &str = "/spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/image";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        autoscaling_is_elastic_without_the_annotation,
        a_flurry_of_edits_ends_exact,
        growing_buys_no_time,
        a_service_that_was_running_before_it_was_queued_survives_growth,
        a_prebuilt_workload_can_be_outgrown,
        eviction_during_growth_leaks_nothing,
        a_grown_cluster_cleans_up_ungated,
        a_jobs_cluster_grows_behind_a_gate_but_its_pods_cannot,
        an_upgrade_reserves_the_second_cluster_first,
        an_upgrade_without_room_keeps_serving,
        a_group_appended_to_a_service_waits_for_quota,
    ];
    for kind in ["RayCluster", "RayJob", "RayService"] {
        all.extend(tests![grows_and_shrinks_in_place(kind)]);
    }
    all
}

pub fn elastic(kind: &str, cluster: Value) -> Value {
    annotated(ELASTIC, "true", ray(kind, cluster))
}

async fn grows_and_shrinks_in_place(case: &Case, kind: &str) {
    case.set_quota(&format!("{}m", size(kind) + 2000)).await;
    case.create(ray(kind, plain())).await;
    case.runs(size(kind)).await;
    let cluster = case.only("RayCluster").await;
    case.set_replicas(name(&cluster), 3).await;
    case.runs(size(kind) + 2000).await;

    case.set_replicas(name(&cluster), 6).await;
    case.has_gated(3).await;
    case.has_event("GrowthWaiting", "cpu").await;
    case.has_metric("rayquota_resource_pending", &[], 3.0).await;
    case.runs(size(kind) + 2000).await;
    case.set_quota("8").await;
    case.runs(size(kind) + 5000).await;
    case.assert_nothing_restarted().await;

    case.set_replicas(name(&cluster), 2).await;
    case.runs(size(kind) + 1000).await;
    case.set_replicas(name(&cluster), 3).await;
    case.runs(size(kind) + 2000).await;
    until("every Workload ready", async || {
        let workloads = case.list("Workload").await;
        expect(workloads.iter().all(|workload| has_condition(workload, "PodsReady")), true)
    })
    .await;
}

async fn autoscaling_is_elastic_without_the_annotation(case: &Case) {
    case.create(ray(
        "RayCluster",
        merged(&with_workers(0), &json!({"enableInTreeAutoscaling": true})),
    ))
    .await;
    case.runs(1500).await;
    case.set_replicas("x", 2).await;
    case.runs(3500).await;
    // Under an autoscaler, fewer replicas remove no pod until it is named.
    case.set_replicas("x", 1).await;
    case.has_field("RayCluster", "x", "/status/desiredWorkerReplicas", 1).await;
    case.runs(3500).await;
    let workers =
        case.has_pods(2, "worker", |pod| label(pod, "ray.io/node-type") == "worker").await;
    case.set(
        "RayCluster",
        "x",
        "/spec/workerGroupSpecs/0/scaleStrategy",
        json!({"workersToDelete": [name(&workers[0])]}),
    )
    .await;
    case.runs(2500).await;
    assert_eq!(case.deleted_pods().await.len(), 1);
}

async fn a_flurry_of_edits_ends_exact(case: &Case) {
    case.set_quota("8").await;
    case.create(elastic("RayCluster", plain())).await;
    case.runs(2000).await;
    for replicas in [3, 2, 9, 4, 0, 6, 1, 12, 5] {
        case.set_replicas("x", replicas).await;
    }
    case.runs(6000).await;
    case.has_gated(0).await;
}

async fn eviction_during_growth_leaks_nothing(case: &Case) {
    case.set_quota("4").await;
    case.create(elastic("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set_replicas("x", 2).await;
    case.runs(3000).await;
    case.set_replicas("x", 5).await;
    case.has_event("GrowthWaiting", "").await;
    case.create(urgent("4")).await;
    case.runs(4000).await;
    case.delete("RayCluster", "urgent", "Background").await;
    case.set_quota("6").await;
    case.runs(6000).await;
}

async fn a_grown_cluster_cleans_up_ungated(case: &Case) {
    // Kueue's built-in integration leaves this gate on the heads that it made.
    let gated_head =
        json!({"headGroupSpec": {"template": {"spec": {"schedulingGates": [{"name": ELASTIC}]}}}});
    case.create(elastic("RayCluster", merged(&fault_tolerant(), &gated_head))).await;
    case.reaches(2200, 2000).await;
    case.set_replicas("x", 2).await;
    case.reaches(3200, 3000).await;
    case.hold("cleanup").await;
    case.delete("RayCluster", "x", "Background").await;
    case.has_pods(1, "cleanup", is_cleanup).await;
    case.runs(200).await;
    case.hold("").await;
    case.is_empty().await;
}

async fn a_jobs_cluster_grows_behind_a_gate_but_its_pods_cannot(case: &Case) {
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    let cluster = case.only("RayCluster").await;
    assert!(case.set_replicas(name(&cluster), 2).await.contains("new pods wait"));
    case.runs(3500).await;
    let larger =
        json!([{"op": "add", "path": "/spec/workerGroupSpecs/0/template", "value": template("2")}]);
    assert!(
        case.try_patch("RayCluster", name(&cluster), larger)
            .await
            .unwrap_err()
            .contains("change RayJob/x instead")
    );
    case.assert_nothing_restarted().await;
}

pub async fn serve(case: &Case) -> Value {
    case.create(ray("RayService", plain())).await;
    case.runs(2000).await;
    let cluster = case.only("RayCluster").await;
    case.has_field("RayService", "x", "/status/activeServiceStatus/rayClusterName", name(&cluster))
        .await;
    cluster
}

async fn an_upgrade_reserves_the_second_cluster_first(case: &Case) {
    let old = serve(case).await;
    case.hold("termination").await;
    case.set("RayService", "x", IMAGE, "ray:next").await;
    case.has_terminating(2).await;
    case.runs(4000).await;
    case.hold("").await;
    case.runs(2000).await;
    assert_ne!(name(&case.only("RayCluster").await), name(&old));
    case.only("Workload").await;
}

async fn an_upgrade_without_room_keeps_serving(case: &Case) {
    case.set_quota("3").await;
    let old = serve(case).await;
    case.set("RayService", "x", IMAGE, "ray:next").await;
    case.has_event("UpgradeWaiting", "keeps serving while the new one waits for cpu 2").await;
    case.runs(2000).await;
    case.assert_nothing_restarted().await;
    case.set_quota("4").await;
    case.has_pods(0, "old", |pod| label(pod, "ray.io/cluster") == name(&old)).await;
    case.runs(2000).await;
}

async fn a_group_appended_to_a_service_waits_for_quota(case: &Case) {
    case.set_quota("3").await;
    serve(case).await;
    case.set("RayService", "x", "/spec/rayClusterConfig/workerGroupSpecs/-", group("more", 2))
        .await;
    case.runs(3000).await;
    case.has_gated(1).await;
    case.has_event("GrowthWaiting", "").await;
    case.set_quota("4").await;
    case.runs(4000).await;
    case.assert_nothing_restarted().await;
    case.delete("RayService", "x", "Background").await;
    case.is_empty().await;
}

async fn growing_buys_no_time(case: &Case) {
    case.create(labelled(
        "kueue.x-k8s.io/max-exec-time-seconds",
        "1000",
        elastic("RayCluster", plain()),
    ))
    .await;
    case.runs(2000).await;
    let core = case.only("Workload").await;
    case.set_replicas("x", 2).await;
    case.runs(3000).await;
    let used_up = json!({"status": {"accumulatedPastExecutionTimeSeconds": 1000}});
    case.patch("Workload", &format!("{}/status", name(&core)), used_up).await;
    case.has_pods(0, "Ray", |_| true).await;
    case.reaches(0, 0).await;
    assert_eq!(name(&case.only("Workload").await), name(&core));
}

async fn a_service_that_was_running_before_it_was_queued_survives_growth(case: &Case) {
    case.excuse("x", |pod| label(pod, "kueue.x-k8s.io/podset").is_empty()).await;
    case.set_quota("1").await;
    case.create(labelled(QUEUE, Value::Null, ray("RayService", plain()))).await;
    case.reaches(0, 2000).await;
    case.patch("RayService", "x", json!({"metadata": {"labels": {QUEUE: "queue"}}})).await;
    case.has_event("Unadmitted", "").await;
    case.set_replicas(name(&case.only("RayCluster").await), 2).await;
    case.has_gated(1).await;
    case.has_metric("rayquota_resource_pending", &[], 3.0).await;
    case.set_quota("3").await;
    case.runs(3000).await;
    case.end_excuses().await;
    case.assert_nothing_restarted().await;
}

async fn a_prebuilt_workload_can_be_outgrown(case: &Case) {
    crate::admission::prebuild(case, 2).await;
    case.runs(3000).await;
    case.patch("RayCluster", "x", json!({"metadata": {"annotations": {ELASTIC: "true"}}})).await;
    case.set_replicas("x", 3).await;
    case.runs(4000).await;
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    case.reaches(0, 0).await;
    case.set("RayCluster", "x", "/spec/suspend", false).await;
    case.runs(4000).await;
}

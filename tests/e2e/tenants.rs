//! Growth harms neither its own cluster nor the others in its queue.

use serde_json::{Value, json};
use support::api::until;
use support::audit::holds_quota;
use support::shapes::*;
use support::stand_in::{has_condition, label, merged, name};

use crate::bursts::{between, is_burst, newcomer, reports_waiting, shrinkable};
use crate::case::{Case, expect};
use crate::growth::elastic;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_class_above_the_core_evicts_nothing,
        undone_growth_deletes_only_the_pods_that_wait,
        a_partly_grown_cluster_comes_back_with_what_fits("1"),
        a_partly_grown_cluster_comes_back_with_what_fits("6"),
        a_worker_that_hangs_does_not_stop_growth,
        a_pod_that_loses_our_label_keeps_its_quota,
        giving_way_is_counted,
        a_flood_of_waiting_pods_is_refused,
    ]
}

pub fn tests_of_kueues_scheduler() -> Vec<Test> {
    let mut all = tests![
        one_cpu_costs_one_worker_in_a_shared_pool,
        no_worker_leaves_for_quota_that_kueue_keeps_for_its_owner
    ];
    all.extend(alone(tests![
        a_worker_with_no_node_blocks_no_queue,
        fair_sharing_restarts_a_growing_cluster_only_once,
        workers_that_never_get_ready_are_retried_only_up_to_the_limit,
    ]));
    all
}

fn is_in_burst(pod: &Value) -> bool {
    !label(pod, "rayquota.dev/burst-uid").is_empty()
}

async fn a_class_above_the_core_evicts_nothing(case: &Case) {
    case.set_quota("4").await;
    let class = "rayquota.dev/burst-priority-class";
    case.create(annotated(class, "urgent", ray("RayCluster", between(1, 5)))).await;
    reports_waiting(case, Some((2, "Quota"))).await;
    case.runs(4000).await;
    for burst in case.has("Workload", 4, "burst", is_burst).await {
        assert_eq!(burst["spec"]["priority"], 0);
    }
    case.assert_nothing_restarted().await;
}

async fn undone_growth_deletes_only_the_pods_that_wait(case: &Case) {
    case.set_quota("4").await;
    case.create(elastic("RayCluster", with_workers(3))).await;
    case.runs(4000).await;
    let running = case.live_pods().await;
    case.set_replicas("x", 9).await;
    case.has_gated(6).await;
    reports_waiting(case, Some((6, "Quota"))).await;
    let lower = json!([{"op": "add", "path": "/spec/workerGroupSpecs/0/replicas", "value": 3}]);
    let stored = case.try_patch("RayCluster", "x", lower).await.unwrap().body;
    let named = &stored["spec"]["workerGroupSpecs"][0]["scaleStrategy"]["workersToDelete"];
    assert_eq!(named.as_array().unwrap().len(), 6);
    case.has_pods(4, "remaining", |_| true).await;
    case.has_field("RayCluster", "x", "/spec/workerGroupSpecs/0/scaleStrategy", json!({})).await;
    let deleted = case.deleted_pods().await;
    assert!(running.iter().all(|pod| !deleted.contains(name(pod))), "{deleted:?}");
}

async fn a_partly_grown_cluster_comes_back_with_what_fits(case: &Case, first_size: &str) {
    case.create(ray("RayCluster", with_workers(first_size.parse().unwrap()))).await;
    case.has_condition("PodsReady", "True").await;
    case.set_replicas("x", 1).await;
    case.runs(2000).await;
    case.set_quota("4").await;
    case.set_replicas("x", 10).await;
    case.runs(4000).await;
    reports_waiting(case, Some((7, "Quota"))).await;
    case.change_queue(json!({"stopPolicy": "HoldAndDrain"})).await;
    case.reaches(0, 0).await;
    case.change_queue(json!({"stopPolicy": "None"})).await;
    case.runs(4000).await;
    reports_waiting(case, Some((7, "Quota"))).await;
}

async fn a_worker_that_hangs_does_not_stop_growth(case: &Case) {
    case.set_quota("2").await;
    case.create(shrinkable("RayCluster", between(0, 1))).await;
    case.runs(2000).await;
    case.hold("termination").await;
    case.create(newcomer("1")).await;
    case.has_terminating(1).await;
    case.set_quota("100").await;
    case.set_replicas("x", 4).await;
    case.runs(6000).await;
    case.has_terminating(1).await;
    case.hold("").await;
    case.has_terminating(0).await;
    case.runs(6000).await;
}

async fn a_pod_that_loses_our_label_keeps_its_quota(case: &Case) {
    case.create(shrinkable("RayCluster", between(1, 2))).await;
    let worker = case.has_pods(1, "burst", is_in_burst).await.remove(0);
    let unlabel = json!({"metadata": {"labels": {"rayquota.dev/burst-uid": null}}});
    case.patch("Pod", name(&worker), unlabel).await;
    case.has_pods(1, "burst", is_in_burst).await;
    case.runs(3000).await;
    case.assert_nothing_restarted().await;
}

async fn giving_way_is_counted(case: &Case) {
    let count = async || case.stack.metric("rayquota_writes_total", &["give-way", "applied"]).await;
    let before = count().await;
    case.set_quota("3").await;
    case.change_queue(json!({"preemption": {"withinClusterQueue": "Never"}})).await;
    case.create(shrinkable("RayCluster", between(0, 2))).await;
    case.runs(3000).await;
    case.create(newcomer("1")).await;
    case.has_event("Shrinking", "gives way").await;
    until("the eviction counted", async || expect(count().await > before, true)).await;
}

async fn a_flood_of_waiting_pods_is_refused(case: &Case) {
    let unbounded = |replicas| {
        let workers = merged(&group("workers", replicas), &json!({"maxReplicas": i32::MAX}));
        spec(json!({"workerGroupSpecs": [workers]}))
    };
    for kind in ["RayCluster", "RayJob", "RayService"] {
        let refusal = case.try_create(shrinkable(kind, unbounded(10_001))).await.unwrap_err();
        assert!(refusal.contains("could have 10001 pods that wait for quota"), "{refusal}");
    }
    case.create(ray("RayCluster", unbounded(1))).await;
    case.runs(2000).await;
    for field in ["replicas", "minReplicas"] {
        let path = format!("/spec/workerGroupSpecs/0/{field}");
        let flood = json!([{"op": "add", "path": path, "value": 2_000_000_000}]);
        let refusal = case.try_patch("RayCluster", "x", flood).await.unwrap_err();
        assert!(refusal.contains("at most 10000 may"), "{refusal}");
    }
}

async fn one_cpu_costs_one_worker_in_a_shared_pool(case: &Case) {
    let pool = cluster_queue("", &[("default", "6")])["spec"]["resourceGroups"].take();
    case.create_global(kueue("Cohort", &case.name, json!({"resourceGroups": pool}))).await;
    case.set_quota("0").await;
    case.change_queue(json!({"cohortName": case.name})).await;
    case.create(shrinkable("RayCluster", between(0, 5))).await;
    case.runs(6000).await;
    case.create(newcomer("1")).await;
    case.has_pods(1, "newcomer", |pod| label(pod, "ray.io/cluster") == "newcomer").await;
    case.runs(6000).await;
    assert_eq!(case.deleted_pods().await.len(), 1);
}

async fn no_worker_leaves_for_quota_that_kueue_keeps_for_its_owner(case: &Case) {
    let owner = format!("{}-owner", case.name);
    let strict = json!({"spec": {"cohortName": case.name, "queueingStrategy": "StrictFIFO"}});
    case.create_global(merged(&cluster_queue(&owner, &[("default", "4")]), &strict)).await;
    case.create(kueue("LocalQueue", "owner", json!({"clusterQueue": owner}))).await;
    case.set_quota("0").await;
    case.change_queue(json!({"cohortName": case.name})).await;
    case.create(shrinkable("RayCluster", between(1, 3))).await;
    case.runs(4000).await;
    let is_refused = |workload: &Value| workload["status"].to_string().contains("insufficient");
    case.create(named("large", labelled(QUEUE, "owner", newcomer("3")))).await;
    case.has("Workload", 1, "refused", is_refused).await;
    case.create(newcomer("1")).await;
    case.has("Workload", 2, "refused", is_refused).await;
    let is_about_it = |line: &str| line.contains("do not give way") && line.contains(&case.name);
    let is_logged = || case.stack.log().lines().any(is_about_it);
    until("the reason in the log", async || expect(is_logged(), true)).await;
    assert_eq!(case.deleted_pods().await.len(), 0);

    case.delete("RayCluster", "large", "Background").await;
    case.has_pods(1, "newcomer", |pod| label(pod, "ray.io/cluster") == "newcomer").await;
    assert_eq!(case.deleted_pods().await.len(), 1);
}

async fn fair_sharing_restarts_a_growing_cluster_only_once(case: &Case) {
    let strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"];
    case.stack.restart_kueue(json!({"fairSharing": {"preemptionStrategies": strategies}})).await;
    let [scarce, ample, rival] =
        ["scarce", "ample", "rival"].map(|end| format!("{}-{end}", case.name));
    for flavor in [&scarce, &ample] {
        let nodes = json!({"nodeLabels": {"pool": flavor}});
        case.create_global(kueue("ResourceFlavor", flavor, nodes)).await;
    }
    let quotas = |scarce_cpus, ample_cpus| {
        let flavors = [(&*scarce, scarce_cpus), (&*ample, ample_cpus)];
        cluster_queue("", &flavors)["spec"]["resourceGroups"].take()
    };
    let pool = json!({"resourceGroups": quotas("2", "10")});
    case.create_global(kueue("Cohort", &case.name, pool)).await;
    let borrower = json!({
        "cohortName": case.name, "resourceGroups": quotas("0", "0"), "namespaceSelector": {},
        "preemption": {"reclaimWithinCohort": "Any"},
    });
    case.change_queue(borrower.clone()).await;
    case.create_global(kueue("ClusterQueue", &rival, borrower)).await;
    case.create(kueue("LocalQueue", "rival", json!({"clusterQueue": rival}))).await;

    let on = |flavor: &str| json!({"template": {"spec": {"nodeSelector": {"pool": flavor}}}});
    let mut cluster = merged(&between(0, 6), &json!({"headGroupSpec": on(&scarce)}));
    cluster["workerGroupSpecs"][0] = merged(&cluster["workerGroupSpecs"][0], &on(&ample));
    case.create(shrinkable("RayCluster", cluster)).await;
    case.runs(7000).await;
    let large = merged(&newcomer("2"), &json!({"spec": {"headGroupSpec": on(&scarce)}}));
    case.create(labelled(QUEUE, "rival", large)).await;
    reports_waiting(case, Some((6, "Yielding"))).await;
    case.runs(1000).await;
    case.delete("RayCluster", "newcomer", "Background").await;
    case.runs(7000).await;
    assert_eq!(case.deleted_pods().await.iter().filter(|pod| pod.contains("head")).count(), 1);
}

async fn a_worker_with_no_node_blocks_no_queue(case: &Case) {
    let blocking = json!({"waitForPodsReady": {"timeout": "30m", "blockAdmission": true}});
    case.stack.restart_kueue(blocking).await;
    case.create(ray("RayCluster", plain())).await;
    case.has_condition("PodsReady", "True").await;
    case.hold("start").await;
    case.set_replicas("x", 5).await;
    case.runs(6000).await;
    case.create(newcomer("1")).await;
    case.runs(7000).await;
}

async fn workers_that_never_get_ready_are_retried_only_up_to_the_limit(case: &Case) {
    let backoff = json!({"backoffBaseSeconds": 1, "backoffLimitCount": 1});
    let retention = json!({"workloads": {"afterFinished": "0s"}});
    let settings = json!({"waitForPodsReady": {"timeout": "6s", "requeuingStrategy": backoff}, "objectRetentionPolicies": retention});
    case.stack.restart_kueue(settings).await;
    case.stack.restart_rayquota(json!({"podsReadyAfterStart": "all"}), &[]).await;
    case.create(ray("RayCluster", plain())).await;
    case.has_condition("PodsReady", "True").await;
    case.hold("start").await;
    // Kueue frees the quota of a Workload as it deactivates it.
    case.excuse("x", is_in_burst).await;
    case.set_replicas("x", 2).await;
    reports_waiting(case, Some((1, "Deactivated"))).await;
    let is_given_up =
        |burst: &Value| is_burst(burst) && !holds_quota(burst) && has_condition(burst, "Evicted");
    let burst = case.has("Workload", 1, "deactivated", is_given_up).await.remove(0);
    case.runs(2000).await;
    case.end_excuses().await;
    assert_eq!(case.deleted_pods().await.len(), 2);

    case.hold("").await;
    case.patch("Workload", name(&burst), json!({"spec": {"active": true}})).await;
    case.runs(3000).await;
}

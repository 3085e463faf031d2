//! Queueing, starting, placement and eviction.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::{items, label, merged, name};

use crate::case::{Case, expect, is_cleanup, size};
use crate::excuses::any_pod;
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        a_fault_tolerant_cluster_reserves_its_cleanup_pod,
        counts_and_requests_equal_the_real_pods,
        a_sidecar_submitter_is_part_of_the_head,
        the_default_queue_takes_unlabelled_objects,
        an_object_without_a_queue_is_left_alone,
        a_missing_priority_class_is_named_and_waited_for,
        pods_ready_follows_the_pods,
        the_time_limit_stops_it,
        a_limit_range_counts_as_it_does_for_pods,
        a_prebuilt_workload_is_used_and_kept,
        a_prebuilt_workload_that_is_too_small_starts_nothing,
        deactivation_stops_it_and_shows_as_uncovered,
        a_stopped_queue_drains_and_resumes,
    ];
    for kind in ["RayCluster", "RayJob", "RayService"] {
        all.extend(tests![
            waits_until_it_fits(kind),
            every_pod_runs_on_its_flavor(kind),
            preemption_stops_it_and_it_returns(kind)
        ]);
    }
    all
}

async fn a_fault_tolerant_cluster_reserves_its_cleanup_pod(case: &Case) {
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.reaches(2200, 2000).await;
    let workload = case.only("Workload").await;
    let names: Vec<&Value> =
        items(&workload["spec"]["podSets"]).iter().map(|set| &set["name"]).collect();
    assert_eq!(names, ["head", "workers", "redis-cleanup"]);
    case.has_event("Started", "cpu 2.2, memory 1.25Gi").await;
    case.has_metric("rayquota_resource_reserved", &["role=\"redis-cleanup\""], 0.2).await;
    case.has_metric("rayquota_resource_used", &[], 2.0).await;
    let queue = format!("cluster_queue=\"{}\"", case.name);
    assert_eq!(case.stack.metric("rayquota_admission_wait_seconds_count", &[&queue]).await, 1.0);
}

async fn counts_and_requests_equal_the_real_pods(case: &Case) {
    let limits_only = json!({"spec": {"containers": [{"name": "ray", "image": "ray", "resources": {"limits": {"cpu": "3"}}}]}});
    let groups = [
        merged(&group("least", 0), &json!({"minReplicas": 2})),
        merged(&group("most", 9), &json!({"maxReplicas": 1, "numOfHosts": 2})),
        merged(&group("idle", 3), &json!({"suspend": true})),
        merged(&group("Tiny", 1), &json!({"template": template("50m")})),
    ];
    case.set_quota_with_gpus("100").await;
    case.create(ray(
        "RayCluster",
        with_gpus(spec(
            json!({"headGroupSpec": {"template": limits_only}, "workerGroupSpecs": groups}),
        )),
    ))
    .await;
    case.runs(3000 + 2000 + 2000 + 200).await;
}

async fn a_sidecar_submitter_is_part_of_the_head(case: &Case) {
    case.create(job(plain(), json!({"submissionMode": "SidecarMode"}))).await;
    case.runs(2500).await;
    assert_eq!(case.live_pods().await.len(), 2);
}

async fn waits_until_it_fits(case: &Case, kind: &str) {
    case.set_quota("1").await;
    case.create(ray(kind, plain())).await;
    case.has_event("Waiting", "cpu").await;
    case.has_metric("rayquota_resource_pending", &[], size(kind) as f64 / 1000.0).await;
    assert_eq!(case.list("Pod").await, [] as [Value; 0]);
    case.set_quota("3").await;
    case.runs(size(kind)).await;
    case.has_metric("rayquota_resource_pending", &[], 0.0).await;
}

/// The first flavor has room for the head alone, so the cleanup pod must not follow the head.
async fn every_pod_runs_on_its_flavor(case: &Case, kind: &str) {
    let [first, second] = ["first", "second"].map(|pool| format!("{}-{pool}", case.name));
    for pool in [&first, &second] {
        let tolerations = json!([{"key": pool, "operator": "Exists"}]);
        case.create_global(kueue(
            "ResourceFlavor",
            pool,
            json!({"nodeLabels": {"pool": pool}, "tolerations": tolerations}),
        ))
        .await;
    }
    case.set_flavors(&[(&first, "1"), (&second, "10")]).await;
    let assert_placed = |pod: &Value| {
        let (pool, other) = if label(pod, "ray.io/node-type") == "head" {
            (&first, &second)
        } else {
            (&second, &first)
        };
        let tolerates = |key: &str| {
            items(&pod["spec"]["tolerations"]).iter().any(|toleration| toleration["key"] == key)
        };
        assert_eq!(pod["spec"]["nodeSelector"], json!({"pool": pool}), "{}", name(pod));
        assert!(tolerates(pool) && !tolerates(other), "{}", pod["spec"]["tolerations"]);
    };
    case.hold("cleanup").await;
    case.create(ray(kind, fault_tolerant())).await;
    case.reaches(size(kind) + 200, size(kind)).await;
    case.live_pods().await.iter().for_each(assert_placed);

    case.delete(kind, "x", "Background").await;
    let cleanup = &case.has_pods(1, "cleanup", is_cleanup).await[0];
    assert_placed(cleanup);
    assert_eq!(label(cleanup, "kueue.x-k8s.io/podset"), "redis-cleanup");
    case.hold("").await;
    case.is_empty().await;
}

async fn preemption_stops_it_and_it_returns(case: &Case, kind: &str) {
    case.set_quota("3").await;
    case.create(ray(kind, plain())).await;
    case.runs(size(kind)).await;
    let pods = case.live_pods().await.len();
    case.hold("termination").await;
    case.create(urgent("3")).await;
    case.has_terminating(pods).await;
    case.has_event("Evicted", "Preempted").await;
    case.runs(size(kind)).await;
    case.hold("").await;
    case.runs(3000).await;
    case.delete("RayCluster", "urgent", "Background").await;
    case.runs(size(kind)).await;
}

async fn the_default_queue_takes_unlabelled_objects(case: &Case) {
    case.create(kueue("LocalQueue", "default", json!({"clusterQueue": case.name}))).await;
    let stored = case.create(labelled(QUEUE, Value::Null, ray("RayJob", plain()))).await;
    assert_eq!(label(&stored, QUEUE), "default");
    case.runs(2500).await;
}

async fn an_object_without_a_queue_is_left_alone(case: &Case) {
    case.excuse("x", any_pod).await;
    case.create(labelled(QUEUE, Value::Null, ray("RayJob", plain()))).await;
    case.reaches(0, 2500).await;
    for kind in ["RayJob", "RayCluster", "Job", "Pod"] {
        let all = Value::from(case.list(kind).await).to_string();
        assert!(!all.contains("rayquota"), "{all}");
    }
}

async fn a_missing_priority_class_is_named_and_waited_for(case: &Case) {
    let head = json!({"template": {"spec": {"priorityClassName": case.name}}});
    case.create(ray("RayCluster", spec(json!({"headGroupSpec": head})))).await;
    case.has_event("CannotQueue", &format!("PriorityClass \"{}\" does not exist", case.name)).await;
    case.create_global(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": case.name}, "value": 7})).await;
    case.runs(2000).await;
    assert_eq!(case.only("Workload").await["spec"]["priority"], 7);
}

async fn pods_ready_follows_the_pods(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    assert_eq!(case.has_condition("PodsReady", "True").await["reason"], "Started");
    case.hold("start").await;
    let head = case.has_pods(1, "head", |pod| label(pod, "ray.io/node-type") == "head").await;
    case.delete("Pod", name(&head[0]), "Background").await;
    assert_eq!(case.has_condition("PodsReady", "False").await["reason"], "WaitForRecovery");
    case.hold("").await;
    assert_eq!(case.has_condition("PodsReady", "True").await["reason"], "Recovered");
}

async fn the_time_limit_stops_it(case: &Case) {
    case.create(labelled("kueue.x-k8s.io/max-exec-time-seconds", "5", ray("RayCluster", plain())))
        .await;
    case.has_event("Evicted", "MaximumExecutionTimeExceeded").await;
    case.has_event("Waiting", "to queue it again, set spec.suspend").await;
    case.reaches(0, 0).await;
}

async fn a_limit_range_counts_as_it_does_for_pods(case: &Case) {
    let limits = json!([{"type": "Container", "defaultRequest": {"cpu": "300m"}}]);
    case.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": {"limits": limits}})).await;
    let containers = json!([{"name": "ray", "image": "ray", "resources": {"limits": {"cpu": "2"}}}, {"name": "bare", "image": "ray"}]);
    case.create(ray(
        "RayCluster",
        spec(json!({"headGroupSpec": {"template": {"spec": {"containers": containers}}}})),
    ))
    .await;
    case.runs(2000 + 300 + 1000).await;
}

pub async fn prebuild(case: &Case, workers: u32) {
    case.create(labelled(
        "kueue.x-k8s.io/prebuilt-workload-name",
        "prebuilt",
        ray("RayCluster", with_workers(2)),
    ))
    .await;
    case.has_event("CannotQueue", "\"prebuilt\" does not exist").await;
    let sets = json!([{"name": "head", "count": 1, "template": template("1")}, {"name": "workers", "count": workers, "template": template("1")}]);
    case.create(kueue("Workload", "prebuilt", json!({"queueName": "queue", "podSets": sets})))
        .await;
}

async fn a_prebuilt_workload_is_used_and_kept(case: &Case) {
    prebuild(case, 2).await;
    case.runs(3000).await;
    let uid = case.only("Workload").await["metadata"]["uid"].clone();
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    assert_eq!(case.has_condition("QuotaReserved", "False").await["reason"], "OnHold");
    case.set("RayCluster", "x", "/spec/suspend", false).await;
    case.runs(3000).await;
    assert_eq!(case.only("Workload").await["metadata"]["uid"], uid);
    case.delete("RayCluster", "x", "Background").await;
    case.is_empty().await;
}

async fn a_prebuilt_workload_that_is_too_small_starts_nothing(case: &Case) {
    prebuild(case, 1).await;
    assert_eq!(case.has_condition("Finished", "True").await["reason"], "OutOfSync");
    case.has_event("CannotQueue", "workers grows from 1 to 2").await;
    case.reaches(0, 0).await;
}

async fn deactivation_stops_it_and_shows_as_uncovered(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    let workload = case.only("Workload").await;
    case.hold("termination").await;
    case.set("Workload", name(&workload), "/spec/active", false).await;
    case.has_terminating(2).await;
    case.has_metric("rayquota_resource_uncovered", &["reason=\"deactivated\""], 2.0).await;
    case.hold("").await;
    case.has_condition("QuotaReserved", "False").await;
    case.set("Workload", name(&workload), "/spec/active", true).await;
    case.runs(2000).await;
}

async fn a_stopped_queue_drains_and_resumes(case: &Case) {
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    case.change_queue(json!({"stopPolicy": "HoldAndDrain"})).await;
    case.has_event("Evicted", "ClusterQueueStopped").await;
    case.reaches(0, 0).await;
    until("no cluster", async || expect(case.list("RayCluster").await.len(), 0)).await;
    case.change_queue(json!({"stopPolicy": "None"})).await;
    case.runs(2500).await;
}

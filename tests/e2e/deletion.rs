//! Quota lasts exactly as long as the pods of a deleted object.

use serde_json::{Value, json};
use support::api::{collection, until};
use support::shapes::*;
use support::stand_in::{label, name};

use crate::case::{Case, expect, is_cleanup, size};
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        quota_goes_back_podset_by_podset,
        an_evicted_job_cleans_up_on_its_reservation,
        a_cleanup_job_that_is_made_twice_takes_one_place,
        orphaned_pods_can_be_preempted,
        a_waiting_object_leaves_nothing_behind,
        the_same_name_again_waits_for_its_own_quota,
    ];
    for kind in ["RayCluster", "RayJob", "RayService"] {
        all.extend(tests![
            cleanup_runs_on_its_reservation(kind, "Background"),
            cleanup_runs_on_its_reservation(kind, "Foreground"),
            orphans_stay_charged(kind),
            the_namespace_goes_after_the_pods(kind),
        ]);
    }
    all
}

async fn cleanup_runs_on_its_reservation(case: &Case, kind: &str, policy: &str) {
    case.create(ray(kind, fault_tolerant())).await;
    case.reaches(size(kind) + 200, size(kind)).await;
    case.hold("termination cleanup").await;
    case.delete(kind, "x", policy).await;
    case.has_pods(2, "terminating", |pod| {
        !label(pod, "ray.io/cluster").is_empty() && pod["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    case.reaches(size(kind) + 200, size(kind)).await;
    // The submitter of a deleted job ends when the job is stopped.
    case.end_jobs("STOPPED").await;
    case.hold("cleanup").await;
    case.runs(200).await;
    case.hold("").await;
    case.is_empty().await;
}

async fn a_cleanup_job_that_is_made_twice_takes_one_place(case: &Case) {
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.reaches(2200, 2000).await;
    case.hold("cleanup").await;
    case.delete("RayCluster", "x", "Background").await;
    case.runs(200).await;
    case.hold("termination cleanup").await;
    case.delete("Job", name(&case.only("Job").await), "Background").await;
    case.has_terminating(1).await;
    case.has_gated(1).await;
    case.hold("").await;
    case.is_empty().await;
}

async fn quota_goes_back_podset_by_podset(case: &Case) {
    case.create(ray("RayCluster", with_workers(2))).await;
    case.runs(3000).await;
    case.hold("termination").await;
    case.delete("RayCluster", "x", "Background").await;
    case.has_terminating(3).await;
    for (left, pod) in [2000, 1000, 0].into_iter().zip(case.live_pods().await) {
        case.api()
            .call("DELETE", &case.path("Pod", name(&pod)), &json!({"gracePeriodSeconds": 0}))
            .await
            .unwrap();
        case.runs(left).await;
    }
    case.is_empty().await;
}

async fn orphans_stay_charged(case: &Case, kind: &str) {
    case.create(ray(kind, plain())).await;
    case.runs(size(kind)).await;
    case.hold("termination").await;
    case.delete(kind, "x", "Orphan").await;
    until("the owner gone", async || expect(case.list(kind).await.len(), 0)).await;
    case.runs(size(kind)).await;
    if kind == "RayJob" {
        case.assert_nothing_restarted().await;
    }
    for leftover in ["RayCluster", "Job", "Pod"] {
        case.api()
            .call(
                "DELETE",
                &collection(leftover, &case.name),
                &json!({"propagationPolicy": "Background"}),
            )
            .await
            .unwrap();
    }
    case.hold("").await;
    case.is_empty().await;
}

async fn orphaned_pods_can_be_preempted(case: &Case) {
    case.set_quota("3").await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.delete("RayCluster", "x", "Orphan").await;
    until("the cluster gone", async || expect(case.list("RayCluster").await.len(), 0)).await;
    case.create(urgent("3")).await;
    case.runs(3000).await;
    case.only("Workload").await;
}

async fn the_namespace_goes_after_the_pods(case: &Case, kind: &str) {
    // No cleanup Job can be made there, and KubeRay gives up on it only after this time.
    case.create(annotated("ray.io/gcs-ft-deletion-timeout", "1", ray(kind, fault_tolerant())))
        .await;
    case.reaches(size(kind) + 200, size(kind)).await;
    let pods = case.live_pods().await.len();
    case.hold("termination").await;
    case.api().call("DELETE", &case.namespace_path(), &Value::Null).await.unwrap();
    case.has_terminating(pods).await;
    case.runs(size(kind)).await;
    case.hold("").await;
    case.is_empty().await;
}

async fn an_evicted_job_cleans_up_on_its_reservation(case: &Case) {
    case.set_quota("3").await;
    case.create(ray("RayJob", fault_tolerant())).await;
    case.reaches(2700, 2500).await;
    case.hold("cleanup").await;
    case.create(urgent("3")).await;
    case.has_pods(1, "cleanup", is_cleanup).await;
    case.runs(200).await;
    case.hold("").await;
    case.runs(3000).await;
}

async fn a_waiting_object_leaves_nothing_behind(case: &Case) {
    case.set_quota("1").await;
    case.create(ray("RayJob", fault_tolerant())).await;
    case.create(named("y", ray("RayService", plain()))).await;
    until("two Workloads", async || expect(case.list("Workload").await.len(), 2)).await;
    case.delete("RayJob", "x", "Foreground").await;
    case.delete("RayService", "y", "Background").await;
    case.is_empty().await;
}

async fn the_same_name_again_waits_for_its_own_quota(case: &Case) {
    case.set_quota("3").await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.hold("termination").await;
    case.delete("RayCluster", "x", "Background").await;
    case.has_terminating(2).await;
    case.create(ray("RayCluster", with_workers(2))).await;
    case.has_event("Waiting", "pods of an earlier run").await;
    case.hold("").await;
    case.runs(3000).await;
}

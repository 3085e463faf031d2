//! How a RayJob ends, and what it holds afterwards.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::{label, merged, name};

use crate::case::{Case, expect};
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_missed_deadline_ends_the_submitter_too,
        it_is_finished_only_after_the_last_pod,
        the_cluster_stays_charged_through_its_ttl,
        a_policy_leaves_what_it_says("DeleteCluster"),
        a_policy_leaves_what_it_says("DeleteWorkers"),
        a_policy_leaves_what_it_says("DeleteSelf"),
        a_policy_leaves_what_it_says("DeleteNone"),
        rules_free_the_cluster_and_keep_the_logs("apply"),
        rules_free_the_cluster_and_keep_the_logs("--server-side"),
        a_retry_waits_for_the_last_attempts_pods,
        a_retry_that_has_grown_queues_again,
        an_interactive_job_is_preempted_while_it_waits,
        a_job_that_fails_validation_holds_nothing,
        a_running_job_that_turns_invalid_stays_charged,
        a_leftover_cluster_is_preempted_and_the_job_never_reruns,
        a_borrowing_job_is_charged_for_its_submitter_alone,
        counts_follow_the_cluster_and_not_the_job,
    ]
}

fn keeping(policy: &str) -> Value {
    let strategy = json!({"onSuccess": {"policy": policy}, "onFailure": {"policy": policy}});
    job(plain(), json!({"shutdownAfterJobFinishes": null, "deletionStrategy": strategy}))
}

async fn it_is_finished_only_after_the_last_pod(case: &Case) {
    case.create(ray("RayJob", fault_tolerant())).await;
    case.reaches(2700, 2500).await;
    case.hold("termination cleanup").await;
    case.end_jobs("FAILED").await;
    case.has_terminating(2).await;
    case.reaches(2200, 2000).await;
    case.hold("cleanup").await;
    case.runs(200).await;
    case.hold("").await;
    assert_eq!(case.has_condition("Finished", "True").await["reason"], "Failed");
    until("no finalizer of ours", async || {
        let finalizers = [case.only("Workload").await, case.get("RayJob", "x").await]
            .map(|object| object["metadata"]["finalizers"].to_string());
        expect(finalizers.concat().contains("rayquota"), false)
    })
    .await;
}

async fn the_cluster_stays_charged_through_its_ttl(case: &Case) {
    case.create(job(plain(), json!({"ttlSecondsAfterFinished": 3600}))).await;
    case.runs(2500).await;
    case.end_jobs("SUCCEEDED").await;
    case.job_is("Complete").await;
    case.runs(2000).await;
    case.set("RayJob", "x", "/spec/ttlSecondsAfterFinished", 1).await;
    assert_eq!(case.has_condition("Finished", "True").await["reason"], "Succeeded");
    case.reaches(0, 0).await;
}

async fn a_policy_leaves_what_it_says(case: &Case, policy: &str) {
    case.create(keeping(policy)).await;
    case.runs(2500).await;
    assert_eq!(
        case.get("RayJob", "x").await["spec"]["deletionStrategy"],
        keeping(policy)["spec"]["deletionStrategy"]
    );
    case.end_jobs("SUCCEEDED").await;
    match policy {
        "DeleteSelf" => case.is_empty().await,
        "DeleteCluster" => drop(case.has_condition("Finished", "True").await),
        "DeleteWorkers" => case.runs(1000).await,
        _ => case.runs(2000).await,
    }
}

/// Applied twice while it waits, when its policy is parked.
async fn rules_free_the_cluster_and_keep_the_logs(case: &Case, how: &str) {
    let rules = |keep_for: u32| {
        let rule = |policy: &str, ttl: u32| json!({"policy": policy, "condition": {"jobStatus": "SUCCEEDED", "ttlSeconds": ttl}});
        json!({"deletionRules": [rule("DeleteCluster", 0), rule("DeleteSelf", keep_for)]})
    };
    case.set_quota("1").await;
    let arguments: Vec<&str> =
        ["apply", "-f", "-"].into_iter().chain((how != "apply").then_some(how)).collect();
    for keep_for in [60, 604_800] {
        case.kubectl(
            &arguments,
            &job(
                plain(),
                json!({"shutdownAfterJobFinishes": null, "deletionStrategy": rules(keep_for)}),
            ),
        )
        .await;
        case.job_is("Suspended").await;
    }
    let only_a_label = json!({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "x", "labels": {"a": "b"}}});
    case.kubectl(&["apply", "--server-side", "--field-manager=other", "-f", "-"], &only_a_label)
        .await;
    case.set_quota("3").await;
    case.runs(2500).await;
    case.end_jobs("SUCCEEDED").await;
    case.has_condition("Finished", "True").await;
    case.reaches(0, 0).await;
    assert_eq!(case.get("RayJob", "x").await["spec"]["deletionStrategy"], rules(604_800));
    assert_eq!(case.only("Pod").await["status"]["phase"], "Succeeded");
    case.set("RayJob", "x", "/spec/deletionStrategy", rules(1)).await;
    case.is_empty().await;
}

/// Fails the first attempt, and returns when the second's cluster exists beside the first's pods.
async fn fail_once(case: &Case) {
    let first = case.only("RayCluster").await;
    case.hold("termination").await;
    case.end_jobs("FAILED").await;
    until("a second cluster", async || {
        let clusters = case.list("RayCluster").await;
        let has_moved_on = case.get("RayJob", "x").await["status"]["failed"] == 1;
        expect(has_moved_on && clusters.iter().all(|cluster| name(cluster) != name(&first)), true)
    })
    .await;
    case.end_jobs("").await;
}

async fn a_retry_waits_for_the_last_attempts_pods(case: &Case) {
    case.create(job(plain(), json!({"backoffLimit": 1}))).await;
    case.runs(2500).await;
    let workload = case.only("Workload").await;
    fail_once(case).await;
    case.has_field(
        "RayCluster",
        name(&case.only("RayCluster").await),
        "/status/state",
        "suspended",
    )
    .await;
    case.reaches(2500, 2000).await;
    case.hold("").await;
    case.has_terminating(0).await;
    case.runs(2500).await;
    assert_eq!(case.only("Workload").await["metadata"]["uid"], workload["metadata"]["uid"]);
}

async fn a_retry_that_has_grown_queues_again(case: &Case) {
    case.create(job(plain(), json!({"backoffLimit": 1}))).await;
    case.runs(2500).await;
    case.set("RayJob", "x", "/spec/rayClusterSpec/workerGroupSpecs/0/replicas", 3).await;
    fail_once(case).await;
    case.has_event("Requeued", "workers grows from 1 to 3").await;
    case.hold("").await;
    case.runs(4500).await;
}

async fn a_missed_deadline_ends_the_submitter_too(case: &Case) {
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    case.set("RayJob", "x", "/spec/activeDeadlineSeconds", 1).await;
    case.job_is("Failed").await;
    case.has_event("SubmitterStopped", "").await;
    case.has_condition("Finished", "True").await;
    case.reaches(0, 0).await;
}

async fn an_interactive_job_is_preempted_while_it_waits(case: &Case) {
    case.set_quota("3").await;
    case.create(job(plain(), json!({"submissionMode": "InteractiveMode", "entrypoint": null})))
        .await;
    case.job_is("Waiting").await;
    case.create(urgent("3")).await;
    case.runs(3000).await;
    case.delete("RayCluster", "urgent", "Background").await;
    case.runs(2000).await;
    case.set("RayJob", "x", "/spec/jobId", "submitted").await;
    case.end_jobs("SUCCEEDED").await;
    case.has_condition("Finished", "True").await;
}

async fn a_job_that_fails_validation_holds_nothing(case: &Case) {
    case.set_quota("1").await;
    case.create(keeping("DeleteNone")).await;
    case.only("Workload").await;
    case.set("RayJob", "x", "/spec/runtimeEnvYAML", "[").await;
    case.job_is("ValidationFailed").await;
    assert_eq!(case.has_condition("Finished", "True").await["reason"], "Failed");
    case.has_field("RayJob", "x", "/spec/deletionStrategy/onSuccess/policy", "DeleteNone").await;
}

async fn a_running_job_that_turns_invalid_stays_charged(case: &Case) {
    case.set_quota("3").await;
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    case.set("RayJob", "x", "/spec/runtimeEnvYAML", "[").await;
    case.job_is("ValidationFailed").await;
    case.runs(2500).await;
    case.create(urgent("3")).await;
    case.runs(3000).await;
}

async fn a_leftover_cluster_is_preempted_and_the_job_never_reruns(case: &Case) {
    case.set_quota("3").await;
    case.create(keeping("DeleteNone")).await;
    case.runs(2500).await;
    case.end_jobs("SUCCEEDED").await;
    case.job_is("Complete").await;
    let ended = case.get("RayJob", "x").await;
    case.create(urgent("3")).await;
    case.runs(3000).await;
    case.delete("RayCluster", "urgent", "Background").await;
    case.has_condition("Finished", "True").await;
    case.reaches(0, 0).await;
    let job = case.get("RayJob", "x").await;
    assert_eq!((&job["spec"], &job["status"]), (&ended["spec"], &ended["status"]));
}

async fn a_borrowing_job_is_charged_for_its_submitter_alone(case: &Case) {
    case.set_quota("2").await;
    case.create(named("shared", ray("RayCluster", plain()))).await;
    let borrower = json!({"rayClusterSpec": null, "shutdownAfterJobFinishes": null, "clusterSelector": {"ray.io/cluster": "shared"}});
    case.create(merged(&ray("RayJob", plain()), &json!({"spec": borrower}))).await;
    case.has_gated(1).await;
    case.has_event("Waiting", "cpu 0.5").await;
    case.set_quota("3").await;
    case.runs(2500).await;
    case.end_jobs("SUCCEEDED").await;
    case.has_event("Finished", "").await;
    case.runs(2000).await;
    assert!(case.live_pods().await.iter().all(|pod| label(pod, "ray.io/cluster") == "shared"));
    case.assert_nothing_restarted().await;
}

async fn counts_follow_the_cluster_and_not_the_job(case: &Case) {
    case.create(ray("RayJob", with_workers(2))).await;
    case.runs(3500).await;
    let cluster = case.only("RayCluster").await;
    let warning =
        case.set("RayJob", "x", "/spec/rayClusterSpec/workerGroupSpecs/0/replicas", 9).await;
    assert!(warning.contains(&format!("edit RayCluster/{}", name(&cluster))), "{warning}");
    case.set_replicas(name(&cluster), 1).await;
    case.runs(2500).await;
    assert_eq!(case.deleted_pods().await.len(), 1);
}

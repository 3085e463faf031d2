//! The steps of docs/trial.md: rayquota beside Kueue's built-in integration, the switch, and the way back.

use serde_json::{Value, json};
use support::api::{collection, until};
use support::shapes::*;
use support::stand_in::{items, label, merged, name};
use support::upstream::built_in;

use crate::bursts::{between, newcomer, shrinkable};
use crate::case::{Case, is_cleanup, size};
use crate::excuses::any_pod;
use crate::helm::{CHART, Release};
use crate::operations::remove_webhooks;
use crate::{Test, alone, tests};

const CLAIM: &str = "rayquota.dev/claim";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        our_label_works_after_the_switch("RayCluster"),
        our_label_works_after_the_switch("RayJob"),
        our_label_works_after_the_switch("RayService"),
    ];
    all.extend(alone(tests![a_trial_takes_only_what_has_our_label]));
    all
}

pub fn tests_beside_the_built_in() -> Vec<Test> {
    alone(tests![
        the_ladder_is_climbed_and_left_by_the_manual,
        each_kind_is_covered_to_its_last_pod,
        both_integrations_share_a_queue,
        a_namespace_that_kueue_takes_whole_can_be_left_to_us("default-queue"),
        a_namespace_that_kueue_takes_whole_can_be_left_to_us("every-job"),
        an_outage_blocks_only_our_label,
        uninstalling_a_trial_leaves_the_built_in_alone,
        rayquota_stands_back_if_the_built_in_returns,
    ])
}

async fn start_trial_beside(case: &Case, kueues_settings: Value) {
    case.stack.kill_rayquota();
    case.stack.restart_kueue(merged(&built_in(), &kueues_settings)).await;
    case.stack.start_trial().await;
}

/// The built-in integration frees an object's quota while its pods still run.
async fn create_theirs(case: &Case, name: &str, object: Value) {
    case.excuse(name, any_pod).await;
    until(name, async || case.try_create(named(name, object.clone())).await).await;
}

async fn assert_theirs_are_untouched(case: &Case) {
    for (object, _) in case.history().await {
        let mut managers = items(&object["metadata"]["managedFields"]).iter();
        let is_written = managers.any(|entry| entry["manager"] == "rayquota");
        let is_marked = object["metadata"].to_string().contains("rayquota.dev/");
        assert!(!name(&object).contains("their") || !(is_written || is_marked), "{object}");
    }
}

async fn has_workloads(case: &Case, ours: usize, theirs: usize) {
    case.has("Workload", ours, "our", |workload| !label(workload, CLAIM).is_empty()).await;
    case.has("Workload", theirs, "their", |workload| label(workload, CLAIM).is_empty()).await;
}

async fn our_label_works_after_the_switch(case: &Case, kind: &str) {
    // With this queue, Kueue's pod integration would take the pods of an object that lacks its label.
    case.create(kueue("LocalQueue", "default", json!({"clusterQueue": case.name}))).await;
    case.create(opted_in(ray(kind, plain()))).await;
    case.runs(size(kind)).await;
    assert_eq!(case.only("Workload").await["spec"]["queueName"], "queue");
    case.delete_all().await;
}

async fn a_trial_takes_only_what_has_our_label(case: &Case) {
    case.stack.start_trial().await;
    create_theirs(case, "theirs", ray("RayCluster", plain())).await;
    case.reaches(0, 2000).await;
    let arguments = ["submit", "-n", &case.name, "--name=x", "--no-wait", "--", "true"];
    let (is_submitted, printed) = case.stack.rayquota(&arguments).await;
    assert!(is_submitted, "{printed}");
    let job = case.get("RayJob", "x").await;
    assert_eq!([label(&job, OWN_QUEUE), label(&job, QUEUE)], ["queue", ""]);
    case.has_condition("PodsReady", "True").await;
    case.delete_all().await;
    assert_theirs_are_untouched(case).await;
}

async fn each_kind_is_covered_to_its_last_pod(case: &Case) {
    start_trial_beside(case, json!({})).await;
    for kind in ["RayCluster", "RayJob", "RayService"] {
        case.create(opted_in(ray(kind, fault_tolerant()))).await;
        case.reaches(size(kind) + 200, size(kind)).await;
        has_workloads(case, 1, 0).await;
        case.hold("cleanup").await;
        case.delete(kind, "x", "Background").await;
        case.has_pods(1, "cleanup", is_cleanup).await;
        // A job's submitter stays for as long as the job does, which is until the cleanup has ended.
        case.runs(if kind == "RayJob" { 700 } else { 200 }).await;
        case.hold("").await;
        case.is_empty().await;
    }
}

async fn both_integrations_share_a_queue(case: &Case) {
    start_trial_beside(case, json!({})).await;
    case.set_quota("5").await;
    case.create(opted_in(shrinkable("RayCluster", between(1, 4)))).await;
    case.runs(5000).await;
    create_theirs(case, "theirs", newcomer("2")).await;
    case.has_pods(1, "their", |pod| label(pod, "ray.io/cluster") == "theirs").await;
    case.runs(5000).await;
    let ours = [&*format!("namespace=\"{}\"", case.name), "resource=\"cpu\""];
    case.has_metric("rayquota_resource_reserved", &ours, 3.0).await;
    assert!(case.deleted_pods().await.iter().all(|pod| pod.contains("worker")));
    case.delete_all().await;
    assert_theirs_are_untouched(case).await;
}

async fn a_namespace_that_kueue_takes_whole_can_be_left_to_us(case: &Case, cause: &str) {
    let system = ["kube-system", "kueue-system", "rayquota-system", "default"];
    let outside =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": system});
    let settings = |expressions: Value| {
        let selector = json!({"matchExpressions": expressions});
        json!({"manageJobsWithoutQueueName": cause == "every-job", "managedJobsNamespaceSelector": selector})
    };
    let mut reason = "manageJobsWithoutQueueName";
    if cause == "default-queue" {
        case.create(kueue("LocalQueue", "default", json!({"clusterQueue": case.name}))).await;
        reason = "a LocalQueue named default";
    }
    start_trial_beside(case, settings(json!([outside]))).await;
    let dry_run = collection("RayCluster", &case.name) + "?dryRun=All";
    let is_refused = async |object: Value| {
        let refusal = until("a refusal", async || {
            case.api().call("POST", &dry_run, &object).await.err().ok_or("accepted".to_owned())
        });
        let refusal = refusal.await;
        assert!(refusal.contains(reason) && refusal.contains("label namespace"), "{refusal}");
    };
    is_refused(opted_in(ray("RayCluster", plain()))).await;

    let mark = ["label", "namespace", &case.name, "rayquota.dev/queue-name=queue"];
    case.api().kubectl(&mark, "").await.unwrap();
    is_refused(ray("RayCluster", plain())).await;
    let unmarked = json!({"key": OWN_QUEUE, "operator": "DoesNotExist"});
    case.stack.restart_kueue(merged(&built_in(), &settings(json!([outside, unmarked])))).await;
    let labelled_for_kueue = named("kueues", ray("RayCluster", plain()));
    case.kubectl(&["apply", "-f", "-"], &labelled_for_kueue).await;
    case.create(named("ours", opted_in(ray("RayService", plain())))).await;
    case.create(named("none", labelled(QUEUE, Value::Null, ray("RayJob", plain())))).await;
    case.runs(6500).await;
    case.kubectl(&["apply", "-f", "-"], &labelled_for_kueue).await;
    assert_eq!(
        case.get("RayCluster", "kueues").await["metadata"]["labels"],
        json!({OWN_QUEUE: "queue"})
    );
    has_workloads(case, 3, 0).await;
    case.assert_nothing_restarted().await;
    case.delete_all().await;
}

async fn an_outage_blocks_only_our_label(case: &Case) {
    start_trial_beside(case, json!({})).await;
    case.stack.kill_rayquota();
    let refusal = case.try_create(opted_in(ray("RayCluster", plain()))).await.unwrap_err();
    assert!(refusal.contains("ray.rayquota.dev"), "{refusal}");
    create_theirs(case, "theirs", ray("RayJob", plain())).await;
    let waits = json!({"metadata": {"finalizers": ["ray.io/wait-for-job-completion"]}});
    create_theirs(case, "theirs2", merged(&ray("RayCluster", plain()), &waits)).await;
    case.has_pods(5, "their", |_| true).await;
    case.delete("RayCluster", "theirs2", "Background").await;
    case.patch("RayCluster", "theirs2", json!({"metadata": {"finalizers": null}})).await;
    case.end_jobs("SUCCEEDED").await;
    case.reaches(0, 0).await;
    case.delete_all().await;
}

async fn install_trial_with_helm(case: &Case) -> Release<'_> {
    let release = Release::install(case, CHART, &["--set=trial=true"]).await;
    release.start().await;
    case.stack.await_webhook_for(opted_in(ray("RayCluster", plain()))).await;
    release
}

async fn uninstalling_a_trial_leaves_the_built_in_alone(case: &Case) {
    case.stack.kill_rayquota();
    case.stack.restart_kueue(built_in()).await;
    let release = install_trial_with_helm(case).await;
    let waits = json!({"metadata": {"finalizers": ["ray.io/wait-for-job-completion"]}});
    create_theirs(case, "theirs", merged(&ray("RayCluster", plain()), &waits)).await;
    case.create(opted_in(ray("RayCluster", plain()))).await;
    case.runs(4000).await;
    let (ending, printed) = release.uninstall().await;
    assert!(ending.is_err() && printed.contains("nothing was changed"), "{printed}");
    assert!(printed.contains("RayCluster/x") && !printed.contains("theirs"), "{printed}");
    has_workloads(case, 1, 1).await;

    case.delete("RayCluster", "x", "Background").await;
    has_workloads(case, 0, 1).await;
    let (ending, printed) = release.uninstall().await;
    assert!(ending.is_ok() && printed.contains("changed 0 objects"), "{printed}");
    case.runs(2000).await;
    assert_theirs_are_untouched(case).await;
    case.patch("RayCluster", "theirs", json!({"metadata": {"finalizers": null}})).await;
    case.delete_all().await;
}

async fn the_ladder_is_climbed_and_left_by_the_manual(case: &Case) {
    case.stack.kill_rayquota();
    remove_webhooks(case).await;
    case.stack.restart_kueue(built_in()).await;
    case.stack.install().await;
    let release = install_trial_with_helm(case).await;
    let rayquota = async |command: &str| {
        case.stack.rayquota(&[command, "--install-namespace", &release.namespace]).await
    };
    create_theirs(case, "their-cluster", ray("RayCluster", plain())).await;
    create_theirs(case, "their-job", ray("RayJob", plain())).await;
    create_theirs(case, "their-service", ray("RayService", plain())).await;
    case.create(opted_in(ray("RayCluster", plain()))).await;
    case.runs(8500).await;
    has_workloads(case, 1, 3).await;

    // With the full settings, rayquota still stands back.
    let end_trial = ["upgrade", "rayquota", CHART, "--reuse-values", "--set=trial=false"];
    release.helm(&end_trial).await.unwrap();
    release.start().await;
    create_theirs(case, "their-late", ray("RayCluster", plain())).await;
    case.runs(10_500).await;
    has_workloads(case, 1, 4).await;
    assert_theirs_are_untouched(case).await;

    // Kueue's webhooks no longer hold these back, and rayquota has yet to notice.
    case.stack.restart_kueue(json!({})).await;
    let stored = case.create(named("at-once", ray("RayCluster", plain()))).await;
    assert_eq!(stored["spec"]["suspend"], true);
    case.set_replicas("their-cluster", 2).await;
    case.create(named("later", opted_in(ray("RayJob", plain())))).await;
    case.runs(16_000).await;
    has_workloads(case, 8, 0).await;
    case.assert_nothing_restarted().await;

    let (is_detached, printed) = rayquota("detach").await;
    assert!(!is_detached && printed.contains("RayCluster/x"), "{printed}");
    case.delete("RayCluster", "x", "Background").await;
    case.delete("RayJob", "later", "Background").await;
    has_workloads(case, 6, 0).await;
    case.runs(11_500).await;
    case.stack.kill_rayquota();
    case.excuse("at-once", any_pod).await;
    let (is_detached, printed) = rayquota("detach").await;
    assert!(is_detached, "{printed}");
    case.stack.restart_kueue(built_in()).await;
    release.uninstall().await.0.unwrap();
    has_workloads(case, 0, 5).await;
    case.runs(11_500).await;
    case.delete_all().await;
}

async fn rayquota_stands_back_if_the_built_in_returns(case: &Case) {
    // Our Workloads leave out `env`, so the built-in integration does not take this one for its own.
    let mut cluster = plain();
    let head = &mut cluster["headGroupSpec"]["template"]["spec"]["containers"][0];
    head["env"] = json!([{"name": "A", "value": "a"}]);
    case.create(ray("RayCluster", cluster)).await;
    case.create(named("ours", opted_in(ray("RayCluster", plain())))).await;
    case.runs(4000).await;
    case.excuse("x", any_pod).await;
    case.stack.restart_kueue(built_in()).await;
    // It stops the cluster, deletes our Workload, and starts the cluster again on one of its own.
    case.has_pods(2, "restarted", |pod| label(pod, CLAIM).is_empty()).await;
    case.runs(4000).await;
    assert!(case.deleted_pods().await.iter().all(|pod| !pod.starts_with("ours")));
    case.delete_all().await;
    // The next test needs a rayquota that has no built-in integration to wait for.
    case.stack.kill_rayquota();
}

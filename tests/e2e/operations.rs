//! What admins do: flip the gate, change settings, restart, and get the installation wrong.

use std::path::Path;

use serde_json::{Value, json};
use support::api::{collection, until};
use support::control_plane::free_port;
use support::shapes::*;
use support::stand_in::{is_terminating, label, name};

use crate::case::{Case, expect, is_cleanup};
use crate::excuses::any_pod;
use crate::growth::elastic;
use crate::{Test, alone, tests};

const GATE_OFF: &str = "--feature-gates=KubeRayAccountForRedisCleanup=false";

pub fn tests() -> Vec<Test> {
    let mut all = tests![missing_permissions_are_named, embedded_admission_knows_its_limits];
    all.extend(alone(tests![
        a_gate_flip_restarts_nothing,
        cleanup_can_ride_on_the_head,
        new_settings_apply_from_the_next_admission,
        deletions_finish_after_an_outage,
        a_restart_during_growth_leaks_nothing,
        a_stuck_pod_is_given_up,
        it_is_quiet_at_rest_and_after_a_restart,
        what_got_past_the_webhook_is_caught,
        a_lost_certificate_is_replaced,
        detach_takes_our_marks_off,
    ]));
    all
}

pub async fn remove_webhooks(case: &Case) {
    let path = collection("MutatingWebhookConfiguration", "") + "/rayquota";
    case.api().call("DELETE", &path, &Value::Null).await.unwrap();
    let (path, probe) = (
        collection("RayCluster", &case.name) + "?dryRun=All",
        named("probe", ray("RayCluster", plain())),
    );
    let is_called =
        |reply: Result<_, String>| reply.is_err_and(|error| error.contains("ray.rayquota.dev"));
    until("the webhook gone", async || {
        expect(is_called(case.api().call("POST", &path, &probe).await), false)
    })
    .await;
}

pub async fn failure_of_run(case: &Case, kubeconfig: &Path, flags: &[&str]) -> String {
    let mut command = case.stack.run_command(kubeconfig, [free_port(), free_port(), free_port()]);
    command.args(flags);
    let output = tokio::process::Command::from(command).output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

async fn missing_permissions_are_named(case: &Case) {
    case.create(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nobody"}}),
    )
    .await;
    let message =
        failure_of_run(case, &case.stack.plane.kubeconfig_for(&case.name, "nobody").await, &[])
            .await;
    assert!(
        message.contains("nobody may not") && message.contains("watch rayjobs in ray.io"),
        "{message}"
    );
}

async fn embedded_admission_knows_its_limits(case: &Case) {
    if case.stack.upstream.is_some() {
        let message = failure_of_run(case, &case.api().kubeconfig, &["--admission=embedded"]).await;
        assert!(message.contains("Kueue is installed"), "{message}");
    } else {
        case.change_queue(json!({"cohortName": "all"})).await;
        until("the queue inactive", async || {
            expect(
                case.cluster_queue().await["status"]["conditions"][0]["reason"].clone(),
                json!("RequiresKueue"),
            )
        })
        .await;
        case.create(ray("RayCluster", plain())).await;
        case.has_event("Waiting", "does not support cohorts; install Kueue").await;
    }
}

async fn a_gate_flip_restarts_nothing(case: &Case) {
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.reaches(2200, 2000).await;
    case.stack.restart_rayquota(json!({}), &[GATE_OFF]).await;
    case.runs(2000).await;
    assert_eq!(
        case.stack.metric("rayquota_feature_enabled", &["KubeRayAccountForRedisCleanup"]).await,
        0.0
    );
    case.create(named("y", ray("RayCluster", fault_tolerant()))).await;
    case.runs(4000).await;

    case.hold("cleanup").await;
    case.excuse("y", is_cleanup).await;
    case.delete("RayCluster", "y", "Background").await;
    case.has_metric("rayquota_resource_uncovered", &["reason=\"redis-cleanup\""], 0.2).await;
    case.hold("").await;
    case.runs(2000).await;
    case.end_excuses().await;

    case.stack.restart_rayquota(json!({}), &[]).await;
    assert_eq!(case.stack.metric("rayquota_feature_enabled", &[]).await, 1.0);
    case.create(named("z", ray("RayCluster", fault_tolerant()))).await;
    case.reaches(4200, 4000).await;
    assert!(case.deleted_pods().await.iter().all(|pod| pod.starts_with('y')));

    // The set that it gave back is not growth, whatever its user edits later.
    case.set_replicas("x", 0).await;
    case.reaches(3200, 3000).await;
    assert!(!case.deleted_pods().await.iter().any(|pod| pod.starts_with("x-head")));
}

async fn cleanup_can_ride_on_the_head(case: &Case) {
    case.stack.restart_rayquota(json!({"redisCleanup": {"placement": "head"}}), &[]).await;
    let mut cluster = fault_tolerant();
    cluster["headGroupSpec"]["template"] = template("100m");
    case.create(ray("RayCluster", cluster)).await;
    case.reaches(1200, 1100).await;
    case.hold("cleanup").await;
    case.delete("RayCluster", "x", "Background").await;
    assert_eq!(
        label(&case.has_pods(1, "cleanup", is_cleanup).await[0], "kueue.x-k8s.io/podset"),
        "head"
    );
    case.runs(200).await;
    case.hold("").await;
    case.is_empty().await;
}

async fn new_settings_apply_from_the_next_admission(case: &Case) {
    case.excuse("unlabelled", any_pod).await;
    case.create(labelled("team", "a", ray("RayCluster", with_workers(2)))).await;
    case.create(named("unlabelled", labelled(QUEUE, Value::Null, ray("RayCluster", plain()))))
        .await;
    case.reaches(3000, 5000).await;
    let sidecar = json!({"name": "agent", "resources": {"requests": {"cpu": "100m"}}});
    let settings = json!({"manageJobsWithoutQueueName": true, "labelKeysToCopy": ["team"], "kuberay": {"workerSidecarContainers": [sidecar]}});
    case.stack.restart_rayquota(settings, &[]).await;
    case.has_event("Unadmitted", "names no queue").await;
    case.has_metric("rayquota_resource_uncovered", &["reason=\"unadmitted\""], 2.0).await;
    case.set_replicas("x", 1).await;
    case.reaches(2000, 4000).await;
    assert_eq!(case.deleted_pods().await.len(), 1);
    case.delete("RayCluster", "unlabelled", "Background").await;

    let held =
        case.create(named("new", labelled(QUEUE, Value::Null, ray("RayCluster", plain())))).await;
    assert_eq!(held["spec"]["suspend"], true);
    case.delete("RayCluster", "new", "Background").await;
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    case.reaches(0, 0).await;
    case.end_excuses().await;
    case.set_replicas("x", 2).await;
    case.set("RayCluster", "x", "/spec/suspend", false).await;
    case.reaches(3200, 3000).await;
    assert_eq!(label(&case.only("Workload").await, "team"), "a");
    // The operator was not told to add that sidecar, so its quota is spare until the cluster goes.
    case.delete("RayCluster", "x", "Background").await;
    case.is_empty().await;
}

async fn deletions_finish_after_an_outage(case: &Case) {
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.create(named("y", ray("RayJob", fault_tolerant()))).await;
    case.create(named("z", ray("RayService", plain()))).await;
    case.reaches(6900, 6500).await;
    case.stack.kill_rayquota();
    assert!(case.try_create(named("new", ray("RayCluster", plain()))).await.is_err());
    for (kind, name) in [("RayCluster", "x"), ("RayJob", "y"), ("RayService", "z")] {
        case.delete(kind, name, "Background").await;
    }
    // KubeRay finishes the cluster and the service alone; the job waits to have its cleanup run.
    case.only("RayCluster").await;
    case.stack.restart_rayquota(json!({}), &[]).await;
    case.is_empty().await;
    let history = case.history().await;
    assert!(history.iter().any(|(pod, _)| is_cleanup(pod) && name(pod).starts_with('y')));
}

async fn a_restart_during_growth_leaks_nothing(case: &Case) {
    case.set_quota("2").await;
    case.create(elastic("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set_replicas("x", 3).await;
    case.has_event("GrowthWaiting", "").await;
    case.stack.kill_rayquota();
    case.set_quota("4").await;
    case.stack.restart_rayquota(json!({}), &[]).await;
    case.runs(4000).await;
    case.assert_nothing_restarted().await;
}

async fn a_stuck_pod_is_given_up(case: &Case) {
    case.stack.restart_rayquota(json!({"stuckPodTimeout": "2s"}), &[]).await;
    let head = json!({"template": {"spec": {"terminationGracePeriodSeconds": 1}}});
    case.create(ray("RayCluster", spec(json!({"headGroupSpec": head, "workerGroupSpecs": []}))))
        .await;
    case.runs(1000).await;
    case.hold("termination").await;
    case.excuse("x", is_terminating).await;
    case.delete("RayCluster", "x", "Background").await;
    case.has_event("PodStuck", "Gave up on pod x-head").await;
    case.reaches(0, 1000).await;
    case.has_metric("rayquota_stuck_pods", &[], 1.0).await;
    case.has_metric("rayquota_resource_uncovered", &["reason=\"stuck\""], 1.0).await;
    case.hold("").await;
    case.is_empty().await;
}

async fn it_is_quiet_at_rest_and_after_a_restart(case: &Case) {
    case.set_quota("5").await;
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.create(named("y", ray("RayJob", plain()))).await;
    case.reaches(4700, 4500).await;
    case.create(named("z", ray("RayCluster", plain()))).await;
    case.has_event("Waiting", "").await;
    let versions = async || {
        let workloads = case.list("Workload").await;
        let ready = workloads
            .iter()
            .filter(|workload| support::stand_in::has_condition(workload, "PodsReady"));
        let events = case
            .list("Event")
            .await
            .into_iter()
            .filter(|event| event["reportingComponent"] == "rayquota.dev/controller");
        expect(ready.count(), 2)?;
        Ok(workloads
            .into_iter()
            .chain(events)
            .map(|object| object["metadata"]["resourceVersion"].clone())
            .collect::<Vec<_>>())
    };
    let before = until("both ready", versions).await;
    case.stack.restart_rayquota(json!({}), &[]).await;
    until("all three reconciled", async || {
        expect(case.stack.metric("rayquota_reconcile_total", &[]).await >= 3.0, true)
    })
    .await;
    assert_eq!(versions().await, Ok(before));
}

async fn what_got_past_the_webhook_is_caught(case: &Case) {
    case.set_quota("3").await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.stack.kill_rayquota();
    remove_webhooks(case).await;
    case.excuse("x", |pod| label(pod, "ray.io/node-type") == "worker").await;
    case.set_replicas("x", 5).await;
    // The CRD's pattern lets this through, and neither we nor Kueue can use it.
    let negative = spec(json!({"suspend": true, "headGroupSpec": {"template": template("-1")}}));
    case.create(named("malformed", ray("RayCluster", negative))).await;
    case.stack.restore().await;
    case.has_event("Requeued", "workers grows from 1 to 5").await;
    case.has_event("CannotQueue", "is negative").await;
    case.create(named("y", ray("RayCluster", with_workers(2)))).await;
    case.runs(3000).await;
    case.end_excuses().await;
    case.patch("RayCluster", "malformed", json!({"metadata": {"labels": {"still": "editable"}}}))
        .await;
    case.delete("RayCluster", "malformed", "Background").await;
}

async fn a_lost_certificate_is_replaced(case: &Case) {
    let secret = "/api/v1/namespaces/rayquota-system/secrets/rayquota-webhook-certificates";
    let bundle = async || {
        let configuration = case
            .api()
            .get(&(collection("MutatingWebhookConfiguration", "") + "/rayquota"))
            .await
            .unwrap();
        configuration["webhooks"][0]["clientConfig"]["caBundle"].clone()
    };
    let old = bundle().await;
    case.api().call("PATCH", secret, &json!({"data": null})).await.unwrap();
    until("a new certificate", async || expect(bundle().await == old, false)).await;
    case.stack.await_webhook().await;
}

async fn detach_takes_our_marks_off(case: &Case) {
    case.set_quota("5").await;
    case.create(ray("RayJob", fault_tolerant())).await;
    case.create(named(
        "scaling",
        ray(
            "RayCluster",
            spec(
                json!({"enableInTreeAutoscaling": true, "workerGroupSpecs": [group("workers", 0)]}),
            ),
        ),
    ))
    .await;
    case.reaches(4200, 4000).await;
    case.create(named("parked", job(plain(), json!({"shutdownAfterJobFinishes": null})))).await;
    case.has_event("Waiting", "").await;
    let line = |report: &str, object: &str| {
        let is_about =
            |line: &&str| line.starts_with(&format!("{} ", case.name)) && line.contains(object);
        report.lines().filter(is_about).collect::<String>()
    };

    let (is_clean, report) = case.stack.rayquota(&["detach", "--dry-run"]).await;
    assert!(
        !is_clean && line(&report, "RayJob/parked").contains("shutdownAfterJobFinishes"),
        "{report}"
    );
    assert!(line(&report, "RayJob/x").contains("restart"), "{report}");
    assert_eq!(case.get("RayJob", "parked").await["spec"]["suspend"], true);

    let (is_done, report) = case.stack.rayquota(&["detach"]).await;
    assert!(!is_done && report.contains("nothing was changed"), "{report}");
    case.stack.await_webhook().await;

    case.stack.kill_rayquota();
    case.excuse("parked", any_pod).await;
    let (is_done, report) = case.stack.rayquota(&["detach", "--force"]).await;
    assert!(is_done, "{report}");
    for kind in ["RayJob", "RayCluster", "Workload"] {
        let without_owners = |object: Value| {
            support::stand_in::merged(&object, &json!({"metadata": {"managedFields": null}}))
        };
        let all: Value = case.list(kind).await.into_iter().map(without_owners).collect();
        assert!(!all.to_string().contains("rayquota.dev"), "{report}\n{all}");
    }
    assert_ne!(case.get("RayJob", "parked").await["spec"]["shutdownAfterJobFinishes"], true);
    let scaling = case.get("RayCluster", "scaling").await;
    assert_eq!(scaling["metadata"]["annotations"]["kueue.x-k8s.io/elastic-job"], "true");
    assert_eq!(
        scaling["spec"]["headGroupSpec"]["template"]["spec"]["schedulingGates"],
        json!([{"name": "kueue.x-k8s.io/elastic-job"}])
    );
    case.assert_nothing_restarted().await;
}

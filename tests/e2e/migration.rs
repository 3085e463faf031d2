//! The steps of docs/migration.md, in both directions.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::{label, merged, name};

use crate::case::{Case, expect};
use crate::excuses::any_pod;
use crate::growth::elastic;
use crate::helm::{CHART, Release};
use crate::operations::remove_webhooks;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    alone(tests![
        the_chart_moves_in_as_the_manual_says,
        an_ended_job_can_be_deleted_after_detach,
        adoption_restarts_nothing,
        an_adopted_service_sheds_its_old_placement,
        detach_foresees_what_the_built_in_does
    ])
}

async fn use_built_in(case: &Case) {
    case.stack.restart_kueue(support::upstream::built_in()).await;
}

pub async fn replace_by_built_in(case: &Case) {
    case.stack.kill_rayquota();
    remove_webhooks(case).await;
    use_built_in(case).await;
}

async fn begin_with_built_in(case: &Case) {
    replace_by_built_in(case).await;
    case.create_global(kueue("ResourceFlavor", &case.name, json!({"nodeLabels": {"pool": "old"}})))
        .await;
}

/// Until rayquota runs, its webhook refuses every write to a Ray object, so none slips between.
pub async fn move_in(case: &Case) {
    case.stack.install().await;
    case.stack.restart_kueue(json!({})).await;
    case.stack.start_rayquota(json!({}), &[]).await;
    case.stack.await_webhook().await;
}

/// Kueue's stock webhooks are in place, and cover Deployments.
async fn the_chart_moves_in_as_the_manual_says(case: &Case) {
    use_built_in(case).await;
    let release = Release::install(case, CHART, &[]).await;
    release.helm(&["uninstall", "rayquota", "--no-hooks"]).await.unwrap();
    until("a cluster for the built-in integration", async || {
        case.try_create(ray("RayCluster", plain())).await
    })
    .await;
    case.runs(2000).await;
    let before = workload_uids(case).await;

    release.helm(&["install", "rayquota", CHART, "--set=replicas=0"]).await.unwrap();
    case.stack.restart_kueue(json!({})).await;
    let scale_up = ["upgrade", "rayquota", CHART, "--reuse-values", "--set=replicas=2"];
    release.helm(&scale_up).await.unwrap();
    assert_eq!(release.get("Deployment", "rayquota").await["spec"]["replicas"], 2);
    release.start().await;
    case.has_event("Adopted", "").await;
    case.runs(2000).await;
    assert_eq!(workload_uids(case).await, before);
    case.assert_nothing_restarted().await;
    release.discard().await;
}

async fn an_ended_job_can_be_deleted_after_detach(case: &Case) {
    let rules = json!([{"policy": "DeleteWorkers", "condition": {"jobStatus": "SUCCEEDED"}}]);
    let policy =
        json!({"shutdownAfterJobFinishes": null, "deletionStrategy": {"deletionRules": rules}});
    case.create(job(plain(), policy)).await;
    case.job_is("Running").await;
    case.end_jobs("SUCCEEDED").await;
    case.runs(1000).await;

    case.stack.kill_rayquota();
    // The built-in integration holds no quota for a job that has ended.
    case.excuse("x", any_pod).await;
    let (_, report) = case.stack.rayquota(&["detach", "--force"]).await;
    use_built_in(case).await;
    let ours: String = report.lines().filter(|line| line.starts_with(&case.name)).collect();
    assert!(ours.contains("RayJob/x") && ours.contains("loses its queue label"), "{report}");
    case.reaches(0, 1000).await;
    case.delete("RayJob", "x", "Background").await;
    case.is_empty().await;
}

async fn workload_uids(case: &Case) -> Vec<Value> {
    case.list("Workload")
        .await
        .into_iter()
        .map(|workload| workload["metadata"]["uid"].clone())
        .collect()
}

/// rayquota cannot see a submitter pod that KubeRay 1.6 made before it came, and so cannot label it.
/// With the label, the audit checks that the job's Workload covers that pod all the same.
async fn name_the_submitters_claim(case: &Case) {
    let claim = case.get("RayJob", "job").await["metadata"]["uid"].take();
    let is_unseen = |pod: &&Value| {
        label(pod, "batch.kubernetes.io/job-name") == "job"
            && label(pod, "ray.io/originated-from-crd").is_empty()
    };
    for pod in case.live_pods().await.iter().filter(is_unseen) {
        let labels = json!({"metadata": {"labels": {"rayquota.dev/claim": claim}}});
        case.patch("Pod", name(pod), labels).await;
    }
}

async fn adoption_restarts_nothing(case: &Case) {
    case.excuse("short", |pod| label(pod, "ray.io/node-type") == "worker").await;
    begin_with_built_in(case).await;
    case.set_flavors(&[(&case.name, "10")]).await;
    // The built-in integration overlooks minReplicas.
    let short = spec(
        json!({"workerGroupSpecs": [merged(&group("workers", 0), &json!({"minReplicas": 1}))]}),
    );
    for (name, object) in [
        ("cluster", ray("RayCluster", fault_tolerant())),
        ("job", ray("RayJob", plain())),
        ("service", ray("RayService", plain())),
        ("elastic", elastic("RayCluster", plain())),
        ("short", ray("RayCluster", short)),
    ] {
        case.create(named(name, object)).await;
    }
    case.reaches(9500, 10500).await;
    for kind in ["RayCluster", "RayJob", "RayService"] {
        case.create(named(&format!("waiting-{}", kind.to_lowercase()), ray(kind, plain()))).await;
    }
    let before = until("eight Workloads", async || {
        let uids = workload_uids(case).await;
        expect(uids.len(), 8).map(|()| uids)
    })
    .await;

    move_in(case).await;
    until("all adopted", async || {
        expect(
            case.list("Workload")
                .await
                .iter()
                .filter(|w| !label(w, "rayquota.dev/claim").is_empty())
                .count(),
            8,
        )
    })
    .await;
    name_the_submitters_claim(case).await;
    case.has_metric("rayquota_resource_uncovered", &["reason=\"short\""], 1.0).await;
    case.has_metric("rayquota_resource_pending", &[], 6.5).await;
    case.reaches(9500, 10500).await;
    assert_eq!(workload_uids(case).await, before);

    case.set_flavors(&[(&case.name, "100")]).await;
    case.set_replicas("elastic", 2).await;
    case.reaches(17000, 18000).await;
    case.assert_nothing_restarted().await;

    case.set("RayCluster", "short", "/spec/suspend", true).await;
    assert_eq!(
        case.get("RayCluster", "short").await["spec"]["headGroupSpec"]["template"]["spec"]["nodeSelector"],
        Value::Null
    );
    case.runs(16000).await;
    case.end_excuses().await;
    case.set("RayCluster", "short", "/spec/suspend", false).await;
    case.runs(18000).await;
    // It has no cleanup set, so its head's quota stays for the cleanup pod.
    case.hold("cleanup").await;
    case.delete("RayCluster", "cluster", "Foreground").await;
    case.reaches(17000, 16200).await;
    case.hold("").await;
    case.runs(16000).await;
}

async fn an_adopted_service_sheds_its_old_placement(case: &Case) {
    begin_with_built_in(case).await;
    let new = format!("{}-new", case.name);
    case.create_global(kueue("ResourceFlavor", &new, json!({"nodeLabels": {"pool": "new"}}))).await;
    case.set_flavors(&[(&case.name, "2"), (&new, "2")]).await;
    case.create(ray("RayService", plain())).await;
    case.runs(2000).await;
    let head = case.live_pods().await.remove(0);
    case.has_field(
        "RayService",
        "x",
        "/status/activeServiceStatus/rayClusterName",
        label(&head, "ray.io/cluster"),
    )
    .await;
    move_in(case).await;
    until("the record on the service", async || {
        expect(
            case.get("RayService", "x").await["metadata"]["annotations"]["rayquota.dev/started"]
                .is_string(),
            true,
        )
    })
    .await;
    case.set("RayService", "x", "/spec/rayClusterConfig/rayVersion", "2.53.0").await;
    case.has_pods(2, "moved", |pod| pod["spec"]["nodeSelector"]["pool"] == "new").await;
    case.has_pods(0, "old", |pod| pod["spec"]["nodeSelector"]["pool"] == "old").await;
    case.runs(2000).await;
}

async fn detach_foresees_what_the_built_in_does(case: &Case) {
    begin_with_built_in(case).await;
    case.set_flavors(&[(&case.name, "100")]).await;
    case.create(named("kept", ray("RayCluster", plain()))).await;
    case.runs(2000).await;
    move_in(case).await;
    case.create(named("restarted", ray("RayCluster", fault_tolerant()))).await;
    case.create(named(
        "scaling",
        ray("RayCluster", spec(json!({"enableInTreeAutoscaling": true}))),
    ))
    .await;
    case.reaches(6700, 6500).await;
    let first_run =
        case.has_pods(2, "first", |pod| label(pod, "ray.io/cluster") == "restarted").await;

    case.stack.kill_rayquota();
    // The built-in integration frees quota while pods still run.
    case.excuse("restarted", any_pod).await;
    case.excuse("scaling", any_pod).await;
    let (_, report) = case.stack.rayquota(&["detach", "--force"]).await;
    let ours: Vec<&str> =
        report.lines().filter(|line| line.starts_with(&format!("{} ", case.name))).collect();
    let is_listed = |cluster: &str| {
        ours.iter().any(|line| {
            line.contains(&format!("RayCluster/{cluster} ")) && line.contains("would restart")
        })
    };
    assert!(is_listed("restarted") && !is_listed("kept"), "{report}");
    use_built_in(case).await;
    case.has_pods(0, "first", |pod| first_run.iter().any(|first| name(first) == name(pod))).await;
    case.runs(6500).await;
    case.set_replicas("scaling", 2).await;
    // Kueue 0.18 leaves the autoscaler's container out of the new slice, so count pods and not quota.
    case.has_pods(3, "grown", |pod| {
        label(pod, "ray.io/cluster") == "scaling" && pod["status"]["phase"] == "Running"
    })
    .await;
    let deleted = case.deleted_pods().await;
    for cluster in ["kept", "restarted", "scaling"] {
        assert_eq!(
            deleted.iter().any(|pod| pod.starts_with(cluster)),
            is_listed(cluster),
            "{cluster}: {report}"
        );
    }
}

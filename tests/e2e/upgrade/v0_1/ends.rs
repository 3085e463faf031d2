//! What today's version must make of the states: it keeps each, and takes it to its end.

use serde_json::{Value, json};
use support::api::until;
use support::stand_in::{is_terminating, label, name, text};

use super::states::{CLEANUP, Dashboard, users_policy};
use crate::case::{Case, expect};
use crate::upgrade::lasting::Lasting;

/// `used` is the millicores of the pods that run now.
pub async fn assert_each_goes_on(case: &Case, dashboard: &Dashboard, before: &Lasting, used: i64) {
    // The second charge is gone.
    case.reaches(used + CLEANUP, used).await;
    case.has_metric("rayquota_drain_awaited_jobs", &[], 2.0).await;
    case.has_metric("rayquota_resource_pending", &[], 62.5).await;
    case.is_tight().await;
    let (is_sound, status) = case.stack.rayquota(&["status", "--check", "-n", &case.name]).await;
    assert!(is_sound, "{status}");
    before.assert_kept(case).await;

    clusters_grow_and_shrink(case, before, used).await;
    let used = used - 3000;

    dashboard.end_job();
    let used = used - 4000;
    case.reaches(used + CLEANUP / 2, used).await;
    case.has_event("Drained", "").await;
    for cluster in ["draining", "deferred"] {
        let path = case.path("RayCluster", cluster);
        until("the drained cluster gone", async || {
            expect(case.api().get(&path).await.is_err_and(|error| error.starts_with("404")), true)
        })
        .await;
    }

    case.set_flavors(&[(&case.name, "100")]).await;
    // The job's 31.5 CPUs come, and the service's new cluster takes 31 in the place of 2.
    let used = used + 31_500 + 29_000;
    case.reaches(used + CLEANUP / 2, used).await;
    assert_the_service_has_moved(case, before).await;
    the_job_ends_by_its_own_policy(case, used).await;

    case.delete_all().await;
}

/// Each ends a worker below where it began, so the released version's own Workloads shrink too.
async fn clusters_grow_and_shrink(case: &Case, before: &Lasting, used: i64) {
    const CLUSTERS: [&str; 3] = ["running", "grown", "charged-twice"];
    for cluster in CLUSTERS {
        case.add_workers(cluster, 1).await;
    }
    case.reaches(used + 3000 + CLEANUP, used + 3000).await;
    case.has_gated(0).await;
    for pod in case.live_pods().await {
        assert_eq!(pod["spec"]["nodeSelector"]["pool"], "ray", "{}", name(&pod));
    }
    before.assert_kept(case).await;

    for cluster in CLUSTERS {
        case.add_workers(cluster, -2).await;
    }
    case.reaches(used - 3000 + CLEANUP, used - 3000).await;
    let deleted = &case.deleted_pods().await - &before.deleted_pods;
    assert!(deleted.iter().all(|pod| pod.contains("worker")), "{deleted:?}");
}

async fn assert_the_service_has_moved(case: &Case, before: &Lasting) {
    let status = case.get("RayService", "upgrading").await["status"].take();
    let active = text(&status["activeServiceStatus"]["rayClusterName"]);
    assert_eq!(
        before.objects[&format!("RayCluster/{active}")]["suspend"],
        true,
        "{active} had not waited"
    );
}

async fn the_job_ends_by_its_own_policy(case: &Case, used: i64) {
    let job = case.get("RayJob", "waiting").await;
    for (field, value) in users_policy().as_object().unwrap() {
        // KubeRay drops a `false` as it writes the job back.
        assert_eq!(job["spec"].get(field).unwrap_or(&json!(false)), value, "{field}");
    }
    case.end_jobs("SUCCEEDED").await;
    case.has_field("RayJob", "waiting", "/status/jobDeploymentStatus", "Complete").await;
    let used = used - 30_500;
    case.reaches(used + CLEANUP / 2, used).await;
    let is_its = |pod: &Value| label(pod, "ray.io/cluster").starts_with("waiting");
    let left = case.has_pods(1, "of the job's", is_its).await.remove(0);
    assert!(label(&left, "ray.io/node-type") == "head" && !is_terminating(&left));
}

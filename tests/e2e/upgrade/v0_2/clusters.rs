//! Bursts in each state, an idle timer and a pause. Each cluster is named after its state.

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{has_condition, is_owned_by, merged, name, push};

use super::{RELEASE, roll_over};
use crate::bursts::{between, is_burst, shrinkable};
use crate::case::Case;
use crate::growth::elastic;
use crate::idle::Dashboard;
use crate::upgrade::lasting::Lasting;
use crate::upgrade::recording::Restoring;
use crate::upgrade::v0_1::states::prepare_queue;
use crate::{Test, tests};

const FIXTURE: &str = "objects.jsonl";
const CLUSTERS: [&str; 6] = ["needed", "optional", "evicted", "waiting", "idle", "paused"];
/// The millicores of all their pods, of which one is terminating.
const USED: i64 = 12_000;
const IDLE_TIMEOUT: &str = "/metadata/annotations/rayquota.dev~1idle-timeout";

pub fn tests() -> Vec<Test> {
    tests![what_it_stored_goes_on]
}

pub fn tests_of_the_binary() -> Vec<Test> {
    tests![both_versions_serve_and_nothing_is_lost]
}

async fn what_it_stored_goes_on(case: &Case) {
    prepare_queue(case).await;
    case.hold("termination").await;
    let dashboard = Dashboard::start().await;
    let restoring =
        Restoring::load(case, &RELEASE.file(FIXTURE), Some(dashboard.server.port)).await;
    let before = Lasting::read(case).await;
    restoring.finish().await;
    assert_each_goes_on(case, &before).await;
}

async fn both_versions_serve_and_nothing_is_lost(case: &Case) {
    let mut replicas = RELEASE.install(case, Vec::new()).await;
    let dashboard = Dashboard::start().await;
    make(case, &dashboard).await;
    let before = Lasting::read(case).await;
    roll_over(case, &mut replicas, FIXTURE, async || {
        let note = json!({"metadata": {"annotations": {"note": fastrand::u64(..).to_string()}}});
        for cluster in CLUSTERS {
            case.patch("RayCluster", cluster, note.clone()).await;
        }
        case.runs(USED).await;
        before.assert_kept(case).await;
    })
    .await;
    assert_each_goes_on(case, &before).await;
    replicas.terminate(0).await;
}

async fn make(case: &Case, dashboard: &Dashboard) {
    prepare_queue(case).await;
    for (name, object) in [
        ("needed", ray("RayCluster", plain())),
        ("optional", shrinkable("RayCluster", between(1, 2))),
        ("evicted", shrinkable("RayCluster", between(1, 2))),
        ("waiting", elastic("RayCluster", plain())),
        ("idle", dashboard.cluster("idle", None)),
        ("paused", ray("RayCluster", plain())),
    ] {
        case.create(named(name, object)).await;
    }
    case.runs(13_000).await;
    case.set_replicas("needed", 2).await;
    case.set("RayCluster", "paused", "/spec/suspend", true).await;
    case.runs(USED).await;

    let mut groups = case.get("RayCluster", "waiting").await["spec"]["workerGroupSpecs"].take();
    push(&mut groups, merged(&group("large", 1), &json!({"template": template("25")})));
    case.set("RayCluster", "waiting", "/spec/workerGroupSpecs", groups).await;
    case.has_event("GrowthWaiting", "").await;

    // The fixture's idle time grows with its age, and must never reach the limit.
    case.set("RayCluster", "idle", IDLE_TIMEOUT, "876000h").await;
    let is_idle =
        |cluster: &Value| cluster["metadata"]["annotations"]["rayquota.dev/idle-since"].is_string();
    case.has("RayCluster", 1, "idle", is_idle).await;
    case.has("Workload", 8, "ready", |workload| has_condition(workload, "PodsReady")).await;

    case.hold("termination").await;
    let cluster = case.get("RayCluster", "evicted").await;
    let is_its_burst = |workload: &Value| is_burst(workload) && is_owned_by(workload, &cluster);
    let burst = case.has("Workload", 1, "burst", is_its_burst).await.remove(0);
    case.set_condition(name(&burst), "Evicted", "Preempted").await;
    case.has_terminating(1).await;
}

async fn assert_each_goes_on(case: &Case, before: &Lasting) {
    case.runs(USED).await;
    case.has_metric("rayquota_resource_reserved", &[], 12.0).await;
    case.has_metric("rayquota_burst_pods", &[], 3.0).await;
    let (is_sound, status) = case.stack.rayquota(&["status", "--check", "-n", &case.name]).await;
    assert!(is_sound && status.contains("Paused") && status.contains("has been idle"), "{status}");
    before.assert_kept(case).await;

    // The evicted worker comes back, the large one gets its quota, and the others grow.
    case.hold("").await;
    case.set_flavors(&[(&case.name, "100")]).await;
    case.add_workers("needed", 1).await;
    case.add_workers("optional", 1).await;
    case.has_terminating(0).await;
    case.has_gated(0).await;
    case.runs(USED + 27_000).await;
    assert_eq!(case.deleted_pods().await, before.deleted_pods);
    for pod in case.live_pods().await {
        assert_eq!(pod["spec"]["nodeSelector"]["pool"], "ray", "{}", name(&pod));
    }

    case.set_replicas("needed", 0).await;
    case.set("RayCluster", "paused", "/spec/suspend", false).await;
    case.set("RayCluster", "idle", IDLE_TIMEOUT, "2s").await;
    case.has_event("IdlePaused", "").await;
    case.runs(USED + 25_000).await;
    case.delete_all().await;
}

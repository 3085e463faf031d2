//! From today's version back to the released one, by the steps in CHANGELOG.md and without them.

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{is_terminating, name};

use super::RELEASE;
use crate::bursts::{between, shrinkable};
use crate::case::Case;
use crate::excuses::any_pod;
use crate::helm::{CHART, Release, output_of};
use crate::notice::{drain_timeout, end_notices, have_notice, with_notice};
use crate::replicas::Replicas;
use crate::stack::outside_the_checkout;
use crate::submit::scratch;
use crate::upgrade::lasting::Lasting;
use crate::upgrade::v0_1::states::{prepare_queue, waiting_job};
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        both_versions_serve_and_nothing_restarts,
        a_job_in_its_notice_waits_for_its_finalizer_to_be_removed,
        our_label_alone_queues_no_new_object,
        the_release_refuses_new_settings,
        helm_rolls_back,
    ]
}

pub fn tests_on_real_kuberay() -> Vec<Test> {
    tests![a_manifest_takes_the_drain_timeout_out_of_the_templates]
}

/// Applies the released manifests, and replaces today's replicas as a Deployment would. Only replica 0
/// is left. `meanwhile` runs while today's version leads and the release reviews edits.
async fn go_back<'a>(case: &'a Case, meanwhile: impl AsyncFn()) -> Replicas<'a> {
    let mut replicas = Replicas::start(&case.stack, &case.stack.kubeconfig).await;
    replicas.take_reviews(1).await;
    replicas.terminate(0).await;
    assert_eq!(replicas.leader().await, 1);
    case.api().install(&RELEASE.manifests(case, replicas.service.port)).await;
    replicas.program = RELEASE.binary();
    replicas.revive(0).await;
    replicas.take_reviews(0).await;
    meanwhile().await;
    replicas.terminate(1).await;
    assert_eq!(replicas.leader().await, 0);
    replicas
}

async fn both_versions_serve_and_nothing_restarts(case: &Case) {
    // This is what `auto` means on a topology flavor, and the release goes back to `podSet`.
    case.stack.restart_rayquota(json!({"redisCleanup": {"placement": "head"}}), &[]).await;
    prepare_queue(case).await;
    for (name, object) in [
        ("plain", ray("RayCluster", fault_tolerant())),
        ("grown", ray("RayCluster", plain())),
        ("optional", shrinkable("RayCluster", between(1, 2))),
        ("noticed", with_notice(ray("RayCluster", plain()))),
        ("paused", ray("RayCluster", plain())),
        ("relabelled", opted_in(ray("RayCluster", plain()))),
        ("job", with_notice(ray("RayJob", plain()))),
        ("service", with_notice(ray("RayService", plain()))),
        ("waiting", waiting_job()),
    ] {
        case.create(named(name, object)).await;
    }
    case.runs(17_500).await;
    case.add_workers("grown", 1).await;
    case.set("RayCluster", "paused", "/spec/suspend", true).await;
    case.runs(16_500).await;
    case.patch("RayCluster", "relabelled", json!({"metadata": {"labels": {QUEUE: "queue"}}})).await;
    let before = Lasting::read(case).await;

    let replicas = go_back(case, async || {
        for cluster in ["grown", "noticed"] {
            case.add_workers(cluster, 1).await;
        }
        case.runs(18_500).await;
    })
    .await;
    for kind in ["RayService", "RayJob", "RayCluster"] {
        for object in case.list(kind).await {
            let edit = json!({"metadata": {"annotations": {"note": "edited"}}});
            case.patch(kind, name(&object), edit).await;
            let kept = case.get(kind, name(&object)).await["metadata"]["annotations"].take();
            assert_eq!([&kept[NOTICE], &kept["rayquota.dev/history"]], [&Value::Null; 2]);
        }
    }
    for cluster in ["grown", "optional", "noticed", "relabelled"] {
        case.add_workers(cluster, 1).await;
    }
    case.runs(22_500).await;
    before.assert_kept(case).await;

    case.set_flavors(&[(&case.name, "100")]).await;
    case.set("RayCluster", "paused", "/spec/suspend", false).await;
    case.runs(56_000).await;
    assert_eq!(case.deleted_pods().await, before.deleted_pods);
    case.delete_all().await;
    replicas.terminate(0).await;
}

async fn a_job_in_its_notice_waits_for_its_finalizer_to_be_removed(case: &Case) {
    case.set_quota("3").await;
    case.create(with_notice(ray("RayJob", plain()))).await;
    case.runs(2500).await;
    case.hold("termination").await;
    case.create(urgent("3")).await;
    have_notice(case, 2, 120).await;
    let kept = case.has("RayCluster", 1, "terminating", is_terminating).await.remove(0);

    let replicas = go_back(case, async || ()).await;
    end_notices(case).await;
    case.runs(3000).await;
    case.delete("RayCluster", "urgent", "Background").await;
    case.has_pods(0, "remaining", |_| true).await;
    case.job_is("Suspending").await;
    let stored = case.get("RayCluster", name(&kept)).await;
    assert_eq!(stored["metadata"]["finalizers"], json!(["rayquota.dev/notice"]));

    case.patch("RayCluster", name(&kept), json!({"metadata": {"finalizers": null}})).await;
    case.runs(2500).await;
    case.delete_all().await;
    replicas.terminate(0).await;
}

async fn our_label_alone_queues_no_new_object(case: &Case) {
    case.create(opted_in(ray("RayCluster", plain()))).await;
    case.runs(2000).await;
    let replicas = go_back(case, async || ()).await;
    case.add_workers("x", 1).await;
    case.runs(3000).await;
    case.excuse("new", any_pod).await;
    case.create(named("new", opted_in(ray("RayCluster", plain())))).await;
    case.reaches(3000, 5000).await;
    case.assert_nothing_restarted().await;
    case.delete_all().await;
    replicas.terminate(0).await;
}

async fn the_release_refuses_new_settings(case: &Case) {
    for (config, named) in [
        (json!({"trial": true}), "trial"),
        (json!({"maxEvictionNotice": "5m"}), "maxEvictionNotice"),
        (json!({"redisCleanup": {"placement": "auto"}}), "auto"),
    ] {
        let mut command = outside_the_checkout(&RELEASE.binary());
        let file = scratch(case, "config.json", config);
        command.env("KUBECONFIG", &case.api().kubeconfig);
        command.args(["plan", "--live", "-n", &case.name, "--config", &file]);
        let refusal = output_of(command).await.unwrap_err();
        assert!(refusal.contains(named), "{refusal}");
    }
}

async fn helm_rolls_back(case: &Case) {
    let release = Release::install(case, &RELEASE.chart(), &[]).await;
    let new_value = "--set=config.maxEvictionNotice=10m";
    let upgrade = ["upgrade", "rayquota", CHART, "--reset-then-reuse-values", new_value];
    release.helm(&upgrade).await.unwrap();
    release.start().await;
    case.stack.await_webhook().await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;

    let downgrade = ["upgrade", "rayquota", &RELEASE.chart(), "--reuse-values"];
    let refusal = release.helm(&downgrade).await.unwrap_err();
    assert!(refusal.contains("maxEvictionNotice"), "{refusal}");
    release.helm(&["rollback", "rayquota", "1"]).await.unwrap();
    RELEASE.assert_takes_over(case, &release).await;
    release.discard().await;
}

/// The release puts back all else that we have added to a template.
async fn a_manifest_takes_the_drain_timeout_out_of_the_templates(case: &Case) {
    let touchy = spec(json!({"upgradeStrategy": {"type": "Recreate"}}));
    let manifests = [("plain", plain()), ("touchy", touchy)]
        .map(|(name, cluster)| named(name, with_notice(ray("RayCluster", cluster))));
    for manifest in &manifests {
        case.kubectl(&["apply", "-f", "-"], manifest).await;
    }
    case.runs(4000).await;
    case.has_pods(4, "told of the notice", |pod| drain_timeout(pod).is_some()).await;

    let replicas = go_back(case, async || ()).await;
    // KubeRay makes the new pods while the old ones are still leaving.
    case.excuse("touchy", any_pod).await;
    for manifest in &manifests {
        case.kubectl(&["apply", "-f", "-"], manifest).await;
    }
    case.has_pods(2, "made anew", |pod| drain_timeout(pod).is_none()).await;
    case.runs(4000).await;
    let deleted = case.deleted_pods().await;
    assert!(deleted.iter().all(|pod| pod.starts_with("touchy-")), "{deleted:?}");
    case.delete_all().await;
    replicas.terminate(0).await;
}

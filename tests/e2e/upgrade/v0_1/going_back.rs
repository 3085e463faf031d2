//! From today's version back to the released one. The two must not serve together on this way.

use support::shapes::*;

use super::RELEASE;
use super::states::{prepare_queue, waiting_job};
use crate::case::Case;
use crate::growth::elastic;
use crate::helm::{CHART, Release};
use crate::notice::with_notice;
use crate::replicas::Replicas;
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![the_released_manifests_restart_nothing, helm_rolls_back]
}

async fn the_released_manifests_restart_nothing(case: &Case) {
    prepare_queue(case).await;
    for (name, object) in [
        ("plain", with_notice(ray("RayCluster", fault_tolerant()))),
        ("gated", elastic("RayCluster", plain())),
        ("with-a-burst", elastic("RayCluster", plain())),
        ("job", with_notice(ray("RayJob", plain()))),
        ("service", ray("RayService", plain())),
        ("waiting", waiting_job()),
    ] {
        case.create(named(name, object)).await;
    }
    case.reaches(10_700, 10_500).await;
    case.add_workers("with-a-burst", 1).await;
    case.reaches(11_700, 11_500).await;

    let mut replicas = Replicas::prepare(&case.stack, &case.stack.kubeconfig).await;
    case.api().install(&RELEASE.manifests(case, replicas.service.port)).await;
    replicas.program = RELEASE.binary();
    replicas.revive(0).await;
    case.stack.await_webhook().await;
    case.set_flavors(&[(&case.name, "100")]).await;
    case.create(named("newcomer", ray("RayCluster", plain()))).await;
    case.reaches(45_200, 45_000).await;
    case.assert_nothing_restarted().await;

    // It would never lift the gate for topology from their new pods, until they have stopped once.
    for cluster in ["gated", "with-a-burst"] {
        case.set("RayCluster", cluster, "/spec/suspend", true).await;
    }
    case.reaches(40_200, 40_000).await;
    for cluster in ["gated", "with-a-burst"] {
        case.set("RayCluster", cluster, "/spec/suspend", false).await;
    }
    case.reaches(45_200, 45_000).await;
    for cluster in ["gated", "with-a-burst"] {
        case.add_workers(cluster, 1).await;
    }
    case.reaches(47_200, 47_000).await;

    case.delete_all().await;
    replicas.terminate(0).await;
}

async fn helm_rolls_back(case: &Case) {
    let release = Release::install(case, &RELEASE.chart(), &[]).await;
    release.helm(&["upgrade", "rayquota", CHART, "--reset-then-reuse-values"]).await.unwrap();
    release.start().await;
    case.stack.await_webhook().await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;

    let scale = ["scale", "deployment/rayquota", "--replicas=0", "-n", &release.namespace];
    case.api().kubectl(&scale, "").await.unwrap();
    case.stack.kill_rayquota();
    release.helm(&["rollback", "rayquota", "1"]).await.unwrap();
    let replicas = release.get("Deployment", "rayquota").await["spec"]["replicas"].take();
    assert_eq!(replicas, 2);
    release.allow_embedded_admission(&RELEASE.file("embedded.yaml")).await;
    RELEASE.assert_takes_over(case, &release).await;
    release.discard().await;
}

//! What the release does not know, while it still reviews edits or leads during a rollout.

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{is_terminating, name};

use super::RELEASE;
use crate::bursts::{between, newcomer, shrinkable};
use crate::case::{Case, size};
use crate::notice::{drain_timeout, end_notices, have_notice};
use crate::replicas::Replicas;
use crate::stack::binary_path;
use crate::{Test, tests};

const OLD: usize = 0;
const NEW: usize = 1;

pub fn tests() -> Vec<Test> {
    tests![
        its_webhook_drops_new_marks_and_nothing_restarts,
        it_leads_during_a_notice("RayCluster"),
        it_leads_during_a_notice("RayJob"),
        it_leads_during_the_notice_of_a_burst,
    ]
}

/// One replica of each version, under today's manifests. Today's leads and reviews.
async fn halfway(case: &Case) -> Replicas<'_> {
    let mut replicas = RELEASE.install(case, Vec::new()).await;
    case.stack.install_with_webhook_at(replicas.service.port).await;
    replicas.program = binary_path();
    replicas.revive(NEW).await;
    replicas.take_reviews(NEW).await;
    replicas.terminate(OLD).await;
    assert_eq!(replicas.leader().await, NEW);
    replicas.program = RELEASE.binary();
    replicas.revive(OLD).await;
    // The release's webhook would take a notice off an object.
    case.patch("LocalQueue", "queue", json!({"metadata": {"annotations": {NOTICE: "2m"}}})).await;
    replicas
}

async fn hand_to_the_release(replicas: &Replicas<'_>) {
    replicas.take_reviews(OLD).await;
    replicas.terminate(NEW).await;
    assert_eq!(replicas.leader().await, OLD);
}

async fn finish_the_rollout(replicas: &mut Replicas<'_>) {
    replicas.program = binary_path();
    replicas.revive(NEW).await;
    replicas.take_reviews(NEW).await;
    replicas.terminate(OLD).await;
    assert_eq!(replicas.leader().await, NEW);
}

async fn edit_every_object(case: &Case, note: &str) {
    for kind in ["RayService", "RayJob", "RayCluster"] {
        for object in case.list(kind).await {
            let edit = json!({"metadata": {"annotations": {"note": note}}});
            case.patch(kind, name(&object), edit).await;
        }
    }
}

fn has_mark(object: &Value, mark: &str) -> bool {
    object["metadata"]["annotations"][format!("rayquota.dev/{mark}")].is_string()
}

async fn its_webhook_drops_new_marks_and_nothing_restarts(case: &Case) {
    let replicas = halfway(case).await;
    // KubeRay would restart this one at any change to its templates.
    let touchy = spec(json!({"upgradeStrategy": {"type": "Recreate"}}));
    for (name, object) in [
        ("touchy", ray("RayCluster", touchy)),
        ("growing", ray("RayCluster", plain())),
        ("paused", ray("RayCluster", plain())),
        ("job", ray("RayJob", plain())),
        ("service", ray("RayService", plain())),
    ] {
        case.create(named(name, object)).await;
    }
    case.runs(10_500).await;
    case.set("RayCluster", "paused", "/spec/suspend", true).await;
    case.set("RayService", "service", "/spec/rayClusterConfig/workerGroupSpecs/0/maxReplicas", 9)
        .await;
    case.runs(8500).await;
    assert!(has_mark(&case.get("RayCluster", "paused").await, "history"));
    assert!(has_mark(&case.get("RayService", "service").await, "revision"));
    let before = case.deleted_pods().await;

    replicas.take_reviews(OLD).await;
    edit_every_object(case, "old").await;
    assert!(!has_mark(&case.get("RayCluster", "paused").await, "history"));
    assert!(!has_mark(&case.get("RayService", "service").await, "revision"));
    case.add_workers("growing", 1).await;
    case.runs(9500).await;

    replicas.take_reviews(NEW).await;
    replicas.terminate(OLD).await;
    edit_every_object(case, "new").await;
    case.add_workers("growing", 1).await;
    case.runs(10_500).await;
    case.has_pods(10, "told of the notice", |pod| drain_timeout(pod) == Some("110")).await;
    assert_eq!(case.deleted_pods().await, before);
    case.delete_all().await;
    replicas.terminate(NEW).await;
}

/// Returns once the leader has decided on an object that is newer than the notice.
async fn assert_the_notice_holds(case: &Case, pods: usize) {
    let later = case.create(named("later", newcomer("50"))).await;
    case.has("Workload", 1, "later", |workload| {
        workload["metadata"]["labels"]["rayquota.dev/claim"] == later["metadata"]["uid"]
    })
    .await;
    have_notice(case, pods, 120).await;
}

async fn it_leads_during_a_notice(case: &Case, kind: &str) {
    let mut replicas = halfway(case).await;
    case.set_quota("3").await;
    case.create(ray(kind, plain())).await;
    case.runs(size(kind)).await;
    case.hold("termination").await;
    case.create(urgent("3")).await;
    have_notice(case, 2, 120).await;
    case.has_field(kind, "x", "/spec/suspend", true).await;

    hand_to_the_release(&replicas).await;
    assert_the_notice_holds(case, 2).await;
    end_notices(case).await;
    case.runs(3000).await;

    // Today's version takes the finalizer off a job's cluster.
    finish_the_rollout(&mut replicas).await;
    case.has("RayCluster", 0, "terminating", is_terminating).await;
    case.delete("RayCluster", "urgent", "Background").await;
    case.runs(size(kind)).await;
    case.delete_all().await;
    replicas.terminate(NEW).await;
}

async fn it_leads_during_the_notice_of_a_burst(case: &Case) {
    let mut replicas = halfway(case).await;
    case.set_quota("4").await;
    case.create(shrinkable("RayCluster", between(1, 3))).await;
    case.runs(4000).await;
    case.hold("termination").await;
    case.create(newcomer("2")).await;
    have_notice(case, 2, 120).await;

    hand_to_the_release(&replicas).await;
    assert_the_notice_holds(case, 2).await;
    end_notices(case).await;
    case.has_pods(1, "newcomer", |pod| pod["metadata"]["labels"]["ray.io/cluster"] == "newcomer")
        .await;

    finish_the_rollout(&mut replicas).await;
    case.delete("RayCluster", "newcomer", "Background").await;
    case.has_gated(0).await;
    case.runs(4000).await;
    assert_eq!(case.deleted_pods().await.len(), 3, "the two workers and the newcomer");
    case.delete_all().await;
    replicas.terminate(NEW).await;
}

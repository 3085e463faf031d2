//! The released binary makes the states, and is then replaced as a Deployment would replace it.

use serde_json::json;
use support::api::until;
use support::shapes::*;
use support::stand_in::name;

use super::ends::assert_each_goes_on;
use super::states::{self, CLEANUP, Dashboard, QUOTA, USED, begin_drain};
use super::{FIXTURE, RELEASE};
use crate::case::Case;
use crate::stack::binary_path;
use crate::upgrade::lasting::Lasting;
use crate::upgrade::{recording, released};
use crate::{Test, tests};

/// The replica that the released version has at the start, and the one that is added.
const FIRST: usize = 0;
const SECOND: usize = 1;

pub fn tests() -> Vec<Test> {
    tests![both_versions_serve_and_nothing_is_lost]
}

/// Edits every object, grows these clusters by a worker each, and makes one of two pods.
async fn users_write(case: &Case, round: &str, growing: &[&str]) {
    for kind in ["RayService", "RayJob", "RayCluster"] {
        for object in case.list(kind).await {
            let name = name(&object);
            case.patch(kind, name, json!({"metadata": {"annotations": {"note": round}}})).await;
        }
    }
    for cluster in growing {
        case.add_workers(cluster, 1).await;
    }
    case.create(named(round, ray("RayCluster", plain()))).await;
    begin_drain(case, "deferred").await;
}

async fn both_versions_serve_and_nothing_is_lost(case: &Case) {
    let mut replicas = RELEASE.install(case, Vec::new()).await;
    let dashboard = Dashboard::start().await;
    states::make(case, &dashboard).await;
    if released::is_recording() {
        recording::record(case, &RELEASE.file(FIXTURE)).await;
    }
    let before = Lasting::read(case).await;

    // A new image alone lacks permissions, so it exits and the old replica stays.
    replicas.program = binary_path();
    replicas.spawn(SECOND);
    let code = until("its exit", async || replicas.exit_code(SECOND).ok_or(String::new())).await;
    assert_eq!(code, Some(1));

    case.stack.install_with_webhook_at(replicas.service.port).await;
    replicas.revive(SECOND).await;
    assert_eq!(replicas.leader().await, FIRST);
    replicas.take_reviews(SECOND).await;
    users_write(case, "early", &["running", "grown"]).await;
    case.reaches(USED + 4000 + CLEANUP + 2000, USED + 4000).await;
    before.assert_kept(case).await;

    // The lead changes while a slice waits for quota, and its pod behind Kueue's gate.
    case.set_flavors(&[(&case.name, "20")]).await;
    case.add_workers("grown", 1).await;
    case.has_gated(1).await;
    case.has_event("GrowthWaiting", "").await;
    replicas.terminate(FIRST).await;
    assert_eq!(replicas.leader().await, SECOND);
    case.reaches(USED + 5000 + CLEANUP, USED + 5000).await;
    case.set_flavors(&[(&case.name, QUOTA)]).await;

    // The Deployment's other old replica serves on, under the new leader.
    replicas.program = RELEASE.binary();
    replicas.revive(FIRST).await;
    replicas.take_reviews(FIRST).await;
    // It would queue a cluster again that grows and is not elastic, as it always did.
    users_write(case, "late", &["grown", "charged-twice"]).await;
    case.reaches(USED + 9000 + CLEANUP, USED + 9000).await;

    replicas.take_reviews(SECOND).await;
    replicas.terminate(FIRST).await;
    replicas.program = binary_path();
    replicas.revive(FIRST).await;
    // The tests read the first replica's metrics.
    replicas.take_reviews(FIRST).await;
    replicas.terminate(SECOND).await;
    assert_eq!(replicas.leader().await, FIRST);
    assert_each_goes_on(case, &dashboard, &before, USED + 9000).await;
    replicas.terminate(FIRST).await;
}

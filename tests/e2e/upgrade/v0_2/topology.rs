//! A group on a topology flavor that has shrunk, so that its Workload has reclaimable pods.

use serde_json::json;
use support::shapes::*;
use support::stand_in::has_condition;

use super::{RELEASE, roll_over};
use crate::case::Case;
use crate::growth::elastic;
use crate::kueue::use_racks;
use crate::upgrade::lasting::Lasting;
use crate::upgrade::recording::Restoring;
use crate::{Test, tests};

const FIXTURE: &str = "topology.jsonl";

pub fn tests() -> Vec<Test> {
    tests![what_it_stored_goes_on]
}

pub fn tests_of_the_binary() -> Vec<Test> {
    tests![it_goes_on_after_a_rollout]
}

async fn prepare_queue(case: &Case) {
    if case.stack.upstream.is_some() {
        use_racks(case, &["a", "b", "c", "d", "e"].map(|node| ("rack", node, "1"))).await;
    } else {
        // Embedded admission knows no topology, and goes by the quota alone.
        let flavor = json!({"nodeLabels": {"test": case.name}});
        case.create_global(kueue("ResourceFlavor", &case.name, flavor)).await;
        case.set_flavors(&[(&case.name, "100")]).await;
    }
}

async fn what_it_stored_goes_on(case: &Case) {
    prepare_queue(case).await;
    let restoring = Restoring::load(case, &RELEASE.file(FIXTURE), None).await;
    let before = Lasting::read(case).await;
    restoring.finish().await;
    assert_it_goes_on(case, &before).await;
}

async fn it_goes_on_after_a_rollout(case: &Case) {
    let mut replicas = RELEASE.install(case, Vec::new()).await;
    prepare_queue(case).await;
    case.create(elastic("RayCluster", with_workers(3))).await;
    case.runs(4000).await;
    case.has("Workload", 1, "ready", |workload| has_condition(workload, "PodsReady")).await;
    case.set_replicas("x", 2).await;
    case.runs(3000).await;
    let before = Lasting::read(case).await;
    roll_over(case, &mut replicas, FIXTURE, async || case.runs(3000).await).await;
    assert_it_goes_on(case, &before).await;
    replicas.terminate(0).await;
}

async fn assert_it_goes_on(case: &Case, before: &Lasting) {
    case.has_metric("rayquota_resource_reserved", &[], 3.0).await;
    case.set_replicas("x", 3).await;
    case.runs(4000).await;
    before.assert_kept(case).await;
    case.delete_all().await;
}

//! A job on a MultiKueue manager, which runs in a worker cluster.

use serde_json::json;
use support::shapes::*;
use support::stand_in::name;

use super::{RELEASE, roll_over};
use crate::case::Case;
use crate::fleet::Fleet;
use crate::kueue::require_check;
use crate::upgrade::lasting::Lasting;
use crate::upgrade::recording::Restoring;
use crate::{Test, tests};

const FIXTURE: &str = "dispatched.jsonl";
const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";

pub fn tests() -> Vec<Test> {
    tests![what_it_stored_goes_on]
}

pub fn tests_of_the_binary() -> Vec<Test> {
    tests![it_goes_on_after_a_rollout]
}

/// There is no worker cluster, so the test makes the writes that MultiKueue would.
async fn what_it_stored_goes_on(case: &Case) {
    if case.stack.upstream.is_some() {
        case.stack.restart_kueue(json!({"featureGates": {"MultiKueue": false}})).await;
        require_check(case, MULTIKUEUE).await;
    } else {
        let check = json!({"controllerName": MULTIKUEUE});
        case.create_global(kueue("AdmissionCheck", &case.name, check)).await;
    }
    let restoring = Restoring::load(case, &RELEASE.file(FIXTURE), None).await;
    let before = Lasting::read(case).await;
    restoring.finish().await;
    case.has_event("Dispatched", &format!("{}-worker-0", case.name)).await;
    case.reaches(2500, 0).await;
    before.assert_kept(case).await;

    let ended = json!({"status": {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}});
    case.patch("RayJob", "x/status", ended).await;
    case.has_field("RayJob", "x", "/metadata/annotations/rayquota.dev~1ended", "Succeeded").await;
    case.reaches(2500, 0).await;
    case.set_condition(name(&case.only("Workload").await), "Finished", "Succeeded").await;
    case.reaches(0, 0).await;
    case.delete_all().await;
}

async fn it_goes_on_after_a_rollout(case: &Case) {
    let mut replicas = RELEASE.install(case, Vec::new()).await;
    let fleet = Fleet::of(case).await;
    case.create(ray("RayJob", plain())).await;
    fleet.runs_on(0, 2500, 2500).await;
    case.has_condition("PodsReady", "True").await;
    roll_over(case, &mut replicas, FIXTURE, async || fleet.runs_on(0, 2500, 2500).await).await;
    fleet.workers[0].assert_nothing_restarted().await;
    fleet.workers[0].end_jobs("SUCCEEDED").await;
    assert_eq!(case.has_condition("Finished", "True").await["reason"], "Succeeded");
    fleet.end("RayJob").await;
    replicas.terminate(0).await;
}

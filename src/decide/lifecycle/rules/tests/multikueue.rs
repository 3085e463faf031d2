use super::*;

fn dispatched(scene: Scene) -> Scene {
    scene.edit("x", json!({"spec": {"suspend": false, "managedBy": keys::MULTIKUEUE}}))
}

fn running_job() -> Scene {
    let job = dispatched(Scene::job(fault_tolerant())).admitted();
    let job = job.edit("main", json!({"status": {"clusterName": "east"}}));
    job.edit("x", json!({"status": {"jobDeploymentStatus": "Running"}})).after("report_readiness")
}

#[test]
fn it_says_which_worker_has_it_or_that_none_has() {
    let reserved = dispatched(Scene::cluster(plain())).queued().reserve("main");
    let asked =
        reserved.edit("main", json!({"status": {"nominatedClusterNames": ["west", "east"]}}));
    assert_snapshot!(asked.outcome("report_worker"), @"Running: obstacle, event Waiting: Quota is reserved here; no worker cluster has admitted it yet. It is in the queues of east, west, where Workload main says why");
    assert_snapshot!(running_job().outcome("report_worker"), @"Running: obstacle, event Dispatched: It runs in the worker cluster east");
    assert_snapshot!(Scene::cluster(plain()).running().outcome("report_worker"), @"Running: nothing");
}

#[test]
fn it_keeps_all_its_quota_without_pods_until_the_worker_finishes_it() {
    assert_eq!(running_job().due(), [""; 0]);
    assert_eq!(running_job().ended("SUCCEEDED").after("record_end").due(), [""; 0]);
}

#[test]
fn an_evicted_job_keeps_its_quota_until_it_has_stopped_or_the_worker_is_silent() {
    let evicted = running_job().evict("main", "Preempted").after("record_stop");
    assert_eq!(evicted.due(), [""; 0]);
    let stopped = evicted.edit("x", json!({"status": {"jobDeploymentStatus": "Suspended"}}));
    for scene in [stopped, evicted.later(60)] {
        assert_eq!(scene.due().first(), Some(&"release"));
    }
}

#[test]
fn a_job_that_has_ended_is_not_queued_again_whatever_its_status_says_later() {
    assert_snapshot!(running_job().outcome("record_end"), @"Running: nothing");
    let ended = running_job().ended("FAILED");
    assert_snapshot!(ended.outcome("record_end"), @"
    Running: record-end
    patch RayJob/x
      + annotations.rayquota.dev/ended: Failed
    ");
    let reset = ended.after("record_end").edit("x", json!({"status": null}));
    let released = reset.evict("main", "AdmissionCheck").after("release");
    assert_snapshot!(released.outcome("join_queue"), @"Resting: not a rule of this phase");
}

#[test]
fn a_worker_leaves_the_managers_workload_alone_until_its_object_comes() {
    let copy = Scene::cluster(plain()).prebuilt(&[("head", 1), ("workers", 1)]);
    let copy = copy.label("prebuilt", keys::MULTIKUEUE_ORIGIN, "multikueue").admit("prebuilt");
    assert_eq!(copy.label("prebuilt", keys::CLAIM, "x").without("x").due(), [""; 0]);
    let adopted = copy.label("prebuilt", keys::CLAIM, "on-the-manager").after("adopt_workload");
    assert_eq!(adopted.get("prebuilt")["metadata"]["labels"][keys::CLAIM], "x");
    assert_eq!(adopted.due(), ["start"]);
}

#[test]
fn a_pause_never_leaves_a_reservation_that_holds_nothing() {
    let paused = running_job().paused();
    assert_snapshot!(paused.outcome("reclaim"), @"Ending: nothing");
    assert!(!paused.outcome("release").contains("reclaim"));
}

#[test]
fn one_that_the_built_in_integration_suspended_can_be_paused() {
    let waiting = dispatched(Scene::cluster(plain())).queued().suspend("x", true);
    assert_snapshot!(waiting.outcome("clear_suspend"), @"
    Queued: adopt
    patch RayCluster/x
      ~ spec.suspend: true -> false
    ");
    assert_snapshot!(waiting.paused().outcome("clear_suspend"), @"Resting: nothing");
}

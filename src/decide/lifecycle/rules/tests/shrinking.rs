use super::*;

/// The pod `workers-1` runs on the Workload `burst`.
fn grown(scene: Scene) -> Scene {
    scene.asked("burst").admit("burst").after("ungate_pods")
}

#[test]
fn an_evicted_burst_takes_only_its_own_workers() {
    let scene = grown(growing(2));
    assert_snapshot!(scene.outcome("remove_workers"), @"Running: nothing");
    assert_snapshot!(scene.evict("burst", "Preempted").outcome("remove_workers"), @"
    Running: delete-pods, on a fresh view
    delete Pod/workers-1
    warning Shrinking: Removing 1 of its workers, because their Workload was evicted (Preempted): (its message)
    ");
    assert_snapshot!(scene.without("burst").outcome("remove_workers"), @"
    Running: delete-pods, on a fresh view
    delete Pod/workers-1
    warning Shrinking: Removing 1 of its workers, because their Workload was deleted
    ");
}

#[test]
fn an_autoscaler_is_told_first() {
    let scene = grown(growing(2)).edit("x", json!({"spec": {"enableInTreeAutoscaling": true}}));
    let evicted = scene.annotate("main", keys::FINGERPRINT, ()).evict("burst", "Preempted");
    assert_snapshot!(evicted.outcome("remove_workers"), @"
    Running: scale-down, on a fresh view
    patch RayCluster/x
      ~ spec.workerGroupSpecs[workers].replicas: 2 -> 1
      + spec.workerGroupSpecs[workers].scaleStrategy.workersToDelete: workers-1
    delete-pods, on a fresh view
    delete Pod/workers-1
    warning Shrinking: Removing 1 of its workers, because their Workload was evicted (Preempted): (its message)
    ");
}

#[test]
fn a_burst_ends_after_its_last_pod() {
    let evicted = grown(growing(2)).evict("burst", "Preempted");
    assert_snapshot!(evicted.terminating("workers-1").outcome("release_bursts"), @"Running: nothing");
    assert_snapshot!(evicted.without("workers-1").outcome("release_bursts"), @"
    Running: delete-workload, on a fresh view, gives quota back
    delete Workload/burst
    ");
    let emptied = grown(growing(2)).without("workers-1");
    assert_snapshot!(emptied.outcome("release_bursts"), @"Running: nothing");
    assert_snapshot!(emptied.scale("workers", 1).outcome("release_bursts"), @"
    Running: delete-workload, on a fresh view, gives quota back
    delete Workload/burst
    ");
}

#[test]
fn a_deactivated_burst_is_not_finished_since_kueue_may_delete_what_is() {
    let left = grown(growing(2)).deactivate("burst", "Deactivated").without("workers-1");
    let released = left.after("release_bursts");
    assert!(released.with_facts(|facts| facts.reservation.waiting_bursts.len() == 1));
    assert_eq!(released.later(3600).due(), ["report_readiness", "report_waiting_workers"]);
}

#[test]
fn a_group_asks_again_two_minutes_after_an_admission_check_rejected_it() {
    let reserved = growing(2).asked("burst").reserve("burst");
    let rejected =
        reserved.deactivate("burst", "DeactivatedDueToAdmissionCheck").after("release_bursts");
    assert_snapshot!(rejected.outcome("end_cooldown"), @"Running: wake in 2m");
    assert_snapshot!(rejected.outcome("grow"), @"Running: nothing");
    assert_snapshot!(rejected.later(120).outcome("end_cooldown"), @"
    Running: delete-workload, on a fresh view
    delete Workload/burst
    ");
}

#[test]
fn a_pod_that_loses_our_label_keeps_its_burst_and_gets_the_label_back() {
    let unlabelled = grown(growing(2)).label("workers-1", keys::BURST_UID, ());
    assert_snapshot!(unlabelled.outcome("release_bursts"), @"Running: nothing");
    assert_snapshot!(unlabelled.outcome("label_pods"), @"
    Running: label-pods
    patch Pod/workers-1
      + labels.rayquota.dev/burst-uid: burst
    ");
}

#[test]
fn the_workers_that_we_named_are_forgotten_once_they_are_gone() {
    let named = growing(2).change("x", |cluster| {
        cluster["spec"]["workerGroupSpecs"][0]["scaleStrategy"] =
            json!({"workersToDelete": ["workers-1"]});
    });
    let outcome = |scene: Scene| scene.outcome("forget_deleted_workers");
    assert_snapshot!(outcome(named.without("workers-1")), @"Running: nothing");
    let by_us = named.annotate("x", keys::STARTED, r#"{"claim":"x","namedWorkers":true}"#);
    assert_snapshot!(outcome(by_us.clone()), @"Running: nothing");
    assert_snapshot!(outcome(by_us.without("workers-1")), @"
    Running: forget-workers
    patch RayCluster/x
      - spec.workerGroupSpecs[workers].scaleStrategy.workersToDelete: workers-1
      - started.namedWorkers: true
    ");
}

#[test]
fn an_optional_worker_takes_a_free_place_in_the_core() {
    let vacated = |scene| grown(scene).scale("workers", 1).acknowledged().without("workers-0");
    assert_snapshot!(vacated(optional(growing(2))).outcome("move_pods_to_core"), @"
    Running: move-pods
    patch Pod/workers-1
      ~ annotations.kueue.x-k8s.io/workload: burst -> main
      - labels.rayquota.dev/burst-uid: burst
    ");
    assert_snapshot!(vacated(growing(2)).outcome("move_pods_to_core"), @"Running: nothing");
}

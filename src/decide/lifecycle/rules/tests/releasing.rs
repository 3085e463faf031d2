use super::*;

fn running() -> Scene {
    Scene::cluster(with_workers(2)).running().after("report_readiness")
}

fn evicted() -> Scene {
    running().later(90).evict("main", "Preempted").after("stop")
}

#[test]
fn what_is_being_stopped_withdraws_its_request_to_grow() {
    let asking = evicted().slice("slice", "main", &[("head", 1), ("workers", 3)]);
    assert_snapshot!(asking.outcome("withdraw_waiting"), @"
    Stopping: delete-workload, on a fresh view
    delete Workload/slice
    ");
    assert_snapshot!(asking.without_pods().outcome("release"), @"Stopping: nothing");
    assert_snapshot!(evicted().outcome("withdraw_waiting"), @"Stopping: nothing");
}

#[test]
fn an_evicted_workload_is_back_in_its_queue_when_the_last_pod_is_gone() {
    let leaving = evicted().without_pods().pod("head").terminating("head");
    assert_snapshot!(leaving.outcome("release"), @"Stopping: nothing");
    assert_snapshot!(leaving.without("head").outcome("release"), @"
    Stopping: release, on a fresh view, gives quota back
    patch Workload/main
      + status.accumulatedPastExecutionTimeSeconds: 90
      - status.admission.clusterQueue: team
      - status.admission.podSetAssignments[head]: 1
      - status.admission.podSetAssignments[workers]: 2
      ~ status.conditions[Admitted]: True (Admitted) -> False (NoReservation)
      ~ status.conditions[PodsReady]: True (Started) -> False (WaitForStart)
      ~ status.conditions[QuotaReserved]: True (QuotaReserved) -> False (Pending)
      + status.conditions[Requeued]: True (Preempted)
    event QuotaReleased: The last pod is gone; its quota is released, and it is back in its queue
    ");
}

#[test]
fn a_pod_that_is_stuck_is_not_waited_for() {
    let leaving = running().without_pods().pod("head").terminating("head").without("x");
    assert_snapshot!(leaving.later(599).outcome("release"), @"Ending: nothing");
    assert_eq!(leaving.later(600).due(), ["release", "reclaim"]);
}

#[test]
fn a_paused_cluster_gives_up_its_quota_and_then_its_workload() {
    let paused = running().paused().without_pods();
    assert_snapshot!(paused.outcome("release"), @"
    Ending: reclaim, on a fresh view, gives quota back
    patch Workload/main
      + status.reclaimablePods[head]: 1
      + status.reclaimablePods[workers]: 2
    event QuotaReturned: Returned cpu 3, memory 1.5Gi so far (1 of head, 2 of workers)
    ");
    assert_snapshot!(paused.after("release").outcome("release"), @"
    Ending: delete-workload, on a fresh view, gives quota back
    delete Workload/main
    ");
    assert_snapshot!(paused.after("release").after("release").outcome("release"), @"
    Stopping: remove-finalizer, on a fresh view, gives quota back
    patch Workload/main
      - finalizers: rayquota.dev/pods-remain
    event QuotaReleased: The last pod is gone; its quota is released
    ");
}

#[test]
fn the_workload_of_a_job_is_finished_when_its_last_pod_is_gone() {
    let ended = Scene::job(plain()).running().ended("SUCCEEDED").without("child");
    assert_snapshot!(ended.outcome("release"), @"Ending: nothing");
    assert_snapshot!(ended.without_pods().outcome("release"), @"
    Ending: finish, on a fresh view, gives quota back
    patch Workload/main
      + status.conditions[Finished]: True (Succeeded)
    event Finished: The job has ended and its last pod is gone; it holds no quota
    ");
}

#[test]
fn the_main_workload_goes_last() {
    let grown = running().scale("extra", 1).workload("added", &[("extra", 1)]).admit("added");
    assert_snapshot!(grown.paused().without_pods().outcome("release"), @"
    Ending: delete-workload, on a fresh view, gives quota back
    delete Workload/added
    ");
}

#[test]
fn a_workers_quota_goes_back_when_it_has_left_for_good() {
    assert_snapshot!(running().without("workers-1").outcome("reclaim"), @"Running: nothing");

    let shrunk = running().scale("workers", 1).acknowledged();
    assert_snapshot!(shrunk.terminating("workers-1").outcome("reclaim"), @"Running: nothing");
    assert_snapshot!(shrunk.without("workers-1").outcome("reclaim"), @"
    Running: reclaim, on a fresh view, gives quota back
    patch Workload/main
      + status.reclaimablePods[workers]: 1
    event QuotaReturned: Returned cpu 1, memory 512Mi so far (1 of workers)
    ");
}

#[test]
fn kuberay_gets_ten_seconds_to_see_a_smaller_spec() {
    let shrunk = running().scale("workers", 1).without("workers-1");
    assert_snapshot!(shrunk.later(9).outcome("reclaim"), @"Running: nothing");
    assert_eq!(shrunk.later(10).due(), ["reclaim"]);
}

#[test]
fn the_quota_for_the_cleanup_pod_outlasts_the_others() {
    let cluster = Scene::cluster(fault_tolerant()).running();
    let deleted = cluster.finalizers("x", &[keys::RAY_CLEANUP_FINALIZER]).terminating("x");
    assert_snapshot!(deleted.without_pods().outcome("reclaim"), @"
    Ending: reclaim, on a fresh view, gives quota back
    patch Workload/main
      + status.reclaimablePods[head]: 1
      + status.reclaimablePods[workers]: 1
    event QuotaReturned: Returned cpu 2, memory 1Gi so far (1 of head, 1 of workers)
    ");
    assert_snapshot!(deleted.without_pods().outcome("release"), @"Ending: nothing");
}

#[test]
fn a_job_keeps_its_quota_between_two_clusters() {
    let retrying = Scene::job(plain()).running().without("child").without_pods();
    assert_snapshot!(retrying.outcome("reclaim"), @"Running: nothing");
}

#[test]
fn one_event_stands_for_all_the_workers_that_leave() {
    let shrinking = Scene::cluster(with_workers(3)).running().scale("workers", 1).acknowledged();
    let first = shrinking.without("workers-2");
    assert_snapshot!(first.outcome("reclaim"), @"
    Running: reclaim, on a fresh view, gives quota back
    patch Workload/main
      + status.reclaimablePods[workers]: 1
    ");
    assert_snapshot!(first.after("reclaim").without("workers-1").outcome("reclaim"), @"
    Running: reclaim, on a fresh view, gives quota back
    patch Workload/main
      ~ status.reclaimablePods[workers]: 1 -> 2
    event QuotaReturned: Returned cpu 2, memory 1Gi so far (2 of workers)
    ");
}

#[test]
fn a_workload_with_a_topology_keeps_its_places_while_its_cluster_runs() {
    for field in ["topologyAssignment", "delayedTopologyRequest"] {
        let shrunk = Scene::cluster(with_workers(2)).running().scale("workers", 1).acknowledged();
        let placed = shrunk.without("workers-1").change("main", |core| {
            core["status"]["admission"]["podSetAssignments"][1][field] = "Pending".into();
        });
        assert_eq!(placed.outcome("reclaim"), "Running: nothing");
        let standing = placed.with_facts(|facts| {
            crate::decide::lifecycle::decide(facts.claim, facts.context).standing
        });
        assert!(
            standing[0].message.starts_with("cpu 1, memory 512Mi stays reserved for no pod"),
            "{standing:?}"
        );
        assert!(
            !placed
                .scale("workers", 2)
                .gate_group("workers", keys::QUOTA_GATE)
                .due()
                .contains(&"grow")
        );
        assert!(placed.evict("main", "Preempted").suspend("x", true).due().contains(&"reclaim"));
    }
}

#[test]
fn an_evicted_cluster_asks_for_the_size_that_it_started_with() {
    let stopped = Scene::cluster(plain())
        .running()
        .scale("workers", 10)
        .evict("main", "Preempted")
        .after("stop")
        .without_pods();
    let requeued = stopped.after("release");
    assert_eq!(requeued.due(), [""; 0]);
    let started = requeued.admit("main").condition("main", "Evicted", false, "").after("start");
    assert!(started.due().contains(&"grow"));
    assert_eq!(started.get("x")["spec"]["workerGroupSpecs"][0]["replicas"], 10);
}

#[test]
fn kueue_is_given_the_reason_for_which_it_requeues_a_workload_that_is_activated_again() {
    let running = Scene::cluster(plain()).running();
    let stopped =
        running.deactivate("main", "DeactivatedDueToRequeuingLimitExceeded").after("stop");
    let released = stopped.acknowledged().without_pods().after("release");
    let conditions = released.get("main")["status"]["conditions"].as_array().unwrap();
    let requeued = conditions.iter().find(|condition| condition["type"] == "Requeued").unwrap();
    assert_eq!(requeued["reason"], "Deactivated");
}

#[test]
fn the_quota_for_a_part_of_a_replica_goes_back_though_the_group_wants_more() {
    let pairs = support::stand_in::merged(&group("workers", 2), &json!({"numOfHosts": 2}));
    let running = Scene::cluster(spec(json!({"workerGroupSpecs": [pairs]}))).running();
    let half_gone = json!({"status": {"reclaimablePods": [{"name": "workers", "count": 1}]}});
    let regrown = running.edit("main", half_gone).gate_group("workers", keys::QUOTA_GATE);
    let returned = regrown.after("reclaim");
    assert_eq!(returned.get("main")["status"]["reclaimablePods"][0]["count"], 2);
}

use super::*;

#[test]
fn a_cleanup_pod_does_not_wait_for_quota() {
    let deleted = Scene::cluster(fault_tolerant()).running().terminating("x").without_pods();
    let gated = deleted.gated_pod("redis-cleanup", keys::TOPOLOGY_GATE);
    assert_snapshot!(gated.outcome("ungate_cleanup_pods"), @"
    Ending: ungate-cleanup
    patch Pod/redis-cleanup
      - spec.schedulingGates[kueue.x-k8s.io/topology]: gated
    ");
}

#[test]
fn a_second_cleanup_pod_waits_for_the_first_to_leave() {
    let deleted = Scene::cluster(fault_tolerant()).running().terminating("x").without_pods();
    let first = deleted.pod("redis-cleanup").get("redis-cleanup").clone();
    let second = deleted.gated_pod("redis-cleanup", keys::QUOTA_GATE);
    let both = second.add(support::shapes::named("first", first)).terminating("first");
    assert_snapshot!(both.outcome("ungate_cleanup_pods"), @"Ending: nothing");
    assert_eq!(
        second.after("ungate_cleanup_pods").get("redis-cleanup")["spec"]["schedulingGates"][0],
        json!(null)
    );
    assert_snapshot!(second.without("x").outcome("ungate_cleanup_pods"), @"Ending: nothing");
}

#[test]
fn other_gates_and_other_pods_are_not_the_cleanups_business() {
    let scene = (Scene::cluster(fault_tolerant()).running())
        .gated_pod("redis-cleanup", "example.com/theirs")
        .gated_pod("workers-1", keys::QUOTA_GATE);
    assert_snapshot!(scene.outcome("ungate_cleanup_pods"), @"Running: nothing");
}

#[test]
fn our_gate_takes_the_place_of_kueues_on_a_running_cluster() {
    let scene = Scene::cluster(plain()).running().gate_group("workers", keys::ELASTIC);
    assert_snapshot!(scene.outcome("translate_gates"), @"
    Running: translate-gates
    patch RayCluster/x
      - spec.workerGroupSpecs[workers].template.spec.schedulingGates[kueue.x-k8s.io/elastic-job]: gated
      + spec.workerGroupSpecs[workers].template.spec.schedulingGates[kueue.x-k8s.io/topology]: gated
      + spec.workerGroupSpecs[workers].template.spec.schedulingGates[rayquota.dev/quota]: gated
      + started.added.workers.gates: rayquota.dev/quota, kueue.x-k8s.io/topology
    ");
    assert_snapshot!(scene.suspend("x", true).outcome("translate_gates"), @"Ending: nothing");
}

#[test]
fn as_many_pods_are_let_in_as_have_been_admitted() {
    let asked = growing(3).asked("burst");
    assert_snapshot!(asked.reserve("burst").outcome("ungate_pods"), @"Running: nothing");
    assert_snapshot!(asked.admit("burst").outcome("ungate_pods"), @"
    Running: ungate
    patch Pod/workers-1
      + annotations.kueue.x-k8s.io/workload: burst
      + labels.kueue.x-k8s.io/cluster-queue-name: team
      + labels.kueue.x-k8s.io/local-queue-name: queue
      + labels.kueue.x-k8s.io/podset: workers
      + labels.rayquota.dev/burst-uid: burst
      + spec.nodeSelector.pool: a
      - spec.schedulingGates[rayquota.dev/quota]: gated
    ");
}

#[test]
fn a_burst_whose_nodes_contradict_the_template_is_deactivated() {
    let updates = json!([{"name": "workers", "nodeSelector": {"pool": "b"}}]);
    let checks = json!([{"name": "check", "state": "Ready", "podSetUpdates": updates}]);
    let admitted = growing(2).asked("burst").admit("burst");
    let checked = admitted.edit("burst", json!({"status": {"admissionChecks": checks}}));
    assert_eq!(checked.after("ungate_pods").get("burst")["spec"]["active"], false);
}

#[test]
fn the_waiting_pod_of_a_removed_group_stays_at_its_gate() {
    let granted = growing(2).asked("burst").admit("burst");
    let removed = granted.edit("x", json!({"spec": {"workerGroupSpecs": []}}));
    assert_snapshot!(removed.outcome("ungate_pods"), @"Running: nothing");
}

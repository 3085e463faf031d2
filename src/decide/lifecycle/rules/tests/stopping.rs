use super::*;

/// A lone head, which keeps the snapshots short.
fn running() -> Scene {
    Scene::cluster(spec(json!({"workerGroupSpecs": []}))).running()
}

#[test]
fn an_evicted_cluster_is_suspended_and_loses_its_placement() {
    let evicted = running().evict("main", "Preempted");
    assert_snapshot!(evicted.outcome("stop"), @"
    Stopping: stop
    patch RayCluster/x
      - spec.headGroupSpec.template.annotations.kueue.x-k8s.io/workload: main
      - spec.headGroupSpec.template.labels.kueue.x-k8s.io/cluster-queue-name: team
      - spec.headGroupSpec.template.labels.kueue.x-k8s.io/local-queue-name: queue
      - spec.headGroupSpec.template.labels.kueue.x-k8s.io/podset: head
      - spec.headGroupSpec.template.labels.rayquota.dev/claim: x
      - spec.headGroupSpec.template.spec.nodeSelector.pool: a
      ~ spec.suspend: false -> true
      - started.added.head.annotations.kueue.x-k8s.io/workload: main
      - started.added.head.labels.kueue.x-k8s.io/cluster-queue-name: team
      - started.added.head.labels.kueue.x-k8s.io/local-queue-name: queue
      - started.added.head.labels.kueue.x-k8s.io/podset: head
      - started.added.head.labels.rayquota.dev/claim: x
      - started.added.head.nodeSelector.pool: a
      - started.claim: x
    warning Evicted: Stopping (Preempted): (its message)
    wake in 1m
    ");
    assert_snapshot!(evicted.after("stop").outcome("stop"), @"Stopping: wake in 1m");
}

#[test]
fn an_evicted_job_is_suspended_under_a_policy_that_kuberay_accepts() {
    let job = Scene::job(plain()).running();
    let keeps_cluster = job.edit("x", json!({"spec": {"shutdownAfterJobFinishes": false}}));
    assert_snapshot!(keeps_cluster.evict("main", "Preempted").outcome("stop"), @r#"
    Stopping: stop
    patch RayJob/x
      + annotations.rayquota.dev/parked-policy: {"shutdownAfterJobFinishes":false}
      ~ spec.shutdownAfterJobFinishes: false -> true
      ~ spec.suspend: false -> true
      - started.claim: x
    warning Evicted: Stopping (Preempted): (its message)
    wake in 1m
    "#);
}

#[test]
fn a_jobs_cluster_is_left_to_kuberay_for_a_minute() {
    let suspended = Scene::job(plain()).running().evict("main", "Preempted").after("stop");
    assert_snapshot!(suspended.outcome("stop"), @"Stopping: wake in 1m");
    assert_eq!(suspended.later(60).after("stop").get("child")["spec"]["suspend"], true);
}

#[test]
fn the_cluster_of_a_job_that_has_ended_is_deleted_on_eviction() {
    let ended = Scene::job(plain()).running().ended("SUCCEEDED");
    assert_snapshot!(ended.outcome("stop"), @"Running: not a rule of this phase");
    assert_snapshot!(ended.evict("main", "Preempted").outcome("stop"), @"
    Stopping: delete-cluster
    delete RayCluster/child
    warning Evicted: Stopping (Preempted): (its message)
    wake in 1m
    ");
}

#[test]
fn the_event_says_why_it_stops() {
    let event = |scene: Scene| scene.outcome("stop").lines().last().unwrap().to_owned();
    assert_snapshot!(event(running().terminating("main")), @"warning Stopped: Stopping, because its Workload was deleted");
    assert_snapshot!(event(Scene::cluster(plain()).running().scale("workers", 2)), @"event Requeued: Stopping to queue again: workers grows from 1 to 2 pods");
}

#[test]
fn what_runs_with_no_reservation_is_stopped() {
    let resumed = Scene::cluster(plain()).suspend("x", false);
    assert_snapshot!(resumed.outcome("stop_unreserved"), @"
    Queued: stop, on a fresh view
    patch RayCluster/x
      ~ spec.suspend: false -> true
    warning Stopped: Stopping, because it has no quota reserved
    ");
    assert_eq!(running().without("main").due(), ["stop_unreserved", "join_queue"]);
}

#[test]
fn what_ran_before_it_was_ours_is_not_stopped() {
    let older = Scene::cluster(plain()).suspend("x", false).with_pods();
    assert_snapshot!(older.outcome("stop_unreserved"), @"Queued: nothing");
}

#[test]
fn evicted_pods_are_left_to_kuberay_for_a_minute() {
    let stopped = Scene::cluster(plain()).running().evict("main", "Preempted").after("stop");
    assert_snapshot!(stopped.later(59).outcome("delete_stray_pods"), @"Stopping: nothing");
    assert_snapshot!(stopped.later(60).outcome("delete_stray_pods"), @"
    Stopping: delete-pods, on a fresh view
    delete Pod/head
    delete Pod/workers-0
    ");
}

#[test]
fn no_pod_is_deleted_while_kuberay_would_make_it_again() {
    let evicted = running().evict("main", "Preempted");
    assert_snapshot!(evicted.later(60).outcome("delete_stray_pods"), @"Stopping: nothing");
}

#[test]
fn evicted_pods_with_no_cluster_go_at_once_but_for_the_cleanup() {
    let orphans = running().pod("redis-cleanup").without("x").evict("main", "Preempted");
    assert_snapshot!(orphans.outcome("delete_stray_pods"), @"
    Stopping: delete-pods, on a fresh view
    delete Pod/head
    ");
}

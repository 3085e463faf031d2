use super::*;

fn with_timeout(text: &str) -> Scene {
    Scene::service(plain()).annotate("service", keys::RAY_INITIALIZING_TIMEOUT, text)
}

#[test]
fn the_timeout_does_not_run_in_the_queue() {
    assert_snapshot!(with_timeout("5m").outcome("park_timeout"), @"
    Queued: park-timeout
    patch RayService/service
      - annotations.ray.io/initializing-timeout: 5m
      + annotations.rayquota.dev/parked-timeout: 5m
    ");

    let waiting = with_timeout("5m").after("park_timeout").queued();
    assert_snapshot!(waiting.later(3600).outcome("park_timeout"), @"Queued: nothing");
}

#[test]
fn the_timeout_is_counted_from_the_admission() {
    let admitted = with_timeout("5m").after("park_timeout").later(3600).running();
    assert_snapshot!(admitted.outcome("park_timeout"), @"Running: wake in 5m");
    assert_snapshot!(admitted.later(300).outcome("park_timeout"), @"
    Running: restore-timeout
    patch RayService/service
      + annotations.ray.io/initializing-timeout: 5m
      - annotations.rayquota.dev/parked-timeout: 5m
    ");
}

#[test]
fn the_timeout_is_restored_when_the_service_is_up() {
    let running = with_timeout("5m").after("park_timeout").running();
    let up = running.condition("service", "Ready", true, "NonZeroServeEndpoints");
    assert_snapshot!(up.outcome("park_timeout"), @"
    Running: restore-timeout
    patch RayService/service
      + annotations.ray.io/initializing-timeout: 5m
      - annotations.rayquota.dev/parked-timeout: 5m
    wake in 5m
    ");
}

#[test]
fn an_invalid_timeout_is_left_for_kuberay_to_report() {
    assert_snapshot!(with_timeout("soon").outcome("park_timeout"), @"Queued: nothing");
}

#[test]
fn a_service_that_kueue_left_suspended_is_resumed_only_on_kuberay_1_6() {
    let suspended = json!({"spec": {"rayClusterConfig": {"suspend": true}}});
    let mut scene = Scene::service(plain()).edit("service", suspended);
    assert_snapshot!(scene.outcome("let_clusters_start"), @"Queued: nothing");
    scene.ray_crds = crate::model::config::RayCrds::V1_6;
    assert_snapshot!(scene.outcome("let_clusters_start"), @"
    Queued: adopt
    patch RayService/service
      ~ spec.rayClusterConfig.suspend: true -> false
    ");
}

fn with_clusters(scene: &Scene, active: &str, pending: &str) -> Scene {
    let (active, pending) = (json!({"rayClusterName": active}), json!({"rayClusterName": pending}));
    let status = json!({"activeServiceStatus": active, "pendingServiceStatus": pending});
    scene.edit("service", json!({"status": status}))
}

#[test]
fn a_cluster_that_does_not_run_makes_way_for_an_edit_of_its_service() {
    let edited = |scene: Scene| scene.annotate("service", keys::REVISION, "2");
    let waiting = Scene::service(plain()).queued();
    assert_snapshot!(waiting.outcome("replace_stopped_cluster"), @"Queued: nothing");
    assert_snapshot!(edited(waiting.clone()).outcome("replace_stopped_cluster"), @"
    Queued: delete-cluster, on a fresh view
    delete RayCluster/x
    event ClusterReplaced: Deleting RayCluster/x, which cannot run now, so that KubeRay makes one from the edited spec
    ");

    let remade = edited(waiting.clone()).annotate("x", keys::REVISION, "2");
    assert_snapshot!(remade.outcome("replace_stopped_cluster"), @"Queued: nothing");
    let rejected = waiting.annotate("x", keys::PAUSED, "true").annotate("x", keys::REJECTED, "why");
    assert!(!rejected.due().contains(&"replace_stopped_cluster"));
    assert!(edited(rejected).due().contains(&"replace_stopped_cluster"));
    let held_by_an_admin = edited(waiting.deactivate("main", "Deactivated"));
    assert_snapshot!(held_by_an_admin.outcome("replace_stopped_cluster"), @"Queued: nothing");
    assert!(!edited(Scene::service(plain()).running()).due().contains(&"replace_stopped_cluster"));
}

#[test]
fn an_evicted_cluster_is_deleted_only_if_another_is_to_take_over() {
    let evicted = Scene::service(plain()).running().evict("main", "Preempted");
    assert_snapshot!(with_clusters(&evicted, "x", "").outcome("replace_stopped_cluster"), @"Stopping: nothing");
    let upgrading = with_clusters(&evicted, "x", "new");
    assert_snapshot!(upgrading.outcome("replace_stopped_cluster"), @"
    Stopping: delete-cluster, on a fresh view
    delete RayCluster/x
    event ClusterReplaced: Deleting RayCluster/x, which cannot run now, so that the new cluster can take over
    ");

    let incremental = json!({"status": {"pendingServiceStatus": {"targetCapacity": 20}}});
    assert_snapshot!(upgrading.edit("service", incremental).outcome("replace_stopped_cluster"), @"Stopping: nothing");
}

#[test]
fn a_running_service_takes_a_new_priority_at_once() {
    let running = Scene::service(plain()).add(urgent_class()).running();
    assert_snapshot!(running.outcome("follow_service_priority"), @"Running: nothing");
    let raised = running.label("service", keys::PRIORITY_CLASS, "urgent");
    assert_snapshot!(raised.outcome("follow_service_priority"), @"
    Running: set-priority
    patch Workload/main
      ~ spec.priority: 0 -> 100
    ");
}

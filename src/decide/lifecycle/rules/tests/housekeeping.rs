use jiff::SignedDuration;

use super::*;

fn draining() -> Scene {
    Scene::cluster(plain()).running().finalizers("x", &[keys::DRAIN_FINALIZER]).terminating("x")
}

#[test]
fn a_drain_goes_on_while_the_head_lives() {
    assert_snapshot!(draining().outcome("end_drain"), @"Ending: nothing");
    assert_snapshot!(draining().without("head").outcome("end_drain"), @"
    Ending: end-drain
    patch RayCluster/x
      - finalizers: ray.io/wait-for-job-completion
    event DrainEnded: Not waiting for Ray jobs: its head is gone
    ");
}

#[test]
fn a_drain_does_not_hold_up_an_eviction() {
    assert_snapshot!(draining().evict("main", "Preempted").outcome("end_drain"), @"
    Stopping: end-drain
    patch RayCluster/x
      - finalizers: ray.io/wait-for-job-completion
    event DrainEnded: Not waiting for Ray jobs: it is evicted
    ");
}

#[test]
fn a_deferred_deletion_is_carried_out_even_without_a_queue() {
    let unmanaged = Scene::cluster(plain()).suspend("x", false).label("x", keys::QUEUE, ());
    let drained = unmanaged.annotate("x", keys::DELETION_REQUESTED, "2030-01-01T00:00:00Z");
    assert_snapshot!(drained.outcome("end_drain"), @"
    Unmanaged: delete-cluster
    delete RayCluster/x
    ");
}

#[test]
fn a_workload_goes_once_a_slice_has_replaced_it() {
    let running = Scene::cluster(plain()).running();
    let grown = running.scale("workers", 2).gate_group("workers", keys::QUOTA_GATE);
    let asked = grown.slice("slice", "main", &[("head", 1), ("workers", 2)]);
    assert_snapshot!(asked.outcome("clear_spent_workloads"), @"Running: nothing");

    let replaced = asked.admit("slice");
    assert_snapshot!(replaced.outcome("clear_spent_workloads"), @"
    Running: delete-workload, on a fresh view, gives quota back
    delete Workload/main
    ");
    assert_snapshot!(replaced.after("clear_spent_workloads").outcome("clear_spent_workloads"), @"
    Running: remove-finalizer, gives quota back
    patch Workload/main
      - finalizers: rayquota.dev/pods-remain
    ");
}

#[test]
fn a_prebuilt_workload_that_a_slice_has_replaced_is_finished_and_kept() {
    let counts = [("head", 1), ("workers", 1)];
    let adopted = Scene::cluster(plain()).prebuilt(&counts).after("adopt_workload");
    let running = adopted.admit("prebuilt").after("start").with_pods();
    let replaced = running.slice("slice", "prebuilt", &counts).admit("slice");
    assert_snapshot!(replaced.outcome("clear_spent_workloads"), @"
    Running: finish, gives quota back
    patch Workload/prebuilt
      + status.conditions[Finished]: True (WorkloadSliceReplaced)
    ");

    let finished = replaced.after("clear_spent_workloads");
    assert_snapshot!(finished.outcome("clear_spent_workloads"), @"
    Running: remove-finalizer
    patch Workload/prebuilt
      - finalizers: rayquota.dev/pods-remain
    ");
    assert_snapshot!(finished.after("clear_spent_workloads").outcome("clear_spent_workloads"), @"Running: nothing");
}

#[test]
fn the_workload_of_a_job_that_has_ended_stays_as_a_record() {
    let ended = Scene::job(plain()).running().ended("SUCCEEDED").without("child").without_pods();
    assert_snapshot!(ended.after("release").outcome("clear_spent_workloads"), @"
    Resting: remove-finalizer
    patch Workload/main
      - finalizers: rayquota.dev/pods-remain
    ");
}

#[test]
fn a_workload_gets_the_label_for_kueues_tools_together_with_a_second_owner() {
    let early = Scene::cluster(plain()).without("ns").queued();
    assert_snapshot!(early.outcome("label_workloads"), @"Queued: nothing");

    let known =
        early.add(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns"}}));
    assert_snapshot!(known.outcome("label_workloads"), @"
    Queued: label-workload
    patch Workload/main
      + labels.kueue.x-k8s.io/job-uid: x
      + ownerReferences[ns]: Namespace
    ");
}

#[test]
fn a_pod_gets_our_label_if_it_runs_on_a_reservation() {
    let scene = Scene::cluster(plain()).running().label("workers-0", keys::CLAIM, ());
    assert_snapshot!(scene.outcome("label_pods"), @"
    Running: label-pods
    patch Pod/workers-0
      + labels.rayquota.dev/claim: x
    ");
    assert_snapshot!(scene.without("main").outcome("label_pods"), @"Queued: nothing");
}

fn kept_for_an_hour() -> Scene {
    let mut scene = Scene::cluster(plain()).queued();
    scene.kueue.after_deactivated_by_kueue = Some(SignedDuration::from_hours(1));
    scene
}

#[test]
fn what_kueue_has_deactivated_is_deleted_when_kueues_setting_says() {
    let scene = kept_for_an_hour().deactivate("main", "DeactivatedDueToAdmissionCheck");
    assert_snapshot!(scene.later(600).outcome("delete_deactivated"), @"Queued: wake in 50m");
    assert_snapshot!(scene.later(3600).outcome("delete_deactivated"), @"
    Queued: delete-deactivated
    delete RayCluster/x
    event Deleted: Deleted it, as Kueue's afterDeactivatedByKueue says, 1h after this: (its message)
    ");

    let resumed = scene.annotate("x", keys::RESUMED, "main");
    assert_snapshot!(resumed.later(3600).outcome("delete_deactivated"), @"Queued: nothing");
}

#[test]
fn what_a_person_has_deactivated_is_kept() {
    let scene = kept_for_an_hour().deactivate("main", "Deactivated");
    assert_snapshot!(scene.later(3600).outcome("delete_deactivated"), @"Queued: nothing");
}

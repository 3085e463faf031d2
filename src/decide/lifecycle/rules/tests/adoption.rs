use super::*;

const BOTH: &[(&str, u32)] = &[("head", 1), ("workers", 1)];

/// A cluster that Kueue's built-in integration started, on a flavor with the label `pool: a`.
fn started_by_kueue() -> Scene {
    let placed = json!({
        "metadata": {"labels": {keys::POD_SET: "head", "team": "blue"}},
        "spec": {"nodeSelector": {"pool": "a"}},
    });
    let cluster = Scene::cluster(spec(json!({"headGroupSpec": {"template": placed}})));
    cluster.built_in(BOTH).admit("kueues").suspend("x", false).with_pods()
}

#[test]
fn a_workload_of_the_built_in_integration_becomes_ours() {
    assert_snapshot!(started_by_kueue().outcome("adopt_workload"), @"
    Running: adopt
    patch Workload/kueues
      + annotations.rayquota.dev/subject: RayCluster/x
      ~ finalizers: kueue.x-k8s.io/resource-in-use -> rayquota.dev/pods-remain
      + labels.kueue.x-k8s.io/job-uid: x
      + labels.rayquota.dev/claim: x
      + ownerReferences[ns]: Namespace
      ~ ownerReferences[x]: RayCluster, controller, blockOwnerDeletion -> RayCluster, controller
    event Adopted: Took over Workload kueues
    ");
    assert_snapshot!(started_by_kueue().after("adopt_workload").outcome("adopt_workload"), @"Running: nothing");
}

#[test]
fn a_terminating_workload_keeps_kueues_finalizer() {
    let adopted = started_by_kueue().terminating("kueues").after("adopt_workload");
    assert_eq!(adopted.get("kueues")["metadata"]["finalizers"], json!([keys::IN_USE_FINALIZER]));
}

#[test]
fn a_workload_that_kueue_is_done_with_is_not_adopted() {
    let finished = started_by_kueue().condition("kueues", "Finished", true, "Succeeded");
    assert_snapshot!(finished.finalizers("kueues", &[]).outcome("adopt_workload"), @"Queued: nothing");
}

#[test]
fn a_prebuilt_workload_gets_an_owner() {
    assert_snapshot!(Scene::cluster(plain()).prebuilt(BOTH).outcome("adopt_workload"), @"
    Queued: adopt
    patch Workload/prebuilt
      + annotations.rayquota.dev/subject: RayCluster/x
      + finalizers: rayquota.dev/pods-remain
      + labels.kueue.x-k8s.io/job-uid: x
      + labels.rayquota.dev/claim: x
      + ownerReferences[ns]: Namespace
      + ownerReferences[x]: RayCluster, controller
    event Adopted: Took over Workload prebuilt
    ");
}

#[test]
fn a_prebuilt_workload_that_is_named_during_a_run_is_left_alone() {
    let scene = Scene::cluster(plain()).running().after("report_readiness").prebuilt(BOTH);
    assert_snapshot!(scene.outcome("adopt_workload"), @"Running: nothing");
    assert_eq!(scene.due(), [""; 0]);
}

#[test]
fn a_workload_that_is_admitted_as_we_withdraw_it_gets_its_finalizer_back() {
    let withdrawn = Scene::cluster(plain()).queued().finalizers("main", &[]);
    assert_snapshot!(withdrawn.outcome("guard_reservation"), @"Queued: nothing");
    assert_snapshot!(withdrawn.admit("main").outcome("guard_reservation"), @"
    Reserved: add-finalizer
    patch Workload/main
      + finalizers: rayquota.dev/pods-remain
    ");
}

#[test]
fn what_kueue_added_to_the_templates_is_recorded_and_stays() {
    let adopted = started_by_kueue().after("adopt_workload");
    assert_snapshot!(adopted.outcome("record_start"), @"
    Running: record-start
    patch RayCluster/x
      + started.added.head.labels.kueue.x-k8s.io/podset: head
      + started.added.head.nodeSelector.pool: a
      + started.claim: x
    ");
    assert_snapshot!(adopted.after("record_start").outcome("record_start"), @"Running: nothing");
}

#[test]
fn a_cluster_with_no_reservation_gets_no_record() {
    assert_snapshot!(started_by_kueue().without("kueues").outcome("record_start"), @"Queued: nothing");
}

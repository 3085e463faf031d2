use super::*;

#[test]
fn a_new_object_gets_one_workload_for_all_its_pods() {
    let scene = Scene::job(fault_tolerant());
    assert_snapshot!(scene.outcome("join_queue"), @"
    Queued: create-workload
    create Workload/rayjob-x-6a117
      + annotations.rayquota.dev/subject: RayJob/x
      + finalizers: rayquota.dev/pods-remain
      + labels.kueue.x-k8s.io/job-uid: x
      + labels.rayquota.dev/claim: x
      + ownerReferences[ns]: Namespace
      + ownerReferences[x]: RayJob, controller
      + spec.podSets[head]: 1 of cpu 1, memory 512Mi
      + spec.podSets[redis-cleanup]: 1 of cpu 200m, memory 256Mi
      + spec.podSets[submitter]: 1 of cpu 500m, memory 200Mi
      + spec.podSets[workers]: 1 of cpu 1, memory 512Mi
      + spec.priority: 0
      + spec.queueName: queue
    ");
    assert_snapshot!(scene.after("join_queue").outcome("join_queue"), @"Queued: nothing");
}

#[test]
fn an_edit_keeps_its_place_in_the_queue() {
    let edited = Scene::cluster(plain()).queued().scale("workers", 3);
    assert_snapshot!(edited.outcome("join_queue"), @"
    Queued: update-workload
    patch Workload/main
      ~ spec.podSets[workers]: 1 of cpu 1, memory 512Mi -> 3 of cpu 1, memory 512Mi
    ");
    assert_snapshot!(edited.after("join_queue").outcome("join_queue"), @"Queued: nothing");
}

#[test]
fn what_cannot_be_queued_says_why() {
    let scene = Scene::cluster(plain()).label("x", keys::PRIORITY_CLASS, "urgent");
    assert_snapshot!(scene.outcome("join_queue"), @r#"Queued: obstacle, warning CannotQueue: Cannot be queued: WorkloadPriorityClass "urgent" does not exist; create it, or name another"#);
}

#[test]
fn a_workload_is_on_hold_while_a_stuck_pod_would_block_the_start() {
    let stuck = Scene::cluster(plain()).queued().pod("head").terminating("head").later(600);
    assert_snapshot!(stuck.outcome("join_queue"), @"
    Queued: hold
    patch Workload/main
      + status.conditions[QuotaReserved]: False (OnHold)
    ");

    let held = stuck.after("join_queue");
    assert_snapshot!(held.outcome("join_queue"), @"Queued: obstacle, event Waiting: Waiting for the pods of an earlier run to go; KubeRay cannot start it before");
    assert_snapshot!(held.without("head").outcome("join_queue"), @"
    Queued: hold
    patch Workload/main
      ~ status.conditions[QuotaReserved]: False (OnHold) -> False (Pending)
    ");
}

#[test]
fn a_borrowing_job_asks_only_once_its_submitter_exists() {
    let selector =
        json!({"spec": {"suspend": false, "clusterSelector": {keys::RAY_CLUSTER: "theirs"}}});
    let scene = Scene::job(plain()).edit("x", selector);
    assert_snapshot!(scene.outcome("join_queue"), @"Queued: nothing");
    assert_eq!(scene.gated_pod("submitter", keys::QUOTA_GATE).due(), ["join_queue"]);
}

#[test]
fn a_prebuilt_workload_is_queued_in_the_place_of_ours() {
    let named = Scene::cluster(plain()).prebuilt(&[("head", 1), ("workers", 1)]);
    assert_snapshot!(named.after("adopt_workload").outcome("join_queue"), @"Queued: nothing");
    assert_snapshot!(named.without("prebuilt").outcome("join_queue"), @r#"Queued: obstacle, warning CannotQueue: Cannot be queued: the prebuilt Workload "prebuilt" does not exist, or has another owner; create it, or name another"#);
}

#[test]
fn a_prebuilt_workload_that_is_too_small_is_finished() {
    let named = Scene::cluster(with_workers(2)).prebuilt(&[("head", 1), ("workers", 1)]);
    let adopted = named.after("adopt_workload");
    assert_snapshot!(adopted.outcome("join_queue"), @"
    Queued: finish
    patch Workload/prebuilt
      + status.conditions[Finished]: True (OutOfSync)
    ");
    assert_snapshot!(adopted.after("join_queue").outcome("join_queue"), @r#"Queued: obstacle, warning CannotQueue: Cannot be queued: the prebuilt Workload "prebuilt" is finished: It does not cover the Ray object: workers grows from 1 to 2 pods; name a new one, or none"#);
}

#[test]
fn a_paused_object_withdraws_its_workload() {
    let paused = Scene::cluster(plain()).queued().paused();
    assert_snapshot!(paused.outcome("leave_queue"), @"
    Resting: remove-finalizer
    patch Workload/main
      - finalizers: rayquota.dev/pods-remain
    ");

    let unguarded = paused.after("leave_queue");
    assert_snapshot!(unguarded.outcome("leave_queue"), @"
    Resting: delete-workload, on a fresh view
    delete Workload/main
    ");
    assert_snapshot!(unguarded.after("leave_queue").outcome("leave_queue"), @"Resting: nothing");
}

#[test]
fn a_pause_does_not_undo_an_admins_deactivation() {
    let paused = Scene::cluster(plain()).queued().deactivate("main", "Deactivated").paused();
    assert_snapshot!(paused.outcome("leave_queue"), @"
    Resting: hold
    patch Workload/main
      + status.conditions[QuotaReserved]: False (OnHold)
    ");
    assert_snapshot!(paused.after("leave_queue").outcome("leave_queue"), @"Resting: nothing");
}

#[test]
fn a_job_that_ends_in_the_queue_finishes_its_workload() {
    assert_snapshot!(Scene::job(plain()).queued().ended("FAILED").outcome("leave_queue"), @"
    Resting: finish
    patch Workload/main
      + status.conditions[Finished]: True (Failed)
    event Finished: The job has ended and its last pod is gone; it holds no quota
    ");
}

#[test]
fn a_variant_that_kueue_makes_of_a_workload_is_none_of_ours() {
    let queued = Scene::cluster(plain()).queued();
    let parent = json!({"apiVersion": KUEUE, "kind": "Workload", "name": "main", "uid": "main", "controller": true});
    let with_variant = queued.workload("variant", &[("head", 1), ("workers", 1)]);
    assert_ne!(with_variant.due(), queued.due());
    let owned = with_variant.edit("variant", json!({"metadata": {"ownerReferences": [parent]}}));
    assert_eq!(owned.due(), queued.due());
}

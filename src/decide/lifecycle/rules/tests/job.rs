use super::*;

#[test]
fn a_job_is_guarded_if_its_cluster_needs_a_cleanup() {
    let unguarded = Scene::job(fault_tolerant()).running().finalizers("x", &[]);
    assert_snapshot!(unguarded.outcome("outlive_cluster"), @"
    Running: guard-cleanup
    patch RayJob/x
      + finalizers: rayquota.dev/redis-cleanup
    ");
    assert_snapshot!(Scene::job(plain()).running().outcome("outlive_cluster"), @"Running: nothing");
}

#[test]
fn a_deleted_job_goes_after_its_cluster() {
    let deleted = Scene::job(fault_tolerant()).running().terminating("x");
    assert_snapshot!(deleted.outcome("outlive_cluster"), @"
    Running: delete-cluster
    delete RayCluster/child
    ");
    assert_snapshot!(deleted.terminating("child").outcome("outlive_cluster"), @"Ending: nothing");
    assert_snapshot!(deleted.without("child").outcome("outlive_cluster"), @"
    Ending: guard-cleanup, on a fresh view
    patch RayJob/x
      - finalizers: rayquota.dev/redis-cleanup
    ");
}

#[test]
fn a_job_that_ends_in_the_queue_gets_its_own_policy_back() {
    let policy = json!({"shutdownAfterJobFinishes": false}).to_string();
    let waiting = Scene::job(plain()).annotate("x", keys::PARKED_POLICY, policy).queued();
    assert_snapshot!(waiting.outcome("restore_policy"), @"Queued: nothing");
    assert_snapshot!(waiting.ended("FAILED").outcome("restore_policy"), @r#"
    Resting: restore-policy
    patch RayJob/x
      - annotations.rayquota.dev/parked-policy: {"shutdownAfterJobFinishes":false}
      ~ spec.shutdownAfterJobFinishes: true -> false
      ~ spec.suspend: true -> false
    "#);
}

#[test]
fn a_submitter_that_outlives_job_and_cluster_is_stopped() {
    let failed = Scene::job(plain()).running().ended("FAILED");
    assert_snapshot!(failed.later(30).outcome("stop_submitter"), @"Running: nothing");
    assert_snapshot!(failed.without("child").outcome("stop_submitter"), @"Ending: wake in 30s");
    assert_snapshot!(failed.without("child").later(30).outcome("stop_submitter"), @"
    Ending: stop-submitter
    patch Job/x
      + spec.suspend: true
    event SubmitterStopped: Suspended the submitter Job, which outlived the job
    ");
}

/// Its workers are to go at once if it succeeds, its cluster after a minute, and itself after an hour.
fn submitted() -> Scene {
    let rule = |policy, seconds| json!({"policy": policy, "condition": {"jobStatus": "SUCCEEDED", "ttlSeconds": seconds}});
    let rules = [rule("DeleteWorkers", 0), rule("DeleteCluster", 60), rule("DeleteSelf", 3600)];
    let running = Scene::job(plain()).label("x", keys::SUBMITTED, "true").running();
    running.edit("x", json!({"spec": {"deletionStrategy": {"deletionRules": rules}}}))
}

#[test]
fn a_stopped_job_is_cleaned_up_as_one_that_succeeded() {
    let stopped = submitted().ended("STOPPED");
    assert_snapshot!(stopped.outcome("apply_policy_after_stop"), @"
    Running: apply-policy
    patch RayCluster/child
      + spec.workerGroupSpecs[workers].suspend: true
    event PolicyApplied: The job was stopped; deleting its workers
    wake in 1m
    ");
    assert_snapshot!(stopped.later(60).outcome("apply_policy_after_stop"), @"
    Running: apply-policy
    delete RayCluster/child
    event PolicyApplied: The job was stopped; deleting its cluster
    wake in 59m
    ");
    assert_snapshot!(stopped.later(3600).outcome("apply_policy_after_stop"), @"
    Running: apply-policy
    delete RayJob/x
    event PolicyApplied: The job was stopped; deleting it
    ");
}

#[test]
fn other_endings_and_other_jobs_are_left_to_kuberay() {
    assert_snapshot!(submitted().ended("SUCCEEDED").outcome("apply_policy_after_stop"), @"Running: nothing");

    let not_ours = submitted().label("x", keys::SUBMITTED, ()).ended("STOPPED");
    assert_snapshot!(not_ours.outcome("apply_policy_after_stop"), @"Running: nothing");
}

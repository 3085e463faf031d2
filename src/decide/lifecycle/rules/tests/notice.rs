use serde_json::Value;

use super::*;
use crate::decide::lifecycle::decide;
use crate::decide::notice::waiting::preemptors;

fn with_notice(scene: Scene) -> Scene {
    scene.annotate("x", NOTICE, "2m")
}

fn evicted(scene: Scene) -> Scene {
    with_notice(scene).running().evict("main", "Preempted")
}

fn queue_with(notice: &str) -> Value {
    annotated(NOTICE, notice, kueue("LocalQueue", "queue", json!({"clusterQueue": "team"})))
}

/// The grace period that the head gets at an eviction, if it gets a notice.
fn heads_notice(running: Scene) -> Option<i64> {
    let evicted = running.evict("main", "Preempted");
    if !evicted.due().contains(&"give_notice") {
        return None;
    }
    evicted.after("give_notice").get("head")["metadata"]["deletionGracePeriodSeconds"].as_i64()
}

fn standing_events(scene: &Scene) -> Vec<String> {
    let events = scene.with_facts(|facts| decide(facts.claim, facts.context).standing);
    events.into_iter().map(|event| event.message).collect()
}

/// The pod `workers-1` runs on the Workload `burst`.
fn grown() -> Scene {
    with_notice(growing(2)).asked("burst").admit("burst").after("ungate_pods")
}

#[test]
fn a_cluster_is_suspended_only_after_its_pods_have_notice() {
    let scene = evicted(Scene::cluster(plain()));
    assert_snapshot!(scene.outcome("give_notice"), @"
    Stopping: give-notice, on a fresh view
    delete Pod/workers-0 within 120s
    delete Pod/head within 120s
    ");
    assert_snapshot!(scene.outcome("stop"), @"Stopping: wake in 10s");
    assert_eq!(scene.after("give_notice").due(), ["stop", "record_stop", "record_deadline"]);
    // By now the deletions have failed for long enough, or we were down. They still come first.
    assert_eq!(scene.later(10).due(), ["give_notice", "stop", "record_stop"]);
}

#[test]
fn no_other_rule_takes_the_cluster_away_before_its_notice() {
    let service = Scene::service(plain()).annotate("service", NOTICE, "2m").running();
    let edited = service.annotate("service", keys::REVISION, "2").evict("main", "Preempted");
    assert_eq!(edited.due(), ["give_notice", "record_stop_of_service", "record_stop"]);
    assert_eq!(
        edited.after("give_notice").after("record_stop_of_service").due()[0],
        "replace_stopped_cluster"
    );
}

#[test]
fn the_notice_is_the_objects_or_else_the_queues_and_is_capped() {
    let running = Scene::cluster(plain()).running();
    assert_eq!(heads_notice(running.clone()), None);
    assert_eq!(heads_notice(running.add(queue_with("90s"))), Some(90));
    assert_eq!(heads_notice(with_notice(running.add(queue_with("90s")))), Some(120));
    assert_eq!(heads_notice(running.add(queue_with("1d"))), Some(300));
    assert_eq!(heads_notice(running.add(queue_with("soon"))), None);
    assert_eq!(heads_notice(running.annotate("x", NOTICE, "1h")), Some(300));
}

#[test]
fn a_pod_never_gets_less_than_its_own_grace_period() {
    let patient = json!({"spec": {"terminationGracePeriodSeconds": 600}});
    assert_snapshot!(evicted(Scene::cluster(plain())).edit("head", patient.clone()).outcome("give_notice"), @"
    Stopping: give-notice, on a fresh view
    delete Pod/workers-0 within 120s
    ");
    let job = evicted(Scene::job(plain())).edit("head", patient).after("give_notice").after("stop");
    assert_snapshot!(job.outcome("give_notice"), @"
    Stopping: give-notice, on a fresh view
    delete Pod/workers-0 within 120s
    delete Pod/head
    ");
}

#[test]
fn pods_that_would_not_be_covered_or_that_their_user_stops_get_none() {
    let running = with_notice(Scene::cluster(plain())).running();
    for scene in [
        running.deactivate("main", "Deactivated"),
        running.terminating("main"),
        running.paused().evict("main", "Preempted"),
        running.terminating("x").evict("main", "Preempted"),
        with_notice(Scene::job(plain())).running().ended("SUCCEEDED").evict("main", "Preempted"),
    ] {
        assert_eq!(scene.outcome("give_notice"), "Stopping: nothing");
    }
    let deactivated = grown().deactivate("burst", "Deactivated");
    assert!(deactivated.outcome("remove_workers").contains("delete Pod/workers-1\n"));
}

#[test]
fn a_replacement_does_not_put_the_suspension_off() {
    let scene = evicted(Scene::cluster(plain())).after("give_notice").without("workers-0");
    assert_eq!(scene.later(1).pod("workers-1").due()[0], "stop");
}

#[test]
fn a_job_is_suspended_before_its_pods_hear_of_it() {
    let scene = evicted(Scene::job(plain())).after("record_stop");
    assert_snapshot!(scene.outcome("give_notice"), @"
    Stopping: keep-cluster
    patch RayCluster/child
      + finalizers: rayquota.dev/notice
    ");
    assert_eq!(scene.due(), ["give_notice"]);
    let kept = scene.after("give_notice");
    assert_eq!(kept.due(), ["stop"]);
    assert_eq!(kept.later(60).due(), ["stop"]);

    let deleted = kept.after("stop").terminating("child");
    let given = deleted.after("give_notice");
    assert_eq!(given.get("head")["metadata"]["deletionGracePeriodSeconds"], 120);
    assert_snapshot!(given.later(100).outcome("let_cluster_go"), @"Stopping: nothing");
    assert_snapshot!(given.without("head").without("workers-0").outcome("let_cluster_go"), @"
    Stopping: let-cluster-go, on a fresh view
    patch RayCluster/child
      - finalizers: rayquota.dev/notice
    ");
    // If we may not delete the pods, the garbage collector must.
    assert_eq!(deleted.due(), ["give_notice"]);
    assert_eq!(deleted.later(10).due(), ["give_notice", "let_cluster_go"]);
    assert!(given.without("x").due().contains(&"let_cluster_go"));
}

#[test]
fn a_fault_tolerant_jobs_pods_get_notice_first() {
    let scene = evicted(Scene::job(fault_tolerant()));
    assert!(scene.outcome("give_notice").contains("delete Pod/head within 120s"));
    assert_snapshot!(scene.outcome("stop"), @"Stopping: wake in 10s");
}

#[test]
fn ray_is_told_while_it_runs_unless_the_user_has_told_it() {
    let env = |scene: &Scene, group: &str| {
        let path = format!("/spec/{group}/template/spec/containers/0/env");
        scene.get("x").pointer(&path).cloned().unwrap_or_default()
    };
    let own = json!([{"name": DRAIN_TIMEOUT, "value": "45"}]);
    let mut cluster = plain();
    cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = own.clone();
    let running = with_notice(Scene::cluster(cluster)).running();
    assert_eq!(env(&running, "headGroupSpec"), own);
    assert_eq!(
        env(&running, "workerGroupSpecs/0"),
        json!([{"name": DRAIN_TIMEOUT, "value": "110"}])
    );
    assert!(!running.get("main").to_string().contains("\"env\""));
    assert_eq!(running.after("report_readiness").due(), [""; 0]);

    let stopped = running.evict("main", "Preempted").after("give_notice").after("stop");
    assert_eq!(env(&stopped, "headGroupSpec"), own);
    assert_eq!(env(&stopped, "workerGroupSpecs/0"), Value::Null);
}

#[test]
fn an_autoscaler_is_told_once_and_after_the_notice() {
    let scene = grown().edit("x", json!({"spec": {"enableInTreeAutoscaling": true}}));
    let evicted = scene.annotate("main", keys::FINGERPRINT, ()).evict("burst", "Preempted");
    assert_snapshot!(evicted.outcome("remove_workers"), @"
    Running: delete-pods, on a fresh view
    delete Pod/workers-1 within 120s
    warning Shrinking: Removing 1 of its workers, because their Workload was evicted (Preempted): (its message)
    wake in 10s
    ");
    let told = evicted.after("remove_workers").after("remove_workers");
    let group = &told.get("x")["spec"]["workerGroupSpecs"][0];
    assert_eq!(group["replicas"], 1);
    assert_eq!(group["scaleStrategy"]["workersToDelete"], json!(["workers-1"]));
    let overwritten = told.change("x", |cluster| {
        cluster["spec"]["workerGroupSpecs"][0]["scaleStrategy"] = json!({});
    });
    assert_snapshot!(overwritten.outcome("remove_workers"), @"Running: nothing");
    assert_eq!(
        standing_events(&told),
        ["Its evicted workers have until 2030-01-01T00:02:00Z to save their work"]
    );
}

#[test]
fn the_deadline_is_on_the_workload_for_as_long_as_it_holds() {
    let given = evicted(Scene::cluster(plain())).after("give_notice").after("stop");
    assert_eq!(
        standing_events(&given),
        ["Its pods have until 2030-01-01T00:02:00Z to save their work"]
    );
    assert_snapshot!(given.outcome("record_deadline"), @"
    Stopping: note-deadline
    patch Workload/main
      + annotations.rayquota.dev/notice-ends: 2030-01-01T00:02:00Z
    ");
    let noted = given.after("record_deadline");
    assert_snapshot!(noted.without("head").outcome("record_deadline"), @"Stopping: nothing");
    assert_snapshot!(noted.without_pods().later(10).after("release").outcome("record_deadline"), @"
    Queued: note-deadline
    patch Workload/main
      - annotations.rayquota.dev/notice-ends: 2030-01-01T00:02:00Z
    ");
}

#[test]
fn a_preemptor_is_found_by_kueues_message_and_by_ours() {
    let noted =
        grown().evict("burst", "Preempted").after("remove_workers").after("record_deadline");
    let waiting = noted.add(kueue("Workload", "next", json!({"queueName": "queue"})));
    for (message, count) in [
        ("Preempted to accommodate a workload (UID: next, JobUID: j) due to prioritization", 1),
        ("It gives way to ns/next, which is waiting for its quota", 1),
        ("The ClusterQueue is stopped", 0),
    ] {
        let scene = waiting.change("burst", |burst| {
            for condition in burst["status"]["conditions"].as_array_mut().unwrap() {
                condition["message"] = message.into();
            }
        });
        let ends: Vec<_> = preemptors(&scene.cache()).iter().map(|found| found.until).collect();
        assert_eq!(ends, vec![scene.later(120).now; count], "{message}");
        assert!(preemptors(&scene.admit("next").cache()).is_empty());
    }
}

#[test]
fn a_deletion_or_a_deactivation_cuts_a_notice_short() {
    let given = evicted(Scene::cluster(plain())).after("give_notice").after("stop");
    let noted = given.after("record_deadline");
    assert_snapshot!(noted.outcome("shorten_notice"), @"Stopping: nothing");
    for ended in [noted.without("x"), noted.deactivate("main", "Deactivated")] {
        let shortened = ended.after("shorten_notice");
        assert_eq!(shortened.get("head")["metadata"]["deletionGracePeriodSeconds"], 30);
        assert_eq!(shortened.outcome("shorten_notice"), "Stopping: nothing");
        assert_eq!(ended.later(95).outcome("shorten_notice"), "Stopping: nothing");
    }
    let paused = grown()
        .evict("burst", "Preempted")
        .after("remove_workers")
        .after("record_deadline")
        .paused();
    assert_snapshot!(paused.outcome("shorten_notice"), @"
    Ending: shorten-notice, on a fresh view
    delete Pod/workers-1 within 30s
    ");
}

fn limited_to(seconds: &str) -> Scene {
    with_notice(Scene::cluster(plain())).label("x", keys::TIME_LIMIT, seconds).running()
}

#[test]
fn the_notice_before_a_time_limit_ends_at_the_limit() {
    let running = limited_to("3600");
    assert_snapshot!(running.outcome("give_notice"), @"Running: wake in 57m 58s");
    assert_snapshot!(running.annotate("x", NOTICE, ()).outcome("give_notice"), @"Running: nothing");
    let resumed =
        running.edit("main", json!({"status": {"accumulatedPastExecutionTimeSeconds": 3000}}));
    assert_snapshot!(resumed.outcome("give_notice"), @"Running: wake in 7m 58s");
    assert_snapshot!(limited_to("100").outcome("give_notice"), @"Running: wake in 50s");

    assert!(running.later(3478).outcome("give_notice").contains("Pod/head within 120s"));
    assert!(running.later(3550).outcome("give_notice").contains("Pod/head within 50s"));
    assert_eq!(running.later(3590).due()[0], "stop");
}

#[test]
fn a_workload_that_stopped_for_its_time_limit_waits_for_kueue_without_quota() {
    let stopped = limited_to("3600").later(3478).after("give_notice").after("stop");
    assert!(
        stopped.get("x")["metadata"]["annotations"][keys::HISTORY]
            .to_string()
            .contains("TimeLimit")
    );
    let left = stopped.without_pods().later(10).after("reclaim");
    assert_eq!(left.due(), [""; 0]);
    assert_eq!(
        standing_events(&left),
        ["It has stopped ahead of its time limit, which ends at 2030-01-01T01:00:00Z"]
    );
    // Kueue takes three writes, and forgets the time of earlier runs in the first.
    let marked = left.condition("main", "DeactivationTarget", true, "MaximumExecutionTimeExceeded");
    let longer = marked.edit("main", json!({"spec": {"maximumExecutionTimeSeconds": 9000}}));
    assert_eq!(longer.due(), [""; 0]);
    assert_eq!(longer.edit("main", json!({"spec": {"active": false}})).due(), [""; 0]);
    assert_eq!(
        longer.deactivate("main", "DeactivatedDueToMaximumExecutionTimeExceeded").due(),
        ["release"]
    );
}

#[test]
fn a_deletion_cuts_a_notice_short_whether_or_not_its_deadline_was_noted() {
    let given = evicted(Scene::cluster(plain())).after("give_notice").after("stop");
    for scene in [given.terminating("x"), given.after("record_deadline").without("x")] {
        assert!(
            scene.due().contains(&"shorten_notice") && !scene.due().contains(&"record_deadline")
        );
    }
}

//! What `status` says of pods that have no node, of devices, and of an object's past.

use jiff::SignedDuration;
use serde_json::{Value, json};
use support::shapes::*;

use super::hidden::{Caller, entry_for};
use crate::decide::lifecycle::Scene;
use crate::model::api::keys;
use crate::report::history::news;

fn without_node(scene: &Scene, pod: &str, reason: &str) -> Scene {
    let status = json!({"phase": "Pending", "conditions": null});
    let pending = scene.edit(pod, json!({"spec": {"nodeName": null}, "status": status}));
    pending.condition(pod, "PodScheduled", false, reason)
}

#[test]
fn pods_without_a_node_are_unscheduled_once_the_scheduler_has_had_its_turn() {
    let running = Scene::job(with_workers(2)).running().without("submitter");
    let refused = without_node(&running, "workers-0", "Unschedulable");
    let entry = json!(entry_for(&refused, Caller::Admin));
    let reserved = json!({"cpu": "1", "memory": "512Mi"});
    let expected = json!({"pods": 1, "reserved": reserved, "message": "(its message)"});
    assert_eq!((&entry["unscheduled"], &entry["state"]), (&expected, &json!("Running")));
    assert_eq!(
        entry["reason"],
        "2 of 3 pods are ready. 1 pod is unscheduled, and holds cpu 1, memory 512Mi without a node: (its message)"
    );

    let untried = without_node(&running, "workers-0", "SchedulingGated");
    assert!(entry_for(&untried, Caller::Admin).unscheduled.is_none());
    assert!(entry_for(&untried.later(30), Caller::Admin).reason.contains("no scheduler has"));
}

#[test]
fn an_object_that_claims_devices_is_marked() {
    let mut cluster = plain();
    assert!(!entry_for(&Scene::cluster(cluster.clone()).queued(), Caller::Admin).claims_devices);
    cluster["workerGroupSpecs"][0]["template"]["spec"]["resourceClaims"] = json!([{"name": "gpu"}]);
    assert!(entry_for(&Scene::cluster(cluster).queued(), Caller::Admin).claims_devices);
}

#[test]
fn a_preemptor_is_named_long_after_it_has_gone() {
    let stopped = Scene::cluster(with_workers(4)).running().preempt("main", "rival").after("stop");
    let later = stopped.without_pods().without("rival").without("main").later(3 * 86_400).queued();
    let entry = entry_for(&later, Caller::Tenant);
    assert_eq!(
        news(&entry.history, entry.state, later.now).unwrap().sentence(later.now),
        "Preempted 3d ago by ns/Job/rival, whose queue took back quota that it had lent. It had 4 workers"
    );
    assert_eq!(json!(entry.preemption)["by"], "ns/Job/rival");
}

#[test]
fn each_incident_has_its_words() {
    let running = Scene::cluster(plain()).running();
    let told = |what: &str, mut incident: Value| {
        incident["at"] = json!(running.now - SignedDuration::from_mins(5));
        let scene = running.annotate("x", keys::HISTORY, json!({what: incident}).to_string());
        entry_for(&scene, Caller::Admin).history[0].sentence(scene.now)
    };
    let all = [
        told("paused", json!({"reason": "Suspended", "by": "ann"})),
        told("paused", json!({"reason": "Idle", "message": "2h"})),
        told("stopped", json!({"reason": "Outgrown", "by": "ann"})),
        told("stopped", json!({"reason": "NodeFailures", "message": "node(s): a", "workers": 1})),
        told("shrunk", json!({"reason": "Preempted", "by": "n/Job/j", "workers": 4})),
        told(
            "shrunk",
            json!({"reason": "WorkloadDeleted", "workers": 20, "workersIsMinimum": true}),
        ),
        told("disrupted", json!({"reason": "DeletionByPodGC", "head": true, "nodes": ["a"]})),
        told("disrupted", json!({"reason": "Later", "workers": 2, "nodes": ["a", "b"]})),
    ];
    insta::assert_snapshot!(all.join("\n"), @"
    Paused 5m ago by ann
    Paused 5m ago by rayquota, as Ray had been idle for 2h
    Stopped 5m ago, as an edit by ann needed more quota
    Stopped 5m ago, as its Workload was evicted (NodeFailures): node(s): a. It had 1 worker
    It lost 4 workers 5m ago, preempted by n/Job/j, which needed the room
    It lost at least 20 workers 5m ago, as their Workload was deleted
    It lost its head 5m ago, with the loss of node a
    It lost 2 workers 5m ago, on nodes a, b (Later)
    ");
    assert!(
        entry_for(&running.annotate("x", keys::HISTORY, "{"), Caller::Admin).history.is_empty()
    );
}

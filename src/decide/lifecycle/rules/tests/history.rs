use serde_json::Value;

use super::*;
use crate::model::api::Meta;
use crate::model::api::history::{History, Incident};

fn history(scene: &Scene, object: &str) -> History {
    let meta: Meta = serde_json::from_value(scene.get(object)["metadata"].clone()).unwrap();
    History::read(&meta)
}

fn stored(scene: &Scene, object: &str) -> String {
    scene.get(object)["metadata"]["annotations"][keys::HISTORY].as_str().unwrap().to_owned()
}

/// With `count` bursts of one worker each, named `burst-1` and so on.
fn with_bursts(count: u32) -> Scene {
    let mut scene = growing(2).asked("burst-1").admit("burst-1").after("ungate_pods");
    for number in 2..=count {
        let burst = format!("burst-{number}");
        let pod = format!("workers-{number}");
        scene = scene.add(named(&burst, scene.get("burst-1").clone()));
        scene = scene.pod(&pod).label(&pod, keys::BURST_UID, burst);
    }
    scene.scale("workers", count + 1).acknowledged()
}

fn shrunk(scene: &Scene) -> (u32, String) {
    let Incident { workers, by, .. } = history(scene, "x").shrunk.unwrap();
    (workers, by)
}

#[test]
fn a_stop_is_noted_in_the_write_that_makes_it() {
    for scene in [Scene::cluster(with_workers(3)), Scene::job(with_workers(3))] {
        let stopped = scene.running().preempt("main", "rival").after("stop");
        assert_eq!(
            stored(&stopped, "x"),
            r#"{"stopped":{"at":"2030-01-01T00:00:00Z","by":"ns/Job/rival","byClusterQueue":"red","policy":"InCohortReclamation","reason":"Preempted","workers":3}}"#
        );
        assert_eq!(stopped.outcome("record_stop"), "Stopping: nothing");
    }
}

#[test]
fn a_service_keeps_the_stop_of_its_cluster() {
    let evicted = Scene::service(plain()).running().evict("main", "NodeFailures");
    assert_snapshot!(evicted.outcome("record_stop_of_service"), @"
    Stopping: record-history
    patch RayService/service
    ");
    let recorded = evicted.after("record_stop_of_service").after("stop");
    assert_snapshot!(stored(&recorded, "service"), @r#"{"stopped":{"at":"2030-01-01T00:00:00Z","cluster":"x","message":"(its message)","reason":"NodeFailures","workers":1}}"#);
    assert_eq!(history(&recorded, "x"), History::default());
    assert!(!recorded.due().iter().any(|rule| rule.starts_with("record_stop")));
}

#[test]
fn an_object_that_is_not_suspended_gets_a_write_of_its_own() {
    let evicted = Scene::job(plain()).running().ended("SUCCEEDED").preempt("main", "rival");
    assert_snapshot!(evicted.outcome("record_stop"), @"
    Stopping: record-history
    patch RayJob/x
    ");
    assert_eq!(evicted.after("record_stop").outcome("record_stop"), "Stopping: nothing");
}

#[test]
fn what_stops_no_pod_is_no_incident() {
    let unchecked = Scene::cluster(plain()).queued().reserve("main");
    assert_eq!(
        unchecked.evict("main", "AdmissionCheck").outcome("record_stop"),
        "Stopping: nothing"
    );
    let discarded = Scene::cluster(plain()).admitted().terminating("main");
    assert_eq!(discarded.outcome("record_stop"), "Stopping: nothing");
    let burst = growing(2).asked("burst").reserve("burst").evict("burst", "AdmissionCheck");
    assert_eq!(burst.outcome("record_losses"), "Running: nothing");
}

#[test]
fn lost_workers_are_counted_once_and_before_their_burst_goes() {
    let first = with_bursts(3).preempt("burst-1", "rival").after("remove_workers");
    let due = first.due();
    let place = |rule| due.iter().position(|name| *name == rule).unwrap();
    assert!(place("record_losses") < place("release_bursts"));
    assert_snapshot!(first.outcome("record_losses"), @"
    Running: record-history
    patch RayCluster/x
    ");
    let first = first.after("record_losses");
    assert_eq!(first.outcome("record_losses"), "Running: nothing");

    let second = first.preempt("burst-2", "rival").after("record_losses").without("burst-1");
    assert_eq!(shrunk(&second), (2, "ns/Job/rival".to_owned()));
    for (seconds, by, workers) in [(5, "rival", 3), (5, "other", 1), (61, "rival", 1)] {
        let third = second.later(seconds).preempt("burst-3", by).after("record_losses");
        assert_eq!(shrunk(&third), (workers, format!("ns/Job/{by}")));
        assert_eq!(third.outcome("record_losses"), "Running: nothing");
    }
}

#[test]
fn the_history_stays_small_whatever_happens() {
    let name = "n".repeat(5000);
    let mut scene = with_bursts(20);
    for number in 1..=20 {
        let pod = format!("workers-{number}");
        scene = scene.preempt(&format!("burst-{number}"), &name);
        scene = scene.disrupt(&pod, &format!("{number}{name}"), "DeletionByPodGC");
    }
    let scene = scene.after("record_losses");
    assert_eq!(scene.outcome("record_losses"), "Running: nothing");
    let scene = scene.preempt("main", &name).after("stop");
    assert!(stored(&scene, "x").len() < 1800, "{}", stored(&scene, "x"));
    let shrunk = history(&scene, "x").shrunk.unwrap();
    assert_eq!((shrunk.workers, shrunk.workers_is_minimum), (20, true));
}

#[test]
fn a_lost_node_is_named() {
    let scene = Scene::cluster(with_workers(2)).running();
    let threatened = scene.disrupt("workers-0", "a", "EvictionByEvictionAPI");
    let spared =
        threatened.edit("workers-0", json!({"metadata": {"deletionTimestamp": Value::Null}}));
    assert_eq!(spared.outcome("record_losses"), "Running: nothing");

    let lost = |scene: Scene, (pod, node)| {
        scene.disrupt(pod, node, "DeletionByTaintManager").after("record_losses")
    };
    let scene =
        [("workers-0", "a"), ("head", "b"), ("workers-1", "a")].into_iter().fold(scene, lost);
    let Incident { workers, head, nodes, .. } = history(&scene, "x").disrupted.unwrap();
    assert_eq!((workers, head, nodes.join(" ").as_str()), (2, true, "a b"));
}

impl Scene {
    /// As Kueue does, for the Workload of the Job `by`.
    pub fn preempt(&self, victim: &str, by: &str) -> Self {
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "name": by, "uid": "job", "controller": true});
        let preemptor = kueue("Workload", by, json!({}));
        let message = format!(
            "Preempted to accommodate a workload (UID: {by}, JobUID: job) due to reclamation within the cohort; preemptor path: /all/red; preemptee path: /all/team"
        );
        let scene = self.add(merged(&preemptor, &json!({"metadata": {"ownerReferences": [job]}})));
        scene.evict(victim, "Preempted").change(victim, |workload| {
            let conditions = workload["status"]["conditions"].as_array_mut().unwrap();
            conditions.last_mut().unwrap()["message"] = message.into();
        })
    }

    /// Kubernetes takes the pod off this node.
    pub fn disrupt(&self, pod: &str, node: &str, reason: &str) -> Self {
        let scene = self.edit(pod, json!({"spec": {"nodeName": node}}));
        scene.condition(pod, "DisruptionTarget", true, reason).terminating(pod)
    }
}

//! Runs every ungated pod. A Job's pod succeeds when its work would be done.

use serde_json::{Value, json};

use super::*;

/// How long a pod that has notice takes to save its work.
const SECONDS_TO_SAVE: i64 = 3;

/// The grace period that the pod was deleted with, if that is longer than its own.
pub fn notice_of(pod: &Value) -> Option<i64> {
    let own = pod["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or(30);
    pod["metadata"]["deletionGracePeriodSeconds"].as_i64().filter(|grace| *grace > own)
}

fn is_saving(scene: &Scene, pod: &Value) -> bool {
    let deadline = &pod["metadata"]["deletionTimestamp"];
    notice_of(pod).is_some_and(|notice| !scene.is_past(deadline, &json!(SECONDS_TO_SAVE - notice)))
}

pub fn run(scene: &Scene, pod: &Value) -> Vec<Op> {
    let holds = |what: &str| scene.control(HOLD).contains(what);
    let enter = |phase: &str| {
        let conditions = conditions(&[("Ready", phase == "Running")]);
        set_status(pod, &json!({"phase": phase, "conditions": conditions, "podIP": "127.0.0.1"}))
    };
    let is_done = match label(pod, "ray.io/node-type") {
        "redis-cleanup" => !holds("cleanup"),
        "" => outcome_of(scene.namespace, name(pod)).is_some(),
        _ => false,
    };
    match text(&pod["status"]["phase"]) {
        _ if is_terminating(pod)
            && (holds("termination") || pod["metadata"]["deletionGracePeriodSeconds"] == 0) =>
        {
            Vec::new()
        }
        _ if is_saving(scene, pod) => Vec::new(),
        _ if is_terminating(pod) => vec![Op::Remove(pod.clone())],
        _ if !items(&pod["spec"]["schedulingGates"]).is_empty() => Vec::new(),
        _ if pod["spec"]["nodeName"].is_null() && holds("binding") => Vec::new(),
        _ if pod["spec"]["nodeName"].is_null() => vec![Op::Bind(pod.clone())],
        "" | "Pending" if !holds("start") => enter("Running"),
        "Running" if is_done => enter("Succeeded"),
        _ => Vec::new(),
    }
}

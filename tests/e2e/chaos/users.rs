//! What users do meanwhile. Any request of theirs may fail.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::case::Case;
use crate::growth::elastic;
use crate::shapes::*;
use crate::stand_in::{name, text};

/// Objects whose names start so get no edit that should restart them.
pub const CALM: &str = "calm";
const MOST_OBJECTS: usize = 8;

pub async fn everything(case: &Case) -> Vec<Value> {
    let mut all = Vec::new();
    for kind in ["RayCluster", "RayJob", "RayService"] {
        all.extend(case.api().list(kind, &case.name).await.unwrap_or_default());
    }
    all.retain(|object| object["metadata"]["ownerReferences"].is_null());
    all
}

pub async fn act(case: &Case, random: &mut Rng, step: usize) {
    let (existing, mut random) = (everything(case).await, random.fork());
    let action = random.u32(0..10);
    let chosen = random.choice(&existing).filter(|_| action >= 3 || existing.len() >= MOST_OBJECTS);
    let Some(object) = chosen else {
        case.try_create(new_object(&mut random, step)).await.ok();
        return;
    };
    let (kind, is_calm) = (text(&object["kind"]), name(object).starts_with(CALM));
    let scales = kind == "RayCluster"
        && (!is_calm || object["metadata"]["annotations"]["kueue.x-k8s.io/elastic-job"] == "true");
    let patch = match action {
        0..5 if !is_calm => {
            let options = json!({"propagationPolicy": if random.bool() { "Background" } else { "Foreground" }});
            case.api().call("DELETE", &case.path(kind, name(object)), &options).await.ok();
            return;
        }
        5 if !is_calm => json!({"spec": {"suspend": true}}),
        6 => json!({"spec": {"suspend": false}}),
        7 if kind == "RayJob" => {
            return case.end_jobs(random.choice(["", "", "SUCCEEDED", "FAILED"]).unwrap()).await;
        }
        _ if scales => {
            json!([{"op": "add", "path": "/spec/workerGroupSpecs/0/replicas", "value": random.u32(0..4)}])
        }
        _ => json!({"metadata": {"labels": {"step": step.to_string()}}}),
    };
    case.try_patch(kind, name(object), patch).await.ok();
}

fn new_object(random: &mut Rng, step: usize) -> Value {
    let cluster = if random.bool() { fault_tolerant() } else { with_workers(random.u32(0..3)) };
    let object = match random.u32(0..6) {
        0 => ray("RayService", cluster),
        1 | 2 => ray("RayJob", cluster),
        3 => elastic("RayCluster", cluster),
        _ => ray("RayCluster", cluster),
    };
    let priority = (random.u32(0..4) == 0).then_some("urgent");
    named(&format!("busy-{step}"), labelled("kueue.x-k8s.io/priority-class", priority, object))
}

/// They stay to the end. The first is never preempted.
pub fn calm_objects() -> [Value; 3] {
    [
        named(
            &format!("{CALM}-urgent"),
            labelled(
                "kueue.x-k8s.io/priority-class",
                "urgent",
                ray("RayCluster", fault_tolerant()),
            ),
        ),
        named(&format!("{CALM}-elastic"), elastic("RayCluster", plain())),
        named(&format!("{CALM}-service"), ray("RayService", with_workers(0))),
    ]
}

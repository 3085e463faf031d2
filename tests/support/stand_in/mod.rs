//! Stand-ins for KubeRay and the kubelet: pure functions from a namespace's objects to writes.
//!
//! They share no code with rayquota, so that they can disagree with it. Running the same tests
//! against the real operator keeps them honest.

mod cluster;
mod job;
pub mod kubelet;
pub mod service;

use jiff::Timestamp;
use serde_json::{Value, json};

/// On a namespace: how its Ray jobs end. Without it they run for ever.
pub const OUTCOME: &str = "stand-in/outcome";
/// On a namespace: the names of the RayJobs that run on all the same, with spaces between them.
/// Only the kubelet and the dashboard for real KubeRay heed it.
pub const SPARED: &str = "stand-in/spared";
/// On a namespace: what the kubelet puts off. Any of `start`, `termination` and `cleanup`, and
/// `binding` where a real scheduler runs.
pub const HOLD: &str = "stand-in/hold";

#[derive(Clone, Debug)]
pub enum Op {
    Create(Value),
    Update(Value),
    Status(Value),
    Delete(Value),
    Bind(Value),
    /// Ends a pod's grace period.
    Remove(Value),
}

pub struct Scene<'a> {
    pub namespace: &'a Value,
    pub objects: Vec<&'a Value>,
    pub now: Timestamp,
}

impl Scene<'_> {
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().copied().filter(move |object| object["kind"] == kind)
    }

    pub fn find(&self, kind: &str, wanted: &str) -> Option<&Value> {
        self.all(kind).find(|object| name(object) == wanted)
    }

    fn control(&self, key: &str) -> &str {
        text(&self.namespace["metadata"]["annotations"][key])
    }

    /// False if `since` is no time.
    pub fn is_past(&self, since: &Value, seconds: &Value) -> bool {
        text(since).parse::<Timestamp>().is_ok_and(|since| {
            self.now.as_second() >= since.as_second() + seconds.as_i64().unwrap_or(0)
        })
    }

    fn stamp(&self) -> Value {
        Timestamp::from_second(self.now.as_second()).unwrap().to_string().into()
    }
}

pub fn kuberay(scene: &Scene, object: &Value) -> Vec<Op> {
    if object["spec"]["managedBy"] == "kueue.x-k8s.io/multikueue" {
        return Vec::new();
    }
    match text(&object["kind"]) {
        "RayCluster" => cluster::reconcile(scene, object),
        "RayJob" => job::reconcile(scene, object),
        "RayService" => service::reconcile(scene, object),
        _ => Vec::new(),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// How the job ends that a pod or a Service of this name belongs to, if it does.
pub fn outcome_of<'a>(namespace: &'a Value, member: &str) -> Option<&'a str> {
    let controls = &namespace["metadata"]["annotations"];
    let mut spared = text(&controls[SPARED]).split_whitespace();
    if spared.any(|job| member.starts_with(&format!("{job}-"))) {
        return None;
    }
    controls[OUTCOME].as_str().filter(|outcome| !outcome.is_empty())
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][key])
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn has_condition(object: &Value, kind: &str) -> bool {
    items(&object["status"]["conditions"])
        .iter()
        .any(|c| c["type"] == kind && c["status"] == "True")
}

pub fn is_owned_by(object: &Value, owner: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"])
        .iter()
        .any(|r| r["uid"] == owner["metadata"]["uid"])
}

pub fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(|other| other == finalizer)
}

pub fn merged(object: &Value, patch: &Value) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, patch);
    object
}

/// An object that `owner` controls. `body` may bring labels and annotations.
pub fn owned(owner: &Value, api_version: &str, kind: &str, name: &str, body: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
    });
    let metadata = json!({"name": name, "namespace": owner["metadata"]["namespace"], "ownerReferences": [reference]});
    merged(body, &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
}

pub fn push(list: &mut Value, item: Value) {
    *list = items(list).iter().cloned().chain([item]).collect();
}

pub fn set_finalizer(object: &Value, finalizer: &str, on: bool) -> Vec<Op> {
    if has_finalizer(object, finalizer) == on {
        return Vec::new();
    }
    let others = items(&object["metadata"]["finalizers"])
        .iter()
        .filter(|other| *other != finalizer)
        .cloned();
    let finalizers: Value = others.chain(on.then(|| finalizer.into())).collect();
    vec![Op::Update(merged(object, &json!({"metadata": {"finalizers": finalizers}})))]
}

pub fn set_status(object: &Value, status: &Value) -> Vec<Op> {
    let after = merged(object, &json!({"status": status}));
    if after == *object { Vec::new() } else { vec![Op::Status(after)] }
}

fn delete<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<Op> {
    objects.into_iter().filter(|object| !is_terminating(object)).cloned().map(Op::Delete).collect()
}

fn conditions(states: &[(&str, bool)]) -> Value {
    let condition = |(kind, holds): &(&str, bool)| {
        let status = if *holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "reason": kind, "message": "", "lastTransitionTime": "2000-01-01T00:00:00Z"})
    };
    states.iter().map(condition).collect()
}

fn resources(cpu: &str, memory: &str) -> Value {
    json!({"requests": {"cpu": cpu, "memory": memory}})
}

fn origin_labels(parent: &Value) -> Value {
    json!({"ray.io/originated-from-cr-name": name(parent), "ray.io/originated-from-crd": parent["kind"]})
}

/// A RayJob's or RayService's cluster, which gets all its labels and annotations.
fn child_cluster(parent: &Value, name: &str, spec: &Value) -> Value {
    let meta = &parent["metadata"];
    let metadata = json!({"labels": merged(&meta["labels"], &origin_labels(parent)), "annotations": meta["annotations"]});
    owned(
        parent,
        "ray.io/v1",
        "RayCluster",
        name,
        &merged(&json!({"spec": spec}), &json!({"metadata": metadata})),
    )
}

fn new_cluster_name(parent: &Value) -> String {
    format!("{}-{}", name(parent), text(&parent["metadata"]["resourceVersion"]))
}

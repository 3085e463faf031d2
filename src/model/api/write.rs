//! Requests to the API server, as data. Most are refused if their object changed since we saw it.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Condition, Kind, Meta, Pod, Target, Template, Workload, WorkloadStatus};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    JsonPatch,
    MergePatch,
    MergeStatus,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub verb: Verb,
    pub target: Target,
    pub body: Value,
    /// The UID and `resourceVersion` of the object as it was before this write.
    pub basis: Option<(String, u64)>,
}

/// How a write ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// Holds the object's UID if the write created the object.
    Applied(Option<String>),
    /// The object has changed or gone since we saw it.
    Outdated,
    Refused(String),
    Unknown(String),
}

/// A request for objects as they are now.
#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    One(Target),
    Labelled { kind: Kind, namespace: String, key: &'static str, value: String },
}

impl Write {
    pub fn create(workload: &Workload) -> Self {
        let mut body = json!(workload);
        body["apiVersion"] = Kind::Workload.api_version().into();
        body["kind"] = Kind::Workload.name().into();
        Self { verb: Verb::Create, target: workload.target(), body, basis: None }
    }

    /// Changes only the fields that differ between two projections of one object.
    pub fn edit<T: Serialize>(kind: Kind, meta: &Meta, before: &T, after: &T) -> Self {
        // A stale patch that replaces `resourceVersion` fails as a conflict. One that uses a `test`
        // operation would fail with another error.
        let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": meta.resource_version});
        let changes = difference(before, after).0.into_iter().map(|change| json!(change));
        let body = std::iter::once(guard).chain(changes).collect();
        Self::guarded(Verb::JsonPatch, kind, meta, body)
    }

    pub fn edit_workload(workload: &Workload, change: impl FnOnce(&mut Workload)) -> Self {
        let mut after = workload.clone();
        change(&mut after);
        Self::edit(Kind::Workload, &workload.meta, workload, &after)
    }

    pub fn edit_pod(pod: &Pod, change: impl FnOnce(&mut Template)) -> Self {
        let before = pod.as_template();
        let mut after = before.clone();
        change(&mut after);
        Self::edit(Kind::Pod, &pod.meta, &before, &after)
    }

    /// A merge patch, which replaces lists whole.
    pub fn merge(verb: Verb, kind: Kind, meta: &Meta, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = meta.resource_version.as_str().into();
        Self::guarded(verb, kind, meta, body)
    }

    /// A merge patch that applies to the object with this UID, whatever its `resourceVersion`.
    pub fn unversioned(target: Target, uid: &str, mut body: Value) -> Self {
        body["metadata"]["uid"] = uid.into();
        Self { verb: Verb::MergePatch, target, body, basis: None }
    }

    /// Sends the status fields that `change` touches.
    pub fn status(workload: &Workload, change: impl FnOnce(&mut WorkloadStatus)) -> Self {
        let mut status = workload.status.clone();
        change(&mut status);
        let before = json!(workload.status);
        let mut after = json!(status);
        if let Some(fields) = after.as_object_mut() {
            fields.retain(|name, value| before[name] != *value);
        }
        Self::merge(Verb::MergeStatus, Kind::Workload, &workload.meta, json!({"status": after}))
    }

    pub fn condition(workload: &Workload, condition: Condition, now: Timestamp) -> Self {
        Self::status(workload, |status| condition.set_in(&mut status.conditions, now))
    }

    pub fn delete(kind: Kind, meta: &Meta) -> Self {
        let preconditions = json!({"uid": meta.uid, "resourceVersion": meta.resource_version});
        let body = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        Self::guarded(Verb::Delete, kind, meta, body)
    }

    /// A later deletion that names no grace period, as KubeRay's do, leaves this one as it is.
    pub fn delete_with_grace(pod: &Pod, seconds: i64) -> Self {
        let mut write = Self::delete(Kind::Pod, &pod.meta);
        write.body["gracePeriodSeconds"] = seconds.into();
        write
    }

    fn guarded(verb: Verb, kind: Kind, meta: &Meta, body: Value) -> Self {
        let basis = Some((meta.uid.clone(), meta.version()));
        Self { verb, target: Target::for_object(kind, meta), body, basis }
    }
}

/// The JSON patch from one projection to another, which also applies to the whole object.
pub fn difference<T: Serialize>(before: &T, after: &T) -> json_patch::Patch {
    json_patch::diff(&json!(before), &json!(after))
}

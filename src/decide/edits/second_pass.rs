//! Reviewing one write twice, as the API server has us do if a later webhook changes the object.
//!
//! The second pass would take our own `suspend: true` for the user's. So the first pass leaves a
//! note of what it overwrote. The note is in the object's status, which the API server never stores
//! from such a write.

use json_patch::PatchOperation;
use serde_json::{Map, Value, json};

use crate::model::api::{Kind, Ray, keys};
use crate::model::claim::suspend::Policy;

const PREFIX: &str = "rayquota.dev/overwritten=";
/// The fields that a note may restore, besides our own annotations.
const OVERWRITTEN: [&str; 4] =
    ["suspend", "shutdownAfterJobFinishes", "deletionStrategy", keys::RAY_INITIALIZING_TIMEOUT];

/// A text field that the kind's status has, since other webhooks may drop one that they do not know.
fn status_field(kind: Kind) -> &'static str {
    if kind == Kind::RayService { "serviceStatus" } else { "reason" }
}

/// The fields that tell the user's intent. A second pass recognizes our other changes by itself.
fn intent(ray: &Ray) -> Value {
    let policy = ray.job().map(Policy::new).unwrap_or_default();
    let spec = json!({
        "suspend": ray.suspend(),
        "shutdownAfterJobFinishes": policy.shutdown_after_job_finishes,
        "deletionStrategy": policy.deletion_strategy,
    });
    json!({"metadata": {"annotations": ray.meta.annotations}, "spec": spec})
}

/// The merge patch that turns `after` back into `before`.
fn way_back(before: &Value, after: &Value) -> Value {
    let Value::Object(old) = before else { return before.clone() };
    let Value::Object(new) = after else { return before.clone() };
    let changed = old.keys().chain(new.keys()).filter(|name| before[name] != after[name]);
    let fields: Map<String, Value> =
        changed.map(|name| (name.clone(), way_back(&before[name], &after[name]))).collect();
    fields.into()
}

pub fn note(written: &Ray, stored: &Ray, has_status: bool) -> Option<PatchOperation> {
    let before = intent(written);
    let after = intent(stored);
    if before == after {
        return None;
    }
    let field = status_field(written.kind());
    let text = format!("{PREFIX}{}", way_back(&before, &after));
    let operation = if has_status {
        json!({"op": "add", "path": format!("/status/{field}"), "value": text})
    } else {
        json!({"op": "add", "path": "/status", "value": {field: text}})
    };
    serde_json::from_value(operation).ok()
}

/// If the object has a note, puts back what was overwritten, and returns the result as JSON.
pub fn undo_first_pass(kind: Kind, object: &mut Value) -> Option<String> {
    let text = object["status"][status_field(kind)].as_str()?.strip_prefix(PREFIX)?;
    let note: Value = serde_json::from_str(text).ok()?;
    // Anyone can write a note, so it must not be able to hide other fields from the review.
    let annotations = overwritten(&note["metadata"]["annotations"]);
    let way_back =
        json!({"metadata": {"annotations": annotations}, "spec": overwritten(&note["spec"])});
    json_patch::merge(object, &way_back);
    Some(object.to_string())
}

fn overwritten(part_of_note: &Value) -> Map<String, Value> {
    let mut fields = part_of_note.as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| OVERWRITTEN.contains(&name.as_str()) || keys::is_ours(name));
    fields
}

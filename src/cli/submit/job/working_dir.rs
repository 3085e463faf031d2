//! Getting a zipped folder into the job's pods.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::shape;
use crate::model::api::items;

/// Where Ray finds the zip, on every node that runs a task.
pub const URL: &str = "file:///rayquota/working-dir.zip";
const MOUNT: &str = "/rayquota";
const ARCHIVE: &str = "working-dir.zip";
const VOLUME: &str = "rayquota-working-dir";

/// Mounts the zip in the head and the workers, and returns the ConfigMap that they now need.
pub fn mount(spec: &mut Value, name: &str, zip: &[u8]) -> Value {
    let append =
        |list: &mut Value, item: Value| *list = items(list).cloned().chain([item]).collect();
    for pod in shape::pods(spec) {
        append(&mut pod["volumes"], json!({"name": VOLUME, "configMap": {"name": name}}));
        if let Some(container) = shape::ray_container(pod) {
            let mount = json!({"name": VOLUME, "mountPath": MOUNT, "readOnly": true});
            append(&mut container["volumeMounts"], mount);
        }
    }
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name},
        "immutable": true, "binaryData": {ARCHIVE: BASE64_STANDARD.encode(zip)},
    })
}

/// Removes the mount from an exported job, whose ConfigMap is deleted with the original job.
pub fn unmount(spec: &mut Value) {
    for pod in shape::pods(spec) {
        for pointer in ["/volumes", "/containers/0/volumeMounts"] {
            if let Some(Value::Array(list)) = pod.pointer_mut(pointer) {
                list.retain(|item| item["name"] != VOLUME);
            }
        }
    }
}

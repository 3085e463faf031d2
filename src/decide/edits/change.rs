//! A write to a Ray object, with what only its whole JSON tells.

use json_patch::Patch;
use serde_json::{Map, Value};

use super::manifest::Manifest;
use super::second_pass;
use crate::model::api::{DecodeError, Kind, Quantity, Ray, decode, difference};
use crate::model::validation::{self, cluster_spec};

pub struct Change {
    /// `None` on creation.
    pub old: Option<Ray>,
    /// The object as its writer and other webhooks made it, even if we have reviewed this write before.
    pub new: Ray,
    /// Set if the write applies a whole manifest, as opposed to changing some fields.
    pub manifest: Option<Manifest>,
    /// Why KubeRay would reject the old object.
    pub(super) old_objections: Vec<String>,
    /// Why KubeRay would reject the new object.
    pub(super) new_objections: Vec<String>,
    /// Whether the write changes the spec of the cluster, in more than `suspend`.
    pub(super) edits_cluster: bool,
    /// The object that our patch applies to.
    received: Ray,
    has_status: bool,
}

impl Change {
    /// `old` and `received` are JSON. `manager` is the field manager that makes the write.
    pub fn read(
        kind: Kind,
        old: Option<&str>,
        received: &str,
        manager: &str,
    ) -> Result<Self, DecodeError> {
        let mut whole: Value = decode(received)?;
        let restored = second_pass::undo_first_pass(kind, &mut whole);
        let new = restored.as_deref().unwrap_or(received);
        let old_whole: Option<Value> = old.map(decode).transpose()?;
        let objections = |object: &Value| validation::objections(kind, object);
        let meaning = |object: &Value| meaning_of_cluster(cluster_spec(kind, object));
        Ok(Self {
            old: old.map(|old| Ray::decode(kind, old)).transpose()?,
            new: Ray::decode(kind, new)?,
            manifest: old.and_then(|old| Manifest::detect(old, new, manager)),
            old_objections: old_whole.as_ref().map(objections).unwrap_or_default(),
            new_objections: objections(&whole),
            edits_cluster: old_whole.is_some_and(|old| meaning(&old) != meaning(&whole)),
            received: Ray::decode(kind, received)?,
            has_status: whole["status"].is_object(),
        })
    }

    /// A new object need not state its namespace.
    pub fn set_namespace(&mut self, namespace: &str) {
        self.new.meta.namespace = namespace.to_owned();
        self.received.meta.namespace = namespace.to_owned();
    }

    /// The patch that turns the received object into `stored`.
    pub fn patch_to(&self, stored: &Ray) -> Patch {
        let mut patch = difference(&self.received, stored);
        patch.0.extend(second_pass::note(&self.new, stored, self.has_status));
        patch
    }
}

fn meaning_of_cluster(spec: &Value) -> Option<Value> {
    let mut meaning = meaning(spec)?;
    meaning.as_object_mut()?.remove("suspend");
    Some(meaning)
}

/// KubeRay's own updates add empty fields and respell quantities, and applying a manifest undoes that.
fn meaning(value: &Value) -> Option<Value> {
    let spelled = match value {
        Value::Null | Value::Bool(false) => return None,
        Value::Bool(true) => return Some(Value::Bool(true)),
        Value::Array(items) if items.is_empty() => return None,
        Value::Array(items) => return Some(items.iter().map(meaning).collect()),
        Value::Object(fields) => {
            let filled =
                fields.iter().filter_map(|(name, value)| Some((name.clone(), meaning(value)?)));
            let filled: Map<String, Value> = filled.collect();
            return if filled.is_empty() { None } else { Some(filled.into()) };
        }
        Value::Number(number) => number.to_string(),
        Value::String(text) if text.is_empty() => return None,
        Value::String(text) => text.clone(),
    };
    match spelled.parse::<Quantity>() {
        Ok(quantity) => Some(quantity.in_decimal().to_string().into()),
        Err(_) => Some(spelled.into()),
    }
}

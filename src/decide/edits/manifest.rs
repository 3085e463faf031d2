//! Telling "apply this manifest" from "change this field", and what the manifest says.
//!
//! We overwrite `suspend` and a waiting job's policy, so their values alone do not show intent.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::api::{Ray, Template, decode, keys};
use crate::model::claim::suspend::Policy;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    /// The manifest applied before this one said `suspend: true`.
    pub was_suspended: bool,
    pub policy: Policy,
    /// The node selector and tolerations that the manifest gives the head.
    pub head: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: StoredMeta,
    spec: Declared,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMeta {
    annotations: BTreeMap<String, String>,
    managed_fields: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declared {
    suspend: bool,
    #[serde(flatten)]
    policy: Policy,
    #[serde(rename = "headGroupSpec")]
    head: DeclaredHead,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeclaredHead {
    template: Template,
}

impl Stored {
    fn last_applied(&self) -> Option<Self> {
        decode(self.metadata.annotations.get(keys::LAST_APPLIED)?).ok()
    }

    /// The history does not count, since it says nothing of what the object is now.
    fn has_our_annotations(&self) -> bool {
        self.metadata.annotations.keys().any(|key| keys::is_ours(key) && key != keys::HISTORY)
    }
}

impl Manifest {
    /// `old` and `new` are the objects of an update, as JSON. `manager` is its field manager.
    pub fn detect(old: &str, new: &str, manager: &str) -> Option<Self> {
        let old: Stored = decode(old).ok()?;
        let new: Stored = decode(new).ok()?;
        let was_suspended = old.last_applied().is_some_and(|applied| applied.spec.suspend);
        let entries: Vec<&Value> = (new.metadata.managed_fields.iter())
            .filter(|entry| entry["manager"] == manager && entry["subresource"].is_null())
            .collect();

        if let Some(applied) = entries.iter().find(|entry| applies_pods(entry)) {
            if is_migration_to_server_side(applied, &old, &new) {
                return None;
            }
            let owned = &applied["fieldsV1"]["f:spec"];
            // A manifest that was exported from a running object has our additions, and says so.
            let is_export = owns_annotation(applied, keys::STARTED);
            let may_be_a_patch = entries.iter().any(|entry| entry["operation"] != "Apply");
            let head = if is_export || may_be_a_patch {
                Template::default()
            } else {
                let owned_head = &owned["f:headGroupSpec"]["f:template"]["f:spec"];
                owned_placement(&new.spec.head.template, owned_head)
            };
            return Some(Self {
                was_suspended,
                policy: owned_part(&new.spec.policy, owned)?,
                head,
            });
        }
        let is_client_side_apply =
            entries.iter().any(|entry| owns_annotation(entry, keys::LAST_APPLIED));
        if is_client_side_apply && let Some(applied) = new.last_applied() {
            let is_export = applied.has_our_annotations();
            let head = if is_export { Template::default() } else { applied.spec.head.template };
            return Some(Self { was_suspended, policy: applied.spec.policy, head });
        }
        // Only replacing the whole object drops all our annotations.
        if old.has_our_annotations() && !new.has_our_annotations() {
            return Some(Self {
                was_suspended,
                policy: new.spec.policy,
                head: Template::default(),
            });
        }
        None
    }
}

/// Whether an entry of `managedFields` is a server-side apply of the pods. A manager may apply just a
/// label, which says nothing about the rest.
fn applies_pods(entry: &Value) -> bool {
    let fields = ["headGroupSpec", "rayClusterSpec", "rayClusterConfig"];
    entry["operation"] == "Apply"
        && fields.iter().any(|field| owns(&entry["fieldsV1"]["f:spec"], field))
}

/// On its first server-side apply, kubectl moves what client-side apply owned to the new manager, in a
/// write that applies nothing.
fn is_migration_to_server_side(applied: &Value, old: &Stored, new: &Stored) -> bool {
    if !owns_annotation(applied, keys::LAST_APPLIED) {
        return false;
    }
    old.metadata.managed_fields.iter().any(|entry| {
        let is_gone =
            new.metadata.managed_fields.iter().all(|kept| kept["manager"] != entry["manager"]);
        is_gone && owns_annotation(entry, keys::LAST_APPLIED)
    })
}

fn owns_annotation(entry: &Value, key: &str) -> bool {
    owns(&entry["fieldsV1"]["f:metadata"]["f:annotations"], key)
}

fn owns(fields: &Value, name: &str) -> bool {
    !fields[format!("f:{name}")].is_null()
}

/// A map is owned whole or key by key, as its schema says.
fn owned_placement(template: &Template, owned: &Value) -> Template {
    let mut template = template.clone();
    let selector = &owned["f:nodeSelector"];
    template.spec.node_selector.retain(|key, _| *selector == json!({}) || owns(selector, key));
    if !owns(owned, "tolerations") {
        template.spec.tolerations.clear();
    }
    template
}

/// The fields that a server-side apply has set, as opposed to those that it left in place.
/// `None` if the manager owns `deletionRules` that are not there, since the write is then no apply.
fn owned_part(policy: &Policy, owned: &Value) -> Option<Policy> {
    let of_strategy = &owned["f:deletionStrategy"];
    let mut part = Policy::default();
    if owns(owned, "shutdownAfterJobFinishes") {
        part.shutdown_after_job_finishes = policy.shutdown_after_job_finishes;
    }
    if owns(owned, "deletionStrategy") {
        part.deletion_strategy.clone_from(&policy.deletion_strategy);
    }
    if let Some(Value::Object(fields)) = &mut part.deletion_strategy {
        if owns(of_strategy, "deletionRules") && !fields.contains_key("deletionRules") {
            return None;
        }
        fields.retain(|name, _| owns(of_strategy, name));
    }
    Some(part)
}

/// The policy that the user wants after this write, if the job's own is parked.
pub fn intended_policy(old: &Ray, new: &Ray, manifest: Option<&Manifest>) -> Option<Policy> {
    let parked = Policy::parked_on(old)?;
    if let Some(manifest) = manifest {
        // An absent flag reads as false; keeping its spelling keeps the annotation as it is.
        let flag =
            manifest.policy.shutdown_after_job_finishes.or(parked.shutdown_after_job_finishes);
        return Some(Policy { shutdown_after_job_finishes: flag, ..manifest.policy.clone() });
    }
    let stand_in = old.job()?.deletion_strategy.as_ref();
    let written = new.job()?.deletion_strategy.as_ref();
    let mut intended = parked;
    if let Some(stand_in) = stand_in
        && let Some(written) = written
        && let Some(strategy) = &mut intended.deletion_strategy
    {
        apply_changes(strategy, stand_in, written);
    } else {
        intended.deletion_strategy = written.cloned();
    }
    Some(intended)
}

/// Makes in the parked `strategy` the changes that turned our `stand_in` into `written`.
fn apply_changes(strategy: &mut Value, stand_in: &Value, written: &Value) {
    let Some(fields) = strategy.as_object_mut() else { return };
    for (name, value) in written.as_object().into_iter().flatten() {
        if stand_in[name] != *value {
            // Rules, and the two older fields, exclude each other.
            fields.retain(|other, _| (other == "deletionRules") == (name == "deletionRules"));
            fields.insert(name.clone(), value.clone());
        }
    }
}

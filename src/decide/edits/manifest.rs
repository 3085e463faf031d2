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
    /// The node selector and tolerations that it gives the head.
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
    head: Head,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    template: Template,
}

impl Stored {
    fn last_applied(&self) -> Option<Self> {
        decode(self.metadata.annotations.get(keys::LAST_APPLIED)?).ok()
    }

    fn has_our_annotations(&self) -> bool {
        self.metadata.annotations.keys().any(|key| keys::is_ours(key))
    }
}

impl Manifest {
    /// From the objects of an update, as JSON, and the field manager that makes it.
    pub fn detect(old: &str, new: &str, manager: &str) -> Option<Self> {
        let (old, new): (Stored, Stored) = (decode(old).ok()?, decode(new).ok()?);
        let was_suspended = old.last_applied().is_some_and(|applied| applied.spec.suspend);
        let is_its = |entry: &&Value| entry["manager"] == manager && entry["subresource"].is_null();
        let entries = || new.metadata.managed_fields.iter().filter(is_its);
        let owns_annotation =
            |entry: &Value, key| owns(&entry["fieldsV1"]["f:metadata"]["f:annotations"], key);
        let owns_copy = |entry: &Value| owns_annotation(entry, keys::LAST_APPLIED);
        // Another manager may apply just a label, which says nothing about the rest.
        let owns_pods = |entry: &Value| {
            let fields = ["headGroupSpec", "rayClusterSpec", "rayClusterConfig"];
            fields.iter().any(|field| owns(&entry["fieldsV1"]["f:spec"], field))
        };
        let (policy, head) = if let Some(applied) =
            entries().find(|entry| entry["operation"] == "Apply" && owns_pods(entry))
        {
            // On its first server-side apply, kubectl moves what client-side apply owned to the new
            // manager, in a write that applies nothing.
            let is_gone = |entry: &&Value| {
                new.metadata.managed_fields.iter().all(|kept| kept["manager"] != entry["manager"])
            };
            if owns_copy(applied)
                && old.metadata.managed_fields.iter().filter(is_gone).any(owns_copy)
            {
                return None;
            }
            let fields = &applied["fieldsV1"];
            // A manifest that was exported from a running object has our additions, and says so.
            let is_export = owns_annotation(applied, keys::STARTED);
            let may_be_a_patch = entries().any(|entry| entry["operation"] != "Apply");
            let owned = &fields["f:spec"]["f:headGroupSpec"]["f:template"]["f:spec"];
            let head = (!is_export && !may_be_a_patch)
                .then(|| owned_placement(&new.spec.head.template, owned));
            (owned_part(&new.spec.policy, &fields["f:spec"])?, head)
        } else if let Some(applied) = new.last_applied().filter(|_| entries().any(owns_copy)) {
            let is_export = applied.has_our_annotations();
            (applied.spec.policy, (!is_export).then_some(applied.spec.head.template))
        } else if old.has_our_annotations() && !new.has_our_annotations() {
            // Only replacing the whole object drops them all.
            (new.spec.policy, None)
        } else {
            return None;
        };
        Some(Self { was_suspended, policy, head: head.unwrap_or_default() })
    }
}

fn owns(fields: &Value, name: &str) -> bool {
    !fields[format!("f:{name}")].is_null()
}

/// A map is owned whole or key by key, as its schema says.
fn owned_placement(template: &Template, owned: &Value) -> Template {
    let mut template = template.clone();
    let selector = &owned["f:nodeSelector"];
    template.spec.node_selector.retain(|key, _| *selector == json!({}) || owns(selector, key));
    template.spec.tolerations.retain(|_| owns(owned, "tolerations"));
    template
}

/// The fields that a server-side apply has set, as opposed to those that it left in place.
/// `None` if the manager owns rules that are not there: this write of its is then no apply.
fn owned_part(policy: &Policy, owned: &Value) -> Option<Policy> {
    let of_strategy = &owned["f:deletionStrategy"];
    let mut strategy = policy.deletion_strategy.clone().filter(|_| owns(owned, "deletionStrategy"));
    if let Some(Value::Object(fields)) = &mut strategy {
        if owns(of_strategy, "deletionRules") && !fields.contains_key("deletionRules") {
            return None;
        }
        fields.retain(|name, _| owns(of_strategy, name));
    }
    let flag =
        policy.shutdown_after_job_finishes.filter(|_| owns(owned, "shutdownAfterJobFinishes"));
    Some(Policy { shutdown_after_job_finishes: flag, deletion_strategy: strategy })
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
    let (stand_in, written) =
        (old.job()?.deletion_strategy.as_ref(), new.job()?.deletion_strategy.as_ref());
    let deletion_strategy = match (stand_in, written, parked.deletion_strategy) {
        (Some(stand_in), Some(written), Some(mut strategy)) => {
            let fields = written.as_object().into_iter().flatten();
            let changes = fields.filter(|(name, value)| stand_in[name] != **value);
            if let Some(fields) = strategy.as_object_mut() {
                for (name, value) in changes {
                    // Rules, and the two older fields, exclude each other.
                    fields
                        .retain(|other, _| (other == "deletionRules") == (name == "deletionRules"));
                    fields.insert(name.clone(), value.clone());
                }
            }
            Some(strategy)
        }
        (_, written, _) => written.cloned(),
    };
    Some(Policy { deletion_strategy, ..parked })
}

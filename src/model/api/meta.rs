//! The metadata that every object has.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};

use super::{Kind, StringMap, is_default};

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    #[serde(skip_serializing)]
    pub uid: String,
    #[serde(skip_serializing)]
    pub resource_version: String,
    #[serde(skip_serializing)]
    pub generation: i64,
    #[serde(skip_serializing)]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(skip_serializing)]
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(skip_serializing)]
    pub deletion_grace_period_seconds: i64,
    pub labels: StringMap,
    pub annotations: StringMap,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.text(key)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.text(key)
    }

    pub fn annotate(&mut self, key: &str, value: impl Into<String>) {
        self.annotations.set(key, value);
    }

    pub fn has_flag(&self, annotation: &str) -> bool {
        self.annotation(annotation) == Some("true")
    }

    pub fn set_flag(&mut self, annotation: &str, on: bool) {
        if on {
            self.annotate(annotation, "true");
        } else {
            self.annotations.remove(annotation);
        }
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn set_finalizer(&mut self, name: &str, on: bool) {
        if !on {
            self.finalizers.retain(|finalizer| finalizer != name);
        } else if !self.has_finalizer(name) {
            self.finalizers.push(name.to_owned());
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The controlling owner, if it is of a kind that we know.
    pub fn controller(&self) -> Option<(Kind, &OwnerReference)> {
        let owner = self.any_controller()?;
        Some((Kind::find(&owner.api_version, &owner.kind)?, owner))
    }

    pub fn ray_controller(&self) -> Option<(Kind, &OwnerReference)> {
        self.controller().filter(|(kind, _)| kind.is_ray())
    }

    pub fn any_controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    pub fn is_owned_by_its_namespace(&self) -> bool {
        self.owner_references.iter().any(|owner| owner.kind == Kind::Namespace.name())
    }

    pub fn is_controlled_by(&self, other: &Self) -> bool {
        self.controller().is_some_and(|(_, owner)| owner.uid == other.uid)
    }

    pub fn controller_of_kind(&self, kind: Kind) -> Option<&OwnerReference> {
        let (found, owner) = self.controller()?;
        if found == kind { Some(owner) } else { None }
    }

    /// The `resourceVersion` as a number, which orders the states of objects of one kind.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

/// The first hex digits of SHA-1, as Kueue uses in names. Not for security.
pub fn short_hash(text: &str, digits: usize) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes());
    let nibbles = digest.as_ref().iter().flat_map(|b| [b >> 4, b & 0xf]);
    let hex = nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16));
    hex.take(digits).collect()
}

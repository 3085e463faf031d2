//! The address of one object on the API server.

use super::kind::escaped;
use super::{Kind, Meta};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Target {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn for_object(kind: Kind, meta: &Meta) -> Self {
        Self::new(kind, &meta.namespace, &meta.name)
    }

    /// Parses `Kind/name`, where the kind is one of Ray's.
    pub fn parse_ray(namespace: &str, text: &str) -> Option<Self> {
        let (kind, name) = text.split_once('/')?;
        Some(Self::new(Kind::find(Kind::RayJob.api_version(), kind)?, namespace, name))
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.path(&self.namespace), escaped(&self.name))
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind.name(), self.name)
    }
}

//! The roles of pods, and the names of their PodSets.

use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

/// What a pod does in a Ray object.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Head,
    Worker,
    Submitter,
    RedisCleanup,
}

impl Role {
    /// The role's name, which also names its PodSet unless the role is `Worker`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// The name of a worker group's PodSet, which must be a DNS label.
    pub fn worker_set(group: &str) -> String {
        group.to_ascii_lowercase().replace(['.', '_'], "-")
    }
}

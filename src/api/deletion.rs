//! A RayJob's `deletionRules`.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ValueEnum)]
pub enum DeletionPolicy {
    #[serde(rename = "DeleteNone")]
    #[value(name = "DeleteNone")]
    Nothing,
    #[serde(rename = "DeleteWorkers")]
    #[value(name = "DeleteWorkers")]
    Workers,
    #[serde(rename = "DeleteCluster")]
    #[value(name = "DeleteCluster")]
    Cluster,
    #[serde(rename = "DeleteSelf")]
    #[value(name = "DeleteSelf")]
    Job,
}

#[derive(Deserialize)]
pub struct DeletionRule {
    pub policy: DeletionPolicy,
    pub condition: DeletionCondition,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeletionCondition {
    pub job_status: String,
    pub ttl_seconds: i64,
}

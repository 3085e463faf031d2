//! The few Ray, Kueue and Kubernetes fields that rayquota reads.
//!
//! These types are projections. Writing one back whole would lose a user's fields, so changes go
//! out as the difference between two projections ([`Write::edit`]).

mod cluster_spec;
mod condition;
mod deletion;
mod env;
pub mod eviction;
pub mod history;
mod json;
pub mod keys;
mod kind;
mod limits;
mod marks;
mod meta;
mod multikueue;
pub mod names;
mod object;
mod placement;
mod pod;
mod pod_set;
mod quantity;
mod queue;
mod queue_labels;
mod ray;
mod resources;
mod role;
mod shared;
mod small_map;
mod target;
mod template;
mod topology;
mod workload;
mod write;

pub use cluster_spec::{ClusterSpec, WorkerGroup};
pub use condition::{Condition, ConditionType};
pub use deletion::{DeletionPolicy, DeletionRule};
use json::is_default;
pub use json::{DecodeError, decode, drop_nulls, items};
pub use kind::Kind;
pub use limits::Limits;
pub use marks::Marks;
pub use meta::{Meta, short_hash};
pub use object::Object;
pub use placement::{Placement, StartRecord};
pub use pod::{BatchJob, Pod};
pub use pod_set::PodSet;
pub use quantity::Quantity;
pub use queue::{
    ClusterQueue, ClusterQueueSpec, Cohort, Flavor, LocalQueue, ResourceGroup, ResourceQuota,
    Setting, StopPolicy,
};
pub use ray::{JobSpec, JobState, Ray, Spec, SubmissionMode};
pub use resources::{ByFlavor, Resources};
pub use role::Role;
use shared::Shared;
use small_map::SmallMap;
pub use small_map::StringMap;
pub use target::Target;
pub use template::{Container, PodSpec, Requirements, SchedulingGate, Template};
pub use topology::{SliceLayer, TopologyRequest};
pub use workload::{Admission, Assignment, CheckState, Workload, WorkloadSpec, WorkloadStatus};
pub use write::{Read, Reply, Verb, Write, difference};

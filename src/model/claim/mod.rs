//! What a claim's objects mean: what they ask for, what is reserved, and what is still needed.
//!
//! A [`Claim`] is one Ray object's pods and the Workloads that pay for them. [`Facts`] reads it once
//! into the other values here, which never change afterwards.

mod account;
mod context;
mod demand;
pub mod desired_workload;
mod facts;
pub mod initializing_timeout;
mod notice;
mod objects;
mod phase;
pub mod placement;
mod pods;
mod reservation;
mod share;
mod subject;
pub mod suspend;
pub mod usage;
mod worker_places;

pub use account::Account;
pub use context::{Context, DEFAULT_PRIORITY_CLASS, DEFAULT_QUEUE, Deadline};
pub use demand::{Demand, pod_count};
pub use facts::Facts;
pub use notice::{Notice, TimeLimit};
pub use objects::{Claim, ClaimId, Sibling};
pub use phase::{Cause, Phase};
pub use pods::Pods;
pub use reservation::Reservation;
pub use share::Share;
pub use subject::{Subject, SubjectKind};

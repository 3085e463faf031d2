//! What the webhook makes of a write to a Ray object.
//!
//! The webhook never starts anything. It suspends new objects, and keeps running ones as we placed
//! them. It gates growth in the very write that asks for it, because KubeRay acts before any
//! controller could. Start reading at [`review()`].

mod carry_over;
mod change;
mod checks;
mod intent;
mod job;
mod labels;
mod manifest;
mod refusal;
mod request;
mod review;
mod running;
mod second_pass;
pub mod slips;
mod stages;
#[cfg(test)]
mod tests;
mod transition;
mod wrapper;

pub use crate::decide::bursts::replicas::needs_pods;
pub use change::Change;
pub use job::{review_job, review_ownerless_job};
pub use refusal::{MOST_WAITING_PODS, Overlap, Refusal};
pub use request::{Dispatch, Request, Wrapper};
pub use review::Review;
pub use stages::{needs_workloads, review};
pub use wrapper::asks_for_more;

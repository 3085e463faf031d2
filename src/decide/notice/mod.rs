//! Notice before an eviction: pods get time to save their work, and stay covered meanwhile.
//!
//! A notice is a long grace period. We delete the pods with it before KubeRay deletes them without,
//! so the pods themselves record that it has begun and when it ends.

pub mod deadline;
pub mod edits;
pub mod grace;
pub mod rules;
pub mod telling_ray;
pub mod waiting;

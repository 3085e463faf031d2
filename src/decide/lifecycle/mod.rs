//! From an observed claim and the time to the steps that are due.
//!
//! The claim's `Facts` are read once, and each of the [`rules`] for its phase looks at those that it
//! needs. Nothing is remembered between decisions, and a step is one write or a batch of independent
//! ones, so the process may die at any point.

mod backoff;
mod bounds;
mod decision;
mod freshness;
pub mod rejected;
mod rules;
pub mod standing;

pub use backoff::Backoff;
pub use decision::{Decision, decide};
#[cfg(test)]
pub use freshness::decide_from_summary;
pub use freshness::{Freshness, decide_from_cache, decide_on_fresh_view, next_reconcile};
#[cfg(test)]
pub use rules::tests::{Scene, describe};

//! Growing and shrinking a running cluster.
//!
//! A burst is a Workload with one PodSet, which pays for workers that the core has no place for. When
//! Kueue evicts a burst, only its workers go.

pub mod draft;
pub mod edits;
pub mod give_way;
pub mod growth;
mod needs;
pub mod replicas;
pub mod shrinking;
mod sizes;
pub mod upkeep;
pub mod waiting;

//! Quota arithmetic: what fits a queue, and what is short.

mod fit;
mod ledger;
mod matching;
mod need;
#[cfg(test)]
pub mod tests;
mod tree;

pub use fit::{Fit, has_topology};
pub use ledger::Ledger;
pub use need::Misfit;
pub use tree::{Forest, Tree};

//! Quota arithmetic: what fits a queue, what is short, and how pods compare with reservations.

pub mod admitter;
mod ledger;
mod matching;
#[cfg(test)]
mod tests;
pub mod usage;

pub use ledger::{Ledger, Misfit};

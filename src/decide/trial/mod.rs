//! Running beside Kueue's built-in Ray integration: in a trial, and until the switch is complete.
//!
//! Each object has exactly one of the two in charge. While the built-in integration is on, an object is
//! ours only if it has our queue label and not Kueue's; `Catalog::leaves_to_built_in` says so.

pub mod edits;
pub mod probe;
pub mod rules;
#[cfg(test)]
mod tests;

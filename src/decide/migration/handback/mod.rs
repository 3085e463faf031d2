//! Undoing our marks, and foreseeing what Kueue's built-in integration will make of each object.

mod built_in;
mod bursts;
mod handover;
mod inventory;
mod plan;
#[cfg(test)]
mod tests;
mod uninstall;
mod unmarking;

pub use handover::hand_back;
pub use inventory::Inventory;
pub use plan::{Consequence, Handback};
pub use uninstall::{check_uninstall, stranded, uninstall};

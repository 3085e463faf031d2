//! Decisions that rest on what Ray's dashboard says that a cluster is doing.

pub mod drain;
pub mod idle;

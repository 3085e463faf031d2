//! Exact Kueue quota accounting for KubeRay.
//!
//! A layer uses only the layers below it. Below the line there is no I/O and no clock.
//! `tests/layers.rs` checks both, and that no files import each other in a circle.
//!
//! ```text
//! cli          each command, and how it prints
//! controller   what `rayquota run` does: start-up, the leader's loops, the webhook, metrics
//! client       the API server, Ray's dashboard and Prometheus
//! ------------------------------------------------------------------------------------------
//! report       what status, plan and doctor say
//! decide       what to write, and what the webhook makes of a user's write
//! model        the objects, and what they mean
//! ```

mod cli;
mod client;
mod controller;
mod decide;
mod model;
mod report;
#[cfg(test)]
mod testing;

pub use cli::main;

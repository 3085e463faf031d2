//! Exact Kueue quota accounting for KubeRay.
//!
//! A module uses only those listed after it. Below the line there is no I/O and no clock.
//!
//! ```text
//! cli                        each command, and how it prints
//! server                     the controller's loop, the webhook, the Lease, metrics and probes
//! client                     API calls and watches; Ray's dashboard; Prometheus
//! ----------------------------------------------------------------
//! report                     what status and plan say
//! admission, handback        what the webhook makes of a write; what detach undoes
//! embedded, quota            the stand-in for Kueue; what fits a queue, and what is short
//! lifecycle                  the phases, and the table of rules
//! drain, idle, rejected      clusters that wait for their jobs, that nobody uses, that KubeRay rejects
//! claim                      what a claim asks for, has reserved and needs
//! podsets, cache             Ray spec -> PodSets; observed objects -> claims
//! validation                 what KubeRay is sure to reject
//! step, config, input, duration, api
//! ```

mod admission;
mod api;
mod cache;
mod claim;
mod cli;
mod client;
mod config;
mod drain;
mod duration;
mod embedded;
#[cfg(test)]
mod fuzz;
mod handback;
mod idle;
mod input;
mod lifecycle;
mod podsets;
mod quota;
mod rejected;
mod report;
mod server;
#[cfg(test)]
mod simulation;
mod step;
mod validation;

pub use cli::main;

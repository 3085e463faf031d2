//! Exact Kueue quota accounting for KubeRay.
//!
//! A module uses only those listed after it. Below the line there is no I/O and no clock.
//!
//! ```text
//! cli
//! controller, webhook        watches, writes, admission requests
//! endpoints                  the probes and /metrics
//! state, metrics, cluster, http
//! ----------------------------------------------------------------
//! report                     what status and plan say
//! submission                 the RayJob that submit makes
//! quota, review, handback    what fits; what the webhook makes of an edit; what detach undoes
//! lifecycle                  a claim and the time -> the next step
//! podsets, world             Ray spec -> PodSets; observed objects -> claims
//! config, input, api
//! ```

mod api;
mod cli;
mod cluster;
mod config;
mod controller;
mod endpoints;
#[cfg(test)]
mod fuzz;
mod handback;
mod http;
mod input;
mod lifecycle;
mod metrics;
mod podsets;
mod quota;
mod report;
mod review;
#[cfg(test)]
mod simulation;
mod state;
mod submission;
mod webhook;
mod world;

pub use cli::main;

#[cfg(test)]
#[path = "../tests/support"]
mod support {
    pub mod audit;
    pub mod shapes;
    pub mod stand_in;
}

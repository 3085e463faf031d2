//! What `rayquota run` serves and does.

pub mod built_in;
pub mod endpoints;
mod health;
pub mod http;
pub mod leader;
pub mod lease;
pub mod listen;
mod metering;
mod metrics;
mod panics;
pub mod startup;
pub mod state;
pub mod webhook;

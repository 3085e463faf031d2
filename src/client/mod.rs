//! The clients of the API server, Ray's dashboard and Prometheus.

mod api_client;
pub mod dashboard;
mod kubeconfig;
mod objects;
pub mod prometheus;
mod proxy;
#[cfg(test)]
pub mod tests;
mod typed;
mod undecoded;
pub mod watch;
mod watch_health;

pub use api_client::{ApiClient, Error, WATCH_SECONDS};
pub use objects::FIELD_MANAGER;
pub use typed::Objects;
pub use watch_health::WatchHealth;

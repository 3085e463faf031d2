//! Naming and registering a series.

use prometheus::core::Collector;
use prometheus::{Opts, Registry};

pub fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("rayquota")
}

pub fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

use std::sync::atomic::AtomicBool;

use jiff::Timestamp;
use parking_lot::RwLock;

use crate::cluster::Cluster;
use crate::config::Config;
use crate::lifecycle::Context;
use crate::metrics::Metrics;
use crate::world::World;

/// What the controller, the webhook and the metrics server share.
pub struct State {
    pub cluster: Cluster,
    pub config: Config,
    pub cache: RwLock<World>,
    pub metrics: Metrics,
    /// The cache is filled and the webhook is serving.
    pub is_ready: AtomicBool,
}

impl State {
    pub fn context<'a>(&'a self, world: &'a World) -> Context<'a> {
        Context { config: &self.config, catalog: &world.catalog, now: Timestamp::now() }
    }
}

use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use crate::api::Write;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::lifecycle::Context;
use crate::metrics::Metrics;
use crate::world::{Reply, World};

/// What the controller, the webhook and the metrics server share.
pub struct State {
    pub cluster: Cluster,
    pub config: Config,
    pub cache: RwLock<World>,
    pub metrics: Metrics,
    /// No other replica can take the Lease before then.
    pub leads_until: Mutex<Option<Instant>>,
    /// The cache is filled, the webhook is serving, and we have not been told to stop.
    is_ready: AtomicBool,
}

impl State {
    pub fn new(cluster: Cluster, config: Config) -> prometheus::Result<Self> {
        let (cache, leads_until, is_ready) = Default::default();
        Ok(Self { cluster, config, cache, metrics: Metrics::new()?, leads_until, is_ready })
    }

    pub fn context<'a>(&'a self, world: &'a World) -> Context<'a> {
        Context { config: &self.config, catalog: &world.catalog, now: Timestamp::now() }
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    pub fn leads(&self) -> bool {
        self.leads_until.lock().is_some_and(|end| Instant::now() < end)
    }

    /// Checks the clock at the last moment, since a process can be paused at any point.
    pub async fn write_as_leader(&self, write: &Write) -> Reply {
        if self.leads() {
            self.cluster.write(write).await
        } else {
            Reply::Unknown("this replica no longer leads".to_owned())
        }
    }
}

//! What the leader's loops, the webhook and the metrics server share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::health::Health;
use super::metrics::Metrics;
use crate::client::ApiClient;
use crate::model::api::{Reply, Write};
use crate::model::cache::Cache;
use crate::model::claim::Context;
use crate::model::config::Config;

pub struct ReplicaState {
    /// For the webhook and the Lease.
    pub api: ApiClient,
    /// For the work thread. A connection is served by the thread that opened it, so the two threads
    /// share none.
    pub work_api: ApiClient,
    pub config: Config,
    /// The main thread must not lock this twice at a time, as a writer may come in between.
    pub cache: RwLock<Cache>,
    pub health: Health,
    pub metrics: Metrics,
    /// No other replica can take the Lease before this time.
    pub leads_until: Mutex<Option<Instant>>,
    /// Each write in flight holds a read lock on this.
    writing: tokio::sync::RwLock<()>,
    /// The cache is filled, the webhook is serving, and we have not been told to stop.
    is_ready: AtomicBool,
}

impl ReplicaState {
    pub fn new(api: ApiClient, work_api: ApiClient, config: Config) -> prometheus::Result<Self> {
        Ok(Self {
            api,
            work_api,
            config,
            cache: RwLock::default(),
            health: Health::default(),
            metrics: Metrics::new()?,
            leads_until: Mutex::default(),
            writing: tokio::sync::RwLock::default(),
            is_ready: AtomicBool::new(false),
        })
    }

    pub fn context<'a>(&'a self, cache: &'a Cache) -> Context<'a> {
        Context { config: &self.config, catalog: &cache.catalog, now: Timestamp::now() }
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    pub fn leads(&self) -> bool {
        self.end_of_term().is_some()
    }

    pub fn end_of_term(&self) -> Option<Instant> {
        self.leads_until.lock().filter(|end| Instant::now() < *end)
    }

    /// The time stays, since the work thread may learn only later that it must stop counting.
    pub fn end_term(&self) {
        if let Some(end) = &mut *self.leads_until.lock() {
            *end = Instant::now().min(*end);
        }
    }

    /// The write outlives a caller that is dropped, so that `writes_have_landed` can wait for it.
    pub async fn write_as_leader(self: &Arc<Self>, write: &Write) -> Reply {
        let state = Arc::clone(self);
        let write = write.clone();
        let task = tokio::spawn(async move {
            let _in_flight = state.writing.read().await;
            // This check comes last, since a process can be paused at any point.
            if !state.leads() {
                return Reply::Unknown("this replica no longer leads".to_owned());
            }
            state.work_api.write(&write).await
        });
        task.await.unwrap_or_else(|error| Reply::Unknown(error.to_string()))
    }

    pub async fn writes_have_landed(&self) {
        drop(self.writing.write().await);
    }
}

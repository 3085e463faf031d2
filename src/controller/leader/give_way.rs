//! Has optional bursts give way to waiting Workloads. This concerns whole queues and no one claim.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;

use super::inbox::Inbox;
use super::reconcile::{Memo, Reconciler};
use crate::controller::panics::contain;
use crate::decide::bursts::give_way::Contention;
use crate::model::cache::Cache;

const PAUSE: Duration = Duration::from_secs(2);

/// A new leader calls this before it reconciles any claim, so that held bursts stay on hold.
pub fn take_over(cache: &RwLock<Cache>) -> Contention {
    let mut contention = contain(|| Contention::inherited(&cache.read())).unwrap_or_default();
    // Any evictions that are still due follow at the next look.
    let verdict = contain(|| contention.look(&cache.read(), Timestamp::now())).unwrap_or_default();
    cache.write().set_contended(verdict.contended);
    contention
}

pub async fn run(reconciler: &Reconciler, inbox: &Inbox, mut contention: Contention) {
    let cache = &reconciler.state.cache;
    let mut settled_revision = None;
    loop {
        tokio::time::sleep(PAUSE).await;
        let revision = Some(cache.read().quota_revision);
        if revision == settled_revision && !contention.is_due(Timestamp::now()) {
            continue;
        }
        // After a panic nothing gives way, and no burst is kept on hold.
        let look = || contention.look(&cache.read(), Timestamp::now());
        let verdict = contain(look).unwrap_or_default();
        // The hold comes first, so that no other burst takes the quota that the evictions free.
        let touched = cache.write().set_contended(verdict.contended);
        inbox.report(touched);
        settled_revision = if verdict.evictions.is_empty() { revision } else { None };
        for step in &verdict.evictions {
            if let Err(error) = reconciler.take(step, None, &mut Memo::default()).await {
                tracing::warn!(%error, "will retry");
            }
        }
    }
}

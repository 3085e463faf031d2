//! Has optional bursts give way to waiting Workloads. This concerns whole queues and no one claim.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::RwLock;

use super::inbox::Inbox;
use super::reconcile::{Memo, Reconciler};
use crate::controller::panics::contain;
use crate::decide::bursts::give_way::Contention;
use crate::model::cache::Cache;

/// Quota lies unused until the next look, so the pause is short where looking is cheap.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// In between, the pause is this many times as long as the last look took.
const PAUSE_PER_LOOK: u32 = 100;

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
    let mut pause = SHORTEST_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let revision = Some(cache.read().quota_revision);
        if revision == settled_revision && !contention.is_due(Timestamp::now()) {
            continue;
        }
        let began = Instant::now();
        // After a panic nothing gives way, and no burst is kept on hold.
        let look = || contention.look(&cache.read(), Timestamp::now());
        let verdict = contain(look).unwrap_or_default();
        pause = (began.elapsed() * PAUSE_PER_LOOK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        // The hold comes first, so that no other burst takes the quota that the evictions free.
        let touched = cache.write().set_contended(verdict.contended);
        inbox.report(touched);
        for workload in &verdict.newly_blocked {
            tracing::info!(
                workload,
                "optional workers do not give way, because Kueue would keep their quota for a \
                 Workload that waits in another queue"
            );
        }
        settled_revision = revision;
        if !verdict.evictions.is_empty() {
            // The next look retries any eviction that fails, once the cache shows the others.
            settled_revision = None;
            pause = LONGEST_PAUSE;
        }
        for step in &verdict.evictions {
            if let Err(error) = reconciler.take(step, None, &mut Memo::default()).await {
                tracing::warn!(%error, "will retry");
            }
        }
    }
}

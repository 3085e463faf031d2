//! Watches fill every replica's cache. On the leader, each claim that they touch is decided on,
//! and its step is written.

mod delivery;
mod embedded;
mod events;
mod give_way;
mod idle_timeouts;
mod inbox;
#[cfg(debug_assertions)]
mod injected;
mod notices;
mod prober;
mod reconcile;
mod rejected;
mod schedule;

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures::channel::mpsc::unbounded;
use futures::stream::{FuturesUnordered, StreamExt};
use kube::runtime::scheduler::scheduler;
use tokio::time::Instant;

use super::metering;
use super::panics::keep_running;
use super::state::ReplicaState;
use crate::model::claim::ClaimId;
use events::Events;
pub use inbox::Inbox;
use reconcile::{Memo, Reconciler};

const CONCURRENCY: usize = 16;

/// Runs all the loops that only the leader has, until this future is dropped.
pub async fn run(state: &Arc<ReplicaState>, inbox: &Inbox, is_embedded: bool) {
    let _metering = metering::start(state);
    let events = Events::start(state.work_api.clone(), state.metrics.events.clone());
    let reconciler = Reconciler { events, state: Arc::clone(state) };
    let contention = give_way::take_over(&state.cache);
    let embedded_admission = async {
        if is_embedded {
            keep_running(async || embedded::run(state, &inbox.changed).await).await;
        }
    };
    tokio::join!(
        reconcile_claims(&reconciler, inbox),
        keep_running(async || prober::run(&reconciler).await),
        keep_running(async || rejected::run(&reconciler).await),
        keep_running(async || notices::run(&reconciler).await),
        give_way::run(&reconciler, inbox, contention),
        embedded_admission
    );
}

/// Reconciles the claims that are due, and never one claim twice at a time.
async fn reconcile_claims(reconciler: &Reconciler, inbox: &Inbox) {
    let (sender, requests) = unbounded();
    *inbox.requests.lock() = Some(sender);
    let inherited = reconciler.state.cache.read().claims();
    let mut memos: HashMap<ClaimId, Memo> =
        inherited.iter().map(|id| (id.clone(), Memo::inherited())).collect();
    inbox.report(inherited);

    let mut due = pin!(scheduler(requests));
    let mut busy = HashSet::new();
    let mut running = FuturesUnordered::new();
    loop {
        // A long backlog must not keep the watches waiting.
        tokio::task::coop::consume_budget().await;
        let has_room = busy.len() < CONCURRENCY;
        let mut free = due.as_mut().hold_unless(|id| !busy.contains(id));
        tokio::select! {
            Some(id) = free.next(), if has_room => {
                let mut memo = memos.remove(&id).unwrap_or_default();
                busy.insert(id.clone());
                running.push(async move {
                    let delay = reconciler.reconcile(&id, &mut memo).await;
                    (id, memo, delay)
                });
            }
            Some((id, memo, delay)) = running.next() => {
                busy.remove(&id);
                if let Some(run_at) = delay.and_then(|delay| Instant::now().checked_add(delay)) {
                    inbox.schedule(id.clone(), run_at);
                }
                if !memo.is_blank() {
                    memos.insert(id, memo);
                }
            }
            else => return,
        }
    }
}

//! Watches fill every replica's cache. On the leader, each claim that they touch is decided on,
//! and its step is written.

mod drain;
mod embedded;
mod events;
mod give_way;
mod idle;
mod reconcile;
mod rejected;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::{FuturesUnordered, StreamExt};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::metering;
use super::state::State;
use crate::model::claim::ClaimId;
use reconcile::{Memo, Reconciler};

const CONCURRENCY: usize = 16;

/// Where the watches report. While another replica leads, it keeps nothing.
#[derive(Default)]
pub struct Inbox {
    requests: Mutex<Option<UnboundedSender<ScheduleRequest<ClaimId>>>>,
    changed: Notify,
}

impl Inbox {
    pub fn report(&self, touched: BTreeSet<ClaimId>) {
        self.changed.notify_one();
        touched.into_iter().for_each(|id| self.schedule(id, Instant::now()));
    }

    fn schedule(&self, message: ClaimId, run_at: Instant) {
        if let Some(requests) = &*self.requests.lock() {
            requests.unbounded_send(ScheduleRequest { message, run_at }).ok();
        }
    }
}

/// All that only the leader does. It runs until it is dropped.
pub async fn run(state: &Arc<State>, inbox: &Inbox, admits: bool) {
    let _metering = metering::start(state);
    let reconciler =
        Reconciler { events: events::spawn(state.api.clone()), state: Arc::clone(state) };
    let contention = give_way::take_over(&mut state.cache.write());
    let admission = async {
        if admits {
            embedded::run(state, &inbox.changed).await;
        }
    };
    tokio::join!(
        reconcile_claims(&reconciler, inbox),
        drain::run(&reconciler),
        idle::run(&reconciler),
        rejected::run(&reconciler),
        give_way::run(&reconciler, inbox, contention),
        admission
    );
}

/// Never one claim twice at a time.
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
        // A long backlog must not keep the webhook or the Lease waiting.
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

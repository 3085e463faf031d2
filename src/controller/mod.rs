//! Watches fill the cache; each claim that they touch is decided on, and its step is written.

pub mod embedded;
mod events;
pub mod preflight;
mod reconcile;
pub mod watch;

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender};
use futures::stream::{FuturesUnordered, StreamExt};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::time::Instant;

use crate::state::State;
use crate::world::ClaimId;
use reconcile::{Memo, Reconciler};

const CONCURRENCY: usize = 16;

pub type Request = ScheduleRequest<ClaimId>;

/// Reconciles for ever, never one claim twice at a time. `again` feeds `requests`.
pub async fn run(
    state: Arc<State>,
    requests: UnboundedReceiver<Request>,
    again: UnboundedSender<Request>,
) {
    let reconciler = Reconciler { events: events::spawn(state.cluster.clone()), state };
    let mut due = pin!(scheduler(requests));
    let mut memos: HashMap<ClaimId, Memo> = HashMap::new();
    let mut busy = HashSet::new();
    let mut running = FuturesUnordered::new();
    loop {
        let has_room = busy.len() < CONCURRENCY;
        let mut free = due.as_mut().hold_unless(|id| !busy.contains(id));
        tokio::select! {
            Some(id) = free.next(), if has_room => {
                let (mut memo, reconciler) = (memos.remove(&id).unwrap_or_default(), &reconciler);
                busy.insert(id.clone());
                running.push(async move {
                    let delay = reconciler.reconcile(&id, &mut memo).await;
                    (id, memo, delay)
                });
            }
            Some((id, memo, delay)) = running.next() => {
                busy.remove(&id);
                if let Some(run_at) = delay.and_then(|delay| Instant::now().checked_add(delay)) {
                    again.unbounded_send(Request { message: id.clone(), run_at }).ok();
                }
                if !memo.is_blank() {
                    memos.insert(id, memo);
                }
            }
            else => return,
        }
    }
}

//! The clusters of one run: one that tests share, and a few for those that run alone.

use std::sync::Arc;

use futures::future::select_all;
use support::upstream::Upstream;
use tokio::sync::{Mutex, OnceCell, Semaphore};

use crate::stack::Stack;

pub const TESTS_ON_SHARED_CLUSTER: usize = 10;

/// Each is started by the first test that needs it.
pub struct Stacks {
    shared: OnceCell<Arc<Stack>>,
    turns_on_shared: Semaphore,
    private: [Mutex<OnceCell<Arc<Stack>>>; 3],
}

impl Stacks {
    pub fn new() -> Self {
        let turns_on_shared = Semaphore::new(TESTS_ON_SHARED_CLUSTER);
        Self { shared: OnceCell::new(), turns_on_shared, private: Default::default() }
    }

    pub async fn lend(&self, runs_alone: bool, test: impl AsyncFnOnce(Arc<Stack>)) {
        let start = async || Arc::new(Stack::start().await);
        if !runs_alone {
            let _turn = self.turns_on_shared.acquire().await;
            return test(Arc::clone(self.shared.get_or_init(start).await)).await;
        }
        // With real Kueue, a cluster takes far more CPU to start, and may bring two workers.
        let private = if Upstream::is_given() { &self.private[..1] } else { &self.private };
        let (first_free, _, others) =
            select_all(private.iter().map(|one| Box::pin(one.lock()))).await;
        // Their places in line would keep the other clusters from other tests.
        drop(others);
        let stack = first_free.get_or_init(start).await;
        stack.restore().await;
        test(Arc::clone(stack)).await;
    }

    pub fn stop(&self, keeps_logs: bool) {
        let private = self.private.iter().filter_map(|one| one.blocking_lock().get().cloned());
        for stack in private.chain(self.shared.get().cloned()) {
            stack.stop(keeps_logs);
        }
    }
}

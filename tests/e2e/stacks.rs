//! The clusters of one run: one that tests share, and a few for those that run alone.

use std::sync::Arc;

use futures::future::select_all;
use support::upstream::Upstream;
use tokio::sync::{Mutex, OnceCell};

use crate::stack::Stack;

/// Each is started by the first test that needs it.
#[derive(Default)]
pub struct Stacks {
    shared: OnceCell<Arc<Stack>>,
    private: [Mutex<OnceCell<Arc<Stack>>>; 3],
}

impl Stacks {
    pub async fn lend(&self, runs_alone: bool, test: impl AsyncFnOnce(Arc<Stack>)) {
        let start = async || Arc::new(Stack::start().await);
        if !runs_alone {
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

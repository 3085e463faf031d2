//! A panic ends only the piece of work that raised it. Each leader in turn would raise the same
//! one, and the webhook would go down with them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures::FutureExt;
use prometheus::IntCounter;

const RESTART_AFTER: Duration = Duration::from_secs(5);

/// Logs and counts every panic from now on, whatever catches it.
pub fn report_to(count: IntCounter) {
    std::panic::set_hook(Box::new(move |panic| {
        count.inc();
        let location = panic.location().map(ToString::to_string);
        tracing::error!(location, "panicked: {}", panic.payload_as_str().unwrap_or_default());
    }));
}

/// `None` after a panic. The caller must then not trust what `work` was changing.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

pub async fn contain_async<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

/// Starts a loop anew after each panic.
pub async fn keep_running(work: impl AsyncFn()) {
    while contain_async(work()).await.is_none() {
        tokio::time::sleep(RESTART_AFTER).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_panics_is_started_again() {
        let starts = Cell::new(0);
        keep_running(async || {
            starts.set(starts.get() + 1);
            assert!(starts.get() > 2, "an injected panic");
        })
        .await;
        assert_eq!(starts.get(), 3);
    }
}

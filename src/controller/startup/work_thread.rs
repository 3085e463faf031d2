//! The thread for the watches, the leader's loops and the metrics.
//!
//! The webhook, the probes and the Lease stay on the main thread, so no amount of this work keeps
//! them waiting. Only this thread writes to the cache. So while it reads, however long that takes,
//! no writer waits for the lock, and the webhook can read too.

use std::future::pending;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};

/// As much as the main thread usually has.
const STACK_BYTES: usize = 8 << 20;

pub struct WorkThread {
    pub runtime: Handle,
    /// Each term ends when the other end of its channel is dropped.
    terms: mpsc::UnboundedSender<oneshot::Receiver<()>>,
}

impl WorkThread {
    /// `lead` is started for each term of office, and dropped at its end.
    pub fn start(lead: impl AsyncFn() + Send + 'static) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (sender, mut terms) = mpsc::unbounded_channel::<oneshot::Receiver<()>>();
        thread::Builder::new().name("work".to_owned()).stack_size(STACK_BYTES).spawn(
            move || {
                runtime.block_on(async {
                    while let Some(end) = terms.recv().await {
                        tokio::select! {
                            biased;
                            _ = end => {}
                            () = lead() => {}
                        }
                    }
                });
            },
        )?;
        Ok(Self { runtime: handle, terms: sender })
    }

    /// The thread leads until this future is dropped.
    pub async fn lead(&self) {
        let (_term, end) = oneshot::channel();
        self.terms.send(end).ok();
        pending().await
    }
}

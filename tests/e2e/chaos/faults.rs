//! A proxy between rayquota and the API server, which makes calls fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::Api;
use crate::proxy::{expired, forward, is_watch, relayed, status};
use crate::serving::{Request, Response, reply};

pub struct Faults {
    api: Api,
    random: Mutex<Rng>,
    pub are_on: AtomicBool,
    pub injected: AtomicUsize,
    /// Those to the Lease aside.
    pub writes: AtomicUsize,
    expiry: Arc<Notify>,
}

impl Faults {
    pub fn new(api: Api, random: Rng) -> Self {
        let (are_on, injected, writes, expiry) = Default::default();
        Self { api, random: random.into(), are_on, injected, writes, expiry }
    }

    pub fn expire_watches(&self) {
        self.expiry.notify_waiters();
    }

    pub async fn handle(self: Arc<Self>, request: Request) -> Result<Response, String> {
        let is_write = request.method() != "GET" && !request.uri().path().ends_with("reviews");
        self.writes.fetch_add(
            (is_write && !request.uri().path().contains("/leases")).into(),
            Ordering::SeqCst,
        );
        if is_watch(&request) {
            let expiry = Arc::clone(&self.expiry).notified_owned().shared();
            let (code, lines) = forward(&self.api, request).await?;
            let lines =
                lines.then(move |line| self.lag().map(|()| line)).take_until(expiry.clone());
            let last = futures::stream::once(async move {
                expiry.now_or_never().map(|()| expired()).unwrap_or_default()
            });
            return Ok(relayed((code, lines.chain(last))));
        }
        let fault = match self.roll(100) {
            Some(0..3) if is_write => Some(409),
            Some(3..6) => Some(429),
            Some(6..9) => Some(500),
            Some(9..12) => None,
            _ => return forward(&self.api, request).await.map(relayed),
        };
        self.injected.fetch_add(1, Ordering::SeqCst);
        match fault {
            Some(code) => Ok(reply(code, status(code))),
            None => forward(&self.api, request).await.and(Err("the reply is lost".to_owned())),
        }
    }

    fn roll(&self, sides: u64) -> Option<u64> {
        self.are_on.load(Ordering::SeqCst).then(|| self.random.lock().u64(0..sides))
    }

    /// Now and then, a watch falls behind.
    fn lag(&self) -> impl Future<Output = ()> + use<> {
        let delay = (self.roll(30) == Some(0)).then(|| tokio::time::sleep(Duration::from_secs(1)));
        futures::future::OptionFuture::from(delay).map(drop)
    }
}

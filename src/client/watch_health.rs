//! Whether a watch keeps its part of the cache current.
//!
//! A watch on a quiet kind delivers nothing, whether it works or hangs. So this also goes by when
//! the API server accepts the watch, and by whether it ends the watch on time.

use std::sync::Arc;
use std::time::Duration;

use http::Request;
use kube::client::Body;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{ApiClient, WATCH_SECONDS};

/// The API server may accept a watch and then send an error. After this long, it has not.
const SETTLED: Duration = Duration::from_secs(1);
/// kube gives up a watch that has been silent for this long, and opens another without an error.
const ABANDONED: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// This allows for one connection that dies in silence, and is replaced.
const LONGEST_SILENCE: Duration = Duration::from_secs(150);

pub struct WatchHealth(Mutex<State>);

struct State {
    failing_since: Option<Instant>,
    /// When the API server accepted the present watch.
    opened_at: Option<Instant>,
    /// The last sign that the watch works.
    heard_at: Instant,
}

impl Default for WatchHealth {
    fn default() -> Self {
        let now = Instant::now();
        Self(Mutex::new(State { failing_since: Some(now), opened_at: None, heard_at: now }))
    }
}

impl State {
    fn settle(&mut self) {
        if self.opened_at.is_some_and(|time| time.elapsed() >= SETTLED) {
            self.failing_since = None;
        }
    }
}

impl WatchHealth {
    /// Zero while the watch works.
    pub fn broken_for(&self) -> Duration {
        let mut state = self.0.lock();
        state.settle();
        let failing = state.failing_since.map(|time| time.elapsed()).unwrap_or_default();
        failing.max(state.heard_at.elapsed().saturating_sub(LONGEST_SILENCE))
    }

    /// A client that tells this whenever the API server accepts a watch.
    pub(super) fn observe(self: &Arc<Self>, api: &ApiClient) -> ApiClient {
        let client = api.client.clone();
        let health = Arc::clone(self);
        let service = tower::service_fn(move |request: Request<Body>| {
            let client = client.clone();
            let health = Arc::clone(&health);
            async move {
                let query = request.uri().query().unwrap_or_default();
                let is_watch = query.split('&').any(|pair| pair == "watch=true");
                let response = client.send(request).await?;
                if is_watch && response.status().is_success() {
                    health.opened();
                }
                Ok::<_, kube::Error>(response)
            }
        });
        ApiClient::new(kube::Client::new(service, api.client.default_namespace()))
    }

    fn opened(&self) {
        let mut state = self.0.lock();
        state.settle();
        // The watch before this one either failed, which is counted apart, or ended on time.
        if state.opened_at.is_none_or(|time| (SETTLED..ABANDONED).contains(&time.elapsed())) {
            state.heard_at = Instant::now();
        }
        state.opened_at = Some(Instant::now());
    }

    pub(super) fn saw<K>(&self, event: &watcher::Result<Event<K>>) {
        let now = Instant::now();
        let mut state = self.0.lock();
        state.settle();
        match event {
            Err(_) => {
                state.failing_since.get_or_insert(now);
                state.opened_at = None;
            }
            Ok(Event::Init | Event::InitApply(_)) => {}
            // The cache is current now, but the watch that follows the list may yet be refused.
            Ok(Event::InitDone) => {
                *state = State { failing_since: Some(now), opened_at: None, heard_at: now };
            }
            Ok(Event::Apply(_) | Event::Delete(_)) => {
                state.failing_since = None;
                state.heard_at = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn fail(health: &WatchHealth) {
        health.saw::<()>(&Err(watcher::Error::NoResourceVersion));
    }

    async fn after(seconds: u64, health: &WatchHealth) -> u64 {
        advance(Duration::from_secs(seconds)).await;
        health.broken_for().as_secs()
    }

    /// How long a quiet watch counts as broken, if each of its connections lasts so many seconds.
    async fn quiet(lifetimes: &[u64]) -> u64 {
        let health = WatchHealth::default();
        let mut worst = 0;
        for &seconds in lifetimes {
            health.opened();
            worst = worst.max(after(seconds, &health).await);
        }
        worst
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_watch_works_for_as_long_as_it_ends_on_time() {
        assert_eq!(quiet(&[60; 10]).await, 0);
        assert_eq!(quiet(&[60, 65, 60, 60]).await, 0);
        assert_eq!(quiet(&[65; 4]).await, 110);
        assert_eq!(quiet(&[400]).await, 250);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_fails_as_soon_as_it_is_accepted_stays_broken() {
        let health = WatchHealth::default();
        health.saw(&Ok(Event::Apply(())));
        for expected in [10, 20, 30] {
            health.opened();
            fail(&health);
            assert_eq!(after(10, &health).await, expected);
        }
        health.opened();
        assert_eq!(after(1, &health).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_makes_the_cache_current_only_for_that_moment() {
        let health = WatchHealth::default();
        assert_eq!(after(40, &health).await, 40);
        health.saw::<()>(&Ok(Event::InitDone));
        fail(&health);
        assert_eq!(after(7, &health).await, 7);
    }
}

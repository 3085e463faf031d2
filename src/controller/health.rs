//! Whether this replica is fit to lead: its watches work, and its work thread is not stuck.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::client::WatchHealth;

/// A fault that lasts this long costs the Lease. It outlasts a new list, and the pause before it.
const PATIENCE: Duration = Duration::from_secs(60);
/// The kubelet delays the restart of a container that ran for less than this. If one object stalled
/// each leader in turn, those delays would add up until no replica served the webhook.
const RESTART_AFTER: Duration = Duration::from_mins(10);
const PULSE: Duration = Duration::from_secs(5);

pub struct Health {
    watches: Mutex<Vec<(&'static str, Arc<WatchHealth>)>>,
    last_pulse: Mutex<Instant>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("the watch of {0} is broken")]
    BrokenWatch(&'static str),
    #[error("the work thread is stuck")]
    Stuck,
}

impl Default for Health {
    fn default() -> Self {
        Self { watches: Mutex::default(), last_pulse: Instant::now().into() }
    }
}

impl Health {
    pub fn add_watch(&self, name: &'static str) -> Arc<WatchHealth> {
        let health = Arc::default();
        self.watches.lock().push((name, Arc::clone(&health)));
        health
    }

    /// Each watch, and for how long it has been broken.
    pub fn watches(&self) -> Vec<(&'static str, Duration)> {
        self.watches.lock().iter().map(|(name, health)| (*name, health.broken_for())).collect()
    }

    /// Runs for ever on the work thread, to show that its tasks get their turns.
    pub async fn pulse(&self) {
        loop {
            *self.last_pulse.lock() = Instant::now();
            sleep(PULSE).await;
        }
    }

    pub fn lasting_fault(&self) -> Option<Fault> {
        if self.last_pulse.lock().elapsed() >= PATIENCE {
            return Some(Fault::Stuck);
        }
        let (name, _) = self.watches().into_iter().find(|(_, time)| *time >= PATIENCE)?;
        Some(Fault::BrokenWatch(name))
    }

    /// A restart would not mend a broken watch, and the replica could not become ready again.
    pub fn needs_restart(&self) -> bool {
        self.last_pulse.lock().elapsed() >= RESTART_AFTER
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_stuck_thread_calls_for_a_restart() {
        let health = Health::default();
        let state = || (health.lasting_fault(), health.needs_restart());
        health.add_watch("pods");
        timeout(PATIENCE / 2, health.pulse()).await.unwrap_err();
        assert_eq!(state(), (None, false));
        timeout(RESTART_AFTER, health.pulse()).await.unwrap_err();
        assert_eq!(state(), (Some(Fault::BrokenWatch("pods")), false));
        sleep(PATIENCE).await;
        assert_eq!(state(), (Some(Fault::Stuck), false));
        sleep(RESTART_AFTER).await;
        assert_eq!(state(), (Some(Fault::Stuck), true));
    }
}

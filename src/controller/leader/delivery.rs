//! Storing events in the API server, in the background so that they never delay quota.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use prometheus::IntCounterVec;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::mpsc;

use super::schedule::Turns;
use crate::client::{ApiClient, Error};

const BACKLOG: usize = 4096;
const CALLS_AT_A_TIME: usize = 4;
/// So many events may wait for their next attempt before they hold up those behind them.
const EVENTS_AT_A_TIME: usize = 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// With their pauses, these take a quarter of an hour.
const RETRIES: u32 = 35;

/// An event as the API server takes it.
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub body: Value,
    pub may_exist: bool,
}

pub struct Delivery {
    recorder: Arc<Recorder>,
    backlog: mpsc::Sender<Record>,
}

impl Delivery {
    pub fn start(api: ApiClient, results: IntCounterVec) -> Self {
        let recorder = Arc::new(Recorder { api, results, turns: Turns::new(CALLS_AT_A_TIME) });
        let (backlog, mut receiver) = mpsc::channel(BACKLOG);
        let in_background = Arc::clone(&recorder);
        tokio::spawn(async move {
            let records = futures::stream::poll_fn(|context| receiver.poll_recv(context));
            let store = |record| in_background.persist(record);
            records.for_each_concurrent(EVENTS_AT_A_TIME, store).await;
        });
        Self { recorder, backlog }
    }

    /// Returns whether there was room for it.
    pub fn enqueue(&self, record: Record) -> bool {
        let Err(full) = self.backlog.try_send(record) else { return true };
        self.recorder.drop_event(&full.into_inner(), "too many are waiting");
        false
    }

    /// One attempt, which does not wait behind the backlog.
    pub async fn now(&self, record: &Record) -> Result<(), Error> {
        self.recorder.attempt(record).await
    }
}

struct Recorder {
    api: ApiClient,
    results: IntCounterVec,
    turns: Turns,
}

impl Recorder {
    async fn persist(&self, record: Record) {
        let mut pause = FIRST_PAUSE;
        for retries_left in (0..=RETRIES).rev() {
            match self.turns.take(self.attempt(&record)).await {
                Ok(()) => return,
                Err(error) if error.may_pass() && retries_left > 0 => {
                    tracing::debug!(%error, record.name, "will retry an event");
                }
                Err(error) => return self.drop_event(&record, &error.to_string()),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn attempt(&self, record: &Record) -> Result<(), Error> {
        // Boxed, so that an event that waits takes little memory.
        let outcome = match Box::pin(self.create(record)).await {
            // An earlier attempt has landed, although we saw it fail.
            Err(error) if error.code() == Some(409) => Ok(()),
            other => other,
        };
        self.results.with_label_values(&[if outcome.is_ok() { "stored" } else { "error" }]).inc();
        outcome
    }

    async fn create(&self, record: &Record) -> Result<(), Error> {
        let all = format!("/apis/events.k8s.io/v1/namespaces/{}/events", record.namespace);
        let own = format!("{all}/{}", record.name);
        if record.may_exist && self.api.get::<IgnoredAny>(&own).await?.is_some() {
            return Ok(());
        }
        self.api.post::<IgnoredAny>(&all, &record.body).await.map(drop)
    }

    fn drop_event(&self, record: &Record, why: &str) {
        self.results.with_label_values(&["dropped"]).inc();
        tracing::warn!(
            namespace = record.namespace,
            event = record.name,
            "dropped an event: {why}"
        );
    }
}

#[cfg(test)]
mod tests {
    use prometheus::Opts;
    use serde_json::json;

    use super::*;
    use crate::client::tests::{failure, scripted};

    /// How many attempts stored an event and how many failed, and how many events were dropped.
    async fn results(replies: Vec<(u16, Value)>) -> [u64; 3] {
        let results = IntCounterVec::new(Opts::new("a", "a"), &["result"]).unwrap();
        let delivery = Delivery::start(scripted(replies).0, results.clone());
        let name = || "x".to_owned();
        let record = Record { namespace: name(), name: name(), body: json!({}), may_exist: false };
        assert!(delivery.enqueue(record));
        tokio::time::sleep(Duration::from_hours(1)).await;
        ["stored", "error", "dropped"].map(|result| results.with_label_values(&[result]).get())
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_is_retried_for_a_while_unless_it_is_refused() {
        let busy = || failure(429, "");
        assert_eq!(results(vec![busy(), failure(500, ""), (201, json!({}))]).await, [1, 2, 0]);
        assert_eq!(results(vec![failure(504, ""), failure(409, "")]).await, [1, 1, 0]);
        assert_eq!(results(vec![failure(403, "")]).await, [0, 1, 1]);
        assert_eq!(results(vec![busy(); 100]).await, [0, 36, 1]);
    }
}

//! Tells preemptors of the notices that they wait for, counts that time, and reports the LocalQueues
//! whose notice is wrong. None of this concerns the claim whose pods have the notice.

use std::collections::HashMap;
use std::time::Duration;

use prometheus::Counter;
use tokio::time::Instant;

use super::events::{Regarding, StandingEvent};
use super::reconcile::Reconciler;
use crate::decide::event::Event;
use crate::decide::notice::{edits, waiting};
use crate::model::api::{Workload, keys};
use crate::model::cache::Cache;
use crate::model::claim::ClaimId;

const PAUSE: Duration = Duration::from_secs(1);

/// What holds until a Workload or a setting changes.
#[derive(Default)]
struct Findings {
    /// By the UID of the LocalQueue, or of the preemptor's Workload.
    events: HashMap<String, (Regarding, Event)>,
    /// For each preemptor, the series of its ClusterQueue.
    waits: Vec<Counter>,
}

pub async fn run(reconciler: &Reconciler) {
    let mut findings = Findings::default();
    let mut revision = None;
    let mut published: HashMap<String, StandingEvent> = HashMap::new();
    loop {
        let began = Instant::now();
        tokio::time::sleep(PAUSE).await;
        // A process that was paused past its term must not count what the next leader has counted.
        if !reconciler.state.leads() {
            continue;
        }
        for wait in &findings.waits {
            wait.inc_by(began.elapsed().as_secs_f64());
        }
        let cache = reconciler.state.cache.read();
        if revision != Some(cache.quota_revision) {
            revision = Some(cache.quota_revision);
            findings = look(reconciler, &cache);
            published.retain(|uid, _| findings.events.contains_key(uid));
        }
        for (uid, (regarding, event)) in &findings.events {
            published.entry(uid.clone()).or_default().publish(&reconciler.events, regarding, event);
        }
    }
}

fn look(Reconciler { state, .. }: &Reconciler, cache: &Cache) -> Findings {
    let mut findings = Findings::default();
    let series =
        |cluster_queue: &str| state.metrics.notice_wait.with_label_values(&[cluster_queue]);
    for (target, queue) in cache.catalog.local_queues() {
        // `increase` misses the first count of a series that it has not seen at zero.
        series(&queue.cluster_queue);
        if let Some(event) = edits::check_queue(queue, &state.config) {
            findings
                .events
                .insert(queue.uid.clone(), (Regarding::other(target, &queue.uid), event));
        }
    }
    for preemptor in waiting::preemptors(cache) {
        let workload = preemptor.workload;
        findings.waits.extend(cache.catalog.cluster_queue_of(workload).map(series));
        let event = (regarding(workload, cache), preemptor.event());
        findings.events.insert(workload.meta.uid.clone(), event);
    }
    findings
}

/// The Ray object that the user made, or else the Workload itself.
fn regarding(workload: &Workload, cache: &Cache) -> Regarding {
    let claim =
        workload.meta.label(keys::CLAIM).map(|uid| ClaimId::new(&workload.meta.namespace, uid));
    let owner = claim.and_then(|id| cache.claim(&id).owner().map(Regarding::owner));
    owner.unwrap_or_else(|| Regarding::other(&workload.target(), &workload.meta.uid))
}

//! What `status` asks for only when an object needs it. Any of these lookups may fail without harm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Deserialize;
use tokio::time::timeout;

use crate::cli::snapshot::Snapshot;
use crate::client::ApiClient;
use crate::model::api::names::is_dns_subdomain;
use crate::model::api::{Kind, Meta, Target, keys};
use crate::model::cache::Cache;
use crate::report::entry::Entry;
use crate::report::status::Query;

const VISIBILITY: &str = "/apis/visibility.kueue.x-k8s.io/v1beta2";
const PATIENCE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 8;
/// The claims' UIDs go into a URL, which must stay short.
const CLAIMS_IN_A_LIST: usize = 50;

/// The LocalQueues in which a Workload waits for its turn.
pub fn queues_with_a_line(cache: &Cache, query: Query) -> BTreeSet<Target> {
    let waiting = cache.workloads().filter(|w| w.is_in_line() && query.covers(&w.meta.namespace));
    let queues =
        waiting.map(|w| Target::new(Kind::LocalQueue, &w.meta.namespace, &w.spec.queue_name));
    queues
        .filter(|queue| is_dns_subdomain(&queue.name) && cache.catalog.get(queue).is_some())
        .collect()
}

/// Each Workload's place in line, counted from 1, as far as Kueue's visibility API tells.
pub async fn positions(api: &ApiClient, local_queues: BTreeSet<Target>) -> BTreeMap<Target, u32> {
    #[derive(Deserialize)]
    struct PendingList {
        items: Vec<Pending>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Pending {
        metadata: Meta,
        position_in_cluster_queue: u32,
    }
    let ask = async |Target { namespace, name, .. }: Target| {
        let path = format!(
            "{VISIBILITY}/namespaces/{namespace}/localqueues/{name}/pendingworkloads?limit=100000"
        );
        timeout(PATIENCE, api.get::<PendingList>(&path)).await.ok()?.ok()?
    };
    // If that API cannot answer for one queue, it is not asked about all the others.
    let lines = stream::iter(local_queues).map(ask).buffered(AT_ONCE);
    let lines: Vec<_> = lines.take_while(|line| std::future::ready(line.is_some())).collect().await;
    let mut positions = BTreeMap::new();
    for pending in lines.into_iter().flatten().flat_map(|line| line.items) {
        let workload = Target::for_object(Kind::Workload, &pending.metadata);
        positions.insert(workload, pending.position_in_cluster_queue.saturating_add(1));
    }
    positions
}

async fn events(api: &ApiClient, namespace: Option<&str>, fields: &str) -> Vec<Event> {
    let events = match namespace {
        Some(name) => api.namespaced::<Event>(name).api,
        None => api.all().api,
    };
    match timeout(PATIENCE, events.list(&ListParams::default().fields(fields))).await {
        Ok(Ok(list)) => list.items,
        _ => Vec::new(),
    }
}

/// Adds what the events say to the entries that nothing else explains.
pub async fn note_events(snapshot: &Snapshot, entries: &mut [Entry], query: Query<'_>) {
    let asking = entries
        .iter_mut()
        .filter(|entry| query.name.is_some() || entry.questions.need_events())
        .collect_vec();
    let Some(first) = asking.first() else { return };
    let is_one_namespace = asking.iter().all(|entry| entry.namespace == first.namespace);
    let namespace = if is_one_namespace { Some(first.namespace.as_str()) } else { None };
    let mut found = events(&snapshot.api, namespace, "type=Warning").await;
    if asking.iter().any(|entry| entry.questions.need_normal_events()) {
        let ours = "type=Normal,reportingComponent=rayquota.dev/controller";
        found.extend(events(&snapshot.api, namespace, ours).await);
    }
    for entry in asking {
        let there = found
            .iter()
            .filter(|event| event.metadata.namespace.as_ref() == Some(&entry.namespace))
            .collect_vec();
        entry.note_events(&there, &snapshot.cache.read());
    }
}

/// Adds what the pods' own statuses say to the entries whose pods are not ready.
pub async fn note_pods(api: &ApiClient, entries: &mut [Entry]) {
    let mut by_namespace = BTreeMap::<String, Vec<(String, &mut Entry)>>::new();
    for entry in entries {
        if let Some(claim) = entry.questions.unready_claim.clone() {
            by_namespace.entry(entry.namespace.clone()).or_default().push((claim, entry));
        }
    }
    for (namespace, mut unready) in by_namespace {
        for batch in unready.chunks_mut(CLAIMS_IN_A_LIST) {
            let claims = batch.iter().map(|(claim, _)| claim).join(",");
            let selector = format!("{} in ({claims})", keys::CLAIM);
            let pods = api.namespaced::<Pod>(&namespace).list(&selector).await.unwrap_or_default();
            for (claim, entry) in batch {
                let own = pods.iter().filter(|pod| pod.labels().get(keys::CLAIM) == Some(claim));
                entry.note_pods(&own.collect_vec());
            }
        }
    }
}

/// Finds the names of deleted preemptors in Kueue's events, which outlive a Workload for a while.
pub async fn name_preemptors(api: &ApiClient, entries: &mut [Entry]) {
    let all = entries.iter_mut().filter_map(|entry| entry.preemption.as_mut());
    for preemption in all.filter(|preemption| preemption.by.is_none()) {
        let Some(uid) = preemption.uid.as_ref().filter(|uid| is_dns_subdomain(uid)) else {
            continue;
        };
        let about_it = events(api, None, &format!("involvedObject.uid={uid}")).await;
        preemption.by = about_it.into_iter().find_map(|Event { involved_object: it, .. }| {
            Some(format!("{}/{}/{}", it.namespace?, it.kind?, it.name?))
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::client::tests::{failure, scripted};

    #[tokio::test]
    async fn kueues_positions_count_from_one_and_its_silence_is_no_error() {
        let queue = || BTreeSet::from([Target::new(Kind::LocalQueue, "n", "q")]);
        let item = json!({"metadata": {"name": "w", "namespace": "n"}, "positionInClusterQueue": 4, "positionInLocalQueue": 0});
        let (api, requests) = scripted(vec![(200, json!({"items": [item]})), failure(503, "")]);
        let expected = BTreeMap::from([(Target::new(Kind::Workload, "n", "w"), 5)]);
        assert_eq!(positions(&api, queue()).await, expected);
        assert!(
            requests.lock()[0].0.contains("v1beta2/namespaces/n/localqueues/q/pendingworkloads")
        );
        assert!(positions(&api, queue()).await.is_empty());
    }
}

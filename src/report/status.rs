//! Queues, Ray objects and other Workloads as they stand.

use std::collections::BTreeMap;

use serde::Serialize;

use super::board::Board;
use super::entry::Entry;
use super::queues::{self, CohortReport, QueueReport};
use super::row::Row;
use super::sight::{Settings, hidden};
use super::state::EntryState;
use crate::model::api::{Kind, Target, Workload, keys};
use crate::model::cache::Cache;
use crate::model::claim::Context;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    pub queues: Vec<QueueReport>,
    pub cohorts: Vec<CohortReport>,
    pub objects: Vec<Entry>,
    /// The Workloads that are not Ray's.
    pub other_workloads: Vec<Entry>,
    /// What the caller's permissions hide, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<&'static str>,
}

/// What is asked about. A field that is `None` selects everything.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub namespace: Option<&'a str>,
    pub kind: Option<Kind>,
    pub name: Option<&'a str>,
    /// How many holders to name for each object that waits.
    pub most_holders: usize,
}

impl Query<'_> {
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.is_none_or(|asked| asked == namespace)
    }

    /// A RayJob or RayService can be asked for by the name of its cluster too.
    fn selects(&self, Row { claim, target, .. }: &Row) -> bool {
        let is_named = |name: &str| self.name == Some(name);
        let is_object = self.kind.is_none_or(|kind| kind == target.kind)
            && (self.name.is_none() || is_named(&target.name));
        let is_cluster = self.kind == Some(Kind::RayCluster)
            && claim.clusters.iter().any(|cluster| is_named(&cluster.meta.name));
        self.covers(&claim.id.namespace) && (is_object || is_cluster)
    }
}

impl Entry {
    /// The key to sort by. Waiting entries come last, by queue and then by their place in line.
    pub fn order(&self) -> impl Ord {
        let line = match self.state {
            EntryState::Waiting => Some((&self.cluster_queue, self.position.unwrap_or(u32::MAX))),
            _ => None,
        };
        (line, &self.namespace, &self.kind, &self.name, &self.clusters)
    }
}

/// `positions` are the places in line that Kueue has given to Workloads.
pub fn status(
    cache: &Cache,
    context: &Context,
    query: Query,
    positions: &BTreeMap<Target, u32>,
) -> StatusReport {
    let board = Board::new(cache, positions);
    let local_queues =
        cache.catalog.local_queues().filter(|(target, _)| query.covers(&target.namespace));
    let mut names: Vec<&String> = local_queues.map(|(_, local)| &local.cluster_queue).collect();
    if query.namespace.is_none() {
        names.extend(cache.cluster_queues().map(|queue| &queue.meta.name));
    }
    let mut queues: BTreeMap<String, QueueReport> = BTreeMap::new();
    for name in names {
        queues.entry(name.clone()).or_insert_with(|| QueueReport::new(name, &board));
    }

    let settings = Settings::new(cache, context);
    let mut objects = Vec::new();
    for id in cache.claims() {
        let claim = cache.claim(&id);
        let config = settings.for_claim(&claim);
        let context = &Context { config: &config, ..*context };
        let Some(row) = Row::new(&claim, cache, context) else { continue };
        for set in &row.lines {
            if let Some(queue) = queues.get_mut(&set.cluster_queue) {
                queue.used.add(&set.used);
                queue.pending.add(&set.pending);
            }
        }
        if let Some(unscheduled) = &row.unscheduled
            && let Some(queue) =
                row.lines.first().and_then(|set| queues.get_mut(&set.cluster_queue))
        {
            queue.unscheduled.add(&unscheduled.reserved);
        }
        if query.selects(&row) {
            objects.push(Entry::for_claim(row, &board, context, query.most_holders));
        }
    }
    let mut other_workloads = Vec::new();
    for workload in cache.workloads() {
        if is_for_ray(workload) || !workload.is_active() || workload.is_finished() {
            continue;
        }
        if workload.is_pending()
            && let Some(name) = cache.catalog.cluster_queue_of(workload)
            && let Some(queue) = queues.get_mut(name)
        {
            queue.pending.add(&workload.total_charge());
        }
        if query.kind.is_none() && query.covers(&workload.meta.namespace) {
            other_workloads.push(Entry::for_other(workload, &board, query.most_holders));
        }
    }
    super::notices::note_deadlines(objects.iter_mut().chain(&mut other_workloads), cache);
    for entries in [&mut objects, &mut other_workloads] {
        entries.sort_by(|a, b| a.order().cmp(&b.order()));
    }
    queues.retain(|name, _| {
        query.name.is_none() || objects.iter().any(|entry| entry.cluster_queue == *name)
    });
    let cohorts = queues::cohorts(&queues, &board);
    let queues = queues.into_values().collect();
    StatusReport { queues, cohorts, objects, other_workloads, hidden: hidden(&cache.catalog) }
}

fn is_for_ray(workload: &Workload) -> bool {
    workload.meta.label(keys::CLAIM).is_some() || workload.meta.ray_controller().is_some()
}

//! Queues, Ray objects and other Workloads as they stand.

use std::collections::BTreeMap;

use serde::Serialize;

use super::board::Board;
use super::entry::Entry;
use super::queues::{self, Cohort, Queue};
use super::row::Row;
use super::state::State;
use crate::model::api::{Kind, Target, Workload, keys};
use crate::model::cache::Cache;
use crate::model::claim::Context;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub queues: Vec<Queue>,
    pub cohorts: Vec<Cohort>,
    pub objects: Vec<Entry>,
    /// Those that are not Ray's.
    pub other_workloads: Vec<Entry>,
}

/// What is asked about. What is `None` stands for all.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub namespace: Option<&'a str>,
    pub kind: Option<Kind>,
    pub name: Option<&'a str>,
    /// How many holders to name for each that waits.
    pub most_holders: usize,
}

impl Query<'_> {
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.is_none_or(|asked| asked == namespace)
    }

    /// A RayJob or RayService can be asked for by the name of its cluster too.
    fn selects(&self, Row { claim, target, .. }: &Row) -> bool {
        let is_named = |name: &str| self.name == Some(name);
        let is_it = self.kind.is_none_or(|kind| kind == target.kind)
            && (self.name.is_none() || is_named(&target.name));
        let is_its_cluster = self.kind == Some(Kind::RayCluster)
            && claim.clusters.iter().any(|cluster| is_named(&cluster.meta.name));
        self.covers(&claim.id.namespace) && (is_it || is_its_cluster)
    }
}

impl Entry {
    /// Those that wait come last, each queue's in the order of its line.
    pub fn order(&self) -> impl Ord {
        let line = (&self.cluster_queue, self.position.unwrap_or(u32::MAX));
        let line = (self.state == State::Waiting).then_some(line);
        (line, &self.namespace, &self.kind, &self.name, &self.clusters)
    }
}

/// `positions` are those that Kueue has given, by Workload.
pub fn status(
    cache: &Cache,
    context: &Context,
    query: Query,
    positions: &BTreeMap<Target, u32>,
) -> Status {
    let board = Board::of(cache, positions);
    let local_queues =
        cache.catalog.local_queues().filter(|(target, _)| query.covers(&target.namespace));
    let behind = local_queues.map(|(_, local)| &local.cluster_queue);
    let all =
        cache.cluster_queues().map(|queue| &queue.meta.name).filter(|_| query.namespace.is_none());
    let mut queues: BTreeMap<String, Queue> = BTreeMap::new();
    for name in behind.chain(all) {
        queues.entry(name.clone()).or_insert_with(|| Queue::of(name, &board));
    }

    let (mut objects, mut other_workloads) = (Vec::new(), Vec::new());
    for id in cache.claims() {
        let claim = cache.claim(&id);
        let Some(row) = Row::new(&claim, cache, context) else { continue };
        for set in &row.lines {
            if let Some(queue) = queues.get_mut(&set.cluster_queue) {
                queue.used.add(&set.used);
                queue.pending.add(&set.pending);
            }
        }
        if query.selects(&row) {
            objects.push(Entry::for_claim(row, &board, context, query.most_holders));
        }
    }
    let is_other =
        |w: &&Workload| w.meta.label(keys::CLAIM).is_none() && w.meta.ray_controller().is_none();
    for workload in cache.workloads().filter(is_other).filter(|w| w.is_active() && !w.is_finished())
    {
        let queue = cache.catalog.cluster_queue_of(workload).and_then(|name| queues.get_mut(name));
        if let Some(queue) = queue.filter(|_| workload.is_pending()) {
            queue.pending.add(&workload.total_charge());
        }
        if query.kind.is_none() && query.covers(&workload.meta.namespace) {
            other_workloads.push(Entry::for_other(workload, &board, query.most_holders));
        }
    }
    for entries in [&mut objects, &mut other_workloads] {
        entries.sort_by(|a, b| a.order().cmp(&b.order()));
    }
    queues.retain(|name, _| {
        query.name.is_none() || objects.iter().any(|entry| entry.cluster_queue == *name)
    });
    let cohorts = queues::cohorts(&queues, &board);
    Status { queues: queues.into_values().collect(), cohorts, objects, other_workloads }
}

//! Who holds each queue's quota, and who is in line for it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::decide::quota::Forest;
use crate::model::api::{ByFlavor, Kind, Target, Workload};
use crate::model::cache::Cache;

pub struct Board<'a> {
    pub cache: &'a Cache,
    pub forest: Forest<'a>,
    /// By ClusterQueue.
    holdings: BTreeMap<&'a str, Vec<Holding<'a>>>,
    places: BTreeMap<Target, Place>,
}

pub struct Holding<'a> {
    /// `None` for all that the caller may not see.
    pub workload: Option<&'a Workload>,
    pub amounts: ByFlavor,
}

#[derive(Clone, Copy)]
pub struct Place {
    /// From 1.
    pub position: u32,
    /// Otherwise some that the caller may not see could be ahead.
    pub is_exact: bool,
}

impl<'a> Board<'a> {
    /// `positions` are those that Kueue has given, by Workload.
    pub fn of(cache: &'a Cache, positions: &BTreeMap<Target, u32>) -> Self {
        let (mut forest, holdings) = (Forest::new(cache), holdings(cache));
        for (queue, all) in &holdings {
            all.iter().for_each(|holding| forest.charge(queue, &holding.amounts));
        }
        let mut places = places(cache);
        let given = positions.iter().map(|(workload, &position)| (workload, position));
        places
            .extend(given.map(|(key, position)| (key.clone(), Place { position, is_exact: true })));
        Self { cache, forest, holdings, places }
    }

    pub fn holdings(&self, queue: &str) -> &[Holding<'a>] {
        self.holdings.get(queue).map_or(&[], Vec::as_slice)
    }

    pub fn reserved(&self, queue: &str) -> ByFlavor {
        self.holdings(queue).iter().map(|holding| holding.amounts.clone()).sum()
    }

    pub fn place(&self, workload: &Workload) -> Option<Place> {
        self.places.get(&workload.target()).copied().filter(|_| workload.is_in_line())
    }
}

fn sees_all(cache: &Cache) -> bool {
    !cache.catalog.unread.contains(&Kind::Workload)
}

fn holdings(cache: &Cache) -> BTreeMap<&str, Vec<Holding<'_>>> {
    let mut all: BTreeMap<&str, Vec<Holding>> = BTreeMap::new();
    for workload in cache.workloads().filter(|workload| workload.uses_quota()) {
        let holding = Holding { workload: Some(workload), amounts: workload.charge_by_flavor() };
        all.entry(workload.cluster_queue().unwrap_or_default()).or_default().push(holding);
    }
    // A queue's status lags, so it stands in only for what cannot be seen.
    for queue in cache.cluster_queues().filter(|_| !sees_all(cache)) {
        let seen = all.entry(&queue.meta.name).or_default();
        let total = seen.iter().map(|holding| holding.amounts.clone()).sum();
        let amounts = queue.reported_reservation().beyond(&total);
        seen.extend((!amounts.is_empty()).then_some(Holding { workload: None, amounts }));
    }
    all
}

/// By priority and then age, as Kueue orders a queue.
fn places(cache: &Cache) -> BTreeMap<Target, Place> {
    let in_line = cache.workloads().filter(|workload| workload.is_in_line());
    let keyed = in_line.filter_map(|w| Some((cache.catalog.cluster_queue_of(w)?, w)));
    let sorted = keyed.sorted_by_key(|&(queue, workload)| (queue, workload.queue_order()));
    let mut places = BTreeMap::new();
    for (name, line) in &sorted.chunk_by(|(queue, _)| *queue) {
        let (queue, line) = (cache.cluster_queue(name), line.collect_vec());
        // Such a queue goes by each LocalQueue's past usage first.
        if queue.is_some_and(|queue| queue.shares_admission_fairly()) {
            continue;
        }
        let is_exact =
            sees_all(cache) || queue.is_some_and(|q| q.status["pendingWorkloads"] == line.len());
        let numbered = (1..).zip(line);
        places
            .extend(numbered.map(|(position, (_, w))| (w.target(), Place { position, is_exact })));
    }
    places
}

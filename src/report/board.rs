//! Who holds each queue's quota, and who is in line for it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::decide::quota::Forest;
use crate::model::api::{ByFlavor, Kind, Target, Workload};
use crate::model::cache::Cache;

pub struct Board<'a> {
    pub cache: &'a Cache,
    pub forest: Forest<'a>,
    /// The quota that is held in each ClusterQueue.
    holdings: BTreeMap<&'a str, Vec<HeldQuota<'a>>>,
    places: BTreeMap<Target, Place>,
}

pub struct HeldQuota<'a> {
    /// `None` stands for all the Workloads that the caller may not see.
    pub workload: Option<&'a Workload>,
    pub amounts: ByFlavor,
}

#[derive(Clone, Copy)]
pub struct Place {
    /// The first in line has position 1.
    pub position: u32,
    /// This is false if Workloads that the caller may not see could be ahead.
    pub is_exact: bool,
}

impl<'a> Board<'a> {
    /// `positions` are the places in line that Kueue has given, which override our own count.
    pub fn new(cache: &'a Cache, positions: &BTreeMap<Target, u32>) -> Self {
        let holdings = holdings(cache);
        let mut forest = Forest::new(cache);
        for (queue, all) in &holdings {
            for holding in all {
                forest.charge(queue, &holding.amounts);
            }
        }
        let mut places = places(cache);
        for (workload, &position) in positions {
            places.insert(workload.clone(), Place { position, is_exact: true });
        }
        Self { cache, forest, holdings, places }
    }

    pub fn holdings(&self, queue: &str) -> &[HeldQuota<'a>] {
        self.holdings.get(queue).map_or(&[], Vec::as_slice)
    }

    pub fn reserved(&self, queue: &str) -> ByFlavor {
        self.holdings(queue).iter().map(|holding| holding.amounts.clone()).sum()
    }

    /// An object's place is that of the first of its `workloads` in line.
    pub fn place(&self, workloads: &[&Workload]) -> Option<Place> {
        let in_line = workloads.iter().filter(|workload| workload.is_in_line());
        let places = in_line.filter_map(|workload| self.places.get(&workload.target()));
        places.min_by_key(|place| place.position).copied()
    }
}

pub fn sees_all(cache: &Cache) -> bool {
    !cache.catalog.unread.contains(&Kind::Workload)
}

fn holdings(cache: &Cache) -> BTreeMap<&str, Vec<HeldQuota<'_>>> {
    let mut all: BTreeMap<&str, Vec<HeldQuota>> = BTreeMap::new();
    for workload in cache.workloads().filter(|workload| workload.uses_quota()) {
        let holding = HeldQuota { workload: Some(workload), amounts: workload.charge_by_flavor() };
        all.entry(workload.cluster_queue().unwrap_or_default()).or_default().push(holding);
    }
    if sees_all(cache) {
        return all;
    }
    // A queue's status lags, so it stands in only for what cannot be seen.
    for queue in cache.cluster_queues() {
        let seen = all.entry(&queue.meta.name).or_default();
        let total = seen.iter().map(|holding| holding.amounts.clone()).sum();
        let amounts = queue.reported_reservation().beyond(&total);
        if !amounts.is_empty() {
            seen.push(HeldQuota { workload: None, amounts });
        }
    }
    all
}

/// Numbers the waiting Workloads by priority and then age, as Kueue orders a queue.
fn places(cache: &Cache) -> BTreeMap<Target, Place> {
    let in_line = cache.workloads().filter(|workload| workload.is_in_line());
    let keyed = in_line.filter_map(|workload| {
        let name = cache.catalog.cluster_queue_of(workload)?;
        // A hidden queue may share admission fairly, and then only each LocalQueue's own order is known.
        let is_hidden = cache.cluster_queue(name).is_none();
        let local = if is_hidden { Some(&workload.spec.queue_name) } else { None };
        Some(((name, local), workload))
    });
    let sorted = keyed.sorted_by_key(|&(line, workload)| (line, workload.queue_order()));
    let mut places = BTreeMap::new();
    for ((name, _), line) in &sorted.chunk_by(|(line, _)| *line) {
        let queue = cache.cluster_queue(name);
        let line = line.collect_vec();
        // With admission fair sharing, Kueue goes by each LocalQueue's past usage first.
        if queue.is_some_and(|queue| queue.shares_admission_fairly()) {
            continue;
        }
        let is_exact =
            sees_all(cache) || queue.is_some_and(|q| q.status["pendingWorkloads"] == line.len());
        for (position, (_, workload)) in (1..).zip(line) {
            places.insert(workload.target(), Place { position, is_exact });
        }
    }
    places
}

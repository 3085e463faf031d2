//! The waiting Workloads of a queue that Kueue would admit, if it had the quota.

use crate::decide::quota::Tree;
use crate::model::api::{ClusterQueue, PodSet, Quantity, Resources, StopPolicy, Workload};
use crate::model::catalog::Catalog;

#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub workload: &'a Workload,
    pub queue: &'a ClusterQueue,
    /// It would have to borrow, even if its queue had no optional workers.
    pub borrows: bool,
    /// It needs more than its queue could take, even if the cohort had no optional workers.
    pub is_too_large: bool,
}

impl<'a> Contender<'a> {
    /// Kueue gives a cohort's quota out in the order of this key. Those that borrow come last.
    pub fn place(&self) -> impl Ord + use<'a> {
        (self.borrows, self.workload.queue_order())
    }
}

pub fn contenders<'a>(
    pending: &[&'a Workload],
    queue: &'a ClusterQueue,
    without_optional: &Tree,
    catalog: &Catalog,
) -> Vec<Contender<'a>> {
    let mut alone = Tree::alone(queue);
    alone.charge(&queue.meta.name, &without_optional.used(&queue.meta.name));
    let own = most_free(&alone, queue);
    let most = most_free(without_optional, queue);
    let contender = |workload| {
        let least = least_asked(workload);
        let exceeds = |free: &Resources| free.iter().any(|(name, amount)| least.get(name) > amount);
        Contender { workload, queue, borrows: exceeds(&own), is_too_large: exceeds(&most) }
    };
    tried(pending, queue, catalog).into_iter().map(contender).collect()
}

/// The Workloads for which Kueue looks for quota.
fn tried<'a>(
    pending: &[&'a Workload],
    queue: &ClusterQueue,
    catalog: &Catalog,
) -> Vec<&'a Workload> {
    if queue.spec.stop_policy != StopPolicy::None {
        return Vec::new();
    }
    let allowed = pending.iter().copied().filter(|workload| {
        catalog.local_stop_policy(workload) == StopPolicy::None
            && queue.selects(&catalog.namespace_labels(&workload.meta.namespace))
    });
    let mut tried: Vec<&Workload> = if !queue.is_strict_fifo() {
        // Kueue may not try a Workload that is like one it has refused. The refused Workload
        // stands for both.
        allowed.filter(|workload| workload.refusal().is_some()).collect()
    } else if queue.shares_admission_fairly() {
        // The order of this queue depends on past usage, which only Kueue knows.
        Vec::new()
    } else {
        Vec::from_iter(allowed.min_by_key(|workload| workload.queue_order()))
    };
    tried.retain(|workload| !workload.is_refused_for_more_than_quota());
    tried
}

/// What the queue could still take of each resource, in all its flavors together.
fn most_free(tree: &Tree, queue: &ClusterQueue) -> Resources {
    let mut total = Resources::default();
    for (flavor, resource, _) in queue.nominal().iter() {
        let free = tree.room(&queue.meta.name, flavor, resource).free.max(Quantity::ZERO);
        total.add(&Resources::from_iter([(resource, free)]));
    }
    total
}

/// What the Workload needs at its smallest.
fn least_asked(workload: &Workload) -> Resources {
    let least_of_set = |set: &PodSet| {
        let pods = set.min_count.unwrap_or(set.count);
        match workload.status.pod_requests.iter().find(|request| request.name == set.name) {
            Some(by_kueue) => by_kueue.resources.times(pods),
            None => set.template.spec.requests().times(pods),
        }
    };
    workload.spec.pod_sets.iter().map(least_of_set).sum()
}

//! One tree of queues: the Workloads that wait there, and the optional bursts in their way.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::rivals;
use crate::decide::quota::{Fit, Tree};
use crate::model::api::{
    ByFlavor, ClusterQueue, PodSet, Quantity, Resources, StopPolicy, Workload,
};
use crate::model::cache::Cache;

pub struct Pool<'a> {
    cache: &'a Cache,
    /// The tree with all that Kueue charges to its queues.
    pub charged: Tree<'a>,
    /// The same tree without the Workloads that are being evicted or deleted.
    staying: Tree<'a>,
    /// The optional bursts in `staying`, in the order in which they give way.
    optional: Vec<OptionalBurst<'a>>,
    /// The waiting Workloads that are not optional bursts, by ClusterQueue.
    pending: BTreeMap<&'a str, Vec<&'a Workload>>,
}

struct OptionalBurst<'a> {
    burst: &'a Workload,
    queue: &'a ClusterQueue,
    charge: ByFlavor,
}

#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub workload: &'a Workload,
    pub queue: &'a ClusterQueue,
}

impl<'a> Pool<'a> {
    pub fn all(trees: impl Iterator<Item = &'a Tree<'a>>, cache: &'a Cache) -> Vec<Self> {
        let catalog = &*cache.catalog;
        let mut pools = Vec::new();
        let mut homes: BTreeMap<&str, (usize, &ClusterQueue)> = BTreeMap::new();
        for tree in trees {
            homes.extend(
                tree.queues().map(|queue| (queue.meta.name.as_str(), (pools.len(), queue))),
            );
            pools.push(Self {
                cache,
                charged: tree.clone(),
                staying: tree.clone(),
                optional: Vec::new(),
                pending: BTreeMap::new(),
            });
        }
        for workload in cache.workloads() {
            let home = catalog.cluster_queue_of(workload).and_then(|name| homes.get(name));
            if let Some(&(index, queue)) = home
                && let Some(pool) = pools.get_mut(index)
            {
                pool.add(workload, queue);
            }
        }
        for pool in &mut pools {
            // The smallest first, so that a small shortfall costs few workers.
            pool.optional.sort_by_key(|OptionalBurst { burst, .. }| {
                let pods: u32 = burst.spec.pod_sets.iter().map(|set| burst.held(set)).sum();
                (burst.priority(), pods, Reverse(burst.reserved_at()))
            });
        }
        pools
    }

    fn add(&mut self, workload: &'a Workload, queue: &'a ClusterQueue) {
        let name = queue.meta.name.as_str();
        if workload.is_in_line() && !workload.is_optional() {
            self.pending.entry(name).or_default().push(workload);
        } else if workload.uses_quota() {
            let charge = workload.charge_by_flavor();
            self.charged.charge(name, &charge);
            if !workload.is_revoked() {
                self.staying.charge(name, &charge);
                if workload.is_optional() {
                    self.optional.push(OptionalBurst { burst: workload, queue, charge });
                }
            }
        }
    }

    /// The waiting Workloads that lack only quota, and might fit without the optional bursts.
    pub fn line(&self) -> Vec<Contender<'a>> {
        let mut without_optional = self.staying.clone();
        for holder in &self.optional {
            without_optional.give_back(&holder.queue.meta.name, &holder.charge);
        }
        let mut line = Vec::new();
        for queue in self.charged.queues() {
            let most = most_free(&without_optional, queue);
            for workload in self.tried_in(queue) {
                if !exceeds(workload, &most) {
                    line.push(Contender { workload, queue });
                }
            }
        }
        line.sort_by_key(|waiting| waiting.workload.queue_order());
        line
    }

    /// The Workloads for which Kueue looks for quota in this queue.
    fn tried_in(&self, queue: &ClusterQueue) -> Vec<&'a Workload> {
        if queue.spec.stop_policy != StopPolicy::None {
            return Vec::new();
        }
        let pending = self.pending.get(queue.meta.name.as_str()).into_iter().flatten().copied();
        let allowed = pending.filter(|workload| self.may_be_admitted(workload, queue));
        let mut tried: Vec<&Workload> = if !queue.is_strict_fifo() {
            // Kueue may not try a Workload that is like one it has refused. The refused
            // Workload stands for both.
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

    fn may_be_admitted(&self, workload: &Workload, queue: &ClusterQueue) -> bool {
        self.cache.catalog.local_stop_policy(workload) == StopPolicy::None
            && queue.selects(&self.cache.catalog.namespace_labels(&workload.meta.namespace))
    }

    pub fn fits_now(&self, Contender { workload, queue }: Contender) -> bool {
        self.fits(&workload.at_min_counts(), queue, &self.charged)
    }

    fn fits(&self, workload: &Workload, queue: &ClusterQueue, tree: &Tree) -> bool {
        matches!(Fit::for_workload(workload, queue, tree, &self.cache.catalog), Fit::Now(_))
    }

    /// The optional bursts that must go for the contender to fit, besides what is already leaving.
    /// `None` if evicting all that may be evicted would not be enough.
    pub fn victims(&self, Contender { workload, queue }: Contender) -> Option<Vec<&'a Workload>> {
        let may_have_part = workload.spec.pod_sets.iter().any(|set| set.min_count.is_some());
        match self.victims_for(workload, queue) {
            None if may_have_part => self.victims_for(&workload.at_min_counts(), queue),
            victims => victims,
        }
    }

    /// For each queue, the Workload that Kueue tries in every cycle and may keep quota for.
    pub fn rivals(&self, now: Timestamp) -> Vec<Contender<'a>> {
        let mut all = Vec::new();
        for queue in self.charged.queues().filter(|queue| rivals::keeps_quota(queue)) {
            let mut tried = self.tried_in(queue);
            tried
                .retain(|workload| rivals::is_tried_all_the_time(workload, queue, self.cache, now));
            if let Some(workload) = tried.into_iter().min_by_key(|workload| workload.queue_order())
            {
                all.push(Contender { workload, queue });
            }
        }
        all
    }

    /// Whether Kueue would keep what the victims free for a rival that cannot use it.
    pub fn is_in_vain(
        &self,
        contender: Contender,
        victims: &[&Workload],
        rivals: &[Contender],
    ) -> bool {
        let mut tree = self.staying.clone();
        for OptionalBurst { burst, queue, charge } in &self.optional {
            if victims.iter().any(|victim| victim.meta.uid == burst.meta.uid) {
                tree.give_back(&queue.meta.name, charge);
            }
        }
        for &rival in rivals {
            let Contender { workload, queue } = rival;
            if queue.meta.name != contender.queue.meta.name && !self.fits(workload, queue, &tree) {
                let kept = rivals::kept(rival, contender, &tree, &self.cache.catalog);
                tree.charge(&queue.meta.name, &kept);
            }
        }
        !self.fits(&contender.workload.at_min_counts(), contender.queue, &tree)
    }

    fn victims_for(&self, workload: &Workload, queue: &ClusterQueue) -> Option<Vec<&'a Workload>> {
        let mut tree = self.staying.clone();
        if self.fits(workload, queue, &tree) {
            return Some(Vec::new());
        }
        // Where Kueue preempts by age, a burst may wait with a priority that is lowered by 1, so
        // that the burst does not preempt by age. Compare by the priority before that.
        let may_be_lowered = workload.is_burst() && queue.spec.preemption.goes_by_age();
        let priority = workload.priority().saturating_add(may_be_lowered.into());
        let mut taken = Vec::new();
        for holder in &self.optional {
            let is_own_queue = holder.queue.meta.name == queue.meta.name;
            if holder.burst.priority() <= priority && (is_own_queue || borrows(holder, &tree)) {
                tree.give_back(&holder.queue.meta.name, &holder.charge);
                taken.push(holder);
            }
        }
        if !self.fits(workload, queue, &tree) {
            return None;
        }
        // Spare as many as possible, beginning with those that give way last.
        let mut victims = Vec::new();
        for OptionalBurst { burst, queue: home, charge } in taken.into_iter().rev() {
            tree.charge(&home.meta.name, charge);
            if !self.fits(workload, queue, &tree) {
                tree.give_back(&home.meta.name, charge);
                victims.push(*burst);
            }
        }
        Some(victims)
    }
}

/// Whether the burst holds a resource that its queue borrows. Only such a burst gives way to
/// another queue.
fn borrows(OptionalBurst { queue, charge, .. }: &OptionalBurst, tree: &Tree) -> bool {
    let borrowed = tree.used(&queue.meta.name).beyond(&queue.nominal());
    charge.iter().any(|(flavor, resource, _)| borrowed.get(flavor, resource) > Quantity::ZERO)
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

/// Whether the Workload at its smallest needs more than `free`. This quickly rules out most of a
/// long queue.
fn exceeds(workload: &Workload, free: &Resources) -> bool {
    let least_of_set = |set: &PodSet| {
        let pods = set.min_count.unwrap_or(set.count);
        match workload.status.pod_requests.iter().find(|request| request.name == set.name) {
            Some(by_kueue) => by_kueue.resources.times(pods),
            None => set.template.spec.requests().times(pods),
        }
    };
    let least: Resources = workload.spec.pod_sets.iter().map(least_of_set).sum();
    free.iter().any(|(resource, amount)| least.get(resource) > amount)
}

//! One tree of queues: the Workloads that wait there, and the optional bursts in their way.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::line::{self, Contender};
use super::rivals::Rivals;
use crate::decide::quota::{Fit, Tree};
use crate::model::api::{ByFlavor, ClusterQueue, Quantity, Workload};
use crate::model::cache::Cache;
use crate::model::catalog::Catalog;

pub struct Pool<'a> {
    catalog: &'a Catalog,
    /// The tree with all that Kueue charges to its queues.
    pub charged: Tree<'a>,
    /// The same tree without the Workloads that are being evicted or deleted.
    pub staying: Tree<'a>,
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

/// Why evicting all that may be evicted would not help a contender.
#[derive(Clone, Copy)]
pub enum Obstacle {
    TooLittle,
    /// Kueue would keep the quota for a rival.
    Rival,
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
                catalog,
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

    /// The waiting Workloads that lack only quota, in the order in which Kueue would give it to them.
    pub fn line(&self) -> Vec<Contender<'a>> {
        let mut without_optional = self.staying.clone();
        for holder in &self.optional {
            without_optional.give_back(&holder.queue.meta.name, &holder.charge);
        }
        let mut line = Vec::new();
        for queue in self.charged.queues() {
            let pending = self.pending.get(queue.meta.name.as_str()).map_or(&[][..], Vec::as_slice);
            line.extend(line::contenders(pending, queue, &without_optional, self.catalog));
        }
        line.sort_by_key(Contender::place);
        line
    }

    pub fn fits_now(&self, Contender { workload, queue, .. }: Contender) -> bool {
        self.fits(&workload.at_min_counts(), queue, &self.charged)
    }

    fn fits(&self, workload: &Workload, queue: &ClusterQueue, tree: &Tree) -> bool {
        matches!(Fit::for_workload(workload, queue, tree, self.catalog), Fit::Now(_))
    }

    /// The optional bursts that must go for the contender to fit, besides what is already leaving.
    pub fn victims(
        &self,
        contender: Contender,
        rivals: &Rivals,
    ) -> Result<Vec<&'a Workload>, Obstacle> {
        let workload = contender.workload;
        let may_have_part = workload.spec.pod_sets.iter().any(|set| set.min_count.is_some());
        match self.victims_for(contender, rivals) {
            Err(_) if may_have_part => self.victims_for(
                Contender { workload: &workload.at_min_counts(), ..contender },
                rivals,
            ),
            victims => victims,
        }
    }

    fn victims_for(
        &self,
        contender: Contender,
        rivals: &Rivals,
    ) -> Result<Vec<&'a Workload>, Obstacle> {
        let Contender { workload, queue, .. } = contender;
        let mut tree = self.staying.clone();
        if self.fits(workload, queue, &tree) {
            return Ok(Vec::new());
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
            return Err(Obstacle::TooLittle);
        }
        rivals.charge_those_before(contender, &mut tree);
        if !self.fits(workload, queue, &tree) {
            return Err(Obstacle::Rival);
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
        Ok(victims)
    }
}

/// Whether the burst holds a resource that its queue borrows. Only such a burst gives way to
/// another queue.
fn borrows(OptionalBurst { queue, charge, .. }: &OptionalBurst, tree: &Tree) -> bool {
    let borrowed = tree.used(&queue.meta.name).beyond(&queue.nominal());
    charge.iter().any(|(flavor, resource, _)| borrowed.get(flavor, resource) > Quantity::ZERO)
}

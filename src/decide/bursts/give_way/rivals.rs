//! The free quota that Kueue keeps from a contender, for a waiting Workload of another queue.
//!
//! In each cycle, Kueue tries the first Workload of every queue. If one asks for no more than its
//! queue's nominal quota and does not fit, those that come later in the cycle cannot have what it
//! asks for. Kueue sets most Workloads aside after a refusal. A rival is one that it tries again in
//! every cycle.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::line::Contender;
use crate::decide::quota::{Fit, Tree};
use crate::model::api::{ByFlavor, ClusterQueue};
use crate::model::cache::Cache;
use crate::model::catalog::Catalog;

pub struct Rivals<'a> {
    /// By ClusterQueue, its rival and what Kueue keeps for that.
    kept: BTreeMap<&'a str, (Contender<'a>, ByFlavor)>,
    /// Under fair sharing and in nested cohorts, more than priority and age orders the borrowers.
    are_borrowers_in_order: bool,
}

impl<'a> Rivals<'a> {
    pub fn find(line: &[Contender<'a>], tree: &Tree, cache: &Cache, now: Timestamp) -> Self {
        let mut kept = BTreeMap::new();
        for &waiting in line {
            let name = waiting.queue.meta.name.as_str();
            if is_rival(waiting, cache, now) && !kept.contains_key(name) {
                kept.insert(name, (waiting, kept_for(waiting, &tree.used(name), &cache.catalog)));
            }
        }
        let is_nested = tree.cohorts().nth(1).is_some();
        Self { kept, are_borrowers_in_order: !is_nested && !cache.catalog.kueue.shares_fairly }
    }

    /// Whether one of them can stop being a rival with no change that we would see.
    pub fn may_go_quiet(&self) -> bool {
        self.kept.values().any(|(rival, _)| !rival.queue.is_strict_fifo())
    }

    /// Charges what Kueue has kept for others by the time that it comes to the contender.
    pub fn charge_those_before(&self, contender: Contender, tree: &mut Tree) {
        for (queue, (rival, kept)) in &self.kept {
            let is_before = rival.place() < contender.place()
                && (!rival.borrows || self.are_borrowers_in_order);
            if is_before && *queue != contender.queue.meta.name {
                tree.charge(queue, kept);
            }
        }
    }
}

fn is_rival(Contender { workload, queue, .. }: Contender, cache: &Cache, now: Timestamp) -> bool {
    // Kueue keeps nothing for a queue that can take back all that it lends.
    if queue.spec.preemption.reclaim_within_cohort == "Any" {
        return false;
    }
    // With several flavors, Kueue can try one mix after another without end, and reword its
    // refusal each time.
    let has_several_flavors = queue.spec.flavor_names().count() > 1;
    queue.is_strict_fifo() || (has_several_flavors && cache.keeps_changing(workload, now))
}

/// `used` is what the rival's queue uses already.
fn kept_for(rival: Contender, used: &ByFlavor, catalog: &Catalog) -> ByFlavor {
    let Contender { workload, queue, .. } = rival;
    let charge_beside = |used: &ByFlavor| {
        let mut alone = Tree::alone(queue);
        alone.charge(&queue.meta.name, used);
        match Fit::for_workload(workload, queue, &alone, catalog) {
            Fit::Now(charge) => Some(charge),
            _ => None,
        }
    };
    let charge = charge_beside(used).or_else(|| charge_beside(&ByFlavor::default()));
    within_borrowing_limit(&charge.unwrap_or_default(), queue, used)
}

fn within_borrowing_limit(charge: &ByFlavor, queue: &ClusterQueue, used: &ByFlavor) -> ByFlavor {
    charge.positive(|flavor, resource, amount| {
        let mut groups = queue.spec.resource_groups.iter();
        if let Some(quota) = groups.find_map(|group| group.quota(flavor, resource))
            && let Some(limit) = quota.borrowing_limit
        {
            return amount.min(quota.nominal_quota + limit - used.get(flavor, resource));
        }
        amount
    })
}

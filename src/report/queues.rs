//! The figures of queues and cohorts.

use std::collections::BTreeMap;

use serde::Serialize;

use super::board::Board;
use crate::model::api::{ByFlavor, Quantity, Resources};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cohort: String,
    /// `None` if the ClusterQueue cannot be read.
    pub quota: Option<Resources>,
    /// By all Workloads, Ray's or not.
    pub reserved: Resources,
    /// By Ray pods.
    pub used: Resources,
    pub pending: Resources,
    pub by_flavor: Figures,
}

/// With all the queues and cohorts that are under it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cohort {
    pub name: String,
    pub by_flavor: Figures,
}

#[derive(Default, Serialize)]
pub struct Figures {
    pub quota: ByFlavor,
    pub reserved: ByFlavor,
    pub borrowed: ByFlavor,
    /// What a queue could take now, borrowing included. For a cohort, its quota that is not reserved.
    pub free: ByFlavor,
}

impl Queue {
    /// Nothing is used or pending yet.
    pub(super) fn of(name: &str, board: &Board) -> Self {
        let reserved = board.reserved(name);
        let mut queue =
            Self { name: name.to_owned(), reserved: reserved.total(), ..Self::default() };
        queue.by_flavor.reserved = reserved.clone();
        let Some(stored) = board.cache.cluster_queue(name) else { return queue };
        let (quota, tree) = (stored.nominal(), board.forest.tree(name));
        let free = |flavor: &str, resource: &str, _| {
            tree.map_or(Quantity::ZERO, |tree| tree.room(name, flavor, resource).free)
        };
        queue.cohort.clone_from(&stored.spec.cohort_name);
        queue.quota = Some(quota.total());
        // Without a cohort, what is beyond the quota is left from before the quota was lowered.
        let borrowed =
            if queue.cohort.is_empty() { ByFlavor::default() } else { reserved.beyond(&quota) };
        queue.by_flavor = Figures { free: quota.positive(free), borrowed, quota, reserved };
        queue
    }
}

/// All in the trees of these queues.
pub(super) fn cohorts(queues: &BTreeMap<String, Queue>, board: &Board) -> Vec<Cohort> {
    let trees = board.forest.trees().iter();
    let shown =
        trees.filter(|tree| tree.queues().any(|queue| queues.contains_key(&queue.meta.name)));
    let cohort = |(name, quota, reserved): (&str, ByFlavor, ByFlavor)| {
        let (borrowed, free) = (reserved.beyond(&quota), quota.beyond(&reserved));
        Cohort { name: name.to_owned(), by_flavor: Figures { quota, reserved, borrowed, free } }
    };
    shown.flat_map(|tree| tree.cohorts()).map(cohort).collect()
}

//! The figures of queues and cohorts.

use std::collections::BTreeMap;

use serde::Serialize;

use super::board::{Board, sees_all};
use crate::model::api::{ByFlavor, Kind, Quantity, Resources};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueReport {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cohort: String,
    /// `None` if the ClusterQueue cannot be read.
    pub quota: Option<Resources>,
    /// What all Workloads have reserved, Ray's or not.
    pub reserved: Resources,
    /// What Ray's pods use.
    pub used: Resources,
    pub pending: Resources,
    /// What is reserved for Ray's pods that have no node.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub unscheduled: Resources,
    pub by_flavor: Figures,
    /// `reserved` leaves out the namespaces that the caller may not read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reserved_is_minimum: bool,
    /// So do `used`, `pending` and `unscheduled`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub usage_is_minimum: bool,
}

/// A cohort's figures include all the queues and cohorts under it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CohortReport {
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

impl QueueReport {
    /// Leaves `used`, `pending` and `unscheduled` empty, for the caller to add to.
    pub(super) fn new(name: &str, board: &Board) -> Self {
        let reserved = board.reserved(name);
        let mut queue =
            Self { name: name.to_owned(), reserved: reserved.total(), ..Self::default() };
        queue.by_flavor.reserved = reserved.clone();
        let unread = &board.cache.catalog.unread;
        queue.usage_is_minimum = !sees_all(board.cache) || unread.contains(&Kind::Pod);
        let Some(stored) = board.cache.cluster_queue(name) else {
            queue.reserved_is_minimum = !sees_all(board.cache);
            return queue;
        };
        let quota = stored.nominal();
        let tree = board.forest.tree(name);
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

/// All the cohorts that are in one tree with any of these queues.
pub(super) fn cohorts(queues: &BTreeMap<String, QueueReport>, board: &Board) -> Vec<CohortReport> {
    let trees = board.forest.trees().iter();
    let shown =
        trees.filter(|tree| tree.queues().any(|queue| queues.contains_key(&queue.meta.name)));
    let mut cohorts = Vec::new();
    for (name, quota, reserved) in shown.flat_map(|tree| tree.cohorts()) {
        let borrowed = reserved.beyond(&quota);
        let free = quota.beyond(&reserved);
        let by_flavor = Figures { quota, reserved, borrowed, free };
        cohorts.push(CohortReport { name: name.to_owned(), by_flavor });
    }
    cohorts
}

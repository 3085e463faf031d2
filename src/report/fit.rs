//! What would become of Workloads that are submitted to empty queues.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::decide::quota::{Fit, Forest, Misfit, Tree, has_topology};
use crate::decide::why::Why;
use crate::model::api::{ByFlavor, ClusterQueue, StopPolicy, Workload};
use crate::model::cache::Cache;
use crate::model::catalog::Catalog;

pub const COHORT_CYCLE: &str = "the parents of its cohort form a cycle";

/// Returns a verdict for each Workload. They are taken by priority and then in the order given, and
/// none is preempted.
pub fn verdicts(cache: &Cache, workloads: &[&Workload]) -> Vec<Option<String>> {
    let mut order: Vec<(usize, &Workload)> = workloads.iter().copied().enumerate().collect();
    order.sort_by_key(|(_, workload)| Reverse(workload.priority()));
    let mut queues = Queues { cache, forest: Forest::new(cache), blocked: BTreeSet::new() };
    let has_queues = cache.cluster_queues().next().is_some();
    let mut verdicts = vec![None; workloads.len()];
    for (index, workload) in order {
        let queue =
            cache.catalog.cluster_queue_of(workload).and_then(|name| cache.cluster_queue(name));
        let asked = &workload.spec.queue_name;
        verdicts[index] = match queue {
            Some(queue) => Some(queues.submit(workload, queue)),
            None if has_queues && !asked.is_empty() => Some(format!(
                "unknown: LocalQueue {asked} or its ClusterQueue is not among the inputs"
            )),
            None => None,
        };
    }
    verdicts
}

struct Queues<'a> {
    cache: &'a Cache,
    forest: Forest<'a>,
    /// The StrictFIFO queues in which something waits.
    blocked: BTreeSet<&'a str>,
}

impl<'a> Queues<'a> {
    fn submit(&mut self, workload: &Workload, queue: &'a ClusterQueue) -> String {
        let name = queue.meta.name.as_str();
        let catalog = &self.cache.catalog;
        let Some(tree) = self.forest.tree(name) else { return format!("unknown: {COHORT_CYCLE}") };
        let cohort = &queue.spec.cohort_name;
        let doubt = if cohort.is_empty() || tree.queues().count() > 1 {
            String::new()
        } else {
            format!(", unless cohort {cohort} has queues that are not among the inputs")
        };
        let verdict = match Fit::for_workload(workload, queue, tree, catalog) {
            Fit::Never(misfit @ Misfit::NoQuota { .. }) if catalog.quota_rules.is_none() => {
                format!("can never fit: {misfit}, unless Kueue's Configuration leaves that out")
            }
            Fit::Never(misfit @ Misfit::Short(_)) => format!("can never fit: {misfit}{doubt}"),
            Fit::Never(misfit) => format!("can never fit: {misfit}"),
            _ if self.blocked.contains(name) => {
                format!("waits: {}", Why::BlockedInStrictFifo)
            }
            Fit::Unknown(why) => format!("unknown: {why}"),
            Fit::Later(short) => {
                let may_reclaim = queue.reclaims_what_it_lends()
                    && is_within_own_quota(workload, queue, &tree.used(name), catalog);
                let unless =
                    if may_reclaim { ", unless it reclaims that from borrowers" } else { &doubt };
                format!("waits: {}{unless}", Misfit::Short(short))
            }
            Fit::Now(taken) => {
                let unused = queue.nominal().beyond(&tree.used(name));
                let how = if taken.beyond(&unused).is_empty() { "" } else { " by borrowing" };
                let provisos = provisos(workload, queue, &taken, catalog);
                self.forest.charge(name, &taken);
                return format!("fits in ClusterQueue {name}{how}{provisos}");
            }
        };
        if queue.is_strict_fifo() {
            self.blocked.insert(name);
        }
        verdict
    }
}

/// What must hold besides the quota, as far as the inputs leave that open.
fn provisos(
    workload: &Workload,
    queue: &ClusterQueue,
    taken: &ByFlavor,
    catalog: &Catalog,
) -> String {
    let namespace = &workload.meta.namespace;
    let is_stopped = queue.spec.stop_policy != StopPolicy::None
        || catalog.local_stop_policy(workload) != StopPolicy::None;
    let unread =
        taken.flavors().map(|(flavor, _)| flavor).find(|flavor| catalog.flavor(flavor).is_err());
    let mut provisos = Vec::new();
    if is_stopped {
        provisos.push("once its queue is no longer stopped".to_owned());
    }
    if !queue.selects(&catalog.namespace_labels(namespace)) {
        provisos.push(format!("if that queue has a namespaceSelector that selects {namespace}"));
    }
    if let Some(flavor) = unread {
        provisos.push(format!(
            "if ResourceFlavor {flavor}, which is not among the inputs, suits its pods"
        ));
    }
    if has_topology(workload, queue, catalog) {
        provisos.push("if Kueue finds nodes for its topology".to_owned());
    }
    provisos.iter().flat_map(|proviso| [", ", proviso]).collect()
}

/// Whether the Workload would fit beside `used` without borrowing, if the queue had lent nothing.
pub fn is_within_own_quota(
    workload: &Workload,
    queue: &ClusterQueue,
    used: &ByFlavor,
    catalog: &Catalog,
) -> bool {
    let mut alone = Tree::alone(queue);
    alone.charge(&queue.meta.name, used);
    matches!(Fit::for_workload(workload, queue, &alone, catalog), Fit::Now(_))
}

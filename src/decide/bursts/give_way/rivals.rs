//! The free quota that Kueue keeps from a contender, for a waiting Workload of another queue.
//!
//! In each cycle, Kueue tries the first Workload of every queue. If one is within its queue's
//! nominal quota and does not fit, those that come later in the cycle cannot have what it asks for.

use jiff::{SignedDuration, Timestamp};

use super::pool::Contender;
use crate::decide::quota::{Fit, Tree};
use crate::model::api::{ByFlavor, ClusterQueue, Workload};
use crate::model::cache::Cache;
use crate::model::catalog::Catalog;

/// When Kueue goes round the flavors, it rewords its refusal several times a second.
const JUST_NOW: SignedDuration = SignedDuration::from_secs(2);

/// Kueue keeps nothing for a queue that can take back all that it lends.
pub fn keeps_quota(queue: &ClusterQueue) -> bool {
    let has_flavors_to_go_round = queue.spec.flavor_names().count() > 1;
    queue.spec.preemption.reclaim_within_cohort != "Any"
        && (queue.is_strict_fifo() || has_flavors_to_go_round)
}

/// Any other Workload is set aside after a refusal, and keeps nothing from the next cycle.
pub fn is_tried_all_the_time(
    rival: &Workload,
    queue: &ClusterQueue,
    cache: &Cache,
    now: Timestamp,
) -> bool {
    let is_refused_again =
        cache.changed_at(rival).is_some_and(|time| now.duration_since(time) < JUST_NOW);
    queue.is_strict_fifo() || (rival.spec.pod_sets.len() > 1 && is_refused_again)
}

/// What Kueue keeps for a rival that does not fit, by the time that it comes to the contender.
pub fn kept(rival: Contender, contender: Contender, tree: &Tree, catalog: &Catalog) -> ByFlavor {
    let without_borrowing =
        |waiting: Contender| own_quota_for(waiting, &tree.used(&waiting.queue.meta.name), catalog);
    // Those that need not borrow come first.
    let place = |waiting| (without_borrowing(waiting).is_none(), waiting.workload.queue_order());
    if place(contender) < place(rival) {
        return ByFlavor::default();
    }
    without_borrowing(rival)
        .or_else(|| own_quota_for(rival, &ByFlavor::default(), catalog))
        .unwrap_or_default()
}

/// What the Workload would be charged, if it fits its queue's nominal quota beside `used`.
fn own_quota_for(
    Contender { workload, queue }: Contender,
    used: &ByFlavor,
    catalog: &Catalog,
) -> Option<ByFlavor> {
    let mut alone = Tree::alone(queue);
    alone.charge(&queue.meta.name, used);
    match Fit::for_workload(workload, queue, &alone, catalog) {
        Fit::Now(charge) => Some(charge),
        _ => None,
    }
}

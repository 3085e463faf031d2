//! Who has the quota that a waiting Workload lacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::case::Case;
use crate::model::api::{ByFlavor, Quantity, Resources, Workload};
use crate::report::board::HeldQuota;

/// One object's Workloads of one priority.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// `namespace` and `object` are empty for the holder that stands for all hidden Workloads.
    pub namespace: String,
    pub object: String,
    pub cluster_queue: String,
    pub priority: i32,
    pub reserved: Resources,
    /// The holder's share of the flavors and resources that are short.
    pub holds: ByFlavor,
    /// How much of the shortfall the holder's leaving alone would make up.
    pub frees: ByFlavor,
    /// The holder's queue is above its nominal quota in a resource that is short.
    pub borrowing: bool,
    pub leaving: bool,
}

impl Case<'_> {
    pub(super) fn holders(&self, short: &ByFlavor) -> Vec<Holder> {
        let short_part =
            |held: &ByFlavor| short.positive(|flavor, resource, _| held.get(flavor, resource));
        let mut all = Vec::new();
        for queue in self.tree.queues() {
            let name = queue.meta.name.as_str();
            let gain = self.gain(short, |other| other != name);
            let borrowed = self.tree.used(name).beyond(&queue.nominal());
            for mut holder in holders(self.board.holdings(name), name, short_part) {
                let shared_with = |other: &ByFlavor| {
                    holder
                        .holds
                        .positive(|flavor, resource, held| held.min(other.get(flavor, resource)))
                };
                let is_borrowing =
                    !queue.spec.cohort_name.is_empty() && !shared_with(&borrowed).is_empty();
                holder.frees = shared_with(&gain);
                holder.borrowing = is_borrowing;
                if !holder.frees.is_empty() {
                    all.push(holder);
                }
            }
        }
        // Workers wait beside their own cluster, which is not going to leave for them.
        if self.workload.is_burst() {
            let own = self.workload.object_name();
            all.retain(|holder| {
                holder.namespace != self.workload.meta.namespace || holder.object != own
            });
        }
        let sizes = |amounts: &ByFlavor| -> Vec<Quantity> {
            let total = amounts.total();
            short.total().names_by_interest().map(|resource| total.get(resource)).collect()
        };
        all.sort_by_cached_key(|holder| Reverse((sizes(&holder.frees), sizes(&holder.holds))));
        all
    }
}

/// The holders in one queue that hold some of what `relevant` picks.
fn holders(
    holdings: &[HeldQuota],
    queue: &str,
    relevant: impl Fn(&ByFlavor) -> ByFlavor,
) -> Vec<Holder> {
    let mut groups: BTreeMap<_, Vec<&HeldQuota>> = BTreeMap::new();
    for holding in holdings {
        let identity =
            holding.workload.map(|w| (w.meta.namespace.clone(), w.object_name(), w.priority()));
        groups.entry(identity).or_default().push(holding);
    }
    let mut holders = Vec::new();
    for (identity, group) in groups {
        let (namespace, object, priority) = identity.unwrap_or_default();
        let amounts: ByFlavor = group.iter().map(|holding| holding.amounts.clone()).sum();
        let holds = relevant(&amounts);
        if holds.is_empty() {
            continue;
        }
        holders.push(Holder {
            namespace,
            object,
            cluster_queue: queue.to_owned(),
            priority,
            reserved: amounts.total(),
            holds,
            frees: ByFlavor::default(),
            borrowing: false,
            leaving: group.iter().all(|holding| holding.workload.is_some_and(Workload::is_revoked)),
        });
    }
    holders
}

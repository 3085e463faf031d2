//! A waiting Workload in its queue, and what the quotas say about it.

use crate::decide::quota::{Fit, Tree};
use crate::model::api::{ByFlavor, ClusterQueue, Kind, Ray, Target, Workload, keys};
use crate::report::board::{Board, HeldQuota};

pub(super) struct Case<'a> {
    pub board: &'a Board<'a>,
    /// The Workload at the smallest size that Kueue may admit.
    pub workload: &'a Workload,
    pub queue: &'a ClusterQueue,
    pub tree: &'a Tree<'a>,
}

impl Case<'_> {
    /// The RayService that the waiting Workload is for.
    fn service(&self) -> Option<&Ray> {
        let owner = Target::parse_ray(&self.workload.meta.namespace, &self.workload.owner_name()?)?;
        if owner.kind == Kind::RayService { self.board.cache.named(owner)?.as_ray() } else { None }
    }

    /// Whether the waiting Workload's own RayService needs `holding` to go on serving.
    pub fn is_serving(&self, holding: &HeldQuota) -> bool {
        let Some(service) = self.service() else { return false };
        let Some(holder) = holding.workload else { return false };
        let active =
            format!("RayCluster/{}", service.status.active_service_status.ray_cluster_name);
        let is_for_active =
            |workload: &Workload| workload.meta.annotation(keys::SUBJECT) == Some(&active);
        holder.meta.namespace == service.meta.namespace
            && holder.owner_name() == Some(service.to_string())
            && is_for_active(holder)
            && !is_for_active(self.workload)
            && !holder.is_optional()
    }

    /// What the new cluster of an upgrade would lack if nothing but the old one held quota.
    pub fn short_beside_serving_cluster(&self) -> Option<ByFlavor> {
        self.service()?;
        if self.workload.is_burst() {
            return None;
        }
        let mut tree = self.tree.clone();
        for queue in self.tree.queues().map(|queue| &queue.meta.name) {
            let others = self.board.holdings(queue).iter().filter(|held| !self.is_serving(held));
            for holding in others {
                tree.give_back(queue, &holding.amounts);
            }
        }
        match Fit::for_workload(self.workload, self.queue, &tree, &self.board.cache.catalog) {
            Fit::Later(short) => Some(short),
            _ => None,
        }
    }

    pub fn shares_fairly(&self) -> bool {
        let rules = self.board.cache.catalog.quota_rules.as_ref();
        let is_on = rules
            .map_or(self.queue.status["fairSharing"].is_object(), |rules| rules.shares_fairly());
        (is_on && !self.queue.spec.cohort_name.is_empty()) || self.queue.shares_admission_fairly()
    }

    /// How much of the shortfall would be made up if only the queues that `stays` picks held quota.
    pub fn gain(&self, short: &ByFlavor, stays: impl Fn(&str) -> bool) -> ByFlavor {
        let name = &self.queue.meta.name;
        short.positive(|flavor, resource, amount| {
            let room = self.tree.room_beside(name, flavor, resource, &stays).free;
            amount.min(room - self.tree.room(name, flavor, resource).free)
        })
    }
}

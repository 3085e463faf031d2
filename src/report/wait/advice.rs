//! What would help a Workload that waits, and what that advice leaves open.

use std::collections::BTreeMap;

use super::case::Case;
use crate::decide::quota::{Fit, has_topology};
use crate::model::api::{ByFlavor, keys};
use crate::report::fit::is_within_own_quota;

impl Case<'_> {
    pub(super) fn caveats(&self) -> Vec<&'static str> {
        let catalog = &self.board.cache.catalog;
        let mut caveats = Vec::new();
        if has_topology(self.workload, self.queue, catalog) {
            caveats.push("Go by what Kueue says about topology; rayquota cannot tell whether there are nodes for it");
        }
        if self.shares_fairly() {
            caveats.push("Go by what Kueue says about fair sharing; rayquota cannot tell who gets free quota, or is preempted");
        }
        caveats.extend(self.unweighed_caveat());
        caveats
    }

    /// Without Kueue's configuration, only Kueue's own figures show what it charges.
    pub(super) fn unweighed_caveat(&self) -> Option<&'static str> {
        if self.board.cache.catalog.quota_rules.is_some() || self.workload.refusal().is_some() {
            return None;
        }
        Some(
            "Look again once Kueue has weighed it; until then, resources that Kueue transforms or excludes may be miscounted",
        )
    }

    pub(super) fn remedies(&self, short: &ByFlavor) -> Vec<String> {
        let name = self.queue.meta.name.as_str();
        let catalog = &self.board.cache.catalog;
        let own_part = short.beyond(&self.gain(short, |queue| queue == name));
        let whose = match self.tree.queues().count() {
            queues if queues == 1 || own_part.is_empty() => String::new(),
            _ if own_part == *short => format!(" in ClusterQueue {name}, which can borrow no more"),
            _ => format!(", at least {} in ClusterQueue {name}", own_part.total().for_people()),
        };
        let purpose = if self.workload.is_burst() { ", for its next workers to start" } else { "" };
        let mut all =
            vec![format!("Wait for holders to give back {}{whose}{purpose}", short.for_people())];
        if self.workload.is_burst() {
            return all;
        }
        let has_hidden_holders =
            self.board.holdings(name).iter().any(|held| held.workload.is_none());
        if let Some(priority) = self.priority_to_beat() {
            all.push(format!(
                "Give it a priority above {priority} (label {}); this queue preempts",
                keys::PRIORITY_CLASS
            ));
        } else if has_hidden_holders && self.queue.preempts_lower_priority() {
            all.push("Ask an admin whether a higher priority would help; this queue preempts, and you may not see all its holders".to_owned());
        }
        if !self.queue.reclaims_what_it_lends()
            && is_within_own_quota(self.workload, self.queue, &self.tree.used(name), catalog)
        {
            all.push(format!("Have an admin set reclaimWithinCohort on ClusterQueue {name}, to take back what it has lent"));
        }
        all.extend(self.resizing(short));
        all
    }

    pub(super) fn resizing(&self, short: &ByFlavor) -> Vec<String> {
        let less = short.total();
        let asked = self.workload.total_charge();
        let mut advice = Vec::new();
        if less.iter().all(|(resource, amount)| amount < asked.get(resource)) {
            advice.push(format!("Ask for less, by {}", less.for_people()));
        }
        advice.push(format!(
            "Have an admin raise the quota of ClusterQueue {} by {}",
            self.queue.meta.name,
            short.for_people()
        ));
        advice
    }

    /// The lowest priority such that preempting the queue's holders up to that priority would make room.
    fn priority_to_beat(&self) -> Option<i32> {
        let name = &self.queue.meta.name;
        let catalog = &self.board.cache.catalog;
        // A Workload larger than the nominal quota may preempt only by rules that we do not follow.
        if !self.queue.preempts_lower_priority()
            || !is_within_own_quota(self.workload, self.queue, &ByFlavor::default(), catalog)
        {
            return None;
        }
        let mut by_priority: BTreeMap<i32, Vec<&ByFlavor>> = BTreeMap::new();
        for holding in self.board.holdings(name) {
            if let Some(holder) = holding.workload
                && !self.is_serving(holding)
            {
                by_priority.entry(holder.priority()).or_default().push(&holding.amounts);
            }
        }
        let mut tree = self.tree.clone();
        for (priority, level) in by_priority {
            for amounts in level {
                tree.give_back(name, amounts);
            }
            if matches!(Fit::for_workload(self.workload, self.queue, &tree, catalog), Fit::Now(_)) {
                let outranks_already = self.workload.priority() > priority;
                return if outranks_already { None } else { Some(priority) };
            }
        }
        None
    }
}

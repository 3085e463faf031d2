//! Why a Workload waits, who has what it lacks, and what would help.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::board::{Board, HeldQuota};
use super::fit::{COHORT_CYCLE, is_within_own_quota};
use crate::decide::quota::{Fit, Misfit, Tree, has_topology};
use crate::decide::why::{Why, is_no_quota_message};
use crate::model::api::{ByFlavor, ClusterQueue, Kind, Quantity, Resources, Workload, keys};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub verdict: QuotaVerdict,
    /// What must be given back, or if the Workload can never fit, what the quota lacks.
    pub short: ByFlavor,
    /// The objects whose leaving would help, the most helpful first.
    pub holders: Vec<Holder>,
    pub advice: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue_says: Option<String>,
    /// The cause in a few words, where we know it.
    #[serde(skip)]
    pub summary: Option<Why>,
}

/// Whether the Workload fits, going by quota alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum QuotaVerdict {
    Fits,
    Waits,
    Never,
    #[default]
    Unknown,
}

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

/// A waiting Workload in its queue.
struct Case<'a> {
    board: &'a Board<'a>,
    /// The Workload at the smallest size that Kueue may admit.
    workload: &'a Workload,
    queue: &'a ClusterQueue,
    tree: &'a Tree<'a>,
}

impl Wait {
    pub(super) fn new(waiting: &Workload, board: &Board, most_holders: usize) -> Self {
        let words = waiting.refusal().map(|refusal| refusal.message.clone());
        let mut wait =
            Self { kueue_says: words.filter(|text| !text.is_empty()), ..Self::default() };
        let Some(name) = board.cache.catalog.cluster_queue_of(waiting) else {
            wait.advise(format!("Set the label {} to a LocalQueue of this namespace", keys::QUEUE));
            return wait;
        };
        if waiting.is_refused_for_more_than_quota() {
            return wait;
        }
        match (board.cache.cluster_queue(name), board.forest.tree(name)) {
            (Some(queue), Some(tree)) => {
                Case { board, workload: &waiting.at_min_counts(), queue, tree }
                    .explain(&mut wait, most_holders);
            }
            (Some(_), None) => wait.cannot_tell(COHORT_CYCLE),
            (None, _) => wait.holders = holders(board.holdings(name), name, |held| held.clone()),
        }
        wait.holders.truncate(most_holders);
        wait
    }

    fn advise(&mut self, advice: String) {
        self.advice.push(advice);
    }

    fn cannot_tell(&mut self, why: &str) {
        self.advise(format!(
            "Go by what Kueue says; rayquota cannot tell what is short, since {why}"
        ));
    }
}

impl Case<'_> {
    fn explain(&self, wait: &mut Wait, most_holders: usize) {
        let name = &self.queue.meta.name;
        let catalog = &self.board.cache.catalog;
        let is_confirmed = wait.kueue_says.as_deref().is_some_and(is_no_quota_message);
        let ahead = self.board.place(self.workload).map_or(0, |place| place.position - 1);
        match Fit::for_workload(self.workload, self.queue, self.tree, catalog) {
            Fit::Unknown(why) => return wait.cannot_tell(why),
            Fit::Never(Misfit::NoQuota { .. })
                if catalog.quota_rules.is_none() && !is_confirmed =>
            {
                return wait.cannot_tell("Kueue's configuration may leave some resources out");
            }
            Fit::Never(misfit) => return self.explain_never(wait, misfit),
            Fit::Now(_) => {
                wait.verdict = QuotaVerdict::Fits;
                if ahead > 0 && self.queue.is_strict_fifo() {
                    wait.summary = Some(Why::BlockedInStrictFifo);
                }
                wait.advise(format!(
                    "ClusterQueue {name} has the quota for it, so more would not help"
                ));
            }
            Fit::Later(short) => {
                if let Some(short) = self.short_beside_serving_cluster() {
                    return self.explain_upgrade(wait, short);
                }
                let misfit = Misfit::Short(short.clone()).to_string();
                wait.verdict = QuotaVerdict::Waits;
                wait.summary = Some(Why::ShortOfQuota { misfit });
                wait.advice = self.remedies(&short);
                if ahead > 0 {
                    wait.advise(format!(
                        "Allow for the {ahead} ahead of it in line, which may take that first"
                    ));
                }
                if most_holders > 0 {
                    wait.holders = self.holders(&short);
                }
                wait.short = short;
            }
        }
        wait.advice.extend(self.caveats().into_iter().map(str::to_owned));
    }

    fn explain_never(&self, wait: &mut Wait, misfit: Misfit) {
        wait.verdict = QuotaVerdict::Never;
        wait.summary = Some(Why::NeverFits { misfit: misfit.to_string() });
        if let Misfit::Short(short) = misfit {
            wait.advice.extend(self.resizing(&short));
            wait.short = short;
        } else {
            wait.advise("Change its pods, or give it another queue".to_owned());
        }
    }

    /// Whether the waiting Workload's own RayService needs `holding` to go on serving.
    fn is_serving(&self, holding: &HeldQuota) -> bool {
        let owner = self.workload.meta.controller_of_kind(Kind::RayService);
        let service = owner.and_then(|owner| self.board.cache.ray(&owner.uid));
        let Some(service) = service else { return false };
        let Some(holder) = holding.workload else { return false };
        let active =
            format!("RayCluster/{}", service.status.active_service_status.ray_cluster_name);
        let is_for_active =
            |workload: &Workload| workload.meta.annotation(keys::SUBJECT) == Some(&active);
        holder.meta.is_controlled_by(&service.meta)
            && is_for_active(holder)
            && !is_for_active(self.workload)
            && !holder.is_optional()
    }

    /// What the new cluster of an upgrade would lack if nothing but the old one held quota.
    fn short_beside_serving_cluster(&self) -> Option<ByFlavor> {
        self.workload.meta.controller_of_kind(Kind::RayService)?;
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

    fn explain_upgrade(&self, wait: &mut Wait, short: ByFlavor) {
        let misfit = Misfit::Short(short.clone()).to_string();
        wait.verdict = QuotaVerdict::Never;
        wait.summary = Some(Why::NeverFitsBesideOldCluster { misfit });
        wait.advice.extend(self.resizing(&short));
        wait.advise(format!(
            "Start the new cluster small, with {} or KubeRay's incremental upgrade",
            keys::BURST_CLASS
        ));
        wait.advise(
            "Delete the old RayCluster, if the service may be down until the new one is up"
                .to_owned(),
        );
        wait.short = short;
    }

    fn shares_fairly(&self) -> bool {
        let rules = self.board.cache.catalog.quota_rules.as_ref();
        let is_on = rules
            .map_or(self.queue.status["fairSharing"].is_object(), |rules| rules.shares_fairly());
        (is_on && !self.queue.spec.cohort_name.is_empty()) || self.queue.shares_admission_fairly()
    }

    fn caveats(&self) -> Vec<&'static str> {
        let catalog = &self.board.cache.catalog;
        let mut caveats = Vec::new();
        if has_topology(self.workload, self.queue, catalog) {
            caveats.push("Go by what Kueue says about topology; rayquota cannot tell whether there are nodes for it");
        }
        if self.shares_fairly() {
            caveats.push("Go by what Kueue says about fair sharing; rayquota cannot tell who gets free quota, or is preempted");
        }
        if catalog.quota_rules.is_none() && self.workload.refusal().is_none() {
            caveats.push("Look again once Kueue has weighed it; until then, resources that Kueue transforms are not counted");
        }
        caveats
    }

    fn remedies(&self, short: &ByFlavor) -> Vec<String> {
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
        all.extend(self.priority_to_beat().map(|priority| {
            format!(
                "Give it a priority above {priority} (label {}); this queue preempts",
                keys::PRIORITY_CLASS
            )
        }));
        if !self.queue.reclaims_what_it_lends()
            && is_within_own_quota(self.workload, self.queue, &self.tree.used(name), catalog)
        {
            all.push(format!("Have an admin set reclaimWithinCohort on ClusterQueue {name}, to take back what it has lent"));
        }
        all.extend(self.resizing(short));
        all
    }

    fn resizing(&self, short: &ByFlavor) -> Vec<String> {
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

    /// How much of the shortfall would be made up if only the queues that `stays` picks held quota.
    fn gain(&self, short: &ByFlavor, stays: impl Fn(&str) -> bool) -> ByFlavor {
        let name = &self.queue.meta.name;
        short.positive(|flavor, resource, amount| {
            let room = self.tree.room_beside(name, flavor, resource, &stays).free;
            amount.min(room - self.tree.room(name, flavor, resource).free)
        })
    }

    fn holders(&self, short: &ByFlavor) -> Vec<Holder> {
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

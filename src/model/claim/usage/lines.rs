//! A claim's figures for each PodSet name, with the core and the bursts added up.

use std::collections::BTreeSet;

use serde::Serialize;

use super::holdings::{cluster_queue, is_accounted_for, spent_shares};
use crate::model::api::{Pod, PodSet, Resources, Role, Workload};
use crate::model::claim::{
    Account, Claim, Context, Demand, Pods, Reservation, Share, Subject, suspend,
};
use crate::model::podsets::worker_set;

/// One PodSet's figures. Pods that no PodSet pays for get a line too.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub cluster_queue: String,
    #[serde(rename = "name")]
    pub pod_set: String,
    pub role: Role,
    pub flavors: BTreeSet<String>,
    pub reserved_pods: u32,
    /// How many of the reserved pods are in bursts.
    pub burst_pods: u32,
    pub pending_pods: u32,
    pub live_pods: u32,
    pub reserved: Resources,
    pub pending: Resources,
    pub used: Resources,
    /// The part of `reserved` whose pods wait for a node.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub unscheduled: Resources,
    pub uncovered: Resources,
    #[serde(rename = "uncoveredReason", skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
}

/// Why pods use more than is reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Gap {
    Deactivated,
    Stuck,
    RedisCleanup,
    Unadmitted,
    Replacement,
    Short,
}

pub fn usage(claim: &Claim, context: &Context) -> Vec<Line> {
    if !is_accounted_for(claim, context) {
        return Vec::new();
    }
    let reservation = Reservation::read(claim);
    let account = Account::read(claim, &reservation, context);
    let mut lines = Lines { all: Vec::new(), default_queue: cluster_queue(claim, context) };

    let spent = spent_shares(claim, &reservation);
    for share in account.shares.iter().chain(&spent) {
        if share.workload.uses_quota() || share.live_pods().next().is_some() {
            lines.get(share.workload.cluster_queue(), share.role, &share.set.name).add(share);
        }
    }
    let queue = reservation.core.and_then(Workload::cluster_queue);
    for set in pending_sets(claim, &reservation, context) {
        let line = lines.get(queue, set.role(), &set.name);
        line.pending_pods = set.count;
        line.pending = set.total();
    }
    let mut unpaid = account.unpaid.clone();
    unpaid.sort_by_key(|pod| (pod.role, &pod.pod_set));
    for pod in unpaid {
        let line = lines.get(None, pod.role, &pod.pod_set);
        line.live_pods = line.live_pods.saturating_add(1);
        line.used.add(&pod.requests);
    }
    for line in &mut lines.all {
        line.find_gap(&account, context);
    }
    lines.all
}

/// What the claim waits for: its core, or all the workers that a running cluster lacks quota for.
fn pending_sets(claim: &Claim, reservation: &Reservation, context: &Context) -> Vec<PodSet> {
    if reservation.core.is_none() {
        let waiting = reservation.waiting_cores.iter();
        let queued = waiting.filter(|core| core.is_active() && !core.is_on_hold());
        return queued.flat_map(|core| core.held_sets()).collect();
    }
    let Some(cluster) = claim.running_cluster() else { return Vec::new() };
    if reservation.eviction().is_some() || !claim.pods.iter().any(|pod| pod.awaits_quota()) {
        return Vec::new();
    }
    let subject = Subject::read(claim, context);
    let pods = Pods::read(claim, &subject, context);
    let account = Account::read(claim, reservation, context);
    let demand = Demand::new(account, claim, &subject, reservation, &pods, false, context);
    let rules = context.pod_set_rules(cluster);
    let cluster = suspend::unplaced(cluster);
    let mut sets = Vec::new();
    for (name, count) in demand.missing {
        if let Some(set) = worker_set(&cluster, &name, &rules) {
            sets.push(PodSet { count, ..set });
        }
    }
    sets
}

impl Line {
    fn add(&mut self, share: &Share) {
        let live_pods = u32::try_from(share.live_pods().count()).unwrap_or(u32::MAX);
        self.live_pods = self.live_pods.saturating_add(live_pods);
        let reserved = share.reserved();
        if live_pods > 0 {
            self.used.add(&share.used(&reserved));
        }
        if !share.workload.uses_quota() {
            return;
        }
        self.reserved_pods = self.reserved_pods.saturating_add(share.held);
        if share.is_burst {
            self.burst_pods = self.burst_pods.saturating_add(share.held);
        }
        self.reserved.add(&reserved);
        self.unscheduled.add(&share.unscheduled(&reserved));
        if let Some(assigned) = share.workload.assignment(&share.set.name) {
            self.flavors.extend(assigned.flavors.texts().map(str::to_owned));
        }
    }

    /// Sets `uncovered` and `gap`, if the line's pods use more than is reserved for them.
    fn find_gap(&mut self, account: &Account, context: &Context) {
        let mut shares: Vec<&Share> = account.shares.iter().collect();
        shares.retain(|share| share.role == self.role && share.set.name == self.pod_set);
        let mut covered = self.reserved.clone();
        if let Some(first) = shares.first() {
            // Kueue can be told to leave some resources out of its count. That is no gap.
            covered.fill_from(&first.set.template.spec.requests().times(self.reserved_pods));
        }
        self.uncovered = self.used.beyond(&covered);
        if self.uncovered.is_empty() {
            return;
        }

        let mut pods: Vec<&Pod> = account.unpaid.clone();
        pods.retain(|pod| pod.role == self.role && pod.pod_set == self.pod_set);
        pods.extend(shares.iter().flat_map(|share| share.live_pods()));
        let is_deactivated = shares
            .iter()
            .any(|share| !share.workload.is_active() && share.live_pods().next().is_some());
        let staying = pods.iter().filter(|pod| !pod.meta.is_terminating()).count();
        let only_leaving_pods_are_extra =
            staying > 0 && (staying..pods.len()).contains(&(self.reserved_pods as usize));

        self.gap = Some(if is_deactivated {
            Gap::Deactivated
        } else if pods.iter().any(|pod| context.is_stuck(&pod.meta)) {
            Gap::Stuck
        } else if pods.iter().any(|pod| pod.role == Role::RedisCleanup) {
            Gap::RedisCleanup
        } else if shares.is_empty() && account.shares.iter().all(|share| share.is_burst) {
            Gap::Unadmitted
        } else if !shares.is_empty() && only_leaving_pods_are_extra {
            Gap::Replacement
        } else {
            Gap::Short
        });
    }
}

struct Lines {
    all: Vec<Line>,
    default_queue: String,
}

impl Lines {
    /// The line of a PodSet, which is added if this is the first mention.
    fn get(&mut self, cluster_queue: Option<&str>, role: Role, pod_set: &str) -> &mut Line {
        let found = self.all.iter().position(|line| line.role == role && line.pod_set == pod_set);
        let index = found.unwrap_or(self.all.len());
        if found.is_none() {
            self.all.push(Line {
                cluster_queue: cluster_queue.unwrap_or(&self.default_queue).to_owned(),
                pod_set: pod_set.to_owned(),
                role,
                reserved_pods: 0,
                burst_pods: 0,
                pending_pods: 0,
                live_pods: 0,
                reserved: Resources::default(),
                pending: Resources::default(),
                used: Resources::default(),
                unscheduled: Resources::default(),
                uncovered: Resources::default(),
                gap: None,
                flavors: BTreeSet::new(),
            });
        }
        &mut self.all[index]
    }
}

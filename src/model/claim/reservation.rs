//! The Workloads that hold quota for a claim, and those that wait for it.

use std::collections::HashMap;

use super::Claim;
use crate::model::api::{Condition, Pod, PodSet, Role, Workload, keys};
use crate::model::config::Config;
use crate::model::slices;

pub struct Reservation<'a> {
    /// The Workload that the object started on. The object stops if Kueue evicts it.
    pub core: Option<&'a Workload>,
    /// Workloads that the built-in integration or version 0.1.0 made as the cluster grew. They count
    /// as part of the core until the cluster next stops.
    pub inherited: Vec<&'a Workload>,
    pub bursts: Vec<&'a Workload>,
    pub waiting_cores: Vec<&'a Workload>,
    pub waiting_bursts: Vec<&'a Workload>,
    /// Each burst's index in `bursts`, by its UID and by its name. A cluster can have thousands.
    burst_indices: HashMap<&'a str, usize>,
}

impl<'a> Reservation<'a> {
    pub fn read(claim: &Claim<'a>) -> Self {
        let mut cores = Vec::new();
        let mut bursts = Vec::new();
        let mut waiting_cores = Vec::new();
        let mut waiting_bursts = Vec::new();
        for &workload in &claim.workloads {
            let is_terminating = workload.meta.is_terminating();
            // A Workload that we have let go of may linger on somebody else's finalizer.
            let is_let_go = is_terminating && !workload.is_guarded();
            if workload.has_reservation() && !is_let_go {
                if workload.is_burst() {
                    bursts.push(workload);
                } else {
                    cores.push(workload);
                }
            } else if workload.is_pending() && !is_terminating {
                if workload.is_burst() {
                    waiting_bursts.push(workload);
                } else {
                    waiting_cores.push(workload);
                }
            }
        }
        let (core, inherited) = slices::core_and_inherited(&cores);
        let mut burst_indices = HashMap::with_capacity(2 * bursts.len());
        for (index, burst) in bursts.iter().enumerate() {
            burst_indices.insert(burst.meta.uid.as_str(), index);
            burst_indices.insert(burst.meta.name.as_str(), index);
        }
        Self { core, inherited, bursts, waiting_cores, waiting_bursts, burst_indices }
    }

    /// The core, and then the inherited Workloads.
    pub fn cores(&self) -> impl Iterator<Item = &'a Workload> {
        self.core.into_iter().chain(self.inherited.iter().copied())
    }

    /// The core, the inherited Workloads and the bursts.
    pub fn all(&self) -> impl Iterator<Item = &'a Workload> {
        self.cores().chain(self.bursts.iter().copied())
    }

    pub fn contains(&self, workload: &Workload) -> bool {
        self.burst_indices.contains_key(workload.meta.uid.as_str())
            || self.cores().any(|core| core.meta.uid == workload.meta.uid)
    }

    pub fn burst_of(&self, pod: &Pod) -> Option<&'a Workload> {
        self.bursts.get(self.burst_index(pod)?).copied()
    }

    /// Where in `bursts` the pod's burst is. If the pod has lost our label, Kueue's annotation tells.
    pub fn burst_index(&self, pod: &Pod) -> Option<usize> {
        let meta = &pod.meta;
        let key = meta.label(keys::BURST_UID).or_else(|| meta.annotation(keys::WORKLOAD))?;
        self.burst_indices.get(key).copied()
    }

    /// The group's bursts that wait for quota, in the order in which Kueue takes them.
    pub fn waiting_bursts_for(&self, pod_set: &str) -> Vec<&'a Workload> {
        let mut waiting = self.waiting_bursts.clone();
        waiting.retain(|burst| burst.pod_set(pod_set).is_some());
        waiting.sort_by_key(|burst| burst.queue_order());
        waiting
    }

    /// The eviction that stops the whole object. That of a burst does not.
    pub fn eviction(&self) -> Option<&'a Condition> {
        self.cores().find_map(|workload| workload.eviction())
    }

    /// Whether somebody has deleted a Workload that the object cannot run without.
    pub fn is_deleted(&self) -> bool {
        let in_use = self.inherited.iter().copied().filter(|other| !slices::is_left_over(other));
        self.core.into_iter().chain(in_use).any(|workload| workload.meta.is_terminating())
    }

    /// Every PodSet outside the bursts, with its Workload.
    pub fn core_sets(&self) -> impl Iterator<Item = (&'a Workload, &'a PodSet)> {
        self.cores().flat_map(|workload| workload.sets())
    }

    /// The PodSet that pays for the Redis cleanup pod. The head is gone before that pod comes, so the
    /// head's quota stands in where the cleanup has none of its own.
    pub fn cleanup_payer(&self, config: &Config) -> Option<(&'a Workload, &'a PodSet)> {
        let with_role = |role: Role| self.core_sets().find(|(_, set)| set.role() == role);
        let own = with_role(Role::RedisCleanup);
        let has_quota = own.is_some_and(|(workload, set)| workload.held(set) > 0);
        if has_quota || !config.accounts_for_cleanup() { own } else { with_role(Role::Head) }
    }
}

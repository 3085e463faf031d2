//! The Workloads that hold quota for a claim, and those that wait for it.

use std::collections::HashMap;

use crate::api::{Condition, Pod, PodSet, Role, Workload, keys};
use crate::cache::Claim;
use crate::config::Config;

pub struct Reservation<'a> {
    /// The core. After it come any that an earlier release made for slices and appended groups.
    pub workloads: Vec<&'a Workload>,
    /// Cores that wait for quota.
    pub pending: Vec<&'a Workload>,
    pub bursts: Vec<&'a Workload>,
    /// Bursts that wait for quota.
    pub requests: Vec<&'a Workload>,
    /// Each burst's index in `bursts`, by its UID and by its name. A cluster can have thousands.
    burst_indices: HashMap<&'a str, usize>,
}

impl<'a> Reservation<'a> {
    pub fn of(claim: &Claim<'a>) -> Self {
        let all = || claim.workloads.iter().copied();
        // One that we have let go of may linger on somebody else's finalizer.
        let is_let_go =
            |workload: &Workload| workload.meta.is_terminating() && !workload.is_guarded();
        let with_quota =
            || all().filter(|workload| workload.has_reservation() && !is_let_go(workload));
        let (bursts, cores): (Vec<&Workload>, Vec<_>) = with_quota().partition(|w| w.is_burst());
        let mut workloads = cores.clone();
        workloads.retain(|old| !cores.iter().any(|new| new.succeeds(old)));
        // Kueue can fail to finish a slice that was replaced. Then the newest is the main one, and
        // the others count only until they hold nothing.
        let slices = workloads.iter().enumerate().filter(|(_, workload)| workload.has_head());
        let newest = slices.max_by_key(|(_, slice)| !slice.meta.is_terminating());
        if let Some((newest, _)) = newest {
            let main = workloads.remove(newest);
            workloads.retain(|other| !other.has_head() || !other.holds_nothing());
            workloads.insert(0, main);
        }
        let pending =
            all().filter(|workload| workload.is_pending() && !workload.meta.is_terminating());
        let (requests, pending) = pending.partition(|workload| workload.is_burst());
        let mut burst_indices = HashMap::with_capacity(2 * bursts.len());
        for (index, burst) in bursts.iter().enumerate() {
            burst_indices.insert(burst.meta.uid.as_str(), index);
            burst_indices.insert(burst.meta.name.as_str(), index);
        }
        Self { workloads, pending, bursts, requests, burst_indices }
    }

    /// The core and the bursts.
    pub fn all(&self) -> impl Iterator<Item = &'a Workload> {
        self.workloads.iter().chain(&self.bursts).copied()
    }

    pub fn burst_of(&self, pod: &Pod) -> Option<&'a Workload> {
        self.bursts.get(self.burst_index(pod)?).copied()
    }

    /// Where in `bursts` the pod's burst is. If our label is lost, Kueue's annotation tells.
    pub fn burst_index(&self, pod: &Pod) -> Option<usize> {
        let meta = &pod.meta;
        let key = meta.label(keys::BURST_UID).or_else(|| meta.annotation(keys::WORKLOAD))?;
        self.burst_indices.get(key).copied()
    }

    /// The group's bursts that wait for quota, in the order in which Kueue takes them.
    pub fn requests_for(&self, pod_set: &str) -> Vec<&'a Workload> {
        let mut requests = self.requests.clone();
        requests.retain(|burst| burst.pod_set(pod_set).is_some());
        requests.sort_by_key(|burst| burst.queue_order());
        requests
    }

    pub fn main(&self) -> Option<&'a Workload> {
        self.workloads.first().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.workloads.is_empty()
    }

    pub fn eviction(&self) -> Option<&'a Condition> {
        self.workloads.iter().find_map(|workload| workload.eviction())
    }

    pub fn is_deleted(&self) -> bool {
        let is_left_over =
            |(index, workload): &(usize, &&Workload)| *index > 0 && workload.has_head();
        let mut in_use = self.workloads.iter().enumerate().filter(|entry| !is_left_over(entry));
        in_use.any(|(_, workload)| workload.meta.is_terminating())
    }

    /// Every PodSet of the core, with its Workload.
    pub fn sets(&self) -> impl Iterator<Item = (&'a Workload, &'a PodSet)> {
        self.workloads.iter().flat_map(|workload| workload.sets())
    }

    /// The reserved PodSet that pays for a pod of this role and set name.
    pub fn payer(
        &self,
        role: Role,
        pod_set: &str,
        config: &Config,
    ) -> Option<(&'a Workload, &'a PodSet)> {
        let own = self
            .all()
            .flat_map(Workload::sets)
            .find(|(_, set)| set.role() == role && set.name == pod_set);
        let is_usable = own.is_some_and(|(workload, set)| workload.held(set) > 0);
        // The head is gone before the cleanup pod comes, so its quota can stand in.
        if role == Role::RedisCleanup && !is_usable && config.accounts_for_cleanup() {
            return self.payer(Role::Head, Role::Head.name(), config);
        }
        own
    }

    pub fn cleanup_payer(&self, config: &Config) -> Option<(&'a Workload, &'a PodSet)> {
        self.payer(Role::RedisCleanup, Role::RedisCleanup.name(), config)
    }
}

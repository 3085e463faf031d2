//! One PodSet of one reserved Workload, with the pods that it pays for.

use crate::model::api::{Pod, PodSet, Resources, Role, StringMap, Workload};

pub struct Share<'a> {
    pub workload: &'a Workload,
    pub set: &'a PodSet,
    pub role: Role,
    pub is_burst: bool,
    /// How many pods the Workload holds quota for.
    pub held: u32,
    /// The pods that it pays for now.
    pub pods: Vec<&'a Pod>,
    /// Pods that ran on it and have been terminating for too long. It is not kept for these.
    pub stuck_pods: Vec<&'a Pod>,
    /// How many pods it must be kept for. `Demand` adds the pods that are yet to come.
    pub needed: u32,
    pub takes_new_pods: bool,
}

impl<'a> Share<'a> {
    pub fn new(workload: &'a Workload, set: &'a PodSet) -> Self {
        Self {
            workload,
            set,
            role: set.role(),
            is_burst: workload.is_burst(),
            held: workload.held(set),
            pods: Vec::new(),
            stuck_pods: Vec::new(),
            needed: 0,
            takes_new_pods: false,
        }
    }

    /// The pods that take up room on a node, or are being scheduled.
    pub fn live_pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().chain(&self.stuck_pods).copied().filter(|pod| pod.is_live())
    }

    /// What the ClusterQueue counts for it. That is nothing once the Workload is deactivated.
    pub fn reserved(&self) -> Resources {
        if self.workload.uses_quota() {
            self.workload.charge(self.set)
        } else {
            Resources::default()
        }
    }

    /// What its live pods request, given what it has [`reserved`](Self::reserved).
    pub fn used(&self, reserved: &Resources) -> Resources {
        self.requested_by(self.live_pods(), reserved)
    }

    /// The part of `reserved` that is for pods that wait for a node.
    pub fn unscheduled(&self, reserved: &Resources) -> Resources {
        let mut waiting = self.live_pods().filter(|pod| pod.is_unscheduled()).peekable();
        if waiting.peek().is_none() {
            return Resources::default();
        }
        let requested = self.requested_by(waiting, reserved);
        requested.beyond(&requested.beyond(reserved))
    }

    /// Kueue also charges for `pods`, and for what its resource transformations put out. Each pod
    /// uses its part of those, or they would all look wasted.
    fn requested_by(&self, pods: impl Iterator<Item = &'a Pod>, reserved: &Resources) -> Resources {
        let mut requested = Resources::default();
        let mut number = 0_u32;
        for pod in pods {
            requested.add(&pod.requests);
            number = number.saturating_add(1).min(self.held);
        }
        requested.fill_from(&reserved.map(|total| total.share(self.held) * number));
        requested
    }

    pub fn present(&self) -> u32 {
        count(self.pods.iter())
    }

    /// The pods that are not terminating.
    pub fn staying(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(|pod| !pod.meta.is_terminating())
    }

    pub fn is_full(&self) -> bool {
        count(self.staying()) >= self.held
    }

    pub fn spare(&self) -> u32 {
        self.held.saturating_sub(self.needed)
    }

    /// How many of the pods that it was granted it has given back, or is about to.
    pub fn returned(&self) -> u32 {
        let granted = self.workload.assignment(&self.set.name).and_then(|assigned| assigned.count);
        granted.unwrap_or(self.set.count).saturating_sub(self.needed.min(self.held))
    }

    /// How many more pods may run on it now.
    pub fn room(&self) -> u32 {
        let free = self.held.saturating_sub(self.present());
        if free > 0 && self.takes_new_pods && self.workload.is_admitted() { free } else { 0 }
    }

    pub fn is_for_workers(&self, pod_set: &str) -> bool {
        self.role == Role::Worker && self.set.name == pod_set
    }

    /// Whether this share of the core could pay for the pods of an optional burst, on the nodes where
    /// they run now.
    pub fn can_take_over(&self, burst: &Self) -> bool {
        let requests = |share: &Self| share.set.template.spec.requests();
        !self.is_burst
            && self.takes_new_pods
            && self.workload.is_admitted()
            && burst.workload.is_optional()
            && !burst.workload.is_revoked()
            && self.plain_flavors().is_some()
            && self.plain_flavors() == burst.plain_flavors()
            && requests(burst).beyond(&requests(self)).is_empty()
            && burst.pods.iter().all(|pod| pod.replica().is_none())
    }

    /// Its flavors, unless a topology or an admission check ties its pods to certain nodes as well.
    fn plain_flavors(&self) -> Option<&'a StringMap> {
        let workload = self.workload;
        if workload.has_topology(&self.set.name) || !workload.status.admission_checks.is_empty() {
            return None;
        }
        Some(&workload.assignment(&self.set.name)?.flavors)
    }
}

pub fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

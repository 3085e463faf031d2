//! A worker group's pods, shared out between its core and its bursts.

use crate::api::{Pod, PodSet, Role, WorkerGroup, Workload};
use crate::cache::{Absence, Catalog};

/// One PodSet of one reserved Workload, counted in pods.
pub struct Share<'a> {
    pub workload: &'a Workload,
    pub set: &'a PodSet,
    pub role: Role,
    pub is_burst: bool,
    pub held: u32,
    /// The pods that it pays for now.
    pub pods: Vec<&'a Pod>,
    pub needed: u32,
    pub takes_new_pods: bool,
}

impl<'a> Share<'a> {
    /// It is needed for these pods, and for no others.
    pub fn new(workload: &'a Workload, set: &'a PodSet, pods: Vec<&'a Pod>) -> Self {
        let (held, needed) = (workload.held(set), count(pods.iter()));
        let (role, is_burst) = (set.role(), workload.is_burst());
        Self { workload, set, role, is_burst, held, pods, needed, takes_new_pods: false }
    }

    pub fn present(&self) -> u32 {
        count(self.pods.iter())
    }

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

    /// Whether the pods of an optional burst would be safer here, and could be here where they run.
    pub fn can_take_over(&self, burst: &Self) -> bool {
        let plain_flavors = |share: &Self| {
            let assigned = share.workload.assignment(&share.set.name)?;
            let is_plain = !share.workload.has_topology(&share.set.name)
                && share.workload.status.admission_checks.is_empty();
            is_plain.then(|| assigned.flavors.clone())
        };
        let requests = |share: &Self| share.set.template.spec.requests();
        !self.is_burst
            && self.takes_new_pods
            && self.workload.is_admitted()
            && burst.workload.is_optional()
            && !burst.workload.is_revoked()
            && plain_flavors(self).is_some_and(|flavors| Some(flavors) == plain_flavors(burst))
            && requests(burst).beyond(&requests(self)).is_empty()
            && burst.pods.iter().all(|pod| pod.replica().is_none())
    }
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

/// New pods are not sent to a flavor that an admin has deleted, or taken out of the queue. They ask
/// for a burst instead, which gets a flavor that is still in use.
pub fn close_retired_flavors(group: &WorkerGroup, shares: &mut [Share], catalog: &Catalog) {
    let name = group.pod_set();
    for share in shares.iter_mut().filter(|share| share.is_for_workers(&name) && !share.is_full()) {
        let queue =
            share.workload.cluster_queue().and_then(|name| catalog.cluster_queue_spec(name));
        let is_retired = |name: &str| match catalog.flavor(name) {
            Err(absence) => absence == Absence::Missing,
            Ok(flavor) => {
                // A template that selects the flavor's nodes can go nowhere else.
                let selector = &group.template.spec.node_selector;
                let is_tied = flavor.node_labels.keys().any(|key| selector.contains_key(key));
                !is_tied && queue.is_some_and(|queue| queue.flavor_names().all(|kept| kept != name))
            }
        };
        let assigned = share.workload.assignment(&name);
        if assigned.is_some_and(|assigned| assigned.flavors.texts().any(is_retired)) {
            share.takes_new_pods = false;
            share.needed = share.present();
        }
    }
}

/// Sets what each of the group's shares is needed for, and returns how many pods have no place.
/// Pods stay where they are, and those to come go to the core first, in whole replicas.
///
/// `elsewhere` more pods run in bursts that are not among the shares.
pub fn share_out(group: &WorkerGroup, shares: &mut [Share], elsewhere: u32) -> u32 {
    let (name, hosts) = (group.pod_set(), group.hosts());
    let is_of_group = |share: &&mut Share| {
        let is_revoked = share.is_burst && !share.takes_new_pods && share.workload.is_revoked();
        share.is_for_workers(&name) && !is_revoked
    };
    let mut shares: Vec<&mut Share> = shares.iter_mut().filter(is_of_group).collect();
    let mut places: Vec<u32> = shares.iter().map(|share| count(share.staying())).collect();
    let mut left = group.pod_count().saturating_sub(elsewhere).saturating_sub(places.iter().sum());
    let free = |share: &Share, places: u32| {
        if share.takes_new_pods { share.held.saturating_sub(places) } else { 0 }
    };
    for (share, places) in shares.iter().zip(&mut places) {
        let rest_of_replica = (hosts - *places % hosts) % hosts;
        let more = left.min(free(share, *places)).min(rest_of_replica);
        *places += more;
        left -= more;
    }
    for (share, places) in shares.iter().zip(&mut places) {
        let whole_replicas = free(share, *places) / hosts * hosts;
        let more = left.min(whole_replicas);
        *places += more;
        left -= more;
    }
    // Without bursts, the core keeps its quota until KubeRay has seen that it is to make fewer pods.
    if shares.iter().any(|share| share.is_burst) {
        for (core, places) in shares.iter().zip(&mut places) {
            if !core.is_burst && core.held > *places {
                let moving = shares.iter().filter(|burst| core.can_take_over(burst));
                *places += count(moving.flat_map(|burst| burst.staying()));
            }
        }
        for (share, places) in shares.iter_mut().zip(places) {
            if share.takes_new_pods {
                share.needed = places.max(share.present());
            }
        }
    }
    // A group that grew again just as a replica left can hold a part of one, which no pod can use.
    for share in &mut shares {
        let whole_replicas = share.held / hosts * hosts;
        if whole_replicas < share.held {
            share.needed = share.needed.min(whole_replicas).max(share.present());
        }
    }
    left - left % hosts
}

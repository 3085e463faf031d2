//! Sharing a worker group's pods out between its core and its bursts.

use super::share::{Share, count};
use crate::model::api::WorkerGroup;
use crate::model::catalog::{Absence, Catalog};

/// New pods are not sent to a flavor that an admin has deleted, or taken out of the queue. They ask
/// for a burst instead, which gets a flavor that is still in use.
pub fn close_retired_flavors(group: &WorkerGroup, shares: &mut [Share], catalog: &Catalog) {
    let name = group.pod_set();
    for share in shares.iter_mut().filter(|share| share.is_for_workers(&name) && !share.is_full()) {
        let Some(assigned) = share.workload.assignment(&name) else { continue };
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
        if assigned.flavors.texts().any(is_retired) {
            share.takes_new_pods = false;
            share.needed = share.present();
        }
    }
}

/// A share of the group, and how many of the group's pods have been given a place in it.
struct Places<'s, 'a> {
    share: &'s mut Share<'a>,
    taken: u32,
}

impl Places<'_, '_> {
    fn free(&self) -> u32 {
        if self.share.takes_new_pods { self.share.held.saturating_sub(self.taken) } else { 0 }
    }
}

/// Sets what each of the group's shares is needed for, and returns how many pods have no place.
/// Pods stay where they are, and those to come go to the core first, in whole replicas.
///
/// `elsewhere` more pods run in bursts that are not among the shares.
pub fn share_out(group: &WorkerGroup, shares: &mut [Share], elsewhere: u32) -> u32 {
    let name = group.pod_set();
    let hosts = group.hosts();
    let mut all = Vec::new();
    for share in shares {
        let is_revoked = share.is_burst && !share.takes_new_pods && share.workload.is_revoked();
        if share.is_for_workers(&name) && !is_revoked {
            all.push(Places { taken: count(share.staying()), share });
        }
    }
    let placed: u32 = all.iter().map(|places| places.taken).sum();
    let mut left = group.pod_count().saturating_sub(elsewhere).saturating_sub(placed);

    // Replicas that lack some of their hosts are filled first, and then whole replicas are added.
    for places in &mut all {
        let rest_of_replica = (hosts - places.taken % hosts) % hosts;
        let more = left.min(places.free()).min(rest_of_replica);
        places.taken += more;
        left -= more;
    }
    for places in &mut all {
        let more = left.min(places.free() / hosts * hosts);
        places.taken += more;
        left -= more;
    }

    // Without bursts, the core keeps its quota until KubeRay has seen that it is to make fewer pods.
    if all.iter().any(|places| places.share.is_burst) {
        let moving: Vec<u32> = all.iter().map(|core| pods_moving_to(core, &all)).collect();
        for (places, moving) in all.iter_mut().zip(moving) {
            if places.share.takes_new_pods {
                places.share.needed = (places.taken + moving).max(places.share.present());
            }
        }
    }
    // A group that grew again just as a replica left can hold a part of one, which no pod can use.
    for Places { share, .. } in all {
        let whole_replicas = share.held / hosts * hosts;
        if whole_replicas < share.held {
            share.needed = share.needed.min(whole_replicas).max(share.present());
        }
    }
    left - left % hosts
}

/// How many pods of optional bursts could move into the free places of this share of the core.
fn pods_moving_to(core: &Places, all: &[Places]) -> u32 {
    if core.share.is_burst || core.share.held <= core.taken {
        return 0;
    }
    let bursts = all.iter().filter(|burst| core.share.can_take_over(burst.share));
    count(bursts.flat_map(|burst| burst.share.staying()))
}

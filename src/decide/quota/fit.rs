//! Whether Kueue has the quota for a Workload, and if not, the least that would change that.

use itertools::Itertools;

use super::need::{FlavorNeed, Misfit, charge, first_choice, needs};
use super::tree::{Room, Tree};
use crate::model::api::{ByFlavor, ClusterQueue, Kind, PodSet, Quantity, Resources, Workload};
use crate::model::catalog::Catalog;

/// The ways to give each need a flavor grow exponentially, so only so many are tried.
const MOST_MIXES: usize = 512;

/// Whether a Workload fits, judged by quota alone and with nothing preempted.
#[derive(Debug)]
pub enum Fit {
    /// The Workload fits, and would be charged these amounts.
    Now(ByFlavor),
    /// The Workload fits once these amounts are given back.
    Later(ByFlavor),
    /// The Workload would not fit even if its queue and cohorts were empty.
    Never(Misfit),
    /// We cannot tell, for this reason.
    Unknown(&'static str),
}

impl Fit {
    pub fn for_workload(
        workload: &Workload,
        queue: &ClusterQueue,
        tree: &Tree,
        catalog: &Catalog,
    ) -> Self {
        let has_devices = workload.spec.pod_sets.iter().any(PodSet::claims_devices);
        if workload.status.pod_requests.is_empty() && has_devices {
            return Self::Unknown("only Kueue can count the devices that it claims");
        }
        if !queue.spec.cohort_name.is_empty() && catalog.unread.contains(&Kind::Cohort) {
            return Self::Unknown("you may not list Cohorts, which can have quota of their own");
        }
        match placeable_needs(workload, queue, catalog) {
            Ok(needs) => Search { needs, queue, tree }.run(),
            Err(misfit) => Self::Never(misfit),
        }
    }
}

/// The Workload's needs, each without the flavors whose topology does not suit its PodSets.
fn placeable_needs<'a>(
    workload: &'a Workload,
    queue: &'a ClusterQueue,
    catalog: &Catalog,
) -> Result<Vec<FlavorNeed<'a>>, Misfit> {
    let mut needs = needs(workload, queue, catalog)?;
    for need in &mut needs {
        need.rule_out(|set, flavor| topology_mismatch(set, flavor, queue, catalog))?;
    }
    Ok(needs)
}

fn has_only_topology_flavors(queue: &ClusterQueue, catalog: &Catalog) -> bool {
    queue.spec.flavor_names().all(|flavor| catalog.is_topology_flavor(flavor))
}

/// Whether Kueue must also find nodes for the Workload, so that free quota may not be enough.
pub fn has_topology(workload: &Workload, queue: &ClusterQueue, catalog: &Catalog) -> bool {
    workload.spec.pod_sets.iter().any(PodSet::asks_for_topology)
        || has_only_topology_flavors(queue, catalog)
}

fn topology_mismatch(
    set: &PodSet,
    flavor: &str,
    queue: &ClusterQueue,
    catalog: &Catalog,
) -> Option<String> {
    let flavor_has_topology = catalog.flavor(flavor).ok()?.topology_name.is_some();
    if set.asks_for_topology() {
        // A flavor of resources that no node provides, such as credits, needs no topology.
        if !flavor_has_topology && has_quota_for_pods(queue, flavor, set) {
            return Some("it has no topology".to_owned());
        }
    } else if flavor_has_topology && !has_only_topology_flavors(queue, catalog) {
        return Some("it takes only pods that ask for a topology".to_owned());
    }
    None
}

/// Whether the flavor has quota for any resource that the PodSet's pods themselves request.
fn has_quota_for_pods(queue: &ClusterQueue, flavor: &str, set: &PodSet) -> bool {
    let requests = set.template.spec.requests();
    let groups = &queue.spec.resource_groups;
    requests.iter().any(|(name, _)| groups.iter().any(|group| group.quota(flavor, name).is_some()))
}

struct Search<'a> {
    needs: Vec<FlavorNeed<'a>>,
    queue: &'a ClusterQueue,
    tree: &'a Tree<'a>,
}

impl Search<'_> {
    fn run(mut self) -> Fit {
        if let Some(taken) = self.first_try(&ByFlavor::default(), &[]) {
            return Fit::Now(taken);
        }
        let free = self.by_flavor(|room| room.free);
        let capacity = self.by_flavor(|room| room.capacity);
        let asked: Resources = self.needs.iter().map(|need| need.amounts.clone()).sum();
        let by_size = |a: &ByFlavor, b: &ByFlavor| size(a, &asked).total_cmp(&size(b, &asked));

        // A flavor that is too small for a need by itself is no part of any mix that fits.
        let mut is_hopeless = false;
        for need in &mut self.needs {
            let excess =
                |flavor: &str| charge(std::slice::from_ref(need), &[flavor]).beyond(&capacity);
            let mut kept = need.flavors.clone();
            kept.retain(|flavor| excess(flavor).is_empty());
            if kept.is_empty() {
                is_hopeless = true;
            } else {
                need.flavors = kept;
            }
        }
        let mixes =
            self.needs.iter().map(|need| need.flavors.iter().copied()).multi_cartesian_product();
        let mixes = mixes.take(MOST_MIXES).map(|mix| charge(&self.needs, &mix)).collect_vec();
        let excess = mixes.iter().map(|taken| taken.beyond(&capacity)).min_by(by_size);
        if let Some(excess) = excess
            && !excess.is_empty()
        {
            if is_hopeless || mixes.len() < MOST_MIXES {
                return Fit::Never(Misfit::Short(excess));
            }
            return Fit::Unknown("its PodSets can have too many mixes of flavors to try");
        }
        let possible = mixes.iter().filter(|taken| taken.beyond(&capacity).is_empty());
        let mut shortfalls = possible.map(|taken| taken.beyond(&free)).sorted_by(by_size);
        // Kueue tries some other mixes after its first, but which depends on what it tried before.
        match shortfalls.find(|short| short.is_empty() || self.is_enough(short)) {
            Some(short) if !short.is_empty() => Fit::Later(short),
            _ => Fit::Unknown(
                "it takes a mix of flavors that Kueue may not try; choose flavors with node selectors",
            ),
        }
    }

    /// One figure of the queue's room, for each flavor and resource that the queue has.
    fn by_flavor(&self, figure: fn(Room) -> Quantity) -> ByFlavor {
        let all = self.queue.nominal();
        all.iter()
            .map(|(flavor, name, _)| (flavor, name, figure(self.room(flavor, name))))
            .collect()
    }

    fn room(&self, flavor: &str, resource: &str) -> Room {
        self.tree.room(&self.queue.meta.name, flavor, resource)
    }

    /// Whether Kueue's first choice of flavors fits once `returned` is free. A queue that avoids
    /// borrowing may choose differently by who returns each flavor, so every case must fit.
    fn is_enough(&self, returned: &ByFlavor) -> bool {
        if !self.queue.avoids_borrowing() {
            return self.first_try(returned, &[]).is_some();
        }
        let mut cases = returned.flavors().map(|(flavor, _)| flavor).powerset().take(MOST_MIXES);
        cases.all(|by_own_queue| self.first_try(returned, &by_own_queue).is_some())
    }

    /// The Workload's charge, if Kueue's first choice of flavors fits once `returned` is free too.
    /// The flavors in `by_own_queue` are returned by the Workload's own queue.
    fn first_try(&self, returned: &ByFlavor, by_own_queue: &[&str]) -> Option<ByFlavor> {
        let room = |flavor: &str, resource: &str| {
            let mut room = self.room(flavor, resource);
            let more = returned.get(flavor, resource);
            room.free = room.free + more;
            if by_own_queue.contains(&flavor) {
                room.within.iter_mut().for_each(|within| *within = *within + more);
            }
            room
        };
        let taken = charge(&self.needs, &first_choice(&self.needs, self.queue, room));
        let has_room = taken.iter().all(|(flavor, name, amount)| amount <= room(flavor, name).free);
        if has_room { Some(taken) } else { None }
    }
}

/// The size of a shortage. Each resource counts by its share of what was asked for, and
/// accelerators count most.
fn size(short: &ByFlavor, asked: &Resources) -> f64 {
    let share = |(_, resource, amount): (&str, &str, Quantity)| {
        let weight = if Resources::is_accelerator(resource) { 100.0 } else { 1.0 };
        weight * amount.to_f64() / asked.get(resource).to_f64()
    };
    short.iter().map(share).sum()
}

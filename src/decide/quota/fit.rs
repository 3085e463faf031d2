//! Whether Kueue has the quota for a Workload, and if not, the least that would change that.

use itertools::Itertools;

use super::need::{Misfit, Need, charge, first_choice, needs};
use super::tree::{Room, Tree};
use crate::model::api::{ByFlavor, ClusterQueue, Kind, PodSet, Quantity, Resources, Workload};
use crate::model::catalog::Catalog;

/// The ways to give each need a flavor grow exponentially, so only so many are tried.
const MOST_MIXES: usize = 512;

/// By quota alone, and with nothing preempted.
#[derive(Debug)]
pub enum Fit {
    /// With what it would be charged.
    Now(ByFlavor),
    /// Once this much is given back.
    Later(ByFlavor),
    /// Not even with nothing else in its queue and its cohorts.
    Never(Misfit),
    /// With the reason.
    Unknown(&'static str),
}

impl Fit {
    pub fn for_workload(
        workload: &Workload,
        queue: &ClusterQueue,
        tree: &Tree,
        catalog: &Catalog,
    ) -> Self {
        let has_devices = |set: &PodSet| !set.template.spec.resource_claims.is_empty();
        if workload.status.pod_requests.is_empty() && workload.spec.pod_sets.iter().any(has_devices)
        {
            return Self::Unknown("only Kueue can count the devices that it claims");
        }
        if !queue.spec.cohort_name.is_empty() && catalog.unread.contains(&Kind::Cohort) {
            return Self::Unknown("you may not list Cohorts, which can have quota of their own");
        }
        let placeable = needs(workload, queue, catalog).and_then(|mut needs| {
            let objection =
                |set: &PodSet, flavor: &str| topology_mismatch(set, flavor, queue, catalog);
            needs.iter_mut().try_for_each(|need| need.rule_out(objection)).map(|()| needs)
        });
        match placeable {
            Ok(needs) => Search { needs, queue, tree }.run(),
            Err(misfit) => Self::Never(misfit),
        }
    }
}

fn has_only_topology_flavors(queue: &ClusterQueue, catalog: &Catalog) -> bool {
    queue.spec.flavor_names().all(|flavor| catalog.is_topology_flavor(flavor))
}

/// Whether Kueue also has to find nodes for it, which quota does not tell.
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
    let why = match (set.asks_for_topology(), catalog.flavor(flavor).ok()?.topology_name.is_some())
    {
        // A flavor of resources that no node provides, such as credits, needs no topology.
        (true, false) => {
            let own = set.template.spec.requests();
            let groups = &queue.spec.resource_groups;
            let is_on_nodes = |name| groups.iter().any(|group| group.quota(flavor, name).is_some());
            own.iter().any(|(name, _)| is_on_nodes(name)).then_some("it has no topology")
        }
        (false, true) if !has_only_topology_flavors(queue, catalog) => {
            Some("it takes only pods that ask for a topology")
        }
        _ => None,
    };
    why.map(str::to_owned)
}

struct Search<'a> {
    needs: Vec<Need<'a>>,
    queue: &'a ClusterQueue,
    tree: &'a Tree<'a>,
}

impl Search<'_> {
    fn run(mut self) -> Fit {
        if let Some(taken) = self.first_try(&ByFlavor::default(), &[]) {
            return Fit::Now(taken);
        }
        let [free, capacity] = [|room: Room| room.free, |room: Room| room.capacity].map(|figure| {
            let all = self.queue.nominal();
            let rooms =
                all.iter().map(|(flavor, name, _)| (flavor, name, figure(self.room(flavor, name))));
            rooms.collect::<ByFlavor>()
        });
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
        if let Some(excess) = excess.filter(|excess| !excess.is_empty()) {
            return match is_hopeless || mixes.len() < MOST_MIXES {
                true => Fit::Never(Misfit::Short(excess)),
                false => Fit::Unknown("its PodSets can have too many mixes of flavors to try"),
            };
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

    fn room(&self, flavor: &str, resource: &str) -> Room {
        self.tree.room(&self.queue.meta.name, flavor, resource)
    }

    /// Who gives a flavor back decides whether taking it is borrowing, and so can change Kueue's choice.
    fn is_enough(&self, returned: &ByFlavor) -> bool {
        let flavors = returned.flavors().map(|(flavor, _)| flavor);
        let mut cases =
            flavors.filter(|_| self.queue.avoids_borrowing()).powerset().take(MOST_MIXES);
        cases.all(|by_own_queue| self.first_try(returned, &by_own_queue).is_some())
    }

    /// What it is charged, if Kueue's first choice of flavors fits once `returned` is free too.
    fn first_try(&self, returned: &ByFlavor, by_own_queue: &[&str]) -> Option<ByFlavor> {
        let room = |flavor: &str, resource: &str| {
            let (mut room, more) = (self.room(flavor, resource), returned.get(flavor, resource));
            room.free = room.free + more;
            if by_own_queue.contains(&flavor) {
                room.within.iter_mut().for_each(|within| *within = *within + more);
            }
            room
        };
        let taken = charge(&self.needs, &first_choice(&self.needs, self.queue, room));
        let has_room = taken.iter().all(|(flavor, name, amount)| amount <= room(flavor, name).free);
        has_room.then_some(taken)
    }
}

/// Each resource counts by its share of what was asked for, and accelerators count most.
fn size(short: &ByFlavor, asked: &Resources) -> f64 {
    let share = |(_, resource, amount): (&str, &str, Quantity)| {
        let weight = if Resources::is_accelerator(resource) { 100.0 } else { 1.0 };
        weight * amount.to_f64() / asked.get(resource).to_f64()
    };
    short.iter().map(share).sum()
}

//! Charging Workloads to one ClusterQueue, as embedded admission does.

use super::need::{FlavorNeed, Misfit, charge, first_choice, needs};
use super::tree::Tree;
use crate::model::api::{Assignment, ClusterQueue, PodSet, Resources, Workload};
use crate::model::catalog::Catalog;

/// One ClusterQueue's nominal quota, and what is charged against it.
#[derive(Clone)]
pub struct Ledger<'a> {
    queue: &'a ClusterQueue,
    catalog: &'a Catalog,
    tree: Tree<'a>,
}

impl<'a> Ledger<'a> {
    pub fn new(queue: &'a ClusterQueue, catalog: &'a Catalog) -> Self {
        Self { queue, catalog, tree: Tree::alone(queue) }
    }

    pub fn charging<'w>(mut self, workloads: impl IntoIterator<Item = &'w Workload>) -> Self {
        let charges = workloads.into_iter().map(Workload::charge_by_flavor);
        self.tree.charge(&self.queue.meta.name, &charges.sum());
        self
    }

    pub fn used(&self, flavor: &str) -> Resources {
        self.tree.used(&self.queue.meta.name).in_flavor(flavor)
    }

    /// Gives each PodSet the first flavors that suit it and have room, or says what is short in all.
    pub fn assign(&mut self, workload: &Workload) -> Result<Vec<Assignment>, Misfit> {
        let name = &self.queue.meta.name;
        let needs = needs(workload, self.queue, self.catalog)?;
        let room = |flavor: &str, resource: &str| self.tree.room(name, flavor, resource);
        let flavors = first_choice(&needs, self.queue, room);
        let taken = charge(&needs, &flavors);
        let short = taken.positive(|flavor, resource, amount| amount - room(flavor, resource).free);
        if !short.is_empty() {
            return Err(Misfit::Short(short));
        }
        self.tree.charge(name, &taken);
        let sets = workload.spec.pod_sets.iter();
        Ok(sets.map(|set| assignment(workload, set, &needs, &flavors)).collect())
    }
}

/// What one PodSet is assigned if each need gets the flavor at the same index.
fn assignment(
    workload: &Workload,
    set: &PodSet,
    needs: &[FlavorNeed],
    flavors: &[&str],
) -> Assignment {
    let mut assignment = Assignment {
        name: set.name.clone(),
        count: Some(workload.held(set)),
        ..Assignment::default()
    };
    for (need, flavor) in needs.iter().zip(flavors) {
        for (_, amounts) in need.parts.iter().filter(|(part, _)| part.name == set.name) {
            for (resource, _) in amounts.iter() {
                assignment.flavors.set(resource, *flavor);
            }
            assignment.resource_usage.add(amounts);
        }
    }
    assignment
}

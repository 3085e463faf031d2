use std::collections::BTreeMap;

use super::matching::mismatch;
use crate::api::{Assignment, ClusterQueue, PodSet, Quantity, ResourceGroup, Resources, Workload};
use crate::world::Catalog;

/// One ClusterQueue's nominal quota, and what is charged against it.
#[derive(Clone)]
pub struct Ledger<'a> {
    queue: &'a ClusterQueue,
    catalog: &'a Catalog,
    /// By flavor.
    used: BTreeMap<String, Resources>,
}

impl<'a> Ledger<'a> {
    pub fn new(queue: &'a ClusterQueue, catalog: &'a Catalog) -> Self {
        Self { queue, catalog, used: BTreeMap::new() }
    }

    pub fn charging<'w>(mut self, workloads: impl IntoIterator<Item = &'w Workload>) -> Self {
        for workload in workloads {
            for set in &workload.spec.pod_sets {
                if let Some(assignment) = workload.assignment(&set.name) {
                    self.charge(assignment, &workload.charge(set));
                }
            }
        }
        self
    }

    pub fn used(&self, flavor: &str) -> Resources {
        self.used.get(flavor).cloned().unwrap_or_default()
    }

    fn charge(&mut self, assignment: &Assignment, amounts: &Resources) {
        for (resource, amount) in amounts.iter() {
            if let Some(flavor) = assignment.flavors.get(resource) {
                self.used
                    .entry(flavor.clone())
                    .or_default()
                    .add(&Resources::from_iter([(resource, amount)]));
            }
        }
    }

    /// Gives each PodSet the first flavors that suit it and have room, or says what is short.
    /// A slice stays on the flavors of its `predecessor`, which must not be charged here.
    pub fn assign(
        mut self,
        workload: &Workload,
        predecessor: Option<&Workload>,
    ) -> Result<Vec<Assignment>, String> {
        let assign = |set: &PodSet| {
            let earlier = predecessor.and_then(|workload| workload.assignment(&set.name));
            let assignment = self.assign_set(set, workload.held(set), earlier);
            let assignment = assignment.map_err(|why| format!("PodSet {}: {why}", set.name))?;
            self.charge(&assignment, &assignment.resource_usage);
            Ok(assignment)
        };
        workload.spec.pod_sets.iter().map(assign).collect()
    }

    fn assign_set(
        &self,
        set: &PodSet,
        count: u32,
        earlier: Option<&Assignment>,
    ) -> Result<Assignment, String> {
        let groups = &self.queue.spec.resource_groups;
        let covers = |group: &ResourceGroup, resource: &str| {
            group.covered_resources.iter().any(|name| name == resource)
        };
        let is_covered = |resource: &str| groups.iter().any(|group| covers(group, resource));
        let mut each = set.template.spec.requests();
        if is_covered("pods") {
            each.add(&Resources::from_iter([("pods", Quantity::milli(1000))]));
        }
        let total = each.times(count);
        if let Some((resource, _)) =
            total.iter().find(|(name, amount)| *amount > Quantity::ZERO && !is_covered(name))
        {
            return Err(format!(
                "ClusterQueue {} has no quota for {resource}",
                self.queue.meta.name
            ));
        }
        let mut assignment =
            Assignment { name: set.name.clone(), count: Some(count), ..Assignment::default() };
        for group in groups {
            let asked: Resources =
                total.iter().filter(|(resource, _)| covers(group, resource)).collect();
            let Some((first, _)) = asked.iter().next() else { continue };
            let flavor = self.choose(
                group,
                set,
                &asked,
                earlier.and_then(|earlier| earlier.flavors.get(first)),
            )?;
            assignment
                .flavors
                .extend(asked.iter().map(|(resource, _)| (resource.to_owned(), flavor.to_owned())));
            assignment.resource_usage.add(&asked);
        }
        Ok(assignment)
    }

    fn choose<'g>(
        &self,
        group: &'g ResourceGroup,
        set: &PodSet,
        asked: &Resources,
        required: Option<&String>,
    ) -> Result<&'g str, String> {
        let mut reasons = Vec::new();
        for quota in
            group.flavors.iter().filter(|quota| required.is_none_or(|name| *name == quota.name))
        {
            let mut total = self.used(&quota.name);
            total.add(asked);
            let excess = total.beyond(&quota.nominal());
            let short: Resources =
                excess.iter().filter(|(name, _)| asked.get(name) > Quantity::ZERO).collect();
            let unsuitable = match self.catalog.flavor(&quota.name) {
                Some(flavor) => mismatch(&set.template.spec, flavor),
                None => Some("it does not exist".to_owned()),
            };
            reasons.push(match unsuitable {
                Some(why) => format!("flavor {} is unsuitable, as {why}", quota.name),
                None if short.is_empty() => return Ok(&quota.name),
                None => format!("flavor {} is short of {short}", quota.name),
            });
        }
        Err(reasons.join("; "))
    }
}

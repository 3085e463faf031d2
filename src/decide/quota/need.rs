//! What a Workload asks of its queue, in the parts that each get one flavor.

use itertools::Itertools;

use super::matching::mismatch;
use super::tree::Room;
use crate::decide::why::no_quota_message;
use crate::model::api::{
    ByFlavor, ClusterQueue, PodSet, Quantity, ResourceGroup, Resources, Workload,
};
use crate::model::catalog::Catalog;

/// The resources of one resource group, for one PodSet or for those that share a topology domain.
pub struct FlavorNeed<'a> {
    pub parts: Vec<(&'a PodSet, Resources)>,
    pub amounts: Resources,
    /// The flavors whose nodes suit the pods, in the queue's order.
    pub flavors: Vec<&'a str>,
}

/// Why a Workload does not fit. More quota in the same flavors would help only with `Short`.
#[derive(Debug, thiserror::Error)]
pub enum Misfit {
    #[error("{}", shortages(.0))]
    Short(ByFlavor),
    #[error("{}", no_quota_message(.pod_set, .queue, .resource))]
    NoQuota { pod_set: String, queue: String, resource: String },
    #[error("PodSet {pod_set}: {}", reasons.join("; "))]
    NoFlavor { pod_set: String, reasons: Vec<String> },
}

fn shortages(short: &ByFlavor) -> String {
    let sentence = |(flavor, amounts): (&str, &Resources)| {
        format!("flavor {flavor} is short of {}", amounts.for_people())
    };
    short.flavors().map(sentence).join("; ")
}

/// The Workload's needs, in the order in which Kueue gives them flavors.
pub fn needs<'a>(
    workload: &'a Workload,
    queue: &'a ClusterQueue,
    catalog: &Catalog,
) -> Result<Vec<FlavorNeed<'a>>, Misfit> {
    let domain = |set: &'a PodSet| set.topology_request.as_ref()?.pod_set_group_name.as_ref();
    // PodSets that share a topology domain get their flavors together, as one team.
    let mut teams: Vec<Vec<(&PodSet, Resources)>> = Vec::new();
    for set in &workload.spec.pod_sets {
        let member = (set, request(workload, set, queue, catalog)?);
        match teams
            .iter_mut()
            .find(|team| domain(set).is_some() && domain(team[0].0) == domain(set))
        {
            Some(team) => team.push(member),
            None => teams.push(vec![member]),
        }
    }
    let pairs = teams.iter().cartesian_product(&queue.spec.resource_groups);
    pairs
        .filter_map(|(team, group)| FlavorNeed::in_group(team, group, catalog).transpose())
        .collect()
}

/// What Kueue charges for all the pods of one PodSet.
fn request(
    workload: &Workload,
    set: &PodSet,
    queue: &ClusterQueue,
    catalog: &Catalog,
) -> Result<Resources, Misfit> {
    let rules = catalog.quota_rules.as_ref();
    let by_kueue = workload.status.pod_requests.iter().find(|request| request.name == set.name);
    let each = match (by_kueue, rules) {
        (Some(request), _) => request.resources.clone(),
        (None, Some(rules)) => rules.charge(&set.template.spec.requests()),
        (None, None) => set.template.spec.requests(),
    };
    // Kueue counts in whole millicores, and in whole units of all else.
    let step = |resource| Quantity::milli(if resource == "cpu" { 1 } else { 1000 });
    let rounded = each.iter().map(|(resource, amount)| (resource, amount.round_up(step(resource))));
    let mut each = rounded.collect_vec();
    if queue.covers("pods") {
        each.push(("pods", Quantity::milli(1000)));
    }
    let total = Resources::from_iter(each).times(workload.held(set));
    if rules.is_some_and(|rules| rules.ignores_undeclared()) {
        return Ok(total);
    }
    for resource in total.names_by_interest() {
        if total.get(resource) > Quantity::ZERO && !queue.covers(resource) {
            return Err(Misfit::NoQuota {
                pod_set: set.name.clone(),
                queue: queue.meta.name.clone(),
                resource: resource.to_owned(),
            });
        }
    }
    Ok(total)
}

impl<'a> FlavorNeed<'a> {
    /// What the PodSets of `team` need from one resource group, if they need anything.
    fn in_group(
        team: &[(&'a PodSet, Resources)],
        group: &'a ResourceGroup,
        catalog: &Catalog,
    ) -> Result<Option<Self>, Misfit> {
        let parts = team.iter().map(|(set, all)| (*set, all.only(|name| group.covers(name))));
        let parts = parts.collect_vec();
        let amounts: Resources = parts.iter().map(|(_, amounts)| amounts.clone()).sum();
        if amounts.is_empty() {
            return Ok(None);
        }
        let flavors = group.flavors.iter().map(|quota| quota.name.as_str()).collect();
        let mut need = Self { parts, amounts, flavors };
        need.rule_out(|set, flavor| mismatch(&set.template.spec, catalog.flavor(flavor).ok()?))?;
        Ok(Some(need))
    }

    /// Drops each flavor against which one of its PodSets has an `objection`.
    pub fn rule_out(
        &mut self,
        objection: impl Fn(&PodSet, &str) -> Option<String>,
    ) -> Result<(), Misfit> {
        let mut reasons = Vec::new();
        self.flavors.retain(|flavor| {
            let Some(why) = self.parts.iter().find_map(|(set, _)| objection(set, flavor)) else {
                return true;
            };
            reasons.push(format!("flavor {flavor} is unsuitable, as {why}"));
            false
        });
        if self.flavors.is_empty() {
            let pod_set = self.parts.iter().map(|(set, _)| &set.name).join(" and ");
            return Err(Misfit::NoFlavor { pod_set, reasons });
        }
        Ok(())
    }
}

/// Kueue's first try: each need in turn takes the first flavor with room, or else its first flavor.
pub fn first_choice<'a>(
    needs: &[FlavorNeed<'a>],
    queue: &ClusterQueue,
    room: impl Fn(&str, &str) -> Room,
) -> Vec<&'a str> {
    let mut taken = ByFlavor::default();
    let mut chosen = Vec::new();
    for need in needs {
        let mut with_room = need
            .flavors
            .iter()
            .filter_map(|&flavor| Some((flavor, borrowing_level(need, flavor, &taken, &room)?)));
        let best = if queue.avoids_borrowing() {
            with_room.min_by_key(|(_, level)| *level)
        } else {
            with_room.next()
        };
        if let Some(flavor) = best.map(|(flavor, _)| flavor).or(need.flavors.first().copied()) {
            taken.add_to(flavor, &need.amounts);
            chosen.push(flavor);
        }
    }
    chosen
}

/// How many levels up its cohorts the need would borrow from, on top of what is `taken` already.
/// `None` if the flavor has no room.
fn borrowing_level(
    need: &FlavorNeed,
    flavor: &str,
    taken: &ByFlavor,
    room: impl Fn(&str, &str) -> Room,
) -> Option<usize> {
    let mut highest = 0;
    for (resource, amount) in need.amounts.iter() {
        let room = room(flavor, resource);
        let total = taken.get(flavor, resource) + amount;
        if total > room.free.max(Quantity::ZERO) {
            return None;
        }
        let level = room.within.iter().take_while(|within| total > **within).count();
        highest = highest.max(level);
    }
    Some(highest)
}

/// The total charge if each need gets the flavor at the same index.
pub fn charge(needs: &[FlavorNeed], flavors: &[&str]) -> ByFlavor {
    let mut all = ByFlavor::default();
    needs.iter().zip(flavors).for_each(|(need, flavor)| all.add_to(flavor, &need.amounts));
    all.positive(|_, _, amount| amount)
}

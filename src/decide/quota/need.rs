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
pub struct Need<'a> {
    pub parts: Vec<(&'a PodSet, Resources)>,
    pub amounts: Resources,
    /// Those whose nodes suit the pods, in the queue's order.
    pub flavors: Vec<&'a str>,
}

/// More quota in the same flavors would help only what is `Short`.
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

/// In the order in which Kueue gives them flavors.
pub fn needs<'a>(
    workload: &'a Workload,
    queue: &'a ClusterQueue,
    catalog: &Catalog,
) -> Result<Vec<Need<'a>>, Misfit> {
    let domain = |set: &'a PodSet| set.topology_request.as_ref()?.pod_set_group_name.as_ref();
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
    pairs.filter_map(|(team, group)| Need::of(team, group, catalog).transpose()).collect()
}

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
    let each = each.iter().map(|(resource, amount)| (resource, amount.round_up(step(resource))));
    let pod = queue.covers("pods").then_some(("pods", Quantity::milli(1000)));
    let total = each.chain(pod).collect::<Resources>().times(workload.held(set));
    let is_lacking = |name: &&str| total.get(name) > Quantity::ZERO && !queue.covers(name);
    let lacking = total.names_by_interest().find(is_lacking).map(str::to_owned);
    match lacking.filter(|_| !rules.is_some_and(|rules| rules.ignores_undeclared())) {
        Some(resource) => Err(Misfit::NoQuota {
            pod_set: set.name.clone(),
            queue: queue.meta.name.clone(),
            resource,
        }),
        None => Ok(total),
    }
}

impl<'a> Need<'a> {
    fn of(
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
            let why = self.parts.iter().find_map(|(set, _)| objection(set, flavor));
            reasons
                .extend(why.iter().map(|why| format!("flavor {flavor} is unsuitable, as {why}")));
            why.is_none()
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
    needs: &[Need<'a>],
    queue: &ClusterQueue,
    room: impl Fn(&str, &str) -> Room,
) -> Vec<&'a str> {
    let mut taken = ByFlavor::default();
    let choose = |need: &Need<'a>| {
        // From how far up its cohorts it would borrow, if there is room at all.
        let reach = |flavor: &'a str| {
            let levels = need.amounts.iter().map(|(resource, amount)| {
                let (room, total) = (room(flavor, resource), taken.get(flavor, resource) + amount);
                let level = room.within.iter().take_while(|within| total > **within).count();
                (total <= room.free.max(Quantity::ZERO)).then_some(level)
            });
            let level = levels.collect::<Option<Vec<_>>>()?.into_iter().max();
            Some((level.filter(|_| queue.avoids_borrowing()), flavor))
        };
        let best = need.flavors.iter().copied().filter_map(reach).min_by_key(|(level, _)| *level);
        let flavor = best.map(|(_, flavor)| flavor).or(need.flavors.first().copied())?;
        taken.add_to(flavor, &need.amounts);
        Some(flavor)
    };
    needs.iter().filter_map(choose).collect()
}

/// What the needs come to if each gets the flavor beside it.
pub fn charge(needs: &[Need], flavors: &[&str]) -> ByFlavor {
    let mut all = ByFlavor::default();
    needs.iter().zip(flavors).for_each(|(need, flavor)| all.add_to(flavor, &need.amounts));
    all.positive(|_, _, amount| amount)
}

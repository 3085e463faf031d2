//! What Kueue could still admit on a site, by arithmetic that is not rayquota's.

use serde_json::Value;
use support::audit::{self, Amounts, charge_in_flavor};
use support::shapes::GPU;
use support::stand_in::{items, label, name};

use super::site::{NODE_CPUS, POOL, Pool, Sharing, flavor_name};
use super::world::{World, is_optional, priority};
use crate::kueue::HOST;

/// So many pods that are alike, and so get one flavor.
#[derive(Clone, Debug)]
pub struct Pods {
    pub count: i64,
    pub millicores: i64,
    pub has_gpu: bool,
    /// The flavor that their template is tied to.
    pub flavor: Option<String>,
}

#[derive(Clone)]
pub struct Ledger<'a> {
    world: &'a World<'a>,
    /// By queue, and then by pool.
    used: Vec<Vec<Amounts>>,
}

impl Pods {
    pub fn new(count: i64, template: &Value) -> Self {
        let each = Amounts::of_pod(&template["spec"], Amounts::asked_by);
        let flavor = template["spec"]["nodeSelector"][POOL].as_str().map(str::to_owned);
        Self { count, millicores: each.get("cpu"), has_gpu: each.get(GPU) > 0, flavor }
    }

    pub fn one(millicores: i64) -> Self {
        Self { count: 1, millicores, has_gpu: false, flavor: None }
    }

    /// All that a Workload asks for.
    pub fn of_workload(workload: &Value) -> Vec<Self> {
        let sets = items(&workload["spec"]["podSets"]).iter();
        sets.map(|set| Self::new(set["count"].as_i64().unwrap_or(0), &set["template"])).collect()
    }

    fn total(&self) -> Amounts {
        let each =
            Amounts::from_iter([("cpu", self.millicores), (GPU, 1000 * i64::from(self.has_gpu))]);
        each.scaled(self.count, 1)
    }
}

impl<'a> Ledger<'a> {
    pub fn now(world: &'a World<'a>) -> Self {
        Self::counting(world, |_, _| true)
    }

    pub fn empty(world: &'a World<'a>) -> Self {
        Self::counting(world, |_, _| false)
    }

    /// As if the queue's optional workers of up to this priority had given way.
    pub fn without_optional_workers(world: &'a World<'a>, queue: usize, up_to: i64) -> Self {
        Self::counting(world, |home, holder| {
            home != queue || !is_optional(holder) || priority(holder) > up_to
        })
    }

    fn counting(world: &'a World<'a>, counts: impl Fn(usize, &Value) -> bool) -> Self {
        let mut used = Vec::new();
        for queue in 0..world.site.queues.len() {
            let in_pool = |pool: &Pool| {
                let flavor = flavor_name(world.prefix, *pool);
                let holders = world.holders(queue).filter(|holder| counts(queue, holder));
                holders.map(|holder| charge_in_flavor(holder, &flavor)).sum()
            };
            used.push(world.site.pools.iter().map(in_pool).collect());
        }
        Self { world, used }
    }

    pub fn used(&self, queue: usize, pool: usize) -> &Amounts {
        &self.used[queue][pool]
    }

    /// In thousandths, with what the queue can borrow.
    fn free(&self, queue: usize, pool: usize, resource: &str) -> i64 {
        let site = self.world.site;
        let quota =
            |cpus| 1000 * if resource == GPU { site.pools[pool].gpus_beside(cpus) } else { cpus };
        let has_limits = pool == 0 && resource == "cpu";
        let nominal = |queue: usize| quota(site.queues[queue].cpus[pool]);
        let used = |queue: usize| self.used[queue][pool].get(resource);
        if site.sharing == Sharing::NoCohort {
            return nominal(queue) - used(queue);
        }
        let kept = |queue: usize| match site.queues[queue].lending_limit {
            Some(limit) if has_limits => nominal(queue) - 1000 * limit,
            _ => 0,
        };
        let left_of_share =
            |queue: usize| nominal(queue) - kept(queue) - (used(queue) - kept(queue)).max(0);
        let mut in_cohort =
            quota(site.shared_cpus(pool)) + (0..site.queues.len()).map(left_of_share).sum::<i64>();
        if let Some(limit) = site.queues[queue].borrowing_limit.filter(|_| has_limits) {
            in_cohort = in_cohort.min(left_of_share(queue) + 1000 * limit);
        }
        (kept(queue) - used(queue)).max(0) + in_cohort
    }

    /// The pool of each part, if all fit. As in Kueue, each takes the first flavor that has room.
    pub fn place(&self, queue: usize, parts: &[Pods]) -> Option<Vec<(Pool, Pods)>> {
        let (mut ledger, mut placed) = (self.clone(), Vec::new());
        for pods in parts.iter().filter(|pods| pods.count > 0) {
            let total = pods.total();
            let suits = |&(index, pool): &(usize, &Pool)| {
                let flavor = flavor_name(self.world.prefix, *pool);
                (*pool != Pool::Gpu || pods.has_gpu)
                    && pods.flavor.as_ref().is_none_or(|tied| *tied == flavor)
                    && ["cpu", GPU].iter().all(|resource| {
                        total.get(resource) <= ledger.free(queue, index, resource).max(0)
                    })
            };
            let (index, pool) = self.world.site.pools.iter().enumerate().find(suits)?;
            ledger.used[queue][index] = total.plus(&ledger.used[queue][index]);
            placed.push((*pool, pods.clone()));
        }
        Some(placed)
    }
}

/// Whether the pods are sure to find nodes, however Kueue packs them. Only topology asks for that.
pub fn surely_has_nodes(world: &World, placed: &[(Pool, Pods)]) -> bool {
    if !world.site.has_topology {
        return true;
    }
    world.site.pools.iter().all(|pool| {
        let parts = || placed.iter().filter(|(other, _)| other == pool).map(|(_, pods)| pods);
        let Some(largest) = parts().map(|pods| pods.millicores).max() else { return true };
        let places: i64 =
            free_millicores(world, *pool).iter().map(|free| (free / largest).min(NODE_CPUS)).sum();
        places >= parts().map(|pods| pods.count).sum()
    })
}

/// For each node of the pool. Where quota is held for no pod, the emptiest nodes are left out.
fn free_millicores(world: &World, pool: Pool) -> Vec<i64> {
    let flavor = flavor_name(world.prefix, pool);
    let (mut free, mut pods_on_nodes) = (Vec::new(), 0);
    for node in world.nodes.iter().filter(|node| label(node, POOL) == flavor) {
        let is_here =
            |pod: &&Value| audit::is_live(pod) && pod["spec"]["nodeSelector"][HOST] == name(node);
        let pods: Vec<&Value> = world.all("Pod").filter(is_here).collect();
        pods_on_nodes += pods.len() as i64;
        // A pod that its user made smaller keeps a place of the old size, and a GPU pod takes a GPU.
        let taken: i64 = pods.iter().map(|pod| audit::used(pod).max(1000)).sum();
        free.push((1000 * NODE_CPUS - taken).max(0));
    }
    let places: i64 =
        world.all("Workload").map(|workload| audit::places_in_flavor(workload, &flavor)).sum();
    free.sort_unstable();
    free.truncate(free.len().saturating_sub((places - pods_on_nodes).max(0) as usize));
    free
}

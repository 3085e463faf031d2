//! What a claim reserves and uses just now, by flavor. Every reconciliation works this out, so
//! nothing here is allocated for each pod.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::{cluster_queue, is_accounted_for};
use crate::api::{Assignment, PodSet, Resources, Role, Workload};
use crate::cache::Claim;
use crate::claim::{Context, Reservation};

/// One PodSet of one Workload, or some pods that none pays for.
pub struct Holding<'a> {
    pub cluster_queue: Cow<'a, str>,
    pub role: Role,
    payer: Option<(&'a Workload, &'a PodSet)>,
    pods: u32,
    reserved: Resources,
    used: Resources,
}

/// One resource of a holding, in cores and bytes.
pub struct Amount<'a> {
    pub resource: &'a str,
    /// Empty if Kueue assigned none.
    pub flavor: &'a str,
    pub reserved: f64,
    pub used: f64,
}

pub fn holdings<'a>(claim: &Claim<'a>, context: &Context) -> Vec<Holding<'a>> {
    let with_quota = claim.workloads.iter().filter(|workload| workload.has_reservation());
    let mut all: Vec<Holding> = with_quota.flat_map(|w| w.sets()).map(Holding::reserved).collect();
    let mut live = claim.pods.iter().filter(|pod| pod.is_live()).peekable();
    if (all.is_empty() && live.peek().is_none()) || !is_accounted_for(claim, context) {
        return Vec::new();
    }
    let reservation = Reservation::of(claim);
    let paying_sets = all.iter().filter_map(|holding| Some(std::ptr::from_ref(holding.payer?.1)));
    let by_paying_set: HashMap<*const PodSet, usize> = paying_sets.zip(0..).collect();
    // For the pods that are in no burst, by their role and PodSet.
    let mut outside_bursts: BTreeMap<(Role, &str), usize> = BTreeMap::new();
    for pod in live {
        let index_of = |set: &PodSet| by_paying_set.get(&std::ptr::from_ref(set)).copied();
        let in_burst = reservation.burst_of(pod).and_then(|burst| burst.pod_set(&pod.pod_set));
        let index = in_burst.and_then(index_of).unwrap_or_else(|| {
            *outside_bursts.entry((pod.role, &pod.pod_set)).or_insert_with(|| {
                let payer = reservation.payer(pod.role, &pod.pod_set, context.config);
                payer.and_then(|(_, set)| index_of(set)).unwrap_or_else(|| {
                    all.push(Holding::unpaid(cluster_queue(claim, context), pod.role));
                    all.len() - 1
                })
            })
        });
        if let Some(holding) = all.get_mut(index) {
            holding.pods = holding.pods.saturating_add(1);
            holding.used.add(&pod.requests);
        }
    }
    for holding in &mut all {
        holding.count_what_pods_cannot_request();
        let copies = holding.payer.map_or(1, |(workload, _)| claim.copies_of(workload));
        if copies > 1 {
            holding.reserved = holding.reserved.times(copies);
            holding.used = holding.used.times(copies);
        }
    }
    all
}

impl<'a> Holding<'a> {
    fn reserved(payer @ (workload, set): (&'a Workload, &'a PodSet)) -> Self {
        Self {
            cluster_queue: workload.cluster_queue().unwrap_or_default().into(),
            role: set.role(),
            payer: Some(payer),
            pods: 0,
            reserved: workload.charge(set).times(workload.uses_quota().into()),
            used: Resources::default(),
        }
    }

    fn unpaid(cluster_queue: String, role: Role) -> Self {
        let (reserved, used) = Default::default();
        Self { cluster_queue: cluster_queue.into(), role, payer: None, pods: 0, reserved, used }
    }

    /// Kueue also charges for `pods`, and for what its resource transformations put out. Each live
    /// pod uses its share of those, or they would all look wasted.
    fn count_what_pods_cannot_request(&mut self) {
        let held = self.payer.map_or(0, |(workload, set)| workload.held(set));
        self.used.fill_from(&self.reserved.map(|all| all.share(held) * self.pods.min(held)));
    }

    fn assignment(&self) -> Option<&'a Assignment> {
        self.payer.and_then(|(workload, set)| workload.assignment(&set.name))
    }

    pub fn amounts(&self) -> impl Iterator<Item = Amount<'_>> {
        let flavors = self.assignment().map(|assigned| &assigned.flavors);
        // `used` names every resource that `reserved` does.
        let all = self.used.iter().map(move |(resource, used)| Amount {
            resource,
            flavor: flavors.and_then(|flavors| flavors.text(resource)).unwrap_or_default(),
            reserved: self.reserved.get(resource).to_f64(),
            used: used.to_f64(),
        });
        all.filter(|amount| amount.reserved > 0.0 || amount.used > 0.0)
    }
}

//! What a claim reserves and uses just now, by flavor. Every reconciliation works this out, so it
//! copies no pod and no PodSet.

use std::borrow::Cow;

use crate::model::api::{Resources, Role, StringMap, keys};
use crate::model::claim::{Account, Claim, Context, Reservation, Share};

/// One PodSet of one Workload, or the pods of one role that no PodSet pays for.
pub struct Holding<'a> {
    pub cluster_queue: Cow<'a, str>,
    pub role: Role,
    /// By resource name.
    flavors: Option<&'a StringMap>,
    reserved: Resources,
    used: Resources,
    unscheduled: Resources,
}

/// One resource of a holding, in cores and bytes.
pub struct Amount<'a> {
    pub resource: &'a str,
    /// Empty if Kueue assigned none.
    pub flavor: &'a str,
    pub reserved: f64,
    pub used: f64,
    /// The part of both whose pods wait for a node.
    pub unscheduled: f64,
}

pub fn holdings<'a>(claim: &Claim<'a>, context: &Context) -> Vec<Holding<'a>> {
    let has_quota = claim.workloads.iter().any(|workload| workload.has_reservation());
    let has_pods = claim.pods.iter().any(|pod| pod.is_live());
    if !(has_quota || has_pods) || !is_accounted_for(claim, context) {
        return Vec::new();
    }
    let reservation = Reservation::read(claim);
    let account = Account::read(claim, &reservation, context);

    let mut unpaid: Vec<Holding> = Vec::new();
    for pod in &account.unpaid {
        match unpaid.iter_mut().find(|holding| holding.role == pod.role) {
            Some(holding) => holding.used.add(&pod.requests),
            None => unpaid.push(Holding {
                cluster_queue: cluster_queue(claim, context).into(),
                role: pod.role,
                flavors: None,
                reserved: Resources::default(),
                used: pod.requests.clone(),
                unscheduled: Resources::default(),
            }),
        }
    }
    let spent = spent_shares(claim, &reservation);
    let shares = account.shares.iter().chain(&spent);
    let paid = shares.map(|share| Holding::new(share, claim.copies_of(share.workload)));
    paid.chain(unpaid).collect()
}

/// The PodSets that Kueue still charges for, although they pay for no pod and are about to go.
pub(super) fn spent_shares<'a>(claim: &Claim<'a>, reservation: &Reservation) -> Vec<Share<'a>> {
    let spent = claim.workloads.iter().copied();
    let spent = spent.filter(|workload| workload.uses_quota() && !reservation.contains(workload));
    spent
        .flat_map(|workload| workload.sets())
        .map(|(workload, set)| Share::new(workload, set))
        .collect()
}

pub(super) fn is_accounted_for(claim: &Claim, context: &Context) -> bool {
    context.manages_claim(claim)
        || claim.pods.iter().any(|pod| pod.meta.label(keys::CLAIM).is_some())
}

/// The ClusterQueue that the claim asks, or last ran on. Empty if there is none.
pub fn cluster_queue(claim: &Claim, context: &Context) -> String {
    let labelled = claim.owner().and_then(|owner| owner.queue());
    let queued_in = claim.workloads.first().map(|workload| workload.spec.queue_name.as_str());
    if let Some(name) = labelled.or(queued_in)
        && let Some(local_queue) = context.catalog.local_queue(&claim.id.namespace, name)
    {
        return local_queue.cluster_queue.clone();
    }
    let last = claim.pods.iter().find_map(|pod| pod.meta.label(keys::CLUSTER_QUEUE));
    last.unwrap_or_default().to_owned()
}

impl<'a> Holding<'a> {
    /// In a summary, one burst stands for several `copies` of itself.
    fn new(share: &Share<'a>, copies: u32) -> Self {
        let assignment = share.workload.assignment(&share.set.name);
        let reserved = share.reserved();
        Self {
            cluster_queue: share.workload.cluster_queue().unwrap_or_default().into(),
            role: share.role,
            flavors: assignment.map(|assigned| &assigned.flavors),
            reserved: reserved.times(copies),
            used: share.used(&reserved).times(copies),
            unscheduled: share.unscheduled(&reserved).times(copies),
        }
    }

    pub fn amounts(&self) -> impl Iterator<Item = Amount<'_>> {
        // `used` names every resource that `reserved` does.
        let all = self.used.iter().map(|(resource, used)| Amount {
            resource,
            flavor: self.flavors.and_then(|flavors| flavors.text(resource)).unwrap_or_default(),
            reserved: self.reserved.get(resource).to_f64(),
            used: used.to_f64(),
            unscheduled: self.unscheduled.get(resource).to_f64(),
        });
        all.filter(|amount| amount.reserved > 0.0 || amount.used > 0.0)
    }
}

//! Which Workload pays for which pod. The rules, the metrics and `status` all read this one account.

use super::pods::{Presence, presence};
use super::{Claim, Context, Reservation, Share};
use crate::model::api::{Pod, Role};

pub struct Account<'a> {
    /// One for each PodSet of the reservation: the core's first, then the bursts' from the oldest on.
    pub shares: Vec<Share<'a>>,
    /// The live pods that no PodSet pays for.
    pub unpaid: Vec<&'a Pod>,
}

impl<'a> Account<'a> {
    pub fn read(claim: &Claim<'a>, reservation: &Reservation<'a>, context: &Context) -> Self {
        let mut shares: Vec<Share> =
            reservation.core_sets().map(|(workload, set)| Share::new(workload, set)).collect();
        let core_shares = shares.len();
        // For each burst, where in `shares` its only PodSet is.
        let mut burst_shares = Vec::with_capacity(reservation.bursts.len());
        for burst in &reservation.bursts {
            match burst.spec.pod_sets.first() {
                Some(set) => {
                    burst_shares.push(Some(shares.len()));
                    shares.push(Share::new(burst, set));
                }
                None => burst_shares.push(None),
            }
        }
        let cleanup_payer = reservation.cleanup_payer(context.config).map(|(_, set)| &set.name);

        let mut unpaid = Vec::new();
        for &pod in &claim.pods {
            let index = match reservation.burst_index(pod) {
                Some(burst) => burst_shares.get(burst).copied().flatten(),
                None => shares.iter().take(core_shares).position(|share| match pod.role {
                    Role::RedisCleanup => cleanup_payer == Some(&share.set.name),
                    _ => pod.belongs_to(share.set),
                }),
            };
            match (index.and_then(|index| shares.get_mut(index)), presence(pod, context)) {
                (_, Presence::Absent) => {}
                (Some(share), Presence::Present) => share.pods.push(pod),
                (Some(share), Presence::Stuck) => share.stuck_pods.push(pod),
                (None, _) if pod.is_live() => unpaid.push(pod),
                (None, _) => {}
            }
        }
        for share in &mut shares {
            share.needed = share.present();
        }
        Self { shares, unpaid }
    }
}

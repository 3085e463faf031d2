//! Which of a claim's pods need quota.

use jiff::Timestamp;

use super::{Claim, Context, Subject};
use crate::model::api::{Pod, keys};

pub enum Presence {
    /// The pod runs, or could start at any moment without our consent.
    Present,
    /// The pod has been terminating for too long, and we no longer wait for it.
    Stuck,
    /// The pod has ended, waits behind our gate, or was deleted before it could start.
    Absent,
}

pub fn presence(pod: &Pod, context: &Context) -> Presence {
    if pod.ended {
        Presence::Absent
    } else if context.is_stuck(&pod.meta) {
        Presence::Stuck
    } else if pod.awaits_quota() || (pod.gated.is_some() && pod.meta.is_terminating()) {
        Presence::Absent
    } else {
        Presence::Present
    }
}

pub struct Pods<'a> {
    pub present: Vec<&'a Pod>,
    pub stuck: Vec<&'a Pod>,
    /// The pods behind our gate, in the order in which they get quota.
    pub waiting: Vec<&'a Pod>,
    /// KubeRay resumes a cluster only after its last pod is gone, and some pods that we do not pay
    /// for are still there. Quota would lie unused until they go.
    pub block_start: bool,
    /// When the next pod, cluster or job that is terminating counts as stuck.
    pub changes_at: Option<Timestamp>,
}

impl<'a> Pods<'a> {
    pub fn read(claim: &Claim<'a>, subject: &Subject, context: &Context) -> Self {
        let mut present = Vec::new();
        let mut stuck = Vec::new();
        for &pod in &claim.pods {
            match presence(pod, context) {
                Presence::Present => present.push(pod),
                Presence::Stuck => stuck.push(pod),
                Presence::Absent => {}
            }
        }
        let block_start = match subject.current {
            Some(ray) if ray.is_suspended() => stuck
                .iter()
                .chain(&claim.namesakes)
                .any(|pod| !pod.ended && pod.meta.label(keys::RAY_CLUSTER) == Some(&ray.meta.name)),
            _ => false,
        };
        let rays = claim.subject.iter().chain(&claim.clusters).map(|ray| &ray.meta);
        let metas = claim.pods.iter().map(|pod| &pod.meta).chain(rays);
        let changes_at = metas.filter_map(|meta| context.stuck_deadline(meta).pending()).min();
        Self { present, stuck, waiting: Self::waiting_among(&claim.pods), block_start, changes_at }
    }

    /// The pods behind our gate, in the order in which they get quota.
    pub fn waiting_among(pods: &[&'a Pod]) -> Vec<&'a Pod> {
        let mut waiting = pods.to_vec();
        waiting.retain(|pod| pod.awaits_quota() && !pod.meta.is_terminating());
        // A pod whose topology gate Kueue has lifted has a node in the core's topology. It comes
        // first, so that the core is what pays for it.
        waiting.sort_by_cached_key(|pod| {
            let index =
                pod.meta.label(keys::RAY_REPLICA_INDEX).and_then(|text| text.parse::<u32>().ok());
            (pod.has_gate(keys::TOPOLOGY_GATE), index, pod.replica())
        });
        waiting
    }
}

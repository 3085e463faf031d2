//! Which of a claim's pods need quota.

use jiff::Timestamp;

use super::{Context, Subject};
use crate::api::{Pod, keys};
use crate::cache::Claim;

pub struct Pods<'a> {
    /// Those that run, or could at any moment without our consent.
    pub present: Vec<&'a Pod>,
    /// Those behind our gate, in the order of their replicas.
    pub waiting: Vec<&'a Pod>,
    /// Those that have been terminating for too long, and are no longer waited for.
    pub stuck: Vec<&'a Pod>,
    /// KubeRay resumes a cluster only after its last pod is gone, and some that we do not pay for
    /// are still there. Quota would lie idle until they go.
    pub block_start: bool,
    /// When the next pod, cluster or job that is terminating counts as stuck.
    pub changes_at: Option<Timestamp>,
}

impl<'a> Pods<'a> {
    pub fn of(claim: &Claim<'a>, subject: &Subject, context: &Context) -> Self {
        let unfinished = claim.pods.iter().copied().filter(|pod| !pod.ended);
        let (stuck, mut present): (Vec<&Pod>, _) =
            unfinished.partition(|pod| context.is_stuck(&pod.meta));
        present.retain(|pod| {
            !(pod.awaits_quota() || (pod.gated.is_some() && pod.meta.is_terminating()))
        });

        let suspended = subject.current.filter(|ray| ray.is_suspended());
        let is_in_the_way = |pod: &&Pod| {
            !pod.ended
                && suspended
                    .is_some_and(|ray| pod.meta.label(keys::RAY_CLUSTER) == Some(&ray.meta.name))
        };
        let rays = claim.subject.iter().chain(&claim.clusters).map(|ray| &ray.meta);
        let metas = claim.pods.iter().map(|pod| &pod.meta).chain(rays);
        Self {
            block_start: stuck.iter().chain(&claim.namesakes).any(is_in_the_way),
            changes_at: metas.filter_map(|meta| context.stuck_deadline(meta).pending()).min(),
            present,
            waiting: Self::waiting_among(&claim.pods),
            stuck,
        }
    }

    /// Those behind our gate, in the order in which they get quota.
    pub fn waiting_among(pods: &[&'a Pod]) -> Vec<&'a Pod> {
        let is_waiting = |pod: &&Pod| pod.awaits_quota() && !pod.meta.is_terminating();
        let mut waiting: Vec<&Pod> = pods.iter().copied().filter(is_waiting).collect();
        // One that Kueue has given a place in the core's topology comes first, and so stays there.
        waiting.sort_by_cached_key(|pod| {
            let index =
                pod.meta.label(keys::RAY_REPLICA_INDEX).and_then(|text| text.parse::<u32>().ok());
            (pod.has_gate(keys::TOPOLOGY_GATE), index, pod.replica())
        });
        waiting
    }
}

//! Telling whether the last fresh view of a claim still serves.
//!
//! A fresh view guards against pods that the cache has yet to show. KubeRay makes no more workers
//! than a spec that it has seen asks for, and gated ones need no quota. So one fresh view serves for
//! as long as the specs stay the same, however many workers leave.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::api::Role;
use crate::model::claim::Facts;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// A hash of all that limits which pods the claim can come to have.
    pub hash: u64,
    pub is_settled: bool,
    pub is_shrinking: bool,
}

impl Bounds {
    /// `None` unless the claim has workers, and a core that stands alone.
    pub fn read(Facts { claim, reservation, pods, demand, .. }: &Facts) -> Option<Self> {
        let core = reservation.core?;
        let has_workers = pods.present.iter().any(|pod| pod.role == Role::Worker);
        if !has_workers
            || !reservation.inherited.is_empty()
            || !reservation.waiting_cores.is_empty()
        {
            return None;
        }
        let mut hasher = DefaultHasher::new();
        core.meta.uid.hash(&mut hasher);
        for cluster in &claim.clusters {
            (&cluster.meta.uid, cluster.meta.is_terminating(), cluster.is_on()).hash(&mut hasher);
            for group in cluster.worker_groups() {
                let ungated_pods = if group.is_gated() { None } else { Some(group.pod_count()) };
                (&group.group_name, ungated_pods).hash(&mut hasher);
            }
        }
        // No spec limits the pods of a Job, so each change in these takes a fresh view.
        for share in demand.shares.iter().filter(|share| share.role != Role::Worker) {
            share.needed.hash(&mut hasher);
        }
        Some(Self {
            hash: hasher.finish(),
            is_settled: demand.is_settled,
            is_shrinking: demand.is_shrinking,
        })
    }
}

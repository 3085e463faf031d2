//! What rayquota would change in a cluster that does not have it yet.

mod switch;
mod tally;
#[cfg(test)]
pub mod tests;
mod uncovered;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use switch::{QueueChange, Switch};
pub use tally::Tally;
pub use uncovered::Cause;

use super::naming::qualified;
use crate::model::api::{Meta, Object, Pod, Ray, Role};
use crate::model::cache::Cache;
use crate::model::claim::{Claim, Context};
use crate::model::podsets::at_minimum;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    /// The Ray objects that users made, which leaves out the clusters of jobs and services.
    pub objects: usize,
    pub namespaces: usize,
    /// The pods of queued objects that have no quota or too little, and what they lack.
    pub uncovered: BTreeMap<Cause, Tally>,
    /// The objects that Kueue does not queue, and their pods.
    pub without_queue: Tally,
    /// The running workers that could be optional.
    pub above_minimum: Tally,
    pub switch: Switch,
}

impl Survey {
    /// `context` has the configuration that follows Kueue's and the operator's.
    pub fn new(cache: &Cache, namespace: Option<&str>, context: &Context) -> Self {
        let is_asked = |meta: &Meta| namespace.is_none_or(|asked| asked == meta.namespace);
        let mut survey = Self::default();
        let rays = cache.objects().filter_map(Object::as_ray);
        let made_by_users: Vec<&Ray> =
            rays.filter(|ray| !ray.is_child() && is_asked(&ray.meta)).collect();
        survey.objects = made_by_users.len();
        survey.namespaces =
            BTreeSet::from_iter(made_by_users.iter().map(|ray| &ray.meta.namespace)).len();

        let others = OtherWorkloads::new(cache);
        let mut seen = BTreeSet::new();
        for id in namespace.map_or_else(|| cache.claims(), |asked| cache.claims_in(asked)) {
            let mut claim = cache.claim(&id);
            seen.extend(claim.pods.iter().map(|pod| pod.meta.uid.as_str()));
            claim.pods.retain(|pod| !others.pay_for(&pod.meta));
            // A RayService that waits has no cluster yet, and so its claim has no subject.
            let waiting_service = cache.ray(&id.uid).filter(|ray| ray.is_suspended());
            let owner = claim.owner().or(waiting_service);
            if owner.is_some_and(|ray| context.is_wrapped(ray, None) || others.pay_for(&ray.meta)) {
                continue;
            }
            survey.add(&claim, owner, cache, context);
        }
        for pod in cache.objects().filter_map(Object::as_pod) {
            let has_claim = seen.contains(pod.meta.uid.as_str());
            if pod.is_live() && is_asked(&pod.meta) && !has_claim && !others.pay_for(&pod.meta) {
                uncovered::add_orphan(&mut survey.uncovered, pod, context);
            }
        }
        survey.switch.queues.retain(|_, queue| queue.is_changed());
        survey
    }

    fn add(&mut self, claim: &Claim, owner: Option<&Ray>, cache: &Cache, context: &Context) {
        let target = owner.map(Ray::target).or_else(|| claim.subject_target());
        let Some(target) = target.or(claim.clusters.first().map(|ray| ray.target())) else {
            return;
        };
        let name = qualified(&target);
        if context.manages_claim(claim) || owner.is_some_and(|ray| context.manages(ray)) {
            uncovered::add_claim(&mut self.uncovered, &name, claim, context);
            self.add_workers_above_minimum(&name, claim);
            self.switch.add(&name, claim, owner, cache, context);
            return;
        }
        if owner.is_some_and(|ray| !ray.has_ended()) {
            self.without_queue.add(&name, 0, &Default::default());
        }
        for pod in claim.pods.iter().filter(|pod| pod.is_live()) {
            self.without_queue.add(&name, 1, &pod.requests);
        }
    }

    fn add_workers_above_minimum(&mut self, name: &str, claim: &Claim) {
        let Some(cluster) = claim.running_cluster() else { return };
        if claim.owner().is_none_or(|ray| ray.has_ended() || ray.meta.is_terminating()) {
            return;
        }
        let smallest = at_minimum(cluster.clone());
        for (group, least) in cluster.worker_groups().iter().zip(smallest.worker_groups()) {
            let pod_set = group.pod_set();
            let is_member = |pod: &&&Pod| pod.role == Role::Worker && pod.pod_set == pod_set;
            let members = claim.pods.iter().filter(is_member);
            let running = members.filter(|pod| pod.is_live() && !pod.meta.is_terminating());
            for pod in running.take(group.pod_count() as usize).skip(least.pod_count() as usize) {
                self.above_minimum.add(name, 1, &pod.requests);
            }
        }
    }

    pub fn finds_a_gain(&self) -> bool {
        !self.uncovered.is_empty() || self.above_minimum.pods > 0 || !self.switch.queues.is_empty()
    }
}

/// The UIDs of the pods, Jobs and wrappers that Kueue's other integrations hold quota for.
struct OtherWorkloads<'a>(BTreeSet<&'a str>);

impl<'a> OtherWorkloads<'a> {
    fn new(cache: &'a Cache) -> Self {
        let held = cache.workloads().filter(|workload| workload.uses_quota());
        let others = held.filter(|workload| workload.subject().is_none());
        let owners = others.flat_map(|workload| &workload.meta.owner_references);
        Self(owners.map(|owner| owner.uid.as_str()).collect())
    }

    fn pay_for(&self, meta: &Meta) -> bool {
        self.0.contains(meta.uid.as_str())
            || meta.any_controller().is_some_and(|owner| self.0.contains(owner.uid.as_str()))
    }
}

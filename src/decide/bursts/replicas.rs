//! Changes of `replicas`, which KubeRay acts on without knowing that some pods wait for quota.

use std::collections::BTreeSet;

use crate::decide::edits::{MOST_WAITING_PODS, Refusal, Request, Review};
use crate::model::api::{Kind, Pod, Ray, Role, StartRecord, WorkerGroup};
use crate::model::claim::{Pods, suspend};

fn total(ray: &Ray, pods_of: impl Fn(&WorkerGroup) -> u32) -> u64 {
    ray.worker_groups().iter().map(|group| u64::from(pods_of(group))).sum()
}

fn is_running_cluster(ray: &Ray) -> bool {
    ray.kind() == Kind::RayCluster && ray.is_on() && !ray.is_dispatched()
}

/// The groups from which KubeRay is about to delete any pods that it likes, though some may be waiting.
fn lowered_groups<'a>(old: &'a Ray, new: &'a Ray) -> impl Iterator<Item = &'a WorkerGroup> {
    new.worker_groups().iter().filter(move |group| {
        let before = old.worker_group(&group.pod_set());
        !new.autoscales()
            && before
                .is_some_and(|before| before.is_gated() && group.pod_count() < before.pod_count())
    })
}

/// Whether the review depends on the cluster's pods.
pub fn needs_pods(request: &Request) -> bool {
    let Some(old) = request.old.filter(|old| is_running_cluster(old)) else { return false };
    total(request.new, WorkerGroup::pod_count) > MOST_WAITING_PODS
        || lowered_groups(old, request.new).next().is_some()
}

fn pods_above_minimum(ray: &Ray) -> u64 {
    total(ray, |group| group.pod_count() - group.min_pod_count())
}

/// For an object that has yet to run.
pub fn check_waiting_pods(ray: &Ray) -> Result<(), Refusal> {
    match pods_above_minimum(ray) {
        0..=MOST_WAITING_PODS => Ok(()),
        pods => Err(Refusal::TooManyWaitingPods { object: ray.target(), pods }),
    }
}

impl Review<'_> {
    pub fn refuse_a_flood_of_pods(&self, before: Option<&Ray>) -> Result<(), Refusal> {
        // Refusing a new child would tell nobody, and its parent has been through this.
        if self.request.old.is_none() && self.request.parent.is_some() {
            return Ok(());
        }
        let could_wait = |ray: &Ray| {
            if before.is_some_and(is_running_cluster) {
                let is_running = |pod: &&&Pod| pod.role == Role::Worker && !pod.awaits_quota();
                let running = self.request.pods.iter().filter(is_running).count();
                total(ray, WorkerGroup::pod_count).saturating_sub(running as u64)
            } else if let Some(service) = before.filter(|old| old.kind() == Kind::RayService) {
                // KubeRay adds a new group to the running cluster, where all its pods wait.
                let is_new = |group: &WorkerGroup| service.worker_group(&group.pod_set()).is_none();
                pods_above_minimum(ray)
                    + total(ray, |group| if is_new(group) { group.min_pod_count() } else { 0 })
            } else {
                pods_above_minimum(ray)
            }
        };
        let pods = could_wait(&self.object);
        if pods > MOST_WAITING_PODS && pods > before.map_or(0, could_wait) {
            return Err(Refusal::TooManyWaitingPods { object: self.object.target(), pods });
        }
        Ok(())
    }

    /// Names the pods that wait for quota in `workersToDelete`, so that they go before those that run.
    pub fn delete_waiting_pods_first(&mut self, old: &Ray) {
        let Some(started) = self.object.started().filter(|_| is_running_cluster(&self.object))
        else {
            return;
        };
        let lowered: Vec<String> =
            lowered_groups(old, &self.object).map(WorkerGroup::pod_set).collect();
        let waiting = Pods::waiting_among(&self.request.pods);
        let mut has_named = false;
        let groups =
            self.object.cluster_mut().into_iter().flat_map(|spec| &mut spec.worker_group_specs);
        for group in groups.filter(|group| lowered.contains(&group.pod_set())) {
            let (pod_set, mut names) = (group.pod_set(), group.workers_to_delete().to_vec());
            let named: BTreeSet<String> = names.iter().cloned().collect();
            let stays = |pod: &&&Pod| {
                pod.role == Role::Worker
                    && pod.pod_set == pod_set
                    && !named.contains(&pod.meta.name)
            };
            let staying = self.request.pods.iter().filter(stays).count();
            let surplus = staying.saturating_sub(group.pod_count() as usize);
            let last_in_line = waiting.iter().rev().filter(stays).take(surplus);
            names.extend(last_in_line.map(|pod| pod.meta.name.clone()));
            if names.len() > group.workers_to_delete().len() {
                group.set_workers_to_delete(names);
            }
            has_named |= !group.workers_to_delete().is_empty();
        }
        if has_named {
            suspend::place(&mut self.object, &StartRecord { named_workers: true, ..started });
        }
    }
}

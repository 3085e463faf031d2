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

/// Refuses an object that has yet to run, if too many of its pods could wait for quota.
pub fn check_waiting_pods(ray: &Ray) -> Result<(), Refusal> {
    match pods_above_minimum(ray) {
        0..=MOST_WAITING_PODS => Ok(()),
        pods => Err(Refusal::TooManyWaitingPods { object: ray.target(), pods }),
    }
}

impl Review<'_> {
    pub fn refuse_a_flood_of_pods(&self, before: Option<&Ray>) -> Result<(), Refusal> {
        // Refusing a new child would tell nobody, and its parent has been through this.
        if self.request.creates_child() {
            return Ok(());
        }
        let pods = self.pods_that_could_wait(&self.object, before);
        if pods > MOST_WAITING_PODS
            && pods > before.map_or(0, |old| self.pods_that_could_wait(old, before))
        {
            return Err(Refusal::TooManyWaitingPods { object: self.object.target(), pods });
        }
        Ok(())
    }

    /// How many pods could wait for quota if the object `before` got the spec of `ray`.
    fn pods_that_could_wait(&self, ray: &Ray, before: Option<&Ray>) -> u64 {
        match before {
            Some(cluster) if is_running_cluster(cluster) => {
                let pods = self.request.pods.iter();
                let running = pods.filter(|pod| pod.role == Role::Worker && !pod.awaits_quota());
                total(ray, WorkerGroup::pod_count).saturating_sub(running.count() as u64)
            }
            Some(service) if service.kind() == Kind::RayService => {
                // KubeRay adds a new group to the running cluster, where all the group's pods wait.
                let in_new_groups =
                    total(ray, |group| match service.worker_group(&group.pod_set()) {
                        Some(_) => 0,
                        None => group.min_pod_count(),
                    });
                pods_above_minimum(ray) + in_new_groups
            }
            _ => pods_above_minimum(ray),
        }
    }

    /// Names the pods that wait for quota in `workersToDelete`, so that they go before those that run.
    pub fn delete_waiting_pods_first(&mut self, old: &Ray) {
        if !is_running_cluster(&self.object) {
            return;
        }
        let Some(started) = self.object.started() else { return };
        let lowered: Vec<String> =
            lowered_groups(old, &self.object).map(WorkerGroup::pod_set).collect();
        let waiting = Pods::waiting_among(&self.request.pods);
        let Some(cluster) = self.object.cluster_mut() else { return };
        let mut has_named = false;
        for group in &mut cluster.worker_group_specs {
            if lowered.contains(&group.pod_set()) {
                name_surplus_workers(group, &self.request.pods, &waiting);
                has_named |= !group.workers_to_delete().is_empty();
            }
        }
        if has_named {
            suspend::place(&mut self.object, &StartRecord { named_workers: true, ..started });
        }
    }
}

/// Adds as many waiting pods to `workersToDelete` as the group has too many, the last in line first.
fn name_surplus_workers(group: &mut WorkerGroup, pods: &[&Pod], waiting: &[&Pod]) {
    let pod_set = group.pod_set();
    let mut names = group.workers_to_delete().to_vec();
    let named: BTreeSet<String> = names.iter().cloned().collect();
    let stays = |pod: &Pod| {
        pod.role == Role::Worker && pod.pod_set == pod_set && !named.contains(&pod.meta.name)
    };
    let staying = pods.iter().filter(|pod| stays(pod)).count();
    let surplus = staying.saturating_sub(group.pod_count() as usize);
    let last_in_line = waiting.iter().rev().filter(|pod| stays(pod)).take(surplus);
    names.extend(last_in_line.map(|pod| pod.meta.name.clone()));
    if names.len() > group.workers_to_delete().len() {
        group.set_workers_to_delete(names);
    }
}

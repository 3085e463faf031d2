//! Scheduling gates, which keep a pod that KubeRay has made from running before it has quota.

use std::collections::{BTreeMap, BTreeSet};

use super::Outcome;
use super::dispatch::refuse_undispatched;
use super::starting::{announce, deactivate};
use crate::api::{Pod, Role, WorkerGroup, Write, keys};
use crate::claim::placement::{Error, placement};
use crate::claim::{Share, suspend};
use crate::lifecycle::{Facts, Phase};
use crate::step::{Action, Step};

/// Places as many waiting pods as there is quota for, and lets them run.
pub fn ungate_pods(
    facts @ Facts { claim, subject, reservation, pods, demand, context, .. }: &Facts,
) -> Outcome {
    // A pod whose cluster or group is gone would only take the place of another.
    let is_wanted = |pod: &&Pod| {
        let mut running = claim.running_clusters();
        let cluster = running.find(|cluster| pod.meta.is_controlled_by(&cluster.meta));
        match pod.role {
            Role::Head => cluster.is_some(),
            Role::Worker => cluster.is_some_and(|cluster| {
                cluster.worker_group(&pod.pod_set).is_some_and(|group| group.pod_count() > 0)
            }),
            Role::Submitter => true,
            // The webhook has placed it, and `ungate_cleanup_pods` lets it run.
            Role::RedisCleanup => false,
        }
    };
    let open: Vec<&Share> = demand.shares.iter().filter(|share| share.room() > 0).collect();
    if open.is_empty() {
        return Outcome::default();
    }
    let mut waiting: Vec<&Pod> = pods.waiting.iter().copied().filter(is_wanted).collect();
    let (mut writes, mut outcome) = (Vec::new(), Outcome::default());
    for share @ Share { workload, set, .. } in open {
        let hosts = subject
            .current
            .and_then(|ray| ray.worker_group(&set.name))
            .map_or(1, WorkerGroup::hosts);
        let admitted = admit(share, hosts, &mut waiting, &pods.present);
        if admitted.is_empty() {
            continue;
        }
        if let Err(obstacle) = refuse_undispatched(workload, context.catalog) {
            outcome.obstacle = Some(obstacle);
            continue;
        }
        let mut placement = match placement(workload, set, context.catalog) {
            Ok(placement) => placement,
            Err(conflict @ Error::Conflict { .. }) if workload.is_burst() => {
                outcome.steps.push(deactivate(workload).with_event(conflict.into()));
                continue;
            }
            Err(error) => {
                outcome.obstacle = Some(error.into());
                continue;
            }
        };
        // A pod's gates can only be removed.
        let has_topology = !std::mem::take(&mut placement.gates).is_empty();
        let gates = if has_topology { &keys::QUOTA_GATES[..] } else { &keys::ALL_GATES };
        // Lazily, since a step takes only some of what may be thousands.
        writes.push(admitted.into_iter().map(move |(pod, rank)| {
            Write::edit_pod(pod, |pod| {
                // Kueue would look for the pod under the slice that its template names.
                pod.meta_mut().annotations.remove(keys::FIRST_SLICE);
                placement.add_to(pod);
                pod.spec.remove_gates(gates);
                if let Some(rank) = rank.filter(|_| has_topology && workload.is_burst()) {
                    pod.meta_mut().labels.set(keys::BURST_RANK, rank.to_string());
                }
            })
        }));
    }
    outcome.steps.extend(Step::batch(Action::Ungate, writes.into_iter().flatten()).map(|step| {
        match reservation.main() {
            Some(main) if subject.starts_at_its_gate => announce(facts, step, main),
            _ => step,
        }
    }));
    outcome
}

/// Takes from `waiting` the pods that the share has room for. The hosts of a replica stay together,
/// and each comes with the number of its replica in the share.
fn admit<'a>(
    share: &Share,
    hosts: u32,
    waiting: &mut Vec<&'a Pod>,
    present: &[&Pod],
) -> Vec<(&'a Pod, Option<u32>)> {
    let mut ranks: BTreeMap<&str, u32> = BTreeMap::new();
    for pod in &share.pods {
        let rank = pod.meta.label(keys::BURST_RANK).and_then(|text| text.parse().ok());
        ranks.extend(pod.replica().map(|replica| (replica, rank.unwrap_or(0))));
    }
    let begun: BTreeSet<&str> = present.iter().filter_map(|pod| pod.replica()).collect();
    let mut admitted = Vec::new();
    waiting.retain(|&pod| {
        if !pod.belongs_to(share.set) || admitted.len() >= share.room() as usize {
            return true;
        }
        let has_room = ranks.len() < (share.held / hosts) as usize;
        let is_new = |replica: &&str| !ranks.contains_key(replica) && !begun.contains(replica);
        if let Some(replica) = pod.replica().filter(is_new).filter(|_| has_room) {
            let free = (0..).find(|rank| ranks.values().all(|taken| taken != rank));
            ranks.insert(replica, free.unwrap_or(0));
        }
        let rank = pod.replica().map(|replica| ranks.get(replica).copied());
        admitted.extend((rank != Some(None)).then_some((pod, rank.flatten())));
        rank == Some(None)
    });
    admitted
}

/// A cleanup pod has a gate if KubeRay may make several, or if the webhook missed its Job and it has
/// the head's. It waits only for an earlier one to leave, and never for quota.
pub fn ungate_cleanup_pods(Facts { claim, pods, phase, .. }: &Facts) -> Option<Step> {
    // A cluster may have left our care after we gated its pod. Then only that gate is ours to lift.
    let gates = if *phase == Phase::Unmanaged { &[keys::QUOTA_GATE][..] } else { &keys::ALL_GATES };
    let is_taken = pods.present.iter().any(|pod| pod.role == Role::RedisCleanup && pod.is_live());
    // Without its cluster, the garbage collector is about to delete it.
    if is_taken || claim.clusters.is_empty() {
        return None;
    }
    let next = claim.pods.iter().find(|pod| {
        pod.role == Role::RedisCleanup
            && !pod.meta.is_terminating()
            && gates.iter().any(|gate| pod.has_gate(gate))
    })?;
    let write = Write::edit_pod(next, |pod| pod.spec.remove_gates(gates));
    Some(Step::new(Action::UngateCleanup, write))
}

pub fn translate_gates(Facts { claim, .. }: &Facts) -> Option<Step> {
    let cluster = claim.running_clusters().find(|cluster| suspend::has_kueues_gates(cluster))?;
    Some(Step::edit_ray(Action::TranslateGates, cluster, suspend::translate_gates))
}

//! Scheduling gates, which keep a pod that KubeRay has made from running before it has quota.

use std::collections::{BTreeMap, BTreeSet};

use super::starting::announce;
use crate::decide::multikueue::rules::refuse_undispatched;
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::decide::workloads::deactivate;
use crate::model::api::{Placement, Pod, Role, WorkerGroup, Write, keys};
use crate::model::claim::placement::{Error, placement};
use crate::model::claim::{Claim, Facts, Phase, Share, SubjectKind};
use crate::model::slices;

/// Places as many waiting pods as there is quota for, and lets them run.
pub fn ungate_pods(facts @ Facts { claim, subject, pods, demand, context, .. }: &Facts) -> Outcome {
    let mut outcome = Outcome::default();
    let open: Vec<&Share> = demand.shares.iter().filter(|share| share.room() > 0).collect();
    if open.is_empty() {
        return outcome;
    }
    let mut waiting = pods.waiting.clone();
    waiting.retain(|pod| is_wanted(pod, claim));

    let mut writes = Vec::new();
    for share @ Share { workload, set, .. } in open {
        let group = subject.current.and_then(|ray| ray.worker_group(&set.name));
        let hosts = group.map_or(1, WorkerGroup::hosts);
        let chosen = take_pods_for(share, hosts, &mut waiting, &pods.present);
        if chosen.is_empty() {
            continue;
        }
        if let Err(obstacle) = refuse_undispatched(workload, context.catalog) {
            outcome.obstacle = Some(obstacle);
            continue;
        }
        match placement(workload, set, context.catalog) {
            Ok(placement) => writes.push(ungating(chosen, placement, workload.is_burst())),
            Err(conflict @ Error::Conflict { .. }) if workload.is_burst() => {
                outcome.steps.push(deactivate(workload).with_event(conflict.into()));
            }
            Err(error) => outcome.obstacle = Some(error.into()),
        }
    }
    if let Some(mut step) = Step::batch(Action::Ungate, writes.into_iter().flatten()) {
        if let SubjectKind::BorrowingJob(_) = subject.kind
            && let Some(core) = facts.reservation.core
        {
            step = announce(facts, step, core);
        }
        outcome.steps.push(step);
    }
    outcome
}

/// A pod whose cluster or group is gone would only take the place of another.
fn is_wanted(pod: &Pod, claim: &Claim) -> bool {
    let cluster = claim.running_clusters().find(|cluster| pod.meta.is_controlled_by(&cluster.meta));
    match pod.role {
        Role::Head => cluster.is_some(),
        Role::Worker => {
            let group = cluster.and_then(|cluster| cluster.worker_group(&pod.pod_set));
            group.is_some_and(|group| group.pod_count() > 0)
        }
        Role::Submitter => true,
        // The webhook has placed it, and `ungate_cleanup_pods` lets it run.
        Role::RedisCleanup => false,
    }
}

/// A pod that has been given a place in a share.
struct Chosen<'a> {
    pod: &'a Pod,
    /// The number of its multi-host replica within the share.
    rank: Option<u32>,
}

/// Takes from `waiting` the pods that the share has room for. The hosts of a replica stay together.
fn take_pods_for<'a>(
    share: &Share,
    hosts: u32,
    waiting: &mut Vec<&'a Pod>,
    present: &[&Pod],
) -> Vec<Chosen<'a>> {
    let mut ranks: BTreeMap<&str, u32> = BTreeMap::new();
    for pod in &share.pods {
        if let Some(replica) = pod.replica() {
            let rank = pod.meta.label(keys::BURST_RANK).and_then(|text| text.parse().ok());
            ranks.insert(replica, rank.unwrap_or(0));
        }
    }
    let begun: BTreeSet<&str> = present.iter().filter_map(|pod| pod.replica()).collect();
    let room = share.room() as usize;
    let mut chosen = Vec::new();
    for pod in std::mem::take(waiting) {
        if !pod.belongs_to(share.set) || chosen.len() >= room {
            waiting.push(pod);
            continue;
        }
        let Some(replica) = pod.replica() else {
            chosen.push(Chosen { pod, rank: None });
            continue;
        };
        let is_new = !ranks.contains_key(replica) && !begun.contains(replica);
        if is_new && ranks.len() < (share.held / hosts) as usize {
            let free = (0..).find(|rank| ranks.values().all(|taken| taken != rank));
            ranks.insert(replica, free.unwrap_or(0));
        }
        match ranks.get(replica) {
            Some(&rank) => chosen.push(Chosen { pod, rank: Some(rank) }),
            // Its replica has no place in this Workload.
            None => waiting.push(pod),
        }
    }
    chosen
}

/// The writes that place the pods and lift their gates. They are made lazily, since a step takes
/// only some of what may be thousands.
fn ungating(
    chosen: Vec<Chosen>,
    mut placement: Placement,
    is_burst: bool,
) -> impl Iterator<Item = Write> {
    // A pod cannot be given a gate, so it already has Kueue's topology gate. That one stays if needed.
    let has_topology = !placement.gates.is_empty();
    placement.gates.clear();
    let lifted = if has_topology { &keys::QUOTA_GATES[..] } else { &keys::ALL_GATES };
    chosen.into_iter().map(move |Chosen { pod, rank }| {
        Write::edit_pod(pod, |pod| {
            slices::forget_first_name(pod);
            placement.add_to(pod);
            pod.spec.remove_gates(lifted);
            if has_topology
                && is_burst
                && let Some(rank) = rank
            {
                pod.meta_mut().labels.set(keys::BURST_RANK, rank.to_string());
            }
        })
    })
}

/// A cleanup pod has a gate if KubeRay may make several, or if the webhook missed its Job and it has
/// the head's. It waits only for an earlier one to leave, and never for quota.
pub fn ungate_cleanup_pods(Facts { claim, pods, phase, .. }: &Facts) -> Option<Step> {
    // We may have stopped managing the cluster after we gated its pod. Then we lift only our own gate.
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

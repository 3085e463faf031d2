//! Shrinking in place: a burst that is evicted takes its own workers with it, and nothing else.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde_json::json;

use crate::decide::event::{Event, Reason};
use crate::decide::notice::rules::end_of_patience;
use crate::decide::notice::{grace, telling_ray};
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::decide::workloads::{discard, requeue};
use crate::model::api::{
    Condition, Kind, Pod, Ray, StartRecord, Verb, WorkerGroup, Workload, Write, keys,
};
use crate::model::claim::{Deadline, Facts, Phase, Share, suspend};

/// What made an admission check reject a burst, such as a lack of machines, is likely to last a while.
const COOLDOWN: SignedDuration = SignedDuration::from_mins(2);

/// How long Kueue may take to evict a core after one of its bursts, when it empties their queue.
const END_OF_DRAIN: SignedDuration = SignedDuration::from_secs(5);

/// Deletes the workers whose burst is evicted, deleted or gone.
pub fn remove_workers(
    facts @ Facts { claim, reservation, pods, phase, context, .. }: &Facts,
) -> Outcome {
    let has_lost_quota = |pod: &&Pod| {
        let is_revoked = match reservation.burst_of(pod) {
            Some(burst) => burst.is_revoked(),
            None => pod.meta.label(keys::BURST_UID).is_some(),
        };
        is_revoked && !pod.meta.is_terminating()
    };
    let leaving: Vec<&Pod> = pods.present.iter().copied().filter(has_lost_quota).collect();
    let eviction = leaving.iter().find_map(|pod| reservation.burst_of(pod)?.eviction());
    let deletion = delete_workers(facts, &leaving, eviction);
    if *phase != Phase::Running {
        return deletion.into();
    }
    // The whole cluster is about to stop, and keeps its `replicas` for when it comes back. If KubeRay
    // replaced a worker just before that, it would wait for that pod for minutes after the restart.
    if let Some(drain) = eviction.filter(|eviction| empties_queue(eviction)) {
        let deadline = context.deadline(drain.last_transition_time, END_OF_DRAIN);
        return deletion.map(|deletion| Outcome::after(deadline, deletion)).into();
    }
    let Some(cluster) = claim.running_clusters().find(|cluster| cluster.autoscales()) else {
        return deletion.into();
    };
    let mut untold = telling_ray::untold_workers(facts, cluster);
    untold.retain(|pod| {
        !reservation.burst_of(pod).and_then(Workload::eviction).is_some_and(empties_queue)
    });
    if untold.is_empty() && leaving.iter().all(|pod| grace::seconds_for(facts, pod).is_none()) {
        let telling = tell_autoscaler(cluster, cluster.clone(), &leaving, &claim.pods);
        return Vec::from_iter(telling.into_iter().chain(deletion)).into();
    }
    // KubeRay deletes the workers that are named, with their own grace period. So a notice comes first.
    let patience = end_of_patience(facts, &leaving);
    let mut steps = Vec::from_iter(deletion);
    if patience.has_passed() {
        let mut noted = cluster.clone();
        let mut started = suspend::record_for_gates(cluster);
        telling_ray::note_as_told(facts, &mut started);
        suspend::place(&mut noted, &started);
        untold.extend(leaving);
        steps.extend(tell_autoscaler(cluster, noted, &untold, &claim.pods));
    }
    Outcome::from(steps).waking_at(patience)
}

fn empties_queue(eviction: &Condition) -> bool {
    eviction.reason.ends_with("QueueStopped")
}

fn delete_workers(facts: &Facts, leaving: &[&Pod], eviction: Option<&Condition>) -> Option<Step> {
    let deletions = leaving.iter().map(|pod| grace::deletion(facts, pod));
    let deletion = Step::batch(Action::DeletePods, deletions)?;
    let why = match eviction {
        Some(Condition { reason, message, .. }) => format!("was evicted ({reason}): {message}"),
        None => "was deleted".to_owned(),
    };
    let message =
        format!("Removing {} of its workers, because their Workload {why}", deletion.writes.len());
    Some(deletion.with_event(Event::warning(Reason::Shrinking, message)).on_fresh_view())
}

/// Ray's autoscaler and KubeRay would both replace a worker that `workersToDelete` does not name.
/// `after` is the cluster with whatever else this write is to change.
fn tell_autoscaler(cluster: &Ray, mut after: Ray, leaving: &[&Pod], all: &[&Pod]) -> Option<Step> {
    for group in &mut after.cluster_mut()?.worker_group_specs {
        let pod_set = group.pod_set();
        let mut names = group.workers_to_delete().to_vec();
        let new: BTreeSet<&String> = leaving
            .iter()
            .filter(|pod| pod.pod_set == pod_set && !names.contains(&pod.meta.name))
            .map(|pod| &pod.meta.name)
            .collect();
        if new.is_empty() {
            continue;
        }
        names.retain(|name| all.iter().any(|pod| pod.meta.name == *name));
        names.extend(new.iter().copied().cloned());
        group.scale_down(new.len(), names);
    }
    if after == *cluster {
        return None;
    }
    Some(Step::edit_ray(Action::ScaleDown, cluster, |cluster| *cluster = after).on_fresh_view())
}

/// Ends the reservation of each burst that has no pod, and none to come.
pub fn release_bursts(facts @ Facts { demand, phase, .. }: &Facts) -> Vec<Step> {
    let release = |Share { workload: burst, .. }: &Share| {
        // A new burst would escape Kueue's backoff, or undo a deactivation.
        let is_kept =
            burst.failed_attempt().is_some() || (burst.eviction().is_some() && !burst.is_active());
        if is_kept && *phase == Phase::Running && !burst.meta.is_terminating() {
            requeue(facts, burst)
        } else {
            discard(burst)
        }
    };
    let empty = demand.burst_shares().filter(|share| share.needed == 0);
    Step::merged(empty.map(|share| release(share).giving_quota_back()))
}

/// Deletes the bursts that an admission check has rejected, after which their groups ask again.
pub fn end_cooldown(Facts { claim, context, phase, .. }: &Facts) -> Outcome {
    let mut outcome = Outcome::default();
    for burst in claim.workloads.iter().filter(|w| !w.has_reservation() && w.is_burst()) {
        let end = if burst.meta.is_terminating() {
            Deadline::Never
        } else if let Some(rejection) = burst.rejection() {
            context.deadline(rejection.last_transition_time, COOLDOWN)
        } else if burst.is_finished() && (burst.is_active() || *phase != Phase::Running) {
            // Version 0.2.0 finished each evicted burst.
            Deadline::Passed
        } else {
            Deadline::Never
        };
        match end {
            Deadline::Passed => outcome.steps.push(discard(burst)),
            later => outcome.wake_at = outcome.wake_at.into_iter().chain(later.pending()).min(),
        }
    }
    outcome
}

/// Empties the `workersToDelete` that we filled in, once those pods are gone.
/// KubeRay never clears `workersToDelete`, and asks the API server about each name again and again.
pub fn forget_deleted_workers(Facts { claim, .. }: &Facts) -> Option<Step> {
    let cluster = claim.running_cluster()?;
    let mut named =
        cluster.worker_groups().iter().flat_map(WorkerGroup::workers_to_delete).peekable();
    named.peek()?;
    let started = cluster.started().filter(|started| started.named_workers)?;
    let existing: BTreeSet<&String> = claim.pods.iter().map(|pod| &pod.meta.name).collect();
    if named.any(|name| existing.contains(name)) {
        return None;
    }
    Some(Step::edit_ray(Action::ForgetWorkers, cluster, |cluster| {
        for group in cluster.cluster_mut().into_iter().flat_map(|spec| &mut spec.worker_group_specs)
        {
            if !group.workers_to_delete().is_empty() {
                group.set_workers_to_delete(Vec::new());
            }
        }
        suspend::place(cluster, &StartRecord { named_workers: false, ..started });
    }))
}

/// Moves optional workers into the free places of the core. KubeRay removes any worker that it likes
/// when a cluster scales down, and the `minReplicas` that remain must not be on optional bursts.
pub fn move_pods_to_core(Facts { demand, .. }: &Facts) -> Option<Step> {
    let mut moves = Vec::new();
    for core in demand.shares.iter().filter(|share| !share.is_burst && share.room() > 0) {
        let bursts = demand.group_shares(&core.set.name).filter(|burst| core.can_take_over(burst));
        for pod in bursts.flat_map(Share::staying).take(core.room() as usize) {
            moves.push((pod, core.workload));
        }
    }
    let writes = moves.into_iter().map(|(pod, core)| {
        let body = json!({"metadata": {
            "labels": {keys::BURST_UID: null},
            "annotations": {keys::WORKLOAD: core.meta.name},
        }});
        Write::merge(Verb::MergePatch, Kind::Pod, &pod.meta, body)
    });
    Step::batch(Action::MovePods, writes)
}

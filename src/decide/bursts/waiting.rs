//! Saying on a running RayCluster how many of its workers wait for quota, and why.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::needs;
use crate::decide::event::Event;
use crate::decide::lifecycle::standing::{end_of_silence, unready_checks, why_it_waits};
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::decide::why::{Waiter, Why};
use crate::model::api::{ClusterQueueSpec, Ray, WorkerGroup, Workload, keys};
use crate::model::claim::Facts;

/// One group's entry in the RayCluster's waiting-workers annotation.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct WaitingWorkers {
    pods: u32,
    reason: String,
    message: String,
}

pub fn report_waiting_workers(
    facts @ Facts { claim, reservation, context, .. }: &Facts,
) -> Option<Outcome> {
    let cluster = claim.running_cluster()?;
    let stored = cluster.meta.annotation(keys::WAITING_WORKERS).unwrap_or("{}");
    let before: BTreeMap<String, WaitingWorkers> = serde_json::from_str(stored).unwrap_or_default();
    let mut groups = BTreeMap::new();
    let mut obstacle = None;
    for group in cluster.worker_groups().iter().filter(|group| group.is_gated()) {
        let pods = waiting_pods(facts, group);
        if pods == 0 {
            continue;
        }
        let old = before.get(&group.group_name);
        let why = match (why_group_waits(facts, cluster, group), old) {
            (Some(why), _) => why,
            // Most growth is granted at once, so a burst that Kueue has yet to look at changes nothing.
            (None, Some(old)) => {
                Why::Recorded { label: old.reason.clone(), message: old.message.clone() }
            }
            (None, None) => continue,
        };
        let mut entry =
            WaitingWorkers { pods, reason: why.label().to_owned(), message: why.to_string() };
        if let Some(old) = old
            && old.pods == pods
            && old.reason == Why::QUOTA
            && entry.reason == Why::QUOTA
            && is_in_strict_fifo_queue(facts)
        {
            entry.message.clone_from(&old.message);
        }
        groups.insert(group.group_name.clone(), entry);

        let needs_a_person = matches!(why, Why::CannotQueue(_) | Why::OneTopologyDomain);
        if needs_a_person {
            obstacle = Some(Event::waiting(Waiter::StuckGroup(group.group_name.clone()), why));
        } else if obstacle.is_none() {
            obstacle = Some(Event::waiting(Waiter::NewPods, why));
        }
    }
    let mut steps = Vec::new();
    if groups != before {
        steps.push(Step::edit_ray(Action::NoteWaiting, cluster, |cluster| {
            if groups.is_empty() {
                cluster.meta.annotations.remove(keys::WAITING_WORKERS);
            } else {
                cluster.meta.annotate(keys::WAITING_WORKERS, serde_json::json!(groups).to_string());
            }
        }));
    }
    let silences = reservation
        .waiting_bursts
        .iter()
        .filter_map(|asked| end_of_silence(asked, context).pending());
    Some(Outcome { steps, obstacle, wake_at: silences.min() })
}

/// Counts the group's pods that have no quota, and those whose burst waits for admission checks.
fn waiting_pods(Facts { demand, .. }: &Facts, group: &WorkerGroup) -> u32 {
    let name = group.pod_set();
    let unchecked = demand.group_shares(&name).filter(|share| {
        share.is_burst && share.takes_new_pods && !share.is_full() && !share.workload.is_admitted()
    });
    demand.missing.get(&name).unwrap_or(&0) + unchecked.map(|share| share.needed).sum::<u32>()
}

/// Kueue tries the first Workload of a StrictFIFO queue without pause, on one flavor after another,
/// and its message changes each time. Copying each message would make us write for ever.
fn is_in_strict_fifo_queue(Facts { reservation, context, .. }: &Facts) -> bool {
    let queue = reservation.core.and_then(Workload::cluster_queue);
    let spec = queue.and_then(|name| context.catalog.cluster_queue_spec(name));
    spec.is_some_and(ClusterQueueSpec::is_strict_fifo)
}

/// Returns `None` while Kueue has yet to look at the group's bursts.
fn why_group_waits(
    facts @ Facts { reservation, demand, .. }: &Facts,
    cluster: &Ray,
    group: &WorkerGroup,
) -> Option<Why> {
    let needs = match needs::group_needs(facts, cluster, group) {
        Ok(needs) => needs,
        Err(why) => return Some(why),
    };
    let are_all_optional = !needs.is_empty() && needs.iter().all(|(need, _)| need.class.is_some());
    if are_all_optional && let Some(workload) = needs::yielding_to(facts) {
        return Some(Why::Yielding(workload.clone()));
    }
    let name = group.pod_set();
    let bursts = reservation.waiting_bursts_for(&name);
    let mut backing_off = bursts.iter().filter(|burst| !burst.is_in_line());
    if let Some(eviction) = backing_off.find_map(|burst| burst.failed_attempt()) {
        return Some(Why::BurstEvicted(eviction.reason.clone()));
    }
    // Kueue may answer for any one of several bursts that are alike.
    let answered = bursts.iter().find(|burst| burst.refusal().is_some());
    if let Some(burst) = answered.or(bursts.first())
        && let Some(why) = why_it_waits(facts, burst)
    {
        return Some(why);
    }
    let checks = demand.group_shares(&name).find_map(|share| unready_checks(share.workload));
    checks.map(Why::AdmissionChecks)
}

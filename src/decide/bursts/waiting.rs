//! Saying on a running RayCluster how many of its workers wait for quota, and why.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::needs::{self, Hold};
use crate::decide::event::{Event, Reason};
use crate::decide::lifecycle::notices::{end_of_silence, unready_checks, why_it_waits};
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::model::api::{ClusterQueueSpec, Ray, WorkerGroup, Workload, keys};
use crate::model::claim::Facts;

/// One group's entry in the annotation.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Waiting {
    pods: u32,
    reason: String,
    message: String,
}

pub fn report_waiting_workers(
    facts @ Facts { claim, reservation, demand, context, .. }: &Facts,
) -> Option<Outcome> {
    let cluster = claim.running_cluster()?;
    let stored = cluster.meta.annotation(keys::WAITING_WORKERS).unwrap_or("{}");
    let before: BTreeMap<String, Waiting> = serde_json::from_str(stored).unwrap_or_default();
    let (mut groups, mut obstacle) = (BTreeMap::new(), None);
    for group in cluster.worker_groups().iter().filter(|group| group.is_gated()) {
        let name = group.pod_set();
        let unchecked = demand.group_shares(&name).filter(|share| {
            share.is_burst
                && share.takes_new_pods
                && !share.is_full()
                && !share.workload.is_admitted()
        });
        let pods = demand.missing.get(&name).unwrap_or(&0)
            + unchecked.map(|share| share.needed).sum::<u32>();
        if pods == 0 {
            continue;
        }
        // Most growth is granted at once, so a burst that Kueue has yet to look at changes nothing.
        let earlier =
            || before.get(&group.group_name).map(|old| (old.reason.clone(), old.message.clone()));
        let found =
            why(facts, cluster, group, &mut obstacle).map(|(reason, why)| (reason.to_owned(), why));
        let Some((reason, message)) = found.or_else(earlier) else { continue };
        let notice = format!("New pods wait for quota, and running ones are untouched: {message}");
        obstacle.get_or_insert(Event::normal(Reason::GrowthWaiting, notice));
        let mut waiting = Waiting { pods, reason, message };
        if let Some(old) = before.get(&group.group_name)
            && (old.pods, &old.reason) == (pods, &waiting.reason)
            && old.reason == "Quota"
            && is_in_strict_fifo_queue(facts)
        {
            waiting.message.clone_from(&old.message);
        }
        groups.insert(group.group_name.clone(), waiting);
    }
    let note = |cluster: &mut Ray| match groups.is_empty() {
        true => cluster.meta.annotations.remove(keys::WAITING_WORKERS),
        false => {
            cluster.meta.annotate(keys::WAITING_WORKERS, serde_json::json!(groups).to_string())
        }
    };
    let step = (groups != before).then(|| Step::edit_ray(Action::NoteWaiting, cluster, note));
    let silences = reservation
        .waiting_bursts
        .iter()
        .filter_map(|asked| end_of_silence(asked, context).pending());
    Some(Outcome { steps: Vec::from_iter(step), obstacle, wake_at: silences.min() })
}

/// Kueue tries the first Workload of such a queue without pause, on one flavor after another, and its
/// message changes each time. Copying each one would make us write for ever.
fn is_in_strict_fifo_queue(Facts { reservation, context, .. }: &Facts) -> bool {
    let queue = reservation.core.and_then(Workload::cluster_queue);
    let spec = queue.and_then(|name| context.catalog.cluster_queue_spec(name));
    spec.is_some_and(ClusterQueueSpec::is_strict_fifo)
}

/// The reason and the message. What needs a person to act also becomes the `warning`.
fn why(
    facts @ Facts { reservation, demand, .. }: &Facts,
    cluster: &Ray,
    group: &WorkerGroup,
    warning: &mut Option<Event>,
) -> Option<(&'static str, String)> {
    let name = group.pod_set();
    let requests = reservation.waiting_bursts_for(&name);
    let hold = match needs::group_needs(facts, cluster, group) {
        Err(hold) => Some(hold),
        Ok(all) if !all.is_empty() && all.iter().all(|(need, _)| need.class.is_some()) => {
            needs::yielding_to(facts).cloned().map(Hold::Yielding)
        }
        Ok(_) => None,
    };
    let backing_off = requests.iter().filter(|asked| !asked.is_in_line());
    let failure = backing_off.filter_map(|asked| asked.failed_attempt()).next();
    let Some(hold) = hold.or(failure.map(|eviction| Hold::Evicted(eviction.reason.clone()))) else {
        // Kueue may answer for any one of several bursts that are alike.
        let explained =
            requests.iter().find(|asked| asked.refusal().is_some()).or(requests.first());
        if let Some(why) = explained.and_then(|asked| why_it_waits(facts, asked)) {
            return Some(("Quota", why));
        }
        let checks = demand.group_shares(&name).find_map(|share| unready_checks(share.workload))?;
        return Some(("AdmissionChecks", checks));
    };
    if matches!(hold, Hold::CannotQueue(_) | Hold::Topology) {
        let message = format!("The worker group {} cannot grow: {hold}", group.group_name);
        *warning = Some(Event::warning(Reason::CannotQueue, message));
    }
    Some(((&hold).into(), hold.to_string()))
}

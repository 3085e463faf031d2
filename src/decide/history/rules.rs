//! The writes to an object's history that no other write can carry.

use super::losses::{add_up, disrupted_pods, lost_bursts};
use super::stops::unrecorded_stop;
use crate::decide::step::{Action, Step};
use crate::model::api::Ray;
use crate::model::api::history::History;
use crate::model::claim::{Facts, Phase};

/// A service is never suspended. Its stopped cluster may be deleted at once, and then nothing ties the
/// evicted Workload to the service's history, so this comes before the stop.
pub fn record_stop_of_service(facts @ Facts { claim, .. }: &Facts) -> Option<Step> {
    claim.service?;
    record_stop(facts)
}

/// Records the stop of an object that we do not suspend, such as one that MultiKueue runs elsewhere.
pub fn record_stop(facts: &Facts) -> Option<Step> {
    let owner = keeper(facts)?;
    let incident = unrecorded_stop(facts)?;
    Some(record(owner, |history| history.stopped = Some(incident)))
}

/// Counts the workers of evicted bursts, and the pods that Kubernetes has taken off their nodes.
pub fn record_losses(facts @ Facts { phase, .. }: &Facts) -> Option<Step> {
    let owner = keeper(facts)?;
    // The bursts of a cluster that stops are part of that stop.
    let bursts = if *phase == Phase::Running { lost_bursts(facts) } else { Vec::new() };
    let pods = disrupted_pods(facts);
    if bursts.is_empty() && pods.is_empty() {
        return None;
    }
    let before = History::read(&owner.meta);
    let shrunk = add_up(before.shrunk.as_ref(), bursts);
    let disrupted = add_up(before.disrupted.as_ref(), pods);
    if shrunk.is_none() && disrupted.is_none() {
        return None;
    }
    Some(record(owner, |history| {
        history.shrunk = shrunk.or(before.shrunk);
        history.disrupted = disrupted.or(before.disrupted);
    }))
}

/// The object that keeps the history. The webhook would take it off one that we no longer manage.
fn keeper<'a>(Facts { claim, context, .. }: &Facts<'a>) -> Option<&'a Ray> {
    claim.owner().filter(|owner| !owner.meta.is_terminating() && context.manages(owner))
}

fn record(owner: &Ray, change: impl FnOnce(&mut History)) -> Step {
    Step::edit_ray(Action::RecordHistory, owner, |owner| History::edit(&mut owner.meta, change))
}

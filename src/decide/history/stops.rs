//! The incidents in which an object loses all its pods.

use jiff::{SignedDuration, Timestamp};

use crate::model::api::eviction::{PreemptionMessage, Preemptor};
use crate::model::api::history::{History, Incident};
use crate::model::api::{Condition, Ray, Role, Workload};
use crate::model::claim::{Cause, Claim, Facts};

/// Notes why the object stops, in the write that suspends `ray`.
pub fn note_stop(facts @ Facts { claim, pods, cause, context, .. }: &Facts, ray: &mut Ray) {
    if claim.owner().is_none_or(|owner| owner.meta.uid != ray.meta.uid) {
        return;
    }
    let incident = match cause {
        Some(Cause::Outgrown(growth)) => Some(Incident {
            message: growth.to_string(),
            ..Incident::new(context.now, Incident::OUTGROWN)
        }),
        None if !pods.present.is_empty() => Some(Incident::new(context.now, Incident::NO_QUOTA)),
        _ => unrecorded_stop(facts),
    };
    if incident.is_some() {
        History::edit(&mut ray.meta, |history| history.stopped = incident);
    }
}

pub fn note_idle_pause(cluster: &mut Ray, idle_for: SignedDuration, now: Timestamp) {
    let message = format!("{idle_for:#}");
    let incident = Incident { message, ..Incident::new(now, Incident::IDLE) };
    History::edit(&mut cluster.meta, |history| history.paused = Some(incident));
}

pub fn note_rejection(cluster: &mut Ray, why: &str, at: Timestamp) {
    let incident = Incident { message: why.to_owned(), ..Incident::new(at, Incident::REJECTED) };
    History::edit(&mut cluster.meta, |history| history.paused = Some(incident));
}

/// The eviction or deletion of the core, unless the object's history has it.
pub(super) fn unrecorded_stop(
    Facts { claim, reservation, pods, cause, .. }: &Facts,
) -> Option<Incident> {
    let owner = claim.owner()?;
    let has_pods = !pods.present.is_empty();
    let mut incident = match cause.as_ref()? {
        // A core that is evicted before its admission checks have passed has stopped nothing.
        Cause::Evicted(eviction) if has_pods || reservation.core?.admitted_at().is_some() => {
            evicted(eviction, claim)?
        }
        Cause::TimeLimit(limit) if has_pods => {
            // `notice_begins` is the earliest time there is, once Kueue has seen the limit pass.
            let is_known = limit.notice_begins > Timestamp::MIN;
            Incident::new(
                if is_known { limit.notice_begins } else { limit.ends },
                Incident::TIME_LIMIT,
            )
        }
        // We delete a core ourselves, after its last pod.
        Cause::WorkloadDeleted if has_pods => {
            let at = reservation.cores().find_map(|core| core.meta.deletion_timestamp)?;
            Incident::new(at, Incident::WORKLOAD_DELETED)
        }
        _ => return None,
    };
    // Only a later stop replaces one, or the two clusters of a service would take turns for ever.
    let last = History::read(&owner.meta).stopped;
    let admitted_at = reservation.core.and_then(Workload::admitted_at);
    let is_recorded = |last: Incident| {
        // Kueue evicts the core of a run that has stopped for its time limit, and that is the same stop.
        last.at >= incident.at
            || (last.reason == Incident::TIME_LIMIT && admitted_at.is_some_and(|at| last.at >= at))
    };
    if owner.is_paused() || last.is_some_and(is_recorded) {
        return None;
    }
    incident.workers = reservation.all().map(workers).fold(0, u32::saturating_add);
    incident.cluster = cluster_of_service(claim);
    Some(incident)
}

/// The cause of an eviction, with the preemptor's name in the place of its UID.
pub(super) fn evicted(eviction: &Condition, claim: &Claim) -> Option<Incident> {
    let mut incident = Incident::new(eviction.last_transition_time?, &eviction.reason);
    let Some(message) = PreemptionMessage::parse(&eviction.message) else {
        incident.message.clone_from(&eviction.message);
        return Some(incident);
    };
    let found = claim.evicted_for.iter().find(|workload| match &message.preemptor {
        Preemptor::Uid(uid) => workload.meta.uid == *uid,
        Preemptor::Named(target) => workload.target() == *target,
    });
    incident.by = preemptor_name(&message.preemptor, found.copied()).unwrap_or_default();
    incident.by_cluster_queue = message.cluster_queue.unwrap_or_default().to_owned();
    incident.policy = message.policy.unwrap_or_default().to_owned();
    Some(incident)
}

/// The preemptor as `namespace/Kind/name`. `found` is its Workload, unless that is gone or hidden.
pub fn preemptor_name(preemptor: &Preemptor, found: Option<&Workload>) -> Option<String> {
    match (found, preemptor) {
        (Some(workload), _) => {
            Some(format!("{}/{}", workload.meta.namespace, workload.object_name()))
        }
        (None, Preemptor::Named(target)) => Some(format!("{}/{target}", target.namespace)),
        (None, Preemptor::Uid(_)) => None,
    }
}

/// How many workers the Workload holds quota for.
pub(super) fn workers(workload: &Workload) -> u32 {
    let groups = workload.spec.pod_sets.iter().filter(|set| set.role() == Role::Worker);
    groups.map(|set| workload.held(set)).fold(0, u32::saturating_add)
}

pub(super) fn cluster_of_service(claim: &Claim) -> String {
    match (claim.service, claim.subject) {
        (Some(_), Some(cluster)) => cluster.meta.name.clone(),
        _ => String::new(),
    }
}

//! The rules that only a RayService needs.

use crate::decide::event::{Event, Reason};
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::decide::workloads::stays_deactivated;
use crate::model::api::{Kind, Ray, Workload, keys};
use crate::model::claim::desired_workload::{WorkloadBuilder, stay_below_serving_cluster};
use crate::model::claim::initializing_timeout::{self, park, unpark};
use crate::model::claim::{Facts, Phase};

/// Keeps `ray.io/initializing-timeout` from KubeRay until the service is up, or has had its time.
pub fn park_timeout(Facts { claim, subject, reservation, context, .. }: &Facts) -> Option<Outcome> {
    let service =
        claim.service.filter(|service| !service.meta.is_terminating() && !subject.is_upgrade())?;
    let parked = service.marks().parked_timeout;
    let visible = service.meta.annotation(keys::RAY_INITIALIZING_TIMEOUT);
    let timeout = initializing_timeout::parse(parked.or(visible)?)?;
    let deadline = context.deadline(reservation.core.and_then(Workload::admitted_at), timeout);
    let must_park = initializing_timeout::is_counted(service) && !deadline.has_passed();
    let step = match parked {
        None if must_park => Some(Step::edit_ray(Action::ParkTimeout, service, park)),
        Some(_) if !must_park => Some(Step::edit_ray(Action::RestoreTimeout, service, unpark)),
        _ => None,
    };
    Some(Outcome::from(step).waking_at(deadline))
}

/// The built-in integration leaves `rayClusterConfig.suspend` set on a waiting service. KubeRay 1.6
/// would copy that to the cluster that we start, so we clear it.
pub fn let_clusters_start(Facts { claim, context, .. }: &Facts) -> Option<Step> {
    let service = claim.service.filter(|service| context.suspends_its_clusters(service))?;
    Some(Step::edit_ray(Action::Adopt, service, Ray::resume_cluster_spec))
}

/// KubeRay stops reconciling a service while one of its clusters has no head, so it neither applies
/// edits nor promotes a new cluster. It goes on once that cluster is deleted.
pub fn replace_stopped_cluster(
    facts @ Facts { claim, subject, phase, .. }: &Facts,
) -> Option<Step> {
    let service = claim.service?;
    let cluster = claim.subject?;
    let is_stopped = cluster.is_suspended() || *phase == Phase::Stopping;
    let is_rejected = cluster.rejection().is_some() && !cluster.meta.is_terminating();
    let is_deactivated =
        claim.workloads.iter().any(|core| !core.is_burst() && stays_deactivated(facts, core));
    if !is_stopped
        || !(subject.wants_to_run || is_rejected)
        || is_deactivated
        || claim.prebuilt_in_use().is_some()
    {
        return None;
    }
    let active = &service.status.active_service_status;
    let pending = &service.status.pending_service_status;
    let has_successor =
        active.ray_cluster_name == cluster.meta.name && !pending.ray_cluster_name.is_empty();
    let revision = service.marks().revision;
    let is_outdated = revision.is_some() && revision != cluster.marks().revision;

    let why = if has_successor && pending.target_capacity.is_some() {
        // KubeRay cannot finish an incremental upgrade without the old cluster.
        return None;
    } else if has_successor {
        "so that the new cluster can take over"
    } else if is_outdated {
        "so that KubeRay makes one from the edited spec"
    } else {
        return None;
    };
    let message = format!("Deleting {cluster}, which cannot run now, {why}");
    let event = Event::normal(Reason::ClusterReplaced, message);
    Some(Step::delete_cluster(cluster).with_event(event).on_fresh_view())
}

/// A new cluster cannot outrank the serving one, so a service's priority applies to that one at once.
/// A Workload with quota can have a new number, though it cannot be given a class.
pub fn follow_service_priority(Facts { claim, reservation, context, .. }: &Facts) -> Option<Step> {
    claim.service?;
    let core = reservation.core.or(reservation.waiting_cores.first().copied())?;
    let class = core.spec.priority_class_ref.as_ref();
    let follows_its_class =
        class.is_some_and(|class| class.kind == Kind::WorkloadPriorityClass.name());
    if follows_its_class || claim.is_prebuilt(core) {
        return None;
    }
    let mut wanted = core.spec.clone();
    wanted.priority_class_ref = None;
    WorkloadBuilder::new(claim).ok()?.set_priority(&mut wanted, context).ok()?;
    stay_below_serving_cluster(&mut wanted, claim);
    let priority = wanted.priority?;
    if priority == core.priority() || claim.could_preempt_itself_at(priority) {
        return None;
    }
    Some(Step::edit_workload(Action::SetPriority, core, |core| core.spec.priority = Some(priority)))
}

//! The rules that only an object on MultiKueue's manager needs.

use itertools::Itertools;

use crate::decide::event::{Event, Reason};
use crate::decide::lifecycle::standing::unready_checks;
use crate::decide::outcome::Outcome;
use crate::decide::step::{Action, Step};
use crate::decide::why::{Waiter, Why};
use crate::model::api::{Ray, Workload, keys};
use crate::model::catalog::Catalog;
use crate::model::claim::Facts;

/// Records that a job has ended. If its copy is deleted, Kueue makes it again and copies back a status that has not ended.
pub fn record_end(Facts { claim, subject, .. }: &Facts) -> Option<Step> {
    let job = claim
        .subject
        .filter(|job| job.is_dispatched() && job.meta.annotation(keys::ENDED).is_none())?;
    let reason = &subject.ending.as_ref()?.reason;
    Some(Step::edit_ray(Action::RecordEnd, job, |job| job.meta.annotate(keys::ENDED, reason)))
}

/// The built-in integration sets `suspend` on an object that waits. If that stayed, the object's user
/// could never pause it.
pub fn clear_suspend(Facts { claim, subject, .. }: &Facts) -> Option<Step> {
    let ray = claim.subject.filter(|ray| ray.is_dispatched() && ray.is_suspended())?;
    if !subject.wants_to_run {
        return None;
    }
    Some(Step::edit_ray(Action::Adopt, ray, |ray| *ray.suspend_mut() = Some(false)))
}

/// Says which worker cluster runs the object, or why none does. There is nothing to write.
pub fn report_worker(Facts { claim, subject, reservation, context, .. }: &Facts) -> Outcome {
    if !subject.wants_to_run || !claim.subject.is_some_and(Ray::is_dispatched) {
        return Outcome::default();
    }
    let obstacle = reservation.core.map(|core| whereabouts(core, context.catalog));
    Outcome { obstacle, ..Outcome::default() }
}

fn whereabouts(core: &Workload, catalog: &Catalog) -> Event {
    let status = &core.status;
    let check = catalog.check_by(keys::MULTIKUEUE, core);
    if let Some(eviction) = core.eviction() {
        return Event::evicted(eviction);
    }
    if let Some(worker) = &status.cluster_name {
        return Event::normal(
            Reason::Dispatched,
            format!("It runs in the worker cluster {worker}"),
        );
    }
    if check.is_none() && core.is_admitted() {
        let message = "It holds quota but runs nowhere: spec.managedBy leaves it to MultiKueue, and its queue has no MultiKueue check. Add one, or create it again without spec.managedBy";
        return Event::warning(Reason::CannotStart, message);
    }
    let why = match (&status.nominated_cluster_names[..], unready_checks(core)) {
        ([], Some(checks)) => Why::NoWorkerClusterAsked(checks),
        ([], None) => Why::NoWorkerCluster,
        (asked, _) => Why::QueuedInWorkerClusters {
            clusters: asked.iter().sorted().cloned().collect(),
            workload: core.meta.name.clone(),
        },
    };
    Event::waiting(Waiter::Object, why)
}

/// Fails if MultiKueue serves the Workload's queue. KubeRay would then run the object here as well as
/// in the worker cluster.
pub fn refuse_undispatched(workload: &Workload, catalog: &Catalog) -> Result<(), Event> {
    let Some(check) = catalog.check_by(keys::MULTIKUEUE, workload) else { return Ok(()) };
    let message = format!(
        "Its queue sends work to other clusters (AdmissionCheck {}), and it was created before that, so it has no spec.managedBy. It will not start here; create it again",
        check.name
    );
    Err(Event::warning(Reason::MultiKueueUnsupported, message))
}

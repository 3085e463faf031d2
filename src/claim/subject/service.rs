//! One cluster of a RayService. A service has two during an upgrade, each with a claim of its own.

use super::{Stopping, Subject, cluster};
use crate::api::{Condition, Ray};
use crate::cache::Claim;
use crate::claim::Context;
use crate::config::PodsReady;

pub fn describe<'a>(claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let base = cluster::describe(claim.subject, claim, context);
    let running = claim.service.filter(|service| service.is_on());
    let uses = |(service, cluster): (&Ray, &Ray)| {
        let in_use =
            [&service.status.active_service_status, &service.status.pending_service_status];
        in_use.iter().any(|status| status.ray_cluster_name == cluster.meta.name)
    };
    let is_upgrade = claim.active_sibling().is_some();
    // A service's workers turn ready only if they serve, and not all have to.
    let serves =
        claim.service.is_some_and(|service| Condition::holds(&service.status.conditions, "Ready"));
    let must_get_ready = is_upgrade && context.config.pods_ready_after_start == PodsReady::All;
    let is_adopted =
        claim.workloads.iter().any(|workload| workload.has_reservation() && workload.is_adopted());
    let needs_record = claim.running_clusters().any(|cluster| !cluster.is_recorded());
    Subject {
        wants_to_run: base.wants_to_run && running.zip(claim.subject).is_some_and(uses),
        is_upgrade,
        is_ready: (serves && !must_get_ready).then_some(true),
        // Its next clusters inherit its record, and so are rid of the placement that Kueue gave it.
        parent: claim.service.filter(|_| is_adopted && needs_record),
        stopping: Stopping {
            doomed: Vec::from_iter(claim.subject.filter(|_| running.is_none())),
            ..Stopping::default()
        },
        ..base
    }
}

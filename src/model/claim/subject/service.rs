//! One cluster of a RayService. A service has two during an upgrade, each with a claim of its own.

use super::cluster;
use super::description::{Subject, SubjectKind};
use crate::model::api::{Condition, Ray};
use crate::model::claim::{Claim, Context};
use crate::model::config::PodsReady;

pub fn describe<'a>(claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let mut subject = cluster::describe(claim.subject, claim, context);
    if claim.active_sibling().is_some() {
        subject.kind = SubjectKind::Upgrade;
    }
    match (claim.service, claim.subject) {
        (Some(service), Some(cluster)) if service.is_on() => {
            subject.wants_to_run = subject.wants_to_run && uses(service, cluster);
        }
        _ => {
            subject.wants_to_run = false;
            subject.stopping.doomed.extend(claim.subject);
        }
    }

    // A service's workers turn ready only if they serve, and not all of them have to.
    let serves =
        claim.service.is_some_and(|service| Condition::holds(&service.status.conditions, "Ready"));
    let must_get_ready =
        subject.is_upgrade() && context.config.pods_ready_after_start == PodsReady::All;
    if serves && !must_get_ready {
        subject.is_ready = Some(true);
    }

    // KubeRay copies the service's annotations to each new cluster. We record on the service what
    // Kueue added to its templates, so that the webhook can remove that from those clusters.
    let is_adopted =
        claim.workloads.iter().any(|workload| workload.has_reservation() && workload.is_adopted());
    if is_adopted && claim.running_clusters().any(|cluster| !cluster.is_recorded()) {
        subject.parent = claim.service;
    }
    subject
}

/// Whether the cluster is the service's active or pending one.
fn uses(service: &Ray, cluster: &Ray) -> bool {
    service.status.active_service_status.ray_cluster_name == cluster.meta.name
        || service.status.pending_service_status.ray_cluster_name == cluster.meta.name
}

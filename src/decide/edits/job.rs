//! The batch Jobs that KubeRay makes: a RayJob's submitter, and a cluster's Redis cleanup.

use crate::model::api::{BatchJob, Kind, Ray, Role, Template, keys};
use crate::model::claim::placement::{first_domain, placement};
use crate::model::claim::{Claim, Context, Reservation};

/// The Job as it should be stored. `claim` is that of `owner`, the Ray object that made it.
pub fn review_job(job: &BatchJob, owner: &Ray, claim: &Claim, context: &Context) -> BatchJob {
    let mut job = job.clone();
    let is_managed = context.manages(owner) && !context.is_wrapped(owner, claim.owner());
    if !is_managed && !context.manages_claim(claim) {
        return job;
    }
    let pod = &mut job.spec.template;
    if owner.kind() == Kind::RayJob {
        // The controller places the pod as it lifts the gate.
        pod.spec.add_gate(keys::QUOTA_GATE);
        // With this label from its user, the submitter would pass for a smaller pod of the cluster's.
        pod.meta_mut().labels.remove(keys::RAY_NODE_TYPE);
        // We find the pod by these labels, and KubeRay 1.6 puts them on the Job alone.
        pod.meta_mut().labels.set(keys::RAY_ORIGIN_KIND, Kind::RayJob.name());
        pod.meta_mut().labels.set(keys::RAY_ORIGIN_NAME, &owner.meta.name);
    } else {
        place_cleanup(pod, owner, &Reservation::read(claim), context);
        if context.config.accounts_for_cleanup() && may_be_repeated(owner, claim) {
            pod.spec.add_gate(keys::QUOTA_GATE);
        }
    }
    pod.meta_mut().labels.set(keys::CLAIM, claim.id.uid.clone());
    job
}

/// A cleanup Job that KubeRay made from a stale view, after its cluster was gone. The quota for the
/// cleanup has gone back, so the pod waits until the garbage collector deletes the Job.
pub fn review_ownerless_job(job: &BatchJob) -> BatchJob {
    let mut job = job.clone();
    let pod = &mut job.spec.template;
    let is_of_a_cluster = job.metadata.controller_of_kind(Kind::RayCluster).is_some();
    if is_of_a_cluster && pod.meta().labels.contains_key(keys::CLAIM) {
        pod.spec.add_gate(keys::QUOTA_GATE);
    }
    job
}

/// KubeRay makes the cleanup Job again whenever it is deleted, and in a foreground deletion the garbage
/// collector deletes each one. The pods have one place between them, so they must take turns.
fn may_be_repeated(cluster: &Ray, claim: &Claim) -> bool {
    cluster.meta.has_finalizer(keys::FOREGROUND_FINALIZER)
        || claim.pods.iter().any(|pod| pod.role == Role::RedisCleanup && !pod.ended)
}

/// The cleanup pod is a copy of the head, so we trade the head's placement for its own.
fn place_cleanup(pod: &mut Template, cluster: &Ray, reservation: &Reservation, context: &Context) {
    if let Some((workload, set)) = reservation.cleanup_payer(context.config)
        && let Ok(mut own) = placement(workload, set, context.catalog)
    {
        if let Some(inherited) =
            cluster.started().and_then(|mut started| started.added.remove(Role::Head.name()))
        {
            inherited.remove_from(pod);
        }
        if let Some(domain) =
            workload.assignment(&set.name).and_then(|set| set.topology_assignment.as_ref())
        {
            own.node_selector.extend(&first_domain(domain));
        }
        own.add_to(pod);
    }
    pod.spec.remove_gates(&keys::ALL_GATES);
}

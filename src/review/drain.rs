//! The webhook's part in `ray.io/wait-for-job-completion`.

use jiff::Timestamp;

use super::{Accepted, Request};
use crate::api::{Kind, Ray, Write, keys};
use crate::lifecycle::Context;

#[derive(Debug)]
pub enum Deletion {
    /// With warnings.
    Allowed(Vec<String>),
    /// Refused for now. `record` notes the request, for the controller to finish.
    Deferred { record: Option<Write>, message: String },
}

pub fn review_deletion(cluster: &Ray, in_foreground: bool, context: &Context) -> Deletion {
    let Ray { meta, .. } = cluster;
    let waits = meta.has_finalizer(keys::DRAIN_FINALIZER)
        && !cluster.is_suspended()
        && !cluster.is_child()
        && !context.catalog.is_namespace_terminating(&meta.namespace);
    if !waits {
        return Deletion::Allowed(Vec::new());
    }
    let promise = format!(
        "{cluster} will be deleted when its Ray jobs have ended. To delete it now, remove the finalizer {}",
        keys::DRAIN_FINALIZER
    );
    // In these two cases the pods would go at once, whatever finalizer the cluster has.
    let is_cleaned_up = cluster.uses_redis() && context.config.kuberay.redis_cleanup;
    if !in_foreground && !is_cleaned_up {
        return Deletion::Allowed(vec![promise]);
    }
    let cancel = format!(". To keep it, remove the annotation {}", keys::DELETION_REQUESTED);
    Deletion::Deferred {
        record: (!cluster.is_draining()).then(|| record(cluster, context.now)),
        message: format!(
            "the deletion is deferred: {promise}{}",
            if meta.is_terminating() { "" } else { &cancel }
        ),
    }
}

/// Guarded by the UID alone, so that KubeRay's status updates cannot make it fail.
fn record(cluster: &Ray, now: Timestamp) -> Write {
    let annotations = serde_json::json!({keys::DELETION_REQUESTED: format!("{now:.0}")});
    let patch = serde_json::json!({"metadata": {"annotations": annotations}});
    Write::unversioned(cluster.target(), &cluster.meta.uid, patch)
}

/// A user may take a deletion request back, and never make or alter one by hand.
pub(super) fn keep_request(request: &Request, accepted: &mut Accepted) {
    let Some(old) = request.old.filter(|old| old.is_deletion_deferred()) else { return };
    if request.new.meta.annotation(keys::DELETION_REQUESTED).is_none() {
        accepted.warnings.push(format!("the deletion of {old} is cancelled"));
        return;
    }
    for key in [keys::DELETION_REQUESTED, keys::AWAITED] {
        if let Some(value) = old.meta.annotation(key) {
            accepted.object.meta.annotate(key, value);
        }
    }
}

/// On anything else, the finalizer would wait for nothing, or stall KubeRay's retries.
pub(super) fn warn_of_misplaced_finalizer(request: &Request, accepted: &mut Accepted) {
    let has_it = |ray: &Ray| ray.meta.has_finalizer(keys::DRAIN_FINALIZER);
    let is_added = has_it(request.new) && !request.old.is_some_and(has_it);
    if is_added && (request.new.kind() != Kind::RayCluster || request.new.is_child()) {
        accepted.warnings.push(format!(
            "{} works only on a RayCluster that belongs to no RayJob or RayService; remove it",
            keys::DRAIN_FINALIZER
        ));
    }
}

/// The name of the cluster that this write makes a RayJob borrow.
pub fn newly_selected<'a>(old: Option<&Ray>, new: &'a Ray) -> Option<&'a str> {
    new.selected_cluster()
        .filter(|name| !name.is_empty() && old.and_then(Ray::selected_cluster) != Some(name))
}

pub(super) fn refuse_new_borrower(request: &Request) -> Result<(), String> {
    match request.selected.filter(|cluster| cluster.is_draining()) {
        Some(cluster) => Err(format!(
            "{cluster} is being deleted, and takes no new jobs; select another cluster"
        )),
        None => Ok(()),
    }
}

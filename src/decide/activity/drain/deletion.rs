//! The webhook's part in `ray.io/wait-for-job-completion`.

use jiff::Timestamp;

use crate::model::api::keys::{AWAITED, DELETION_REQUESTED, DRAIN_FINALIZER};
use crate::model::api::{Kind, Ray, Write};
use crate::model::claim::Context;

#[derive(Debug)]
pub enum Deletion {
    /// With warnings.
    Allowed(Vec<String>),
    /// Refused for now. `record` notes the request, for the controller to finish.
    Deferred { record: Option<Write>, message: String },
}

pub fn review_deletion(cluster: &Ray, in_foreground: bool, context: &Context) -> Deletion {
    let Ray { meta, .. } = cluster;
    let waits = meta.has_finalizer(DRAIN_FINALIZER)
        && !cluster.is_suspended()
        && !cluster.is_child()
        && !context.catalog.is_namespace_terminating(&meta.namespace);
    if !waits {
        return Deletion::Allowed(Vec::new());
    }
    let promise = format!(
        "{cluster} will be deleted when its Ray jobs have ended. To delete it now, remove the finalizer {DRAIN_FINALIZER}"
    );
    // In these two cases the pods would go at once, whatever finalizer the cluster has.
    let is_cleaned_up = cluster.uses_redis() && context.config.kuberay.redis_cleanup;
    if !in_foreground && !is_cleaned_up {
        return Deletion::Allowed(vec![promise]);
    }
    let cancel = format!(". To keep it, remove the annotation {DELETION_REQUESTED}");
    let cancel = if meta.is_terminating() { "" } else { &cancel };
    let record = (!cluster.is_draining()).then(|| record(cluster, context.now));
    Deletion::Deferred { record, message: format!("the deletion is deferred: {promise}{cancel}") }
}

/// Guarded by the UID alone, so that KubeRay's status updates cannot make it fail.
fn record(cluster: &Ray, now: Timestamp) -> Write {
    let annotations = serde_json::json!({DELETION_REQUESTED: format!("{now:.0}")});
    let patch = serde_json::json!({"metadata": {"annotations": annotations}});
    Write::unversioned(cluster.target(), &cluster.meta.uid, patch)
}

/// A user may take a deletion request back, and never make or alter one by hand. This puts it back
/// on the object as it will be stored, and returns a warning if there is one.
pub fn review_edit(old: Option<&Ray>, new: &Ray, stored: &mut Ray) -> Option<String> {
    if let Some(old) = old.filter(|old| old.is_deletion_deferred()) {
        if new.meta.annotation(DELETION_REQUESTED).is_none() {
            return Some(format!("the deletion of {old} is cancelled"));
        }
        let ours = old.meta.annotations.only(|key| [DELETION_REQUESTED, AWAITED].contains(&key));
        stored.meta.annotations.extend(&ours);
    }
    // On anything else, the finalizer would wait for nothing, or stall KubeRay's retries.
    let has_finalizer = |ray: &Ray| ray.meta.has_finalizer(DRAIN_FINALIZER);
    let is_misplaced = has_finalizer(new) && (new.kind() != Kind::RayCluster || new.is_child());
    (is_misplaced && !old.is_some_and(has_finalizer)).then(|| {
        format!(
            "{DRAIN_FINALIZER} works only on a RayCluster that belongs to no RayJob or RayService; remove it"
        )
    })
}

/// The name of the cluster that this write makes a RayJob borrow.
pub fn newly_selected<'a>(old: Option<&Ray>, new: &'a Ray) -> Option<&'a str> {
    new.selected_cluster()
        .filter(|name| !name.is_empty() && old.and_then(Ray::selected_cluster) != Some(name))
}

//! The webhook's part in `ray.io/wait-for-job-completion`.

use jiff::Timestamp;

use crate::model::api::keys::{DELETION_REQUESTED, DRAIN_FINALIZER};
use crate::model::api::{Kind, Ray, Write};
use crate::model::claim::Context;

#[derive(Debug)]
pub enum Deletion {
    /// The deletion goes ahead, with these warnings.
    Allowed(Vec<String>),
    /// The deletion is refused for now. `record` notes the request, for the controller to finish.
    Deferred { record: Option<Write>, message: String },
}

pub fn review_deletion(cluster: &Ray, in_foreground: bool, context: &Context) -> Deletion {
    let meta = &cluster.meta;
    let waits = meta.has_finalizer(DRAIN_FINALIZER)
        && !cluster.is_suspended()
        && !cluster.is_child()
        && !context.catalog.leaves_to_built_in(cluster)
        && !context.catalog.is_namespace_terminating(&meta.namespace);
    if !waits {
        return Deletion::Allowed(Vec::new());
    }
    let promise = format!(
        "{cluster} will be deleted when its Ray jobs have ended. To delete it now, remove the finalizer {DRAIN_FINALIZER}"
    );
    // A foreground deletion or a Redis cleanup would remove the pods at once, whatever the finalizers.
    let is_cleaned_up = cluster.uses_redis() && context.config.kuberay.redis_cleanup;
    if !in_foreground && !is_cleaned_up {
        return Deletion::Allowed(vec![promise]);
    }
    let cancel = format!(". To keep it, remove the annotation {DELETION_REQUESTED}");
    let cancel = if meta.is_terminating() { "" } else { &cancel };
    let record = if cluster.is_draining() { None } else { Some(record(cluster, context.now)) };
    Deletion::Deferred { record, message: format!("the deletion is deferred: {promise}{cancel}") }
}

/// The write is guarded by the UID alone, so that KubeRay's status updates cannot make it fail.
fn record(cluster: &Ray, now: Timestamp) -> Write {
    let annotations = serde_json::json!({DELETION_REQUESTED: format!("{now:.0}")});
    let patch = serde_json::json!({"metadata": {"annotations": annotations}});
    Write::unversioned(cluster.target(), &cluster.meta.uid, patch)
}

/// The warning for a write that cancels a deferred deletion, or puts the finalizer on the wrong object.
pub fn review_edit(old: Option<&Ray>, new: &Ray) -> Option<String> {
    if let Some(old) = old
        && old.is_deletion_deferred()
        && new.marks().deletion_requested.is_none()
    {
        return Some(format!("the deletion of {old} is cancelled"));
    }
    let had_finalizer = old.is_some_and(|old| old.meta.has_finalizer(DRAIN_FINALIZER));
    let gains_finalizer = new.meta.has_finalizer(DRAIN_FINALIZER) && !had_finalizer;
    // On any other object, the finalizer would wait for nothing, or stall KubeRay's retries.
    let can_drain = new.kind() == Kind::RayCluster && !new.is_child();
    if gains_finalizer && !can_drain {
        return Some(format!(
            "{DRAIN_FINALIZER} works only on a RayCluster that belongs to no RayJob or RayService; remove it"
        ));
    }
    None
}

/// The name of the cluster that this write makes a RayJob borrow.
pub fn newly_selected<'a>(old: Option<&Ray>, new: &'a Ray) -> Option<&'a str> {
    new.selected_cluster()
        .filter(|name| !name.is_empty() && old.and_then(Ray::selected_cluster) != Some(name))
}

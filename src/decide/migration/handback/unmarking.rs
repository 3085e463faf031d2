//! Taking our labels, annotations and finalizers off an object.

use crate::model::api::keys::is_ours;
use crate::model::api::{Meta, Ray};
use crate::model::claim::{initializing_timeout, suspend};

pub(super) fn has_marks(meta: &Meta) -> bool {
    let finalizers = meta.finalizers.iter().map(String::as_str);
    meta.labels.keys().chain(meta.annotations.keys()).chain(finalizers).any(is_ours)
}

pub(super) fn remove_marks(meta: &mut Meta) {
    meta.labels.retain(|key, _| !is_ours(key));
    meta.annotations.retain(|key, _| !is_ours(key));
    meta.finalizers.retain(|name| !is_ours(name));
}

pub(super) fn without_marks(ray: &Ray, restarts: bool) -> Ray {
    // Placement that stayed would pin the next run to this flavor.
    let mut ray = if restarts { suspend::unplaced(ray) } else { ray.clone() };
    if ray.marks().parked_policy.is_some() {
        suspend::unpark(&mut ray);
        // KubeRay would fail the job for good if it stayed suspended under its own policy.
        *ray.suspend_mut() = Some(false);
    }
    initializing_timeout::unpark(&mut ray);
    ray.edit_templates(|_, template| {
        if let Some(meta) = &mut template.metadata {
            meta.labels.retain(|key, _| !is_ours(key));
        }
    });
    remove_marks(&mut ray.meta);
    ray
}

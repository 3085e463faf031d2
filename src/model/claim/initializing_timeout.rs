//! A RayService's `ray.io/initializing-timeout`, counted from its admission.
//!
//! KubeRay counts the timeout from the service's creation, and fails the service for good when
//! time runs out. So we hide the annotation from KubeRay until the service is up, or has had its time.

use jiff::SignedDuration;

use crate::model::api::{Ray, keys};

/// Reads a duration, or a number of seconds. KubeRay reports any other value as invalid.
pub fn parse(text: &str) -> Option<SignedDuration> {
    let duration = text.parse().or_else(|_| text.parse().map(SignedDuration::from_secs));
    duration.ok().filter(SignedDuration::is_positive)
}

pub fn park(service: &mut Ray) {
    let meta = &mut service.meta;
    if let Some(text) = meta.annotation(keys::RAY_INITIALIZING_TIMEOUT)
        && parse(text).is_some()
    {
        meta.annotate(keys::PARKED_TIMEOUT, text.to_owned());
        meta.annotations.remove(keys::RAY_INITIALIZING_TIMEOUT);
    }
}

/// Shows the timeout to KubeRay again. A timeout that the user has set meanwhile wins.
pub fn unpark(service: &mut Ray) {
    let meta = &mut service.meta;
    if let Some(text) =
        meta.annotation(keys::RAY_INITIALIZING_TIMEOUT).or(meta.annotation(keys::PARKED_TIMEOUT))
    {
        meta.annotate(keys::RAY_INITIALIZING_TIMEOUT, text.to_owned());
    }
    meta.annotations.remove(keys::PARKED_TIMEOUT);
}

/// Whether KubeRay counts the timeout, or will once the service is resumed.
pub fn is_counted(service: &Ray) -> bool {
    let ready = service.status.conditions.iter().find(|condition| condition.kind == "Ready");
    service.is_suspended()
        || ready.is_none_or(|ready| {
            ready.reason == "Initializing" || ready.reason.starts_with("Suspend")
        })
}

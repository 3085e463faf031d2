//! Ray objects inside a wrapper, such as an AppWrapper, whose own Workload pays for them.
//!
//! We leave such an object alone. Anyone can write an owner reference, though, so the webhook checks
//! each one, and marks the object as ours to queue if the wrapper does not pay for it.

use super::{Refusal, Request, Wrapper};
use crate::model::api::{Object, PodSet, Ray, Resources, WorkerGroup};
use crate::model::claim::Context;

/// The pods as their user wrote them, which is all that a wrapper counts.
fn size(ray: &Ray) -> Resources {
    let head = ray.cluster().map(|cluster| cluster.head_group_spec.template.spec.requests());
    let total = |group: &WorkerGroup| group.template.spec.requests().times(group.pod_count());
    ray.worker_groups().iter().map(total).chain(head).sum()
}

fn names_wrapper(request: &Request, context: &Context) -> bool {
    context.wrapper(request.new).is_some()
        || request.parent.is_some_and(|parent| context.is_wrapped(parent, None))
}

/// The object before the write, if it had the same owner and was left to it.
fn wrapped_before<'a>(request: &Request<'a>, context: &Context) -> Option<&'a Ray> {
    let owner = |ray: &Ray| ray.meta.any_controller().map(|owner| owner.uid.clone());
    request
        .old
        .filter(|old| owner(old) == owner(request.new) && context.is_wrapped(old, request.parent))
}

/// Whether the write would have a wrapper pay for more than it did.
pub fn asks_for_more(request: &Request, context: &Context) -> bool {
    if !names_wrapper(request, context) {
        return false;
    }
    let Some(old) = wrapped_before(request, context) else { return true };
    let new = request.new;
    let starts = !old.is_on() && new.is_on();
    starts || old.queue() != new.queue() || !size(new).beyond(&size(old)).is_empty()
}

/// Whether the object is to be queued by itself although it names a wrapper. A running one that
/// would outgrow its wrapper is refused, since queueing it would stop it.
pub(super) fn is_outside(
    request: &Request,
    was_managed: bool,
    context: &Context,
) -> Result<bool, Refusal> {
    if was_managed || !asks_for_more(request, context) {
        return Ok(was_managed && names_wrapper(request, context));
    }
    let new = request.new;
    let Wrapper { is_author, contents } = &request.wrapper;
    let before = wrapped_before(request, context);
    let workloads = || contents.iter().filter_map(Object::as_workload);
    let room: Resources = match request.parent {
        Some(_) if *is_author => return Ok(false),
        Some(parent) => size(parent),
        None => {
            let paying = workloads()
                .rfind(|workload| workload.is_admitted() && workload.eviction().is_none());
            paying.iter().flat_map(|workload| &workload.spec.pod_sets).map(PodSet::total).sum()
        }
    };
    let rays = contents.iter().filter_map(Object::as_ray);
    let others =
        rays.filter(|other| other.meta.name != new.meta.name || other.kind() != new.kind());
    let inside = others.filter(|other| other.is_on() && context.is_wrapped(other, None));
    let short = inside.chain([new]).map(size).sum::<Resources>().beyond(&room);
    let has_workload = request.parent.is_some() || workloads().next().is_some();
    if !has_workload {
        return Ok(true);
    }
    if short.is_empty() {
        return Ok(!is_author && before.is_none());
    }
    if before.is_some_and(Ray::is_on) {
        return Err(Refusal::OutgrowsWrapper { object: new.target(), short });
    }
    Ok(true)
}

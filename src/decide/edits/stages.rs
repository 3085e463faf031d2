//! The stages of a review, in their order.

use super::carry_over::carry_over;
use super::intent::as_the_user_means_it;
use super::review::{Review, Transition};
use super::{Refusal, Request, running, slips, wrapper};
use crate::decide::activity::{drain, idle};
use crate::decide::{notice, trial};
use crate::model::api::{Kind, Marks, Ray, keys};
use crate::model::claim::Context;

#[derive(Debug)]
pub struct Accepted {
    pub object: Ray,
    pub warnings: Vec<String>,
}

/// Few writes depend on the Workloads, and those cannot rely on a cache.
pub fn needs_workloads(request: &Request, context: &Context) -> bool {
    let Some(old) = request.old else { return false };
    if old.is_dispatched() {
        return request.dispatch.changes_spec;
    }
    if !context.manages(old) || old.kind() == Kind::RayService {
        return false;
    }
    if request.resumes() && !context.is_overruled(old) {
        return true;
    }
    old.is_on() && running::changes_pods(old, &as_the_user_means_it(request), context)
}

/// The object as it should be stored, or why the write is refused.
pub fn review(request: &Request, context: &Context) -> Result<Accepted, Refusal> {
    if trial::edits::is_left_to_built_in(request, context) {
        return Ok(Accepted { object: request.new.clone(), warnings: Vec::new() });
    }
    if let Some(cluster) = request.selected
        && cluster.is_draining()
    {
        return Err(Refusal::SelectsDraining(cluster.target()));
    }
    let managed_before = request.old.filter(|old| is_managed(old, request.parent, context));
    let mut review =
        Review { request, context, object: as_the_user_means_it(request), warnings: Vec::new() };
    review.settle_own_label(managed_before)?;
    review.settle_queue(managed_before)?;
    let is_outside = wrapper::is_outside(request, managed_before.is_some(), context)?;
    review.object.meta.set_flag(keys::OUTSIDE_WRAPPER, is_outside);

    let transition =
        if managed_before.is_some() || is_managed(&review.object, request.parent, context) {
            review_managed(&mut review, managed_before)?
        } else {
            review.object = request.new.clone();
            Marks::default().write(&mut review.object.meta);
            Transition::Unmanaged
        };
    let Review { mut object, mut warnings, .. } = review;
    carry_over(request, transition, &mut object, context.now);

    // KubeRay copies the labels and annotations of a job or a service, whose user has been warned.
    if request.parent.is_none() {
        let mut written = request.new.clone();
        written.meta.labels.clone_from(&object.meta.labels);
        warnings.extend(slips::new_slips(request.old, &written, context));
    }
    warnings.extend(drain::deletion::review_edit(request.old, request.new));
    warnings.extend(idle::review_edit(request.old, &object, context)?);
    Ok(Accepted { object, warnings })
}

fn review_managed(
    review: &mut Review,
    managed_before: Option<&Ray>,
) -> Result<Transition, Refusal> {
    review.settle_managed_by()?;
    review.refuse_new_faults(managed_before)?;
    review.refuse_what_kuberay_rejects(managed_before)?;
    review.refuse_bad_bursts(managed_before)?;
    review.refuse_a_flood_of_pods(managed_before)?;
    notice::edits::check_object(managed_before, &review.object, review.context.config)?;
    review.drop_forged_labels();
    let transition = match managed_before {
        Some(old) => review.update(old)?,
        None => {
            review.take_in();
            Transition::TakenIn
        }
    };
    if !review.object.is_dispatched() {
        review.keep_timeout_parked();
        review.let_clusters_start();
    }
    Ok(transition)
}

fn is_managed(ray: &Ray, parent: Option<&Ray>, context: &Context) -> bool {
    if context.is_wrapped(ray, parent) {
        return false;
    }
    context.manages(ray)
        || parent.is_some_and(|parent| context.manages(parent) || context.is_wrapped(parent, None))
}

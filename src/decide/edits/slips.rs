//! Warnings about what is allowed, and is probably a mistake.

use std::collections::BTreeSet;

use crate::decide::notice;
use crate::model::api::{Kind, Ray, keys};
use crate::model::claim::Context;
use crate::model::podsets::minimums_above_cleanup_pod;

/// The slips that `new` has and `old` had not. The catalog must know the queue and class of `new`.
pub fn new_slips(old: Option<&Ray>, new: &Ray, context: &Context) -> Vec<String> {
    let mut slips = all_slips(new, context);
    if !slips.is_empty()
        && let Some(old) = old
    {
        let known = all_slips(old, context);
        slips.retain(|slip| !known.contains(slip));
    }
    slips
}

fn all_slips(ray: &Ray, context: &Context) -> Vec<String> {
    let mut slips = unknown_keys(ray);
    if context.manages(ray) {
        slips.extend(missing_settings(ray, context));
        slips.extend(refused_cleanup_pod(ray, context));
        slips.extend(notice::edits::slip(ray, context));
    }
    slips
}

pub fn unknown_keys(ray: &Ray) -> Vec<String> {
    let mut slips = Vec::new();
    for key in keys::FOR_USERS.iter().filter(|key| ray.meta.labels.contains_key(key)) {
        slips.push(format!("the label {key} is ignored; make it an annotation"));
    }
    if ray.meta.annotations.contains_key(keys::OWN_QUEUE) {
        slips.push(format!("the annotation {} is ignored; make it a label", keys::OWN_QUEUE));
    }
    let written: BTreeSet<&str> =
        ray.meta.labels.keys().chain(ray.meta.annotations.keys()).collect();
    for key in written {
        if keys::is_ours(key) && !keys::ON_RAY_OBJECTS.contains(&key) {
            let nearest =
                keys::FOR_USERS.into_iter().min_by_key(|known| strsim::levenshtein(key, known));
            let nearest = nearest.unwrap_or_default();
            slips.push(format!(
                "{key} is unknown, and is ignored; did you mean the annotation {nearest}?"
            ));
        }
    }
    slips
}

fn missing_settings(ray: &Ray, context: &Context) -> Vec<String> {
    let catalog = context.catalog;
    let namespace = &ray.meta.namespace;
    let mut slips = Vec::new();
    if let Some(queue) = ray.queue()
        && catalog.local_queue(namespace, queue).is_none()
    {
        slips.push(format!(
            "there is no LocalQueue {queue:?} in the namespace {namespace}, so it cannot be admitted"
        ));
    }
    if let Some(class) = ray.meta.label(keys::PRIORITY_CLASS).filter(|class| !class.is_empty())
        && catalog.priority(Kind::WorkloadPriorityClass, class).is_err()
    {
        slips.push(format!("there is no WorkloadPriorityClass {class:?}, so it cannot be queued"));
    }
    slips
}

pub fn refused_cleanup_pod(ray: &Ray, context: &Context) -> Option<String> {
    let minimums = minimums_above_cleanup_pod(ray, &context.pod_set_rules(ray));
    if minimums.is_empty() {
        return None;
    }
    Some(format!(
        "a LimitRange of its namespace demands {}, and will refuse KubeRay's Redis cleanup pod; deleting the cluster will take minutes, and leave its data in Redis",
        minimums.for_people()
    ))
}

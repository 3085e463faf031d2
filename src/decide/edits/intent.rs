//! The written object as its user means it, without anything that we had added.

use super::{Request, manifest};
use crate::model::api::{Kind, Marks, Ray, Role, StartRecord, keys};
use crate::model::claim::{initializing_timeout, suspend};

/// The new object without anything of ours, which a copy or an earlier read may carry.
pub(super) fn as_the_user_means_it(request: &Request) -> Ray {
    let mut ray = request.new.clone();
    for record in [Some(request.new), request.old].into_iter().flatten().filter_map(Ray::started) {
        suspend::remove_placement(&mut ray, &without_the_users_own(record, request));
    }
    match ray.kind() {
        Kind::RayCluster => suspend::remove_kueues_gates(&mut ray),
        Kind::RayService => {
            if let Some(parked) = request.old.and_then(|old| old.marks().parked_timeout) {
                ray.meta.annotate(keys::PARKED_TIMEOUT, parked);
            }
            initializing_timeout::unpark(&mut ray);
        }
        _ => {}
    }
    match request.old {
        None => suspend::unpark(&mut ray),
        Some(old) => {
            let manifest = request.change.manifest.as_ref();
            if let Some(policy) = manifest::intended_policy(old, request.new, manifest) {
                policy.set_on(&mut ray);
            }
        }
    }
    // `suspend::turn_off` reads this mark during the review, so it cannot wait for `carry_over`.
    let was_autoscaled = request.old.is_some_and(Ray::was_autoscaled);
    Marks { was_autoscaled, ..Marks::default() }.write(&mut ray.meta);
    ray
}

/// A node selector or toleration that the user writes is theirs from then on, though we had added it.
fn without_the_users_own(mut record: StartRecord, request: &Request) -> StartRecord {
    for (set, added) in &mut record.added {
        let Some(template) = request.new.template(set) else { continue };
        // Only a template that was replaced whole has lost our labels.
        let has_our_label = added.labels.keys().any(|key| template.meta().labels.contains_key(key));
        let is_replaced = !added.labels.is_empty() && !has_our_label;
        let written = if is_replaced {
            template
        } else if let Some(manifest) = &request.change.manifest
            && set == Role::Head.name()
        {
            &manifest.head
        } else {
            continue;
        };
        let still_ours = added.clone().missing_from(written);
        added.node_selector = still_ours.node_selector;
        added.tolerations = still_ours.tolerations;
    }
    record
}

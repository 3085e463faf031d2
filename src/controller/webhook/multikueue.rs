//! Looking up whether a write has to do with MultiKueue. A cluster without it pays nothing for that.

use serde_json::Value;

use super::Webhook;
use super::protocol::{Denial, ReviewRequest};
use crate::decide::edits::Dispatch;
use crate::model::api::names::is_dns_subdomain;
use crate::model::api::{Kind, Object, Ray, Target, keys};
use crate::model::cache::Cache;
use crate::model::claim::DEFAULT_QUEUE;

impl Webhook {
    pub(super) async fn dispatch(
        &self,
        old: Option<&Ray>,
        new: &Ray,
        review: &ReviewRequest<'_>,
        settings: &mut Cache,
    ) -> Result<Dispatch, Denial> {
        let mut dispatch = Dispatch {
            changes_spec: old.is_some_and(Ray::is_dispatched) && changes_spec(review),
            queue_dispatches: None,
        };
        let default = settings.catalog.namespace_queue(&new.meta.namespace);
        let default = default.unwrap_or(DEFAULT_QUEUE).to_owned();
        let Some(name) = joined_queue(old, new, &default) else { return Ok(dispatch) };
        let is_multikueue_in_use = new.is_dispatched()
            || old.is_some_and(Ray::is_dispatched)
            || settings.catalog.checks_by(keys::MULTIKUEUE).next().is_some();
        if !is_multikueue_in_use || new.is_child() {
            return Ok(dispatch);
        }

        self.look_up(settings, Kind::LocalQueue, &new.meta.namespace, name).await?;
        if let Some(local) = settings.catalog.local_queue(&new.meta.namespace, name)
            && let [Object::ClusterQueue(queue)] =
                &self.fetch(Target::new(Kind::ClusterQueue, "", &local.cluster_queue)).await?[..]
        {
            dispatch.queue_dispatches =
                Some(settings.catalog.has_check_by(keys::MULTIKUEUE, &queue.spec));
        }
        Ok(dispatch)
    }
}

/// The LocalQueue that this edit puts the object in, unless the object was there already.
fn joined_queue<'a>(old: Option<&Ray>, new: &'a Ray, default: &'a str) -> Option<&'a str> {
    let queue = match old {
        None => new.queue().unwrap_or(default),
        Some(old) if old.queue() == new.queue() => return None,
        Some(_) => new.queue()?,
    };
    if is_dns_subdomain(queue) { Some(queue) } else { None }
}

/// Compares the whole specs, since an edit of any field would be lost.
fn changes_spec(review: &ReviewRequest) -> bool {
    let [old, new] = [review.old_object, review.object].map(|object| {
        let mut spec = serde_json::from_str::<Value>(object?.get()).ok()?.get_mut("spec")?.take();
        spec.as_object_mut()?.retain(|field, _| field != "suspend" && field != "managedBy");
        Some(spec)
    });
    old != new
}

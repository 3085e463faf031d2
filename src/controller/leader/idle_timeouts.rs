//! Which clusters may have an idle timeout, and the events for timeouts that cannot be read.

use std::collections::{BTreeSet, HashMap};

use super::events::{Events, Regarding, StandingEvent};
use crate::decide::activity::idle;
use crate::model::api::{Kind, Ray};
use crate::model::cache::Cache;

/// The clusters that have an idle annotation, or share a namespace with a LocalQueue that does.
pub fn candidates(cache: &Cache) -> Vec<&Ray> {
    let namespaces: BTreeSet<&str> =
        idle::limited_queues(&cache.catalog).map(|(queue, ..)| queue.namespace.as_str()).collect();
    let mut all = Vec::from_iter(cache.clusters_that_may_idle());
    all.retain(|ray| !namespaces.contains(&*ray.meta.namespace));
    all.extend(namespaces.into_iter().flat_map(|namespace| rays_in(cache, namespace)));
    all.retain(|ray| ray.kind() == Kind::RayCluster && ray.is_on() && !ray.is_child());
    all
}

pub fn rays_in<'a>(cache: &'a Cache, namespace: &str) -> impl Iterator<Item = &'a Ray> {
    cache.claims_in(namespace).into_iter().filter_map(|id| cache.ray(&id.uid))
}

/// The idle timeouts of all LocalQueues.
#[derive(Default)]
pub struct QueueTimeouts {
    /// The key is the LocalQueue's UID and the text of its timeout.
    warnings: HashMap<(String, String), StandingEvent>,
    /// Rises whenever a timeout is set, changed or removed.
    pub revision: u64,
}

impl QueueTimeouts {
    /// Notes any change, and warns of each timeout that cannot be read.
    pub fn follow(&mut self, cache: &Cache, events: &Events) {
        let mut before = std::mem::take(&mut self.warnings);
        let mut has_new = false;
        for (target, queue, text) in idle::limited_queues(&cache.catalog) {
            let key = (queue.uid.clone(), text.to_owned());
            has_new |= !before.contains_key(&key);
            let mut warning = before.remove(&key).unwrap_or_default();
            if let Some(event) = idle::ignored(text) {
                warning.publish(events, &Regarding::other(target, &queue.uid), &event);
            }
            self.warnings.insert(key, warning);
        }
        if has_new || !before.is_empty() {
            self.revision += 1;
        }
    }
}

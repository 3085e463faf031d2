//! How long a cluster may be idle: by its own annotation, and by its LocalQueue's.

use std::fmt;

use jiff::SignedDuration;

use crate::decide::event::{Event, Reason};
use crate::model::api::keys::IDLE_TIMEOUT;
use crate::model::api::{Kind, LocalQueue, Ray, Target};
use crate::model::catalog::Catalog;
use crate::model::claim::{Claim, Context};
use crate::model::duration::{self, NotADuration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub duration: SignedDuration,
    pub is_the_queues: bool,
}

impl Limit {
    /// `None` unless the claim is a running RayCluster of ours that no job or service made.
    pub fn for_claim(claim: &Claim, context: &Context) -> Option<Self> {
        let cluster = claim.subject?;
        let runs = cluster.is_on() && !cluster.is_deletion_deferred();
        if !is_own_cluster(cluster) || !runs {
            return None;
        }
        // The cluster's label may name another queue by now, which applies only from the next admission.
        let reserved = claim.workloads.iter().find(|workload| workload.has_reservation());
        let queue = reserved.map(|workload| workload.spec.queue_name.as_str()).or(cluster.queue());
        let limit = Self::in_queue(cluster, queue, context.catalog)?;
        if context.manages_claim(claim) { Some(limit) } else { None }
    }

    /// The shorter of the cluster's own timeout and its LocalQueue's.
    fn in_queue(cluster: &Ray, queue: Option<&str>, catalog: &Catalog) -> Option<Self> {
        let queue = queue.and_then(|name| catalog.local_queue(&cluster.meta.namespace, name));
        let own = readable(cluster.meta.annotation(IDLE_TIMEOUT))
            .map(|duration| Self { duration, is_the_queues: false });
        let queues = readable(queue.and_then(|queue| queue.idle_timeout.as_deref()))
            .map(|duration| Self { duration, is_the_queues: true });
        own.into_iter().chain(queues).min()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = if self.is_the_queues { "its LocalQueue's" } else { "its" };
        write!(f, "{whose} idle timeout is {:#}", self.duration)
    }
}

fn readable(timeout: Option<&str>) -> Option<SignedDuration> {
    duration::parse(timeout?).ok()
}

/// MultiKueue's manager cannot reach the dashboard, and would start again what a worker pauses.
fn is_own_cluster(ray: &Ray) -> bool {
    ray.kind() == Kind::RayCluster
        && !(ray.is_child() || ray.is_dispatched() || ray.is_from_manager())
}

/// The LocalQueues that have an idle timeout, each with the text of its annotation.
pub fn limited_queues(catalog: &Catalog) -> impl Iterator<Item = (&Target, &LocalQueue, &str)> {
    catalog
        .local_queues()
        .filter_map(|(target, queue)| Some((target, queue, queue.idle_timeout.as_deref()?)))
}

/// The event for an idle timeout that cannot be read, and that no webhook has refused.
pub fn ignored(text: &str) -> Option<Event> {
    let message =
        format!("The annotation {IDLE_TIMEOUT} is ignored: {}", duration::parse(text).err()?);
    Some(Event::warning(Reason::IdleTimeoutIgnored, message))
}

/// Checks an idle timeout that the write sets, and returns a warning if the timeout will not apply.
pub fn review_edit(
    old: Option<&Ray>,
    stored: &Ray,
    context: &Context,
) -> Result<Option<String>, NotADuration> {
    let Some(text) = stored.meta.annotation(IDLE_TIMEOUT) else { return Ok(None) };
    let is_unchanged = old.and_then(|old| old.meta.annotation(IDLE_TIMEOUT)) == Some(text);
    // KubeRay copies a job's or service's annotations to a child, and refusing KubeRay would tell nobody.
    if is_unchanged || stored.is_child() {
        return Ok(None);
    }
    duration::parse(text)?;
    if !is_own_cluster(stored) || !context.manages(stored) {
        return Ok(Some(format!(
            "{IDLE_TIMEOUT} is ignored; it works only on a RayCluster that has a queue, and that no RayJob, RayService or MultiKueue manages"
        )));
    }
    match Limit::in_queue(stored, stored.queue(), context.catalog) {
        Some(limit) if limit.is_the_queues => {
            Ok(Some(format!("{limit}, which {IDLE_TIMEOUT} can only shorten")))
        }
        _ => Ok(None),
    }
}

//! How long a cluster may be idle: what it says itself, and what its LocalQueue says.

use std::fmt;

use jiff::SignedDuration;

use crate::decide::event::{Event, Reason};
use crate::model::api::keys::{self, IDLE_TIMEOUT};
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
    pub fn of(claim: &Claim, context: &Context) -> Option<Self> {
        let cluster = claim
            .subject
            .filter(|ray| is_own_cluster(ray) && ray.is_on() && !ray.is_deletion_deferred())?;
        // Its label may name another queue by now, which applies only from its next admission.
        let reserved = claim.workloads.iter().find(|workload| workload.has_reservation());
        let queue = reserved.map(|workload| workload.spec.queue_name.as_str()).or(cluster.queue());
        Self::in_queue(cluster, queue, context.catalog).filter(|_| context.manages_claim(claim))
    }

    fn in_queue(cluster: &Ray, queue: Option<&str>, catalog: &Catalog) -> Option<Self> {
        let queue = queue.and_then(|name| catalog.local_queue(&cluster.meta.namespace, name));
        let read = |text: Option<&str>, is_the_queues| {
            Some(Self { duration: duration::parse(text?).ok()?, is_the_queues })
        };
        let own = read(cluster.meta.annotation(IDLE_TIMEOUT), false);
        own.into_iter().chain(read(queue.and_then(|q| q.idle_timeout.as_deref()), true)).min()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = if self.is_the_queues { "its LocalQueue's" } else { "its" };
        write!(f, "{whose} idle timeout is {:#}", self.duration)
    }
}

/// MultiKueue's manager cannot reach the dashboard, and would start again what a worker pauses.
fn is_own_cluster(ray: &Ray) -> bool {
    ray.kind() == Kind::RayCluster
        && !(ray.is_child() || ray.is_dispatched() || ray.is_from_manager())
}

/// The LocalQueues that have the annotation, with its text.
pub fn limited_queues(catalog: &Catalog) -> impl Iterator<Item = (&Target, &LocalQueue, &str)> {
    catalog
        .local_queues()
        .filter_map(|(target, queue)| Some((target, queue, queue.idle_timeout.as_deref()?)))
}

/// The event for an annotation that no webhook has seen, if it cannot be read.
pub fn ignored(text: &str) -> Option<Event> {
    let message =
        format!("The annotation {IDLE_TIMEOUT} is ignored: {}", duration::parse(text).err()?);
    Some(Event::warning(Reason::IdleTimeoutIgnored, message))
}

/// The webhook's part. It puts what we noted back on `stored`, checks a timeout that the write
/// sets, and returns a warning if that will not apply.
pub fn review_edit(
    old: Option<&Ray>,
    stored: &mut Ray,
    context: &Context,
) -> Result<Option<String>, NotADuration> {
    if let Some(old) = old.filter(|old| old.is_on() && stored.is_on()) {
        let noted = old.meta.annotations.only(|key| keys::IDLE_MARKS.contains(&key));
        stored.meta.annotations.extend(&noted);
    }
    let before = old.and_then(|old| old.meta.annotation(IDLE_TIMEOUT));
    // KubeRay copies a job's or service's annotations, and refusing it would tell nobody.
    let written = stored.meta.annotation(IDLE_TIMEOUT).filter(|_| !stored.is_child());
    let Some(text) = written.filter(|text| Some(*text) != before) else { return Ok(None) };
    duration::parse(text)?;
    Ok(if !is_own_cluster(stored) || !context.manages(stored) {
        Some(format!(
            "{IDLE_TIMEOUT} is ignored; it works only on a RayCluster that has a queue, and that no RayJob, RayService or MultiKueue manages"
        ))
    } else {
        let limit = Limit::in_queue(stored, stored.queue(), context.catalog);
        let shorter = limit.filter(|limit| limit.is_the_queues);
        shorter.map(|limit| format!("{limit}, which {IDLE_TIMEOUT} can only shorten"))
    })
}

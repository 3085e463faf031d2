//! How much notice a claim's pods get, and when that must begin for a time limit.

use jiff::{SignedDuration, Timestamp};

use super::{Claim, Context, Reservation, Subject};
use crate::model::api::{ClusterSpec, Ray, Workload, keys};
use crate::model::duration;

/// Time for the writes that begin a notice, so that one before a time limit is not cut short.
const HEAD_START: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Notice {
    pub length: SignedDuration,
    pub time_limit: Option<TimeLimit>,
}

/// Kueue frees the quota at the limit, whatever still runs.
#[derive(Clone, Copy, Debug)]
pub struct TimeLimit {
    pub notice_begins: Timestamp,
    pub ends: Timestamp,
}

impl Notice {
    /// `None` unless the claim has quota, and a cluster here that is meant to run and has a notice.
    pub fn read(
        claim: &Claim,
        subject: &Subject,
        reservation: &Reservation,
        context: &Context,
    ) -> Option<Self> {
        let core = reservation.core?;
        let owner = claim.owner()?;
        if !subject.wants_to_run || owner.is_dispatched() {
            return None;
        }
        // The object's label may name another queue by now, which applies only from the next admission.
        let length = Self::length(owner, Some(&core.spec.queue_name), context)?;
        let longest = longest_grace(subject.current?.cluster()?).max(length);
        let lead = longest.min(context.config.max_eviction_notice);
        Some(Self { length, time_limit: TimeLimit::read(core, lead) })
    }

    /// The object's own notice, or else that of its LocalQueue, up to what the configuration allows.
    pub fn length(owner: &Ray, queue: Option<&str>, context: &Context) -> Option<SignedDuration> {
        let queue = queue.and_then(|name| context.catalog.local_queue(&owner.meta.namespace, name));
        let own = owner.meta.annotation(keys::EVICTION_NOTICE);
        let queues = queue.and_then(|queue| queue.eviction_notice.as_deref());
        let mut texts = own.into_iter().chain(queues);
        let asked = texts.find_map(|text| duration::parse(text).ok())?;
        Some(asked.min(context.config.max_eviction_notice))
    }
}

fn longest_grace(cluster: &ClusterSpec) -> SignedDuration {
    let seconds = cluster.templates().map(|(_, template)| template.spec.grace_seconds()).max();
    SignedDuration::from_secs(seconds.unwrap_or(0))
}

impl TimeLimit {
    fn read(core: &Workload, lead: SignedDuration) -> Option<Self> {
        // Kueue forgets the time of earlier runs as it sets this, some writes before it evicts.
        if let Some(target) = core.true_condition("DeactivationTarget")
            && target.reason == "MaximumExecutionTimeExceeded"
        {
            let ends = target.last_transition_time?;
            return Some(Self { notice_begins: Timestamp::MIN, ends });
        }
        let limit = i64::from(core.spec.maximum_execution_time_seconds?);
        let used = core.status.accumulated_past_execution_time_seconds.unwrap_or(0);
        let allowed = SignedDuration::from_secs(limit.saturating_sub(used).max(0));
        let ends = core.admitted_at()?.checked_add(allowed).ok()?;
        // A run that is hardly longer than its notice would otherwise be stopped as it starts.
        let lead = lead.saturating_add(HEAD_START).min(allowed / 2);
        Some(Self { notice_begins: ends.checked_sub(lead).ok()?, ends })
    }
}

//! Checking the notice that a user or an admin has written.

use jiff::SignedDuration;

use crate::decide::event::{Event, Reason};
use crate::model::api::keys::EVICTION_NOTICE;
use crate::model::api::{LocalQueue, Ray};
use crate::model::claim::{Context, Notice};
use crate::model::config::Config;
use crate::model::duration::{self, NotADuration};

/// The first release of Ray whose nodes drain when they are told to end.
const FIRST_RAY_THAT_DRAINS: (u32, u32) = (2, 57);

#[derive(Debug, thiserror::Error)]
pub enum BadNotice {
    #[error(
        "the annotation {EVICTION_NOTICE} must be a duration of a second or more, such as 90s or 2m"
    )]
    Unreadable(#[from] NotADuration),
    #[error(
        "the annotation {EVICTION_NOTICE} may be at most {0:#}, since whoever preempts the pods waits that long; shorten it, or have an admin raise maxEvictionNotice"
    )]
    TooLong(SignedDuration),
}

fn check(text: &str, config: &Config) -> Result<(), BadNotice> {
    if duration::parse(text)? > config.max_eviction_notice {
        return Err(BadNotice::TooLong(config.max_eviction_notice));
    }
    Ok(())
}

/// Checks the object's own notice. One that it had before never blocks a write.
pub fn check_object(old: Option<&Ray>, new: &Ray, config: &Config) -> Result<(), BadNotice> {
    let Some(text) = new.meta.annotation(EVICTION_NOTICE) else { return Ok(()) };
    // KubeRay copies a job's or service's annotations to a child, and refusing KubeRay would tell nobody.
    if new.is_child() || old.is_some_and(|old| old.meta.annotation(EVICTION_NOTICE) == Some(text)) {
        return Ok(());
    }
    check(text, config)
}

/// The event for a LocalQueue whose notice cannot be used as it is. No webhook of ours sees those.
pub fn check_queue(queue: &LocalQueue, config: &Config) -> Option<Event> {
    let fault = check(queue.eviction_notice.as_deref()?, config).err()?;
    let message = match fault {
        BadNotice::Unreadable(_) => format!("It gives no notice: {fault}"),
        BadNotice::TooLong(most) => format!("It gives {most:#} of notice: {fault}"),
    };
    Some(Event::warning(Reason::EvictionNoticeInvalid, message))
}

/// Why the object's notice, or that of its LocalQueue, will do it no good.
pub fn slip(ray: &Ray, context: &Context) -> Option<String> {
    if ray.borrows_cluster() {
        ray.meta.annotation(EVICTION_NOTICE)?;
        return Some(format!(
            "{EVICTION_NOTICE} is ignored on a job with a clusterSelector; set it on the RayCluster"
        ));
    }
    Notice::length(ray, ray.queue(), context)?;
    let mut numbers = ray.cluster()?.ray_version.as_str()?.split('.').map(str::parse::<u32>);
    let major = numbers.next()?.ok()?;
    let minor = numbers.next()?.ok()?;
    if (major, minor) >= FIRST_RAY_THAT_DRAINS {
        return None;
    }
    Some(format!(
        "its rayVersion is too old to use an eviction notice: Ray {major}.{minor} stops as soon as the notice begins; use 2.57 or later, and for Ray Train 2.58"
    ))
}

/// The warning for a change to the notice of an object that runs.
pub fn late_change(old: &Ray, new: &Ray) -> Option<String> {
    let is_changed = old.meta.annotation(EVICTION_NOTICE) != new.meta.annotation(EVICTION_NOTICE);
    if !is_changed || old.is_suspended() || old.cluster().is_none() {
        return None;
    }
    if new.is_child() {
        return Some(format!(
            "{EVICTION_NOTICE} is ignored here; set it on the RayJob or RayService"
        ));
    }
    Some(format!(
        "a change of {EVICTION_NOTICE} applies to the next eviction, but Ray learns how long it may drain only when its cluster next starts"
    ))
}

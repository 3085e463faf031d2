//! `rayquota.dev/idle-timeout`: pausing a RayCluster that nobody uses.
//!
//! Every decision about idleness is here. The controller asks the dashboard, and takes the step.

mod limit;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};

pub use limit::{Limit, ignored, limited_queues, review_edit};

use super::drain::Unanswered;
use crate::decide::event::{Event, Reason};
use crate::decide::history::stops::note_idle_pause;
use crate::decide::step::{Action, Step};
use crate::model::api::{Ray, keys};
use crate::model::claim::{Claim, Context, suspend};

/// The warning comes a quarter of the limit before the pause, and no earlier than this.
const LONGEST_WARNING: SignedDuration = SignedDuration::from_mins(15);
const SHORTEST_PACE: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_PACE: SignedDuration = SignedDuration::from_mins(1);

/// What Ray is doing. All that is not known to be idle is busy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Busy,
    /// `last_used` is when Ray's last driver or job ended, by our clock.
    Idle {
        last_used: Option<Timestamp>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Idleness {
    pub since: Timestamp,
    pub limit: Limit,
    warned_at: Option<Timestamp>,
}

/// `None` unless the claim is a running cluster that has a limit, and was idle at the last look.
pub fn idleness(claim: &Claim, context: &Context) -> Option<Idleness> {
    let time = |key| claim.subject?.meta.annotation(key)?.parse().ok();
    let since = time(keys::IDLE_SINCE)?;
    let limit = Limit::for_claim(claim, context)?;
    let idleness = Idleness { since, limit, warned_at: None };
    // A warning that was given under a shorter limit named another time.
    let warned_at = time(keys::IDLE_WARNED).filter(|time| *time >= idleness.warns_at());
    Some(Idleness { warned_at, ..idleness })
}

impl Idleness {
    fn warning_period(&self) -> SignedDuration {
        SignedDuration::from_secs(self.limit.duration.as_secs() / 4).min(LONGEST_WARNING)
    }

    fn warns_at(&self) -> Timestamp {
        after(self.since, self.limit.duration - self.warning_period())
    }

    /// A warning that comes late, as when the limit is lowered, still comes a full period ahead.
    pub fn pauses_at(&self, now: Timestamp) -> Timestamp {
        after(self.warned_at.unwrap_or(self.warns_at().max(now)), self.warning_period())
    }

    fn next_step_at(&self, now: Timestamp) -> Timestamp {
        if self.warned_at.is_some() { self.pauses_at(now) } else { self.warns_at() }
    }
}

fn after(time: Timestamp, delay: SignedDuration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

/// When to ask the dashboard again.
pub fn next_look(claim: &Claim, limit: Option<Limit>, context: &Context) -> Timestamp {
    let now = context.now;
    let pace = limit.map_or(LONGEST_PACE, |limit| limit.duration / 10);
    let usual = after(now, pace.clamp(SHORTEST_PACE, LONGEST_PACE));
    match idleness(claim, context).map(|idleness| idleness.next_step_at(now)) {
        Some(due) if due > now => due.min(usual),
        _ => usual,
    }
}

/// The step that Ray's activity of this moment calls for.
pub fn on_activity(claim: &Claim, activity: Activity, context: &Context) -> Option<Step> {
    let cluster = claim.subject?;
    let now = context.now;
    let last_used = match activity {
        Activity::Idle { last_used } if Limit::for_claim(claim, context).is_some() => last_used,
        _ => return note_busy(cluster),
    };
    let Some(idle) = idleness(claim, context).filter(|idle| last_used <= Some(idle.since)) else {
        return Some(Step::edit_ray(Action::NoteIdle, cluster, |cluster| {
            suspend::forget_idleness(cluster);
            cluster.meta.annotate(keys::IDLE_SINCE, next_second(now).to_string());
        }));
    };
    if now < idle.next_step_at(now) {
        None
    } else if idle.warned_at.is_none() {
        Some(warn(cluster, idle, next_second(now)))
    } else {
        Some(pause(cluster, idle, now))
    }
}

fn note_busy(cluster: &Ray) -> Option<Step> {
    if keys::IDLE_MARKS.iter().all(|key| cluster.meta.annotation(key).is_none()) {
        return None;
    }
    Some(Step::edit_ray(Action::NoteBusy, cluster, suspend::forget_idleness))
}

/// The event for a dashboard that does not tell what Ray is doing.
pub fn unanswered_warning(why: Unanswered) -> Option<Event> {
    let (reason, why) = match why {
        Unanswered::Locked(why) => (Reason::DashboardLocked, why),
        // A head that is still starting is expected to be silent.
        Unanswered::Silent { is_head_ready: false, .. } => return None,
        Unanswered::Silent { error, is_head_ready: true } => {
            let advice = "see that its dashboard is on, and that network policies let rayquota in";
            (Reason::DashboardSilent, format!("{error}; {advice}"))
        }
    };
    let message = format!("Cannot tell whether Ray is idle, so it counts as busy: {why}");
    Some(Event::warning(reason, message))
}

/// Times are stored in whole seconds, and rounding must never bring a pause forward.
fn next_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0))
        .unwrap_or(time)
}

fn warn(cluster: &Ray, idle @ Idleness { since, limit, .. }: Idleness, now: Timestamp) -> Step {
    let message = format!(
        "Ray has been idle since {since}, and {limit}. Unless a driver connects or a job is submitted, it is paused at {}",
        idle.pauses_at(now)
    );
    let note = |cluster: &mut Ray| cluster.meta.annotate(keys::IDLE_WARNED, now.to_string());
    Step::edit_ray(Action::WarnIdle, cluster, note)
        .with_event(Event::warning(Reason::Idle, message))
}

fn pause(cluster: &Ray, Idleness { since, limit, .. }: Idleness, now: Timestamp) -> Step {
    let message = format!(
        r#"Paused, because Ray has been idle since {since}, and {limit}. To resume it: kubectl patch raycluster {} -n {} --type merge -p '{{"spec":{{"suspend":false}}}}'"#,
        cluster.meta.name, cluster.meta.namespace
    );
    let pause = |cluster: &mut Ray| {
        cluster.meta.set_flag(keys::PAUSED, true);
        note_idle_pause(cluster, limit.duration, now);
        suspend::turn_off(cluster);
    };
    Step::edit_ray(Action::PauseIdle, cluster, pause)
        .with_event(Event::warning(Reason::IdlePaused, message))
}

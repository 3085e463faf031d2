//! Kubernetes events: what each regards, how it is named, and when it is sent again.

use jiff::{SignedDuration, Timestamp};
use prometheus::IntCounterVec;
use serde_json::json;

use super::delivery::{Delivery, Record};
use crate::client::{ApiClient, Error};
use crate::decide::event::Event;
use crate::model::api::{Ray, Target, short_hash};
use crate::model::claim::Claim;

const MAX_NOTE_BYTES: usize = 1024;
/// The API server keeps an event for an hour by default.
const REPEAT_AFTER: SignedDuration = SignedDuration::from_mins(50);

/// The object that a claim's events are about.
pub struct Regarding {
    target: Target,
    uid: String,
    /// This differs each time that the object is queued, so each wait has events of its own.
    episode: String,
    created: Timestamp,
}

impl Regarding {
    /// When an event that still holds is to be sent again. The periods begin at the object's
    /// creation, so that all replicas agree, and objects do not all repeat their events at once.
    pub fn next_repeat(&self, now: Timestamp) -> Timestamp {
        let period = REPEAT_AFTER.as_secs();
        let age = (now.as_second() - self.created.as_second()).max(0);
        let next = self.created.as_second() + (age / period + 1) * period;
        Timestamp::from_second(next).unwrap_or(Timestamp::MAX)
    }

    pub fn owner(ray: &Ray) -> Self {
        let created = ray.meta.creation_timestamp.unwrap_or_default();
        Self { target: ray.target(), uid: ray.meta.uid.clone(), episode: String::new(), created }
    }

    /// Regards an object that is not one of Ray's, such as a LocalQueue.
    pub fn other(target: &Target, uid: &str) -> Self {
        Self {
            target: target.clone(),
            uid: uid.to_owned(),
            episode: String::new(),
            created: Timestamp::default(),
        }
    }

    pub fn claim(claim: &Claim) -> Option<Self> {
        let (target, uid) = match claim.owner() {
            Some(owner) => (owner.target(), owner.meta.uid.clone()),
            None => (claim.subject_target()?, claim.id.uid.clone()),
        };
        let latest = claim.workloads.last();
        let episode = latest.map(|last| format!("{}{:?}", last.meta.uid, last.queued_at()));
        let created =
            claim.owner().and_then(|owner| owner.meta.creation_timestamp).unwrap_or_default();
        Some(Self { target, uid, episode: episode.unwrap_or_default(), created })
    }
}

pub struct Events(Delivery);

impl Events {
    pub fn start(api: ApiClient, results: IntCounterVec) -> Self {
        Self(Delivery::start(api, results))
    }

    pub fn publish(&self, regarding: Option<&Regarding>, event: &Event) {
        if let Some(regarding) = regarding {
            self.0.enqueue(regarding.record(event, false));
        }
    }

    /// Names the event after its content, so that neither a retry nor a restart repeats it early.
    /// Returns false if too many are waiting, and the caller should offer it again.
    pub fn publish_once(&self, regarding: Option<&Regarding>, event: &Event) -> bool {
        regarding.is_none_or(|regarding| self.0.enqueue(regarding.record(event, true)))
    }

    /// Returns once the API server has stored the event.
    pub async fn deliver(&self, regarding: &Regarding, event: &Event) -> Result<(), Error> {
        self.0.now(&regarding.record(event, false)).await
    }
}

impl Regarding {
    fn record(&self, event: &Event, may_exist: bool) -> Record {
        let Self { target, uid, episode, .. } = self;
        let now = Timestamp::now();
        let occasion = if may_exist { self.next_repeat(now) } else { now };
        let reason: &str = event.reason.into();
        let stem: String = target.name.chars().take(63).collect();
        let hash = short_hash(&format!("{uid}{episode}{reason}{}{occasion:?}", event.message), 16);
        let name = format!("{}.{hash}", stem.trim_end_matches(['.', '-']));
        let message = event.message.replace(char::is_control, " ");
        let body = json!({
            "metadata": {"name": name},
            "eventTime": format!("{now:.6}"),
            "reportingController": "rayquota.dev/controller",
            "reportingInstance": "rayquota",
            "action": reason,
            "reason": reason,
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "note": message[..message.floor_char_boundary(MAX_NOTE_BYTES)],
            "regarding": {
                "apiVersion": target.kind.api_version(),
                "kind": target.kind.name(),
                "namespace": target.namespace,
                "name": target.name,
                "uid": uid,
            },
        });
        Record { namespace: target.namespace.clone(), name, body, may_exist }
    }
}

/// Keeps an event that still holds from being sent on every probe.
#[derive(Default)]
pub struct StandingEvent {
    sent: Option<Event>,
    repeat_at: Timestamp,
}

impl StandingEvent {
    pub fn publish(&mut self, events: &Events, regarding: &Regarding, event: &Event) {
        let is_due = self.repeat_at <= Timestamp::now() || self.sent.as_ref() != Some(event);
        if is_due && events.publish_once(Some(regarding), event) {
            self.sent = Some(event.clone());
            self.repeat_at = regarding.next_repeat(Timestamp::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Kind;

    #[test]
    fn an_event_that_still_holds_is_sent_again_before_it_expires() {
        let at = |minutes| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        let target = Target::new(Kind::RayJob, "team", "x");
        let job = Regarding { target, uid: String::new(), episode: String::new(), created: at(7) };
        let repeats = [7, 56, 57, 200].map(|now| job.next_repeat(at(now)));
        assert_eq!(repeats, [57, 57, 107, 207].map(at));
    }
}

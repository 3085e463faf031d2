//! Kubernetes events, sent in the background so that they never delay quota.

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::client::{ApiClient, Error};
use crate::decide::event::Event;
use crate::model::api::{Ray, Target, short_hash};
use crate::model::claim::Claim;

const BACKLOG: usize = 4096;
const CONCURRENCY: usize = 4;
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

struct Queued {
    namespace: String,
    name: String,
    body: Value,
    may_exist: bool,
}

pub struct Events(mpsc::Sender<Queued>);

pub fn spawn(api: ApiClient) -> Events {
    let (sender, mut receiver) = mpsc::channel(BACKLOG);
    tokio::spawn(async move {
        let events = futures::stream::poll_fn(|context| receiver.poll_recv(context));
        let publish = async |event: Queued| {
            if let Err(error) = create(&api, &event).await {
                tracing::debug!(%error, event.name, "cannot record an event");
            }
        };
        events.for_each_concurrent(CONCURRENCY, publish).await;
    });
    Events(sender)
}

async fn create(api: &ApiClient, event: &Queued) -> Result<(), Error> {
    let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", event.namespace);
    if event.may_exist && api.get::<IgnoredAny>(&format!("{path}/{}", event.name)).await?.is_some()
    {
        return Ok(());
    }
    api.post::<IgnoredAny>(&path, &event.body).await?;
    Ok(())
}

impl Events {
    pub fn publish(&self, regarding: Option<&Regarding>, event: &Event) {
        self.send(regarding, event, false);
    }

    /// Names the event after its content, so that neither a retry nor a restart repeats it early.
    pub fn publish_once(&self, regarding: Option<&Regarding>, event: &Event) {
        self.send(regarding, event, true);
    }

    fn send(&self, regarding: Option<&Regarding>, event: &Event, may_exist: bool) {
        let Some(regarding @ Regarding { target, uid, episode, .. }) = regarding else { return };
        let now = Timestamp::now();
        let occasion = if may_exist { regarding.next_repeat(now) } else { now };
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
        let queued = Queued { namespace: target.namespace.clone(), name, body, may_exist };
        if self.0.try_send(queued).is_err() {
            tracing::warn!(object = %target, reason, "dropped an event: too many are waiting");
        }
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
        if self.repeat_at <= Timestamp::now() || self.sent.as_ref() != Some(event) {
            self.sent = Some(event.clone());
            self.repeat_at = regarding.next_repeat(Timestamp::now());
            events.publish_once(Some(regarding), event);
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

//! Kubernetes events, sent in the background so that they never delay quota.

use futures::StreamExt;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::{Ray, Target, short_hash};
use crate::cluster::{Cluster, Error};
use crate::lifecycle::Note;
use crate::world::Claim;

const BACKLOG: usize = 4096;
const CONCURRENCY: usize = 4;
const MAX_NOTE_BYTES: usize = 1024;

/// The object that a claim's events are about.
pub struct Audience {
    target: Target,
    uid: String,
    /// Tells one wait from the next.
    episode: String,
}

impl Audience {
    pub fn owner(ray: &Ray) -> Self {
        Self { target: ray.target(), uid: ray.meta.uid.clone(), episode: String::new() }
    }

    pub fn of(claim: &Claim) -> Option<Self> {
        let (target, uid) = match claim.owner() {
            Some(owner) => (owner.target(), owner.meta.uid.clone()),
            None => (claim.subject_target()?, claim.id.uid.clone()),
        };
        let episode = claim
            .workloads
            .last()
            .map(|workload| format!("{}{:?}", workload.meta.uid, workload.queued_at()));
        Some(Self { target, uid, episode: episode.unwrap_or_default() })
    }
}

struct Event {
    namespace: String,
    name: String,
    body: Value,
    may_exist: bool,
}

pub struct Events(mpsc::Sender<Event>);

pub fn spawn(cluster: Cluster) -> Events {
    let (sender, mut receiver) = mpsc::channel(BACKLOG);
    tokio::spawn(async move {
        let events = futures::stream::poll_fn(|context| receiver.poll_recv(context));
        let publish = async |event: Event| {
            if let Err(error) = publish(&cluster, &event).await {
                tracing::debug!(%error, event.name, "cannot record an event");
            }
        };
        events.for_each_concurrent(CONCURRENCY, publish).await;
    });
    Events(sender)
}

async fn publish(cluster: &Cluster, event: &Event) -> Result<(), Error> {
    let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", event.namespace);
    if !event.may_exist
        || cluster.get::<IgnoredAny>(&format!("{path}/{}", event.name)).await?.is_none()
    {
        cluster.post::<IgnoredAny>(&path, &event.body).await?;
    }
    Ok(())
}

impl Events {
    pub fn tell(&self, audience: Option<&Audience>, note: &Note) {
        self.send(audience, note, Some(Timestamp::now()));
    }

    /// Named after its content, so that neither a retry nor a restart repeats it.
    pub fn tell_once(&self, audience: Option<&Audience>, note: &Note) {
        self.send(audience, note, None);
    }

    fn send(&self, audience: Option<&Audience>, note: &Note, occasion: Option<Timestamp>) {
        let Some(Audience { target, uid, episode }) = audience else { return };
        let stem: String = target.name.chars().take(63).collect();
        let hash =
            short_hash(&format!("{uid}{episode}{}{}{occasion:?}", note.reason, note.message), 16);
        let name = format!("{}.{hash}", stem.trim_end_matches(['.', '-']));
        let message: String =
            note.message.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
        let body = json!({
            "metadata": {"name": name},
            "eventTime": format!("{:.6}", Timestamp::now()),
            "reportingController": "rayquota.dev/controller",
            "reportingInstance": "rayquota",
            "action": note.reason,
            "reason": note.reason,
            "type": if note.is_warning { "Warning" } else { "Normal" },
            "note": message[..message.floor_char_boundary(MAX_NOTE_BYTES)],
            "regarding": {
                "apiVersion": target.kind.api_version(),
                "kind": target.kind.name(),
                "namespace": target.namespace,
                "name": target.name,
                "uid": uid,
            },
        });
        let event = Event {
            namespace: target.namespace.clone(),
            name,
            body,
            may_exist: occasion.is_none(),
        };
        if self.0.try_send(event).is_err() {
            tracing::warn!(object = %target, note.reason, "dropped an event: too many are waiting");
        }
    }
}

//! Learning what the built-in integration does from dry runs, which store nothing.
//!
//! Kueue's ConfigMap says what Kueue will do after its next start. Only its webhooks show what it does now.

use serde_json::{Value, json};

use crate::model::api::{Kind, Ray, keys};

/// This is a valid label value, and not a valid name for a LocalQueue.
const IMPOSSIBLE_QUEUE: &str = "Rayquota_Probe";

/// The name of Kueue's validating webhook for the kind. KubeRay's own has the same name.
pub fn validating_webhook(kind: Kind) -> String {
    format!("v{}.kb.io", kind.name().to_lowercase())
}

/// The smallest object of the kind that Kueue and KubeRay accept. It has no labels.
pub fn plain_object(kind: Kind) -> Value {
    let pod = json!({"spec": {"containers": [{"name": "ray", "image": "ray"}]}});
    let cluster = json!({"headGroupSpec": {"rayStartParams": {}, "template": pod}});
    let spec = match kind {
        Kind::RayJob => json!({"shutdownAfterJobFinishes": true, "rayClusterSpec": cluster}),
        Kind::RayService => json!({"rayClusterConfig": cluster}),
        _ => cluster,
    };
    let metadata = json!({"generateName": "rayquota-probe-"});
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec})
}

/// An object that Kueue refuses exactly if its integration is on for the kind.
pub fn object_in_impossible_queue(kind: Kind) -> Value {
    let mut object = plain_object(kind);
    object["metadata"]["labels"] = json!({keys::QUEUE: IMPOSSIBLE_QUEUE});
    object
}

/// Whether a webhook's refusal of that object is Kueue's, and not that of some policy.
pub fn is_kueues_refusal(kind: Kind, webhook: &str, message: &str) -> bool {
    webhook == validating_webhook(kind) && message.contains(IMPOSSIBLE_QUEUE)
}

/// Why Kueue takes an object that lacks its label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    DefaultQueue,
    EveryJob,
}

impl Reach {
    /// `stored` is what the webhooks made of a [`plain_object`].
    pub fn shown_by(stored: &Ray) -> Option<Self> {
        if stored.kueues_queue().is_some() {
            return Some(Self::DefaultQueue);
        }
        // Kueue suspends a RayService in the spec of its cluster.
        let cluster = stored.cluster().and_then(|cluster| cluster.suspend);
        if stored.is_suspended() || cluster == Some(true) { Some(Self::EveryJob) } else { None }
    }
}

/// What one look at Kueue shows of its integration for one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// Whether Kueue refused the dry run. `None` if its webhook is down or gone, or another refused first.
    pub answers: Option<bool>,
    /// Whether Kueue's ConfigMap lists the kind. `None` if that cannot be read.
    pub is_configured: Option<bool>,
    /// Kueue's Deployment still has old pods. One of them may lead, while a new one answers the webhook.
    pub is_rolling_out: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    On,
    /// Kueue's webhook may no longer hold objects back, and its controller may still act on them.
    Leaving,
    Off,
}

impl Evidence {
    /// `was_on` is what we went by until now. Only Kueue's own answer can turn the integration on, so
    /// that an edit of the ConfigMap alone never makes us stand back.
    pub fn state(self, was_on: bool) -> State {
        match (self.answers, self.is_configured) {
            (Some(true), Some(false)) if self.is_rolling_out && was_on => State::Leaving,
            (Some(true), _) => State::On,
            _ if !was_on => State::Off,
            (None, Some(true) | None) => State::On,
            _ if self.is_rolling_out => State::Leaving,
            _ => State::Off,
        }
    }
}

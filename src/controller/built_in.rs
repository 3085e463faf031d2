//! Following whether Kueue's built-in Ray integration is on, so that the two never fight over an object.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingWebhook, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::startup::deployed;
use super::startup::neighbours::{self, KUEUE_CONFIG_FILE, KUEUE_CONFIG_MAP, KUEUE_DEPLOYMENT};
use super::state::ReplicaState;
use crate::client::{ApiClient, Error, FIELD_MANAGER};
use crate::decide::trial::probe::{self, Evidence, Reach, State};
use crate::model::api::{Kind, Ray};
use crate::model::catalog::Catalog;
use crate::model::claim::{ClaimId, DEFAULT_QUEUE};
use crate::model::config::BuiltIn;
use crate::model::input;

/// The integration counts as off after two looks this far apart, by when Kueue's old pod has stopped.
const PAUSE: Duration = Duration::from_secs(2);

/// If neither Kueue's webhook nor its ConfigMap tells at start, as while it restarts, we look this often.
const LOOKS_WHILE_UNSURE: u32 = 150;

/// Where Kueue is installed, and which Ray objects its webhooks see.
pub struct Kueue {
    namespace: String,
    webhooks: Vec<ValidatingWebhook>,
}

impl Kueue {
    pub async fn find(api: &ApiClient) -> Result<Option<Self>, Error> {
        let all = api.all::<ValidatingWebhookConfiguration>().list("").await?;
        for webhooks in all.into_iter().filter_map(|configuration| configuration.webhooks) {
            if let Some(namespace) = neighbours::namespace_behind(&webhooks) {
                return Ok(Some(Self { namespace, webhooks }));
            }
        }
        Ok(None)
    }

    /// What Kueue's ConfigMap says, or `None` if that cannot be read.
    pub async fn configured(&self, api: &ApiClient) -> Option<BuiltIn> {
        let file = deployed::file(api, &self.namespace, KUEUE_CONFIG_MAP, KUEUE_CONFIG_FILE).await;
        Some(BuiltIn::configured(&input::mapping(file.ok()??.as_bytes()).ok()?))
    }

    async fn is_rolling_out(&self, api: &ApiClient) -> bool {
        match api.namespaced::<Deployment>(&self.namespace).get(KUEUE_DEPLOYMENT).await {
            Ok(Some(Deployment { status: Some(status), .. })) => {
                status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0)
            }
            Ok(_) => false,
            Err(_) => true,
        }
    }

    /// Whether Kueue's webhook acts on the kind. `None` if a dry run does not tell.
    async fn answers_for(&self, kind: Kind, api: &ApiClient, catalog: &Catalog) -> Option<bool> {
        let name = probe::validating_webhook(kind);
        let webhook = self.webhooks.iter().find(|webhook| webhook.name == name)?;
        let selector: Selector =
            webhook.namespace_selector.clone().unwrap_or_default().try_into().ok()?;
        let mut namespaces = catalog.namespaces().filter(|name| {
            !catalog.is_namespace_terminating(name)
                && selector.matches(&catalog.namespace_labels(name))
        });
        match dry_run(api, kind, namespaces.next()?, &probe::object_in_impossible_queue(kind)).await
        {
            Ok(_) => Some(false),
            Err(error) if probe::is_kueues_refusal(kind, error.webhook()?, &error.to_string()) => {
                Some(true)
            }
            Err(_) => None,
        }
    }

    /// `configured` is what the ConfigMap says. `api` is the client of the caller's thread.
    pub async fn evidence(
        &self,
        kind: Kind,
        configured: Option<&BuiltIn>,
        api: &ApiClient,
        state: &ReplicaState,
    ) -> Evidence {
        let api = &api.hasty();
        let catalog = state.cache.read().settings_only().catalog;
        // In this order, a rollout that begins between the two reads is still seen.
        let answers = self.answers_for(kind, api, &catalog).await;
        let is_rolling_out = self.is_rolling_out(api).await;
        let is_configured = configured.map(|configured| configured.is_on_for(kind));
        Evidence { answers, is_configured, is_rolling_out }
    }
}

async fn dry_run(
    api: &ApiClient,
    kind: Kind,
    namespace: &str,
    object: &Value,
) -> Result<Value, Error> {
    let path = format!("{}?dryRun=All&fieldManager={FIELD_MANAGER}", kind.path(namespace));
    api.post(&path, object).await
}

/// Why Kueue would take an object of this kind and namespace even without its label, if it would.
pub async fn reach(api: &ApiClient, ray: &Ray, catalog: &Catalog) -> Result<Option<Reach>, Error> {
    let kind = ray.kind();
    let namespace = &ray.meta.namespace;
    if let Ok(stored) = dry_run(api, kind, namespace, &probe::plain_object(kind)).await
        && let Ok(stored) = Ray::decode(kind, &stored.to_string())
    {
        return Ok(Reach::shown_by(&stored));
    }
    // A policy of the site's may have refused the dry run.
    let Some(kueue) = Kueue::find(api).await? else { return Ok(None) };
    let configured = kueue.configured(api).await.unwrap_or_default();
    if !configured.selects(&catalog.namespace_labels(namespace)) {
        return Ok(None);
    }
    if catalog.local_queue(namespace, DEFAULT_QUEUE).is_some() {
        return Ok(Some(Reach::DefaultQueue));
    }
    Ok(if configured.takes_jobs_without_label { Some(Reach::EveryJob) } else { None })
}

/// Keeps `Catalog::built_in` true on one replica.
pub struct Follower {
    kueue: Kueue,
    /// The kinds that were on until the last look, which found them off.
    going: BTreeSet<Kind>,
    /// How many more looks to take although nothing says that the integration is on.
    spare_looks: u32,
}

impl Follower {
    /// Takes the first look. The cache must be filled, and nothing may act on it yet.
    pub async fn start(kueue: Kueue, state: &ReplicaState) -> Self {
        let configured = kueue.configured(&state.work_api.patient()).await;
        let mut found = configured.clone().unwrap_or_default();
        let listed = std::mem::take(&mut found.kinds);
        let mut spare_looks = 0;
        for kind in Kind::RAY {
            let evidence = kueue.evidence(kind, configured.as_ref(), &state.work_api, state).await;
            if evidence.answers.is_none() && configured.is_none() {
                spare_looks = LOOKS_WHILE_UNSURE;
            }
            if evidence.state(listed.contains(&kind)) != State::Off {
                found.kinds.push(kind);
            }
        }
        record(found, state);
        Self { kueue, going: BTreeSet::new(), spare_looks }
    }

    /// Runs for ever, and calls `changed` with the claims that change hands.
    pub async fn run(mut self, state: &ReplicaState, changed: impl Fn(BTreeSet<ClaimId>)) {
        loop {
            tokio::time::sleep(PAUSE).await;
            let found = self.look(state).await;
            changed(record(found, state));
        }
    }

    async fn look(&mut self, state: &ReplicaState) -> BuiltIn {
        let before = state.cache.read().catalog.built_in.clone();
        let configured = self.kueue.configured(&state.work_api).await;
        let mut found = configured.clone().unwrap_or_else(|| before.clone());
        let mut listed = std::mem::take(&mut found.kinds);
        if self.spare_looks > 0 {
            self.spare_looks -= 1;
            listed = Kind::RAY.into();
        }
        // After the switch there are no more dry runs, unless the ConfigMap lists a kind again.
        if before.kinds.is_empty() && listed.is_empty() {
            return before;
        }
        // Applying Kueue's manifests again puts back the webhooks that an admin has removed.
        if let Ok(Some(kueue)) = Kueue::find(&state.work_api).await {
            self.kueue = kueue;
        }
        for kind in Kind::RAY {
            let was_on = before.is_on_for(kind);
            if !was_on && !listed.contains(&kind) {
                continue;
            }
            let evidence =
                self.kueue.evidence(kind, configured.as_ref(), &state.work_api, state).await;
            let was_going = self.going.remove(&kind);
            match evidence.state(was_on) {
                State::On | State::Leaving => found.kinds.push(kind),
                State::Off if was_on && !was_going => {
                    self.going.insert(kind);
                    found.kinds.push(kind);
                }
                State::Off => {}
            }
        }
        found
    }
}

fn record(mut found: BuiltIn, state: &ReplicaState) -> BTreeSet<ClaimId> {
    if found.kinds.is_empty() {
        found = BuiltIn::default();
    }
    let mut cache = state.cache.write();
    for kind in Kind::RAY {
        let name = kind.name();
        match (cache.catalog.built_in.is_on_for(kind), found.is_on_for(kind)) {
            (false, true) => tracing::warn!(
                "Kueue's built-in integration is on for {name}s, so it keeps all those without our label until it is turned off"
            ),
            (true, false) => {
                tracing::info!("Kueue's built-in integration is off for {name}s; taking them over")
            }
            _ => {}
        }
    }
    cache.set_built_in(found)
}

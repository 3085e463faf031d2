//! The admission webhook's HTTP side. What it decides is in [`crate::review`].

pub mod certificates;
mod rotation;

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use json_patch::Patch;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::{BatchJob, Kind, Meta, Object, Ray, Target, decode, difference, keys};
use crate::cluster::FIELD_MANAGER;
use crate::http::{Response, respond, text};
use crate::review::{self, Manifest};
use crate::state::State;
use crate::world::{ClaimId, Read, World};

/// Twice the largest request that the API server takes, and some: it sends the old object too.
const MAX_BODY_BYTES: usize = 7 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(10);

pub struct Webhook {
    pub state: Arc<State>,
    /// Who the controller is to the API server.
    pub own_username: String,
}

/// Unlike kube's type, this leaves the objects as text until their kind is known.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Admission<'a> {
    uid: String,
    kind: GroupVersionKind,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    user_info: Value,
    #[serde(default)]
    options: Value,
    #[serde(borrow)]
    object: &'a RawValue,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct GroupVersionKind {
    group: String,
    version: String,
    kind: String,
}

/// The patch and warnings of an accepted write, or why it is refused.
type Verdict = Result<(Patch, Vec<String>), String>;

impl Webhook {
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            request: Admission<'a>,
        }
        let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect();
        let body = match tokio::time::timeout(BODY_DEADLINE, body).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) => return text(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()),
            Err(_) => return text(StatusCode::REQUEST_TIMEOUT, "the body took too long"),
        };
        let began = Instant::now();
        let admission = match serde_json::from_slice::<Envelope>(&body) {
            Ok(envelope) => envelope.request,
            Err(error) => {
                return text(StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}"));
            }
        };
        let GroupVersionKind { group, version, kind } = &admission.kind;
        let kind = Kind::find(&format!("{group}/{version}"), kind);
        let verdict = match kind {
            Some(Kind::Job) => self.review_job(&admission).await,
            Some(kind) if kind.is_ray() => self.review_ray(kind, &admission).await,
            _ => Ok(Default::default()),
        };
        let (metrics, kind) = (&self.state.metrics, kind.map_or("other", Kind::name));
        metrics
            .webhook_requests
            .with_label_values(&[kind, if verdict.is_ok() { "allowed" } else { "refused" }])
            .inc();
        let reply = answer(&admission.uid, verdict).to_string();
        metrics.webhook_duration.with_label_values(&[kind]).observe(began.elapsed().as_secs_f64());
        respond(StatusCode::OK, "application/json", reply)
    }

    async fn review_ray(&self, kind: Kind, admission: &Admission<'_>) -> Verdict {
        let manager = admission.options["fieldManager"].as_str().unwrap_or_default();
        if admission.user_info["username"] == self.own_username.as_str() && manager == FIELD_MANAGER
        {
            return Ok((keep_field_owners(admission), Vec::new()));
        }
        let mut new = Ray::decode(kind, admission.object.get())?;
        let old = admission.old_object.map(|old| Ray::decode(kind, old.get())).transpose()?;
        if new.meta.is_terminating() && old.is_some() {
            return Ok(Default::default());
        }
        new.meta.namespace.clone_from(&admission.namespace);

        let parent =
            self.ray_owner(&new.meta, &admission.namespace).await?.filter(|_| new.is_child());
        let wants_default_queue = old.is_none()
            && !new.is_child()
            && new.meta.label(keys::QUEUE).is_none_or(str::is_empty);
        let mut needed = vec![Target::new(Kind::Namespace, "", &admission.namespace)];
        needed.extend(
            wants_default_queue
                .then(|| Target::new(Kind::LocalQueue, &admission.namespace, "default")),
        );
        let settings = self.settings_with(needed).await?;
        let request = review::Request {
            old: old.as_ref(),
            new: &new,
            manifest: admission
                .old_object
                .and_then(|old| Manifest::detect(old.get(), admission.object.get(), manager)),
            parent: parent.as_ref(),
            has_default_queue: settings
                .catalog
                .local_queue(&admission.namespace, "default")
                .is_some(),
        };
        let accepted = review::review(&request, &self.state.context(&settings))?;
        Ok((difference(&new, &accepted.object), accepted.warnings))
    }

    async fn review_job(&self, admission: &Admission<'_>) -> Verdict {
        let job: BatchJob = decode(admission.object.get())?;
        let owner = match self.ray_owner(&job.metadata, &admission.namespace).await {
            Ok(Some(owner)) => owner,
            Err(error) if job.metadata.controller_of_kind(Kind::RayJob).is_some() => {
                return Err(error);
            }
            // Nothing may hold a cleanup Job back.
            _ => return Ok(Default::default()),
        };
        let cache = self.state.cache.read();
        let context = self.state.context(&cache);
        let reviewed =
            review::review_job(&job, &owner, &cache.claim(&ClaimId::of(&owner)), &context);
        Ok((difference(&job, &reviewed), Vec::new()))
    }

    /// From the cache, or from the API server if it is too new for that.
    async fn ray_owner(&self, meta: &Meta, namespace: &str) -> Result<Option<Ray>, String> {
        let Some((kind, owner)) = meta.controller().filter(|(kind, _)| kind.is_ray()) else {
            return Ok(None);
        };
        let is_owner = |ray: &&Ray| {
            ray.meta.uid == owner.uid && ray.meta.namespace == namespace && ray.kind() == kind
        };
        if let Some(cached) = self.state.cache.read().ray(&owner.uid).filter(is_owner) {
            return Ok(Some(cached.clone()));
        }
        let found = self.fetch(Target::new(kind, namespace, &owner.name)).await?;
        Ok(found.iter().filter_map(Object::as_ray).find(is_owner).cloned())
    }

    /// The cached settings. One that the cache lacks may have been made a moment ago, by the same
    /// `kubectl apply`, so it is looked up.
    async fn settings_with(&self, needed: Vec<Target>) -> Result<World, String> {
        let mut settings = self.state.cache.read().settings_only();
        for target in needed {
            if settings.catalog.get(&target).is_none() {
                for setting in self.fetch(target).await? {
                    settings.apply(setting, jiff::Timestamp::now());
                }
            }
        }
        Ok(settings)
    }

    async fn fetch(&self, target: Target) -> Result<Vec<Object>, String> {
        let found = self.state.cluster.read(&Read::One(target.clone())).await;
        found.map_err(|error| format!("rayquota cannot look up {target}: {error}; try again"))
    }
}

/// Our own writes take no field from its owner, or the next server-side apply would conflict.
fn keep_field_owners(admission: &Admission) -> Patch {
    let old: Option<Value> =
        admission.old_object.and_then(|old| serde_json::from_str(old.get()).ok());
    let owners = old
        .as_ref()
        .map(|old| &old["metadata"]["managedFields"])
        .filter(|owners| owners.is_array());
    let restore = owners
        .map(|owners| json!([{"op": "add", "path": "/metadata/managedFields", "value": owners}]));
    restore.and_then(|patch| serde_json::from_value(patch).ok()).unwrap_or_default()
}

fn answer(uid: &str, verdict: Verdict) -> Value {
    let mut response = json!({"uid": uid, "allowed": verdict.is_ok()});
    match verdict {
        Err(message) => {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message})
        }
        Ok((patch, warnings)) => {
            let printable =
                |text: &String| format!("rayquota: {}", text.replace(char::is_control, " "));
            response["warnings"] = warnings.iter().map(printable).collect();
            if !patch.is_empty() {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
            }
        }
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

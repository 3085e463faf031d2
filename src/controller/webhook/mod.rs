//! The webhook: it gathers what [`crate::decide::edits`] needs to review an edit, and replies.

pub mod certificates;
mod configuration;
mod intake;
mod multikueue;
mod protocol;
mod rotation;
mod secret_path;
mod switch;
mod wrapper;

use std::sync::Arc;
use std::time::Instant;

use http::header::{CONNECTION, HeaderValue};
use http::{Request, StatusCode};
use hyper::body::{Body, Bytes};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::built_in;
use super::http::{Response, respond, text};
use super::state::ReplicaState;
use crate::client::FIELD_MANAGER;
use crate::decide::activity::drain::deletion::{self, Deletion};
use crate::decide::edits::{self, Change};
use crate::decide::migration::rollout;
use crate::decide::trial;
use crate::model::api::names::is_dns_subdomain;
use crate::model::api::{
    BatchJob, Kind, Meta, Object, Ray, Read, Reply, Target, Write, decode, difference, keys,
};
use crate::model::cache::Cache;
use crate::model::claim::{ClaimId, DEFAULT_PRIORITY_CLASS, DEFAULT_QUEUE};
use intake::{BadRequest, Intake};
use protocol::{Denial, ReviewRequest, Ruling};

/// Bounds the decoded objects that are held while lookups are under way.
const CONCURRENCY: usize = 64;

pub struct Webhook {
    state: Arc<ReplicaState>,
    /// Who the controller is to the API server.
    own_username: String,
    intake: Intake,
    turns: Semaphore,
}

impl Webhook {
    pub fn new(state: Arc<ReplicaState>, own_username: String) -> Self {
        Self { state, own_username, intake: Intake::default(), turns: Semaphore::new(CONCURRENCY) }
    }

    pub async fn handle(
        self: Arc<Self>,
        request: Request<impl Body<Data = Bytes> + Unpin>,
    ) -> Response {
        let (head, body) = request.into_parts();
        let mut response = match self.answer(head.uri.path(), body).await {
            Ok(reply) => respond(StatusCode::OK, "application/json", reply),
            Err(why) => text(why.status(), why.to_string()),
        };
        // We are stopping, and the API server would use this connection until it broke.
        if !self.state.is_ready() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn answer(
        &self,
        path: &str,
        body: impl Body<Data = Bytes> + Unpin,
    ) -> Result<Bytes, BadRequest> {
        let body = self.intake.receive(body).await?;
        let _turn = self.turns.acquire().await;
        let began = Instant::now();
        let review = ReviewRequest::parse(body.as_ref()).map_err(BadRequest::NotAReview)?;
        let kind = review.kind();
        let ReviewRequest { uid, namespace, name, .. } = &review;
        let span = tracing::info_span!("review", kind = kind.map(Kind::name), namespace, name, uid);
        let deciding = async {
            match (kind, review.object, review.old_object) {
                (Some(Kind::Job), Some(job), _) => self.review_job(job.get(), namespace).await,
                (Some(kind), Some(new), _) if kind.is_ray() => {
                    self.review_ray(kind, new.get(), &review).await
                }
                (Some(Kind::RayCluster), None, Some(old)) => {
                    self.review_deletion(old.get(), &review, path).await
                }
                _ => Ok(Default::default()),
            }
        };
        let ruling = deciding.instrument(span.clone()).await;
        let result = if ruling.is_ok() { "allowed" } else { "refused" };
        tracing::debug!(parent: &span, result, "reviewed");
        let metrics = &self.state.metrics;
        let kind = kind.map_or("other", Kind::name);
        metrics.webhook_requests.with_label_values(&[kind, result]).inc();
        let reply = review.answer(ruling).to_string();
        metrics.webhook_duration.with_label_values(&[kind]).observe(began.elapsed().as_secs_f64());
        Ok(body.into_reply(reply))
    }

    fn is_ours(&self, review: &ReviewRequest) -> bool {
        review.user_info.username.as_ref() == Some(&self.own_username)
            && review.field_manager() == FIELD_MANAGER
    }

    async fn review_ray(&self, kind: Kind, json: &str, review: &ReviewRequest<'_>) -> Ruling {
        if self.is_ours(review) {
            return Ok((review.keeping_field_owners(), Vec::new()));
        }
        let namespace = &review.namespace;
        let old = review.old_object.map(RawValue::get);
        let mut change = Change::read(kind, old, json, review.field_manager())?;
        change.set_namespace(namespace);
        let old = change.old.as_ref();
        let new = &change.new;
        if new.meta.is_terminating() && old.is_some() {
            return Ok(Default::default());
        }
        self.await_whoever_is_in_charge(new).await?;
        let owner = self.ray_owner(&new.meta, namespace).await?;
        let parent = if new.is_child() { owner } else { None };
        // The cache will not do: another replica may have just recorded this cluster's deletion.
        let selected = match deletion::newly_selected(old, new) {
            Some(name) => self.fetch(Target::new(Kind::RayCluster, namespace, name)).await?,
            None => Vec::new(),
        };
        let mut settings = self.settings_for(old, new).await?;
        let dispatch = self.dispatch(old, new, review, &mut settings).await?;
        let context = self.state.context(&settings);
        let mut request = edits::Request::new(&change, parent.as_ref());
        request.dispatch = dispatch;
        if trial::edits::opts_in(&request, &context) {
            let reach = built_in::reach(&self.state.api.hasty(), new, context.catalog).await;
            request.kueues_reach =
                reach.map_err(|error| Denial::Lookup("Kueue".to_owned(), error))?;
        }
        request.author = review.user_info.username.as_deref().unwrap_or_default();
        request.selected = selected.first().and_then(Object::as_ray);
        let workloads = match old {
            Some(old) if edits::needs_workloads(&request, &context) => {
                self.workloads_of(old).await?
            }
            _ => Vec::new(),
        };
        request.workloads = workloads.iter().filter_map(Object::as_workload).collect();
        request.workloads.retain(|workload| !workload.is_variant());
        if let Some(owner) = new.meta.any_controller()
            && edits::asks_for_more(&request, &context)
        {
            let found = wrapper::look_up(&self.state, owner, review).await;
            request.wrapper =
                found.map_err(|error| Denial::Lookup(format!("the owner of {new}"), error))?;
        }
        let cache = self.state.cache.read();
        if let Some(old) = old
            && edits::needs_pods(&request)
        {
            request.pods = cache.claim(&ClaimId::for_ray(old)).pods;
        }
        let mut accepted = edits::review(&request, &context)?;
        if let Some(old) = old
            && rollout::gains_our_gate(old, &accepted.object)
            && rollout::awaits_new_leader(&cache.claim(&ClaimId::for_ray(old)).workloads)
        {
            rollout::gate_as_released(old, &mut accepted.object);
        }
        Ok((change.patch_to(&accepted.object), accepted.warnings))
    }

    /// The cached settings, with those that the write names and that are too new for the cache.
    async fn settings_for(&self, old: Option<&Ray>, new: &Ray) -> Result<Cache, Denial> {
        let namespace = &new.meta.namespace;
        let mut settings = self.state.cache.read().settings_only();
        self.look_up(&mut settings, Kind::Namespace, "", namespace).await?;
        if self.state.context(&settings).selects_namespace(namespace) {
            let kueues = newly_named(old, new, keys::QUEUE, Some(DEFAULT_QUEUE));
            for queue in kueues.into_iter().chain(newly_named(old, new, keys::OWN_QUEUE, None)) {
                self.look_up(&mut settings, Kind::LocalQueue, namespace, queue).await?;
            }
        }
        let default_class = if settings.catalog.kueue.defaults_priority_class {
            Some(DEFAULT_PRIORITY_CLASS)
        } else {
            None
        };
        let class = newly_named(old, new, keys::PRIORITY_CLASS, default_class);
        let burst_class = new.burst_class().filter(|class| is_dns_subdomain(class));
        for class in class.into_iter().chain(burst_class) {
            self.look_up(&mut settings, Kind::WorkloadPriorityClass, "", class).await?;
        }
        Ok(settings)
    }

    async fn review_deletion(&self, json: &str, review: &ReviewRequest<'_>, path: &str) -> Ruling {
        let claimed = Ray::decode(Kind::RayCluster, json)?;
        // Anyone may call, so only the stored cluster can show that it asked for a drain.
        let stored = self.fetch(claimed.target()).await?;
        let mut stored = stored.iter().filter_map(Object::as_ray);
        let Some(cluster) = stored.find(|stored| stored.meta.uid == claimed.meta.uid) else {
            return Ok(Default::default());
        };
        let in_foreground = review.is_in_foreground();
        let settings = self.state.cache.read().settings_only();
        match deletion::review_deletion(cluster, in_foreground, &self.state.context(&settings)) {
            Deletion::Allowed(warnings) => Ok((Default::default(), warnings)),
            Deletion::Deferred { record: Some(write), message } if !review.dry_run => {
                Err(match self.write_for_api_server(&write, path).await {
                    Reply::Applied(_) => Denial::Deferred(message),
                    Reply::Outdated => Denial::Gone(cluster.target()),
                    Reply::Refused(why) | Reply::Unknown(why) => {
                        Denial::Unrecorded(cluster.target(), why)
                    }
                })
            }
            Deletion::Deferred { message, .. } => Err(Denial::Deferred(message)),
        }
    }

    /// The webhook's only write.
    async fn write_for_api_server(&self, write: &Write, path: &str) -> Reply {
        match secret_path::is_api_server(&self.state.api.hasty(), path).await {
            Ok(true) => self.state.api.write(write).await,
            Ok(false) => Reply::Refused(format!(
                "the hook {} is not installed, or was not reached",
                secret_path::HOOK
            )),
            Err(error) => Reply::Unknown(error.to_string()),
        }
    }

    async fn review_job(&self, json: &str, namespace: &str) -> Ruling {
        let job: BatchJob = decode(json)?;
        let owner = match self.ray_owner(&job.metadata, namespace).await {
            Ok(Some(owner)) => owner,
            Err(error) if job.metadata.controller_of_kind(Kind::RayJob).is_some() => {
                return Err(error);
            }
            Ok(None) => {
                return Ok((difference(&job, &edits::review_ownerless_job(&job)), Vec::new()));
            }
            // A failed lookup must not hold a cleanup Job back.
            Err(_) => return Ok(Default::default()),
        };
        let cache = self.state.cache.read();
        let context = self.state.context(&cache);
        let reviewed =
            edits::review_job(&job, &owner, &cache.claim(&ClaimId::for_ray(&owner)), &context);
        Ok((difference(&job, &reviewed), Vec::new()))
    }

    /// The Ray object that controls `meta`. The API server is asked if the cache lacks it.
    async fn ray_owner(&self, meta: &Meta, namespace: &str) -> Result<Option<Ray>, Denial> {
        let Some((kind, owner)) = meta.ray_controller() else {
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

    /// A setting that the cache lacks may have been made a moment ago, by the same `kubectl apply`.
    async fn look_up(
        &self,
        settings: &mut Cache,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<(), Denial> {
        let target = Target::new(kind, namespace, name);
        if settings.catalog.get(&target).is_none() {
            for setting in self.fetch(target).await? {
                settings.apply(setting, jiff::Timestamp::now());
            }
        }
        Ok(())
    }

    async fn workloads_of(&self, ray: &Ray) -> Result<Vec<Object>, Denial> {
        let namespace = ray.meta.namespace.clone();
        let read = Read::Labelled {
            kind: Kind::Workload,
            namespace,
            key: keys::CLAIM,
            value: ray.claim(),
        };
        let found = self.state.api.hasty().read(&read).await;
        found.map_err(|error| Denial::Lookup(format!("the Workloads of {ray}"), error))
    }

    async fn fetch(&self, target: Target) -> Result<Vec<Object>, Denial> {
        let found = self.state.api.hasty().read(&Read::One(target.clone())).await;
        found.map_err(|error| Denial::Lookup(target.to_string(), error))
    }
}

/// The name that this edit gives in the label `key`, or `default` if a new object gives none.
fn newly_named<'a>(
    old: Option<&Ray>,
    new: &'a Ray,
    key: &str,
    default: Option<&'a str>,
) -> Option<&'a str> {
    let name = new.meta.label(key);
    if old.is_none() && !new.is_child() && name.is_none_or(str::is_empty) {
        return default;
    }
    if name == old.and_then(|old| old.meta.label(key)) {
        return None;
    }
    name.filter(|name| is_dns_subdomain(name))
}

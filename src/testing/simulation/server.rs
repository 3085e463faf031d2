//! An API server in memory, with versions, finalizers, watches and our webhook.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use support::stand_in::kubelet::notice_of;
use support::stand_in::{Op, is_terminating, items, label, merged, name, push, text};

use super::NAMESPACE;
use super::promises::Auditor;
use crate::decide::bursts::replicas::needs_pods;
use crate::decide::edits::{Change, Request, needs_workloads, review, review_job};
use crate::model::api::{BatchJob, Kind, Object, Read, Reply, Verb, Write, decode, difference};
use crate::model::cache::Cache;
use crate::model::claim::{ClaimId, Context};
use crate::model::config::Config;

pub type Key = (Kind, String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    User,
    System,
    Rayquota,
}

pub struct Server {
    pub objects: BTreeMap<Key, Value>,
    /// The same objects, decoded.
    pub truth: Cache,
    /// Every state by kind, and whether it is that of a deleted object.
    pub log: BTreeMap<Kind, Vec<(Object, bool)>>,
    pub version: u64,
    pub now: Timestamp,
    pub config: Config,
    pub is_webhook_up: bool,
    /// While this is set, rayquota may not write objects of that kind.
    pub refused: Option<Kind>,
    pub refusals: usize,
    pub is_verbose: bool,
    pub auditor: Auditor,
    /// Takes in every stored state and every event, so that two builds can be compared.
    pub history: DefaultHasher,
}

pub fn key_of(object: &Value) -> Key {
    (
        Kind::find(text(&object["apiVersion"]), text(&object["kind"])).unwrap(),
        name(object).to_owned(),
    )
}

impl Server {
    pub fn new(auditor: Auditor) -> Self {
        Self {
            objects: BTreeMap::new(),
            truth: Cache::default(),
            log: BTreeMap::new(),
            version: 0,
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            config: Config::default(),
            is_webhook_up: true,
            refused: None,
            refusals: 0,
            is_verbose: false,
            auditor,
            history: DefaultHasher::new(),
        }
    }

    pub fn namespace(&self) -> &Value {
        &self.objects[&(Kind::Namespace, NAMESPACE.to_owned())]
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((other, _), _)| *other == kind).map(|(_, object)| object)
    }

    /// The object's controller, if that still exists.
    pub fn owner_of(&self, object: &Value) -> Option<&Value> {
        let mut references = items(&object["metadata"]["ownerReferences"]).iter();
        self.resolve(references.find(|reference| reference["controller"] == true)?)
    }

    /// There is one namespace, so a name is enough for cluster-scoped owners too.
    pub fn resolve(&self, owner: &Value) -> Option<&Value> {
        let key = (
            Kind::find(text(&owner["apiVersion"]), text(&owner["kind"]))?,
            text(&owner["name"]).to_owned(),
        );
        self.objects.get(&key).filter(|found| found["metadata"]["uid"] == owner["uid"])
    }

    pub fn stamp(&self, seconds_ahead: i64) -> Value {
        let time = self.now + SignedDuration::from_secs(seconds_ahead);
        Timestamp::from_second(time.as_second()).unwrap().to_string().into()
    }

    pub fn create(&mut self, object: Value, actor: Actor) -> Result<String, String> {
        if self.objects.contains_key(&key_of(&object)) {
            return Err("exists".to_owned());
        }
        let uid = format!("uid-{}", self.version + 1);
        let object = self.admit(None, object, actor)?;
        self.store(merged(&object, &json!({"metadata": {"uid": uid, "generation": 1, "creationTimestamp": self.stamp(0)}})), actor);
        Ok(uid)
    }

    /// Replaces the object, but for its status and the metadata that the server keeps.
    pub fn update(&mut self, object: Value, actor: Actor) -> Result<(), String> {
        let old = self.objects.get(&key_of(&object)).ok_or("gone")?;
        let mut new = self.admit(Some(old), object, actor)?;
        new["status"] = old["status"].clone();
        for field in [
            "uid",
            "resourceVersion",
            "creationTimestamp",
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
        ] {
            new["metadata"][field] = old["metadata"][field].clone();
        }
        new["metadata"]["generation"] = (old["metadata"]["generation"].as_i64().unwrap()
            + i64::from(new["spec"] != old["spec"]))
        .into();
        self.store(new, actor);
        Ok(())
    }

    pub fn patch(&mut self, key: &Key, patch: &Value, actor: Actor) -> Result<(), String> {
        self.update(merged(self.objects.get(key).ok_or("gone")?, patch), actor)
    }

    /// `finalizer` is the garbage collector's, for foreground or orphan deletion.
    pub fn delete(&mut self, key: &Key, finalizer: Option<&str>, actor: Actor) {
        self.delete_within(key, finalizer, None, actor);
    }

    /// Only a deletion that names a shorter grace period changes a pod that is terminating already.
    fn delete_within(
        &mut self,
        key: &Key,
        finalizer: Option<&str>,
        grace: Option<i64>,
        actor: Actor,
    ) {
        let Some(mut object) = self.objects.get(key).cloned() else { return };
        let is_graceful = key.0 == Kind::Pod
            && object["spec"]["nodeName"].is_string()
            && object["status"]["phase"] != "Succeeded";
        if !is_terminating(&object) {
            for finalizer in finalizer.into_iter().chain(is_graceful.then_some(GRACE)) {
                push(&mut object["metadata"]["finalizers"], finalizer.into());
            }
        } else if grace.is_none() || grace >= notice_of(&object) {
            return;
        }
        let seconds = if is_graceful { grace.unwrap_or(30) } else { 0 };
        object["metadata"]["deletionTimestamp"] = self.stamp(seconds);
        if is_graceful {
            object["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        }
        self.store(object, actor);
    }

    pub fn store(&mut self, mut object: Value, actor: Actor) {
        crate::model::api::drop_nulls(&mut object);
        let key = key_of(&object);
        let old = self.objects.remove(&key);
        if old.as_ref() == Some(&object) {
            self.objects.insert(key, object);
            return;
        }
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let is_gone =
            is_terminating(&object) && items(&object["metadata"]["finalizers"]).is_empty();
        if self.is_verbose {
            let change = old.as_ref().map_or_else(
                || object.to_string(),
                |old| json_patch::diff(old, &object).to_string(),
            );
            println!(
                "{} {actor:?} {key:?}{}: {change}",
                self.now,
                if is_gone { " gone" } else { "" }
            );
        }
        let stored = object.to_string();
        stored.hash(&mut self.history);
        let decoded = Object::decode(key.0, &stored).unwrap();
        if is_gone {
            self.truth.remove(&decoded);
        } else {
            self.truth.apply(decoded.clone(), self.now);
            self.objects.insert(key.clone(), object.clone());
        }
        self.log.entry(key.0).or_default().push((decoded, is_gone));
        self.audit(|auditor, server| auditor.check(server, old.as_ref(), &object, actor));
    }

    pub fn audit(&mut self, look: impl FnOnce(&mut Auditor, &Self)) {
        let mut auditor = std::mem::take(&mut self.auditor);
        look(&mut auditor, self);
        self.auditor = auditor;
    }

    fn context(&self) -> Context<'_> {
        Context { config: &self.config, catalog: &self.truth.catalog, now: self.now }
    }

    fn admit(&self, old: Option<&Value>, mut object: Value, actor: Actor) -> Result<Value, String> {
        let kind = key_of(&object).0;
        if !kind.is_ray() || actor == Actor::Rayquota || old.is_some_and(is_terminating) {
            return Ok(object);
        }
        if !self.is_webhook_up {
            return Err("the webhook is down".to_owned());
        }
        let old = old.map(Value::to_string);
        let reviewed = self.review(kind, old.as_deref(), object.clone())?;
        let again = self.review(kind, old.as_deref(), reviewed.clone())?;
        assert_eq!(again, reviewed, "a second pass of the webhook changed the object");
        for part in ["metadata", "spec"] {
            object[part] = reviewed[part].clone();
        }
        Ok(object)
    }

    fn review(&self, kind: Kind, old: Option<&str>, mut object: Value) -> Result<Value, String> {
        let change = Change::read(kind, old, &object.to_string(), "").unwrap();
        let parent = change.new.meta.controller().and_then(|(_, owner)| self.truth.ray(&owner.uid));
        let mut request = Request::new(&change, parent);
        if let Some(old) = request.old.filter(|_| needs_workloads(&request, &self.context())) {
            request.workloads = self.truth.claim(&ClaimId::for_ray(old)).workloads;
        }
        if let Some(old) = request.old.filter(|_| needs_pods(&request)) {
            request.pods = self.truth.claim(&ClaimId::for_ray(old)).pods;
        }
        let accepted = review(&request, &self.context()).map_err(|refusal| refusal.to_string())?;
        json_patch::patch(&mut object, &change.patch_to(&accepted.object)).unwrap();
        Ok(object)
    }

    fn admit_job(&self, mut job: Value, cache: &Cache) -> Option<Value> {
        let is_cleanup = label(&job, "ray.io/node-type") == "redis-cleanup";
        if is_cleanup {
            self.auditor.check_cleanup_can_run(self, &job);
        }
        if !self.is_webhook_up {
            return is_cleanup.then_some(job);
        }
        let before: BatchJob = decode(&job.to_string()).unwrap();
        let uid = &before.metadata.controller()?.1.uid;
        let owner = cache.ray(uid).or(self.truth.ray(uid))?;
        let after =
            review_job(&before, owner, &cache.claim(&ClaimId::for_ray(owner)), &self.context());
        json_patch::patch(&mut job, &difference(&before, &after)).unwrap();
        Some(job)
    }

    /// What a stand-in asks for. It tries again later if this fails.
    pub fn perform(&mut self, op: Op, cache: &Cache) {
        let with = |server: &Self, object: &Value, patch: Value| {
            server.objects.get(&key_of(object)).map(|current| merged(current, &patch))
        };
        let stored = match op {
            Op::Create(job) if job["kind"] == "Job" => {
                return drop(self.admit_job(job, cache).map(|job| self.create(job, Actor::System)));
            }
            // Stands for someone else's webhook, which adds to the clusters of some jobs.
            Op::Create(mut cluster) if label(&cluster, "altered") == "true" => {
                let sidecar = json!({"name": "proxy", "resources": {"requests": {"cpu": "100m"}}});
                push(
                    &mut cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"],
                    sidecar,
                );
                return drop(self.create(cluster, Actor::System));
            }
            Op::Create(object) => return drop(self.create(object, Actor::System)),
            Op::Update(object) => return drop(self.update(object, Actor::System)),
            Op::Delete(object) => return self.delete(&key_of(&object), None, Actor::System),
            Op::Status(object) => with(self, &object, json!({"status": null}))
                .map(|current| merged(&current, &json!({"status": object["status"]}))),
            Op::Bind(pod) => with(self, &pod, json!({"spec": {"nodeName": "node"}})),
            Op::Remove(pod) => with(self, &pod, json!({"metadata": {"finalizers": null}})),
        };
        stored.into_iter().for_each(|object| self.store(object, Actor::System));
    }

    pub fn read(&self, read: &Read) -> Vec<Object> {
        let matches = |object: &&Object| match read {
            Read::One(target) => object.target() == *target,
            Read::Labelled { kind, key, value, .. } => {
                object.kind() == *kind && object.meta().label(key) == Some(value)
            }
        };
        self.truth.objects().filter(matches).cloned().collect()
    }

    pub fn write(&mut self, write: &Write, actor: Actor) -> Reply {
        if actor == Actor::Rayquota && self.refused == Some(write.target.kind) {
            self.refusals += 1;
            return Reply::Refused("a policy forbids it".to_owned());
        }
        if write.verb == Verb::Create {
            return self
                .create(write.body.clone(), actor)
                .map_or(Reply::Outdated, |uid| Reply::Applied(Some(uid)));
        }
        let key = (write.target.kind, write.target.name.clone());
        let is_current = |object: &&Value| {
            write.basis.as_ref().is_none_or(|(_, version)| {
                text(&object["metadata"]["resourceVersion"]).parse() == Ok(*version)
            })
        };
        let Some(mut object) = self.objects.get(&key).filter(is_current).cloned() else {
            return Reply::Outdated;
        };
        match write.verb {
            Verb::Delete => {
                self.delete_within(&key, None, write.body["gracePeriodSeconds"].as_i64(), actor)
            }
            Verb::MergeStatus => self.store(merged(&object, &write.body), actor),
            Verb::JsonPatch => {
                json_patch::patch(
                    &mut object,
                    &serde_json::from_value::<json_patch::Patch>(write.body.clone()).unwrap(),
                )
                .unwrap();
                self.update(object, actor).unwrap();
            }
            _ => self.patch(&key, &write.body, actor).unwrap(),
        }
        Reply::Applied(None)
    }
}

/// Stands for a pod's grace period, which the kubelet ends.
const GRACE: &str = "grace";

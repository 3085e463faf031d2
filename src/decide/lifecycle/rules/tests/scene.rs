//! One claim's objects as plain JSON, and the time.
//!
//! The claim is `x`, in the namespace `ns`. Objects are addressed by name, which is also their UID.
//! Every method returns a changed copy, so one scene can be the start of several cases.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use support::shapes::{group, kueue, ray, template};
use support::stand_in::{merged, name, owned, push, text};

use super::{FIRED, outcome};
use crate::decide::lifecycle::rules::{self, RULES};
use crate::decide::outcome::Outcome;
use crate::model::api::{
    Condition, Kind, Object, PodSet, Role, Verb, Workload, Write, items, keys,
};
use crate::model::cache::Cache;
use crate::model::claim::{ClaimId, Context, Facts, desired_workload};
use crate::model::config::{BuiltIn, Config, KueueSettings, RayCrds};

const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

#[derive(Clone)]
pub struct Scene {
    objects: BTreeMap<String, Value>,
    pub config: Config,
    pub kueue: KueueSettings,
    pub built_in: BuiltIn,
    pub ray_crds: RayCrds,
    pub now: Timestamp,
}

/// The stages of a claim's life. `running` includes `admitted`, which includes `queued`.
impl Scene {
    /// The RayCluster `x`, suspended as the webhook stores it.
    pub fn cluster(spec: Value) -> Self {
        Self::empty().add(ray("RayCluster", spec)).suspend("x", true)
    }

    /// The RayJob `x`, suspended as the webhook stores it.
    pub fn job(spec: Value) -> Self {
        Self::empty().add(ray("RayJob", spec)).suspend("x", true)
    }

    /// The RayService `service`, and its first cluster `x`, which is suspended.
    pub fn service(spec: Value) -> Self {
        let status = json!({"pendingServiceStatus": {"rayClusterName": "x"}});
        let rest = json!({"metadata": {"name": "service"}, "status": status});
        let scene = Self::empty().add(merged(&ray("RayService", spec.clone()), &rest));
        scene.add_cluster("service", "x", spec)
    }

    fn empty() -> Self {
        let (config, settings, built_in, ray_crds) = Default::default();
        Self { objects: BTreeMap::new(), config, kueue: settings, built_in, ray_crds, now: START }
            .add(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns"}}))
            .add(kueue("ResourceFlavor", "default", json!({"nodeLabels": {"pool": "a"}})))
    }

    /// With the Workload that we would make, named `main`.
    pub fn queued(&self) -> Self {
        self.add_ours("main", self.desired_workload())
    }

    pub fn admitted(&self) -> Self {
        self.queued().admit("main")
    }

    /// A job that has started, and whose cluster `child` KubeRay has just made.
    pub fn initializing(&self) -> Self {
        let status = json!({"jobDeploymentStatus": "Initializing", "rayClusterName": "child"});
        let job = self.admitted().after("start").edit("x", json!({"status": status}));
        job.add_cluster("x", "child", self.get("x")["spec"]["rayClusterSpec"].clone())
    }

    /// Started, with all its pods ready.
    pub fn running(&self) -> Self {
        if self.get("x")["kind"] != "RayJob" {
            return self.admitted().after("start").with_pods();
        }
        let started = self.initializing().after("start_next_cluster").with_pods().pod("submitter");
        started.edit("x", json!({"status": {"jobDeploymentStatus": "Running"}}))
    }

    /// The job has just ended, with this `jobStatus`. Its pods are still there.
    pub fn ended(&self, job_status: &str) -> Self {
        let state = if job_status == "FAILED" { "Failed" } else { "Complete" };
        let status =
            json!({"jobDeploymentStatus": state, "jobStatus": job_status, "endTime": self.now});
        self.edit("x", json!({"status": status}))
    }

    /// Suspended by its user.
    pub fn paused(&self) -> Self {
        self.suspend("x", true).annotate("x", keys::PAUSED, "true")
    }

    pub fn later(&self, seconds: i64) -> Self {
        Self { now: self.now + SignedDuration::from_secs(seconds), ..self.clone() }
    }
}

/// Any object.
impl Scene {
    pub fn get(&self, name: &str) -> &Value {
        self.objects.get(name).unwrap_or_else(|| panic!("the scene has no {name:?}"))
    }

    pub fn add(&self, object: Value) -> Self {
        let (mut scene, name) = (self.clone(), name(&object));
        let meta = json!({
            "namespace": kind_of(&object).is_namespaced().then_some("ns"),
            "uid": name, "resourceVersion": "1", "creationTimestamp": self.now,
        });
        scene.objects.insert(name.to_owned(), merged(&object, &json!({"metadata": meta})));
        scene
    }

    pub fn change(&self, name: &str, change: impl FnOnce(&mut Value)) -> Self {
        let (mut scene, mut object) = (self.clone(), self.get(name).clone());
        change(&mut object);
        scene.objects.insert(name.to_owned(), object);
        scene
    }

    /// Applies a merge patch.
    pub fn edit(&self, name: &str, patch: Value) -> Self {
        self.change(name, |object| json_patch::merge(object, &patch))
    }

    /// `()` removes the label.
    pub fn label(&self, name: &str, key: &str, value: impl Into<Value>) -> Self {
        self.edit(name, json!({"metadata": {"labels": {key: value.into()}}}))
    }

    /// `()` removes the annotation.
    pub fn annotate(&self, name: &str, key: &str, value: impl Into<Value>) -> Self {
        self.edit(name, json!({"metadata": {"annotations": {key: value.into()}}}))
    }

    pub fn finalizers(&self, name: &str, finalizers: &[&str]) -> Self {
        self.edit(name, json!({"metadata": {"finalizers": finalizers}}))
    }

    pub fn suspend(&self, name: &str, suspend: bool) -> Self {
        self.edit(name, json!({"spec": {"suspend": suspend}}))
    }

    pub fn condition(&self, name: &str, kind: &str, holds: bool, reason: &str) -> Self {
        self.change(name, |object| {
            let list = &mut object["status"]["conditions"];
            let mut conditions = serde_json::from_value(list.take()).unwrap_or_default();
            Condition::new(kind, holds, reason, "(its message)").set_in(&mut conditions, self.now);
            *list = json!(conditions);
        })
    }

    pub fn terminating(&self, name: &str) -> Self {
        self.edit(name, json!({"metadata": {"deletionTimestamp": self.now}}))
    }

    /// A pod that was deleted with this grace period, and is still there.
    pub fn leaving(&self, name: &str, seconds: i64) -> Self {
        let end = self.later(seconds).now;
        self.edit(
            name,
            json!({"metadata": {"deletionTimestamp": end, "deletionGracePeriodSeconds": seconds}}),
        )
    }

    pub fn without(&self, name: &str) -> Self {
        let mut scene = self.clone();
        scene.objects.remove(name).unwrap_or_else(|| panic!("the scene has no {name:?}"));
        scene
    }
}

/// Workloads. A new one is pending.
impl Scene {
    /// One of ours, for these counts of the cluster's PodSets.
    pub fn workload(&self, name: &str, counts: &[(&str, u32)]) -> Self {
        let mut workload = self.desired_workload();
        let resized = |&(set, count): &(&str, u32)| PodSet {
            count,
            ..workload.pod_set(set).unwrap().clone()
        };
        workload.spec.pod_sets = counts.iter().map(resized).collect();
        self.add_ours(name, workload)
    }

    /// The burst that we would ask for.
    pub fn asked(&self, name: &str) -> Self {
        let burst = self.apply("grow").unwrap().steps.remove(0).writes.remove(0).body;
        self.add(merged(&burst, &json!({"metadata": {"name": name}})))
    }

    pub fn slice(&self, name: &str, replaces: &str, counts: &[(&str, u32)]) -> Self {
        self.workload(name, counts).annotate(name, keys::SLICE_REPLACES, format!("ns/{replaces}"))
    }

    /// The user's Workload `prebuilt`, which `x` names.
    pub fn prebuilt(&self, counts: &[(&str, u32)]) -> Self {
        self.add(foreign_workload("prebuilt", counts)).label("x", keys::PREBUILT, "prebuilt")
    }

    /// The Workload `kueues`, as Kueue's built-in integration makes it.
    pub fn built_in(&self, counts: &[(&str, u32)]) -> Self {
        let body = foreign_workload("kueues", counts);
        let body = owned(self.get("x"), Kind::Workload.api_version(), "Workload", "kueues", &body);
        self.add(body).finalizers("kueues", &[keys::IN_USE_FINALIZER])
    }

    /// Gives it quota of the flavor `default`, as Kueue does before the admission checks have passed.
    pub fn reserve(&self, name: &str) -> Self {
        let workload: Workload = serde_json::from_value(self.get(name).clone()).unwrap();
        let assign = |set: &PodSet| json!({"name": set.name, "count": set.count, "flavors": {"cpu": "default"}, "resourceUsage": set.total()});
        let sets: Value = workload.spec.pod_sets.iter().map(assign).collect();
        let admission = json!({"clusterQueue": "team", "podSetAssignments": sets});
        let assigned = self.edit(name, json!({"status": {"admission": admission}}));
        assigned.condition(name, "QuotaReserved", true, "QuotaReserved")
    }

    pub fn admit(&self, name: &str) -> Self {
        self.reserve(name).condition(name, "Admitted", true, "Admitted")
    }

    pub fn evict(&self, name: &str, reason: &str) -> Self {
        self.condition(name, "Evicted", true, reason)
    }

    pub fn deactivate(&self, name: &str, reason: &str) -> Self {
        self.edit(name, json!({"spec": {"active": false}})).evict(name, reason)
    }

    fn desired_workload(&self) -> Workload {
        self.with_facts(|Facts { claim, subject, context, .. }| {
            let mut workload = desired_workload::core(claim, subject, context).unwrap();
            desired_workload::identify(&mut workload.meta, context.catalog);
            workload
        })
    }

    fn add_ours(&self, name: &str, mut workload: Workload) -> Self {
        name.clone_into(&mut workload.meta.name);
        self.add(Write::create(&workload).body)
    }
}

/// Worker groups and pods.
impl Scene {
    /// Sets a group's replicas, and adds the group if it is new. KubeRay has yet to see it.
    pub fn scale(&self, name: &str, replicas: u32) -> Self {
        self.change(self.cluster_name(), |cluster| {
            let groups = &mut cluster["spec"]["workerGroupSpecs"];
            let index = items(groups).position(|group| group["groupName"] == name);
            match index {
                Some(index) => groups[index]["replicas"] = replicas.into(),
                None => push(groups, group(name, replicas)),
            }
        })
    }

    /// Puts a scheduling gate on a group's template.
    pub fn gate_group(&self, name: &str, gate: &str) -> Self {
        self.change(self.cluster_name(), |cluster| {
            let groups = cluster["spec"]["workerGroupSpecs"].as_array_mut().unwrap();
            let group = groups.iter_mut().find(|group| group["groupName"] == name).unwrap();
            push(&mut group["template"]["spec"]["schedulingGates"], json!({"name": gate}));
        })
    }

    /// KubeRay's status shows that it has seen the cluster's replicas.
    pub fn acknowledged(&self) -> Self {
        let workers = self.worker_names().len();
        self.edit(self.cluster_name(), json!({"status": {"desiredWorkerReplicas": workers}}))
    }

    /// A ready pod with our label. Its name is `head`, `submitter`, `redis-cleanup`, or `GROUP-NUMBER`.
    pub fn pod(&self, name: &str) -> Self {
        let (role, cluster) = (Role::named(name).unwrap_or(Role::Worker), self.cluster_name());
        let group = name.rsplit_once('-').filter(|_| role == Role::Worker).map(|(group, _)| group);
        let batch_job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "x", "uid": "job"}});
        let (owner, labels) = match role {
            Role::Submitter => (&batch_job, json!({keys::RAY_ORIGIN_NAME: "x"})),
            _ => (
                self.get(cluster),
                json!({keys::RAY_CLUSTER: cluster, keys::RAY_NODE_TYPE: role.name(), keys::RAY_GROUP: group}),
            ),
        };
        let body = merged(
            &template("1"),
            &json!({"metadata": {"labels": labels}, "spec": {"nodeName": "node"}}),
        );
        let scene = self.add(owned(owner, "v1", "Pod", name, &body));
        scene.label(name, keys::CLAIM, "x").condition(name, "Ready", true, "")
    }

    /// A pod that waits behind a scheduling gate.
    pub fn gated_pod(&self, name: &str, gate: &str) -> Self {
        let gated = json!({"spec": {"schedulingGates": [{"name": gate}]}, "status": null});
        self.pod(name).edit(name, gated)
    }

    /// The head and every worker that the cluster asks for, numbered from 0.
    pub fn with_pods(&self) -> Self {
        self.worker_names()
            .iter()
            .fold(self.acknowledged().pod("head"), |scene, pod| scene.pod(pod))
    }

    pub fn without_pods(&self) -> Self {
        let mut scene = self.clone();
        scene.objects.retain(|_, object| object["kind"] != "Pod");
        scene
    }

    fn worker_names(&self) -> Vec<String> {
        let groups = items(&self.get(self.cluster_name())["spec"]["workerGroupSpecs"]);
        let names = groups.flat_map(|group| {
            let numbers = 0..group["replicas"].as_u64().unwrap();
            numbers.map(|number| format!("{}-{number}", text(&group["groupName"])))
        });
        names.collect()
    }

    fn cluster_name(&self) -> &'static str {
        if self.objects.contains_key("child") { "child" } else { "x" }
    }

    /// A suspended cluster of a RayJob or RayService.
    pub fn add_cluster(&self, parent: &str, name: &str, spec: Value) -> Self {
        let cluster = ray("RayCluster", spec);
        let cluster = owned(self.get(parent), "ray.io/v1", "RayCluster", name, &cluster);
        self.add(cluster).suspend(name, true)
    }
}

/// What the rules make of it.
impl Scene {
    /// The phase and the rule's outcome, as text for a snapshot.
    pub fn outcome(&self, rule: &str) -> String {
        let phase = self.with_facts(|facts| facts.phase);
        let Some(outcome) = self.apply(rule) else {
            return format!("{phase:?}: not a rule of this phase");
        };
        if !outcome.steps.is_empty() || outcome.obstacle.is_some() {
            println!("{FIRED}{rule}");
        }
        format!("{phase:?}: {}", outcome::describe(self, &outcome))
    }

    /// The scene once the rule's first step is written.
    #[track_caller]
    pub fn after(&self, rule: &str) -> Self {
        let steps = self.apply(rule).unwrap_or_default().steps;
        let Some(step) = steps.first() else {
            panic!("{rule} has no step. {}", self.outcome(rule))
        };
        step.writes.iter().fold(self.clone(), |scene, write| scene.written(write))
    }

    /// The rules that have a step, in order.
    pub fn due(&self) -> Vec<&'static str> {
        self.with_facts(|facts| {
            let due = rules::apply(facts).filter(|(_, outcome)| !outcome.steps.is_empty());
            due.map(|(name, _)| name).collect()
        })
    }

    /// As the API server would store the write.
    pub fn written(&self, Write { verb, target, body, .. }: &Write) -> Self {
        let name = &target.name;
        if let Some(seconds) = body["gracePeriodSeconds"].as_i64() {
            return self.leaving(name, seconds);
        }
        let scene = match verb {
            Verb::Create => self.add(body.clone()),
            Verb::Delete => self.terminating(name),
            Verb::MergePatch | Verb::MergeStatus => self.edit(name, body.clone()),
            Verb::JsonPatch => self.change(name, |object| {
                let patch: json_patch::Patch = serde_json::from_value(body.clone()).unwrap();
                json_patch::patch(object, &patch).unwrap();
            }),
        };
        let meta = &scene.get(name)["metadata"];
        let is_gone = meta["deletionTimestamp"].is_string() && meta["finalizers"][0].is_null();
        if is_gone { scene.without(name) } else { scene }
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.objects.get(name).filter(|object| kind_of(object) == kind)
    }

    fn apply(&self, rule: &str) -> Option<Outcome> {
        assert!(RULES.iter().any(|known| known.name == rule), "the table has no rule {rule:?}");
        self.with_facts(|facts| Some(rules::apply(facts).find(|(name, _)| *name == rule)?.1))
    }

    pub fn objects(&self) -> impl Iterator<Item = (Kind, &Value)> {
        self.objects.values().map(|object| (kind_of(object), object))
    }

    pub fn cache(&self) -> Cache {
        let mut cache = Cache::default();
        for object in self.objects.values() {
            cache.apply(Object::decode(kind_of(object), &object.to_string()).unwrap(), START);
        }
        cache
    }

    pub fn with_facts<T>(&self, read: impl FnOnce(&Facts) -> T) -> T {
        let cache = self.cache();
        let mut catalog = (*cache.catalog).clone();
        catalog.kueue = self.kueue.clone();
        catalog.built_in = self.built_in.clone();
        catalog.versions.ray_crds = self.ray_crds;
        let context = Context { config: &self.config, catalog: &catalog, now: self.now };
        read(&Facts::read(&cache.claim(&ClaimId::new("ns", "x")), &context))
    }
}

fn kind_of(object: &Value) -> Kind {
    Kind::find(text(&object["apiVersion"]), text(&object["kind"])).unwrap()
}

fn foreign_workload(name: &str, counts: &[(&str, u32)]) -> Value {
    let set = |(name, count): &(&str, u32)| json!({"name": name, "count": count, "template": template("1")});
    let sets: Value = counts.iter().map(set).collect();
    kueue("Workload", name, json!({"queueName": "queue", "podSets": sets}))
}

//! What Ray users, admins and other people's Workloads do.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{OUTCOME, items, merged, name, push};

use super::NAMESPACE;
use super::kubernetes::{FOREGROUND, ORPHAN};
use super::promises::{Auditor, is_on};
use super::server::{Actor, Key, Server, key_of};
use crate::model::api::{Condition, Kind, Workload, Write};
use crate::model::config::CleanupPlacement;

#[derive(Default)]
pub struct Users {
    manifests: BTreeMap<Key, Value>,
    /// Draws the objects that ask for notice, if any do. It is apart from the history's own.
    pub notices: Option<Rng>,
}

fn pick(server: &Server, random: &mut Rng, kinds: &[Kind]) -> Option<Value> {
    let all: Vec<&Value> = kinds.iter().flat_map(|kind| server.all(*kind)).collect();
    random.choice(all).cloned()
}

fn cluster_of(object: &mut Value) -> Option<&mut Value> {
    let pointers = ["/spec", "/spec/rayClusterSpec", "/spec/rayClusterConfig"];
    let pointer = pointers
        .into_iter()
        .find(|at| object.pointer(at).is_some_and(|spec| spec["headGroupSpec"].is_object()))?;
    object.pointer_mut(pointer)
}

impl Users {
    pub fn act(&mut self, server: &mut Server, random: &mut Rng) {
        let has_room = Kind::RAY.iter().flat_map(|kind| server.all(*kind)).count() < 3;
        if has_room && random.u32(0..3) > 0 {
            return self.create(server, random);
        }
        match random.u32(0..20) {
            0..9 => self.edit(server, random),
            9..11 => {
                let policy = random.choice([None, None, Some(FOREGROUND), Some(ORPHAN)]).unwrap();
                let object = pick(server, random, &Kind::RAY);
                object
                    .iter()
                    .for_each(|object| server.delete(&key_of(object), policy, Actor::User));
            }
            11 => {
                let object = pick(server, random, &[Kind::Workload, Kind::Pod]);
                object.iter().for_each(|object| server.delete(&key_of(object), None, Actor::User));
            }
            12..15 => evict(server, random, |_| true),
            15 => {
                let (workload, active) = (
                    pick(server, random, &[Kind::Workload]),
                    json!({"spec": {"active": random.bool()}}),
                );
                workload.iter().for_each(|workload| {
                    server.patch(&key_of(workload), &active, Actor::User).unwrap()
                });
            }
            16 => {
                let pod = pick(server, random, &[Kind::Pod]);
                pod.iter()
                    .filter(|_| random.u32(0..4) == 0)
                    .for_each(|pod| server.auditor.wedge(pod));
            }
            17 => set_quota(server, random.choice(["3", "5", "20"]).unwrap()),
            _ => end_jobs(server, random.choice(["", "SUCCEEDED", "FAILED"]).unwrap()),
        }
    }

    fn create(&mut self, server: &mut Server, random: &mut Rng) {
        let mut cluster = with_gpus(if random.bool() { fault_tolerant() } else { plain() });
        cluster["workerGroupSpecs"][0]["replicas"] = random.u32(0..3).into();
        cluster["headGroupSpec"]["template"]["spec"]["tolerations"] =
            json!([{"key": "mine", "operator": "Exists"}]);
        cluster["workerGroupSpecs"][0]["minReplicas"] = random.u32(0..2).into();
        cluster["enableInTreeAutoscaling"] = (random.u32(0..4) == 0).into();
        let mut object =
            ray(random.choice(["RayCluster", "RayJob", "RayService"]).unwrap(), cluster);
        if object["kind"] == "RayJob" {
            object = merged(&object, &json!({"spec": job_options(server, random)}));
        }
        if object["spec"]["clusterSelector"].is_null() && random.u32(0..4) == 0 {
            object["spec"]["suspend"] = true.into();
        }
        object = match random.u32(0..12) {
            0..2 => annotated("kueue.x-k8s.io/elastic-job", "true", object),
            2..4 | 8 => annotated("rayquota.dev/burst-priority-class", "spare", object),
            4..6 => labelled("kueue.x-k8s.io/priority-class", "urgent", object),
            7 if object["kind"] == "RayJob" => labelled("altered", "true", object),
            6 => labelled(QUEUE, Value::Null, merged(&object, &json!({"spec": {"suspend": null}}))),
            _ => object,
        };
        if !object["metadata"]["labels"][QUEUE].is_null()
            && self.notices.as_mut().is_some_and(|random| random.u32(0..4) > 0)
        {
            object = annotated(NOTICE, "2m", object);
        }
        let prefix =
            if object["metadata"]["labels"][QUEUE].is_null() { "bystander" } else { "ray" };
        object = merged(
            &object,
            &json!({"metadata": {"name": format!("{prefix}{}", server.version), "namespace": NAMESPACE}}),
        );
        server.auditor.remember(&object);
        if server.create(object.clone(), Actor::User).is_ok() {
            self.manifests.insert(key_of(&object), object);
        }
    }

    fn edit(&mut self, server: &mut Server, random: &mut Rng) {
        let Some(mut object) = pick(server, random, &Kind::RAY) else { return };
        let (is_service, choice) = (object["kind"] == "RayService", random.u32(0..10));
        let is_interactive = object["spec"]["submissionMode"] == "InteractiveMode";
        let manifest = self.manifests.get(&key_of(&object));
        match (choice, cluster_of(&mut object)) {
            (0..4, Some(cluster)) => {
                cluster["workerGroupSpecs"][0]["replicas"] = random.u32(0..4).into()
            }
            (4, Some(cluster)) if is_service => {
                cluster["rayVersion"] = server.version.to_string().into()
            }
            (4, Some(cluster)) => {
                let pod = &mut cluster["workerGroupSpecs"][0]["template"]["spec"];
                pod["containers"][0]["resources"]["requests"]["cpu"] = "2".into();
            }
            (5, Some(cluster)) => {
                let next = format!("group{}", items(&cluster["workerGroupSpecs"]).len());
                push(&mut cluster["workerGroupSpecs"], group(&next, 1));
            }
            (6..8, Some(_)) => object["spec"]["suspend"] = random.bool().into(),
            (8, _) if is_interactive => object["spec"]["jobId"] = "job".into(),
            _ => {
                let Some(manifest) = manifest else { return };
                object = merged(
                    manifest,
                    &json!({"metadata": {"finalizers": object["metadata"]["finalizers"]}}),
                );
            }
        }
        server.update(object, Actor::User).ok();
    }

    /// An admin may change the configuration along with a restart.
    pub fn reconfigure(&self, server: &mut Server, random: &mut Rng) {
        match random.u32(0..8) {
            0 => {
                let gate = format!(
                    "KubeRayAccountForRedisCleanup={}",
                    !server.config.accounts_for_cleanup()
                );
                server.config.feature_gates.override_with(&gate.parse().unwrap());
                server.audit(Auditor::observe_configuration);
            }
            1 => server.config.redis_cleanup.placement = CleanupPlacement::Head,
            2 => server.config.redis_cleanup.placement = CleanupPlacement::PodSet,
            _ => {}
        }
    }

    /// Removes every reason to wait, except a user's own pause.
    pub fn make_room(&self, server: &mut Server) {
        set_quota(server, "1000");
        server.auditor.unwedge_all();
        for key in server.all(Kind::Workload).map(key_of).collect::<Vec<_>>() {
            server.patch(&key, &json!({"spec": {"active": true}}), Actor::User).unwrap();
        }
    }

    pub fn delete_all(&self, server: &mut Server, kinds: &[&str]) {
        let doomed = server.objects.keys().filter(|(kind, _)| kinds.contains(&kind.name()));
        doomed
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|key| server.delete(key, None, Actor::User));
    }
}

fn job_options(server: &Server, random: &mut Rng) -> Value {
    let always = |policy: &str| json!({"shutdownAfterJobFinishes": null, "deletionStrategy": {"onSuccess": {"policy": policy}, "onFailure": {"policy": policy}}});
    let rules = json!([{"policy": "DeleteCluster", "condition": {"jobStatus": "SUCCEEDED", "ttlSeconds": 0}}]);
    match random.u32(0..12) {
        0 => always("DeleteWorkers"),
        1 => always("DeleteSelf"),
        2 => always("DeleteNone"),
        3 => {
            json!({"shutdownAfterJobFinishes": null, "deletionStrategy": {"deletionRules": rules}})
        }
        4 | 5 => json!({"backoffLimit": 2}),
        6 => json!({"activeDeadlineSeconds": 15}),
        7 => json!({"submissionMode": "InteractiveMode"}),
        8 => json!({"submissionMode": "SidecarMode", "ttlSecondsAfterFinished": 10}),
        9 => {
            let lender = server.all(Kind::RayCluster).next().map_or("absent", name);
            json!({"rayClusterSpec": null, "clusterSelector": {"ray.io/cluster": lender}})
        }
        _ => json!({}),
    }
}

/// Resizes a running cluster, at times by so much that a burst has several pods.
pub fn autoscale(server: &mut Server, random: &mut Rng) {
    let clusters: Vec<&Value> =
        server.all(Kind::RayCluster).filter(|cluster| is_on(cluster)).collect();
    let Some(mut cluster) = random.choice(clusters).cloned() else { return };
    let replicas = &mut cluster["spec"]["workerGroupSpecs"][0]["replicas"];
    *replicas =
        if random.u32(0..40) == 0 { 20 } else { (replicas.as_u64().unwrap() + 1) % 6 }.into();
    server.update(cluster, Actor::User).ok();
}

/// As Kueue does for a Workload in another queue of the cohort.
pub fn evict(server: &mut Server, random: &mut Rng, may_go: fn(&Workload) -> bool) {
    let holders: Vec<_> = server
        .truth
        .workloads()
        .filter(|workload| workload.has_reservation() && may_go(workload))
        .collect();
    let Some(victim) = random.choice(holders) else { return };
    let write = Write::status(victim, |status| {
        Condition::new("Evicted", true, "Preempted", "").set_in(&mut status.conditions, server.now)
    });
    server.write(&write, Actor::System);
}

fn set_quota(server: &mut Server, cpu: &str) {
    server.update(queue_with_gpus("queue", cpu), Actor::User).unwrap();
}

pub fn end_jobs(server: &mut Server, outcome: &str) {
    server.update(annotated(OUTCOME, outcome, server.namespace().clone()), Actor::User).unwrap();
}

//! Carries out the steps, and notes which pods they may cost.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use support::api::{collection, path_of};
use support::audit::{has_ended, is_live};
use support::shapes::annotated;
use support::stand_in::{is_terminating, items, label, name, text};

use super::objects::{PRIORITY, RayObject, template};
use super::site::queue_name;
use super::stage::{Integration, Stage};
use super::steps::Action;
use super::world::{REPLICA, WEDGE, is_running, object_of};

/// What users and nodes have done, for the checks to trace a lost pod to.
#[derive(Default)]
pub struct Journal {
    /// By object, when its user asked for something that ends its run, in etcd's versions.
    pub stops: Vec<(String, Range<u64>)>,
    pub paused: BTreeSet<String>,
    pub upgraded: BTreeSet<String>,
    /// By name: pods that were on a lost node, or that a user or an autoscaler chose to remove.
    pub doomed_pods: BTreeSet<String>,
    /// Objects that had a pod on a lost node.
    pub hit_by_node_loss: BTreeSet<String>,
    /// Objects whose `replicas` were lowered while KubeRay was still creating pods.
    pub lowered_early: BTreeSet<String>,
    pub has_ended_jobs: bool,
    /// Nodes have been lost, removed or slow at some time.
    pub has_node_trouble: bool,
}

pub struct Actors<'a> {
    stage: &'a Stage<'a>,
    pub journal: Journal,
    /// Those that were created and have not been deleted, by name.
    pub objects: BTreeMap<String, RayObject>,
    upgrades: usize,
    /// The RayJobs that were made since the others were told to end. An end is never taken back.
    new_jobs: Vec<String>,
}

impl<'a> Actors<'a> {
    pub fn new(stage: &'a Stage<'a>) -> Self {
        let (journal, objects, new_jobs) = Default::default();
        Self { stage, journal, objects, upgrades: 0, new_jobs }
    }

    /// An error says why the action had no effect, such as a webhook's refusal.
    pub async fn perform(&mut self, action: &Action) -> Result<(), String> {
        let Stage { site, case, others, .. } = self.stage;
        self.journal.has_node_trouble |= action.topic() == "nodes";
        match action {
            Action::Create(object) => self.create(object).await?,
            Action::Submit(job) => drop(others.try_create(job.manifest(site, &case.name)).await?),
            Action::Cancel(job) => {
                self.delete(&others.path(site.kind_of_plain_jobs(), &job.name), "Background")
                    .await?
            }
            Action::Scale { object, group, replicas } => {
                self.scale(object, *group, *replicas).await?
            }
            Action::Resize { object, millicores } => {
                let pod = template(*millicores, object.groups[0].has_gpu, site);
                let path = "/spec/workerGroupSpecs/0/template/spec/containers/0/resources";
                let resources = &pod["spec"]["containers"][0]["resources"];
                let before = case.next_version().await;
                self.patch(object, json!([{"op": "add", "path": path, "value": resources}]))
                    .await?;
                self.journal.stops.push((object.name.clone(), before..case.next_version().await));
            }
            Action::Upgrade { object, replicas } => self.upgrade(object, *replicas).await?,
            Action::Prioritize { object, class } => {
                self.patch(object, json!({"metadata": {"labels": {PRIORITY: class}}})).await?;
            }
            Action::Pause(object) => {
                let before = case.next_version().await;
                let mut patch = vec![json!({"op": "add", "path": "/spec/suspend", "value": true})];
                // A cluster or a job that waits is suspended already, and so cannot be paused.
                if object.kind != "RayService" {
                    patch.insert(0, json!({"op": "test", "path": "/spec/suspend", "value": false}));
                }
                self.patch(object, patch.into()).await?;
                self.journal.stops.push((object.name.clone(), before..u64::MAX));
                self.journal.paused.insert(object.name.clone());
            }
            Action::Resume(object) => self.resume(object).await?,
            Action::Delete { object, in_foreground } => {
                let before = case.next_version().await;
                let policy = if *in_foreground { "Foreground" } else { "Background" };
                self.delete(&case.path(object.kind, &object.name), policy).await?;
                self.journal.stops.push((object.name.clone(), before..u64::MAX));
                self.objects.remove(&object.name);
            }
            Action::Wedge(object) => {
                let mut pods = self.stage.list("Pod");
                pods.retain(|pod| object_of(pod) == object.name && is_running(pod));
                let worker = pods.iter().find(|pod| label(pod, "ray.io/node-type") == "worker");
                let patch = json!({"metadata": {"finalizers": [WEDGE]}});
                case.try_patch("Pod", name(worker.ok_or("it has no worker")?), patch).await?;
            }
            Action::EndRayJobs => {
                self.journal.has_ended_jobs = true;
                case.end_jobs("SUCCEEDED").await;
                self.new_jobs.clear();
                case.spare_jobs(&self.new_jobs).await;
            }
            Action::DrainQueue(queue) => self.set_stop_policy(*queue, "HoldAndDrain").await,
            Action::ResumeQueue(queue) => self.set_stop_policy(*queue, "None").await,
            Action::LoseNode(choice) => {
                let (occupied, _) = self.occupied_and_empty_nodes().await;
                let node =
                    occupied.get(choice % occupied.len().max(1)).ok_or("no node has pods")?;
                self.remove_node(node).await;
            }
            Action::RemoveEmptyNodes => {
                for node in self.occupied_and_empty_nodes().await.1 {
                    self.remove_node(&node).await;
                }
            }
            Action::DelayStarts => case.hold("binding, start").await,
            Action::RestoreNodes => {
                self.stage.add_missing_nodes().await;
                case.hold("binding").await;
            }
            Action::KillRayquota if self.stage.integration == Integration::BuiltIn => {
                return Err("it does not run".to_owned());
            }
            Action::KillRayquota => {
                case.stack.kill_rayquota();
                tokio::time::sleep(Duration::from_secs(1)).await;
                if site.is_trial {
                    case.stack.start_trial().await;
                } else {
                    case.stack.restart_rayquota(json!({}), &[]).await;
                }
            }
        }
        Ok(())
    }

    async fn create(&mut self, object: &RayObject) -> Result<(), String> {
        let Stage { site, case, integration, .. } = self.stage;
        let mut manifest = object.manifest(site, &case.name);
        if *integration == Integration::BuiltIn
            && (object.autoscales || object.kind == "RayCluster")
        {
            manifest = annotated("kueue.x-k8s.io/elastic-job", "true", manifest);
        }
        if object.kind == "RayJob" {
            self.new_jobs.push(object.name.clone());
            case.spare_jobs(&self.new_jobs).await;
        }
        case.try_create(manifest).await?;
        self.objects.insert(object.name.clone(), object.clone());
        Ok(())
    }

    async fn patch(&self, object: &RayObject, patch: Value) -> Result<(), String> {
        if !self.objects.contains_key(&object.name) {
            return Err("it does not exist".to_owned());
        }
        self.stage.case.try_patch(object.kind, &object.name, patch).await.map(drop)
    }

    async fn delete(&self, path: &str, policy: &str) -> Result<(), String> {
        let options = json!({"propagationPolicy": policy});
        self.stage.case.api().call("DELETE", path, &options).await.map(drop)
    }

    async fn resume(&mut self, object: &RayObject) -> Result<(), String> {
        self.patch(object, json!({"spec": {"suspend": false}})).await?;
        let after = self.stage.case.next_version().await;
        for (_, span) in self.journal.stops.iter_mut().filter(|(name, _)| *name == object.name) {
            span.end = span.end.min(after);
        }
        self.journal.paused.remove(&object.name);
        Ok(())
    }

    async fn upgrade(&mut self, object: &RayObject, replicas: u32) -> Result<(), String> {
        self.upgrades += 1;
        let config = "/spec/rayClusterConfig";
        let patch = json!([
            {"op": "add", "path": format!("{config}/headGroupSpec/template/spec/containers/0/image"), "value": format!("ray:{}", self.upgrades)},
            {"op": "add", "path": format!("{config}/workerGroupSpecs/0/replicas"), "value": replicas},
        ]);
        self.patch(object, patch).await?;
        self.journal.upgraded.insert(object.name.clone());
        Ok(())
    }

    async fn scale(
        &mut self,
        object: &RayObject,
        group: usize,
        replicas: u32,
    ) -> Result<(), String> {
        let case = &self.stage.case;
        let mut clusters = self.stage.list("RayCluster");
        clusters.retain(|cluster| object_of(cluster) == object.name && !is_terminating(cluster));
        // An autoscaler runs in the head pod.
        clusters.retain(|cluster| !object.autoscales || cluster["spec"]["suspend"] != true);
        let cluster = clusters.first().ok_or("it has no cluster to scale")?;
        let mut workers = case.list("Pod").await;
        workers.retain(|pod| {
            label(pod, "ray.io/cluster") == name(cluster)
                && label(pod, "ray.io/group") == format!("g{group}")
                && !is_terminating(pod)
        });

        let hosts = object.groups[group].hosts as usize;
        let path = format!("/spec/workerGroupSpecs/{group}");
        let mut patch =
            vec![json!({"op": "add", "path": format!("{path}/replicas"), "value": replicas})];
        let mut chosen = Vec::new();
        if object.autoscales {
            workers.sort_by_key(|pod| label(pod, REPLICA).to_owned());
            chosen = workers.iter().skip(replicas as usize * hosts).map(name).collect();
            let strategy = json!({"workersToDelete": chosen});
            patch.push(
                json!({"op": "add", "path": format!("{path}/scaleStrategy"), "value": strategy}),
            );
        }
        let stored = case.try_patch("RayCluster", name(cluster), patch.into()).await?.body;

        // The webhook names pods that wait. One of them may get its quota before KubeRay deletes it.
        let named = &stored["spec"]["workerGroupSpecs"][group]["scaleStrategy"]["workersToDelete"];
        let was_running =
            |named: &str| workers.iter().any(|pod| name(pod) == named && is_running(pod));
        chosen.extend(items(named).iter().map(text).filter(|named| !was_running(named)));
        self.journal.doomed_pods.extend(chosen.into_iter().map(str::to_owned));
        let before = cluster["spec"]["workerGroupSpecs"][group]["replicas"].as_u64().unwrap_or(0);
        if u64::from(replicas) < before
            && workers.len() < before as usize * hosts
            && workers.iter().any(is_live)
        {
            self.journal.lowered_early.insert(object.name.clone());
        }
        Ok(())
    }

    pub async fn set_stop_policy(&self, queue: usize, policy: &str) {
        let case = &self.stage.case;
        let path = format!("{}/{}", collection("ClusterQueue", ""), queue_name(&case.name, queue));
        case.api().call("PATCH", &path, &json!({"spec": {"stopPolicy": policy}})).await.unwrap();
    }

    async fn pods_on_nodes(&self) -> Vec<Value> {
        let mut pods =
            [self.stage.case.list("Pod").await, self.stage.others.list("Pod").await].concat();
        pods.retain(|pod| pod["spec"]["nodeName"].is_string() && !has_ended(pod));
        pods
    }

    async fn occupied_and_empty_nodes(&self) -> (Vec<Value>, Vec<Value>) {
        let pods = self.pods_on_nodes().await;
        let has_pods = |node: &Value| pods.iter().any(|pod| pod["spec"]["nodeName"] == name(node));
        self.stage.nodes().await.into_iter().partition(has_pods)
    }

    /// Also deletes its pods, as Kubernetes' pod garbage collector would.
    async fn remove_node(&mut self, node: &Value) {
        let case = &self.stage.case;
        let before = case.next_version().await;
        case.api().call("DELETE", &path_of(node), &Value::Null).await.unwrap();
        for pod in self.pods_on_nodes().await {
            if pod["spec"]["nodeName"] != name(node) {
                continue;
            }
            case.api().call("DELETE", &path_of(&pod), &json!({"gracePeriodSeconds": 0})).await.ok();
            self.journal.doomed_pods.insert(name(&pod).to_owned());
            self.journal.hit_by_node_loss.insert(object_of(&pod).to_owned());
            // A RayJob fails without its head or its submitter.
            if label(&pod, "ray.io/node-type") != "worker" && object_of(&pod).starts_with("job") {
                self.journal
                    .stops
                    .push((object_of(&pod).to_owned(), before..case.next_version().await));
            }
        }
    }

    pub async fn free_wedged_pods(&self) {
        for pod in self.stage.list("Pod") {
            if items(&pod["metadata"]["finalizers"]).contains(&WEDGE.into()) {
                let patch = json!({"metadata": {"finalizers": null}});
                self.stage.case.try_patch("Pod", name(&pod), patch).await.unwrap();
            }
        }
    }
}

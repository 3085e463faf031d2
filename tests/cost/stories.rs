//! Records one cluster's quota and pods over time, on real Kueue and KubeRay, for the pictures.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};
use support::api::{collection, path_of, until};
use support::mirror::Mirror;
use support::shapes::*;
use support::stand_in::{HOLD, is_terminating, label, merged, name};
use support::{audit, driver};
use tokio::time::sleep;

use crate::stage::{Stage, Subject, team};

const NAMESPACE: &str = "story";
/// How long each state is kept, so that it can be seen in the picture.
const SCENE: Duration = Duration::from_secs(12);
/// How long a pod takes to end, to clean up Redis, or to save its work.
const LINGER: Duration = Duration::from_secs(10);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

#[derive(Default, Serialize)]
pub struct Story {
    /// What the users did, and at which second.
    acts: Vec<(f64, &'static str)>,
    /// One for each change, and one at the end.
    samples: Vec<(f64, Cpus)>,
}

/// `reserved` and `pods` are those of the story's cluster.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
struct Cpus {
    reserved: f64,
    pods: f64,
    /// The part of `pods` that has been told to end.
    terminating: f64,
    rivals_pods: f64,
}

struct Teller {
    stage: Stage,
    mirror: Mirror,
    began: Instant,
    story: parking_lot::Mutex<Story>,
}

/// A fault-tolerant cluster gets two more workers, and is deleted.
pub async fn life(subject: Subject) -> Story {
    let cluster = ray("RayCluster", fault_tolerant());
    let teller = Teller::new(subject, "5").await;
    let plot = async {
        let cluster = teller.create("created", cluster).await;
        teller.scene(|cpus| cpus.pods == 2.0).await;
        teller.hold("termination").await;
        teller.scale("scaled up", &cluster, 3).await;
        teller.linger(|cpus| cpus.pods == 4.0 || cpus.terminating == 2.0, "").await;
        teller.scene(|cpus| cpus.pods == 4.0 && cpus.terminating == 0.0).await;
        teller.hold("termination cleanup").await;
        teller.delete("deleted", &cluster).await;
        teller.linger(|cpus| cpus.terminating >= 1.0, "cleanup").await;
        teller.linger(|cpus| cpus.pods < 1.0, "").await;
        teller.reach(|cpus| cpus.pods == 0.0 && cpus.reserved == 0.0).await;
        sleep(SCENE / 3).await;
    };
    teller.record(plot).await
}

/// A cluster's optional workers get notice, give way to another job, and come back.
pub async fn giving_way() -> Story {
    let workers = merged(&group("workers", 7), &json!({"minReplicas": 2}));
    let cluster = ray("RayCluster", spec(json!({"workerGroupSpecs": [workers]})));
    let cluster = annotated("rayquota.dev/burst-priority-class", "spare", cluster);
    let teller = Teller::new(Subject::Rayquota, "8").await;
    let plot = async {
        teller.create("created", annotated(NOTICE, "2m", cluster)).await;
        teller.scene(|cpus| cpus.pods == 8.0).await;
        teller.hold("termination").await;
        let rival = teller.create("another job arrives", urgent("4")).await;
        teller.linger(|cpus| cpus.terminating == 4.0, "").await;
        teller.scene(|cpus| cpus.rivals_pods > 0.0).await;
        teller.delete("that job ends", &rival).await;
        teller.scene(|cpus| cpus.pods == 8.0).await;
    };
    teller.record(plot).await
}

impl Teller {
    async fn new(subject: Subject, quota: &str) -> Self {
        let stage = Stage::with_operator(subject).await;
        let api = &stage.plane.api;
        api.install(&team(NAMESPACE, cluster_queue(NAMESPACE, &[("default", quota)]))).await;
        api.install(&[urgent_class(), spare_class()]).await;
        let mirror = driver::spawn(api, false, |_, _| {});
        mirror.follow(api, &["Workload"], |_, _| {});
        // The operator is still starting.
        sleep(SCENE).await;
        Self { stage, mirror, began: Instant::now(), story: Default::default() }
    }

    async fn record(&self, plot: impl Future<Output = ()>) -> Story {
        let sample = async {
            loop {
                let cpus = self.cpus();
                let is_new = self.story.lock().samples.last().is_none_or(|last| last.1 != cpus);
                if is_new {
                    self.story.lock().samples.push((self.second(), cpus));
                }
                sleep(SAMPLE_EVERY).await;
            }
        };
        tokio::select! {
            () = sample => {}
            () = plot => {}
        }
        let mut story = std::mem::take(&mut *self.story.lock());
        story.samples.push((self.second(), self.cpus()));
        story
    }

    fn second(&self) -> f64 {
        (self.began.elapsed().as_secs_f64() * 10.0).round() / 10.0
    }

    fn cpus(&self) -> Cpus {
        let is_rivals = |object: &Value| name(object).contains("urgent");
        let mut cpus = Cpus::default();
        for workload in self.mirror.list("Workload", NAMESPACE) {
            if !is_rivals(&workload) {
                cpus.reserved += audit::reserved(&workload) as f64 / 1000.0;
            }
        }
        for pod in self.mirror.list("Pod", NAMESPACE) {
            let used = audit::used(&pod) as f64 / 1000.0;
            if label(&pod, "ray.io/cluster") == "urgent" {
                cpus.rivals_pods += used;
                continue;
            }
            cpus.pods += used;
            if is_terminating(&pod) {
                cpus.terminating += used;
            }
        }
        cpus
    }

    async fn create(&self, act: &'static str, mut object: Value) -> Value {
        self.story.lock().acts.push((self.second(), act));
        object["metadata"]["namespace"] = NAMESPACE.into();
        self.stage.plane.api.create(&object).await.unwrap();
        object
    }

    async fn scale(&self, act: &'static str, cluster: &Value, replicas: u32) {
        self.story.lock().acts.push((self.second(), act));
        let path = "/spec/workerGroupSpecs/0/replicas";
        let patch = json!([{"op": "replace", "path": path, "value": replicas}]);
        self.stage.plane.api.call("PATCH", &path_of(cluster), &patch).await.unwrap();
    }

    async fn delete(&self, act: &'static str, object: &Value) {
        self.story.lock().acts.push((self.second(), act));
        self.stage.plane.api.call("DELETE", &path_of(object), &Value::Null).await.unwrap();
    }

    /// Tells the kubelet what to put off.
    async fn hold(&self, what: &str) {
        let path = format!("{}/{NAMESPACE}", collection("Namespace", ""));
        let patch = json!({"metadata": {"annotations": {HOLD: what}}});
        self.stage.plane.api.call("PATCH", &path, &patch).await.unwrap();
    }

    async fn reach(&self, is_reached: fn(Cpus) -> bool) {
        let check = async || match self.cpus() {
            cpus if is_reached(cpus) => Ok(()),
            cpus => Err(json!(cpus).to_string()),
        };
        until("the story's next state", check).await;
    }

    async fn scene(&self, is_reached: fn(Cpus) -> bool) {
        self.reach(is_reached).await;
        sleep(SCENE).await;
    }

    /// Lets the pods take their time in that state, and from then on holds only `still_held`.
    async fn linger(&self, is_reached: fn(Cpus) -> bool, still_held: &str) {
        self.reach(is_reached).await;
        sleep(LINGER).await;
        self.hold(still_held).await;
    }
}

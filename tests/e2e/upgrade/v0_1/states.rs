//! What the released version is brought to store. Each object is named after its state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use support::api::{path_of, until};
use support::serving::{Server, reply};
use support::shapes::*;
use support::stand_in::{has_condition, is_owned_by, items, merged, name, text};

use crate::case::{Case, expect};
use crate::drain::waiting_for_jobs;
use crate::growth::elastic;
use crate::upgrade::policy::Policy;

/// The millicores that the pods of all the states use.
pub const USED: i64 = 13_000;
/// What the two fault-tolerant clusters hold for their cleanup pods.
pub const CLEANUP: i64 = 400;
/// It leaves room for the clusters to grow.
pub const QUOTA: &str = "30";
/// The CPUs of a worker that does not fit beside its head.
const LARGE: &str = QUOTA;

/// A stand-in for Ray's Jobs API, with one job.
pub struct Dashboard {
    pub server: Server,
    has_ended: Arc<AtomicBool>,
}

impl Dashboard {
    pub async fn start() -> Self {
        let has_ended = Arc::new(AtomicBool::new(false));
        let shared = Arc::clone(&has_ended);
        let answer = move |_| {
            let status = if shared.load(Ordering::SeqCst) { "SUCCEEDED" } else { "RUNNING" };
            std::future::ready(Ok(reply(
                200,
                json!([{"submission_id": "train", "status": status}]),
            )))
        };
        Self { server: Server::http(false, answer).await, has_ended }
    }

    pub fn end_job(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
    }
}

/// Its flavor has a node label, so that there is placement to keep.
pub async fn prepare_queue(case: &Case) {
    case.create_global(kueue("ResourceFlavor", &case.name, json!({"nodeLabels": {"pool": "ray"}})))
        .await;
    case.set_flavors(&[(&case.name, QUOTA)]).await;
}

/// KubeRay suspends no job that has this.
pub fn users_policy() -> Value {
    let rule = json!({"policy": "DeleteWorkers", "condition": {"jobStatus": "SUCCEEDED", "ttlSeconds": 0}});
    json!({"shutdownAfterJobFinishes": false, "deletionStrategy": {"deletionRules": [rule]}})
}

pub fn waiting_job() -> Value {
    let workers = merged(&group("workers", 1), &json!({"template": template(LARGE)}));
    named("waiting", job(spec(json!({"workerGroupSpecs": [workers]})), users_policy()))
}

pub async fn make(case: &Case, dashboard: &Dashboard) {
    prepare_queue(case).await;
    for (name, object) in [
        ("running", ray("RayCluster", fault_tolerant())),
        ("grown", elastic("RayCluster", plain())),
        ("charged-twice", elastic("RayCluster", plain())),
        ("upgrading", ray("RayService", plain())),
        // The first gets a deletion timestamp. The webhook defers the deletion of the second.
        ("draining", waiting_for_jobs("plain", dashboard.server.port)),
        ("deferred", waiting_for_jobs("fault-tolerant", dashboard.server.port)),
        ("waiting", waiting_job()),
    ] {
        case.create(named(name, object)).await;
    }
    case.reaches(12_000 + CLEANUP, 12_000).await;
    case.set_replicas("grown", 2).await;
    case.reaches(USED + CLEANUP, USED).await;
    charge_twice(case).await;
    begin_upgrade(case).await;
    for cluster in ["draining", "deferred"] {
        begin_drain(case, cluster).await;
    }
    case.has_field("RayJob", "waiting", "/status/jobDeploymentStatus", "Suspended").await;
    until("seven ready Workloads and two that wait", async || {
        let workloads = case.list("Workload").await;
        let ready = workloads.iter().filter(|workload| has_condition(workload, "PodsReady"));
        expect((ready.count(), workloads.len()), (7, 9))
    })
    .await;
    case.reaches(USED + CLEANUP + 2000, USED).await;
}

/// Under churn, Kueue can fail to finish a replaced slice. If its successor is replaced in turn,
/// nothing names it any more, and the released version keeps it while it is large enough.
async fn charge_twice(case: &Case) {
    let cluster = case.get("RayCluster", "charged-twice").await;
    let mut workloads = case.list("Workload").await.into_iter();
    let path = path_of(&workloads.find(|workload| is_owned_by(workload, &cluster)).unwrap());
    let first = name(&case.api().get(&path).await.unwrap()).to_owned();
    let keeps_it = format!("request.operation != 'DELETE' || request.name != '{first}'");
    let policy = Policy::impose(case, &keeps_it, ("DELETE", path.clone(), Value::Null)).await;
    for more in [1, 2, 0] {
        case.set_replicas("charged-twice", 1 + more).await;
        let used = USED + 1000 * i64::from(more);
        case.reaches(used + CLEANUP, used).await;
    }
    until("the first slice unfinished", async || {
        let mut slice = case.api().get(&path).await?;
        let conditions = items(&slice["status"]["conditions"]).iter();
        slice["status"]["conditions"] =
            conditions.filter(|condition| condition["type"] != "Finished").cloned().collect();
        case.api().call("PUT", &format!("{path}/status"), &slice).await
    })
    .await;
    policy.lift().await;
}

async fn begin_upgrade(case: &Case) {
    until("the service up", async || {
        let status = case.get("RayService", "upgrading").await["status"].take();
        expect(text(&status["activeServiceStatus"]["rayClusterName"]).is_empty(), false)
    })
    .await;
    let cpu = "/spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources/requests/cpu";
    case.set("RayService", "upgrading", cpu, LARGE).await;
    case.has_event("UpgradeWaiting", "").await;
}

pub async fn begin_drain(case: &Case, cluster: &str) {
    let path = case.path("RayCluster", cluster);
    if let Err(refusal) = case.api().call("DELETE", &path, &json!({})).await {
        assert!(refusal.contains("the deletion is deferred"), "{refusal}");
    }
    until("the job awaited", async || {
        let annotations = case.get("RayCluster", cluster).await["metadata"]["annotations"].take();
        expect(text(&annotations["rayquota.dev/awaited"]).contains("train"), true)
    })
    .await;
}

//! One large cluster whose workers leave. Its pods are made here, from its template.

use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};
use support::api::{collection, path_of, until};
use support::audit;
use support::shapes::{ray, with_workers};
use support::stand_in::{merged, owned};
use tokio::time::sleep;

use crate::admission::Sightings;
use crate::stage::{Stage, Subject, namespace, quantile, report};

const LEAVERS: u32 = 50;
/// Long enough that each worker's quota goes back in a write of its own.
const BETWEEN_LEAVERS: Duration = Duration::from_millis(200);
const CLIENTS: usize = 4;

pub async fn measure(workers: u32) {
    let stage = Stage::set(Subject::Rayquota).await;
    let (api, namespace) = (&stage.plane.api, namespace(0));
    let holding = Sightings::of(api, "Workload", |workload, is_deleted| {
        let millicores = if is_deleted { 0 } else { audit::reserved(workload) };
        workload["status"]["admission"].is_object().then(|| (millicores / 1000).to_string())
    });
    let cluster = json!({"metadata": {"namespace": namespace}});
    let mut cluster = merged(&ray("RayCluster", with_workers(workers)), &cluster);
    cluster["spec"]["workerGroupSpecs"][0]["maxReplicas"] = workers.into();
    let (path, pods) = (path_of(&cluster), collection("Pod", &namespace));
    api.create(&cluster).await.unwrap();
    let cluster = until("its start", async || {
        let cluster = api.get(&path).await?;
        (cluster["spec"]["suspend"] == false).then_some(cluster).ok_or(String::new())
    })
    .await;

    let create = async |index| drop(api.create(&worker(&cluster, index)).await.unwrap());
    let remove = async |index| {
        api.call("DELETE", &format!("{pods}/w{index}"), &Value::Null).await.unwrap();
    };
    let mut answers = stage
        .answers_during(futures::stream::iter(0..workers).for_each_concurrent(CLIENTS, create))
        .await;
    let left = workers - LEAVERS;
    let scale = json!([{"op": "add", "path": "/spec/workerGroupSpecs/0/replicas", "value": left}]);
    let (status, seen) =
        (format!("{path}/status"), json!({"status": {"desiredWorkerReplicas": left}}));
    let before_scaling = stage.cpu_ms("rayquota");
    api.call("PATCH", &path, &scale).await.unwrap();
    api.call("PATCH", &status, &seen).await.unwrap();
    sleep(Duration::from_secs(3)).await;

    let (before, mut returns) = (stage.cpu_ms("rayquota"), Vec::new());
    for index in (left..workers).rev() {
        let began = Instant::now();
        remove(index).await;
        // The head has a place too.
        returns.push(holding.time_of(&(index + 1).to_string()).await - began);
        sleep(BETWEEN_LEAVERS).await;
    }
    let cpu = (stage.cpu_ms("rayquota") - before) / f64::from(LEAVERS);

    let deletion = async {
        api.call("DELETE", &path, &Value::Null).await.unwrap();
        futures::stream::iter(1..left).for_each_concurrent(CLIENTS, remove).await;
    };
    answers.extend(stage.answers_during(deletion).await);
    let began = Instant::now();
    remove(0).await;
    let last = holding.time_of("0").await - began;

    println!("One cluster of {workers} workers");
    report("CPU to take in a change of replicas", before - before_scaling, "ms");
    report("CPU for each worker that leaves", cpu, "ms");
    report("that worker's quota back, median", quantile(returns, 0.5), "ms");
    report("last pod of the deleted cluster to its quota back", last.as_secs_f64() * 1000.0, "ms");
    report("a review or a probe meanwhile, p99", quantile(answers, 0.99), "ms");
    report("peak memory", stage.peak_mib("rayquota"), "MiB");
}

/// Of about the size of one that KubeRay makes.
pub fn worker(cluster: &Value, index: u32) -> Value {
    let labels =
        json!({"ray.io/cluster": "x", "ray.io/group": "workers", "ray.io/node-type": "worker"});
    let template = &cluster["spec"]["workerGroupSpecs"][0]["template"];
    let mut pod = merged(template, &json!({"metadata": {"labels": labels}}));
    let setting = |n| json!({"name": format!("SETTING_{n}"), "value": "v".repeat(100)});
    pod["spec"]["containers"][0]["env"] = (0..50).map(setting).collect();
    owned(cluster, "v1", "Pod", &format!("w{index}"), &pod)
}

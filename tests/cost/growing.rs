//! One cluster that grows a worker at a time, as under an autoscaler, so that each has a burst.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use support::api::{path_of, until};
use support::mirror::changes;
use support::shapes::{ray, with_workers};
use support::stand_in::{items, merged, name};
use tokio::time::{sleep, timeout};

use crate::large::worker;
use crate::stage::{Stage, Subject, namespace, report};

const SIZES: [u32; 3] = [50, 200, 1000];
const SAMPLE: u32 = 25;
/// Long enough that rayquota has come to rest before the next measured worker.
const BETWEEN_WORKERS: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(120);

pub async fn measure() {
    let stage = Stage::set(Subject::Unscheduled).await;
    let api = &stage.plane.api;
    let is_new = |(workload, _): &(Value, bool)| std::future::ready(workload["status"].is_null());
    let mut asked = pin!(changes(api, "Workload").filter(is_new));
    let mut pods = pin!(changes(api, "Pod"));
    let place = json!({"metadata": {"namespace": namespace(0)}});
    let mut cluster = merged(&ray("RayCluster", with_workers(0)), &place);
    cluster["spec"]["workerGroupSpecs"][0]["maxReplicas"] = 1000.into();
    api.create(&cluster).await.unwrap();
    stage.admit(&timeout(DEADLINE, asked.next()).await.unwrap().unwrap().0).await;
    let cluster = until("its start", async || {
        let cluster = api.get(&path_of(&cluster)).await?;
        if cluster["spec"]["suspend"] == false { Ok(cluster) } else { Err(String::new()) }
    })
    .await;

    let mut add_worker = async |replicas: u32| {
        let scale =
            json!([{"op": "add", "path": "/spec/workerGroupSpecs/0/replicas", "value": replicas}]);
        api.call("PATCH", &path_of(&cluster), &scale).await.unwrap();
        let pod = worker(&cluster, replicas);
        api.create(&pod).await.unwrap();
        stage.set_status(&cluster, json!({"desiredWorkerReplicas": replicas})).await;
        stage.admit(&asked.next().await.unwrap().0).await;
        while let Some((seen, _)) = pods.next().await {
            if name(&seen) == name(&pod) && items(&seen["spec"]["schedulingGates"]).is_empty() {
                break;
            }
        }
        let ready = json!([{"type": "Ready", "status": "True"}]);
        stage.set_status(&pod, json!({"phase": "Running", "conditions": ready})).await;
    };

    println!("One cluster that grows a worker at a time");
    let mut replicas = 0;
    for size in SIZES {
        let (first, before) = (replicas, stage.cpu_ms("rayquota"));
        while replicas < size - SAMPLE {
            replicas += 1;
            timeout(DEADLINE, add_worker(replicas)).await.unwrap();
        }
        sleep(BETWEEN_WORKERS).await;
        let each = (stage.cpu_ms("rayquota") - before) / f64::from(replicas - first);
        report(&format!("CPU for each worker up to {replicas}, with no pause"), each, "ms");

        let before = stage.cpu_ms("rayquota");
        while replicas < size {
            replicas += 1;
            timeout(DEADLINE, add_worker(replicas)).await.unwrap();
            sleep(BETWEEN_WORKERS).await;
        }
        let each = (stage.cpu_ms("rayquota") - before) / f64::from(SAMPLE);
        report(&format!("CPU for one more worker, at {size}"), each, "ms");
    }
    report("peak memory", stage.peak_mib("rayquota"), "MiB");
}

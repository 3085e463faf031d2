//! A full queue with a long line and an optional burst, which rayquota must keep weighing.

use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use support::api::path_of;
use support::shapes::{cluster_queue, kueue, labelled, template};
use support::stand_in::merged;
use tokio::time::sleep;

use crate::stage::{Stage, Subject, namespace, quantile, report};

const RUNNING: u32 = 2000;
const WAITING: u32 = 3000;
const REST: Duration = Duration::from_secs(20);
const CHANGES: u32 = 200;
const BETWEEN_CHANGES: Duration = Duration::from_millis(100);
const CLIENTS: usize = 4;

fn workload(name: &str, cpu: &str) -> Value {
    let set = json!({"name": "main", "count": 1, "template": template(cpu)});
    let workload = kueue("Workload", name, json!({"queueName": "queue", "podSets": [set]}));
    merged(&workload, &json!({"metadata": {"namespace": namespace(0)}}))
}

pub async fn measure() {
    let stage = Stage::set(Subject::Unscheduled).await;
    let api = &stage.plane.api;
    let mut queue = cluster_queue(&namespace(0), &[("default", &(RUNNING + 1).to_string())]);
    queue["spec"]["preemption"] = json!({"withinClusterQueue": "Never"});
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][1]["nominalQuota"] = "1Pi".into();
    api.call("PATCH", &path_of(&queue), &queue).await.unwrap();
    let run = async |workload: Value| stage.admit(&api.create(&workload).await.unwrap().body).await;
    // Each is too large for the optional burst to make room, and no two are alike.
    let waiting = |index: u32| workload(&format!("waits{index}"), &format!("{}m", 4000 + index));
    let wait = async |index: u32| {
        api.create(&waiting(index)).await.unwrap();
        let refusal = json!({"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "couldn't assign flavors", "observedGeneration": 1, "lastTransitionTime": "2000-01-01T00:00:00Z"});
        stage.set_status(&waiting(index), json!({"conditions": [refusal]})).await;
    };
    run(labelled("rayquota.dev/burst", "optional", workload("burst", "1"))).await;
    let running = (0..RUNNING).map(|index| workload(&format!("runs{index}"), "1"));
    futures::stream::iter(running).for_each_concurrent(CLIENTS, run).await;
    futures::stream::iter(0..WAITING).for_each_concurrent(CLIENTS, wait).await;
    sleep(Duration::from_secs(5)).await;

    let before = stage.cpu_ms("rayquota");
    sleep(REST).await;
    let at_rest = (stage.cpu_ms("rayquota") - before) / REST.as_secs_f64() / 10.0;
    let churn = async {
        for index in 0..CHANGES {
            api.call("DELETE", &path_of(&waiting(index)), &Value::Null).await.unwrap();
            wait(WAITING + index).await;
            sleep(BETWEEN_CHANGES).await;
        }
    };
    let answers = stage.answers_during(churn).await;
    println!(
        "One queue of {RUNNING} running and {WAITING} waiting Workloads, and an optional burst"
    );
    report("CPU at rest", at_rest, "% of a core");
    report("a review or a probe while it churns, p99", quantile(answers.clone(), 0.99), "ms");
    report("the slowest of those", quantile(answers, 1.0), "ms");
    report("peak memory", stage.peak_mib("rayquota"), "MiB");
}

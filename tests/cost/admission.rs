//! Starting clusters, and returning their quota. No operator runs, so only admission is measured.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};
use support::api::{Api, collection, path_of, until};
use support::control_plane::free_port;
use support::stand_in::{items, label, merged, name, text};
use support::{audit, mirror, shapes};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::stage::{Stage, Subject, cluster, namespace, quantile, report};

const SINGLES: u32 = 40;
const RETURNS: u32 = 200;
const CLIENTS: usize = 8;
const SETTLE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(1800);

pub struct Figures {
    pub per_second: f64,
    pub single_ms: f64,
    /// Of Kueue, or for rayquota of rayquota.
    pub cpu_ms: f64,
}

/// When each key was first seen on a watch.
pub struct Sightings(Arc<watch::Sender<HashMap<String, Instant>>>);

impl Sightings {
    pub fn of(
        api: &Api,
        kind: &'static str,
        key: impl Fn(&Value, bool) -> Option<String> + Send + 'static,
    ) -> Self {
        let seen = Arc::new(watch::Sender::new(HashMap::new()));
        let sender = Arc::clone(&seen);
        tokio::spawn(mirror::changes(api, kind).for_each(move |(object, is_deleted)| {
            if let Some(key) = key(&object, is_deleted) {
                sender.send_modify(|seen| _ = seen.entry(key).or_insert_with(Instant::now));
            }
            std::future::ready(())
        }));
        Self(seen)
    }

    pub async fn time_of(&self, key: &str) -> Instant {
        let mut seen = self.0.subscribe();
        timeout(PATIENCE, seen.wait_for(|seen| seen.contains_key(key))).await.unwrap().unwrap()[key]
    }
}

fn ready_made_workload(index: u32) -> Value {
    let spec = cluster(index)["spec"].take();
    let holders = [&spec["headGroupSpec"]].into_iter().chain(items(&spec["workerGroupSpecs"]));
    let set = |holder: &Value| json!({"name": holder["groupName"].as_str().unwrap_or("head"), "count": holder["replicas"].as_u64().unwrap_or(1), "template": holder["template"]});
    let workload = shapes::kueue(
        "Workload",
        &format!("c{index}"),
        json!({"queueName": "queue", "podSets": holders.map(set).collect::<Value>()}),
    );
    merged(&workload, &json!({"metadata": {"namespace": namespace(index)}}))
}

/// `in_full` adds the figures that take long and have nothing to be compared with.
pub async fn measure(subject: Subject, count: u32, in_full: bool) -> Figures {
    let stage = Stage::set(subject).await;
    let (api, is_floor) = (&stage.plane.api, subject == Subject::Floor);
    let started =
        Sightings::of(api, if is_floor { "Workload" } else { "RayCluster" }, |object, _| {
            (object["spec"]["suspend"] == false || object["status"]["admission"].is_object())
                .then(|| name(object).to_owned())
        });
    let submit = async |index| {
        drop(
            api.create(&if is_floor { ready_made_workload(index) } else { cluster(index) })
                .await
                .unwrap(),
        )
    };
    let process = if subject.is_rayquota() { "rayquota" } else { "kueue" };
    sleep(SETTLE).await;
    let idle = stage.peak_mib(process);

    let mut singles = Vec::new();
    for index in 0..SINGLES {
        let began = Instant::now();
        submit(index).await;
        singles.push(started.time_of(&format!("c{index}")).await - began);
        sleep(Duration::from_millis(200)).await;
    }
    let cpu = || [process, "apiserver"].map(|process| stage.cpu_ms(process));
    let (before, began, mut last) = (cpu(), Instant::now(), Instant::now());
    futures::stream::iter(SINGLES..SINGLES + count).for_each_concurrent(CLIENTS, submit).await;
    for index in SINGLES..SINGLES + count {
        last = last.max(started.time_of(&format!("c{index}")).await);
    }
    sleep(SETTLE).await;

    let (count, after) = (f64::from(count), cpu());
    let figures = Figures {
        per_second: count / (last - began).as_secs_f64(),
        single_ms: quantile(singles, 0.5),
        cpu_ms: (after[0] - before[0]) / count,
    };
    println!(
        "{subject:?}{}, {count} clusters",
        if stage.upstream.is_some() { "" } else { " with embedded admission" }
    );
    report("clusters started per second", figures.per_second, "");
    report("one cluster, create to start, median", figures.single_ms, "ms");
    report(&format!("CPU per cluster, {process}"), figures.cpu_ms, "ms");
    report("CPU per cluster, API server", (after[1] - before[1]) / count, "ms");
    report(&format!("memory of {process}, idle"), idle, "MiB");
    report(
        "more per 1,000 clusters",
        (stage.peak_mib(process) - idle) * 1000.0 / (count + f64::from(SINGLES)),
        "MiB",
    );
    if subject == Subject::Rayquota && in_full {
        report_work(&stage, count + f64::from(SINGLES)).await;
        let more = futures::stream::iter(50_000..50_200).for_each_concurrent(CLIENTS, submit);
        let answers = stage.answers_during(more).await;
        report("a review or a probe while clusters start, p99", quantile(answers, 0.99), "ms");
        let returns = returns(api, &started).await;
        report("last pod gone to quota returned, median", quantile(returns.clone(), 0.5), "ms");
        report("the same, p99", quantile(returns, 0.99), "ms");
        report(
            "kill -9 to the next leader's first write",
            takeover(&stage).await.as_secs_f64(),
            "s",
        );
    }
    figures
}

async fn report_work(stage: &Stage, clusters: f64) {
    let writes = stage.metric("writes_total", &[]).await;
    let events = stage.plane.api.list("Event", "").await.unwrap();
    let events =
        events.iter().filter(|event| event["reportingComponent"] == "rayquota.dev/controller");
    report("writes per cluster", writes / clusters, "");
    report("events per cluster", events.count() as f64 / clusters, "");
    sleep(2 * SETTLE).await;
    report("writes in 10 s at rest", stage.metric("writes_total", &[]).await - writes, "");
    let requests = stage.metric("webhook_duration_seconds_count", &[]).await;
    report(
        "time inside the webhook, mean",
        stage.metric("webhook_duration_seconds_sum", &[]).await * 1000.0 / requests,
        "ms",
    );
    report(
        "requests under 1 ms",
        stage.metric("webhook_duration_seconds_bucket", &["le=\"0.001\""]).await * 100.0 / requests,
        "%",
    );
}

/// Each cluster is deleted while its one pod runs. The clock starts as that pod's deletion is sent.
async fn returns(api: &Api, started: &Sightings) -> Vec<Duration> {
    let holding = Sightings::of(api, "Workload", |workload, is_deleted| {
        Some(format!(
            "{} {}",
            label(workload, "rayquota.dev/claim"),
            if is_deleted { 0 } else { audit::reserved(workload) }
        ))
        .filter(|_| workload["status"]["admission"].is_object())
    });
    let mut times = Vec::new();
    for index in 100_000..100_000 + RETURNS {
        let created = api.create(&cluster(index)).await.unwrap().body;
        started.time_of(name(&created)).await;
        let uid = text(&created["metadata"]["uid"]);
        let labels = json!({"ray.io/cluster": name(&created), "ray.io/node-type": "head", "rayquota.dev/claim": uid});
        let pod = merged(
            &shapes::template("1"),
            &json!({"metadata": {"name": name(&created), "labels": labels}}),
        );
        let pods = collection("Pod", &namespace(index));
        api.call("POST", &pods, &pod).await.unwrap();
        api.call("DELETE", &path_of(&created), &Value::Null).await.unwrap();
        holding.time_of(&format!("{uid} 1000")).await;
        let began = Instant::now();
        api.call("DELETE", &format!("{pods}/{}", name(&created)), &Value::Null).await.unwrap();
        times.push(holding.time_of(&format!("{uid} 0")).await - began);
    }
    times
}

/// The leader dies just after a renewal, which is the worst time. A deletion then awaits the next.
async fn takeover(stage: &Stage) -> Duration {
    let (plane, api) = (&stage.plane, &stage.plane.api);
    let kubeconfig = plane.kubeconfig_for("rayquota-system", "rayquota").await;
    stage
        .start_replica(
            "standby",
            [(); 3].map(|()| free_port()),
            &kubeconfig,
            stage.upstream.is_none(),
        )
        .await;
    let gone = Sightings::of(api, "Workload", |_, is_deleted| is_deleted.then(String::new));
    let lease = collection("Lease", "rayquota-system") + "/rayquota";
    let before = api.get(&lease).await.unwrap();
    until("a renewal", async || {
        (api.get(&lease).await? != before).then_some(()).ok_or(String::new())
    })
    .await;
    plane.processes.kill("rayquota");
    let began = Instant::now();
    api.call("DELETE", &path_of(&cluster(0)), &Value::Null).await.unwrap();
    gone.time_of("").await - began
}

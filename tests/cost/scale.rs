//! Memory and work per event with many running clusters.
//!
//! One cluster really runs. A proxy then serves rayquota copies of it, of its Workload and of its
//! four pods, which spares a small machine an API server with 60,000 objects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures::channel::mpsc::{UnboundedSender, unbounded};
use parking_lot::Mutex;
use serde_json::{Value, json};
use support::api::{Api, until};
use support::serving::{Request, Response, Server, reply, streamed};
use support::stand_in::{has_condition, merged, text};
use support::{driver, proxy};

use crate::stage::{Stage, Subject, cluster, namespace, report};

const KINDS: [(&str, &str); 3] =
    [("rayclusters", "RayCluster"), ("workloads", "Workload"), ("pods", "Pod")];
const ORIGINAL: u32 = 9_999_990;
const EVENTS: u32 = 20_000;
/// The share of objects that have changed by the time of the relist.
const ONE_CHANGED_IN: u32 = 10;

struct Copier {
    api: Api,
    /// As JSON, by plural.
    originals: BTreeMap<&'static str, Vec<String>>,
    uids: Vec<String>,
    count: u32,
    /// No two clusters have the same pod templates.
    all_differ: bool,
    relists: AtomicU32,
    watches: Mutex<BTreeMap<&'static str, UnboundedSender<String>>>,
}

impl Copier {
    fn copy(&self, original: &str, index: u32, version: u32) -> String {
        let mut copy = original.replace(&format!("c{ORIGINAL}"), &format!("c{index:07}"));
        for uid in &self.uids {
            copy = copy.replace(uid, &format!("{index:08}{}", &uid[8..]));
        }
        if self.all_differ {
            copy = copy.replace("ray:2.52.0", &format!("ray:{index}"));
        }
        copy.replace("VERSION", &version.to_string())
    }

    async fn handle(self: Arc<Self>, request: Request) -> Result<Response, String> {
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        let is_copied = |plural: &str| {
            let selector = if plural == "pods" { "ray.io/node-type" } else { "" };
            // A dry run is a POST to the same path as a list.
            request.method() == "GET"
                && request.uri().path().ends_with(&format!("/{plural}"))
                && query.get("labelSelector").map_or("", String::as_str) == selector
        };
        let Some((plural, originals)) = self.originals.iter().find(|(plural, _)| is_copied(plural))
        else {
            return proxy::forward(&self.api, request).await.map(proxy::relayed);
        };
        if proxy::is_watch(&request) {
            let (sender, events) = unbounded();
            self.watches.lock().insert(plural, sender);
            return Ok(streamed(events));
        }
        let first: u32 = query.get("continue").map_or(0, |first| first.parse().unwrap());
        let next =
            self.count.min(first + query["limit"].parse::<u32>().unwrap() / originals.len() as u32);
        let version = |index: u32| {
            if index.is_multiple_of(ONE_CHANGED_IN) {
                1 + self.relists.load(Ordering::SeqCst)
            } else {
                1
            }
        };
        let items: Vec<String> = (first..next)
            .flat_map(|index| originals.iter().map(move |original| (original, index)))
            .map(|(original, index)| self.copy(original, index, version(index)))
            .collect();
        let metadata = json!({"resourceVersion": "1", "continue": (next < self.count).then(|| next.to_string())});
        Ok(reply(200, format!("{{\"metadata\":{metadata},\"items\":[{}]}}", items.join(","))))
    }

    async fn is_watched(&self) {
        until("three watches", async || {
            (self.watches.lock().len() == KINDS.len()).then_some(()).ok_or(String::new())
        })
        .await;
    }
}

/// The real cluster's objects, once all its pods are ready.
async fn run_one(stage: &Stage) -> Vec<Vec<Value>> {
    let api = &stage.plane.api;
    driver::spawn(api, stage.upstream.is_none(), |_, _| {});
    if let Some(upstream) = &stage.upstream {
        upstream.start_operator(&stage.plane, &[]).await;
    }
    api.create(&cluster(ORIGINAL)).await.unwrap();
    until("a ready cluster", async || {
        let mut all = Vec::new();
        for (_, kind) in KINDS {
            all.push(api.list(kind, &namespace(ORIGINAL)).await?);
        }
        let is_ready = all[0][0]["status"]["state"] == "ready"
            && all[1].iter().any(|workload| has_condition(workload, "PodsReady"));
        is_ready.then_some(all).ok_or(String::new())
    })
    .await
}

pub async fn measure() {
    let stage = Stage::set(Subject::Rayquota).await;
    let objects = run_one(&stage).await;
    let as_json = |object: &Value| {
        merged(object, &json!({"metadata": {"resourceVersion": "VERSION"}})).to_string()
    };
    for (count, all_differ) in [(1000, false), (10_000, false), (10_000, true)] {
        let copier = Arc::new(Copier {
            api: stage.plane.api.clone(),
            originals: KINDS
                .iter()
                .zip(&objects)
                .map(|((plural, _), objects)| (*plural, objects.iter().map(as_json).collect()))
                .collect(),
            uids: objects
                .iter()
                .flatten()
                .map(|object| text(&object["metadata"]["uid"]).to_owned())
                .collect(),
            count,
            all_differ,
            relists: 0.into(),
            watches: Mutex::default(),
        });
        println!(
            "{count} running clusters with {} pods{}",
            4 * count,
            if all_differ { ", no two alike" } else { "" }
        );
        observe(&stage, copier).await;
    }
}

async fn observe(stage: &Stage, copier: Arc<Copier>) {
    let handler = Arc::clone(&copier);
    let server = Server::http(false, move |request| Arc::clone(&handler).handle(request)).await;
    stage.start_rayquota(&proxy::kubeconfig(&stage.plane.folder, server.port), false).await;
    copier.is_watched().await;
    report("CPU to list them and look at each", idle_cpu(stage).await / 1000.0, "s");
    let began = Instant::now();
    let reserved = stage.metric("resource_reserved", &["role=\"head\"", "resource=\"cpu\""]).await;
    report("one scrape", began.elapsed().as_secs_f64() * 1000.0, "ms");
    assert_eq!(reserved, f64::from(copier.count));

    copier.relists.fetch_add(1, Ordering::SeqCst);
    for watch in std::mem::take(&mut *copier.watches.lock()).into_values() {
        watch.unbounded_send(proxy::expired()).unwrap();
    }
    copier.is_watched().await;

    let (before, pods) = (idle_cpu(stage).await, copier.watches.lock()["pods"].clone());
    for event in 0..EVENTS {
        let pod =
            copier.copy(&copier.originals["pods"][0], event * 7919 % copier.count, 10 + event);
        pods.unbounded_send(format!("{{\"type\":\"MODIFIED\",\"object\":{pod}}}\n")).unwrap();
        if event % 10 == 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
    report("CPU per pod event", (idle_cpu(stage).await - before) / f64::from(EVENTS), "ms");
    report("peak memory, a relist included", stage.peak_mib("rayquota"), "MiB");
    assert_eq!(stage.metric("writes_total", &[]).await, 0.0);
}

/// Its CPU time, once that has stopped rising.
async fn idle_cpu(stage: &Stage) -> f64 {
    until("rayquota idle", async || {
        let before = stage.cpu_ms("rayquota");
        tokio::time::sleep(Duration::from_secs(1)).await;
        (stage.cpu_ms("rayquota") == before).then_some(before).ok_or(String::new())
    })
    .await
}

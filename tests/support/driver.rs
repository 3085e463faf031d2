//! Runs the stand-ins against a real API server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{Api, api_version, path_of};
use super::stand_in::{self, Op, Scene, kubelet, name, text};

/// Every state of every object of a kind, and whether it is that of a deleted one.
pub fn changes(api: &Api, kind: &'static str) -> impl Stream<Item = (Value, bool)> + use<> {
    let (group, version) = api_version(kind).split_once('/').unwrap_or(("", "v1"));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let objects = kube::Api::<DynamicObject>::all_with(api.client.clone(), &resource);
    watcher(objects, Config::default()).default_backoff().filter_map(move |event| {
        let change = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => Some((object, false)),
            Ok(Event::Delete(object)) => Some((object, true)),
            _ => None,
        };
        std::future::ready(change.map(|(object, is_deleted)| {
            (stand_in::merged(&json!(object), &json!({"kind": kind})), is_deleted)
        }))
    })
}

/// Plays the kubelet, and KubeRay too unless the real one runs.
pub fn spawn(api: &Api, plays_kuberay: bool) {
    let kinds: &[&str] = if plays_kuberay {
        &["RayService", "RayJob", "RayCluster", "Job", "Pod"]
    } else {
        &["Pod"]
    };
    let changed = Arc::new(Mutex::new(BTreeSet::new()));
    for &kind in kinds.iter().chain(&["Namespace"]) {
        let changed = Arc::clone(&changed);
        tokio::spawn(changes(api, kind).for_each(move |(object, _)| {
            changed.lock().insert(
                object["metadata"]["namespace"].as_str().unwrap_or(name(&object)).to_owned(),
            );
            std::future::ready(())
        }));
    }
    let api = api.clone();
    tokio::spawn(async move {
        let mut occupied = BTreeSet::new();
        for tick in 0_u64.. {
            let mut due = std::mem::take(&mut *changed.lock());
            // Deadlines pass without any event.
            due.extend(occupied.extract_if(.., |_| tick % 20 == 0));
            let passes = due.into_iter().map(async |namespace| {
                (pass(&api, &namespace, kinds).await != Ok(true)).then_some(namespace)
            });
            occupied.extend(futures::future::join_all(passes).await.into_iter().flatten());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
}

/// Returns whether the namespace is empty.
async fn pass(api: &Api, namespace: &str, kinds: &[&str]) -> Result<bool, String> {
    let mut objects = Vec::new();
    for kind in kinds {
        objects.extend(api.list(kind, namespace).await?);
    }
    if objects.is_empty() {
        return Ok(true);
    }
    let namespace = api.get(&format!("/api/v1/namespaces/{namespace}")).await?;
    let scene = Scene {
        namespace: &namespace,
        objects: objects.iter().collect(),
        now: jiff::Timestamp::now(),
    };
    let ops = |object: &Value| {
        if object["kind"] == "Pod" {
            kubelet::run(&scene, object)
        } else {
            stand_in::kuberay(&scene, object)
        }
    };
    for op in objects.iter().flat_map(ops).collect::<Vec<Op>>() {
        // Conflicts and refusals are part of an operator's life; the next pass tries again.
        perform(api, &op).await.ok();
    }
    Ok(false)
}

async fn perform(api: &Api, op: &Op) -> Result<(), String> {
    let deletion = |object: &Value, grace: Option<u32>| json!({"propagationPolicy": "Background", "gracePeriodSeconds": grace, "preconditions": {"uid": object["metadata"]["uid"]}});
    let reply = match op {
        Op::Create(object) => api.create(object).await,
        Op::Update(object) => api.call("PUT", &path_of(object), object).await,
        Op::Status(object) => api.call("PUT", &(path_of(object) + "/status"), object).await,
        Op::Delete(object) => api.call("DELETE", &path_of(object), &deletion(object, None)).await,
        Op::Remove(pod) => api.call("DELETE", &path_of(pod), &deletion(pod, Some(0))).await,
        Op::Bind(pod) => {
            let node = Some(text(&pod["spec"]["nodeSelector"]["kubernetes.io/hostname"]))
                .filter(|node| !node.is_empty());
            let binding = json!({"metadata": {"name": name(pod)}, "target": {"kind": "Node", "name": node.unwrap_or("node")}});
            api.call("POST", &(path_of(pod) + "/binding"), &binding).await
        }
    };
    reply.map(drop)
}

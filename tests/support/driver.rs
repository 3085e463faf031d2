//! Runs the stand-ins against a real API server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{Api, path_of};
use super::mirror::Mirror;
use super::stand_in::{self, Op, Scene, kubelet, name, text};

const KINDS: [&str; 6] = ["Namespace", "RayService", "RayJob", "RayCluster", "Job", "Pod"];

/// Plays the kubelet, and KubeRay too unless the real one runs. Returns what the stand-ins see, and
/// calls `observe` with each change to that.
pub fn spawn(
    api: &Api,
    plays_kuberay: bool,
    observe: impl Fn(&Value, bool) + Clone + Send + 'static,
) -> Mirror {
    let mirror = Mirror::default();
    let changed = Arc::new(Mutex::new(BTreeSet::new()));
    let reporter = Arc::clone(&changed);
    mirror.follow(api, &KINDS, move |object, is_deleted| {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(name(object));
        reporter.lock().insert(namespace.to_owned());
        observe(object, is_deleted);
    });
    let kinds = if plays_kuberay { &KINDS[1..] } else { &["Pod"] };
    let (api, seen) = (api.clone(), mirror.clone());
    tokio::spawn(async move {
        let mut occupied = BTreeSet::new();
        for tick in 0_u64.. {
            let mut due = std::mem::take(&mut *changed.lock());
            // Deadlines pass without any event.
            due.extend(occupied.extract_if(.., |_| tick % 20 == 0));
            let passes = due.into_iter().map(async |namespace| {
                pass(&api, &seen, &namespace, kinds).await.then_some(namespace)
            });
            occupied.extend(futures::future::join_all(passes).await.into_iter().flatten());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    mirror
}

/// Returns whether the namespace has any object of these kinds.
async fn pass(api: &Api, mirror: &Mirror, namespace: &str, kinds: &[&str]) -> bool {
    let objects: Vec<Value> = kinds.iter().flat_map(|kind| mirror.list(kind, namespace)).collect();
    let Some(namespace) = mirror.get("Namespace", "", namespace) else { return false };
    let scene = Scene {
        namespace: &namespace,
        objects: objects.iter().collect(),
        now: jiff::Timestamp::now(),
    };
    for object in &objects {
        let ops = if object["kind"] == "Pod" {
            kubelet::run(&scene, object)
        } else {
            stand_in::kuberay(&scene, object)
        };
        // One watch can lag behind another, and no version guards a creation or a deletion.
        let is_unguarded = |op: &Op| matches!(op, Op::Create(_) | Op::Delete(_));
        if ops.iter().any(is_unguarded) && !is_current(api, object).await {
            continue;
        }
        for op in ops {
            // Conflicts and refusals are part of an operator's life; the next pass tries again.
            perform(api, &op).await.ok();
        }
    }
    !objects.is_empty()
}

async fn is_current(api: &Api, object: &Value) -> bool {
    let stored = api.get(&path_of(object)).await.unwrap_or_default();
    stored["metadata"]["resourceVersion"] == object["metadata"]["resourceVersion"]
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
            let binding = super::shapes::binding(name(pod), node.unwrap_or("node"));
            api.call("POST", &(path_of(pod) + "/binding"), &binding).await
        }
    };
    reply.map(drop)
}

//! Every state of every pod, Workload and Ray object, to audit each instant.
//!
//! etcd numbers all writes in one sequence, so replaying by `resourceVersion` needs no tolerance.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use support::api::{Api, until};
use support::stand_in::text;

/// An object as it once was, and whether that was its deletion.
pub type State = (Value, bool);

/// By namespace.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<BTreeMap<String, Vec<State>>>>);

pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

impl History {
    pub fn record(&self, object: &Value, is_deleted: bool) {
        if ["Pod", "Workload", "RayCluster", "RayJob", "RayService"]
            .contains(&text(&object["kind"]))
        {
            let namespace = text(&object["metadata"]["namespace"]).to_owned();
            self.0.lock().entry(namespace).or_default().push((object.clone(), is_deleted));
        }
    }

    pub fn forget(&self, namespace: &str) {
        self.0.lock().remove(namespace);
    }

    /// The namespace's states of these kinds in order, as far as the watches have delivered them.
    pub fn so_far(&self, namespace: &str, kinds: &[&str]) -> Vec<State> {
        let is_wanted = |(object, _): &&State| kinds.contains(&text(&object["kind"]));
        let all = self.0.lock();
        let of_namespace = all.get(namespace).into_iter().flatten();
        let mut states: Vec<State> = of_namespace.filter(is_wanted).cloned().collect();
        states.sort_by_key(|(object, _)| version(object));
        states
    }

    /// Those of its pods and Workloads, once the watches have delivered all up to now.
    pub async fn states(&self, api: &Api, namespace: &str) -> Vec<State> {
        until("the history catch up", async || {
            let now = [api.list("Pod", namespace).await?, api.list("Workload", namespace).await?]
                .concat();
            let states = self.so_far(namespace, &["Pod", "Workload"]);
            let mut latest: BTreeMap<&str, Option<u64>> = states
                .iter()
                .map(|(o, is_deleted)| (uid(o), (!is_deleted).then(|| version(o))))
                .collect();
            latest.retain(|_, version| version.is_some());
            let is_complete =
                latest == now.iter().map(|object| (uid(object), Some(version(object)))).collect();
            is_complete.then_some(states).ok_or("it lag".to_owned())
        })
        .await
    }
}

//! Every state of every pod and Workload, to check that pods were covered at each instant.
//!
//! etcd numbers all writes in one sequence, so replaying by `resourceVersion` needs no tolerance.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;

use crate::api::{Api, until};
use crate::stand_in::{name, text};
use crate::{audit, driver};

/// An object as it once was, and whether that was its deletion.
pub type State = (Value, bool);

/// By namespace.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<BTreeMap<String, Vec<State>>>>);

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

impl History {
    pub fn record(api: &Api) -> Self {
        let history = Self::default();
        for kind in ["Pod", "Workload"] {
            let history = history.clone();
            tokio::spawn(driver::changes(api, kind).for_each(move |change| {
                history
                    .0
                    .lock()
                    .entry(text(&change.0["metadata"]["namespace"]).to_owned())
                    .or_default()
                    .push(change);
                std::future::ready(())
            }));
        }
        history
    }

    /// The namespace's states in order, once the watches have delivered all up to now.
    pub async fn states(&self, api: &Api, namespace: &str) -> Vec<State> {
        until("the history catch up", async || {
            let now = [api.list("Pod", namespace).await?, api.list("Workload", namespace).await?]
                .concat();
            let mut states = self.0.lock().get(namespace).cloned().unwrap_or_default();
            states.sort_by_key(|(object, _)| version(object));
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

pub fn assert_covered(states: &[State], is_excused: impl Fn(&Value) -> bool) {
    let mut balance: BTreeMap<&str, i64> = BTreeMap::new();
    for (object, is_deleted) in states {
        let amount = match text(&object["kind"]) {
            _ if *is_deleted => 0,
            "Pod" if is_excused(object) => 0,
            "Pod" => -audit::used(object),
            _ => audit::reserved(object),
        };
        balance.insert(uid(object), amount);
        let spare: i64 = balance.values().sum();
        assert!(
            spare >= 0,
            "{}m ran uncovered after {} {} changed, at version {}",
            -spare,
            object["kind"],
            name(object),
            version(object)
        );
    }
}

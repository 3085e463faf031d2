//! The objects of an API server as its watches have delivered them.
//!
//! Tests and stand-ins look many times a second. Lists at that rate would keep the API server busy.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{Api, api_version};
use super::stand_in::{name, text};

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
            let mut object = json!(object);
            object["kind"] = kind.into();
            object["apiVersion"] = api_version(kind).into();
            (object, is_deleted)
        }))
    })
}

/// By kind and namespace, and then by name.
type Objects = BTreeMap<(String, String), BTreeMap<String, Value>>;

#[derive(Clone, Default)]
pub struct Mirror(Arc<Mutex<Objects>>);

impl Mirror {
    /// Follows these kinds from now on. `changed` is called once the mirror shows each change.
    pub fn follow(
        &self,
        api: &Api,
        kinds: &[&'static str],
        changed: impl Fn(&Value, bool) + Clone + Send + 'static,
    ) {
        for kind in kinds {
            let (mirror, changed) = (self.clone(), changed.clone());
            tokio::spawn(changes(api, kind).for_each(move |(object, is_deleted)| {
                mirror.apply(&object, is_deleted);
                changed(&object, is_deleted);
                std::future::ready(())
            }));
        }
    }

    fn apply(&self, object: &Value, is_deleted: bool) {
        let kind = text(&object["kind"]).to_owned();
        let namespace = text(&object["metadata"]["namespace"]).to_owned();
        let mut all = self.0.lock();
        let by_name = all.entry((kind, namespace)).or_default();
        if is_deleted {
            by_name.remove(name(object));
        } else {
            by_name.insert(name(object).to_owned(), object.clone());
        }
    }

    /// In the order of their names, as the API server lists them.
    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        match self.0.lock().get(&(kind.to_owned(), namespace.to_owned())) {
            Some(by_name) => by_name.values().cloned().collect(),
            None => Vec::new(),
        }
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        self.0.lock().get(&(kind.to_owned(), namespace.to_owned()))?.get(name).cloned()
    }
}

//! Keeping the cache in step with the API server.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::pin::pin;

use futures::{Stream, StreamExt};
use itertools::chain;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use parking_lot::RwLock;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::{ApiClient, PAGE, WATCH_SECONDS};
use crate::model::api::{Kind, Object, Target, keys};
use crate::model::cache::Cache;
use crate::model::claim::ClaimId;

/// One watch. Pods take two, because no label is common to cluster and submitter pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub kind: Kind,
    pub selector: &'static str,
}

pub const CLUSTER_PODS: Source = Source { kind: Kind::Pod, selector: "ray.io/node-type" };
pub const SUBMITTER_PODS: Source =
    Source { kind: Kind::Pod, selector: "ray.io/originated-from-crd=RayJob,!ray.io/node-type" };

impl Source {
    /// Embedded admission knows no cohorts, and runs without their CRD.
    pub fn all(with_cohorts: bool) -> Vec<Self> {
        use Kind::*;
        let queues = [LocalQueue, ClusterQueue].into_iter().chain(with_cohorts.then_some(Cohort));
        let kueue = [Workload, ResourceFlavor, WorkloadPriorityClass, AdmissionCheck];
        let kinds = chain!(Kind::RAY, kueue, queues, [PriorityClass, Namespace, LimitRange]);
        let whole = kinds.map(|kind| Self { kind, selector: "" });
        whole.chain([CLUSTER_PODS, SUBMITTER_PODS]).collect()
    }

    fn delivers(self, object: &Object) -> bool {
        let is_cluster_pod = object.meta().label(keys::RAY_NODE_TYPE).is_some();
        object.kind() == self.kind
            && (self.kind != Kind::Pod || is_cluster_pod == (self == CLUSTER_PODS))
    }
}

/// Runs for ever. Signals `filled` after the first full list, and calls `changed` on every change.
pub async fn follow(
    api: &ApiClient,
    cache: &RwLock<Cache>,
    source: Source,
    namespace: Option<&str>,
    filled: oneshot::Sender<()>,
    changed: impl Fn(BTreeSet<ClaimId>),
) {
    let config = watcher::Config::default().labels(source.selector).page_size(PAGE);
    let mut events = pin!(changes(api, source.kind, namespace, config));
    let (mut filled, mut listing) = (Some(filled), Listing::default());
    while let Some(event) = events.next().await {
        let decode = |raw: Undecoded| raw.decode(source.kind);
        match event {
            Err(error) => tracing::warn!(%error, "cannot watch {}", source.kind.plural()),
            Ok(Event::Init) => listing = Listing::default(),
            Ok(Event::InitApply(raw)) => {
                let uid = raw.metadata.uid.clone().unwrap_or_default();
                let version = raw.metadata.resource_version.as_ref();
                let is_same = |cached: &Object| Some(&cached.meta().resource_version) == version;
                // A ClusterQueue is a setting too, and `replace` must be given every one of those.
                if source.kind == Kind::ClusterQueue || !cache.read().get(&uid).is_some_and(is_same)
                {
                    listing.changed.extend(decode(raw));
                }
                listing.uids.insert(uid);
            }
            Ok(Event::InitDone) => {
                // All at once: a list in part could show a replaced slice without its successor.
                changed(replace(&mut cache.write(), source, std::mem::take(&mut listing)));
                filled.take().map(|filled| filled.send(()));
            }
            Ok(Event::Apply(raw)) => {
                let apply = |object| cache.write().apply(object, Timestamp::now());
                changed(decode(raw).map(apply).unwrap_or_default());
            }
            Ok(Event::Delete(raw)) => {
                let uid = raw.metadata.uid.clone().unwrap_or_default();
                let (object, mut cache) = (decode(raw), cache.write());
                changed(match object {
                    Some(object) => cache.remove(&object),
                    None => cache.forget(&uid),
                });
            }
        }
    }
}

/// Lists, watches, and lists again when the watch has expired. Errors are retried after a pause.
pub fn changes(
    api: &ApiClient,
    kind: Kind,
    namespace: Option<&str>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<Undecoded>>> + use<> {
    let api = api.undecoded(kind, namespace.unwrap_or_default()).api;
    watcher::watcher(api, config.timeout(WATCH_SECONDS)).default_backoff()
}

/// A list in progress. It holds only what differs from the cache, so a relist costs little memory.
#[derive(Default)]
struct Listing {
    uids: HashSet<String>,
    changed: Vec<Object>,
}

fn replace(cache: &mut Cache, source: Source, listing: Listing) -> BTreeSet<ClaimId> {
    let Listing { uids, changed: listed } = listing;
    let is_gone = |object: &&Object| source.delivers(object) && !uids.contains(&object.meta().uid);
    let gone: Vec<String> =
        cache.objects().filter(is_gone).map(|object| object.meta().uid.clone()).collect();
    // Settings are cached without a version, so every one of them is among `listed`.
    let names: BTreeSet<_> = listed.iter().map(Object::target).collect();
    let is_unset = |target: &&Target| target.kind == source.kind && !names.contains(target);
    let unset: Vec<_> = cache.catalog.targets().filter(is_unset).cloned().collect();

    let mut touched: BTreeSet<ClaimId> = gone.iter().flat_map(|uid| cache.forget(uid)).collect();
    touched.extend(unset.into_iter().flat_map(|target| cache.set(target, None)));
    touched.extend(listed.into_iter().flat_map(|object| cache.apply(object, Timestamp::now())));
    touched
}

/// An object as it came. Were the watcher to decode it, one bad object would stall all the others.
#[derive(Clone, Debug)]
pub struct Undecoded {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl Undecoded {
    pub fn json(&self) -> &str {
        self.json.get()
    }

    pub fn decode(self, kind: Kind) -> Option<Object> {
        let skip = |error| tracing::warn!(uid = self.metadata.uid, %error, "skipping an unreadable {}", kind.name());
        Object::decode(kind, self.json.get()).map_err(skip).ok()
    }
}

impl<'de> Deserialize<'de> for Undecoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            uid: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Identity { uid, resource_version } =
            serde_json::from_str::<Head>(json.get()).map_err(de::Error::custom)?.metadata;
        Ok(Self { metadata: ObjectMeta { uid, resource_version, ..ObjectMeta::default() }, json })
    }
}

impl kube::Resource for Undecoded {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group().into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.version().into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

//! Keeping the cache in step with the API server.

use std::collections::{BTreeSet, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use itertools::chain;
use jiff::Timestamp;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use parking_lot::RwLock;
use tokio::sync::oneshot;

use super::typed::PAGE;
use super::undecoded::Undecoded;
use super::{ApiClient, WATCH_SECONDS, WatchHealth};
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
        let mut queues = vec![LocalQueue, ClusterQueue];
        if with_cohorts {
            queues.push(Cohort);
        }
        let kueue = [Workload, ResourceFlavor, WorkloadPriorityClass, AdmissionCheck];
        let kinds = chain!(Kind::RAY, kueue, queues, [PriorityClass, Namespace, LimitRange]);
        let whole = kinds.map(|kind| Self { kind, selector: "" });
        whole.chain([CLUSTER_PODS, SUBMITTER_PODS]).collect()
    }

    pub fn name(self) -> &'static str {
        if self == SUBMITTER_PODS { "submitter-pods" } else { self.kind.plural() }
    }

    fn config(self) -> watcher::Config {
        watcher::Config::default().labels(self.selector).page_size(PAGE)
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
    let events = changes(api, source.kind, namespace, source.config());
    store(events, cache, source, filled, changed).await;
}

/// As [`follow`] in all namespaces, and keeps `health` up to date.
pub async fn follow_with_health(
    api: &ApiClient,
    cache: &RwLock<Cache>,
    source: Source,
    health: &Arc<WatchHealth>,
    filled: oneshot::Sender<()>,
    changed: impl Fn(BTreeSet<ClaimId>),
) {
    let events = changes(&health.observe(api), source.kind, None, source.config());
    store(events.inspect(|event| health.saw(event)), cache, source, filled, changed).await;
}

async fn store(
    events: impl Stream<Item = watcher::Result<Event<Undecoded>>>,
    cache: &RwLock<Cache>,
    source: Source,
    filled: oneshot::Sender<()>,
    changed: impl Fn(BTreeSet<ClaimId>),
) {
    let mut events = pin!(events);
    let mut filled = Some(filled);
    let mut listing = Listing::default();
    while let Some(event) = events.next().await {
        let decode = |raw: Undecoded| or_skip(|| raw.decode(source.kind));
        match event {
            Err(error) => tracing::warn!(%error, "cannot watch {}", source.name()),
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
                // Part of a list could show a replaced slice without its successor.
                changed(replace(&mut cache.write(), source, std::mem::take(&mut listing)));
                if let Some(filled) = filled.take() {
                    filled.send(()).ok();
                }
            }
            Ok(Event::Apply(raw)) => {
                let apply = |object| or_skip(|| cache.write().apply(object, Timestamp::now()));
                changed(decode(raw).map(apply).unwrap_or_default());
            }
            Ok(Event::Delete(raw)) => {
                let uid = raw.metadata.uid.clone().unwrap_or_default();
                let object = decode(raw);
                changed(or_skip(|| match object {
                    Some(object) => cache.write().remove(&object),
                    None => cache.write().forget(&uid),
                }));
            }
        }
    }
}

/// Every replica reads every object, so one object that causes a panic would end them all.
fn or_skip<T: Default>(take_in: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(take_in)).unwrap_or_default()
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

    let mut touched: BTreeSet<ClaimId> =
        gone.iter().flat_map(|uid| or_skip(|| cache.forget(uid))).collect();
    touched.extend(unset.into_iter().flat_map(|target| cache.set(target, None)));
    for object in listed {
        touched.extend(or_skip(|| cache.apply(object, Timestamp::now())));
    }
    touched
}

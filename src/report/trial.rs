//! Where our own queue label works beside Kueue, and the objects that both or neither look after.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::compatibility::KueueConfig;
use super::naming::{qualified, some_of};
use crate::model::api::{Kind, Object, Ray, keys};
use crate::model::cache::Cache;
use crate::model::catalog::Catalog;
use crate::model::claim::DEFAULT_QUEUE;

/// The namespaces that have a LocalQueue, by whether an object there can take our label.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TrialNamespaces {
    /// Each with the LocalQueues that the label may name.
    pub works: BTreeMap<String, Vec<String>>,
    pub blocked: BTreeMap<Obstacle, BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum Obstacle {
    #[strum(to_string = "the LocalQueue `default` makes Kueue take every object")]
    DefaultQueue,
    #[strum(to_string = "manageJobsWithoutQueueName makes Kueue take every object")]
    ManagesAllJobs,
    #[strum(to_string = "every queue has a MultiKueue check")]
    OnlyMultiKueue,
}

impl TrialNamespaces {
    /// `None` if the caller may not read all that decides it. `home` is rayquota's own namespace.
    pub fn new(catalog: &Catalog, kueue: &KueueConfig, home: &str) -> Option<Self> {
        let needed = [Kind::Namespace, Kind::LocalQueue, Kind::ClusterQueue, Kind::AdmissionCheck];
        if needed.iter().any(|kind| catalog.unread.contains(kind)) {
            return None;
        }
        let mut usable: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (target, local) in catalog.local_queues() {
            let names = usable.entry(&target.namespace).or_default();
            let queue = catalog.cluster_queue_spec(&local.cluster_queue);
            if !queue.is_some_and(|queue| catalog.has_check_by(keys::MULTIKUEUE, queue)) {
                names.push(target.name.clone());
            }
        }
        // The webhook does not see these two.
        usable.retain(|namespace, _| ![home, "kube-system"].contains(namespace));
        let mut all = Self::default();
        for (namespace, queues) in usable {
            let obstacle = if queues.is_empty() {
                Some(Obstacle::OnlyMultiKueue)
            } else {
                why_kueue_takes_all(namespace, catalog, kueue)
            };
            if let Some(obstacle) = obstacle {
                all.blocked.entry(obstacle).or_default().insert(namespace.to_owned());
            } else {
                all.works.insert(namespace.to_owned(), queues);
            }
        }
        Some(all)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.works.retain(|name, _| is_kept(name));
        self.blocked.retain(|_, names| {
            names.retain(|name| is_kept(name));
            !names.is_empty()
        });
    }
}

/// Why Kueue would take an object of this namespace that lacks Kueue's label.
fn why_kueue_takes_all(
    namespace: &str,
    catalog: &Catalog,
    kueue: &KueueConfig,
) -> Option<Obstacle> {
    if !kueue.selects(namespace, catalog) {
        None
    } else if kueue.shared.manage_jobs_without_queue_name {
        Some(Obstacle::ManagesAllJobs)
    } else if catalog.local_queue(namespace, DEFAULT_QUEUE).is_some() {
        Some(Obstacle::DefaultQueue)
    } else {
        None
    }
}

/// How to make Kueue keep out of a namespace.
pub fn leave_to_us(namespace: &str) -> String {
    let key = keys::OWN_QUEUE;
    format!(
        "label {namespace} {key}=QUEUE, add {{key: {key}, operator: DoesNotExist}} to Kueue's managedJobsNamespaceSelector, and restart Kueue"
    )
}

fn made_by_users(cache: &Cache) -> impl Iterator<Item = &Ray> {
    cache.objects().filter_map(Object::as_ray).filter(|ray| !ray.is_child())
}

fn namespaces_with_our_label(catalog: &Catalog) -> impl Iterator<Item = &str> {
    catalog.namespaces().filter(|name| catalog.namespace_queue(name).is_some())
}

/// Where both rayquota and Kueue would charge for the same pods. Each fault comes with its fix.
pub fn overlaps(cache: &Cache, kueue: &KueueConfig) -> Vec<String> {
    let mut ours: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    // Once the built-in integration is off, the webhook gives such objects Kueue's label too.
    if !kueue.built_in.is_empty() {
        ours.extend(namespaces_with_our_label(&cache.catalog).map(|name| (name, Vec::new())));
    }
    for ray in made_by_users(cache).filter(|ray| ray.has_only_our_label() && !ray.has_ended()) {
        ours.entry(&ray.meta.namespace).or_default().push(ray.to_string());
    }
    let mut faults = Vec::new();
    for (namespace, mut objects) in ours {
        let Some(obstacle) = why_kueue_takes_all(namespace, &cache.catalog, kueue) else {
            continue;
        };
        objects.sort();
        let harm = match objects.as_slice() {
            [] => "rayquota refuses new Ray objects".to_owned(),
            _ => format!("it would charge the new pods of {} again", some_of(&objects, 3)),
        };
        let undo =
            if obstacle == Obstacle::DefaultQueue { "delete that LocalQueue, or " } else { "" };
        let remedy = leave_to_us("the Namespace");
        faults.push(format!("in namespace {namespace}, {obstacle}, so {harm}; {undo}{remedy}"));
    }
    let contested = contested(cache, kueue);
    if !contested.is_empty() {
        faults.push(format!(
            "the built-in integration is on, and rayquota still has Workloads for {}; run `rayquota detach`",
            some_of(&contested, 3)
        ));
    }
    faults
}

/// The objects that are the built-in integration's, and have Workloads of ours.
fn contested(cache: &Cache, kueue: &KueueConfig) -> Vec<String> {
    let mut names = BTreeSet::new();
    for id in cache.claims() {
        let claim = cache.claim(&id);
        let Some(owner) = claim.owner() else { continue };
        let mut unfinished = claim.workloads.iter().filter(|workload| !workload.is_finished());
        if kueue.built_in.contains(&owner.kind())
            && kueue.selects(&id.namespace, &cache.catalog)
            && !owner.has_only_our_label()
            && unfinished.any(|workload| workload.meta.label(keys::CLAIM).is_some())
        {
            names.insert(qualified(&owner.target()));
        }
    }
    names.into_iter().collect()
}

/// What still counts on a rayquota that is gone.
#[derive(Default, Serialize)]
pub struct Stranded {
    pub objects: Vec<String>,
    pub workloads: Vec<String>,
    pub namespaces: Vec<String>,
}

impl Stranded {
    pub fn find(cache: &Cache) -> Self {
        let objects = made_by_users(cache).filter(|ray| {
            ray.own_queue().is_some() || ray.meta.has_finalizer(keys::CLEANUP_FINALIZER)
        });
        let workloads = cache.workloads().filter(|workload| {
            let meta = &workload.meta;
            meta.label(keys::CLAIM).is_some() || meta.has_finalizer(keys::PODS_FINALIZER)
        });
        let mut stranded = Self {
            objects: objects.map(|ray| qualified(&ray.target())).collect(),
            workloads: workloads.map(|workload| qualified(&workload.target())).collect(),
            namespaces: namespaces_with_our_label(&cache.catalog).map(str::to_owned).collect(),
        };
        stranded.objects.sort();
        stranded.workloads.sort();
        stranded
    }

    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let lists = [&self.objects, &self.workloads].into_iter().filter(|list| !list.is_empty());
        let names: Vec<String> = lists.map(|list| some_of(list, 2)).collect();
        if !names.is_empty() {
            faults.push(format!(
                "rayquota is gone, and has left {}; run `rayquota detach --uninstall`, or install it again",
                names.join(", with ")
            ));
        }
        if !self.namespaces.is_empty() {
            faults.push(format!(
                "nothing heeds the label {} on namespace {}; remove it, so that Kueue manages all there again",
                keys::OWN_QUEUE,
                some_of(&self.namespaces, 3)
            ));
        }
        faults
    }
}

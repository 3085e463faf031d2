//! Reading what concerns one Ray object and its queue.

use std::collections::BTreeSet;

use futures::future::join_all;
use itertools::Itertools;

use super::Reader;
use crate::client::watch::{SUBMITTER_PODS, Source};
use crate::decide::quota::{Forest, Tree};
use crate::model::api::names::is_label_value;
use crate::model::api::{ClusterQueue, Kind, Read, Target, keys};
use crate::model::cache::Cache;
use crate::model::claim::usage::cluster_queue;
use crate::model::claim::{Claim, Context};

/// For more namespaces than this, one list of all is cheaper than a list of each.
const MOST_NAMESPACES: usize = 20;

impl Reader {
    pub(super) async fn read_around(
        &mut self,
        target: &Target,
        with_whole_queue: bool,
    ) -> anyhow::Result<()> {
        for source in Source::all(true) {
            let is_shared = source.kind == Kind::LocalQueue || !source.kind.is_namespaced();
            if is_shared && source.kind != Kind::Namespace {
                self.read_everywhere(source).await?;
            }
        }
        let namespace = target.namespace.as_str();
        self.read_one(Target::new(Kind::Namespace, "", namespace)).await?;
        self.read(Kind::LimitRange, namespace, "").await?;
        self.read_with_owner_or_clusters(target).await?;
        self.read(Kind::Workload, namespace, "").await?;
        for selector in pod_selectors(&self.cache, target) {
            self.read(Kind::Pod, namespace, &selector).await?;
        }

        let own = own_queues(&self.cache, target);
        self.read_cohort_workloads(&own).await?;
        if with_whole_queue {
            let namespaces = namespaces_of(&self.cache, &own);
            for Source { kind, selector, .. } in Source::all(true) {
                if kind.is_ray() || matches!(kind, Kind::Pod | Kind::LimitRange) {
                    self.read_in(&namespaces, kind, selector).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn read_one(&mut self, target: Target) -> anyhow::Result<bool> {
        let found = self.api.read(&Read::One(target.clone())).await;
        self.keep(target.kind, &target.namespace, found)
    }

    async fn read_in(
        &mut self,
        namespaces: &BTreeSet<String>,
        kind: Kind,
        selector: &str,
    ) -> anyhow::Result<()> {
        if namespaces.len() > MOST_NAMESPACES && self.read(kind, "", selector).await? {
            return Ok(());
        }
        for some in &namespaces.iter().chunks(MOST_NAMESPACES) {
            let lists = some.map(async |name| (name, self.api.list(kind, name, selector).await));
            for (namespace, found) in join_all(lists).await {
                self.keep(kind, namespace, found)?;
            }
        }
        Ok(())
    }

    /// Reads the object, and either its RayClusters or the RayJob or RayService that owns it.
    async fn read_with_owner_or_clusters(&mut self, target: &Target) -> anyhow::Result<()> {
        self.read_one(target.clone()).await?;
        let parent = self.cache.named(target.clone()).and_then(|ray| ray.meta().ray_controller());
        if let Some(parent) =
            parent.map(|(kind, by)| Target::new(kind, &target.namespace, &by.name))
        {
            self.read_one(parent).await?;
        } else if target.kind != Kind::RayCluster && is_label_value(&target.name) {
            let made_by_it = format!("{}={}", keys::RAY_ORIGIN_NAME, target.name);
            self.read(Kind::RayCluster, &target.namespace, &made_by_it).await?;
        }
        Ok(())
    }

    /// Reads the Workloads of these ClusterQueues, and of all the queues that they may borrow from.
    async fn read_cohort_workloads(&mut self, own: &BTreeSet<String>) -> anyhow::Result<()> {
        let forest = Forest::new(&self.cache);
        let related = own.iter().filter_map(|name| forest.tree(name)).flat_map(Tree::queues);
        let queues: BTreeSet<String> =
            related.map(|queue| &queue.meta.name).chain(own).cloned().collect();
        let mut namespaces = namespaces_of(&self.cache, &queues);
        namespaces.remove(&self.home);
        self.read_in(&namespaces, Kind::Workload, "").await?;

        // That misses a Workload whose LocalQueue is deleted or hidden from the caller.
        let holders = self.cache.workloads().filter(|workload| workload.uses_quota());
        let seen = holders.filter(|w| w.cluster_queue().is_some_and(|name| queues.contains(name)));
        let count = |queue: &ClusterQueue| queue.status["reservingWorkloads"].as_u64();
        let reported: u64 =
            queues.iter().filter_map(|name| count(self.cache.cluster_queue(name)?)).sum();
        if reported > seen.count() as u64 || self.unread.contains(&Kind::LocalQueue) {
            self.read(Kind::Workload, "", "").await?;
        }
        Ok(())
    }
}

/// The claims of `target`. No unrelated Ray object has been read, so any claim with a Ray object
/// counts. So does a claim whose Workloads name `target`, which may be gone.
fn own_claims<'a>(cache: &'a Cache, target: &Target) -> Vec<Claim<'a>> {
    let name = Some(target.to_string());
    let is_own = |claim: &Claim| {
        cache.ray(&claim.id.uid).is_some()
            || !claim.clusters.is_empty()
            || claim.workloads.iter().any(|workload| workload.owner_name() == name)
    };
    cache.claims_in(&target.namespace).iter().map(|id| cache.claim(id)).filter(is_own).collect()
}

/// Label selectors that together select each of the object's pods once, with or without our label.
fn pod_selectors(cache: &Cache, target: &Target) -> Vec<String> {
    let mut selectors = Vec::new();
    let uids = label_values(own_claims(cache, target).iter().map(|claim| claim.id.uid.as_str()));
    let mut not_labelled = String::new();
    if !uids.is_empty() {
        selectors.push(format!("{} in ({uids})", keys::CLAIM));
        not_labelled = format!(",{} notin ({uids})", keys::CLAIM);
    }
    let clusters = known_names(cache, target, Kind::RayCluster);
    if !clusters.is_empty() {
        selectors.push(format!(
            "{} in ({clusters}),{}{not_labelled}",
            keys::RAY_CLUSTER,
            keys::RAY_NODE_TYPE
        ));
    }
    let jobs = known_names(cache, target, Kind::RayJob);
    if !jobs.is_empty() {
        selectors.push(format!(
            "{} in ({jobs}),{}{not_labelled}",
            keys::RAY_ORIGIN_NAME,
            SUBMITTER_PODS.selector
        ));
    }
    selectors
}

/// The names of the objects of `kind` that have been read or asked for, as a selector lists them.
fn known_names(cache: &Cache, target: &Target, kind: Kind) -> String {
    let known = cache.objects().filter(|object| object.kind() == kind);
    let mut names = known.map(|object| object.meta().name.as_str()).collect_vec();
    if target.kind == kind {
        names.push(&target.name);
    }
    label_values(names.into_iter())
}

/// Joins the values with commas. One that no label can have would make the selector invalid.
fn label_values<'a>(values: impl Iterator<Item = &'a str>) -> String {
    values.filter(|value| is_label_value(value)).join(",")
}

fn own_queues(cache: &Cache, target: &Target) -> BTreeSet<String> {
    let context =
        Context { config: &Default::default(), catalog: &cache.catalog, now: Default::default() };
    let queues = |claim: &Claim| {
        let reserved = claim.workloads.iter().filter_map(|workload| workload.cluster_queue());
        reserved.map(str::to_owned).chain([cluster_queue(claim, &context)]).collect_vec()
    };
    own_claims(cache, target).iter().flat_map(queues).collect()
}

fn namespaces_of(cache: &Cache, queues: &BTreeSet<String>) -> BTreeSet<String> {
    let leading_there =
        cache.catalog.local_queues().filter(|(_, local)| queues.contains(&local.cluster_queue));
    leading_there.map(|(target, _)| target.namespace.clone()).collect()
}

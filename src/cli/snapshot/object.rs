//! Reading what concerns one Ray object and its queue.

use std::collections::BTreeSet;

use futures::future::join_all;
use itertools::Itertools;

use super::Reader;
use crate::client::watch::{SUBMITTER_PODS, Source};
use crate::decide::quota::{Forest, Tree};
use crate::model::api::names::is_label_value;
use crate::model::api::{ClusterQueue, Kind, Object, Read, Target, keys};
use crate::model::cache::Cache;
use crate::model::claim::usage::cluster_queue;
use crate::model::claim::{Claim, Context};

/// For more namespaces than this, one list of all is cheaper than a list of each.
const MOST_NAMESPACES: usize = 20;

impl Reader {
    pub(super) async fn read_around(
        &mut self,
        target: &Target,
        with_neighbours: bool,
    ) -> anyhow::Result<()> {
        let is_shared = |kind: Kind| kind == Kind::LocalQueue || !kind.is_namespaced();
        for source in Source::all(true)
            .into_iter()
            .filter(|one| is_shared(one.kind) && one.kind != Kind::Namespace)
        {
            self.read_everywhere(source).await?;
        }
        let namespace = target.namespace.as_str();
        self.read_one(Target::new(Kind::Namespace, "", namespace)).await?;
        self.read(Kind::LimitRange, namespace, "").await?;
        self.read_family(target).await?;
        self.read(Kind::Workload, namespace, "").await?;
        for selector in pod_selectors(&self.cache, target) {
            self.read(Kind::Pod, namespace, &selector).await?;
        }

        let own = own_queues(&self.cache, target);
        self.read_competitors(&own).await?;
        if with_neighbours {
            let namespaces = namespaces_of(&self.cache, &own);
            let makes_pods =
                |kind: Kind| kind.is_ray() || matches!(kind, Kind::Pod | Kind::LimitRange);
            for source in Source::all(true).into_iter().filter(|source| makes_pods(source.kind)) {
                self.read_in(&namespaces, source.kind, source.selector).await?;
            }
        }
        Ok(())
    }

    async fn read_one(&mut self, target: Target) -> anyhow::Result<bool> {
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

    /// The object, and the clusters that it has made or the object that has made it.
    async fn read_family(&mut self, target: &Target) -> anyhow::Result<()> {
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

    /// The Workloads of these ClusterQueues, and of all that they may borrow from.
    async fn read_competitors(&mut self, own: &BTreeSet<String>) -> anyhow::Result<()> {
        let forest = Forest::new(&self.cache);
        let related = own.iter().filter_map(|name| forest.tree(name)).flat_map(Tree::queues);
        let queues: BTreeSet<String> =
            related.map(|queue| &queue.meta.name).chain(own).cloned().collect();
        let mut namespaces = namespaces_of(&self.cache, &queues);
        namespaces.remove(&self.home);
        self.read_in(&namespaces, Kind::Workload, "").await?;

        // No LocalQueue leads to them if theirs is deleted, or is one that the caller may not see.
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

/// Only the object's family has been read, so any claim with a Ray object is its own. So is one
/// whose Workloads name it, though it may be gone.
fn own_claims<'a>(cache: &'a Cache, target: &Target) -> Vec<Claim<'a>> {
    let name = Some(target.to_string());
    let is_own = |claim: &Claim| {
        cache.ray(&claim.id.uid).is_some()
            || !claim.clusters.is_empty()
            || claim.workloads.iter().any(|workload| workload.owner_name() == name)
    };
    cache.claims_in(&target.namespace).iter().map(|id| cache.claim(id)).filter(is_own).collect()
}

/// Together they select each of its pods once, whether or not we have labelled it.
fn pod_selectors(cache: &Cache, target: &Target) -> Vec<String> {
    let list = |values: Vec<&str>| values.into_iter().filter(|one| is_label_value(one)).join(",");
    let claims = own_claims(cache, target);
    let uids = list(claims.iter().map(|claim| claim.id.uid.as_str()).collect());
    let names = |kind: Kind| {
        let known = cache.objects().filter(|object| object.kind() == kind).map(Object::meta);
        let asked = (target.kind == kind).then_some(target.name.as_str());
        list(known.map(|meta| meta.name.as_str()).chain(asked).collect())
    };
    let not_labelled =
        if uids.is_empty() { String::new() } else { format!(",{} notin ({uids})", keys::CLAIM) };
    let selectors = [
        (keys::CLAIM, uids, String::new()),
        (
            keys::RAY_CLUSTER,
            names(Kind::RayCluster),
            format!(",{}{not_labelled}", keys::RAY_NODE_TYPE),
        ),
        (
            keys::RAY_ORIGIN_NAME,
            names(Kind::RayJob),
            format!(",{}{not_labelled}", SUBMITTER_PODS.selector),
        ),
    ];
    let useful = selectors.into_iter().filter(|(_, values, _)| !values.is_empty());
    useful.map(|(key, values, more)| format!("{key} in ({values}){more}")).collect()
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

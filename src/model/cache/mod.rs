//! Everything observed, indexed so that one claim is found without looking at the others.

mod expectations;
mod fresh;
mod links;
mod lookup;
mod summary;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

pub use expectations::{Expectations, Trust};
pub use summary::Summary;

use crate::model::api::{
    ClusterQueue, Kind, Meta, Object, Pod, Ray, Setting, Target, Workload, keys,
};
use crate::model::catalog::Catalog;
use crate::model::claim::ClaimId;
use crate::model::config::BuiltIn;
use links::{Link, links, maker_of};

const MOMENT: SignedDuration = SignedDuration::from_secs(1);
/// More quick changes than it takes to create a Workload and refuse it, or to requeue one.
const RESTLESS: u8 = 6;

#[derive(Clone, Debug, Default)]
pub struct Cache {
    pub catalog: Arc<Catalog>,
    /// By UID.
    objects: BTreeMap<String, Cached>,
    /// Each list is sorted by UID, and none is empty.
    index: BTreeMap<Link, Vec<Arc<Object>>>,
    /// Rises with each change to a Workload or a setting.
    pub quota_revision: u64,
}

#[derive(Clone, Debug)]
struct Cached {
    object: Arc<Object>,
    /// When this process first saw the current generation of its spec.
    spec_seen_at: Timestamp,
    /// When this process saw its latest change.
    changed_at: Timestamp,
    /// How many changes have led up to that one, each within a [`MOMENT`] of the last.
    quick_changes: u8,
}

impl Cached {
    fn has_just_changed(&self, now: Timestamp) -> bool {
        now.duration_since(self.changed_at) < MOMENT
    }
}

impl Cache {
    pub fn settings_only(&self) -> Self {
        Self { catalog: Arc::clone(&self.catalog), ..Self::default() }
    }

    /// Takes in an object's latest state, and returns the claims that it bears on.
    pub fn apply(&mut self, object: Object, now: Timestamp) -> BTreeSet<ClaimId> {
        if let Object::Setting(kind, meta, setting) = object {
            return self.set(Target::for_object(kind, &meta), Some(*setting));
        }
        // A clone has none of the spare capacity that decoding leaves.
        let cached = self.dated(object.clone(), now);
        let mut touched = self.forget(&object.meta().uid);
        self.insert(cached);
        if let Object::ClusterQueue(queue) = &object {
            touched.extend(
                self.set(object.target(), Some(Setting::ClusterQueue(queue.spec.clone().into()))),
            );
        }
        touched.extend(self.claims_touched_by(&object));
        touched
    }

    fn dated(&self, object: Object, now: Timestamp) -> Cached {
        let Meta { uid, generation, .. } = object.meta();
        let old = self.objects.get(uid);
        let spec_seen_at = match old {
            Some(old) if old.object.meta().generation == *generation => old.spec_seen_at,
            _ => now,
        };
        let quick_changes = match old {
            Some(old) if old.has_just_changed(now) => old.quick_changes.saturating_add(1),
            _ => 0,
        };
        Cached { spec_seen_at, changed_at: now, quick_changes, object: object.into() }
    }

    fn insert(&mut self, cached: Cached) {
        if cached.object.as_workload().is_some_and(Workload::is_variant) {
            return;
        }
        let uid = cached.object.meta().uid.clone();
        self.forget(&uid);
        if cached.object.kind() == Kind::Workload {
            self.quota_revision += 1;
        }
        for link in links(&cached.object) {
            let members = self.index.entry(link).or_default();
            let place = members.partition_point(|other| other.meta().uid < uid);
            members.insert(place, Arc::clone(&cached.object));
        }
        self.objects.insert(uid, cached);
    }

    pub fn remove(&mut self, object: &Object) -> BTreeSet<ClaimId> {
        match object {
            Object::Setting(kind, meta, _) => self.set(Target::for_object(*kind, meta), None),
            Object::ClusterQueue(queue) => {
                self.forget(&queue.meta.uid);
                self.set(object.target(), None)
            }
            other => self.forget(&other.meta().uid),
        }
    }

    pub fn forget(&mut self, uid: &str) -> BTreeSet<ClaimId> {
        let Some(Cached { object: old, .. }) = self.objects.remove(uid) else {
            return BTreeSet::new();
        };
        if old.kind() == Kind::Workload {
            self.quota_revision += 1;
        }
        for link in links(&old) {
            if let Entry::Occupied(mut members) = self.index.entry(link) {
                members.get_mut().retain(|other| !Arc::ptr_eq(other, &old));
                if members.get().is_empty() {
                    members.remove();
                }
            }
        }
        self.claims_touched_by(&old)
    }

    /// The claims that must be decided on again when this object changes.
    fn claims_touched_by(&self, object: &Object) -> BTreeSet<ClaimId> {
        let mut related: Vec<&Object> = vec![object];
        match object {
            Object::Pod(pod) => {
                if let Some(maker) = maker_of(pod) {
                    related.extend(self.linked(Link::Named(maker.clone())));
                    let mentions = self.linked(Link::Mentions(maker));
                    related.extend(mentions.filter(|other| other.kind() == Kind::Workload));
                }
            }
            Object::Workload(workload) => {
                related.extend(self.linked(Link::Mentions(workload.target())));
                related.extend(self.linked(Link::PreemptedFor(workload.meta.uid.clone())));
                let cluster = workload.meta.label(keys::CLAIM).and_then(|uid| self.ray(uid));
                let made_by_service = cluster.map_or(&workload.meta, |cluster| &cluster.meta);
                if let Some(service) = made_by_service.controller_of_kind(Kind::RayService) {
                    related.extend(self.linked(Link::Serves(service.uid.clone())));
                }
            }
            Object::Ray(ray) => {
                let owner = ray.meta.controller_of_kind(Kind::RayService);
                let service = owner.map_or(&ray.meta.uid, |owner| &owner.uid);
                related.extend(self.linked(Link::Serves(service.clone())));
            }
            _ => {}
        }
        let mut claims = BTreeSet::new();
        for link in related.into_iter().flat_map(links) {
            if let Link::Claim(id) = link {
                claims.insert(id);
            }
        }
        claims
    }

    /// Stores or removes a setting, and returns the claims that it bears on.
    pub fn set(&mut self, target: Target, setting: Option<Setting>) -> BTreeSet<ClaimId> {
        if self.catalog.get(&target) == setting.as_ref() {
            return BTreeSet::new();
        }
        let touched = match target.kind {
            Kind::Namespace => self.claims_in(&target.name),
            Kind::LimitRange | Kind::LocalQueue => self.claims_in(&target.namespace),
            _ => self.claims(),
        };
        self.quota_revision += 1;
        Arc::make_mut(&mut self.catalog).set(target, setting);
        touched
    }

    pub fn set_built_in(&mut self, built_in: BuiltIn) -> BTreeSet<ClaimId> {
        if self.catalog.built_in == built_in {
            return BTreeSet::new();
        }
        Arc::make_mut(&mut self.catalog).built_in = built_in;
        self.claims()
    }

    pub fn set_contended(&mut self, contended: BTreeMap<String, String>) -> BTreeSet<ClaimId> {
        if self.catalog.contended == contended {
            return BTreeSet::new();
        }
        Arc::make_mut(&mut self.catalog).contended = contended;
        let growing = self
            .objects()
            .filter_map(Object::as_ray)
            .filter(|ray| ray.worker_groups().iter().any(|group| group.is_gated()));
        growing.map(ClaimId::for_ray).collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values().map(|cached| &*cached.object)
    }

    pub fn get(&self, uid: &str) -> Option<&Object> {
        Some(&self.objects.get(uid)?.object)
    }

    pub fn ray(&self, uid: &str) -> Option<&Ray> {
        self.get(uid)?.as_ray()
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.objects().filter_map(Object::as_workload)
    }

    pub fn keeps_changing(&self, workload: &Workload, now: Timestamp) -> bool {
        let cached = self.objects.get(&workload.meta.uid);
        cached
            .is_some_and(|cached| cached.quick_changes >= RESTLESS && cached.has_just_changed(now))
    }

    pub fn cluster_queues(&self) -> impl Iterator<Item = &ClusterQueue> {
        self.objects().filter_map(|object| match object {
            Object::ClusterQueue(queue) => Some(&**queue),
            _ => None,
        })
    }

    pub fn cluster_queue(&self, name: &str) -> Option<&ClusterQueue> {
        match self.named(Target::new(Kind::ClusterQueue, "", name))? {
            Object::ClusterQueue(queue) => Some(queue),
            _ => None,
        }
    }

    pub fn has_clusters(&self, service: &Ray) -> bool {
        self.linked(Link::Serves(service.meta.uid.clone())).next().is_some()
    }

    /// The Ray objects and Workloads of an owner that is not of a Ray kind.
    pub fn owned_by(&self, uid: &str) -> impl Iterator<Item = &Object> {
        self.linked(Link::OwnedBy(uid.to_owned()))
    }

    pub fn draining_clusters(&self) -> impl Iterator<Item = &Ray> {
        let clusters = self.linked(Link::Draining).filter_map(Object::as_ray);
        clusters.filter(|cluster| !self.catalog.leaves_to_built_in(cluster))
    }

    pub fn clusters_that_may_idle(&self) -> impl Iterator<Item = &Ray> {
        self.linked(Link::MayIdle).filter_map(Object::as_ray)
    }

    pub fn named(&self, target: Target) -> Option<&Object> {
        self.linked(Link::Named(target)).next()
    }

    fn linked(&self, link: Link) -> impl Iterator<Item = &Object> {
        self.index.get(&link).into_iter().flatten().map(Arc::as_ref)
    }

    /// The pods that name this object as their maker, except those with the label of this claim.
    fn pods_outside<'a>(&'a self, id: &ClaimId, maker: Target) -> Vec<&'a Pod> {
        let mut pods = Vec::new();
        for (link, members) in self.index.range(Link::PodOf(maker.clone(), None)..) {
            match link {
                Link::PodOf(other, claim) if *other == maker => {
                    if claim.as_ref() != Some(&id.uid) {
                        pods.extend(members.iter().filter_map(|member| member.as_pod()));
                    }
                }
                _ => break,
            }
        }
        pods
    }

    pub fn claims(&self) -> BTreeSet<ClaimId> {
        self.claims_from("").cloned().collect()
    }

    pub fn claims_in(&self, namespace: &str) -> BTreeSet<ClaimId> {
        self.claims_from(namespace).take_while(|id| id.namespace == namespace).cloned().collect()
    }

    fn claims_from(&self, namespace: &str) -> impl Iterator<Item = &ClaimId> {
        let first = Link::Claim(ClaimId::new(namespace, ""));
        self.index.range(first..).map_while(|(link, _)| match link {
            Link::Claim(id) => Some(id),
            _ => None,
        })
    }
}

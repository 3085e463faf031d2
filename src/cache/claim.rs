//! A claim: one Ray object's pods, and the Workloads that pay for them.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Cache;
use super::links::{Link, subject_of};
use crate::api::{Condition, ConditionType, Kind, Object, Pod, Ray, Read, Target, Workload, keys};

/// With more Workloads than this, one list costs less than a read of each.
const MOST_SINGLE_READS: usize = 8;

/// Named after its subject's UID, and so it outlives the subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct ClaimId {
    pub namespace: String,
    pub uid: String,
}

#[derive(Debug, Default)]
pub struct Claim<'a> {
    pub id: ClaimId,
    /// A RayJob, or a RayCluster that belongs to no job. Each cluster of a RayService is one, and
    /// so is an object of any kind that MultiKueue runs elsewhere.
    pub subject: Option<&'a Ray>,
    pub service: Option<&'a Ray>,
    /// The other clusters of its service.
    pub siblings: Vec<Sibling<'a>>,
    /// The subject itself, or a RayJob's clusters.
    pub clusters: Vec<&'a Ray>,
    /// Oldest first.
    pub workloads: Vec<&'a Workload>,
    pub pods: Vec<&'a Pod>,
    /// Another claim's pods that KubeRay takes for these clusters', because the name is the same.
    pub namesakes: Vec<&'a Pod>,
    /// In a [summary](super::Summary): a burst that is shown, and how many more are just like it.
    pub left_out: Vec<(&'a Workload, u32)>,
    /// When we first saw the newest spec of its clusters.
    pub spec_seen_at: Option<Timestamp>,
}

#[derive(Debug)]
pub struct Sibling<'a> {
    pub cluster: &'a Ray,
    /// With or without quota.
    pub core: Option<&'a Workload>,
}

impl ClaimId {
    pub fn new(namespace: &str, uid: &str) -> Self {
        Self { namespace: namespace.to_owned(), uid: uid.to_owned() }
    }

    pub fn of(ray: &Ray) -> Self {
        Self::new(&ray.meta.namespace, &ray.claim())
    }
}

impl Cache {
    pub fn claim(&self, id: &ClaimId) -> Claim<'_> {
        self.claim_from(id, self.linked(Link::Claim(id.clone())))
    }

    /// `members` are objects that the index files under the claim.
    pub(super) fn claim_from<'a>(
        &'a self,
        id: &ClaimId,
        members: impl Iterator<Item = &'a Object>,
    ) -> Claim<'a> {
        let mut claim = Claim { id: id.clone(), ..Claim::default() };
        // A running service's Workloads belong to its clusters, even before they say so.
        let is_running_service = |ray: &Ray| {
            ray.kind() == Kind::RayService && !ray.is_suspended() && !ray.is_dispatched()
        };
        if self.ray(&id.uid).is_some_and(is_running_service) {
            return claim;
        }
        members.for_each(|member| claim.take(member));
        let service = claim.subject.and_then(|ray| ray.meta.controller_of_kind(Kind::RayService));
        claim.service = service.and_then(|service| self.ray(&service.uid));
        if let Some(service) = claim.service {
            claim.siblings = self.other_clusters(service, id);
        }

        let alive = claim.clusters.iter().filter(|cluster| !cluster.meta.is_terminating());
        claim.spec_seen_at = alive
            .filter_map(|cluster| Some(self.objects.get(&cluster.meta.uid)?.spec_seen_at))
            .max();

        claim.workloads.extend(self.unclaimed_workloads(&claim));
        claim.workloads.sort_by_cached_key(|w| {
            (w.meta.creation_timestamp, w.replaces().is_some(), &w.meta.name)
        });
        claim.workloads.dedup_by_key(|workload| &workload.meta.uid);

        let makers: BTreeSet<Target> =
            claim.clusters.iter().map(|ray| ray.target()).chain(claim.subject_target()).collect();
        for pod in makers.into_iter().flat_map(|maker| self.pods_outside(id, maker)) {
            match pod.meta.label(keys::CLAIM) {
                None => claim.pods.push(pod),
                Some(_) => claim.namesakes.push(pod),
            }
        }
        claim
    }

    fn other_clusters(&self, service: &Ray, id: &ClaimId) -> Vec<Sibling<'_>> {
        let clusters =
            self.linked(Link::Serves(service.meta.uid.clone())).filter_map(Object::as_ray);
        let others = clusters.filter(|ray| ray.meta.uid != id.uid && !ray.meta.is_terminating());
        let with_core = |cluster| {
            let members = self.linked(Link::Claim(ClaimId::of(cluster)));
            let mut workloads = members.filter_map(Object::as_workload);
            Sibling { cluster, core: workloads.find(|core| core.has_head() && !core.is_finished()) }
        };
        others.map(with_core).collect()
    }

    /// A prebuilt Workload, or the one that Kueue's own integration made for the whole service.
    fn unclaimed_workloads<'a>(&'a self, claim: &Claim) -> Vec<&'a Workload> {
        let namespace = &claim.id.namespace;
        let prebuilt =
            claim.prebuilt_workload().map(|name| Target::new(Kind::Workload, namespace, name));
        // One that is named later is left alone until the present reservation has ended.
        let is_due = !claim.workloads.iter().any(|workload| workload.has_reservation());
        let prebuilt = prebuilt.and_then(|target| self.named(target));
        let prebuilt = prebuilt.filter(|found| is_due && found.meta().any_controller().is_none());
        let service = claim.service.filter(|_| claim.is_first_of_service());
        let inherited =
            service.into_iter().flat_map(|service| self.linked(Link::Claim(ClaimId::of(service))));
        let candidates = inherited.chain(prebuilt).filter_map(Object::as_workload);
        candidates.filter(|workload| workload.meta.label(keys::CLAIM).is_none()).collect()
    }
}

impl<'a> Claim<'a> {
    fn take(&mut self, member: &'a Object) {
        match member {
            Object::Ray(ray) if ray.is_dispatched() => self.subject = Some(ray),
            Object::Ray(ray) if ray.kind() == Kind::RayService => {}
            Object::Ray(ray) => {
                if ray.meta.uid == self.id.uid {
                    self.subject = Some(ray);
                }
                if ray.kind() == Kind::RayCluster {
                    self.clusters.push(ray);
                }
            }
            Object::Workload(workload) => self.workloads.push(workload),
            Object::Pod(pod) => self.pods.push(pod),
            _ => {}
        }
    }

    /// How many bursts this one stands for, itself included.
    pub fn copies_of(&self, burst: &Workload) -> u32 {
        let found = self.left_out.iter().find(|(shown, _)| shown.meta.uid == burst.meta.uid);
        found.map_or(1, |(_, others)| others.saturating_add(1))
    }

    /// How many ready workers of the PodSet are in bursts that are left out.
    pub fn pods_left_out(&self, pod_set: &str) -> u32 {
        let mut total = 0_u32;
        for (burst, others) in &self.left_out {
            let each = burst.pod_set(pod_set).map_or(0, |set| burst.held(set));
            total = total.saturating_add(each.saturating_mul(*others));
        }
        total
    }

    /// The same, for all PodSets together.
    pub fn all_pods_left_out(&self) -> usize {
        let pods = |(burst, others): &(&Workload, u32)| {
            let each: u32 = burst.spec.pod_sets.iter().map(|set| burst.held(set)).sum();
            each.saturating_mul(*others) as usize
        };
        self.left_out.iter().map(pods).sum()
    }

    /// The object that the user made, whose labels say how to queue it.
    pub fn owner(&self) -> Option<&'a Ray> {
        self.service.or(self.subject)
    }

    pub fn job(&self) -> Option<&'a Ray> {
        self.subject.filter(|subject| subject.kind() == Kind::RayJob && !subject.is_dispatched())
    }

    pub fn running_clusters(&self) -> impl Iterator<Item = &'a Ray> {
        self.clusters.iter().copied().filter(|cluster| cluster.is_on())
    }

    /// The clusters that KubeRay made for this claim's RayJob, which may be gone.
    pub fn children(&self) -> impl Iterator<Item = &'a Ray> {
        self.clusters.iter().copied().filter(|cluster| self.belongs_to_job(cluster))
    }

    pub fn belongs_to_job(&self, cluster: &Ray) -> bool {
        cluster.meta.controller_of_kind(Kind::RayJob).is_some_and(|job| job.uid == self.id.uid)
    }

    /// Whether its user has asked for a fresh start after Kueue deactivated the Workload.
    pub fn is_given_up(&self, workload: &Workload) -> bool {
        let resumed = self.subject.and_then(|subject| subject.meta.annotation(keys::RESUMED));
        workload.deactivation_by_kueue().is_some() && resumed == Some(&workload.meta.uid)
    }

    /// The subject's kind and name, even after it is gone.
    pub fn subject_target(&self) -> Option<Target> {
        let recorded = || self.workloads.iter().find_map(|workload| subject_of(workload));
        self.subject.map(Ray::target).or_else(recorded)
    }

    /// False only for a cluster that a RayService prepares or retires beside its active one.
    pub fn is_first_of_service(&self) -> bool {
        let (Some(service), Some(cluster)) = (self.service, self.subject) else { return true };
        let active = &service.status.active_service_status.ray_cluster_name;
        let pending = &service.status.pending_service_status.ray_cluster_name;
        cluster.meta.name == *(if active.is_empty() { pending } else { active })
    }

    /// Its service's active cluster, if that is another one.
    pub fn active_sibling(&self) -> Option<&Sibling<'a>> {
        let active = &self.service?.status.active_service_status.ray_cluster_name;
        self.siblings.iter().find(|sibling| sibling.cluster.meta.name == *active)
    }

    /// Whether a burst of its own, or its service's new cluster, could preempt a core of this priority.
    pub fn could_preempt_itself_at(&self, priority: i32) -> bool {
        let bursts = self.workloads.iter().copied().filter(|workload| workload.is_burst());
        let mut others = bursts.chain(self.siblings.iter().filter_map(|sibling| sibling.core));
        others.any(|other| other.is_in_line() && other.priority() > priority)
    }

    fn prebuilt_workload(&self) -> Option<&'a str> {
        self.owner()?.prebuilt_workload().filter(|_| self.is_first_of_service())
    }

    pub fn is_prebuilt(&self, workload: &Workload) -> bool {
        self.prebuilt_workload() == Some(&workload.meta.name)
    }

    /// The name of the prebuilt Workload, until a slice or a service's upgrade has outgrown it.
    pub fn prebuilt_in_use(&self) -> Option<&'a str> {
        let is_spent = match self.workloads.iter().find(|workload| self.is_prebuilt(workload)) {
            Some(prebuilt) => prebuilt
                .condition(ConditionType::FINISHED)
                .is_some_and(|c| c.reason == Condition::REPLACED),
            None => self.service.is_some_and(|service| {
                !service.status.active_service_status.ray_cluster_name.is_empty()
            }),
        };
        self.prebuilt_workload().filter(|_| !is_spent)
    }

    /// What to read to see the claim as it is now. Whatever makes pods comes before the pods.
    pub(super) fn reads(&self, knows_workloads: bool) -> Vec<Read> {
        let namespace = &self.id.namespace;
        let labelled = |kind, key, value: &str| Read::Labelled {
            kind,
            namespace: namespace.clone(),
            key,
            value: value.to_owned(),
        };
        let subject = self.subject_target();
        let service = self.subject.and_then(|ray| ray.meta.controller_of_kind(Kind::RayService));
        let service =
            service.map(|service| Target::new(Kind::RayService, namespace, &service.name));
        let clusters = self.clusters.iter().map(|ray| ray.target());
        let children = clusters.filter(|child| Some(child) != subject.as_ref());
        let mut reads: Vec<Read> =
            service.into_iter().chain(subject.clone()).chain(children).map(Read::One).collect();
        if let Some(job) = subject.filter(|subject| subject.kind == Kind::RayJob) {
            reads.push(labelled(Kind::RayCluster, keys::RAY_ORIGIN_NAME, &job.name));
        }
        reads.push(labelled(Kind::Pod, keys::CLAIM, &self.id.uid));
        // A list can make the API server decode every Workload of the namespace. Only we make
        // ours, so once the cache shows all our writes, it knows their names.
        if knows_workloads && self.workloads.len() <= MOST_SINGLE_READS {
            reads.extend(self.workloads.iter().map(|workload| Read::One(workload.target())));
        } else {
            reads.push(labelled(Kind::Workload, keys::CLAIM, &self.id.uid));
        }
        reads
    }
}

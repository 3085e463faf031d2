//! The objects of a claim, and how they are related.

use jiff::Timestamp;

use crate::model::api::{Kind, Pod, Ray, Target, Workload};
use crate::model::slices;

/// A claim is named after its subject's UID, and so it outlives the subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct ClaimId {
    pub namespace: String,
    pub uid: String,
}

/// One Ray object's pods, and the Workloads that pay for them.
#[derive(Debug, Default)]
pub struct Claim<'a> {
    pub id: ClaimId,
    /// A RayJob, or a RayCluster that belongs to no job. Each cluster of a RayService is a subject,
    /// and so is an object of any kind that MultiKueue runs elsewhere.
    pub subject: Option<&'a Ray>,
    /// The RayService that made the subject.
    pub service: Option<&'a Ray>,
    /// The other clusters of that service.
    pub siblings: Vec<Sibling<'a>>,
    /// The subject itself, or a RayJob's clusters.
    pub clusters: Vec<&'a Ray>,
    /// Oldest first.
    pub workloads: Vec<&'a Workload>,
    /// The Workload of another claim or job that fair sharing last preempted the core for.
    pub preemptor: Option<&'a Workload>,
    pub pods: Vec<&'a Pod>,
    /// Pods of an earlier cluster with the same name. KubeRay takes them for this claim's pods.
    pub namesakes: Vec<&'a Pod>,
    /// In the cache's summary of a claim: a burst that is shown, and how many more are just like it.
    pub left_out: Vec<(&'a Workload, u32)>,
    /// The Workloads, of any namespace, that the claim's own are being preempted for.
    pub evicted_for: Vec<&'a Workload>,
    /// When we first saw the newest spec of the claim's clusters.
    pub spec_seen_at: Option<Timestamp>,
}

/// Another cluster of the same RayService.
#[derive(Debug)]
pub struct Sibling<'a> {
    pub cluster: &'a Ray,
    /// That cluster's core, whether or not it has quota.
    pub core: Option<&'a Workload>,
}

impl ClaimId {
    pub fn new(namespace: &str, uid: &str) -> Self {
        Self { namespace: namespace.to_owned(), uid: uid.to_owned() }
    }

    pub fn for_ray(ray: &Ray) -> Self {
        Self::new(&ray.meta.namespace, &ray.claim())
    }
}

impl<'a> Claim<'a> {
    /// How many bursts this one stands for, itself included.
    pub fn copies_of(&self, burst: &Workload) -> u32 {
        match self.left_out.iter().find(|(shown, _)| shown.meta.uid == burst.meta.uid) {
            Some((_, others)) => others.saturating_add(1),
            None => 1,
        }
    }

    /// How many ready workers of the PodSet are in bursts that the summary leaves out.
    pub fn pods_left_out(&self, pod_set: &str) -> u32 {
        let mut total = 0_u32;
        for (burst, others) in &self.left_out {
            let each = burst.pod_set(pod_set).map_or(0, |set| burst.held(set));
            total = total.saturating_add(each.saturating_mul(*others));
        }
        total
    }

    /// How many ready workers are in bursts that the summary leaves out.
    pub fn all_pods_left_out(&self) -> usize {
        let mut total = 0;
        for (burst, others) in &self.left_out {
            let each: u32 = burst.spec.pod_sets.iter().map(|set| burst.held(set)).sum();
            total += each.saturating_mul(*others) as usize;
        }
        total
    }

    /// The object that the user made, whose labels say how to queue the claim.
    pub fn owner(&self) -> Option<&'a Ray> {
        self.service.or(self.subject)
    }

    /// The subject, if it is a RayJob that runs in this Kubernetes cluster.
    pub fn job(&self) -> Option<&'a Ray> {
        self.subject.filter(|subject| subject.kind() == Kind::RayJob && !subject.is_dispatched())
    }

    pub fn running_clusters(&self) -> impl Iterator<Item = &'a Ray> {
        self.clusters.iter().copied().filter(|cluster| cluster.is_on())
    }

    /// The cluster that is neither suspended nor being deleted. There is rarely more than one.
    pub fn running_cluster(&self) -> Option<&'a Ray> {
        self.running_clusters().next()
    }

    /// The clusters that KubeRay made for this claim's RayJob, which may be gone.
    pub fn children(&self) -> impl Iterator<Item = &'a Ray> {
        self.clusters.iter().copied().filter(|cluster| self.belongs_to_job(cluster))
    }

    pub fn belongs_to_job(&self, cluster: &Ray) -> bool {
        cluster.meta.controller_of_kind(Kind::RayJob).is_some_and(|job| job.uid == self.id.uid)
    }

    /// Whether the user has asked for a fresh start after Kueue deactivated this Workload.
    pub fn is_given_up(&self, workload: &Workload) -> bool {
        let resumed = self.subject.and_then(|subject| subject.marks().resumed);
        workload.deactivation_by_kueue().is_some() && resumed == Some(&workload.meta.uid)
    }

    /// The subject's kind and name, even after it is gone.
    pub fn subject_target(&self) -> Option<Target> {
        match self.subject {
            Some(subject) => Some(subject.target()),
            None => self.workloads.iter().find_map(|workload| workload.subject()),
        }
    }

    /// False only for a cluster that a RayService prepares or retires beside its active one.
    pub fn is_first_of_service(&self) -> bool {
        let (Some(service), Some(cluster)) = (self.service, self.subject) else { return true };
        let active = &service.status.active_service_status.ray_cluster_name;
        if active.is_empty() {
            cluster.meta.name == service.status.pending_service_status.ray_cluster_name
        } else {
            cluster.meta.name == *active
        }
    }

    /// The service's active cluster, if that is not this claim's subject.
    pub fn active_sibling(&self) -> Option<&Sibling<'a>> {
        let active = &self.service?.status.active_service_status.ray_cluster_name;
        self.siblings.iter().find(|sibling| sibling.cluster.meta.name == *active)
    }

    /// Whether a waiting burst of this claim, or its service's new cluster, could preempt the core if
    /// the core had this priority.
    pub fn could_preempt_itself_at(&self, priority: i32) -> bool {
        let bursts = self.workloads.iter().copied().filter(|workload| workload.is_burst());
        let mut others = bursts.chain(self.siblings.iter().filter_map(|sibling| sibling.core));
        others.any(|other| other.is_in_line() && other.priority() > priority)
    }

    /// The name of the prebuilt Workload. A service's later clusters do not use it.
    pub fn prebuilt_workload(&self) -> Option<&'a str> {
        if !self.is_first_of_service() {
            return None;
        }
        self.owner()?.prebuilt_workload()
    }

    pub fn is_prebuilt(&self, workload: &Workload) -> bool {
        self.prebuilt_workload() == Some(&workload.meta.name)
    }

    /// The name of the prebuilt Workload, until a slice or a service's upgrade has outgrown it.
    pub fn prebuilt_in_use(&self) -> Option<&'a str> {
        let is_spent = match self.workloads.iter().find(|workload| self.is_prebuilt(workload)) {
            Some(prebuilt) => slices::was_replaced(prebuilt),
            None => self.service.is_some_and(|service| {
                !service.status.active_service_status.ray_cluster_name.is_empty()
            }),
        };
        if is_spent { None } else { self.prebuilt_workload() }
    }
}

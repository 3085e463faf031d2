//! The configuration, the current time, and whether rayquota manages an object.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::SelectorExt;

use super::Claim;
use crate::model::api::{Kind, Meta, Ray, keys};
use crate::model::catalog::Catalog;
use crate::model::config::{Config, RayCrds};
use crate::model::podsets::PodSetRules;

pub const DEFAULT_QUEUE: &str = "default";
pub const DEFAULT_PRIORITY_CLASS: &str = "default";

/// What a decision may depend on besides the objects that it is about.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub catalog: &'a Catalog,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deadline {
    Passed,
    At(Timestamp),
    Never,
}

impl Deadline {
    pub fn has_passed(self) -> bool {
        self == Self::Passed
    }

    /// When it will pass, if that is still to come.
    pub fn pending(self) -> Option<Timestamp> {
        match self {
            Self::At(time) => Some(time),
            Self::Passed | Self::Never => None,
        }
    }
}

impl Context<'_> {
    pub fn deadline(&self, start: Option<Timestamp>, delay: SignedDuration) -> Deadline {
        match start.and_then(|start| start.checked_add(delay).ok()) {
            Some(time) if time <= self.now => Deadline::Passed,
            Some(time) => Deadline::At(time),
            None => Deadline::Never,
        }
    }

    /// When we stop waiting for an object that is terminating.
    pub fn stuck_deadline(&self, meta: &Meta) -> Deadline {
        self.deadline(meta.deletion_timestamp, self.config.stuck_pod_timeout)
    }

    pub fn is_stuck(&self, meta: &Meta) -> bool {
        self.stuck_deadline(meta).has_passed()
    }

    /// What shapes the PodSets of an object that has this one's namespace and queue.
    pub fn pod_set_rules(&self, ray: &Ray) -> PodSetRules<'_> {
        let assigns_nodes = |queue| {
            self.catalog.has_topology_flavor(queue)
                || self.catalog.has_check_by(keys::PROVISIONING, queue)
        };
        PodSetRules {
            config: self.config,
            limits: self.catalog.limits(&ray.meta.namespace),
            queue_assigns_nodes: self.catalog.cluster_queue_for(ray).is_some_and(assigns_nodes),
        }
    }

    /// Kueue keeps the nodes of a Workload's pods until the whole Workload ends. So there, a replica
    /// that the autoscaler may remove must not be in the core. `owner` names the queue.
    pub fn autoscales_on_topology(&self, ray: &Ray, owner: &Ray) -> bool {
        let queue = self.catalog.cluster_queue_for(owner);
        ray.autoscales()
            && !ray.is_dispatched()
            && queue.is_some_and(|queue| self.catalog.has_topology_flavor(queue))
    }

    pub fn selects_namespace(&self, namespace: &str) -> bool {
        self.config
            .managed_jobs_namespace_selector
            .matches(&self.catalog.namespace_labels(namespace))
    }

    /// The queue that a new object gets if it names none.
    pub fn default_queue(&self, namespace: &str) -> Option<&'static str> {
        let exists = self.catalog.local_queue(namespace, DEFAULT_QUEUE).is_some();
        if exists && self.selects_namespace(namespace) { Some(DEFAULT_QUEUE) } else { None }
    }

    /// Whether the object has our label, or else names a queue or needs none in a namespace that we manage.
    pub fn is_in_scope(&self, ray: &Ray) -> bool {
        // The selector repeats Kueue's, and our label must go on working where Kueue does not look.
        if ray.own_queue().is_some() {
            return true;
        }
        (ray.queue().is_some() || self.config.manage_jobs_without_queue_name)
            && self.selects_namespace(&ray.meta.namespace)
    }

    /// Whether the object is in scope, or was when we started or changed it.
    pub fn manages(&self, ray: &Ray) -> bool {
        if self.catalog.leaves_to_built_in(ray) {
            return false;
        }
        has_our_marks(ray) || (self.is_in_scope(ray) && !self.is_wrapped(ray, None))
    }

    pub fn leaves_claim_to_built_in(&self, claim: &Claim) -> bool {
        if let Some(ray) = claim.owner().or(claim.clusters.first().copied()) {
            // The webhook does not see a user take our label off an object that is being deleted.
            let is_still_ours = ray.meta.is_terminating()
                && claim.workloads.iter().any(|workload| workload.is_hidden_from_built_in());
            return self.catalog.leaves_to_built_in(ray) && !is_still_ours;
        }
        // The Ray object is gone, so only its Workloads tell whose it was.
        claim.workloads.iter().any(|workload| {
            let Some((kind, _)) = workload.meta.ray_controller() else { return false };
            workload.meta.label(keys::CLAIM).is_none()
                && self.catalog.built_in_manages(kind, &claim.id.namespace)
        })
    }

    pub fn manages_claim(&self, claim: &Claim) -> bool {
        if self.leaves_claim_to_built_in(claim) {
            return false;
        }
        let mut rays = claim.owner().into_iter().chain(claim.clusters.iter().copied());
        if rays.any(|ray| self.manages(ray) && !self.is_wrapped(ray, claim.owner())) {
            return true;
        }
        let mut workloads = claim.workloads.iter();
        workloads.any(|w| claim.subject.is_none() || w.meta.label(keys::CLAIM).is_some())
    }

    /// Whether KubeRay sets this cluster's `suspend` again and again, to what its RayService says.
    pub fn is_overruled(&self, cluster: &Ray) -> bool {
        self.catalog.versions.ray_crds != RayCrds::Newer
            && cluster.meta.controller_of_kind(Kind::RayService).is_some()
    }

    /// Whether it is a RayService whose clusters KubeRay would suspend as soon as they start.
    pub fn suspends_its_clusters(&self, ray: &Ray) -> bool {
        self.catalog.versions.ray_crds != RayCrds::Newer
            && ray.kind() == Kind::RayService
            && ray.cluster().is_some_and(|cluster| cluster.suspend == Some(true))
    }

    /// The object's owner, if that is of a kind that has a Workload of its own, such as an AppWrapper.
    pub fn wrapper<'r>(&self, ray: &'r Ray) -> Option<&'r OwnerReference> {
        ray.meta.any_controller().filter(|owner| {
            let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
            self.config
                .wrapper_kinds
                .iter()
                .any(|kind| kind.split_once('.') == Some((&owner.kind, group)))
        })
    }

    /// Whether a wrapper's Workload pays for the object. `parent` is the RayJob or RayService that made it.
    pub fn is_wrapped(&self, ray: &Ray, parent: Option<&Ray>) -> bool {
        let has_wrapper = self.wrapper(ray).is_some()
            || parent.is_some_and(|parent| self.is_wrapped(parent, None));
        has_wrapper && !ray.marks().is_outside_wrapper && !has_our_marks(ray)
    }
}

fn has_our_marks(ray: &Ray) -> bool {
    let marks = ray.marks();
    marks.start_record.is_some()
        || marks.parked_policy.is_some()
        || marks.parked_timeout.is_some()
        || ray.meta.has_finalizer(keys::CLEANUP_FINALIZER)
}

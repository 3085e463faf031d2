//! How Ray objects and Workloads look on MultiKueue's manager and on its workers.

use super::{Ray, Spec, Workload, keys};

impl Ray {
    pub fn managed_by(&self) -> Option<&str> {
        match &self.spec {
            Spec::Cluster(cluster) => cluster.managed_by.as_deref(),
            Spec::Job(job) => job.managed_by.as_deref(),
            Spec::Service(service) => service.managed_by.as_deref(),
        }
    }

    pub fn managed_by_mut(&mut self) -> &mut Option<String> {
        match &mut self.spec {
            Spec::Cluster(cluster) => &mut cluster.managed_by,
            Spec::Job(job) => &mut job.managed_by,
            Spec::Service(service) => &mut service.managed_by,
        }
    }

    /// Whether KubeRay ignores the object here, and MultiKueue runs a copy in a worker cluster.
    pub fn is_dispatched(&self) -> bool {
        self.managed_by() == Some(keys::MULTIKUEUE) && !self.is_child()
    }

    /// Whether the object is the copy that MultiKueue made in a worker cluster.
    pub fn is_from_manager(&self) -> bool {
        self.meta.label(keys::MULTIKUEUE_ORIGIN).is_some()
    }
}

impl Workload {
    /// MultiKueue copies a Workload with its labels and without its owners. Until we adopt the copy,
    /// its claim label names an object on the manager, and here the copy is just a prebuilt Workload.
    pub(super) fn without_foreign_claim(mut self: Box<Self>) -> Box<Self> {
        let meta = &mut self.meta;
        if meta.label(keys::MULTIKUEUE_ORIGIN).is_some()
            && meta.owner_references.is_empty()
            && !meta.has_finalizer(keys::PODS_FINALIZER)
        {
            meta.labels.remove(keys::CLAIM);
        }
        self
    }
}

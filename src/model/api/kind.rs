//! The kinds of objects that rayquota reads, and their URLs.

/// Every kind of object that rayquota accounts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    RayCluster,
    RayJob,
    RayService,
    Workload,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    WorkloadPriorityClass,
    AdmissionCheck,
    PriorityClass,
    Namespace,
    LimitRange,
    Pod,
    Job,
}

const RAY: &str = "ray.io/v1";
const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

/// Kind, API version, name and plural, in the order of the enum.
#[rustfmt::skip]
const KINDS: [(Kind, &str, &str, &str); 15] = [
    (Kind::RayCluster, RAY, "RayCluster", "rayclusters"),
    (Kind::RayJob, RAY, "RayJob", "rayjobs"),
    (Kind::RayService, RAY, "RayService", "rayservices"),
    (Kind::Workload, KUEUE, "Workload", "workloads"),
    (Kind::ClusterQueue, KUEUE, "ClusterQueue", "clusterqueues"),
    (Kind::Cohort, KUEUE, "Cohort", "cohorts"),
    (Kind::LocalQueue, KUEUE, "LocalQueue", "localqueues"),
    (Kind::ResourceFlavor, KUEUE, "ResourceFlavor", "resourceflavors"),
    (Kind::WorkloadPriorityClass, KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses"),
    (Kind::AdmissionCheck, KUEUE, "AdmissionCheck", "admissionchecks"),
    (Kind::PriorityClass, "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
    (Kind::Namespace, "v1", "Namespace", "namespaces"),
    (Kind::LimitRange, "v1", "LimitRange", "limitranges"),
    (Kind::Pod, "v1", "Pod", "pods"),
    (Kind::Job, "batch/v1", "Job", "jobs"),
];

impl Kind {
    pub const RAY: [Self; 3] = [Self::RayCluster, Self::RayJob, Self::RayService];

    /// The kind with this name and API group, whatever the version.
    pub fn find(api_version: &str, name: &str) -> Option<Self> {
        let mut kinds = KINDS.iter().map(|row| row.0);
        kinds.find(|kind| kind.name() == name && kind.group() == api_group(api_version))
    }

    pub fn api_version(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn group(self) -> &'static str {
        api_group(self.api_version())
    }

    pub fn version(self) -> &'static str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        KINDS[self as usize].2
    }

    pub fn plural(self) -> &'static str {
        KINDS[self as usize].3
    }

    pub fn is_ray(self) -> bool {
        Self::RAY.contains(&self)
    }

    pub fn is_namespaced(self) -> bool {
        use Kind::{Job, LimitRange, LocalQueue, Pod, Workload};
        self.is_ray() || matches!(self, Workload | LocalQueue | LimitRange | Pod | Job)
    }

    /// The URL path of this kind's objects in `namespace`, or in all namespaces if that is empty.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let namespace = escaped(namespace);
        let scope =
            if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        format!("/{root}/{}/{scope}{}", self.api_version(), self.plural())
    }
}

/// Escapes a name for a URL path, since names can come from annotations and owner references.
pub(super) fn escaped(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

fn api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_follows_the_enum() {
        for (index, (kind, ..)) in KINDS.iter().enumerate() {
            assert_eq!(*kind as usize, index);
        }
    }
}

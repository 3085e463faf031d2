use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{ClusterQueue, Meta, Pod, Ray, Setting, Target, Workload};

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

    /// Matches the group, whatever the version.
    pub fn find(api_version: &str, name: &str) -> Option<Self> {
        let mut kinds = KINDS.iter().map(|row| row.0);
        kinds.find(|kind| kind.name() == name && kind.group() == group_of(api_version))
    }

    pub fn api_version(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn group(self) -> &'static str {
        group_of(self.api_version())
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

    /// The URL path of its objects in a namespace; of all of them, if that is empty.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let namespace = escaped(namespace);
        let scope =
            if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        format!("/{root}/{}/{scope}{}", self.api_version(), self.plural())
    }
}

/// The elements of a JSON list. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// For a URL path. Names can come from users' annotations and owner references.
pub(super) fn escaped(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Ray(Box<Ray>),
    Workload(Box<Workload>),
    Pod(Box<Pod>),
    ClusterQueue(Box<ClusterQueue>),
    Setting(Kind, Box<Meta>, Box<Setting>),
}

impl Object {
    pub fn decode(kind: Kind, json: &str) -> Result<Self, DecodeError> {
        Ok(match kind {
            Kind::RayCluster | Kind::RayJob | Kind::RayService => {
                Self::Ray(Ray::decode(kind, json)?.into())
            }
            Kind::Workload => Self::Workload(Workload::without_foreign_claim(decode(json)?)),
            Kind::Pod => Self::Pod(decode(json)?),
            Kind::ClusterQueue => Self::ClusterQueue(decode(json)?),
            _ => {
                let (meta, setting) = Setting::decode(kind, json)?;
                Self::Setting(kind, meta.into(), setting.into())
            }
        })
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Ray(ray) => ray.kind(),
            Self::Workload(_) => Kind::Workload,
            Self::Pod(_) => Kind::Pod,
            Self::ClusterQueue(_) => Kind::ClusterQueue,
            Self::Setting(kind, ..) => *kind,
        }
    }

    pub fn meta(&self) -> &Meta {
        match self {
            Self::Ray(ray) => &ray.meta,
            Self::Workload(workload) => &workload.meta,
            Self::Pod(pod) => &pod.meta,
            Self::ClusterQueue(queue) => &queue.meta,
            Self::Setting(_, meta, _) => meta,
        }
    }

    pub fn target(&self) -> Target {
        Target::for_object(self.kind(), self.meta())
    }

    pub fn as_ray(&self) -> Option<&Ray> {
        match self {
            Self::Ray(ray) => Some(ray),
            _ => None,
        }
    }

    pub fn as_pod(&self) -> Option<&Pod> {
        match self {
            Self::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn as_workload(&self) -> Option<&Workload> {
        match self {
            Self::Workload(workload) => Some(workload),
            _ => None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Field(#[from] serde_path_to_error::Error<serde_json::Error>),
}

/// Reads JSON as the API server does, where `null` means absent. An error names the field.
pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T, DecodeError> {
    serde_json::from_str(json).or_else(|_| {
        let mut value: Value = serde_json::from_str(json)?;
        drop_nulls(&mut value);
        Ok(serde_path_to_error::deserialize(value)?)
    })
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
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

//! The spec of a RayCluster, which RayJobs and RayServices contain too.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Requirements, Role, StringMap, Template, keys};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    pub suspend: Option<bool>,
    /// After KubeRay 1.7, Ray's autoscaler may set this to have an idle cluster's pods removed.
    #[serde(default, skip_serializing)]
    pub idle_suspend: bool,
    pub managed_by: Option<String>,
    /// In a file, a version may have been written as a number.
    #[serde(default, skip_serializing)]
    pub ray_version: Value,
    pub head_group_spec: HeadGroup,
    #[serde(default)]
    pub worker_group_specs: Vec<WorkerGroup>,
    #[serde(default, skip_serializing)]
    pub enable_in_tree_autoscaling: bool,
    #[serde(skip_serializing)]
    pub autoscaler_options: Option<ContainerOptions>,
    #[serde(skip_serializing)]
    pub gcs_fault_tolerance_options: Option<FaultTolerance>,
    #[serde(skip_serializing)]
    pub history_server_options: Option<HistoryServer>,
    #[serde(skip_serializing)]
    pub tls_options: Option<Switch>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct HeadGroup {
    pub template: Template,
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub labels: StringMap,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerGroup {
    pub group_name: String,
    pub template: Template,
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub labels: StringMap,
    pub replicas: Option<i32>,
    scale_strategy: Option<ScaleStrategy>,
    #[serde(default, skip_serializing)]
    min_replicas: i32,
    #[serde(skip_serializing)]
    max_replicas: Option<i32>,
    #[serde(skip_serializing)]
    num_of_hosts: Option<i32>,
    #[serde(default, skip_serializing)]
    pub suspend: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ScaleStrategy {
    #[serde(skip_serializing_if = "Option::is_none")]
    workers_to_delete: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ContainerOptions {
    pub resources: Option<Box<Requirements>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultTolerance {
    pub(super) backend: Option<String>,
    active_passive_head_options: Option<Switch>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryServer {
    pub collector_options: Option<ContainerOptions>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Switch {
    #[serde(default)]
    pub enabled: bool,
}

impl WorkerGroup {
    pub fn pod_set(&self) -> String {
        Role::worker_set(&self.group_name)
    }

    pub fn pod_count(&self) -> u32 {
        if self.suspend {
            return 0;
        }
        self.pods_in(self.bounded(self.replicas.unwrap_or(0)))
    }

    pub fn min_pod_count(&self) -> u32 {
        self.pods_in(self.min_replicas).min(self.pod_count())
    }

    /// Whether an autoscaler could add a replica beside one that runs.
    pub fn has_range(&self) -> bool {
        self.bounded(i32::MAX) > self.min_replicas.max(1)
    }

    fn bounded(&self, replicas: i32) -> i32 {
        replicas.min(self.max_replicas.unwrap_or(i32::MAX)).max(self.min_replicas)
    }

    /// Lowers `replicas` to the fewest that give this many pods. Never raises `replicas`.
    pub fn lower_to(&mut self, pods: u32) {
        let replicas = i32::try_from(pods.div_ceil(self.hosts())).unwrap_or(i32::MAX);
        self.replicas = self.replicas.min(Some(replicas));
    }

    pub fn workers_to_delete(&self) -> &[String] {
        self.scale_strategy
            .as_ref()
            .and_then(|s| s.workers_to_delete.as_deref())
            .unwrap_or_default()
    }

    /// Lowers `replicas` by so many pods and names the pods to delete, as Ray's autoscaler would.
    pub fn scale_down(&mut self, by: usize, workers_to_delete: Vec<String>) {
        let left = self.pod_count().saturating_sub(by.try_into().unwrap_or(u32::MAX));
        self.lower_to(left.max(self.min_pod_count()));
        self.set_workers_to_delete(workers_to_delete);
    }

    pub fn set_workers_to_delete(&mut self, names: Vec<String>) {
        let workers_to_delete = if names.is_empty() { None } else { Some(names) };
        self.scale_strategy = Some(ScaleStrategy { workers_to_delete });
    }

    /// Whether the group's new pods wait behind one of our scheduling gates.
    pub fn is_gated(&self) -> bool {
        keys::QUOTA_GATES.iter().any(|gate| self.template.spec.has_gate(gate))
    }

    /// How many pods make one replica.
    pub fn hosts(&self) -> u32 {
        self.pods_in(1)
    }

    fn pods_in(&self, replicas: i32) -> u32 {
        // KubeRay's first update of the object drops an explicit 0, which then defaults to 1.
        let hosts = self.num_of_hosts.unwrap_or(1).max(1);
        u32::try_from(replicas.saturating_mul(hosts)).unwrap_or(0)
    }
}

impl ClusterSpec {
    pub fn has_standby_head(&self) -> bool {
        let options = self.gcs_fault_tolerance_options.as_ref();
        let standby = options.and_then(|options| options.active_passive_head_options.as_ref());
        standby.is_some_and(|standby| standby.enabled)
    }

    pub fn templates(&self) -> impl Iterator<Item = (String, &Template)> {
        let head = (Role::Head.name().to_owned(), &self.head_group_spec.template);
        let workers = self.worker_group_specs.iter();
        std::iter::once(head).chain(workers.map(|group| (group.pod_set(), &group.template)))
    }

    pub(super) fn templates_mut(&mut self) -> impl Iterator<Item = (String, &mut Template)> {
        let head = (Role::Head.name().to_owned(), &mut self.head_group_spec.template);
        let workers = self.worker_group_specs.iter_mut();
        std::iter::once(head).chain(workers.map(|group| (group.pod_set(), &mut group.template)))
    }
}

//! RayCluster, RayJob and RayService as one type.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Condition, DecodeError, Kind, Meta, Requirements, Role, Started, StringMap, Target, Template,
    decode, keys,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ray {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: Spec,
    #[serde(skip)]
    pub status: Status,
    /// Why the spec could not be read. It is then empty, but for `suspend`.
    #[serde(skip)]
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Spec {
    Cluster(Box<ClusterSpec>),
    Job(Box<JobSpec>),
    Service(Box<ServiceSpec>),
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    pub suspend: Option<bool>,
    pub managed_by: Option<String>,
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
    pub tls_options: Option<Tls>,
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
pub struct FaultTolerance {
    backend: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryServer {
    pub collector_options: Option<ContainerOptions>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Tls {
    #[serde(default)]
    pub enabled: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub suspend: Option<bool>,
    pub managed_by: Option<String>,
    pub ray_cluster_spec: Option<ClusterSpec>,
    pub submitter_pod_template: Option<Template>,
    pub shutdown_after_job_finishes: Option<bool>,
    pub deletion_strategy: Option<Value>,
    #[serde(skip_serializing)]
    pub submission_mode: SubmissionMode,
    #[serde(skip_serializing)]
    pub cluster_selector: StringMap,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum SubmissionMode {
    #[default]
    K8sJobMode,
    SidecarMode,
    #[serde(rename = "InteractiveMode")]
    Interactive,
    #[serde(other)]
    Http,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSpec {
    pub suspend: Option<bool>,
    pub managed_by: Option<String>,
    pub ray_cluster_config: ClusterSpec,
}

/// The status fields of all three kinds; each kind fills its own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Vec<Condition>,
    pub desired_worker_replicas: i64,
    pub job_deployment_status: JobState,
    pub job_status: String,
    pub ray_cluster_name: String,
    pub reason: String,
    pub message: String,
    pub start_time: Option<Timestamp>,
    pub end_time: Option<Timestamp>,
    pub active_service_status: ServingCluster,
    pub pending_service_status: ServingCluster,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServingCluster {
    pub ray_cluster_name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum JobState {
    /// KubeRay has not looked at it yet, or is about to start it again.
    #[default]
    #[serde(rename = "")]
    New,
    Initializing,
    Waiting,
    Running,
    Complete,
    Failed,
    ValidationFailed,
    /// Suspending, suspended or retrying.
    #[serde(other)]
    BetweenRuns,
}

impl WorkerGroup {
    pub fn pod_set(&self) -> String {
        Role::worker_set(&self.group_name)
    }

    pub fn pod_count(&self) -> u32 {
        self.pods_of(if self.suspend { 0 } else { self.bounded(self.replicas.unwrap_or(0)) })
    }

    pub fn min_pod_count(&self) -> u32 {
        self.pods_of(self.min_replicas).min(self.pod_count())
    }

    /// Whether an autoscaler could add a replica beside one that runs.
    pub fn has_range(&self) -> bool {
        self.bounded(i32::MAX) > self.min_replicas.max(1)
    }

    fn bounded(&self, replicas: i32) -> i32 {
        replicas.min(self.max_replicas.unwrap_or(i32::MAX)).max(self.min_replicas)
    }

    /// Asks for no more replicas than it takes to have this many pods.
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

    /// Asks for so many pods fewer, as Ray's autoscaler would.
    pub fn scale_down(&mut self, by: usize, workers_to_delete: Vec<String>) {
        let left = self.pod_count().saturating_sub(by.try_into().unwrap_or(u32::MAX));
        self.lower_to(left.max(self.min_pod_count()));
        self.set_workers_to_delete(workers_to_delete);
    }

    pub fn set_workers_to_delete(&mut self, names: Vec<String>) {
        let workers_to_delete = if names.is_empty() { None } else { Some(names) };
        self.scale_strategy = Some(ScaleStrategy { workers_to_delete });
    }

    /// Whether its new pods wait for us.
    pub fn is_gated(&self) -> bool {
        keys::QUOTA_GATES.iter().any(|gate| self.template.spec.has_gate(gate))
    }

    /// How many pods make one replica.
    pub fn hosts(&self) -> u32 {
        self.pods_of(1)
    }

    fn pods_of(&self, replicas: i32) -> u32 {
        // KubeRay's first update of the object drops an explicit 0, which then defaults to 1.
        let hosts = self.num_of_hosts.unwrap_or(1).max(1);
        u32::try_from(replicas.saturating_mul(hosts)).unwrap_or(0)
    }
}

impl ClusterSpec {
    fn templates_mut(&mut self) -> impl Iterator<Item = (String, &mut Template)> {
        let head = (Role::Head.name().to_owned(), &mut self.head_group_spec.template);
        let workers = self.worker_group_specs.iter_mut();
        std::iter::once(head).chain(workers.map(|group| (group.pod_set(), &mut group.template)))
    }
}

impl Ray {
    /// Fails only on unreadable metadata; an unreadable spec becomes [`Ray::fault`].
    pub fn decode(kind: Kind, json: &str) -> Result<Self, DecodeError> {
        let whole = match kind {
            Kind::RayJob => Self::read(json, Spec::Job),
            Kind::RayService => Self::read(json, Spec::Service),
            _ => Self::read(json, Spec::Cluster),
        };
        let mut ray = whole.or_else(|fault| Self::salvage(kind, json, fault))?;
        // The copy that kubectl keeps is as large as the object, and the key is all we need.
        if ray.meta.annotations.contains_key(keys::LAST_APPLIED) {
            ray.meta.annotate(keys::LAST_APPLIED, "");
        }
        Ok(ray)
    }

    fn read<S: DeserializeOwned>(json: &str, wrap: fn(S) -> Spec) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Whole<S> {
            #[serde(default)]
            metadata: Meta,
            spec: S,
            #[serde(default)]
            status: Status,
        }
        let Whole { metadata: meta, spec, status } = decode(json)?;
        Ok(Self { meta, spec: wrap(spec), status, fault: None })
    }

    fn salvage(kind: Kind, json: &str, fault: DecodeError) -> Result<Self, DecodeError> {
        let whole: Value = decode(json)?;
        let Ok(meta) = decode(&whole["metadata"].to_string()) else { return Err(fault) };
        let mut ray = Self {
            meta,
            spec: match kind {
                Kind::RayJob => Spec::Job(Box::default()),
                Kind::RayService => Spec::Service(Box::default()),
                _ => Spec::Cluster(Box::default()),
            },
            status: decode(&whole["status"].to_string()).unwrap_or_default(),
            fault: Some(fault.to_string()),
        };
        *ray.suspend_mut() = whole["spec"]["suspend"].as_bool();
        *ray.managed_by_mut() = whole["spec"]["managedBy"].as_str().map(str::to_owned);
        Ok(ray)
    }

    pub fn kind(&self) -> Kind {
        match self.spec {
            Spec::Cluster(_) => Kind::RayCluster,
            Spec::Job(_) => Kind::RayJob,
            Spec::Service(_) => Kind::RayService,
        }
    }

    pub fn target(&self) -> Target {
        Target::of(self.kind(), &self.meta)
    }

    pub fn job(&self) -> Option<&JobSpec> {
        match &self.spec {
            Spec::Job(job) => Some(job),
            _ => None,
        }
    }

    /// The cluster that this object is, or makes.
    pub fn cluster(&self) -> Option<&ClusterSpec> {
        match &self.spec {
            Spec::Cluster(cluster) => Some(cluster),
            Spec::Job(job) => job.ray_cluster_spec.as_ref().filter(|_| !self.borrows_cluster()),
            Spec::Service(service) => Some(&service.ray_cluster_config),
        }
    }

    pub fn worker_groups(&self) -> &[WorkerGroup] {
        self.cluster().map_or(&[], |cluster| &cluster.worker_group_specs)
    }

    pub fn worker_group(&self, pod_set: &str) -> Option<&WorkerGroup> {
        self.worker_groups().iter().find(|group| group.pod_set() == pod_set)
    }

    pub fn cluster_mut(&mut self) -> Option<&mut ClusterSpec> {
        match &mut self.spec {
            Spec::Cluster(cluster) => Some(cluster),
            Spec::Job(job) => job.ray_cluster_spec.as_mut(),
            Spec::Service(service) => Some(&mut service.ray_cluster_config),
        }
    }

    /// The template of the head or of a worker group, by the name of its PodSet.
    pub fn template(&self, pod_set: &str) -> Option<&Template> {
        let group = self.worker_group(pod_set);
        let head = self.cluster().filter(|_| pod_set == Role::Head.name());
        head.map(|cluster| &cluster.head_group_spec.template).or(group.map(|group| &group.template))
    }

    /// Calls `visit` with each pod template and the name of its PodSet.
    pub fn edit_templates(&mut self, mut visit: impl FnMut(&str, &mut Template)) {
        for (name, template) in self.cluster_mut().into_iter().flat_map(ClusterSpec::templates_mut)
        {
            visit(&name, template);
        }
        if let Spec::Job(job) = &mut self.spec
            && let Some(template) = &mut job.submitter_pod_template
        {
            visit(Role::Submitter.name(), template);
        }
    }

    pub fn is_suspended(&self) -> bool {
        match &self.spec {
            Spec::Cluster(cluster) => cluster.suspend == Some(true),
            Spec::Job(job) => job.suspend == Some(true),
            Spec::Service(service) => service.suspend == Some(true),
        }
    }

    pub fn suspend_mut(&mut self) -> &mut Option<bool> {
        match &mut self.spec {
            Spec::Cluster(cluster) => &mut cluster.suspend,
            Spec::Job(job) => &mut job.suspend,
            Spec::Service(service) => &mut service.suspend,
        }
    }

    /// Sets `suspend: false` in the spec of the cluster that it makes.
    pub fn resume_cluster_spec(&mut self) {
        self.cluster_mut().into_iter().for_each(|cluster| cluster.suspend = Some(false));
    }

    /// Whether KubeRay is asked to run it.
    pub fn is_on(&self) -> bool {
        !self.is_suspended() && !self.meta.is_terminating()
    }

    /// An empty label names no queue.
    pub fn queue(&self) -> Option<&str> {
        self.meta.label(keys::QUEUE).filter(|name| !name.is_empty())
    }

    /// Whether the webhook has put off a request to delete it.
    pub fn is_deletion_deferred(&self) -> bool {
        self.kind() == Kind::RayCluster
            && !self.meta.is_terminating()
            && self.meta.annotation(keys::DELETION_REQUESTED).is_some()
    }

    /// Whether it is a deleted cluster that waits for its jobs.
    pub fn is_draining(&self) -> bool {
        let is_deleted = self.meta.is_terminating() || self.is_deletion_deferred();
        self.kind() == Kind::RayCluster
            && self.meta.has_finalizer(keys::DRAIN_FINALIZER)
            && is_deleted
    }

    pub fn is_paused(&self) -> bool {
        self.meta.has_flag(keys::PAUSED)
    }

    pub fn has_ended(&self) -> bool {
        use JobState::{Complete, Failed, ValidationFailed};
        matches!(self.status.job_deployment_status, Complete | Failed | ValidationFailed)
    }

    pub fn borrows_cluster(&self) -> bool {
        self.job().is_some_and(|job| !job.cluster_selector.is_empty())
    }

    pub fn selected_cluster(&self) -> Option<&str> {
        self.job()?.cluster_selector.text(keys::RAY_CLUSTER)
    }

    /// Does not block deletion: a Workload outlives its owner for as long as the pods do.
    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind().api_version().to_owned(),
            kind: self.kind().name().to_owned(),
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(false),
        }
    }

    /// Whether KubeRay would act on `suspend: true` now.
    pub fn heeds_suspend(&self) -> bool {
        let awaits_submission = self.status.job_deployment_status == JobState::Waiting;
        !(self.meta.is_terminating()
            || self.has_ended()
            || self.borrows_cluster()
            || awaits_submission)
    }

    /// Whether its cluster keeps state in Redis, which a Job cleans up on deletion.
    pub fn uses_redis(&self) -> bool {
        let Some(cluster) = self.cluster() else { return false };
        match &cluster.gcs_fault_tolerance_options {
            Some(options) => options.backend.as_deref() != Some("rocksdb"),
            None => (self.meta.annotation(keys::RAY_FAULT_TOLERANT))
                .is_some_and(|value| value.eq_ignore_ascii_case("true")),
        }
    }

    pub fn autoscales(&self) -> bool {
        self.cluster().is_some_and(|cluster| cluster.enable_in_tree_autoscaling)
    }

    /// Whether its `replicas` are what an autoscaler asked for, and no longer what its user wrote.
    pub fn was_autoscaled(&self) -> bool {
        let has_run =
            self.meta.has_flag(keys::AUTOSCALED) || self.meta.annotation(keys::STARTED).is_some();
        self.kind() == Kind::RayCluster && self.autoscales() && has_run
    }

    pub fn burst_class(&self) -> Option<&str> {
        self.meta.annotation(keys::BURST_CLASS)
    }

    /// Whether it is expected to grow.
    pub fn is_elastic(&self) -> bool {
        self.meta.has_flag(keys::ELASTIC) || self.autoscales() || self.burst_class().is_some()
    }

    /// Whether a RayJob or RayService made it.
    pub fn is_child(&self) -> bool {
        let owner = self.meta.controller().map(|(kind, _)| kind);
        self.kind() == Kind::RayCluster && matches!(owner, Some(Kind::RayJob | Kind::RayService))
    }

    pub fn prebuilt_workload(&self) -> Option<&str> {
        let names = [self.meta.annotation(keys::PREBUILT), self.meta.label(keys::PREBUILT)];
        names.into_iter().flatten().find(|name| !name.is_empty())
    }

    pub fn started(&self) -> Option<Started> {
        serde_json::from_str(self.meta.annotation(keys::STARTED)?).ok()
    }

    /// Whether it has a record of running on a reservation.
    pub fn is_recorded(&self) -> bool {
        self.started().is_some_and(|started| !started.unadmitted)
    }

    /// The UID of the object that its pods are charged to.
    pub fn claim(&self) -> String {
        // The record comes first: a running cluster keeps its reservation when its owner changes.
        let job = || self.meta.controller_of_kind(Kind::RayJob).filter(|_| self.is_child());
        match self.started() {
            Some(started) => started.claim,
            None => job().map_or(&self.meta.uid, |job| &job.uid).clone(),
        }
    }
}

impl std::fmt::Display for Ray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind().name(), self.meta.name)
    }
}

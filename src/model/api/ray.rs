//! RayCluster, RayJob and RayService as one type.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ClusterSpec, Condition, DecodeError, Kind, Marks, Meta, Role, StartRecord, StringMap, Target,
    Template, WorkerGroup, decode, keys,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ray {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: Spec,
    #[serde(skip)]
    pub status: RayStatus,
    /// Why the spec could not be read. `spec` then has only `suspend` and `managedBy`.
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
pub struct RayStatus {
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
    /// Set only for incremental upgrades.
    pub target_capacity: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum JobState {
    /// KubeRay has not looked at the job yet, or is about to start it again.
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
            status: RayStatus,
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
        Target::for_object(self.kind(), &self.meta)
    }

    pub fn marks(&self) -> Marks<'_> {
        Marks::read(&self.meta)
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
            Spec::Job(_) if self.borrows_cluster() => None,
            Spec::Job(job) => job.ray_cluster_spec.as_ref(),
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
        if pod_set == Role::Head.name() {
            return Some(&self.cluster()?.head_group_spec.template);
        }
        Some(&self.worker_group(pod_set)?.template)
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

    pub fn suspend(&self) -> Option<bool> {
        match &self.spec {
            Spec::Cluster(cluster) => cluster.suspend,
            Spec::Job(job) => job.suspend,
            Spec::Service(service) => service.suspend,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.suspend() == Some(true)
    }

    pub fn suspend_mut(&mut self) -> &mut Option<bool> {
        match &mut self.spec {
            Spec::Cluster(cluster) => &mut cluster.suspend,
            Spec::Job(job) => &mut job.suspend,
            Spec::Service(service) => &mut service.suspend,
        }
    }

    /// Sets `suspend: false` in the spec of the cluster that this object makes.
    pub fn resume_cluster_spec(&mut self) {
        if let Some(cluster) = self.cluster_mut() {
            cluster.suspend = Some(false);
        }
    }

    /// Whether KubeRay is asked to run the object.
    pub fn is_on(&self) -> bool {
        !self.is_suspended() && !self.meta.is_terminating()
    }

    /// Whether the webhook has put off a request to delete this RayCluster.
    pub fn is_deletion_deferred(&self) -> bool {
        self.kind() == Kind::RayCluster
            && !self.meta.is_terminating()
            && self.meta.annotation(keys::DELETION_REQUESTED).is_some()
    }

    /// Whether this is a deleted cluster that waits for its jobs.
    pub fn is_draining(&self) -> bool {
        let is_deleted = self.meta.is_terminating() || self.is_deletion_deferred();
        self.kind() == Kind::RayCluster
            && self.meta.has_finalizer(keys::DRAIN_FINALIZER)
            && is_deleted
    }

    pub fn is_paused(&self) -> bool {
        self.meta.has_flag(keys::PAUSED) || self.is_idle_suspended()
    }

    pub fn is_idle_suspended(&self) -> bool {
        matches!(&self.spec, Spec::Cluster(cluster) if cluster.idle_suspend)
    }

    /// Why KubeRay will not run this RayCluster or RayService. A RayJob fails instead.
    pub fn rejection(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        match conditions.find(|condition| condition.reason == "ValidationFailed") {
            Some(condition) => Some(&condition.message),
            None => self.marks().rejected,
        }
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

    /// The reference does not block deletion, because a Workload outlives its owner for as long as the pods do.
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

    /// Whether the object's cluster keeps state in Redis, which a Job cleans up on deletion.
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

    /// Whether the cluster's `replicas` are what an autoscaler asked for, and not what the user wrote.
    pub fn was_autoscaled(&self) -> bool {
        if self.kind() != Kind::RayCluster || !self.autoscales() {
            return false;
        }
        let marks = self.marks();
        marks.was_autoscaled || marks.start_record.is_some()
    }

    pub fn burst_class(&self) -> Option<&str> {
        self.meta.annotation(keys::BURST_CLASS)
    }

    /// Whether the object is expected to grow.
    pub fn is_elastic(&self) -> bool {
        self.meta.has_flag(keys::ELASTIC) || self.autoscales() || self.burst_class().is_some()
    }

    /// Whether this is a RayCluster that a RayJob or RayService made.
    pub fn is_child(&self) -> bool {
        let owner = self.meta.controller().map(|(kind, _)| kind);
        self.kind() == Kind::RayCluster && matches!(owner, Some(Kind::RayJob | Kind::RayService))
    }

    pub fn prebuilt_workload(&self) -> Option<&str> {
        let names = [self.meta.annotation(keys::PREBUILT), self.meta.label(keys::PREBUILT)];
        names.into_iter().flatten().find(|name| !name.is_empty())
    }

    pub fn started(&self) -> Option<StartRecord> {
        serde_json::from_str(self.meta.annotation(keys::STARTED)?).ok()
    }

    /// Whether the object's start record says that it runs on a reservation.
    pub fn is_recorded(&self) -> bool {
        self.started().is_some_and(|started| !started.unadmitted)
    }

    /// The UID of the object that this object's pods are charged to.
    pub fn claim(&self) -> String {
        // The record comes first: a running cluster keeps its reservation when its owner changes.
        if let Some(record) = self.started() {
            return record.claim;
        }
        match self.meta.controller_of_kind(Kind::RayJob) {
            Some(job) if self.is_child() => job.uid.clone(),
            _ => self.meta.uid.clone(),
        }
    }
}

impl std::fmt::Display for Ray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind().name(), self.meta.name)
    }
}

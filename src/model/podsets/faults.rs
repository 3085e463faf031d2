//! Why a Ray object cannot be queued. Each message gives the cause and the fix.

use super::topology;
use crate::model::api::names::{is_dns_label, is_dns_subdomain, is_label_key};
use crate::model::api::{Meta, PodSet, Ray, Role, SubmissionMode, keys};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("the spec cannot be read: {0}")]
    Unreadable(String),
    #[error("it needs {needed} PodSets and the installed Kueue allows {limit}; merge or remove worker groups{}", cleanup_hint(*.has_cleanup))]
    TooManyPodSets { needed: usize, limit: usize, has_cleanup: bool },
    #[error(
        "two PodSets would be named {0:?}; rename that worker group (case is ignored, and head, submitter and redis-cleanup are taken where those pods exist)"
    )]
    NameCollision(String),
    #[error(
        "the worker group name {0:?} cannot name a PodSet; use at most 63 letters, digits and dashes"
    )]
    BadGroupName(String),
    #[error("PodSet {0:?}: {1}")]
    BadTemplate(String, String),
    #[error("PodSet {0:?}: {1}")]
    BadTopology(String, topology::TopologyError),
    #[error("the annotation {key} is {0:?}; it must list distinct names of at most 63 characters, such as example.com/approval", key = keys::GATED_BY)]
    BadAdmissionGates(String),
    #[error("the label {key} is {0:?}; it must be a positive number of seconds", key = keys::TIME_LIMIT)]
    BadTimeLimit(String),
    #[error("the label {key} is {name:?}; it must be the name of a LocalQueue")]
    BadQueueName { key: &'static str, name: String },
    #[error("spec.deletionStrategy: {0}")]
    BadDeletionStrategy(String),
    #[error("it has neither rayClusterSpec nor clusterSelector; set one of them")]
    NoCluster,
    #[error("the annotation {key} lets Ray resize its pods beyond their quota; remove it, and request the largest size", key = keys::RAY_IN_PLACE_RESIZE)]
    ResizesInPlace,
    #[error(
        "gcsFaultToleranceOptions.activePassiveHeadOptions adds a second head, which rayquota cannot count yet; turn it off"
    )]
    StandbyHead,
    #[error("MultiKueue sends it to a worker cluster, where {0}")]
    NotForMultiKueue(&'static str),
}

fn cleanup_hint(has_cleanup: bool) -> &'static str {
    if has_cleanup {
        ", or ask an admin for `redisCleanup.placement: head`, which saves one"
    } else {
        ""
    }
}

pub fn faults(ray: &Ray, sets: &[PodSet], limit: usize) -> Vec<Fault> {
    if let Some(fault) = &ray.fault {
        return vec![Fault::Unreadable(fault.clone())];
    }
    let mut found = Vec::new();
    if ray.cluster().is_none() && !ray.borrows_cluster() {
        found.push(Fault::NoCluster);
    }
    if ray.meta.annotation(keys::RAY_IN_PLACE_RESIZE).is_some_and(|limits| !limits.is_empty()) {
        found.push(Fault::ResizesInPlace);
    }
    if ray.cluster().is_some_and(|cluster| cluster.has_standby_head()) {
        found.push(Fault::StandbyHead);
    }
    if sets.len() > limit {
        let has_cleanup = sets.iter().any(|set| set.role() == Role::RedisCleanup);
        // The checks below take a time that grows with the square of the number of PodSets.
        return vec![Fault::TooManyPodSets { needed: sets.len(), limit, has_cleanup }];
    }
    for (index, set) in sets.iter().enumerate() {
        if !is_dns_label(&set.name) {
            found.push(Fault::BadGroupName(set.name.clone()));
        }
        if sets.iter().take(index).any(|earlier| earlier.name == set.name) {
            found.push(Fault::NameCollision(set.name.clone()));
        }
        if let Some(why) = template_fault(set) {
            found.push(Fault::BadTemplate(set.name.clone(), why));
        }
        if let Err(error) = topology::check(set, sets) {
            found.push(Fault::BadTopology(set.name.clone(), error));
        }
    }
    if let Err(why) = ray.check_deletion_strategy() {
        found.push(Fault::BadDeletionStrategy(why.to_string()));
    }
    if ray.is_dispatched()
        && let Some(why) = multikueue_fault(ray)
    {
        found.push(Fault::NotForMultiKueue(why));
    }
    if let Some(text) = ray.meta.label(keys::TIME_LIMIT)
        && !text.parse::<i32>().is_ok_and(|seconds| seconds > 0)
    {
        found.push(Fault::BadTimeLimit(text.to_owned()));
    }
    if let Some(name) = ray.queue()
        && !is_dns_subdomain(name)
    {
        found.push(Fault::BadQueueName { key: ray.queue_label(), name: name.to_owned() });
    }
    let gates = admission_gates(&ray.meta);
    if !are_valid_and_distinct(&gates) {
        found.push(Fault::BadAdmissionGates(gates.join(",")));
    }
    found
}

fn are_valid_and_distinct(gates: &[&str]) -> bool {
    for (index, gate) in gates.iter().enumerate() {
        let is_valid = gate.contains('/') && gate.len() <= 63 && is_label_key(gate);
        if !is_valid || gates[..index].contains(gate) {
            return false;
        }
    }
    true
}

fn multikueue_fault(ray: &Ray) -> Option<&'static str> {
    let why = if ray.borrows_cluster() {
        "the RayCluster that its clusterSelector names may not exist; give it a rayClusterSpec"
    } else if ray.deletes_itself() {
        "DeleteSelf would make Kueue create and run it again; choose DeleteCluster"
    } else if ray.job().is_some_and(|job| job.submission_mode == SubmissionMode::Interactive) {
        "its jobId could never follow; choose another submissionMode than InteractiveMode"
    } else if ray.meta.has_finalizer(keys::DRAIN_FINALIZER) {
        "Kueue deletes it without waiting for its jobs; remove the finalizer ray.io/wait-for-job-completion"
    } else if ray.meta.annotation(keys::IDLE_TIMEOUT).is_some() {
        "Kueue would start it again after each pause; remove the annotation rayquota.dev/idle-timeout"
    } else {
        return None;
    };
    Some(why)
}

/// Checks the topology request of a PodSet that is alone in its Workload.
pub fn check_topology(set: &PodSet) -> Result<(), Fault> {
    topology::check(set, std::slice::from_ref(set))
        .map_err(|error| Fault::BadTopology(set.name.clone(), error))
}

/// The controllers that must agree before Kueue considers the object.
pub fn admission_gates(meta: &Meta) -> Vec<&str> {
    let listed = meta.annotation(keys::GATED_BY).filter(|list| !list.is_empty());
    listed.into_iter().flat_map(|list| list.split(',')).map(str::trim).collect()
}

fn template_fault(set: &PodSet) -> Option<String> {
    let spec = &set.template.spec;
    if spec.containers.is_empty() {
        return Some("its template has no container; add one".to_owned());
    }
    let negative = spec.negative_resource()?;
    Some(format!("the amount of {negative:?} is negative; make it 0 or more"))
}

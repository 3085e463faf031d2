//! Why a Ray object cannot be queued. Each message gives the cause and the fix.

use super::topology;
use crate::api::{PodSet, Ray, Role, keys};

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
    #[error("the label {key} is {0:?}; it must be a positive number of seconds", key = keys::TIME_LIMIT)]
    BadTimeLimit(String),
    #[error("the label {key} is {0:?}; it must be the name of a LocalQueue", key = keys::QUEUE)]
    BadQueueName(String),
    #[error("spec.deletionStrategy: {0}")]
    BadDeletionStrategy(String),
    #[error("it has neither rayClusterSpec nor clusterSelector; set one of them")]
    NoCluster,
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
    if sets.len() > limit {
        let has_cleanup = sets.iter().any(|set| set.role() == Role::RedisCleanup);
        // Going on would take a time that grows with the square of their number.
        return vec![Fault::TooManyPodSets { needed: sets.len(), limit, has_cleanup }];
    }
    for (index, set) in sets.iter().enumerate() {
        if !is_dns_label(&set.name) {
            found.push(Fault::BadGroupName(set.name.clone()));
        }
        if sets.iter().take(index).any(|earlier| earlier.name == set.name) {
            found.push(Fault::NameCollision(set.name.clone()));
        }
        found.extend(template_fault(set).map(|why| Fault::BadTemplate(set.name.clone(), why)));
    }
    found.extend(ray.check_deletion_strategy().err().map(Fault::BadDeletionStrategy));
    let time_limit = ray.meta.label(keys::TIME_LIMIT);
    let bad_limit = time_limit.filter(|text| !text.parse::<i32>().is_ok_and(|seconds| seconds > 0));
    found.extend(bad_limit.map(|text| Fault::BadTimeLimit(text.to_owned())));
    let bad_queue = ray.queue().filter(|name| !name.split('.').all(is_dns_label));
    found.extend(bad_queue.map(|name| Fault::BadQueueName(name.to_owned())));
    found
}

fn template_fault(set: &PodSet) -> Option<String> {
    let spec = &set.template.spec;
    if spec.containers.is_empty() {
        return Some("its template has no container; add one".to_owned());
    }
    let negative = spec
        .negative_resource()
        .map(|name| format!("the amount of {name:?} is negative; make it 0 or more"));
    negative.or_else(|| topology::request(&set.template).err())
}

pub fn is_dns_label(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

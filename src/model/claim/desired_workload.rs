//! The Workloads that we would create.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use super::{Claim, Context, Subject};
use crate::model::api::{
    ConditionType, Kind, Meta, PodSet, Ray, Role, Workload, WorkloadSpec, keys, short_hash,
};
use crate::model::catalog::{Absence, Catalog};
use crate::model::podsets::{Fault, Fingerprint, Growth, faults, growth};

#[derive(Debug, thiserror::Error)]
pub enum CannotQueue {
    #[error("it is gone")]
    Gone,
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("{} {name:?} does not exist; create it, or name another", kind.name())]
    NoPriorityClass { kind: Kind, name: String },
    #[error(
        "the prebuilt Workload {0:?} does not exist, or has another owner; create it, or name another"
    )]
    PrebuiltMissing(String),
    #[error("the prebuilt Workload {0:?} is finished: {1}; name a new one, or none")]
    PrebuiltFinished(String, String),
    #[error(
        "{0} cannot grow on the reservation of its deleted RayJob; suspend and resume it to queue it by itself"
    )]
    Orphaned(String),
}

/// The core that we would queue for the claim now.
pub fn core(claim: &Claim, subject: &Subject, context: &Context) -> Result<Workload, CannotQueue> {
    check(subject, context)?;
    let builder = WorkloadBuilder::new(claim)?;
    let mut workload = builder.build(subject.pod_sets.clone(), context);
    if let Err(missing) = builder.set_priority(&mut workload.spec, context) {
        // A PriorityClass is changed by deleting it, and that must cost nobody their place.
        workload.spec.copy_priority(&claim.workloads.first().ok_or(missing)?.spec);
    }
    stay_below_serving_cluster(&mut workload.spec, claim);
    Ok(seal(workload, subject.as_written.as_ref().map(Fingerprint::new)))
}

/// Kueue knows no owners, and would let a service's new cluster preempt the one that serves.
pub fn stay_below_serving_cluster(spec: &mut WorkloadSpec, claim: &Claim) {
    let serving = claim.active_sibling().and_then(|sibling| sibling.core);
    let Some(serving) = serving.filter(|core| core.has_reservation()) else { return };
    // Kueue would raise the number along with the value of a class that the two do not share.
    if spec.priority_class_ref != serving.spec.priority_class_ref {
        spec.priority_class_ref = None;
        spec.priority = spec.priority.map(|priority| priority.min(serving.priority()));
    }
}

/// The first reason why the object cannot be queued.
pub fn check(subject: &Subject, context: &Context) -> Result<(), Fault> {
    let Some(ray) = &subject.as_written else { return Ok(()) };
    let limit = context.catalog.versions.pod_set_limit;
    match faults(ray, &subject.pod_sets, limit).into_iter().next() {
        Some(fault) => Err(fault),
        None => Ok(()),
    }
}

/// How a prebuilt Workload falls short of the object. It need not have a PodSet for the cleanup.
pub fn shortfall(prebuilt: &Workload, subject: &Subject) -> Option<Growth> {
    let mut wanted = subject.pod_sets.clone();
    wanted.retain(|set| set.role() != Role::RedisCleanup);
    // A cluster that has run on it asks again for the bursts that it had.
    let has_run = prebuilt.status.accumulated_past_execution_time_seconds.is_some()
        || prebuilt.condition(ConditionType::PODS_READY).is_some();
    let grows = has_run
        && subject.current.is_some_and(|ray| ray.kind() == Kind::RayCluster)
        && !subject.awaits_whole_cluster();
    let is_beyond_bursts =
        |short: &Growth| matches!(short, Growth::Pod { .. }) || Role::named(short.set()).is_some();
    growth(&prebuilt.held_sets(), &wanted)
        .into_iter()
        .find(|short| !grows || is_beyond_bursts(short))
}

/// Whether it is the Workload that we would queue now.
pub fn is_up_to_date(
    workload: &Workload,
    claim: &Claim,
    subject: &Subject,
    context: &Context,
) -> bool {
    match claim.prebuilt_in_use() {
        Some(name) => name == workload.meta.name && shortfall(workload, subject).is_none(),
        None => core(claim, subject, context).is_ok_and(|desired| is_same(workload, &desired)),
    }
}

/// Whether the object can start on this reservation. Giving it up for something like a new label
/// would throw away what its admission checks have done so far.
pub fn is_served_by(
    reserved: &Workload,
    claim: &Claim,
    subject: &Subject,
    context: &Context,
) -> bool {
    if is_up_to_date(reserved, claim, subject, context) {
        return true;
    }
    claim.prebuilt_in_use().is_none()
        && core(claim, subject, context).is_ok_and(|desired| serves_as_well(reserved, desired))
}

fn serves_as_well(reserved: &Workload, desired: Workload) -> bool {
    let held = &reserved.spec.pod_sets;
    let mut wanted = desired.spec.pod_sets;
    if reserved.is_adopted() {
        wanted.retain(|set| set.role() != Role::RedisCleanup);
    }
    let asks_for_the_same = reserved.meta.annotation(keys::FINGERPRINT)
        == desired.meta.annotation(keys::FINGERPRINT)
        && growth(&wanted, held).is_empty();
    let goes_to_the_same_nodes = held.iter().zip(&wanted).all(|(old, new)| {
        old.template.spec.tolerations == new.template.spec.tolerations
            && old.template.spec.affinity == new.template.spec.affinity
    });
    reserved.spec.queue_name == desired.spec.queue_name
        && reserved.spec.maximum_execution_time_seconds
            == desired.spec.maximum_execution_time_seconds
        && growth(held, &wanted).is_empty()
        && (reserved.is_adopted() || asks_for_the_same)
        && goes_to_the_same_nodes
}

/// Makes the Workloads of a claim. `owner` and `subject` differ for a RayService, which owns a
/// Workload for each of its clusters.
#[derive(Clone, Copy)]
pub struct WorkloadBuilder<'a> {
    pub owner: &'a Ray,
    pub subject: &'a Ray,
}

impl<'a> WorkloadBuilder<'a> {
    pub fn new(claim: &Claim<'a>) -> Result<Self, CannotQueue> {
        let (owner, subject) = claim.owner().zip(claim.subject).ok_or(CannotQueue::Gone)?;
        Ok(Self { owner, subject })
    }

    /// A name of the form that Kueue uses. `variant` tells apart the Workloads of one owner.
    pub fn name(&self, variant: Option<&str>) -> String {
        let kind = self.owner.kind();
        let meta = &self.owner.meta;
        let mut lines = vec![kind.name(), kind.group(), &meta.name, &meta.uid];
        if let Some(variant) = variant {
            lines.push(variant);
        } else if self.subject.meta.uid != meta.uid {
            lines.push(&self.subject.meta.uid);
        }
        let hash = short_hash(&lines.join("\n"), 5);
        let stem: String =
            format!("{}-{}", kind.name().to_lowercase(), meta.name).chars().take(247).collect();
        format!("{}-{hash}", stem.trim_end_matches('.'))
    }

    /// The Workload has no priority yet, since looking that up can fail.
    pub fn build(&self, pod_sets: Vec<PodSet>, context: &Context) -> Workload {
        let owner = &self.owner.meta;
        let mut meta =
            Meta { name: self.name(None), namespace: owner.namespace.clone(), ..Meta::default() };
        let is_copied = |key: &str| {
            context.config.label_keys_to_copy.iter().any(|copied| copied == key)
                && ![keys::JOB_UID, keys::MULTIKUEUE_ORIGIN].contains(&key)
                && !keys::is_ours(key)
        };
        meta.labels = owner.labels.only(is_copied);
        meta.annotations = owner.annotations.only(is_passed_on);
        if !owner.uid.is_empty() {
            tie_to_owner(&mut meta, self.owner, context.catalog);
            mark_as_ours(&mut meta, &self.subject.meta.uid);
        }
        meta.annotate(keys::SUBJECT, self.subject.to_string());
        let spec = WorkloadSpec {
            queue_name: self.owner.queue().unwrap_or_default().to_owned(),
            pod_sets,
            maximum_execution_time_seconds: owner
                .label(keys::TIME_LIMIT)
                .and_then(|text| text.parse().ok()),
            ..WorkloadSpec::default()
        };
        Workload { meta, spec, ..Workload::default() }
    }

    pub fn set_priority(
        &self,
        spec: &mut WorkloadSpec,
        context: &Context,
    ) -> Result<(), CannotQueue> {
        spec.priority = Some(0);
        if let Some(name) = self.owner.meta.label(keys::PRIORITY_CLASS)
            && !name.is_empty()
        {
            return set_class(spec, Kind::WorkloadPriorityClass, name.to_owned(), context.catalog);
        }
        let mut pod_classes =
            spec.pod_sets.iter().map(|set| set.template.spec.priority_class_name.as_str());
        let named_by_pods = pod_classes.find(|name| !name.is_empty());
        match named_by_pods.or(context.catalog.default_priority_class()).map(str::to_owned) {
            Some(name) => set_class(spec, Kind::PriorityClass, name, context.catalog),
            None => Ok(()),
        }
    }
}

fn set_class(
    spec: &mut WorkloadSpec,
    kind: Kind,
    name: String,
    catalog: &Catalog,
) -> Result<(), CannotQueue> {
    match catalog.priority(kind, &name) {
        Err(Absence::Missing) => return Err(CannotQueue::NoPriorityClass { kind, name }),
        value => spec.set_priority(kind, &name, value.ok()),
    }
    Ok(())
}

pub fn mark_as_ours(meta: &mut Meta, claim: &str) {
    meta.labels.set(keys::CLAIM, claim.to_owned());
    meta.set_finalizer(keys::PODS_FINALIZER, true);
}

/// Makes the Ray object the Workload's controller, unless the built-in integration could see that.
/// It finishes every Workload of a deleted Ray object at once, whatever the object's labels are.
pub fn tie_to_owner(meta: &mut Meta, owner: &Ray, catalog: &Catalog) {
    if owner.own_queue().is_some() || catalog.built_in.is_on_for(owner.kind()) {
        meta.owner_references.retain(|reference| reference.uid != owner.meta.uid);
        if owner.kind() == Kind::RayService {
            meta.annotate(keys::OWNER, owner.to_string());
        }
    } else if meta.controller().is_none() {
        meta.owner_references.push(owner.owner_reference());
    }
}

/// Makes the namespace an owner, since Kueue frees the quota of a Workload that has lost all its owners.
/// A Workload that has a controller also gets the label by which Kueue's tools find it.
pub fn identify(meta: &mut Meta, catalog: &Catalog) {
    let Some(namespace) = catalog.namespace_uid(&meta.namespace) else {
        meta.labels.remove(keys::JOB_UID);
        return;
    };
    match meta.any_controller().cloned() {
        Some(owner) => {
            if owner.kind == Kind::RayService.name() {
                meta.annotate(keys::OWNER, format!("{}/{}", owner.kind, owner.name));
            }
            meta.labels.set(keys::JOB_UID, owner.uid);
        }
        None => meta.labels.remove(keys::JOB_UID),
    }
    meta.owner_references.retain(|other| other.uid != namespace);
    meta.owner_references.push(OwnerReference {
        api_version: Kind::Namespace.api_version().to_owned(),
        kind: Kind::Namespace.name().to_owned(),
        name: meta.namespace.clone(),
        uid: namespace.to_owned(),
        ..OwnerReference::default()
    });
}

/// The annotations that a Workload takes from its owner.
pub fn is_passed_on(key: &str) -> bool {
    key == keys::GATED_BY || key.starts_with(keys::PROVISIONING_PREFIX)
}

/// Adds the fingerprint and the digest. Comparing digests, not specs, keeps us from rewriting a
/// Workload for ever over a field that the API server or Kueue has defaulted.
pub fn seal(mut desired: Workload, fingerprint: Option<Fingerprint>) -> Workload {
    if let Some(fingerprint) = fingerprint {
        desired.meta.annotate(keys::FINGERPRINT, json!(fingerprint).to_string());
    }
    // Kueue itself keeps the number in step with the class.
    let spec = WorkloadSpec { priority: None, ..desired.spec.clone() };
    let content = serde_json::to_string(&(&desired.meta.labels, &desired.meta.annotations, spec));
    desired.meta.annotate(keys::DIGEST, short_hash(&content.unwrap_or_default(), 16));
    desired
}

pub fn is_same(stored: &Workload, desired: &Workload) -> bool {
    stored.meta.annotation(keys::DIGEST) == desired.meta.annotation(keys::DIGEST)
}

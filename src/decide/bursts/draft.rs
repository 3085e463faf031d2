//! The Workload of a new burst: its priority, its name and its PodSet.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::sizes::Need;
use crate::model::api::{Kind, PodSet, TopologyRequest, Workload, items, keys};
use crate::model::catalog::{Absence, Catalog};
use crate::model::claim::desired_workload::{self, CannotQueue, WorkloadBuilder};
use crate::model::claim::{Claim, Context};
use crate::model::podsets::growth;

/// Kueue compares a PodSet's node selector only with the labels that a flavor has, so it would grant
/// pods that are tied to one flavor's nodes the quota of another that has other keys. This rules those out.
pub fn keep_off_other_flavors(set: &mut PodSet, catalog: &Catalog) {
    let spec = &mut *set.template.spec;
    let mut keys: BTreeSet<&str> = BTreeSet::new();
    for flavor in catalog.flavors() {
        if flavor.node_labels.keys().all(|key| !spec.node_selector.contains_key(key)) {
            keys.extend(flavor.node_labels.keys());
        }
    }
    if keys.is_empty() {
        return;
    }
    let absent = keys.iter().map(|key| json!({"key": key, "operator": "DoesNotExist"}));
    let field = "requiredDuringSchedulingIgnoredDuringExecution";
    let own: Vec<&Value> =
        items(&spec.affinity["nodeAffinity"][field]["nodeSelectorTerms"]).collect();
    let narrowed = |term: &Value| {
        let all: Value = items(&term["matchExpressions"]).cloned().chain(absent.clone()).collect();
        json!({"matchExpressions": all, "matchFields": items(&term["matchFields"]).collect::<Vec<_>>()})
    };
    let terms: Value = if own.is_empty() {
        json!([narrowed(&Value::Null)])
    } else {
        own.into_iter().map(narrowed).collect()
    };
    json_patch::merge(
        &mut spec.affinity,
        &json!({"nodeAffinity": {field: {"nodeSelectorTerms": terms}}}),
    );
}

/// A burst has the priority of its core, or that of `class` if that is lower.
/// Kueue's preemption knows no owners, so a burst
/// that outranked its core would evict it.
pub fn priority(
    class: Option<&str>,
    core: &Workload,
    claim: &Claim,
    catalog: &Catalog,
) -> Result<i32, CannotQueue> {
    let ceiling = priority_ceiling(core, claim, catalog);
    let Some(name) = class else { return Ok(ceiling) };
    let kind = Kind::WorkloadPriorityClass;
    match catalog.priority(kind, name) {
        Ok(value) => Ok(value.min(ceiling)),
        Err(Absence::Unread) => Ok(ceiling),
        Err(Absence::Missing) => Err(CannotQueue::NoPriorityClass { kind, name: name.to_owned() }),
    }
}

/// The core's priority, or the lower one that it is about to get from its class or from its label.
pub fn priority_ceiling(core: &Workload, claim: &Claim, catalog: &Catalog) -> i32 {
    let kind = Kind::WorkloadPriorityClass;
    let own = core.spec.priority_class_ref.as_ref().filter(|class| class.kind == kind.name());
    let mut classes = Vec::from_iter(own.map(|class| class.name.as_str()));
    if (own.is_some() || claim.service.is_some()) && !claim.is_prebuilt(core) {
        classes.extend(claim.owner().and_then(|owner| owner.meta.label(keys::PRIORITY_CLASS)));
    }
    let values = classes.into_iter().filter_map(|name| catalog.priority(kind, name).ok());
    values.fold(core.priority(), i32::min)
}

/// What all of a need's bursts have in common, which is all but their names and counts.
///
/// A burst is in the core's queue, whatever the labels say by now, and has no time limit, since it ends
/// with the core. It names no priority class, or Kueue would raise it whenever that class is raised.
pub fn draft(
    need: &Need,
    core: &Workload,
    claim: &Claim,
    context: &Context,
) -> Result<Workload, CannotQueue> {
    let topology_request = need.set.topology_request.as_ref().map(TopologyRequest::unranked);
    let set = PodSet { count: 0, min_count: None, topology_request, ..need.set.clone() };
    let mut burst = WorkloadBuilder::new(claim)?.build(vec![set], context);
    burst.meta.annotations.remove(keys::GATED_BY);
    let label = if need.class.is_some() { Workload::OPTIONAL } else { "needed" };
    burst.meta.labels.set(keys::BURST, label);
    burst.spec.queue_name.clone_from(&core.spec.queue_name);
    burst.spec.maximum_execution_time_seconds = None;
    burst.spec.priority = Some(priority(need.class, core, claim, context.catalog)?);
    Ok(desired_workload::seal(burst, None))
}

/// Names that none of the claim's Workloads has. The same objects give the same names.
pub fn unused_names<'a>(
    core: &'a Workload,
    claim: &'a Claim,
) -> Result<impl Iterator<Item = String> + 'a, CannotQueue> {
    let builder = WorkloadBuilder::new(claim)?;
    let generation = claim.running_cluster().map_or(0, |cluster| cluster.meta.generation);
    let names = (0_u32..)
        .map(move |number| builder.name(Some(&format!("{}/{generation}/{number}", core.meta.uid))));
    Ok(names.filter(|name| claim.workloads.iter().all(|other| other.meta.name != *name)))
}

/// Whether a burst that waits may be updated to the draft. Kueue's admission can land after an
/// update that it has not seen, so the pods' size and nodes must not change in place.
pub fn is_for_the_same_pods(asked: &Workload, draft: &Workload) -> bool {
    let [old] = &asked.spec.pod_sets[..] else { return false };
    let [new] = &draft.spec.pod_sets[..] else { return false };
    let one_old_pod = [PodSet { count: 1, ..old.clone() }];
    let one_new_pod = [PodSet { count: 1, ..new.clone() }];
    old.template.spec.tolerations == new.template.spec.tolerations
        && old.template.spec.affinity == new.template.spec.affinity
        && growth(&one_old_pod, &one_new_pod).is_empty()
        && growth(&one_new_pod, &one_old_pod).is_empty()
}

//! Where a reservation sends a PodSet's pods.

use serde_json::Value;

use crate::model::api::names::is_dns_label;
use crate::model::api::{
    Placement, PodSet, Role, StringMap, TopologyRequest, Workload, items, keys,
};
use crate::model::catalog::{Absence, Catalog};
use crate::model::podsets::{Growth, growth};
use crate::model::slices;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("ResourceFlavor {0:?} {1}")]
    NoFlavor(String, Absence),
    #[error(
        "PodSet {set} is given two values for {key}; make its template, ResourceFlavors and admission checks agree, and set the Workload's spec.active to true"
    )]
    Conflict { set: String, key: String },
}

pub fn placement(workload: &Workload, set: &PodSet, catalog: &Catalog) -> Result<Placement, Error> {
    let mut placement = identity(workload, set);
    let Some(assignment) = workload.assignment(&set.name) else { return Ok(placement) };

    let mut sources = Vec::new();
    for name in assignment.flavors.texts() {
        let flavor =
            catalog.flavor(name).map_err(|absence| Error::NoFlavor(name.to_owned(), absence))?;
        sources.push(Placement {
            node_selector: flavor.node_labels.clone(),
            tolerations: flavor.tolerations.clone(),
            ..Placement::default()
        });
    }
    let updates = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
    sources.extend(
        updates.filter(|update| update.name == set.name).map(|update| update.placement.clone()),
    );
    sources.extend(assignment.topology_assignment.as_ref().map(|assigned| topology(set, assigned)));

    let mut placed = set.template.clone();
    for source in &sources {
        if let Some(key) = source.conflict_with(&placed) {
            return Err(Error::Conflict { set: set.name.clone(), key: key.to_owned() });
        }
        source.add_to(&mut placed);
        placement.extend(source);
    }
    Ok(placement)
}

/// The labels and annotations that name the reservation that a pod runs on, ours and Kueue's.
fn identity(workload: &Workload, set: &PodSet) -> Placement {
    let meta = &workload.meta;
    let mut labels = StringMap::default();
    if let Some(claim) = meta.label(keys::CLAIM) {
        labels.set(keys::CLAIM, claim);
    }
    if workload.is_burst() {
        labels.set(keys::BURST_UID, &meta.uid);
    }
    labels.set(keys::POD_SET, &set.name);
    labels.set(keys::LOCAL_QUEUE, &workload.spec.queue_name);
    if let Some(queue) = workload.cluster_queue().filter(|name| is_dns_label(name)) {
        labels.set(keys::CLUSTER_QUEUE, queue);
    }
    let mut annotations = StringMap::default();
    annotations.set(keys::WORKLOAD, &meta.name);
    slices::name_first_slice(workload, &mut annotations);
    Placement { labels, annotations, ..Placement::default() }
}

/// Kueue spreads head and worker pods over their domains, through its gate. A submitter or
/// cleanup pod is alone in its set and cannot be given that gate in time, so we pin it ourselves.
fn topology(set: &PodSet, assigned: &Value) -> Placement {
    let mut placement = Placement::default();
    if !set.topology_request.as_ref().is_some_and(TopologyRequest::has_mode) {
        placement.annotations.set(keys::UNCONSTRAINED_TOPOLOGY, "true".to_owned());
    }
    match set.role() {
        Role::Head | Role::Worker => placement.gates.push(keys::TOPOLOGY_GATE.to_owned()),
        Role::Submitter | Role::RedisCleanup => placement.node_selector = first_domain(assigned),
    }
    placement
}

/// The node labels of the first domain in a `topologyAssignment`.
pub fn first_domain(assigned: &Value) -> StringMap {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let levels = items(&assigned["levels"]);
    let values = assigned["slices"][0]["valuesPerLevel"].as_array().into_iter().flatten();
    let decode = |value: &Value| {
        let each = &value["individual"];
        [&value["universal"], &each["prefix"], &each["roots"][0], &each["suffix"]]
            .map(text)
            .concat()
    };
    levels.map(text).zip(values.map(decode)).collect()
}

/// Every way in which `wanted` needs more than the Workloads hold. A node label that the
/// reservation adds anyway is no change, whether or not the user writes it too.
pub fn beyond_reservation(
    reserved: &[&Workload],
    wanted: &[PodSet],
    catalog: &Catalog,
) -> Vec<Growth> {
    let mut held: Vec<PodSet> = Vec::new();
    let mut wanted = wanted.to_vec();
    for workload in reserved {
        for mut set in workload.held_sets() {
            if held.iter().any(|earlier| earlier.name == set.name) {
                continue;
            }
            let added = placement(workload, &set, catalog).unwrap_or_default().node_selector;
            set.template.spec.node_selector.merge(&added, |own, _| own.clone());
            if let Some(twin) = wanted.iter_mut().find(|twin| twin.name == set.name) {
                twin.template.spec.node_selector.merge(&added, |own, _| own.clone());
            }
            held.push(set);
        }
    }
    growth(&held, &wanted)
}

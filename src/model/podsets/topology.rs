//! Kueue's topology annotations on a template, as a PodSet's `topologyRequest`.
//!
//! Kueue checks these annotations in its job webhooks and not on the Workload, and its scheduler
//! can crash on a request that those webhooks would have refused.

use crate::model::api::keys::{
    self, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, TOPOLOGY_GROUP, TOPOLOGY_LAYERS, TOPOLOGY_SLICE,
    TOPOLOGY_SLICE_SIZE, UNCONSTRAINED_TOPOLOGY,
};
use crate::model::api::names::is_label_key;
use crate::model::api::{PodSet, SliceLayer, Template, TopologyRequest};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TopologyError {
    #[error("{key} is {value:?}; it must be {expected}")]
    BadValue { key: &'static str, value: String, expected: &'static str },
    #[error("keep only one of {0} and {1}")]
    Exclusive(&'static str, &'static str),
    #[error("set both {TOPOLOGY_SLICE} and {TOPOLOGY_SLICE_SIZE}")]
    HalfASlice,
    #[error(
        "a topology slice has {size} pods and the PodSet only {count}; lower the slice size, or add replicas"
    )]
    SliceTooLarge { size: u32, count: u32 },
    #[error("{TOPOLOGY_GROUP} needs {REQUIRED_TOPOLOGY} or {PREFERRED_TOPOLOGY}; add one")]
    GroupWithoutLevel,
    #[error("{TOPOLOGY_GROUP} {0:?} is on {1} PodSets; Kueue needs it on exactly 2")]
    GroupSize(String, usize),
    #[error("one of the two PodSets with {TOPOLOGY_GROUP} {0:?} must have exactly 1 pod")]
    GroupWithoutLeader(String),
    #[error("both PodSets with {TOPOLOGY_GROUP} {0:?} must require, or prefer, the same level")]
    GroupDisagrees(String),
}

/// At most one annotation of each row may be set.
const EXCLUSIVE: [&[&str]; 3] = [
    &[REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, UNCONSTRAINED_TOPOLOGY],
    &[TOPOLOGY_GROUP, TOPOLOGY_SLICE, TOPOLOGY_LAYERS],
    &[TOPOLOGY_GROUP, TOPOLOGY_SLICE_SIZE, TOPOLOGY_LAYERS],
];

pub fn request(template: &Template) -> Result<Option<TopologyRequest>, TopologyError> {
    for row in EXCLUSIVE {
        let mut present = row.iter().filter(|key| template.meta().annotations.contains_key(key));
        if let Some(first) = present.next()
            && let Some(second) = present.next()
        {
            return Err(TopologyError::Exclusive(first, second));
        }
    }
    let level = |key| read(template, key, "the key of a node label", label_key);
    let request = TopologyRequest {
        required: level(REQUIRED_TOPOLOGY)?,
        preferred: level(PREFERRED_TOPOLOGY)?,
        unconstrained: read(template, UNCONSTRAINED_TOPOLOGY, "true or false", boolean)?,
        pod_set_group_name: read(template, TOPOLOGY_GROUP, "a name, not a number", group_name)?,
        pod_set_slice_required_topology: level(TOPOLOGY_SLICE)?,
        pod_set_slice_size: read(template, TOPOLOGY_SLICE_SIZE, "a positive integer", |text| {
            text.parse().ok().filter(|size| *size > 0)
        })?,
        podset_slice_required_topology_constraints: read(
            template,
            TOPOLOGY_LAYERS,
            "a JSON list of 1 to 3 entries, each with another node label as its topology and a positive size that divides the one before",
            layers,
        )?
        .unwrap_or_default(),
        ..TopologyRequest::default()
    };
    if request.pod_set_slice_required_topology.is_some() != request.pod_set_slice_size.is_some() {
        return Err(TopologyError::HalfASlice);
    }
    if request.pod_set_group_name.is_some()
        && request.required.is_none()
        && request.preferred.is_none()
    {
        return Err(TopologyError::GroupWithoutLevel);
    }
    if request == TopologyRequest::default() {
        return Ok(None);
    }
    Ok(Some(request))
}

/// Parses one annotation of the template, if the template has that annotation.
fn read<T>(
    template: &Template,
    key: &'static str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, TopologyError> {
    let Some(text) = template.meta().annotations.text(key) else { return Ok(None) };
    match parse(text) {
        Some(value) => Ok(Some(value)),
        None => Err(TopologyError::BadValue { key, value: text.to_owned(), expected }),
    }
}

fn label_key(text: &str) -> Option<String> {
    if is_label_key(text) { Some(text.to_owned()) } else { None }
}

fn group_name(text: &str) -> Option<String> {
    let is_number = text.parse::<u64>().is_ok();
    if is_number { None } else { Some(text.to_owned()) }
}

/// The spellings that Kueue takes.
fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn layers(json: &str) -> Option<Vec<SliceLayer>> {
    let layers: Vec<SliceLayer> = serde_json::from_str(json).ok()?;
    if !(1..=3).contains(&layers.len()) {
        return None;
    }
    for (index, layer) in layers.iter().enumerate() {
        if !is_label_key(&layer.topology) || layer.size <= 0 {
            return None;
        }
        for outer in &layers[..index] {
            if outer.topology == layer.topology || outer.size % layer.size != 0 {
                return None;
            }
        }
    }
    Some(layers)
}

/// Checks a PodSet's request, also against its count and the other PodSets of its Workload.
pub fn check(set: &PodSet, all: &[PodSet]) -> Result<(), TopologyError> {
    let Some(request) = request(&set.template)? else { return Ok(()) };
    if let Some(size) = request.slice_size()
        && (1..size).contains(&set.count)
    {
        return Err(TopologyError::SliceTooLarge { size, count: set.count });
    }
    let Some(name) = request.pod_set_group_name else { return Ok(()) };
    let requests = all.iter().filter_map(|set| Some((set.count, set.topology_request.as_ref()?)));
    let members: Vec<_> =
        requests.filter(|(_, other)| other.pod_set_group_name.as_ref() == Some(&name)).collect();
    let [(first_count, first), (second_count, second)] = members[..] else {
        return Err(TopologyError::GroupSize(name, members.len()));
    };
    if first_count != 1 && second_count != 1 {
        return Err(TopologyError::GroupWithoutLeader(name));
    }
    if first.required != second.required || first.preferred != second.preferred {
        return Err(TopologyError::GroupDisagrees(name));
    }
    Ok(())
}

/// Tells Kueue the order of a worker group's pods. Otherwise Kueue hands the domains out in any
/// order, and the hosts of one replica land in different slices.
pub fn rank(set: &mut PodSet, hosts: u32) {
    // A group that scales from zero has no pod to fill a slice with yet.
    set.topology_request.take_if(|request| set.count == 0 && request.slice_size().is_some());
    let Some(request) = &mut set.topology_request else { return };
    if hosts > 1 && set.count > 0 {
        request.pod_index_label = Some(keys::RAY_HOST_INDEX.to_owned());
        request.sub_group_index_label = Some(keys::RAY_REPLICA_INDEX.to_owned());
        request.sub_group_count = Some(set.count / hosts);
    } else {
        request.pod_index_label = Some(keys::RAY_REPLICA_INDEX.to_owned());
    }
}

/// Lets a pod go anywhere. The cleanup pod must not make the head's rack or group harder to find.
pub fn loosen(template: &mut Template) {
    if matches!(request(template), Ok(None)) {
        return;
    }
    let annotations = &mut template.meta_mut().annotations;
    annotations.retain(|key, _| !key.starts_with(keys::POD_SET_PREFIX));
    annotations.set(UNCONSTRAINED_TOPOLOGY, "true".to_owned());
}

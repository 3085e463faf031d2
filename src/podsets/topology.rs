//! Kueue's topology annotations on a template, as a PodSet's `topologyRequest`.

use serde_json::Value;

use crate::api::{Template, TopologyRequest, keys};

const MODES: [(&str, &str); 3] = [
    (keys::REQUIRED_TOPOLOGY, "required"),
    (keys::PREFERRED_TOPOLOGY, "preferred"),
    (keys::UNCONSTRAINED_TOPOLOGY, "unconstrained"),
];

pub fn request(template: &Template) -> Result<Option<TopologyRequest>, String> {
    let get = |key: &str| template.meta().annotations.text(key);
    let parsed = |key: &str, text: &str, is_valid: fn(&Value) -> bool, expected: &str| {
        let value = serde_json::from_str(text).ok().filter(is_valid);
        value.ok_or_else(|| format!("{key} is {text:?}; it must be {expected}"))
    };
    let mut request = TopologyRequest::new();
    let mut set = |field: &str, value: Value| request.insert(field.to_owned(), value);

    let modes: Vec<_> =
        MODES.iter().filter_map(|&(key, field)| Some((key, field, get(key)?))).collect();
    match modes[..] {
        [] => {}
        [(key @ keys::UNCONSTRAINED_TOPOLOGY, field, text)] => {
            set(
                field,
                parsed(key, &text.to_ascii_lowercase(), Value::is_boolean, "true or false")?,
            );
        }
        [(_, field, level)] => {
            set(field, level.into());
            if let Some(group) = get(keys::TOPOLOGY_GROUP) {
                set("podSetGroupName", group.into());
            }
        }
        [(first, ..), (second, ..), ..] => {
            return Err(format!("keep only one of {first} and {second}"));
        }
    }

    match (get(keys::TOPOLOGY_LAYERS), get(keys::TOPOLOGY_SLICE), get(keys::TOPOLOGY_SLICE_SIZE)) {
        (None, None, None) => {}
        (Some(layers), ..) => {
            let layers = parsed(keys::TOPOLOGY_LAYERS, layers, Value::is_array, "a JSON list")?;
            set("podsetSliceRequiredTopologyConstraints", layers);
        }
        (None, Some(level), Some(size)) => {
            let is_positive = |value: &Value| value.as_u64() > Some(0);
            set(
                "podSetSliceSize",
                parsed(keys::TOPOLOGY_SLICE_SIZE, size, is_positive, "a positive integer")?,
            );
            set("podSetSliceRequiredTopology", level.into());
        }
        _ => {
            return Err(format!(
                "set both {} and {}",
                keys::TOPOLOGY_SLICE,
                keys::TOPOLOGY_SLICE_SIZE
            ));
        }
    }
    Ok((!request.is_empty()).then_some(request))
}

/// Lets a pod go anywhere. The cleanup pod must not make the head's rack or group harder to find.
pub fn loosen(template: &mut Template) {
    if matches!(request(template), Ok(None)) {
        return;
    }
    let annotations = &mut template.meta_mut().annotations;
    annotations.retain(|key, _| !key.starts_with(keys::POD_SET_PREFIX));
    annotations.set(keys::UNCONSTRAINED_TOPOLOGY, "true".to_owned());
}

//! A rule's outcome as text. A write is shown by the fields that it adds (+), removes (-) or changes (~).

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use support::stand_in::{merged, text};

use super::Scene;
use crate::decide::event::Event;
use crate::decide::outcome::Outcome;
use crate::decide::step::{Effect, Step};
use crate::model::api::{PodSet, Verb, Write, keys};

/// Hashes, the history, which has tests of its own, and what the API server sets.
#[rustfmt::skip]
const HIDDEN: [&str; 10] = [
    keys::DIGEST, keys::FINGERPRINT, keys::HISTORY,
    "apiVersion", "creationTimestamp", "kind", "lastTransitionTime", "namespace", "resourceVersion", "uid",
];

pub fn describe(scene: &Scene, Outcome { steps, obstacle, wake_at }: &Outcome) -> String {
    let mut lines: Vec<String> = steps.iter().flat_map(|step| step_lines(scene, step)).collect();
    lines.extend(obstacle.iter().map(|event| format!("obstacle, {}", event_line(event))));
    lines.extend(wake_at.map(|time| format!("wake in {:#}", time.duration_since(scene.now))));
    if lines.is_empty() { "nothing".to_owned() } else { lines.join("\n") }
}

fn step_lines(scene: &Scene, step: &Step) -> Vec<String> {
    let mut heading = <&str>::from(step.action).to_owned();
    if step.needs_fresh_view {
        heading += ", on a fresh view";
    }
    if step.effect == Effect::ReturnsQuota {
        heading += ", gives quota back";
    }
    if let Some((queue, wait)) = &step.waited {
        heading += &format!(", after {wait:#} in {queue}");
    }
    let writes = step.writes.iter().flat_map(|write| write_lines(scene, write));
    [heading].into_iter().chain(writes).chain(step.event.iter().map(event_line)).collect()
}

fn event_line(Event { is_warning, reason, message, .. }: &Event) -> String {
    format!("{} {reason:?}: {message}", if *is_warning { "warning" } else { "event" })
}

fn write_lines(scene: &Scene, write: &Write) -> Vec<String> {
    let Write { verb, target, body, .. } = write;
    let before = scene.find(target.kind, &target.name).cloned().unwrap_or(json!({}));
    let (verb, after) = match verb {
        Verb::Delete if body["gracePeriodSeconds"].is_number() => {
            return vec![format!("delete {target} within {}s", body["gracePeriodSeconds"])];
        }
        Verb::Delete => return vec![format!("delete {target}")],
        Verb::Create => ("create", merged(body, &json!({"metadata": {"name": null}}))),
        Verb::MergePatch | Verb::MergeStatus => ("patch", merged(&before, body)),
        Verb::JsonPatch => {
            let (mut after, patch) = (before.clone(), serde_json::from_value(body.clone()));
            json_patch::patch(&mut after, &patch.map(json_patch::Patch).unwrap()).unwrap();
            ("patch", after)
        }
    };
    let [before, after] = [before, after].map(|object| fields("", &object));
    let paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changes = paths.into_iter().filter_map(|path| match (before.get(path), after.get(path)) {
        (None, Some(new)) => Some(format!("  + {path}: {new}")),
        (Some(old), None) => Some(format!("  - {path}: {old}")),
        (Some(old), Some(new)) if old != new => Some(format!("  ~ {path}: {old} -> {new}")),
        _ => None,
    });
    [format!("{verb} {target}")].into_iter().chain(changes).collect()
}

/// Every value by its path, which leaves out `metadata` and names the items of lists.
fn fields(path: &str, value: &Value) -> BTreeMap<String, String> {
    let below = |key: &str| match (path, key) {
        (_, "metadata") => path.to_owned(),
        ("", _) => key.to_owned(),
        _ => format!("{path}.{key}"),
    };
    let one = |text: String| BTreeMap::from([(path.to_owned(), text)]);
    match value {
        Value::Null => BTreeMap::new(),
        Value::String(record) if path.ends_with(keys::STARTED) => {
            fields("started", &serde_json::from_str(record).unwrap())
        }
        Value::String(text) => one(if text.is_empty() { "\"\"".to_owned() } else { text.clone() }),
        Value::Object(map) => (map.iter().filter(|(key, _)| !HIDDEN.contains(&key.as_str())))
            .flat_map(|(key, field)| fields(&below(key), field))
            .collect(),
        Value::Array(list) if list.first().is_some_and(Value::is_string) => {
            one(list.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        Value::Array(list) => (list.iter().enumerate())
            .flat_map(|(index, item)| {
                let name = ["name", "groupName", "type"].iter().find_map(|key| item[key].as_str());
                let here = format!("{path}[{}]", name.map_or(index.to_string(), str::to_owned));
                match summary(path, item) {
                    Some(summary) => BTreeMap::from([(here, summary)]),
                    None => fields(&here, item),
                }
            })
            .collect(),
        _ => one(value.to_string()),
    }
}

/// One line for an item of a well-known list.
fn summary(list: &str, item: &Value) -> Option<String> {
    Some(match list.rsplit('.').next()? {
        "conditions" => format!("{} ({})", text(&item["status"]), text(&item["reason"])),
        "podSets" => {
            let set: PodSet = serde_json::from_value(item.clone()).unwrap();
            format!("{} of {}", set.count, set.template.spec.requests())
        }
        "podSetAssignments" | "reclaimablePods" => item["count"].to_string(),
        "ownerReferences" => {
            let flags = ["controller", "blockOwnerDeletion"].into_iter();
            let set = flags.filter(|flag| item[flag] == true);
            [text(&item["kind"])].into_iter().chain(set).collect::<Vec<_>>().join(", ")
        }
        "schedulingGates" => "gated".to_owned(),
        _ => return None,
    })
}

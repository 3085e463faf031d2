use jiff::Timestamp;
use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{merged, name, text};

use super::round;
use crate::model::api::{Kind, Object, Workload};
use crate::model::cache::Cache;

fn workload(name: &str, cpu: &str, priority: i32) -> Value {
    kueue(
        "Workload",
        name,
        json!({"queueName": "queue", "priority": priority, "podSets": [{"name": "main", "count": 1, "template": template(cpu)}]}),
    )
}

/// Adds the Workloads in order, letting the admitter come to rest after each batch.
fn outcome(queue: Value, flavors: &[Value], batches: &[&[Value]]) -> Vec<String> {
    let local = kueue("LocalQueue", "queue", json!({"clusterQueue": "queue"}));
    let mut objects =
        [&[queue, local, kueue("ResourceFlavor", "default", json!({}))], flavors].concat();
    let mut cache = Cache::default();
    for batch in batches {
        objects.extend_from_slice(batch);
        for _ in 0..20 {
            for (age, object) in objects.iter().enumerate() {
                let stamped = merged(
                    object,
                    &json!({"metadata": {"uid": format!("{age:02}"), "resourceVersion": age.to_string()}}),
                );
                let kind = Kind::find(KUEUE, text(&object["kind"])).unwrap();
                cache.apply(Object::decode(kind, &stamped.to_string()).unwrap(), Timestamp::MIN);
            }
            for write in round(&cache, Timestamp::UNIX_EPOCH).writes {
                let is_target = |object: &&mut Value| {
                    object["kind"] == write.target.kind.name() && name(object) == write.target.name
                };
                json_patch::merge(objects.iter_mut().find(is_target).unwrap(), &write.body);
            }
        }
    }
    assert_eq!(round(&cache, Timestamp::UNIX_EPOCH).writes, [], "it never comes to rest");
    let describe = |workload: &Workload| match (workload.eviction(), workload.assignment("main")) {
        (Some(_), _) => "evicted".to_owned(),
        (None, Some(assigned)) => assigned.flavors.text("cpu").unwrap().to_owned(),
        (None, None) => {
            workload.condition("QuotaReserved").map_or("untried".to_owned(), |c| c.message.clone())
        }
    };
    cache.workloads().map(describe).collect()
}

fn queue(cpu: &str, changes: Value) -> Value {
    merged(&cluster_queue("queue", &[("default", cpu)]), &json!({"spec": changes}))
}

const SHORT_OF_1: &str = "flavor default is short of cpu 1";

#[test]
fn priority_comes_first_and_then_age() {
    let waiting =
        [workload("old", "1", 0), workload("young", "1", 0), workload("important", "1", 5)];
    assert_eq!(
        outcome(queue("2", json!({})), &[], &[&waiting]),
        ["default", SHORT_OF_1, "default"]
    );
}

#[test]
fn only_strict_order_lets_a_large_one_block_a_small_one() {
    let waiting = [workload("large", "3", 0), workload("small", "1", 0)];
    assert_eq!(outcome(queue("2", json!({})), &[], &[&waiting])[1], "default");
    assert_eq!(
        outcome(queue("2", json!({"queueingStrategy": "StrictFIFO"})), &[], &[&waiting]),
        [SHORT_OF_1, "untried"]
    );
}

#[test]
fn preemption_takes_as_few_as_it_must_and_none_in_vain() {
    let running = [workload("low", "1", 0), workload("middle", "2", 1), workload("equal", "1", 5)];
    let after = |cpu, changes| {
        outcome(queue("4", changes), &[], &[&running, &[workload("new", cpu, 5)]])[..3].join(" ")
    };
    assert_eq!(after("1", json!({})), "evicted default default");
    assert_eq!(after("2", json!({})), "default evicted default");
    assert_eq!(after("4", json!({})), "default default default");
    assert_eq!(after("1", json!({"preemption": null})), "default default default");
}

#[test]
fn flavors_are_tried_in_order_by_selector_affinity_and_taint() {
    let spot = json!({"nodeLabels": {"pool": "spot"}, "nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]});
    let flavors = [kueue("ResourceFlavor", "spot", spot)];
    let tolerations = json!([{"key": "spot", "operator": "Exists"}]);
    let terms =
        json!([{"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["spot"]}]}]);
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    for (pod, expected) in [
        (json!({}), "default"),
        (json!({"tolerations": tolerations}), "spot"),
        (json!({"tolerations": tolerations, "nodeSelector": {"pool": "steady"}}), "default"),
        (json!({"tolerations": tolerations, "affinity": affinity}), "default"),
    ] {
        let mut waiting = workload("a", "1", 0);
        json_patch::merge(&mut waiting["spec"]["podSets"][0]["template"]["spec"], &pod);
        assert_eq!(
            outcome(
                cluster_queue("queue", &[("spot", "1"), ("default", "1")]),
                &flavors,
                &[&[waiting]]
            ),
            [expected]
        );
    }
}

#[test]
fn every_wait_has_a_reason() {
    let mut gpu = workload("a", "1", 0);
    gpu["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"nvidia.com/gpu": 1});
    let plain = workload("a", "1", 0);
    for (changes, waiting, reason) in [
        (json!({}), gpu, "has no quota for nvidia.com/gpu"),
        (
            json!({}),
            merged(&plain, &json!({"spec": {"queueName": "other"}})),
            "LocalQueue other doesn't exist",
        ),
        (json!({"namespaceSelector": null}), plain.clone(), "doesn't match the selector"),
        (json!({"stopPolicy": "Hold"}), plain.clone(), "it is stopped"),
        (json!({"admissionChecksStrategy": {}}), plain, "admission checks; install Kueue"),
    ] {
        let found = outcome(queue("9", changes), &[], &[&[waiting]]);
        assert!(found[0].contains(reason), "{found:?}");
    }
}

#[test]
fn a_workload_with_a_minimum_count_takes_what_there_is() {
    let mut flexible = workload("flexible", "1", 1);
    flexible["spec"]["podSets"][0]["count"] = 20.into();
    flexible["spec"]["podSets"][0]["minCount"] = 1.into();
    let waiting = [flexible, workload("next", "1", 0)];
    assert_eq!(outcome(queue("5", json!({})), &[], &[&waiting]), ["default", SHORT_OF_1]);
}

//! Queues, cohorts and Workloads for tests, and what fits them.

use jiff::Timestamp;
use serde_json::{Value, json};
use support::shapes::kueue;
use support::stand_in::merged;

use super::{Fit, Forest};
use crate::model::api::{Kind, Object, Workload};
use crate::model::cache::Cache;

pub const GPU: &str = "a.io/gpu";

/// Flavors of GPUs, each as `name nominal`, with `+N` for a borrowing and `-N` for a lending limit.
fn groups(flavors: &str) -> Value {
    let flavor = |text: &str| {
        let words: Vec<&str> = text.split(' ').collect();
        let limit = |sign| words.iter().find_map(|word| word.strip_prefix(sign));
        let quota = json!({"name": GPU, "nominalQuota": words[1], "borrowingLimit": limit("+"), "lendingLimit": limit("-")});
        json!({"name": words[0], "resources": [quota]})
    };
    json!([{"coveredResources": [GPU], "flavors": flavors.split(", ").map(flavor).collect::<Value>()}])
}

/// With a LocalQueue of its name, in a namespace of its name.
pub fn queue(name: &str, cohort: &str, flavors: &str) -> Vec<Value> {
    let local = kueue("LocalQueue", name, json!({"clusterQueue": name}));
    vec![
        kueue(
            "ClusterQueue",
            name,
            json!({"cohortName": cohort, "resourceGroups": groups(flavors)}),
        ),
        merged(&local, &json!({"metadata": {"namespace": name}})),
    ]
}

fn cohort(name: &str, parent: &str, flavors: &str) -> Vec<Value> {
    vec![kueue("Cohort", name, json!({"parentName": parent, "resourceGroups": groups(flavors)}))]
}

/// Each PodSet is so many pods of one GPU, tied to a flavor unless that is empty.
pub fn waiting(queue: &str, name: &str, sets: &[(u32, &str)]) -> Value {
    let set = |(index, (count, flavor)): (usize, &(u32, &str))| {
        let selector = (!flavor.is_empty()).then(|| json!({"model": flavor}));
        let pod = json!({"nodeSelector": selector, "containers": [{"name": "c", "resources": {"limits": {GPU: 1}}}]});
        json!({"name": format!("s{index}"), "count": count, "template": {"spec": pod}})
    };
    let spec =
        json!({"queueName": queue, "podSets": sets.iter().enumerate().map(set).collect::<Value>()});
    merged(
        &kueue("Workload", name, spec),
        &json!({"metadata": {"namespace": queue, "generation": 1}}),
    )
}

pub fn holding(queue: &str, name: &str, gpus: u32, flavor: &str) -> Value {
    let assigned = json!({"name": "s0", "count": gpus, "flavors": {GPU: flavor}, "resourceUsage": {GPU: gpus}});
    let status = json!({
        "conditions": [{"type": "QuotaReserved", "status": "True"}],
        "admission": {"clusterQueue": queue, "podSetAssignments": [assigned]},
    });
    merged(&waiting(queue, name, &[(gpus, flavor)]), &json!({"status": status}))
}

/// It has the flavors `a` and `b` too. An object's UID is its name.
pub fn cache_of(objects: &[Vec<Value>]) -> Cache {
    let flavors = ["a", "b"]
        .map(|name| kueue("ResourceFlavor", name, json!({"nodeLabels": {"model": name}})));
    let mut cache = Cache::default();
    for object in objects.iter().flatten().chain(&flavors) {
        let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
        let object = merged(object, &json!({"metadata": {"uid": object["metadata"]["name"]}}));
        let object = Object::decode(Kind::find(version, kind).unwrap(), &object.to_string());
        cache.apply(object.unwrap(), Timestamp::MIN);
    }
    cache
}

/// Of a Workload in the queue `red`.
fn fit(objects: &[Vec<Value>], workload: &Value) -> String {
    let cache = cache_of(objects);
    let mut forest = Forest::new(&cache);
    for holder in cache.workloads() {
        forest.charge(holder.cluster_queue().unwrap(), &holder.charge_by_flavor());
    }
    let workload: Workload = crate::model::api::decode(&workload.to_string()).unwrap();
    let (queue, tree) = (cache.cluster_queue("red").unwrap(), forest.tree("red").unwrap());
    let text = match Fit::for_workload(&workload, queue, tree, &cache.catalog) {
        Fit::Now(taken) => format!("takes {}", taken.for_people()),
        Fit::Later(short) => format!("lacks {}", short.for_people()),
        Fit::Never(why) => format!("never: {why}"),
        Fit::Unknown(_) => "unknown".to_owned(),
    };
    text.replace("a.io/gpu ", "").replace("flavor ", "")
}

fn asking(objects: &[Vec<Value>], sets: &[(u32, &str)]) -> String {
    fit(objects, &waiting("red", "x", sets))
}

#[test]
fn a_queue_borrows_what_is_lent_and_unused_up_to_its_limit() {
    for (red, blue, gpus, expected) in [
        ("a 4", "a 4", 5, "takes 5 of a"),
        ("a 4", "a 4", 7, "lacks 2 of a"),
        ("a 4", "a 4", 12, "never: a is short of 4"),
        ("a 4 +2", "a 40", 7, "never: a is short of 1"),
        ("a 4", "a 8 -2", 6, "takes 6 of a"),
        ("a 4", "a 8 -2", 7, "never: a is short of 1"),
        ("a 4", "a 4 -2", 6, "lacks 1 of a"),
        ("a 1", "a 1", 1, "lacks 2 of a"),
    ] {
        let objects = [
            queue("red", "all", red),
            queue("blue", "all", blue),
            vec![holding("blue", "h", 3, "a")],
        ];
        assert_eq!(asking(&objects, &[(gpus, "")]), expected, "{red}; {blue}");
    }
}

#[test]
fn cohorts_have_quota_and_limits_of_their_own() {
    let objects = [
        queue("red", "left", "a 1"),
        cohort("left", "top", "a 2 +4"),
        cohort("top", "", "a 3"),
        queue("blue", "top", "a 10"),
        vec![holding("blue", "h", 11, "a")],
    ];
    let found = [5, 7, 8].map(|gpus| asking(&objects, &[(gpus, "")]));
    assert_eq!(found, ["takes 5 of a", "lacks 2 of a", "never: a is short of 1"]);
    let cycle =
        cache_of(&[queue("red", "x", "a 1"), cohort("x", "y", "a 1"), cohort("y", "x", "a 1")]);
    assert!(Forest::new(&cycle).tree("red").is_none());
}

#[test]
fn a_pod_set_takes_one_flavor_and_the_smallest_shortfall_is_named() {
    let objects = [
        queue("red", "", "a 8, b 8"),
        vec![holding("red", "h", 8, "a"), holding("red", "i", 2, "b")],
    ];
    for (sets, expected) in [
        (&[(6, "")][..], "takes 6 of b"),
        (&[(8, "")], "lacks 2 of b"),
        (&[(8, "a")], "lacks 8 of a"),
        (&[(12, "")], "never: a is short of 4"),
        (&[(6, ""), (6, "")], "lacks 6 of a"),
        (&[(6, "b"), (6, "b")], "never: b is short of 4"),
    ] {
        assert_eq!(asking(&objects, sets), expected, "{sets:?}");
    }
}

#[test]
fn what_kueue_may_or_may_not_do_is_unknown() {
    let objects = [queue("red", "", "a 2, b 2")];
    assert_eq!(asking(&objects, &[(2, ""), (2, "a")]), "unknown");
    let mut claiming = waiting("red", "x", &[(1, "")]);
    claiming["spec"]["podSets"][0]["template"]["spec"]["resourceClaims"] = json!([{"name": "gpu"}]);
    assert_eq!(fit(&objects, &claiming), "unknown");
}

#[test]
fn no_shortfall_is_stated_that_an_earlier_pod_set_would_take() {
    for (policy, expected) in [("MayStopSearch", "lacks 2 of b"), ("TryNextFlavor", "unknown")] {
        let mut red = queue("red", "all", "a 0, b 2");
        red[0]["spec"]["flavorFungibility"] = json!({"whenCanBorrow": policy});
        let objects = [red, queue("blue", "all", "a 2"), vec![holding("red", "h", 2, "b")]];
        assert_eq!(asking(&objects, &[(2, ""), (2, "b")]), expected);
    }
}

#[test]
fn kueues_own_requests_count_while_they_are_current() {
    for (observed, expected) in [(1, "never: a is short of 4"), (0, "takes 2 of a")] {
        let status = json!({
            "conditions": [{"type": "QuotaReserved", "status": "False", "observedGeneration": observed}],
            "resourceRequests": [{"name": "s0", "resources": {GPU: 6}}],
        });
        let workload = merged(&waiting("red", "x", &[(2, "")]), &json!({"status": status}));
        assert_eq!(fit(&[queue("red", "", "a 2")], &workload), expected);
    }
}

//! Tests of what `status` and `plan --live` report.

mod happenings;
mod hidden;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use support::shapes::{cluster_queue, kueue, plain, ray};
use support::stand_in::merged;

use super::change::impact;
use super::status::{Query, status};
use crate::decide::lifecycle::Scene;
use crate::decide::quota::tests::{GPU, cache_of, holding, queue, waiting};
use crate::model::api::{Kind, Target, keys};
use crate::model::cache::Cache;
use crate::model::claim::Context;
use crate::model::config::Config;

fn report(cache: &Cache, positions: &BTreeMap<Target, u32>) -> Value {
    let context =
        Context { config: &Config::default(), catalog: &cache.catalog, now: Timestamp::UNIX_EPOCH };
    json!(status(cache, &context, Query { most_holders: 9, ..Query::default() }, positions))
}

fn entry(cache: &Cache, name: &str) -> Value {
    let all = report(cache, &BTreeMap::new());
    let mut entries =
        ["objects", "otherWorkloads"].iter().flat_map(|key| all[key].as_array().unwrap());
    entries.find(|entry| entry["name"] == name).unwrap().clone()
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// Of 12 GPUs of each flavor, `a` has 2 left, and blue borrows 4.
fn three_teams(red: &str, more: Vec<Value>) -> Vec<Vec<Value>> {
    let holders = vec![
        holding("red", "own", 2, "a"),
        holding("blue", "borrower", 8, "a"),
        holding("green", "elsewhere", 12, "b"),
    ];
    vec![
        queue("red", "all", red),
        queue("blue", "all", "a 4, b 4"),
        queue("green", "all", "a 4, b 4"),
        holders,
        more,
    ]
}

#[test]
fn holders_are_those_whose_leaving_would_help() {
    let asking = || vec![waiting("red", "x", &[(4, "")])];
    let wait = entry(&cache_of(&three_teams("a 4, b 4", asking())), "x")["wait"].take();
    assert_eq!(wait["short"], json!({"a": {GPU: "2"}}));
    assert_eq!(column(&wait["holders"], "object"), json!(["Workload/borrower", "Workload/own"]));
    assert_eq!(column(&wait["holders"], "borrowing"), json!([true, false]));

    let wait = entry(&cache_of(&three_teams("a 4 +0, b 4", asking())), "x")["wait"].take();
    assert_eq!(column(&wait["holders"], "object"), json!(["Workload/own"]));
    assert!(wait["advice"][0].as_str().unwrap().ends_with("which can borrow no more"), "{wait}");
}

#[test]
fn queues_and_their_cohort_have_figures_by_flavor() {
    let all = report(&cache_of(&three_teams("a 4 +0, b 4", Vec::new())), &BTreeMap::new());
    let blue = &all["queues"][0]["byFlavor"];
    assert_eq!(
        [&blue["borrowed"], &blue["free"]],
        [&json!({"a": {GPU: "4"}}), &json!({"a": {GPU: "2"}})]
    );
    assert_eq!(
        all["cohorts"][0]["byFlavor"]["reserved"],
        json!({"a": {GPU: "10"}, "b": {GPU: "12"}})
    );
}

#[test]
fn a_priority_is_advised_only_if_preempting_would_make_room() {
    let advice = |gpus| {
        let ranked = |name, priority: i32| {
            merged(&holding("red", name, 2, "a"), &json!({"spec": {"priority": priority}}))
        };
        let mut red = queue("red", "all", "a 6");
        red[0]["spec"]["preemption"] = json!({"withinClusterQueue": "LowerPriority"});
        let workloads = vec![
            ranked("low", 1),
            ranked("high", 7),
            holding("blue", "b", 3, "a"),
            waiting("red", "x", &[(gpus, "")]),
        ];
        entry(&cache_of(&[red, queue("blue", "all", "a 1"), workloads]), "x")["wait"]["advice"]
            .to_string()
    };
    assert!(advice(2).contains("priority above 1 ") && advice(2).contains("reclaimWithinCohort"));
    assert!(advice(3).contains("priority above 7 "));
    assert!(!advice(5).contains("priority"));
}

#[test]
fn what_a_user_may_not_see_is_taken_from_the_queues_status() {
    let mut red = queue("red", "", "a 4");
    let reservation = json!([{"name": "a", "resources": [{"name": GPU, "total": "3"}]}]);
    red[0]["status"] = json!({"flavorsReservation": reservation, "pendingWorkloads": 2});
    let mut cache = cache_of(&[red, vec![waiting("red", "x", &[(2, "")])]]);
    Arc::make_mut(&mut cache.catalog).unread.push(Kind::Workload);
    let found = entry(&cache, "x");
    assert_eq!(found["wait"]["short"], json!({"a": {GPU: "1"}}));
    assert_eq!(found["wait"]["holders"][0]["holds"], json!({"a": {GPU: "3"}}));
    assert_eq!((&found["position"], &found["positionIsMinimum"]), (&json!(1), &json!(true)));
}

#[test]
fn the_line_is_kueues_or_else_by_priority_and_age() {
    let asking = |name, priority: i32, year: u32| {
        let created = format!("{year}-01-01T00:00:00Z");
        let changes =
            json!({"metadata": {"creationTimestamp": created}, "spec": {"priority": priority}});
        merged(&waiting("red", name, &[(1, "")]), &changes)
    };
    let cache = cache_of(&[
        queue("red", "", "a 0"),
        vec![asking("new", 0, 2002), asking("old", 0, 2001), asking("urgent", 1, 2003)],
    ]);
    let names = |positions| column(&report(&cache, &positions)["otherWorkloads"], "name");
    assert_eq!(names(BTreeMap::new()), json!(["urgent", "old", "new"]));
    let given = ["new", "urgent", "old"].map(|name| Target::new(Kind::Workload, "red", name));
    assert_eq!(names(given.into_iter().zip(1..).collect()), json!(["new", "urgent", "old"]));
}

/// Kueue refuses one of several equal Workloads, and sets the others aside without a word.
#[test]
fn a_clusters_own_bursts_are_not_ahead_of_it_in_line() {
    let running = Scene::cluster(plain()).running();
    let gated = running.scale("workers", 2).acknowledged().gate_group("workers", keys::QUOTA_GATE);
    let growing = gated
        .gated_pod("workers-1", keys::QUOTA_GATE)
        .asked("first")
        .add(cluster_queue("team", &[("default", "1")]))
        .add(kueue("LocalQueue", "queue", json!({"clusterQueue": "team"})));
    let words = "couldn't assign flavors to pod set workers: insufficient unused quota for cpu";
    let refusal = json!({"type": "QuotaReserved", "status": "False", "message": words, "observedGeneration": 1});
    let refused = json!({"metadata": {"name": "second", "generation": 1}, "status": {"conditions": [refusal]}});
    let growing = growing.add(merged(growing.get("first"), &refused));
    let wait = |scene: &Scene| entry(&scene.cache(), "x")["wait"].take();

    let alone = wait(&growing);
    assert_eq!((&alone["verdict"], &alone["kueueSays"]), (&json!("waits"), &json!(words)));
    assert!(!alone["advice"].to_string().contains("ahead of it"), "{alone}");

    let rival = kueue("Workload", "rival", json!({"queueName": "queue", "priority": 1}));
    let behind = wait(&growing.add(rival));
    assert!(behind["advice"].to_string().contains("the 1 ahead of it"), "{behind}");
}

#[test]
fn a_refusal_that_is_not_about_quota_is_passed_on() {
    let words = "workload namespace doesn't match ClusterQueue selector";
    let refusal = json!({"type": "QuotaReserved", "status": "False", "message": words, "observedGeneration": 1});
    let refused =
        merged(&waiting("red", "x", &[(9, "")]), &json!({"status": {"conditions": [refusal]}}));
    let found = entry(&cache_of(&[queue("red", "", "a 1"), vec![refused]]), "x");
    assert_eq!((&found["reason"], &found["wait"]["verdict"]), (&json!(words), &json!("unknown")));
}

#[test]
fn a_preemptor_is_named_or_else_its_queue_is() {
    for (uid, by) in [("own", json!("red/Workload/own")), ("gone", Value::Null)] {
        let message = format!(
            "Preempted to accommodate a workload (UID: {uid}, JobUID: UNKNOWN) due to reclamation within the cohort; preemptor path: /all/red; preemptee path: /all/blue"
        );
        let evicted =
            json!({"type": "Evicted", "status": "True", "reason": "Preempted", "message": message});
        let victim = merged(
            &waiting("blue", "x", &[(1, "")]),
            &json!({"status": {"conditions": [evicted]}}),
        );
        let found = entry(&cache_of(&three_teams("a 4", vec![victim])), "x")["preemption"].take();
        assert_eq!((&found["by"], &found["byClusterQueue"]), (&by, &json!("red")));
        assert_eq!(found["why"], "whose queue took back quota that it had lent");
    }
}

#[test]
fn a_job_says_how_it_ended() {
    let logs = "Exit code 1, last available logs (truncated):\nTraceback";
    for (state, reason, message, expected) in [
        ("Complete", "", "Job finished successfully.", "It succeeded after 2h5m"),
        ("Failed", "AppFailed", logs, "It failed after 2h5m: Exit code 1"),
        ("Failed", "DeadlineExceeded", "", "It failed after 2h5m: DeadlineExceeded"),
    ] {
        let status = json!({
            "jobDeploymentStatus": state, "reason": reason, "message": message,
            "startTime": "2001-01-01T00:00:00Z", "endTime": "2001-01-01T02:05:09Z",
        });
        let job = merged(&ray("RayJob", plain()), &json!({"status": status}));
        assert_eq!(entry(&cache_of(&[vec![job]]), "x")["reason"], expected);
    }
}

#[test]
fn a_change_of_settings_names_what_it_would_stop() {
    let unlabelled = merged(
        &ray("RayCluster", plain()),
        &json!({"metadata": {"namespace": "n", "labels": null}}),
    );
    let cache = cache_of(&[vec![unlabelled]]);
    let installed = Config::default();
    let proposed = Config::parse(b"manageJobsWithoutQueueName: true").unwrap();
    let context = |config| Context { config, catalog: &cache.catalog, now: Timestamp::UNIX_EPOCH };
    assert_eq!(
        impact(&cache, None, &context(&installed), &context(&proposed)).interrupted,
        ["n/RayCluster/x"]
    );
    assert!(
        impact(&cache, None, &context(&installed), &context(&installed)).interrupted.is_empty()
    );
}

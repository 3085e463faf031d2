//! `status` gives a user with one namespace the answer that it gives an admin, or says what is hidden.

mod callers;
mod nodes;

use std::sync::Arc;

use serde_json::{Value, json};
use support::api::collection;
use support::shapes::*;
use support::stand_in::{items, merged, text};

use crate::bursts::{between, newcomer, shrinkable};
use crate::case::{Case, size};
use crate::kueue::require_check;
use crate::{Test, alone, tests};
use callers::Callers;

pub fn tests() -> Vec<Test> {
    tests![
        a_slip_and_a_job_that_never_fits_are_told_truly,
        another_tenants_preemption_is_remembered("RayCluster"),
    ]
}

pub fn tests_on_real_kueue() -> Vec<Test> {
    let mut all = tests![
        another_tenants_preemption_is_remembered("RayJob"),
        another_tenants_preemption_is_remembered("RayService"),
        lost_workers_are_remembered("RayCluster"),
        lost_workers_are_remembered("RayJob"),
        lost_workers_are_remembered("RayService"),
        a_pause_names_its_user,
    ];
    all.extend(alone(tests![hidden_settings_change_no_answer]));
    all.extend(nodes::tests());
    all
}

fn says(entry: &Value, part: &str) -> bool {
    text(&entry["reason"]).contains(part)
}

/// Another namespace that uses the same ClusterQueue.
async fn neighbour(case: &Case) -> Case {
    let other = Case::without_queue(Arc::clone(&case.stack), format!("{}-other", case.name)).await;
    other.create(kueue("LocalQueue", "queue", json!({"clusterQueue": case.name}))).await;
    other
}

async fn expire_events(case: &Case) {
    case.api().call("DELETE", &collection("Event", &case.name), &json!({})).await.unwrap();
}

async fn a_slip_and_a_job_that_never_fits_are_told_truly(case: &Case) {
    let callers = Callers::new(case).await;
    case.set_quota("4").await;
    case.create(named("teammate", ray("RayCluster", plain()))).await;
    case.runs(2000).await;
    case.create(labelled("kueue.x-k8s.io/priority-class", "urgnet", ray("RayJob", plain()))).await;
    case.create(named("huge", ray("RayJob", with_workers(9)))).await;

    callers.agree("rj/x", |entry| says(entry, "\"urgnet\" does not exist")).await;
    let is_refused = |entry: &Value| entry["wait"]["kueueSays"].is_string();
    let answers = callers.agree("rj/huge", is_refused).await;
    let verdicts =
        [answers.admin, answers.viewer, answers.tenant].map(|mut it| it["wait"]["verdict"].take());
    assert_eq!(verdicts, ["never", "never", "unknown"]);
    let forecast =
        callers.is_told(&callers.tenant, "plan --live", &["Only RESERVED is sure"]).await;
    assert!(!forecast.contains("No running cluster would restart"), "{forecast}");
}

async fn another_tenants_preemption_is_remembered(case: &Case, kind: &str) {
    let callers = Callers::new(case).await;
    let other = neighbour(case).await;
    let object = format!("{kind}/x");
    case.set_quota("3").await;
    case.create(ray(kind, plain())).await;
    case.runs(size(kind)).await;
    other.create(urgent("3")).await;
    let is_refused = |entry: &Value| entry["wait"]["verdict"] == "waits";
    let answers = callers.agree(&object, is_refused).await;
    let rival = format!("{}/RayCluster/urgent", other.name);
    assert_eq!(answers.tenant["preemption"]["by"], rival);
    assert_eq!(answers.viewer["wait"]["holders"][0]["object"], "");

    other.delete("RayCluster", "urgent", "Background").await;
    case.runs(size(kind)).await;
    expire_events(case).await;
    expire_events(&other).await;
    let parts = ["Preempted", &format!("ago by {rival}, which"), "It had 1 worker"];
    callers.is_told(&callers.tenant, &format!("status {object}"), &parts).await;
}

async fn lost_workers_are_remembered(case: &Case, kind: &str) {
    let callers = Callers::new(case).await;
    let other = neighbour(case).await;
    let full = size(kind) + 4000;
    case.set_quota(&format!("{full}m")).await;
    case.create(shrinkable(kind, between(1, 5))).await;
    case.runs(full).await;
    let rival = other.create(newcomer("4")).await;
    let answers = callers.agree(&format!("{kind}/x"), |entry| says(entry, "New pods wait")).await;
    let [lost] = items(&answers.tenant["history"]) else { panic!("{}", answers.tenant) };
    let rival = format!("{}/RayCluster/{}", other.name, text(&rival["metadata"]["name"]));
    assert_eq!(json!([lost["what"], lost["workers"], lost["by"]]), json!(["shrunk", 4, rival]));

    expire_events(case).await;
    let parts = ["It lost 4 workers", &format!("preempted by {rival}")];
    let overview = callers.is_told(&callers.tenant, "status", &parts).await;
    assert!(!overview.contains("untouched"), "{overview}");
    other.api().call("DELETE", &collection("RayCluster", &other.name), &json!({})).await.unwrap();
    case.runs(full).await;
    callers.is_told(&callers.tenant, &format!("status {kind}/x"), &parts).await;
}

async fn a_pause_names_its_user(case: &Case) {
    let callers = Callers::new(case).await;
    let rules = json!([{"apiGroups": ["ray.io"], "resources": ["*"], "verbs": ["list", "patch"]}]);
    let ann = case.account("ann", rules).await;
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    let forged = json!({"rayquota.dev/history": r#"{"paused":{"by":"somebody else"}}"#});
    let pause = json!({"metadata": {"annotations": forged}, "spec": {"suspend": true}});
    ann.call("PATCH", &case.path("RayJob", "x"), &pause).await.unwrap();
    callers.agree("rj/x", |entry| entry["state"] == "Paused").await;
    let user = format!("ago by system:serviceaccount:{}:ann", case.name);
    callers.is_told(&callers.tenant, "status", &[&user]).await;
}

async fn hidden_settings_change_no_answer(case: &Case) {
    let outside = neighbour(case).await;
    let label = json!({"metadata": {"labels": {"unmanaged": "yes"}}});
    case.api().call("PATCH", &outside.namespace_path(), &label).await.unwrap();
    let unlabelled = json!([{"key": "unmanaged", "operator": "DoesNotExist"}]);
    let settings = json!({
        "featureGates": {"KubeRayAccountForRedisCleanup": false},
        "manageJobsWithoutQueueName": true,
        "managedJobsNamespaceSelector": {"matchExpressions": unlabelled},
    });
    case.stack.restart_rayquota(settings, &[]).await;

    let callers = Callers::new(&outside).await;
    outside.create(ray("RayCluster", plain())).await;
    let parts = ["x: Unmanaged", "Your permissions hide whether"];
    callers.is_told(&callers.tenant, "status rc/x", &parts).await;
    callers.is_told(&callers.viewer, "status rc/x", &parts).await;
    callers.is_told("", "status rc/x", &["x: Unmanaged"]).await;
    assert!(callers.run(&callers.tenant, "status --check").await.0);
    outside.delete("RayCluster", "x", "Background").await;

    let callers = Callers::new(case).await;
    require_check(case, "example.com/check").await;
    case.create(ray("RayCluster", fault_tolerant())).await;
    callers.agree("rc/x", |entry| says(entry, "waiting for admission checks")).await;
    let unlabelled = json!({"metadata": {"name": "y", "labels": null}});
    case.create(merged(&ray("RayCluster", plain()), &unlabelled)).await;
    callers.agree("rc/y", |entry| says(entry, "it names no queue")).await;
}

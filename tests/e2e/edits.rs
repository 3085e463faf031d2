//! What users do to their objects, and what the webhook makes of it.

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{label, merged, name};
use support::upstream::Upstream;

use crate::case::{Case, size};
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        lowering_replicas_returns_quota_as_pods_leave,
        only_larger_pods_queue_it_again,
        shrinking_a_waiting_object_lets_it_in,
        no_edit_starts_a_waiting_object,
        the_queue_label_cannot_be_dropped,
        labelling_a_running_cluster_queues_it,
        deleting_the_workload_stops_and_requeues_it,
        refusals_name_the_cause_and_the_fix,
        a_manifest_that_turns_to_suspend_pauses,
        suspending_pauses_and_unsuspending_queues("RayCluster"),
        suspending_pauses_and_unsuspending_queues("RayJob"),
    ];
    for kind in ["RayCluster", "RayJob", "RayService"] {
        for how in ["apply", "apply --server-side", "replace"] {
            all.extend(tests![the_same_manifest_again_changes_nothing(kind, how)]);
        }
    }
    all
}

pub fn tests_that_pause_a_service() -> Vec<Test> {
    tests![suspending_pauses_and_unsuspending_queues("RayService")]
}

async fn suspending_pauses_and_unsuspending_queues(case: &Case, kind: &str) {
    case.create(merged(&ray(kind, plain()), &json!({"spec": {"suspend": true}}))).await;
    case.runs(size(kind)).await;
    case.set(kind, "x", "/spec/suspend", true).await;
    case.reaches(0, 0).await;
    case.set_quota("1").await;
    case.set(kind, "x", "/spec/suspend", false).await;
    case.has_event("Waiting", "cpu").await;
    case.set_quota("3").await;
    case.runs(size(kind)).await;
}

async fn the_same_manifest_again_changes_nothing(case: &Case, kind: &str, how: &str) {
    case.create_global(kueue("ResourceFlavor", &case.name, json!({"nodeLabels": {"pool": "a"}})))
        .await;
    case.set_flavors(&[(&case.name, "10")]).await;
    let manifest = match kind {
        "RayService" if !Upstream::can_pause_services() => {
            ray(kind, spec(json!({"suspend": true})))
        }
        _ => merged(&ray(kind, plain()), &json!({"spec": {"suspend": true}})),
    };
    let command = |verb| str::split(verb, ' ').chain(["-f", "-"]).collect::<Vec<_>>();
    case.kubectl(&command(if how == "replace" { "create" } else { how }), &manifest).await;
    case.runs(size(kind)).await;
    case.has_condition("PodsReady", "True").await;
    let before = case.only("RayCluster").await;
    assert_eq!(
        before["spec"]["workerGroupSpecs"][0]["template"]["spec"]["nodeSelector"],
        json!({"pool": "a"})
    );

    case.kubectl(&command(how), &manifest).await;
    assert_ne!(case.get(kind, "x").await["spec"]["suspend"], true);
    let after = case.only("RayCluster").await;
    let workers = |cluster: &Value| cluster["spec"]["workerGroupSpecs"][0]["template"].clone();
    assert_eq!((workers(&after), &after["spec"]["suspend"]), (workers(&before), &json!(false)));
    case.assert_nothing_restarted().await;
}

async fn a_manifest_that_turns_to_suspend_pauses(case: &Case) {
    let manifest = |suspend: bool| ray("RayCluster", spec(json!({"suspend": suspend})));
    case.kubectl(&["apply", "-f", "-"], &manifest(true)).await;
    case.runs(2000).await;
    case.kubectl(&["apply", "-f", "-"], &manifest(false)).await;
    case.hold("termination").await;
    case.kubectl(&["apply", "-f", "-"], &manifest(true)).await;
    case.has_event("Paused", "").await;
    case.hold("").await;
    case.reaches(0, 0).await;
}

async fn lowering_replicas_returns_quota_as_pods_leave(case: &Case) {
    case.create(ray("RayCluster", with_workers(3))).await;
    case.runs(4000).await;
    case.hold("termination").await;
    assert_eq!(case.set_replicas("x", 1).await, "");
    case.has_terminating(2).await;
    case.runs(4000).await;
    case.hold("").await;
    case.runs(2000).await;
    case.has_event("QuotaReturned", "of workers").await;
    assert_eq!(case.deleted_pods().await.len(), 2);
    // What was given back has to be queued for again.
    assert!(case.set_replicas("x", 3).await.contains("new pods wait"));
    case.runs(4000).await;
}

async fn only_larger_pods_queue_it_again(case: &Case) {
    case.set_quota("4").await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    let warning = case.set_replicas("x", 2).await;
    assert!(
        warning.contains("workers grows from 1 to 2") && warning.contains("new pods wait"),
        "{warning}"
    );
    case.runs(3000).await;
    case.assert_nothing_restarted().await;
    let warning = case.set("RayCluster", "x", "/spec/headGroupSpec/template", template("3")).await;
    assert!(warning.contains("head pods each need cpu 2 more"), "{warning}");
    case.has_event("Waiting", "cpu 5").await;
    case.reaches(0, 0).await;
}

async fn shrinking_a_waiting_object_lets_it_in(case: &Case) {
    case.set_quota("3").await;
    case.create(ray("RayCluster", with_workers(9))).await;
    let waiting = case.only("Workload").await;
    case.set_replicas("x", 2).await;
    case.runs(3000).await;
    assert_eq!(case.only("Workload").await["metadata"]["uid"], waiting["metadata"]["uid"]);
}

async fn no_edit_starts_a_waiting_object(case: &Case) {
    case.set_quota("1").await;
    let uid = case.create(ray("RayCluster", plain())).await["metadata"]["uid"].clone();
    let forged = json!({"rayquota.dev/started": json!({"claim": uid}).to_string()});
    for metadata in [json!({}), json!({"annotations": forged}), json!({"labels": {QUEUE: null}})] {
        let reply = case
            .try_patch("RayCluster", "x", json!({"metadata": metadata, "spec": {"suspend": false}}))
            .await
            .unwrap();
        assert_eq!(reply.body["spec"]["suspend"], true);
        assert!(reply.warnings.concat().contains("stays suspended"));
    }
}

async fn the_queue_label_cannot_be_dropped(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    let warning = case
        .patch("RayCluster", "x", json!({"metadata": {"labels": null, "annotations": null}}))
        .await;
    assert!(warning.contains("cannot be removed"), "{warning}");
    assert_eq!(label(&case.get("RayCluster", "x").await, QUEUE), "queue");
    case.assert_nothing_restarted().await;
}

async fn labelling_a_running_cluster_queues_it(case: &Case) {
    case.excuse("x", |pod| label(pod, "kueue.x-k8s.io/podset").is_empty()).await;
    case.create(labelled(QUEUE, Value::Null, ray("RayCluster", plain()))).await;
    case.reaches(0, 2000).await;
    assert!(
        case.patch("RayCluster", "x", json!({"metadata": {"labels": {QUEUE: "queue"}}}))
            .await
            .contains("stopped until")
    );
    case.has_pods(2, "placed", |pod| !label(pod, "kueue.x-k8s.io/podset").is_empty()).await;
    case.runs(2000).await;
    case.end_excuses().await;
}

async fn deleting_the_workload_stops_and_requeues_it(case: &Case) {
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    case.hold("termination").await;
    case.delete("Workload", name(&case.only("Workload").await), "Background").await;
    case.has_terminating(3).await;
    case.runs(2500).await;
    case.hold("").await;
    case.has_terminating(0).await;
    case.runs(2500).await;
}

async fn refusals_name_the_cause_and_the_fix(case: &Case) {
    let groups = |names: Vec<String>| json!({"workerGroupSpecs": names.iter().map(|name| group(name, 0)).collect::<Value>()});
    let limit = case.stack.pod_set_limit().await;
    let too_many = format!("{} PodSets and the installed Kueue allows {limit}", limit + 1);
    let many = groups((1..limit).map(|index| format!("g{index}")).collect());
    for (object, cause) in [
        (ray("RayCluster", merged(&fault_tolerant(), &many)), too_many.as_str()),
        (ray("RayJob", spec(many.clone())), "merge or remove worker groups"),
        (
            ray("RayService", spec(groups(vec!["gpu".into(), "GPU".into()]))),
            "two PodSets would be named \"gpu\"; rename",
        ),
        (
            ray("RayJob", spec(groups(vec!["submitter".into()]))),
            "two PodSets would be named \"submitter\"",
        ),
        (
            ray("RayCluster", spec(json!({"headGroupSpec": {"template": template("-1")}}))),
            "is negative; make it 0 or more",
        ),
    ] {
        let refusal = case.try_create(object).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    case.create(ray("RayCluster", spec(many))).await;
    case.runs(1000).await;
    let one_more =
        json!([{"op": "add", "path": "/spec/workerGroupSpecs/-", "value": group("last", 0)}]);
    assert!(case.try_patch("RayCluster", "x", one_more).await.unwrap_err().contains(&too_many));
}

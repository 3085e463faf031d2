//! Notice before an eviction. The kubelet keeps the pods that have one until the test lets them go.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::kubelet::notice_of;
use support::stand_in::{is_terminating, items, label, name, text};

use crate::bursts::{autoscaling, between, newcomer, shrinkable};
use crate::case::{Case, expect, size};
use crate::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        the_preemptor_waits_for_the_pods("RayCluster"),
        the_preemptor_waits_for_the_pods("RayService"),
        a_job_that_fails_during_its_notice_runs_again,
        optional_workers_get_their_queues_notice,
        a_deletion_is_not_delayed_and_cuts_a_notice_short,
        it_ends_at_the_time_limit,
    ]
}

pub fn with_notice(object: Value) -> Value {
    annotated(NOTICE, "2m", object)
}

pub async fn have_notice(case: &Case, count: usize, seconds: i64) -> Vec<Value> {
    case.has_pods(count, "noticed", |pod| notice_of(pod) == Some(seconds)).await
}

pub fn drain_timeout(pod: &Value) -> Option<&str> {
    let mut env = items(&pod["spec"]["containers"][0]["env"]).iter();
    env.find(|variable| variable["name"] == DRAIN_TIMEOUT)?["value"].as_str()
}

async fn let_go(case: &Case, pod: &Value) {
    let now = json!({"gracePeriodSeconds": 0});
    case.api().call("DELETE", &case.path("Pod", name(pod)), &now).await.unwrap();
}

/// Has every terminating pod leave now.
pub async fn end_notices(case: &Case) {
    for pod in case.list("Pod").await.iter().filter(|pod| is_terminating(pod)) {
        let_go(case, pod).await;
    }
    case.hold("").await;
}

async fn status_says(case: &Case, object: &str, part: &str) {
    until(part, async || {
        let (_, said) =
            case.stack.rayquota(&["status", object, "-n", &case.name, "-o", "json"]).await;
        if said.contains(part) { Ok(()) } else { Err(said) }
    })
    .await;
}

async fn the_preemptor_waits_for_the_pods(case: &Case, kind: &str) {
    case.set_quota("3").await;
    case.create(with_notice(ray(kind, plain()))).await;
    case.runs(size(kind)).await;
    case.hold("termination").await;
    case.create(urgent("3")).await;
    let pods = have_notice(case, 2, 120).await;
    assert!(pods.iter().all(|pod| drain_timeout(pod) == Some("110")), "{pods:?}");

    let end = pods.iter().map(|pod| text(&pod["metadata"]["deletionTimestamp"])).max().unwrap();
    case.has_event("EvictionNotice", end).await;
    case.has_event("WaitingForNotice", end).await;
    status_says(case, &format!("{kind}/x"), &format!("Its pods have until {end}")).await;
    status_says(case, "RayCluster/urgent", &format!("have notice until {end}")).await;
    let queue = format!("cluster_queue=\"{}\"", case.name);
    until("the wait counted", async || {
        expect(case.stack.metric("rayquota_notice_wait_seconds_total", &[&queue]).await > 0.0, true)
    })
    .await;

    let_go(case, &pods[0]).await;
    case.runs(1000).await;
    let_go(case, &pods[1]).await;
    case.runs(3000).await;
    case.hold("").await;
}

async fn a_job_that_fails_during_its_notice_runs_again(case: &Case) {
    case.set_quota("3").await;
    case.create(with_notice(ray("RayJob", plain()))).await;
    case.runs(2500).await;
    case.job_is("Running").await;
    case.hold("termination").await;
    case.create(urgent("3")).await;
    let pods = have_notice(case, 2, 120).await;
    case.end_jobs("FAILED").await;
    // Its pods still have their cluster, and with it their Service.
    case.has("RayCluster", 1, "terminating", is_terminating).await;
    case.hold("").await;
    for pod in &pods {
        case.api()
            .call("DELETE", &case.path("Pod", name(pod)), &json!({"gracePeriodSeconds": 0}))
            .await
            .ok();
    }
    case.job_is("Suspended").await;
    case.runs(3000).await;
    case.end_jobs("").await;
    case.delete("RayCluster", "urgent", "Background").await;
    case.runs(2500).await;
    assert_eq!(case.get("RayJob", "x").await["status"]["failed"].as_i64().unwrap_or(0), 0);
}

async fn optional_workers_get_their_queues_notice(case: &Case) {
    let annotate = async |notice: &str| {
        case.patch("LocalQueue", "queue", json!({"metadata": {"annotations": {NOTICE: notice}}}))
            .await;
    };
    annotate("1d").await;
    case.has_event("EvictionNoticeInvalid", "It gives 5m of notice").await;
    case.set_quota("4500m").await;
    case.create(shrinkable("RayCluster", autoscaling(between(1, 3)))).await;
    case.runs(4500).await;
    case.hold("termination").await;
    case.create(newcomer("2")).await;
    let pods = have_notice(case, 2, 300).await;
    case.has_field("RayCluster", "x", "/spec/workerGroupSpecs/0/replicas", 1).await;
    case.has_event("WaitingForNotice", "").await;
    for pod in &pods {
        assert_eq!(notice_of(&case.get("Pod", name(pod)).await), Some(300));
        let_go(case, pod).await;
    }
    case.has_pods(1, "newcomer", |pod| label(pod, "ray.io/cluster") == "newcomer").await;
    case.runs(4500).await;
    assert_eq!(case.deleted_pods().await.len(), 2);
}

async fn a_deletion_is_not_delayed_and_cuts_a_notice_short(case: &Case) {
    let have_their_own_grace = async || {
        let is_soon = |pod: &Value| is_terminating(pod) && notice_of(pod).is_none();
        for pod in case.has_pods(2, "leaving soon", is_soon).await {
            let_go(case, &pod).await;
        }
    };
    case.set_quota("3").await;
    case.hold("termination").await;
    case.create(with_notice(named("deleted", ray("RayCluster", plain())))).await;
    case.runs(2000).await;
    case.delete("RayCluster", "deleted", "Background").await;
    have_their_own_grace().await;

    case.create(with_notice(ray("RayCluster", plain()))).await;
    case.runs(2000).await;
    case.create(urgent("3")).await;
    case.has_event("WaitingForNotice", "").await;
    case.delete("RayCluster", "x", "Background").await;
    have_their_own_grace().await;
    case.runs(3000).await;
}

/// Makes the only Workload look as if it had been admitted so many seconds ago.
async fn has_run_for(case: &Case, seconds: i64) {
    let since = format!("{:.0}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds));
    until("the admission moved", async || {
        let workload = case.only("Workload").await;
        let conditions = items(&workload["status"]["conditions"]);
        let index =
            conditions.iter().position(|condition| condition["type"] == "Admitted").unwrap();
        let path = format!("/status/conditions/{index}");
        let patch = json!([
            {"op": "test", "path": format!("{path}/type"), "value": "Admitted"},
            {"op": "replace", "path": format!("{path}/lastTransitionTime"), "value": since},
        ]);
        case.try_patch("Workload", &format!("{}/status", name(&workload)), patch).await
    })
    .await;
}

async fn it_ends_at_the_time_limit(case: &Case) {
    let job = with_notice(ray("RayJob", plain()));
    case.create(labelled("kueue.x-k8s.io/max-exec-time-seconds", "3600", job)).await;
    case.runs(2500).await;
    case.hold("termination").await;
    // The notice takes 120 seconds, and begins 2 seconds early.
    has_run_for(case, 3478).await;
    let limit = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(122);
    for pod in case.has_pods(2, "noticed", |pod| notice_of(pod).is_some()).await {
        let end: jiff::Timestamp = text(&pod["metadata"]["deletionTimestamp"]).parse().unwrap();
        assert!(end <= limit, "{end} is after {limit}");
        let_go(case, &pod).await;
    }
    case.hold("").await;
    case.has_event("Stopped", "It has stopped ahead of its time limit").await;
    case.reaches(0, 0).await;
    has_run_for(case, 3600).await;
    case.has_event("Waiting", "to queue it again, set spec.suspend").await;
    assert_eq!(case.deleted_pods().await.len(), 3, "it never started again");
}

//! What worked under Kueue's built-in integration, and must go on working.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::{has_condition, items, label, merged, name, text};

use crate::case::{Case, expect};
use crate::operations::remove_webhooks;
use crate::{Test, alone, tests};

const TIME_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";
const PRIORITY: &str = "kueue.x-k8s.io/priority-class";
const TIMEOUT: &str = "/metadata/annotations/ray.io~1initializing-timeout";
const HEAD_CPU: &str = "/spec/headGroupSpec/template/spec/containers/0/resources/requests/cpu";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        a_started_cluster_needs_only_its_head,
        a_serving_service_covers_its_slow_upgrade,
        the_job_uid_label_survives_an_orphan_deletion,
        an_edit_within_the_reservation_restarts_nothing,
        an_applied_selector_is_the_users("--server-side=false"),
        an_applied_selector_is_the_users("--server-side"),
        a_user_can_resume_after_the_time_limit("RayCluster"),
        a_user_can_resume_after_the_time_limit("RayJob"),
        an_admins_deactivation_outlasts_a_resumption,
        a_services_timeout_counts_from_its_admission("is-ready"),
        a_services_timeout_counts_from_its_admission("runs-out"),
        a_deleted_priority_class_costs_no_place,
    ];
    all.extend(alone(tests![
        the_stricter_readiness_can_be_chosen,
        a_job_with_a_long_name_gives_its_quota_back,
        a_removed_label_leaves_a_pending_workload
    ]));
    all
}

async fn replace_a_pod_that_never_starts(case: &Case, node_type: &str) {
    case.hold("start").await;
    let is_chosen = |pod: &Value| label(pod, "ray.io/node-type") == node_type;
    let pod = case.has_pods(1, node_type, is_chosen).await.remove(0);
    case.delete("Pod", name(&pod), "Background").await;
    case.has_pods(1, "new", |other| {
        is_chosen(other) && other["metadata"]["uid"] != pod["metadata"]["uid"]
    })
    .await;
}

async fn a_started_cluster_needs_only_its_head(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.has_condition("PodsReady", "True").await;
    replace_a_pod_that_never_starts(case, "worker").await;
    replace_a_pod_that_never_starts(case, "head").await;
    assert_eq!(case.has_condition("PodsReady", "False").await["reason"], "WaitForRecovery");
    let history = case.history().await;
    let is_head_leaving = |(object, _): &&(Value, bool)| {
        label(object, "ray.io/node-type") == "head"
            && object["metadata"]["deletionTimestamp"].is_string()
    };
    let mut before = history.iter().take_while(|state| !is_head_leaving(state));
    assert!(!before.any(|(object, _)| object["status"].to_string().contains("WaitForRecovery")));
}

async fn the_stricter_readiness_can_be_chosen(case: &Case) {
    case.stack.restart_rayquota(json!({"podsReadyAfterStart": "all"}), &[]).await;
    case.create(ray("RayCluster", plain())).await;
    case.has_condition("PodsReady", "True").await;
    replace_a_pod_that_never_starts(case, "worker").await;
    case.has_condition("PodsReady", "False").await;
}

/// KubeRay calls a service Ready once it has an endpoint, and no controller here makes one.
async fn give_endpoint(case: &Case) {
    let endpoint = json!({"addresses": ["192.0.2.1"], "conditions": {"ready": true}, "targetRef": {"kind": "Pod", "uid": "1"}});
    let metadata =
        json!({"name": "serve", "labels": {"kubernetes.io/service-name": "x-serve-svc"}});
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", case.name);
    let slice = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": [endpoint]});
    case.api().call("POST", &path, &slice).await.unwrap();
}

async fn a_serving_service_covers_its_slow_upgrade(case: &Case) {
    crate::growth::serve(case).await;
    give_endpoint(case).await;
    until("it serve", async || {
        expect(has_condition(&case.get("RayService", "x").await, "Ready"), true)
    })
    .await;
    case.hold("start").await;
    case.set("RayService", "x", "/spec/rayClusterConfig/rayVersion", "2.53.0").await;
    until("both Workloads ready", async || {
        expect(
            case.list("Workload").await.iter().filter(|w| has_condition(w, "PodsReady")).count(),
            2,
        )
    })
    .await;
}

async fn the_job_uid_label_survives_an_orphan_deletion(case: &Case) {
    let cluster = case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.delete("RayCluster", "x", "Orphan").await;
    until("the cluster gone", async || expect(case.list("RayCluster").await.len(), 0)).await;
    let workload = case.only("Workload").await;
    assert_eq!(label(&workload, "kueue.x-k8s.io/job-uid"), cluster["metadata"]["uid"]);
    assert_eq!(items(&workload["metadata"]["ownerReferences"]).len(), 1);
    for (pod, left) in case.live_pods().await.iter().zip([1000, 0]) {
        case.delete("Pod", name(pod), "Background").await;
        case.runs(left).await;
    }
    case.is_empty().await;
}

async fn a_job_with_a_long_name_gives_its_quota_back(case: &Case) {
    let long = "n".repeat(70);
    let waiting = named(&long, job(plain(), json!({"suspend": true})));
    assert!(case.try_create(waiting.clone()).await.unwrap_err().contains("at most 47"));
    // An earlier release took it.
    case.stack.kill_rayquota();
    remove_webhooks(case).await;
    until("the job", async || case.try_create(waiting.clone()).await).await;
    case.stack.restore_rayquota().await;
    // KubeRay may reject the name before or after the job is admitted.
    until("a verdict", async || {
        let is_rejected =
            case.get("RayJob", &long).await["status"]["jobDeploymentStatus"] == "ValidationFailed";
        expect(is_rejected || case.reserved().await > 0, true)
    })
    .await;
    case.delete("RayJob", &long, "Background").await;
    case.is_empty().await;
}

async fn an_edit_within_the_reservation_restarts_nothing(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    for cpu in ["500m", "750m", "1"] {
        assert_eq!(case.set("RayCluster", "x", HEAD_CPU, cpu).await, "");
    }
    case.assert_nothing_restarted().await;
    assert!(case.set("RayCluster", "x", HEAD_CPU, "1100m").await.contains("queued again"));
    case.runs(2100).await;
}

async fn an_applied_selector_is_the_users(case: &Case, how: &str) {
    case.create_global(kueue(
        "ResourceFlavor",
        &case.name,
        json!({"nodeLabels": {"pool": "spot"}}),
    ))
    .await;
    case.set_flavors(&[(&case.name, "10")]).await;
    let apply = async |selector: Value| {
        let pod = json!({"template": {"spec": {"nodeSelector": selector}}});
        let cluster = spec(
            json!({"headGroupSpec": pod, "workerGroupSpecs": [merged(&group("workers", 1), &pod)]}),
        );
        case.kubectl(&["apply", how, "-f", "-"], &ray("RayCluster", cluster)).await;
    };
    let selectors = async || {
        let spec = case.get("RayCluster", "x").await["spec"].take();
        [&spec["headGroupSpec"], &spec["workerGroupSpecs"][0]]
            .map(|group| group["template"]["spec"]["nodeSelector"].clone())
    };
    let spot = json!({"pool": "spot"});
    apply(Value::Null).await;
    case.runs(2000).await;
    for selector in [&spot, &Value::Null, &spot] {
        apply(selector.clone()).await;
        assert_eq!(selectors().await, [spot.clone(), spot.clone()]);
    }
    case.has_condition("PodsReady", "True").await;
    case.assert_nothing_restarted().await;
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    case.runs(0).await;
    assert_eq!(selectors().await, [spot.clone(), spot]);
}

async fn a_user_can_resume_after_the_time_limit(case: &Case, kind: &str) {
    case.create(labelled(TIME_LIMIT, "3", ray(kind, plain()))).await;
    case.has_event("Waiting", "set spec.suspend").await;
    case.patch(kind, "x", json!({"metadata": {"labels": {TIME_LIMIT: "1000"}}})).await;
    case.has_field(
        "Workload",
        name(&case.only("Workload").await),
        "/spec/maximumExecutionTimeSeconds",
        1000,
    )
    .await;
    case.runs(0).await;
    case.set(kind, "x", "/spec/suspend", false).await;
    case.runs(crate::case::size(kind)).await;
}

async fn an_admins_deactivation_outlasts_a_resumption(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    let workload = case.only("Workload").await;
    case.hold("termination").await;
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    case.set("Workload", name(&workload), "/spec/active", false).await;
    case.has_condition("Evicted", "True").await;
    case.hold("").await;
    case.has_condition("QuotaReserved", "False").await;
    case.set("RayCluster", "x", "/spec/suspend", false).await;
    case.has_event("Waiting", "is deactivated").await;
    assert_eq!(case.only("Workload").await["metadata"]["uid"], workload["metadata"]["uid"]);
    case.set("Workload", name(&workload), "/spec/active", true).await;
    case.runs(2000).await;
}

async fn a_services_timeout_counts_from_its_admission(case: &Case, ending: &str) {
    let timeout = if ending == "is-ready" { "1h" } else { "2" };
    let service = annotated("ray.io/initializing-timeout", timeout, ray("RayService", plain()));
    case.set_quota("1").await;
    case.hold(if ending == "is-ready" { "" } else { "start" }).await;
    for _ in 0..2 {
        case.kubectl(&["apply", "-f", "-"], &service).await;
        case.has_event("Waiting", "").await;
        assert_eq!(case.get("RayService", "x").await.pointer(TIMEOUT), None);
    }
    case.set_quota("2").await;
    if ending == "is-ready" {
        give_endpoint(case).await;
    }
    case.has_field("RayService", "x", TIMEOUT, timeout).await;
    assert!(
        !case.get("RayService", "x").await.to_string().contains("\"rayquota.dev/parked-timeout")
    );
    case.delete("RayService", "x", "Background").await;
    case.is_empty().await;
}

async fn a_deleted_priority_class_costs_no_place(case: &Case) {
    case.create_global(named(&case.name, urgent_class())).await;
    case.set_quota("1").await;
    case.create(labelled(PRIORITY, case.name.as_str(), ray("RayCluster", plain()))).await;
    let before = case.only("Workload").await;
    let class = format!("{}/{}", support::api::collection("WorkloadPriorityClass", ""), case.name);
    case.api().call("DELETE", &class, &Value::Null).await.unwrap();
    case.has_event("PriorityClassMissing", &case.name).await;
    case.set_quota("2").await;
    case.runs(2000).await;
    let after = case.only("Workload").await;
    assert_eq!(
        (text(&after["metadata"]["uid"]), &after["spec"]["priority"]),
        (text(&before["metadata"]["uid"]), &json!(100))
    );
}

async fn a_removed_label_leaves_a_pending_workload(case: &Case) {
    case.stack.restart_rayquota(json!({"labelKeysToCopy": ["team"]}), &[]).await;
    case.set_quota("1").await;
    case.create(labelled("team", "vision", ray("RayCluster", plain()))).await;
    assert_eq!(label(&case.only("Workload").await, "team"), "vision");
    case.patch("RayCluster", "x", json!({"metadata": {"labels": {"team": null}}})).await;
    until("the label gone", async || expect(label(&case.only("Workload").await, "team"), "")).await;
}

//! Bursts: growth in part and on other flavors, and shrinking for a newcomer.

use serde_json::{Value, json};
use support::api::until;
use support::shapes::*;
use support::stand_in::{items, label, merged, name, text};

use crate::case::{Case, expect};
use crate::growth::elastic;
use crate::{Test, alone, tests};

const CLASS: &str = "rayquota.dev/burst-priority-class";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        growth_is_granted_in_part_and_the_rest_is_reported,
        growth_is_granted_in_whole_replicas,
        growth_lands_on_the_flavor_that_has_room,
        a_group_at_zero_is_tied_to_no_flavor,
        a_plain_cluster_has_no_gate_until_it_grows,
        a_plain_cluster_stays_off_a_flavor_with_other_labels,
        a_job_is_submitted_on_its_minimum,
        an_autoscaler_is_told_which_workers_go,
        an_evicted_autoscaling_cluster_comes_back_on_its_minimum,
        the_minimum_does_not_stay_on_optional_bursts,
        a_deactivated_burst_holds_its_group_back,
        what_cannot_grow_is_refused_by_name,
        a_refused_burst_holds_up_no_other_quota,
        slices_of_the_last_release_are_taken_over,
    ];
    for kind in ["RayCluster", "RayJob", "RayService"] {
        for policy in ["LowerPriority", "Never"] {
            all.extend(tests![shrinks_for_a_newcomer_and_grows_back(kind, policy)]);
        }
    }
    all.extend(alone(tests![detach_leaves_one_workload_and_placed_templates]));
    all
}

pub fn between(min: u32, replicas: u32) -> Value {
    let workers = merged(&group("workers", replicas), &json!({"minReplicas": min}));
    spec(json!({"workerGroupSpecs": [workers]}))
}

pub fn shrinkable(kind: &str, cluster: Value) -> Value {
    annotated(CLASS, "spare", ray(kind, cluster))
}

/// A lone head at the same priority as every core.
pub fn newcomer(cpu: &str) -> Value {
    named("newcomer", labelled("kueue.x-k8s.io/priority-class", Value::Null, urgent(cpu)))
}

pub fn autoscaling(cluster: Value) -> Value {
    merged(&cluster, &json!({"enableInTreeAutoscaling": true}))
}

pub fn is_burst(workload: &Value) -> bool {
    !label(workload, "rayquota.dev/burst").is_empty()
}

async fn has_bursts(case: &Case, count: usize) -> Vec<Value> {
    case.has("Workload", count, "burst", is_burst).await
}

/// Waits until RayCluster `x` says this of its group `workers`.
pub async fn reports_waiting(case: &Case, wanted: Option<(u32, &str)>) {
    case.wait(&format!("{wanted:?} waiting"), async |view| {
        let cluster = view.get("RayCluster", "x").await;
        let note = text(&cluster["metadata"]["annotations"]["rayquota.dev/waiting-workers"]);
        let found = serde_json::from_str::<Value>(note).ok();
        let found = found.map(|all| json!([all["workers"]["pods"], all["workers"]["reason"]]));
        expect(found, wanted.map(|wanted| json!(wanted)))
    })
    .await;
}

async fn use_pools(case: &Case, pools: [(&str, &str); 2]) {
    let names = pools.map(|(pool, _)| format!("{}-{pool}", case.name));
    for (name, (pool, _)) in names.iter().zip(pools) {
        let flavor = json!({"nodeLabels": {"pool": pool}, "tolerations": [{"key": pool, "operator": "Exists"}]});
        case.create_global(kueue("ResourceFlavor", name, flavor)).await;
    }
    case.set_flavors(&[(&names[0], pools[0].1), (&names[1], pools[1].1)]).await;
}

async fn pools(case: &Case) -> String {
    let pool = |pod: &Value| {
        let pool = text(&pod["spec"]["nodeSelector"]["pool"]).to_owned();
        assert!(items(&pod["spec"]["tolerations"]).iter().any(|one| one["key"] == pool), "{pod}");
        pool
    };
    let mut pools: Vec<String> = case.live_pods().await.iter().map(pool).collect();
    pools.sort();
    pools.concat()
}

async fn growth_is_granted_in_part_and_the_rest_is_reported(case: &Case) {
    case.set_quota("7").await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set_replicas("x", 33).await;
    case.runs(7000).await;
    reports_waiting(case, Some((27, "Quota"))).await;
    case.has_metric("rayquota_resource_pending", &[], 27.0).await;
    case.has_metric("rayquota_burst_pods", &[], 5.0).await;
    // Two of two pods, and one that got half of its two. The other 27 pods are all in the queue.
    let has_quota = |burst: &Value| is_burst(burst) && support::audit::holds_quota(burst);
    case.has("Workload", 3, "granted", has_quota).await;
    has_bursts(case, 17).await;
    case.set_quota("40").await;
    case.runs(34_000).await;
    reports_waiting(case, None).await;
    case.assert_nothing_restarted().await;
    case.set_replicas("x", 0).await;
    case.runs(1000).await;
    has_bursts(case, 0).await;
}

async fn growth_is_granted_in_whole_replicas(case: &Case) {
    case.set_quota("9").await;
    let hosts = merged(&group("workers", 1), &json!({"numOfHosts": 3}));
    case.create(ray("RayCluster", spec(json!({"workerGroupSpecs": [hosts]})))).await;
    case.runs(4000).await;
    case.set_replicas("x", 4).await;
    reports_waiting(case, Some((6, "Quota"))).await;
    case.runs(7000).await;
    let pods = case.live_pods().await;
    for pod in pods.iter().filter(|pod| !label(pod, "ray.io/worker-group-replica-name").is_empty())
    {
        let is_sibling = |other: &&Value| {
            ["ray.io/worker-group-replica-name", "rayquota.dev/burst-uid"]
                .iter()
                .all(|key| label(other, key) == label(pod, key))
        };
        assert_eq!(pods.iter().filter(is_sibling).count(), 3);
    }
}

async fn growth_lands_on_the_flavor_that_has_room(case: &Case) {
    use_pools(case, [("a", "2"), ("b", "3")]).await;
    case.create(elastic("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set_replicas("x", 4).await;
    case.runs(5000).await;
    assert_eq!(pools(case).await, "aabbb");
    case.assert_nothing_restarted().await;
}

async fn a_group_at_zero_is_tied_to_no_flavor(case: &Case) {
    use_pools(case, [("a", "1"), ("b", "1")]).await;
    case.create(ray("RayCluster", with_workers(0))).await;
    case.runs(1000).await;
    case.set_replicas("x", 1).await;
    case.runs(2000).await;
    assert_eq!(pools(case).await, "ab");
}

async fn a_plain_cluster_has_no_gate_until_it_grows(case: &Case) {
    use_pools(case, [("a", "3"), ("b", "3")]).await;
    case.create(ray("RayCluster", spec(json!({"upgradeStrategy": {"type": "Recreate"}})))).await;
    case.runs(2000).await;
    let is_gated = |(pod, _): &(Value, bool)| pod["spec"]["schedulingGates"].is_array();
    assert!(!case.history().await.iter().any(is_gated));
    case.set_replicas("x", 3).await;
    // Its template is on the first flavor, so its growth is too.
    reports_waiting(case, Some((1, "Quota"))).await;
    case.runs(3000).await;
    assert_eq!(pools(case).await, "aaa");
    case.assert_nothing_restarted().await;
}

async fn a_plain_cluster_stays_off_a_flavor_with_other_labels(case: &Case) {
    let [spot, other] = ["spot", "other"].map(|key| format!("{}-{key}", case.name));
    for name in [&spot, &other] {
        case.create_global(kueue("ResourceFlavor", name, json!({"nodeLabels": {name: "true"}})))
            .await;
    }
    case.set_flavors(&[(&spot, "3"), (&other, "9")]).await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set_replicas("x", 3).await;
    reports_waiting(case, Some((1, "Quota"))).await;
    case.runs(3000).await;
}

async fn a_job_is_submitted_on_its_minimum(case: &Case) {
    case.set_quota("4500m").await;
    case.create(shrinkable("RayJob", between(2, 20))).await;
    case.job_is("Running").await;
    case.has_gated(17).await;
    case.runs(4500).await;
    case.end_jobs("SUCCEEDED").await;
    case.reaches(0, 0).await;
    case.has_condition("Finished", "True").await;
}

async fn shrinks_for_a_newcomer_and_grows_back(case: &Case, kind: &str, policy: &str) {
    let all = crate::case::size(kind) + 4000;
    case.set_quota(&format!("{all}m")).await;
    case.change_queue(json!({"preemption": {"withinClusterQueue": policy}})).await;
    case.create(shrinkable(kind, between(1, 5))).await;
    case.runs(all).await;
    case.create(newcomer("2")).await;
    let is_new = |pod: &Value| label(pod, "ray.io/cluster") == "newcomer";
    case.has_pods(1, "newcomer", is_new).await;
    case.has_event("Shrinking", "Preempted").await;
    case.has_gated(2).await;
    case.runs(all).await;
    case.delete("RayCluster", "newcomer", "Background").await;
    case.has_pods(0, "newcomer", is_new).await;
    case.has_gated(0).await;
    case.runs(all).await;
    let deleted = case.deleted_pods().await;
    assert_eq!(deleted.iter().filter(|name| name.contains("workers")).count(), 2, "{deleted:?}");
    assert_eq!(deleted.len(), 3, "{deleted:?}");
}

async fn an_autoscaler_is_told_which_workers_go(case: &Case) {
    case.set_quota("5500m").await;
    case.create(shrinkable("RayCluster", autoscaling(between(1, 4)))).await;
    case.runs(5500).await;
    case.create(newcomer("2")).await;
    case.has_field("RayCluster", "x", "/spec/workerGroupSpecs/0/replicas", 2).await;
    case.has_pods(2, "worker", |pod| label(pod, "ray.io/node-type") == "worker").await;
    case.has_pods(1, "newcomer", |pod| label(pod, "ray.io/cluster") == "newcomer").await;
    case.runs(5500).await;
    let cluster = case.get("RayCluster", "x").await;
    let named = items(&cluster["spec"]["workerGroupSpecs"][0]["scaleStrategy"]["workersToDelete"]);
    let deleted = case.deleted_pods().await;
    assert_eq!(deleted.len(), 2);
    assert!(
        !named.is_empty() && named.iter().all(|name| deleted.contains(text(name))),
        "{named:?}"
    );
}

async fn an_evicted_autoscaling_cluster_comes_back_on_its_minimum(case: &Case) {
    case.set_quota("4500m").await;
    case.create(ray("RayCluster", autoscaling(between(1, 2)))).await;
    case.runs(3500).await;
    case.set_replicas("x", 16).await;
    case.runs(4500).await;
    case.change_queue(json!({"stopPolicy": "HoldAndDrain"})).await;
    case.reaches(0, 0).await;
    assert_eq!(case.only("Workload").await["spec"]["podSets"][0]["name"], "head");
    case.change_queue(json!({"stopPolicy": "None"})).await;
    reports_waiting(case, Some((13, "Quota"))).await;
    case.runs(4500).await;
}

async fn the_minimum_does_not_stay_on_optional_bursts(case: &Case) {
    case.create(shrinkable("RayCluster", autoscaling(between(1, 2)))).await;
    case.runs(3500).await;
    let is_in_core = |pod: &Value| {
        label(pod, "ray.io/node-type") == "worker"
            && label(pod, "rayquota.dev/burst-uid").is_empty()
    };
    let first = case.has_pods(1, "core", is_in_core).await.remove(0);
    let (group, named) = ("/spec/workerGroupSpecs/0", json!({"workersToDelete": [name(&first)]}));
    let patch = json!([
        {"op": "add", "path": format!("{group}/replicas"), "value": 1},
        {"op": "add", "path": format!("{group}/scaleStrategy"), "value": named},
    ]);
    case.patch("RayCluster", "x", patch).await;
    case.runs(2500).await;
    has_bursts(case, 0).await;
    assert_eq!(case.deleted_pods().await.len(), 1);
}

async fn a_deactivated_burst_holds_its_group_back(case: &Case) {
    case.create(shrinkable("RayCluster", between(1, 2))).await;
    case.runs(3000).await;
    let burst = has_bursts(case, 1).await.remove(0);
    case.patch("Workload", name(&burst), json!({"spec": {"active": false}})).await;
    reports_waiting(case, Some((1, "Deactivated"))).await;
    case.runs(2000).await;
    case.delete("Workload", name(&burst), "Background").await;
    case.runs(3000).await;
    assert_eq!(case.deleted_pods().await.len(), 1);
}

async fn what_cannot_grow_is_refused_by_name(case: &Case) {
    let unknown = annotated(CLASS, "sparse", ray("RayJob", plain()));
    let refusal = case.try_create(unknown).await.unwrap_err();
    assert!(refusal.contains("sparse") && refusal.contains("does not exist"), "{refusal}");

    let mut in_one_rack = plain();
    in_one_rack["workerGroupSpecs"][0]["template"]["metadata"] =
        json!({"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}});
    let refusal = case.try_create(ray("RayCluster", autoscaling(in_one_rack))).await.unwrap_err();
    assert!(refusal.contains("workers must stay in one topology domain"), "{refusal}");
}

async fn a_refused_burst_holds_up_no_other_quota(case: &Case) {
    let groups = json!({"workerGroupSpecs": [group("workers", 1), group("second", 3)]});
    case.create(ray("RayCluster", spec(groups))).await;
    case.runs(5000).await;
    let none = json!({"hard": {"count/workloads.kueue.x-k8s.io": "1"}});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": none});
    let path = format!("{}/resourcequotas", case.namespace_path());
    case.api().call("POST", &path, &quota).await.unwrap();
    let full = json!({"status": {"hard": none["hard"], "used": none["hard"]}});
    case.api().call("PATCH", &format!("{path}/none/status"), &full).await.unwrap();
    until("the quota in force", async || {
        let workload = kueue(
            "Workload",
            "trial",
            json!({"podSets": [{"name": "a", "count": 1, "template": template("1")}]}),
        );
        let trial = format!("{}?dryRun=All", case.path("Workload", "").trim_end_matches('/'));
        let reply = case.api().call("POST", &trial, &workload).await;
        expect(reply.is_err_and(|error| error.contains("exceeded quota")), true)
    })
    .await;

    case.set_replicas("x", 2).await;
    case.has_event("WriteRefused", "exceeded quota").await;
    case.set("RayCluster", "x", "/spec/workerGroupSpecs/1/replicas", 1).await;
    case.runs(3000).await;
    until("the refusal in status", async || {
        let (_, status) = case.stack.rayquota(&["status", "-n", &case.name]).await;
        status.contains("exceeded quota").then_some(()).ok_or(status)
    })
    .await;
    case.api().call("DELETE", &format!("{path}/none"), &Value::Null).await.unwrap();
    case.runs(4000).await;
}

/// The last release marked an elastic core, and grew it by a slice that replaced it.
async fn slices_of_the_last_release_are_taken_over(case: &Case) {
    case.set_quota("2").await;
    case.create(elastic("RayCluster", plain())).await;
    case.runs(2000).await;
    let core = case.only("Workload").await;
    let (meta, mut spec) = (&core["metadata"], core["spec"].clone());
    spec["podSets"][1]["count"] = 3.into();
    let replaces = format!("{}/{}", case.name, name(&core));
    let annotations = merged(
        &meta["annotations"],
        &json!({"kueue.x-k8s.io/elastic-job": "true", "kueue.x-k8s.io/workload-slice-replacement-for": replaces}),
    );
    let metadata = json!({
        "name": "slice", "labels": meta["labels"], "annotations": annotations,
        "finalizers": meta["finalizers"], "ownerReferences": meta["ownerReferences"],
    });
    case.create(merged(&kueue("Workload", "slice", spec), &json!({"metadata": metadata}))).await;
    assert_eq!(name(&case.only("Workload").await), name(&core));
    case.set_replicas("x", 3).await;
    case.set_quota("4").await;
    case.runs(4000).await;
    case.assert_nothing_restarted().await;
}

async fn detach_leaves_one_workload_and_placed_templates(case: &Case) {
    use_pools(case, [("a", "3"), ("b", "3")]).await;
    case.create(shrinkable("RayCluster", between(1, 2))).await;
    case.runs(3000).await;
    case.stack.kill_rayquota();
    // Until the built-in integration has asked for a slice, the burst's worker has no quota.
    let is_in_burst = |pod: &Value| !label(pod, "rayquota.dev/burst-uid").is_empty();
    let worker = case.has_pods(1, "burst", is_in_burst).await.remove(0);
    case.excuse(name(&worker), crate::excuses::any_pod).await;
    let (_, report) = case.stack.rayquota(&["detach", "--force"]).await;
    assert!(report.contains("bursts"), "{report}");
    let core = case.only("Workload").await;
    assert_eq!(core["metadata"]["annotations"]["kueue.x-k8s.io/elastic-job"], "true");
    let cluster = case.get("RayCluster", "x").await;
    let workers = &cluster["spec"]["workerGroupSpecs"][0]["template"]["spec"];
    assert_eq!(workers["nodeSelector"], json!({"pool": "a"}));
    assert_eq!(workers["schedulingGates"], json!([{"name": "kueue.x-k8s.io/elastic-job"}]));
    assert_eq!(cluster["metadata"]["annotations"][CLASS], "spare");
    case.has_pods(0, "burst", is_in_burst).await;
    case.assert_nothing_restarted().await;
    // With embedded admission, only rayquota brings the queue's status up to date.
    case.stack.restore().await;
}

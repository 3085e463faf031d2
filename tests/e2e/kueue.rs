//! What only real Kueue does: topology, admission checks, cohorts and timeouts.

use serde_json::{Value, json};
use support::api::{collection, path_of, until};
use support::shapes::*;
use support::stand_in::{items, label, merged, name, text};

use crate::case::{Case, expect, is_cleanup};
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        topology_places_multi_host_groups_and_the_lone_pods,
        the_hosts_of_each_replica_share_a_rack,
        replicas_that_come_later_share_a_rack_too,
        a_group_in_one_rack_grows_only_from_zero,
        a_new_label_keeps_a_reservation_whose_check_is_pending,
        a_check_updates_the_pods_then_retries_then_rejects,
        borrowed_quota_is_reclaimed_by_preemption,
        runtime_class_overhead_is_charged,
        an_edit_while_checks_are_pending_keeps_its_place,
    ];
    all.extend(alone(tests![
        an_object_from_before_its_queues_multikueue_check_never_starts_here,
        kueues_settings_for_jobs_are_followed,
        pods_that_never_get_ready_are_evicted_and_retried
    ]));
    all
}

async fn set_status(case: &Case, kind: &str, name: &str, status: Value) {
    let path = format!("{}/{name}/status", collection(kind, ""));
    case.api().call("PATCH", &path, &json!({"status": status})).await.unwrap();
}

fn holds(kind: &str) -> Value {
    json!([{"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2000-01-01T00:00:00Z"}])
}

pub const HOST: &str = "kubernetes.io/hostname";

/// Creates a node that is ready. The API server taints each new one as not ready.
pub async fn add_node(case: &Case, node: Value) {
    let rest =
        json!({"apiVersion": "v1", "kind": "Node", "status": {"conditions": holds("Ready")}});
    let node = merged(&node, &rest);
    case.create_global(node.clone()).await;
    let taints = json!({"spec": {"taints": node["spec"]["taints"]}});
    case.api().call("PATCH", &path_of(&node), &taints).await.unwrap();
}

/// Gives the queue a topology flavor over these nodes, each with its rack, name and CPUs.
pub async fn use_racks(case: &Case, nodes: &[(&str, &str, &str)]) {
    for (rack, host, cpu) in nodes {
        let node = format!("{}-{host}", case.name);
        let metadata =
            json!({"name": node, "labels": {"test": case.name, "rack": rack, HOST: node}});
        let status = json!({"allocatable": {"cpu": cpu, "memory": "64Gi", "pods": "10"}});
        add_node(case, json!({"metadata": metadata, "status": status})).await;
    }
    case.create_global(kueue(
        "Topology",
        &case.name,
        json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]}),
    ))
    .await;
    case.create_global(kueue(
        "ResourceFlavor",
        &case.name,
        json!({"nodeLabels": {"test": case.name}, "topologyName": case.name}),
    ))
    .await;
    case.set_flavors(&[(&case.name, "100")]).await;
}

async fn the_hosts_of_each_replica_share_a_rack(case: &Case) {
    use_racks(case, &[("a", "a", "3"), ("b", "b", "3"), ("c", "c", "3"), ("d", "d", "1")]).await;
    let annotations = json!({"kueue.x-k8s.io/podset-slice-required-topology": "rack", "kueue.x-k8s.io/podset-slice-size": "3"});
    let hosts = merged(
        &group("hosts", 3),
        &json!({"numOfHosts": 3, "template": {"metadata": {"annotations": annotations}}}),
    );
    case.create(ray("RayCluster", spec(json!({"workerGroupSpecs": [hosts]})))).await;
    case.runs(10_000).await;
    let pods = case.live_pods().await;
    let places = pods.iter().map(|pod| {
        (label(pod, "ray.io/worker-group-replica-name"), text(&pod["spec"]["nodeSelector"][HOST]))
    });
    assert_eq!(places.collect::<std::collections::BTreeSet<_>>().len(), 4);
}

async fn replicas_that_come_later_share_a_rack_too(case: &Case) {
    let nodes = [
        ("a", "a1", "1"),
        ("a", "a2", "1"),
        ("b", "b1", "1"),
        ("b", "b2", "1"),
        ("c", "c1", "1"),
        ("c", "c2", "1"),
        ("d", "d", "500m"),
    ];
    use_racks(case, &nodes).await;
    let annotations = json!({"kueue.x-k8s.io/podset-slice-required-topology": "rack", "kueue.x-k8s.io/podset-slice-size": "2"});
    let hosts = merged(
        &group("workers", 1),
        &json!({"numOfHosts": 2, "template": {"metadata": {"annotations": annotations}}}),
    );
    let head = json!({"template": template("500m")});
    case.create(ray(
        "RayCluster",
        spec(json!({"headGroupSpec": head, "workerGroupSpecs": [hosts]})),
    ))
    .await;
    case.runs(2500).await;
    // So many that a burst asks for more than fits, and has to ask for less.
    case.set_replicas("x", 40).await;
    case.runs(6500).await;
    let pods = case.live_pods().await;
    let host = |pod: &Value| text(&pod["spec"]["nodeSelector"][HOST]).to_owned();
    let racks = pods.iter().map(|pod| {
        (
            label(pod, "ray.io/worker-group-replica-name"),
            host(pod).trim_end_matches(['1', '2']).to_owned(),
        )
    });
    assert_eq!(racks.collect::<std::collections::BTreeSet<_>>().len(), 4);
    assert_eq!(pods.iter().map(host).collect::<std::collections::BTreeSet<_>>().len(), 7);
    case.assert_nothing_restarted().await;
}

async fn a_group_in_one_rack_grows_only_from_zero(case: &Case) {
    use_racks(case, &[("small", "a", "2"), ("large", "b", "3")]).await;
    let mut cluster = with_workers(0);
    cluster["workerGroupSpecs"][0]["template"]["metadata"] =
        json!({"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}});
    case.create(ray("RayCluster", cluster)).await;
    case.runs(1000).await;
    case.set_replicas("x", 2).await;
    case.runs(3000).await;
    case.has_pods(2, "packed", |pod| {
        label(pod, "ray.io/node-type") == "worker"
            && text(&pod["spec"]["nodeSelector"][HOST]).ends_with("-b")
    })
    .await;
    let more = json!([{"op": "add", "path": "/spec/workerGroupSpecs/0/replicas", "value": 3}]);
    let refusal = case.try_patch("RayCluster", "x", more).await.unwrap_err();
    assert!(refusal.contains("must stay in one topology domain"), "{refusal}");
}

async fn kueues_settings_for_jobs_are_followed(case: &Case) {
    let retention = json!({"workloads": {"afterDeactivatedByKueue": "1s"}});
    let gates = json!({"WorkloadPriorityClassDefaulting": true});
    case.stack
        .restart_kueue(json!({"objectRetentionPolicies": retention, "featureGates": gates}))
        .await;
    case.stack.restart_rayquota(json!({}), &[]).await;
    case.create_global(named("default", urgent_class())).await;
    case.create(labelled("kueue.x-k8s.io/max-exec-time-seconds", "3", ray("RayService", plain())))
        .await;
    assert_eq!(case.only("Workload").await["spec"]["priorityClassRef"]["name"], "default");
    case.has_event("Deleted", "afterDeactivatedByKueue").await;
    case.is_empty().await;
    let class = collection("WorkloadPriorityClass", "") + "/default";
    case.api().call("DELETE", &class, &Value::Null).await.unwrap();
}

async fn a_new_label_keeps_a_reservation_whose_check_is_pending(case: &Case) {
    require_check(case, "example.com/check").await;
    case.create(ray("RayCluster", plain())).await;
    answer_check(case, "Pending", json!([])).await;
    case.has_event("Waiting", "(no capacity yet)").await;
    case.set(
        "RayCluster",
        "x",
        "/spec/headGroupSpec/template/metadata",
        json!({"labels": {"a": "b"}}),
    )
    .await;
    answer_check(case, "Ready", json!([])).await;
    case.runs(2000).await;
    assert_eq!(case.only("Workload").await["metadata"]["generation"], 1);
}

async fn topology_places_multi_host_groups_and_the_lone_pods(case: &Case) {
    use_racks(case, &[("small", "a", "3"), ("large", "b", "2"), ("large", "c", "2")]).await;
    let in_one_rack =
        json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}});
    let workers = merged(&group("workers", 2), &json!({"numOfHosts": 2, "template": in_one_rack}));
    let mut cluster = merged(&fault_tolerant(), &json!({"workerGroupSpecs": [workers]}));
    cluster["headGroupSpec"]["template"] = merged(&template("2500m"), &in_one_rack);
    case.create(job(cluster, json!({"submitterPodTemplate": merged(&template("100m"), &json!({"spec": {"restartPolicy": "Never"}}))}))).await;
    case.runs(6600).await;
    let host = |pod: &Value| {
        text(&pod["spec"]["nodeSelector"][HOST]).trim_start_matches(&case.name).to_owned()
    };
    let mut hosts: Vec<String> = case.live_pods().await.iter().map(host).collect();
    hosts.sort();
    assert_eq!(hosts, ["-a", "-a", "-b", "-b", "-c", "-c"]);

    case.hold("cleanup").await;
    case.end_jobs("SUCCEEDED").await;
    assert_eq!(host(&case.has_pods(1, "cleanup", is_cleanup).await[0]), "-a");
    case.reaches(2500, 200).await;
}

/// Creates an active AdmissionCheck, named as the namespace is.
pub async fn add_check(case: &Case, controller: &str) {
    case.create_global(kueue("AdmissionCheck", &case.name, json!({"controllerName": controller})))
        .await;
    set_status(case, "AdmissionCheck", &case.name, json!({"conditions": holds("Active")})).await;
}

pub async fn require_check(case: &Case, controller: &str) {
    add_check(case, controller).await;
    case.change_queue(
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": case.name}]}}),
    )
    .await;
    until("the check in force", async || {
        let queue = case.cluster_queue().await;
        expect(
            &queue["status"]["conditions"][0]["observedGeneration"],
            &queue["metadata"]["generation"],
        )
    })
    .await;
}

/// Plays the check's controller.
async fn answer_check(case: &Case, state: &str, updates: Value) {
    case.has_condition("QuotaReserved", "True").await;
    let check = json!({"name": case.name, "state": state, "message": "no capacity yet", "lastTransitionTime": "2000-01-01T00:00:00Z", "podSetUpdates": updates});
    let status = format!("{}/status", name(&case.only("Workload").await));
    case.patch("Workload", &status, json!({"status": {"admissionChecks": [check]}})).await;
}

async fn a_check_updates_the_pods_then_retries_then_rejects(case: &Case) {
    let on = |machine: &str| json!([{"name": "workers", "nodeSelector": {"machine": machine}, "annotations": {"provisioned": "yes"}}]);
    require_check(case, "example.com/check").await;
    case.create(ray("RayCluster", plain())).await;
    case.has_event("Waiting", &format!("admission checks: {}", case.name)).await;
    case.reaches(2000, 0).await;
    for machine in ["first", "second"] {
        answer_check(case, "Ready", on(machine)).await;
        case.runs(2000).await;
        let worker = case
            .has_pods(1, "worker", |pod| label(pod, "ray.io/node-type") == "worker")
            .await
            .remove(0);
        assert_eq!(worker["spec"]["nodeSelector"], json!({"machine": machine}));
        assert_eq!(worker["metadata"]["annotations"]["provisioned"], "yes");
        if machine == "first" {
            answer_check(case, "Retry", json!([])).await;
            case.has_event("QuotaReleased", "").await;
            case.reaches(2000, 0).await;
        }
    }
    answer_check(case, "Rejected", json!([])).await;
    case.has_event("Waiting", "set spec.suspend").await;
    case.reaches(0, 0).await;
}

async fn an_object_from_before_its_queues_multikueue_check_never_starts_here(case: &Case) {
    // With its own controller off, the test can answer for MultiKueue.
    case.stack.restart_kueue(json!({"featureGates": {"MultiKueue": false}})).await;
    case.set_quota("1").await;
    case.create(ray("RayCluster", plain())).await;
    require_check(case, "kueue.x-k8s.io/multikueue").await;
    case.set_quota("100").await;
    case.has_event("MultiKueueUnsupported", "will not start here").await;
    answer_check(case, "Ready", json!([])).await;
    case.has_condition("Admitted", "True").await;
    case.delete("RayCluster", "x", "Background").await;
    case.is_empty().await;
    assert!(case.history().await.iter().all(|(object, _)| object["kind"] != "Pod"));
}

async fn borrowed_quota_is_reclaimed_by_preemption(case: &Case) {
    let lender = format!("{}-lender", case.name);
    let lends =
        json!({"spec": {"cohortName": case.name, "preemption": {"reclaimWithinCohort": "Any"}}});
    case.create_global(merged(&cluster_queue(&lender, &[("default", "2")]), &lends)).await;
    case.create(kueue("LocalQueue", "lender", json!({"clusterQueue": lender}))).await;
    case.set_quota("1").await;
    case.change_queue(json!({"cohortName": case.name})).await;
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    case.create(named("owner", labelled(QUEUE, "lender", ray("RayCluster", plain())))).await;
    case.has_event("Evicted", "Preempted").await;
    case.has_pods(2, "the lender's", |pod| label(pod, "ray.io/cluster") == "owner").await;
    case.delete("RayCluster", "owner", "Background").await;
    case.runs(2500).await;
}

async fn runtime_class_overhead_is_charged(case: &Case) {
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": case.name}, "handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}}});
    case.create_global(class).await;
    case.create(ray(
        "RayCluster",
        spec(json!({"headGroupSpec": {"template": {"spec": {"runtimeClassName": case.name}}}})),
    ))
    .await;
    case.runs(2250).await;
    case.has_metric("rayquota_resource_reserved", &[], 2.25).await;
    case.has_metric("rayquota_resource_uncovered", &[], 0.0).await;
}

async fn pods_that_never_get_ready_are_evicted_and_retried(case: &Case) {
    let strategy = json!({"backoffBaseSeconds": 1, "backoffMaxSeconds": 1});
    case.stack
        .restart_kueue(
            json!({"waitForPodsReady": {"timeout": "8s", "requeuingStrategy": strategy}}),
        )
        .await;
    case.hold("start").await;
    case.create(ray("RayCluster", plain())).await;
    case.has_event("Evicted", "PodsReadyTimeout").await;
    case.hold("").await;
    case.has_condition("PodsReady", "True").await;
    case.runs(2000).await;
    assert!(
        !items(&case.only("Workload").await["status"]["schedulingStats"]["evictions"]).is_empty()
    );
}

async fn an_edit_while_checks_are_pending_keeps_its_place(case: &Case) {
    require_check(case, "example.com/check").await;
    case.create(ray("RayCluster", plain())).await;
    case.reaches(2000, 0).await;
    let uid = case.only("Workload").await["metadata"]["uid"].clone();
    case.set_replicas("x", 2).await;
    case.reaches(3000, 0).await;
    answer_check(case, "Ready", json!([])).await;
    case.runs(3000).await;
    assert_eq!(case.only("Workload").await["metadata"]["uid"], uid);
}

//! What other webhooks, LimitRanges, KubeRay and Kueue do to the objects that rayquota manages.

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use support::api::{collection, until};
use support::serving::{CERTIFICATE, Request, Server, reply};
use support::shapes::*;
use support::stand_in::{items, merged, name};

use crate::case::{Case, expect, size};
use crate::kueue::{require_check, use_racks};
use crate::{Test, alone, tests};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";

pub fn tests() -> Vec<Test> {
    tests![
        a_queue_label_from_a_later_webhook_counts("RayCluster"),
        a_queue_label_from_a_later_webhook_counts("RayJob"),
        a_queue_label_from_a_later_webhook_counts("RayService"),
        a_second_pass_neither_pauses_nor_keeps_paused,
        a_minimum_above_the_cleanup_pod_moves_it_into_the_head,
        a_restored_paused_cluster_stays_paused,
    ]
}

pub fn tests_of_kueue_and_kuberay() -> Vec<Test> {
    let mut all = tests![
        the_cleanup_pod_takes_no_node_of_its_own("topology"),
        the_cleanup_pod_takes_no_node_of_its_own("provisioning"),
        what_kuberay_rejects_holds_no_quota("RayCluster"),
        what_kuberay_rejects_holds_no_quota("RayJob"),
        what_kuberay_rejects_holds_no_quota("RayService"),
    ];
    all.extend(alone(tests![the_variants_of_concurrent_admission_are_left_alone]));
    all
}

/// A webhook that is called after ours, gives each Ray object its queue, and always changes it.
async fn site_webhook(case: &Case) -> Server {
    let answer = async |request: Request| {
        let body = request.into_body().collect().await.map_err(|error| error.to_string())?;
        let review: Value = serde_json::from_slice(&body.to_bytes()).unwrap();
        let (request, uid) = (&review["request"], &review["request"]["uid"]);
        let changed =
            labelled(QUEUE, "queue", labelled("seen", uid.clone(), request["object"].clone()));
        let patch =
            BASE64_STANDARD.encode(json_patch::diff(&request["object"], &changed).to_string());
        let response =
            json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Ok(reply(200, merged(&review, &json!({"request": null, "response": response}))))
    };
    let server = Server::http(true, answer).await;
    let hook = json!({
        "name": "site.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {
            "url": format!("https://localhost:{}/", server.port),
            "caBundle": BASE64_STANDARD.encode(CERTIFICATE.cert.pem()),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": case.name}},
        "matchConditions": [{"name": "users", "expression": "!request.userInfo.username.startsWith('system:serviceaccount:')"}],
        "rules": [{"apiGroups": ["ray.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["*"]}],
    });
    let kind = "MutatingWebhookConfiguration";
    let metadata = json!({"name": format!("site-{}", case.name)});
    case.create_global(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [hook]})).await;
    let dry_run = collection("RayCluster", &case.name) + "?dryRun=All";
    until("the site's webhook at work", async || {
        let stored = case.api().call("POST", &dry_run, &ray("RayCluster", plain())).await?.body;
        expect(stored["metadata"]["labels"]["seen"].is_string(), true)
    })
    .await;
    server
}

async fn a_queue_label_from_a_later_webhook_counts(case: &Case, kind: &str) {
    case.set_quota("1").await;
    let _webhook = site_webhook(case).await;
    let stored = case.create(labelled(QUEUE, Value::Null, ray(kind, plain()))).await;
    assert_eq!(stored["spec"]["suspend"] == true, kind != "RayService");
    case.has_event("Waiting", "").await;
    case.runs(0).await;
    case.set_quota("4").await;
    case.runs(size(kind)).await;
}

async fn a_second_pass_neither_pauses_nor_keeps_paused(case: &Case) {
    let _webhook = site_webhook(case).await;
    let stored = case.create(ray("RayCluster", plain())).await;
    assert_eq!(
        (&stored["metadata"]["annotations"], &stored["status"]),
        (&Value::Null, &Value::Null)
    );
    case.runs(2000).await;
    case.set("RayCluster", "x", "/spec/headGroupSpec/template", template("2")).await;
    case.runs(3000).await;
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    case.runs(0).await;
    case.set("RayCluster", "x", "/spec/suspend", false).await;
    case.runs(3000).await;
    assert!(!case.get("RayCluster", "x").await.to_string().contains("overwritten"));
}

async fn assert_has_no_cleanup_set(case: &Case) {
    let workload = case.only("Workload").await;
    let sets = items(&workload["spec"]["podSets"]);
    assert_eq!(Vec::from_iter(sets.iter().map(|set| &set["name"])), ["head", "workers"]);
    // Kueue merges PodSets for a ProvisioningRequest only if this is so.
    let pods = |set: &Value| set["template"]["spec"].clone();
    assert_eq!(pods(&sets[0])["initContainers"], pods(&sets[1])["initContainers"]);
}

async fn a_minimum_above_the_cleanup_pod_moves_it_into_the_head(case: &Case) {
    let limits = json!({"limits": [{"type": "Pod", "min": {"cpu": "250m"}}]});
    case.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "floor"}, "spec": limits})).await;
    // The minimum holds for a pod's limits too, and KubeRay's init container has one.
    let mut cluster = fault_tolerant();
    let worker = &mut cluster["workerGroupSpecs"][0]["template"]["spec"]["containers"][0];
    worker["resources"]["limits"] = json!({"cpu": "1"});
    let (cluster, path) = (ray("RayCluster", cluster), collection("RayCluster", &case.name));
    until("a warning", async || {
        let reply = case.api().call("POST", &format!("{path}?dryRun=All"), &cluster).await?;
        expect(reply.warnings.concat().contains("demands cpu 0.25"), true)
    })
    .await;
    case.create(cluster).await;
    case.runs(2000).await;
    assert_has_no_cleanup_set(case).await;
    case.delete("LimitRange", "floor", "Background").await;
    case.assert_nothing_restarted().await;
}

async fn the_cleanup_pod_takes_no_node_of_its_own(case: &Case, queue: &str) {
    if queue == "topology" {
        use_racks(case, &[("a", "a", "1"), ("a", "b", "1")]).await;
    } else {
        require_check(case, "kueue.x-k8s.io/provisioning-request").await;
    }
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.reaches(2000, if queue == "topology" { 2000 } else { 0 }).await;
    assert_has_no_cleanup_set(case).await;
    if queue == "provisioning" {
        case.change_queue(json!({"admissionChecksStrategy": null})).await;
        case.has_pods(2, "Ray", |_| true).await;
    }
}

async fn a_restored_paused_cluster_stays_paused(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    case.runs(0).await;
    let unborn = json!({"metadata": {"name": "restored", "uid": null, "resourceVersion": null}});
    case.create(merged(&case.get("RayCluster", "x").await, &unborn)).await;
    let (_, status) =
        case.stack.rayquota(&["status", "raycluster/restored", "-n", &case.name]).await;
    assert!(status.contains("restored: Paused"), "{status}");
    case.set("RayCluster", "restored", "/spec/suspend", false).await;
    case.runs(2000).await;
}

/// Which versions of Ray KubeRay takes for this option is for KubeRay to say.
async fn what_kuberay_rejects_holds_no_quota(case: &Case, kind: &str) {
    let cluster = spec(json!({"authOptions": {"mode": "token"}, "rayVersion": "2.40.0"}));
    case.create(ray(kind, cluster)).await;
    until("KubeRay's reason", async || {
        let (_, said) =
            case.stack.rayquota(&["status", &format!("{kind}/x"), "-n", &case.name]).await;
        if said.contains("2.52.0") { Ok(()) } else { Err(said) }
    })
    .await;
    case.runs(0).await;
    if kind == "RayCluster" {
        case.set(kind, "x", "/spec/rayVersion", "2.52.0").await;
        case.runs(2000).await;
    }
}

async fn the_variants_of_concurrent_admission_are_left_alone(case: &Case) {
    case.stack.restart_kueue(json!({"featureGates": {"ConcurrentAdmission": true}})).await;
    let other = format!("{}-other", case.name);
    case.create_global(kueue("ResourceFlavor", &other, json!({}))).await;
    let queue = format!("{}-concurrent", case.name);
    let policy = json!({"spec": {"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}});
    case.create_global(merged(&cluster_queue(&queue, &[("default", "1"), (&other, "2")]), &policy))
        .await;
    case.create(kueue("LocalQueue", "concurrent", json!({"clusterQueue": queue}))).await;
    // If Kueue sees the Workload before its queue, it queues it beside the variants and may admit none.
    case.is_active(&case.path("LocalQueue", "concurrent")).await;
    case.create(labelled(QUEUE, "concurrent", ray("RayCluster", plain()))).await;
    case.has_pods(2, "running", |pod| pod["status"]["phase"] == "Running").await;
    let is_variant =
        |workload: &Value| workload["metadata"]["ownerReferences"][0]["kind"] == "Workload";
    case.has("Workload", 2, "variant", is_variant).await;
    case.has_metric("rayquota_resource_reserved", &[], 2.0).await;
    let history = case.history().await;
    let mut deleted = history.iter().filter(|(state, is_gone)| *is_gone && is_variant(state));
    assert_eq!(deleted.next().map(|(state, _)| name(state)), None);
    case.delete_all().await;
}

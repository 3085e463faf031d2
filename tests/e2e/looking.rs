//! `doctor` beside Kueue's built-in integration: before installation, in a trial, and during the switch.

use std::path::Path;

use serde_json::{Value, json};
use support::api::{Api, api_version, collection, path_of, until};
use support::control_plane::read_manifests;
use support::shapes::*;
use support::stand_in::{items, merged, text};
use support::upstream::built_in;

use crate::case::{Case, expect};
use crate::excuses::any_pod;
use crate::migration::replace_by_built_in;
use crate::stack::binary;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    alone(tests![
        a_reader_sees_what_the_built_in_misses,
        what_is_half_removed_gets_faults_and_what_is_left_is_stranded,
        doctor_follows_a_trial_through_the_switch,
    ])
}

fn object(kind: &str, name: &str, fields: Value) -> Value {
    let identity =
        json!({"apiVersion": api_version(kind), "kind": kind, "metadata": {"name": name}});
    merged(&identity, &fields)
}

/// Deletes the installation's objects of these kinds.
async fn remove(case: &Case, kinds: &[&str]) {
    for part in read_manifests(Path::new("manifests/install.yaml")) {
        if kinds.contains(&text(&part["kind"])) {
            case.api().call("DELETE", &path_of(&part), &Value::Null).await.unwrap();
        }
    }
}

/// A user who may only read, and like the role `view` sees no webhooks, roles or CRDs.
async fn reader(case: &Case) -> Api {
    let groups = ["", "apps", "ray.io", "kueue.x-k8s.io", "scheduling.k8s.io"];
    let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]);
    let api = case.account("reader", rules.clone()).await;
    let subject = json!({"kind": "ServiceAccount", "name": "reader", "namespace": case.name});
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": case.name}, "subjects": [subject]});
    case.create_global(object("ClusterRole", &case.name, json!({"rules": rules}))).await;
    case.create_global(object("ClusterRoleBinding", &case.name, binding)).await;
    until("the role in force", async || api.list("ClusterQueue", "").await).await;
    api
}

async fn doctor(user: &Api, arguments: &[&str]) -> (bool, String) {
    let mut command = tokio::process::Command::from(binary());
    command.env("KUBECONFIG", &user.kubeconfig).arg("doctor").args(arguments);
    let output = command.output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

async fn says(case: &Case, succeeds: bool, parts: &[&str]) -> String {
    let (succeeded, printed) = doctor(case.api(), &["-n", &case.name]).await;
    let has_all = parts.iter().all(|part| printed.contains(part));
    assert!(succeeded == succeeds && has_all, "{parts:?} in\n{printed}");
    printed
}

/// A Deployment that stands for an operator with a sidecar of 100m for each worker.
async fn describe_operator(case: &Case) {
    let labels = json!({"app.kubernetes.io/component": "kuberay-operator"});
    let container = json!({
        "name": "operator", "image": "operator:v1.7.0", "args": ["--config=/etc/config.yaml"],
        "volumeMounts": [{"name": "config", "mountPath": "/etc"}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "config", "configMap": {"name": "operator"}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    let file =
        "workerSidecarContainers: [{name: logs, image: logs, resources: {requests: {cpu: 100m}}}]";
    case.create(object("ConfigMap", "operator", json!({"data": {"config.yaml": file}}))).await;
    case.create(object("Deployment", "operator", json!({"spec": spec}))).await;
    let path = case.stack.plane.folder.join("operator.yaml");
    let header = "apiVersion: config.ray.io/v1alpha1\nkind: Configuration\nenableLeaderElection: false\nmetricsAddr: '0'\nprobeAddr: '0'";
    std::fs::write(&path, format!("{header}\n{file}\n")).unwrap();
    let upstream = case.stack.upstream.as_ref().unwrap();
    upstream.start_operator(&case.stack.plane, &["--config", path.to_str().unwrap()]).await;
}

async fn a_reader_sees_what_the_built_in_misses(case: &Case) {
    // Otherwise `doctor` would find an earlier test's Workloads stranded.
    until("no Workload with rayquota's finalizer", async || {
        let workloads = case.api().list("Workload", "").await?;
        let is_guarded = |workload: &Value| {
            items(&workload["metadata"]["finalizers"]).contains(&json!("rayquota.dev/pods-remain"))
        };
        expect(workloads.iter().any(is_guarded), false)
    })
    .await;
    replace_by_built_in(case).await;
    remove(case, &["ConfigMap", "ServiceAccount", "ClusterRoleBinding"]).await;
    case.set_quota_with_gpus("100").await;
    describe_operator(case).await;
    let reader = reader(case).await;
    let (is_well, empty) = doctor(&reader, &["-n", &case.name]).await;
    assert!(is_well && empty.contains("nothing to gain"), "{empty}");

    let too_few = merged(&group("workers", 1), &json!({"minReplicas": 3}));
    let raised = with_gpus(spec(json!({"workerGroupSpecs": [too_few]})));
    let kept = json!({"ttlSecondsAfterFinished": 3600});
    for (name, object) in [
        ("raised", ray("RayCluster", raised)),
        ("elastic", ray("RayCluster", with_gpus(with_workers(4)))),
        ("ended", job(with_gpus(plain()), kept)),
        ("loose", labelled(QUEUE, Value::Null, ray("RayCluster", with_gpus(plain())))),
        ("resizing", annotated("ray.io/ippr", "{}", ray("RayCluster", with_workers(0)))),
    ] {
        case.excuse(name, any_pod).await;
        case.create(named(name, object)).await;
    }
    case.has_field("RayJob", "ended", "/status/jobDeploymentStatus", "Running").await;
    case.end_jobs("SUCCEEDED").await;
    let look = until("every gap", async || {
        let (_, printed) = doctor(&reader, &["-n", &case.name, "-o", "json"]).await;
        let look = serde_json::from_str::<Value>(&printed).unwrap()["look"].take();
        let survey = &look["survey"];
        let tallies =
            ["morePods", "largerPods", "jobEnded"].map(|cause| &survey["uncovered"][cause]);
        let tallies = tallies.into_iter().chain([&survey["withoutQueue"], &survey["aboveMinimum"]]);
        let found: Value = tallies
            .map(|all| json!([all["pods"], all["amounts"]["cpu"], all["amounts"][GPU]]))
            .collect();
        let wanted = json!([
            [2, "2200m", "2"],
            [5, "500m", null],
            [2, "2100m", "1"],
            [2, "2100m", "1"],
            [4, "4400m", "4"]
        ]);
        expect(found, wanted).map(|()| look)
    })
    .await;
    let queue = &look["survey"]["switch"]["queues"][&case.name];
    assert_eq!([&queue["reserved"][GPU], &queue["reservedThen"][GPU]], ["5", "8"], "{queue}");
    assert_eq!(look["survey"]["switch"]["interrupted"], json!([]));
    assert_eq!(look["trial"]["works"], json!({&case.name: ["queue"]}));
    let sidecars = items(&look["configuration"]["kuberay"]["workerSidecarContainers"]);
    assert_eq!(sidecars[0]["resources"]["requests"]["cpu"], "100m");
    let (is_well, screen) = doctor(&reader, &[]).await;
    println!("{screen}");
    for part in
        ["RayCluster/resizing: the annotation ray.io/ippr", "--set trial=true", "CRDs' schemas"]
    {
        assert!(is_well && screen.contains(part), "{part} in\n{screen}");
    }

    case.create(kueue("LocalQueue", "default", json!({"clusterQueue": case.name}))).await;
    says(case, true, &["A trial does not work in", "operator: DoesNotExist"]).await;
    let path = collection("ConfigMap", "kueue-system") + "/kueue-manager-config";
    let malformed =
        json!({"data": {"controller_manager_config.yaml": "integrations: {frameworks: 7}"}});
    case.api().call("PATCH", &path, &malformed).await.unwrap();
    let screen = says(case, true, &["unknown kueue", "integrations.frameworks"]).await;
    assert!(!screen.contains("A trial"), "{screen}");

    case.delete("Deployment", "operator", "Background").await;
    case.stack.upstream.as_ref().unwrap().start_operator(&case.stack.plane, &[]).await;
    case.delete_all().await;
}

async fn what_is_half_removed_gets_faults_and_what_is_left_is_stranded(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.stack.kill_rayquota();
    remove(case, &["ConfigMap", "ServiceAccount", "ClusterRoleBinding"]).await;
    let faults = ["fault   configuration", "webhook: it is unreachable", "unknown kueue"];
    says(case, false, &faults).await;

    remove(case, &["MutatingWebhookConfiguration"]).await;
    let workload = format!("{}/Workload/raycluster-x-", case.name);
    says(case, false, &["not installed", "stranded", &workload, "detach --uninstall"]).await;
    case.excuse("x", any_pod).await;
    let (is_detached, printed) = case.stack.rayquota(&["detach", "--uninstall"]).await;
    assert!(is_detached, "{printed}");
    says(case, true, &["2 never admitted", "no need of a trial"]).await;
    case.delete_all().await;
}

async fn doctor_follows_a_trial_through_the_switch(case: &Case) {
    case.stack.start_trial().await;
    says(case, false, &["ray.io/raycluster is off"]).await;
    case.stack.restart_kueue(built_in()).await;
    let ours = opted_in(ray("RayCluster", plain()));
    until("a cluster with our label", async || case.try_create(ours.clone()).await).await;
    case.runs(2000).await;
    let in_trial = ["ok      webhook", "ok      kueue", "ok      objects", "--set trial=false"];
    println!("{}", says(case, true, &in_trial).await);

    case.create(kueue("LocalQueue", "default", json!({"clusterQueue": case.name}))).await;
    println!("{}", says(case, false, &["charge the new pods of RayCluster/x again"]).await);
    case.delete("LocalQueue", "default", "Background").await;

    case.stack.kill_rayquota();
    case.stack.install().await;
    case.stack.start_rayquota(json!({}), &[]).await;
    case.stack.await_webhook_for(named("probe", ours)).await;
    let printed =
        says(case, false, &["ok      webhook", "rayquota stands back", "ok      objects"]).await;
    println!("{printed}");
    case.stack.restart_kueue(json!({})).await;
    until("the switch complete", async || {
        let (is_well, printed) = doctor(case.api(), &["-n", &case.name]).await;
        if is_well { Ok(()) } else { Err(printed) }
    })
    .await;
}

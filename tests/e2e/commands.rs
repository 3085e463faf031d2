//! `status`, `plan --live` and `doctor` against a cluster.

use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use support::api::{api_version, collection, until};
use support::control_plane::loopback;
use support::serving::{Server, reply};
use support::shapes::*;
use support::stand_in::{items, merged, name};
use support::upstream::Upstream;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::case::{Case, expect};
use crate::operations::remove_webhooks;
use crate::stack::binary;
use crate::submit::scratch;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        status_says_what_is_short_and_who_holds_it,
        status_explains_what_the_ended_and_deleted_hold,
        status_shows_what_one_namespaces_reader_may_see,
        status_names_the_preemptor_and_the_places_in_line,
        status_says_why_what_is_admitted_does_not_run,
        status_of_one_object_reads_no_other_objects_pods,
        status_follows_changes_and_ends_with_its_pipe,
        plan_live_predicts_a_gate_flip,
    ];
    if Upstream::is_given() {
        all.extend(tests![status_names_a_resource_quota_that_refuses_pods]);
    }
    all.extend(alone(tests![status_check_finds_a_leak, doctor_names_each_fault_and_its_fix]));
    all
}

/// Runs a command in the test's namespace, with runs of spaces in its output made single.
async fn run(case: &Case, command: &str) -> (bool, String) {
    let arguments: Vec<&str> = command.split(' ').chain(["-n", &case.name]).collect();
    let (succeeded, printed) = case.stack.rayquota(&arguments).await;
    let is_table = !command.starts_with("doctor") && !command.contains("-o json");
    let is_too_wide = |line: &str| line.len() > 120 && !line.starts_with("error:");
    assert!(!is_table || !printed.lines().any(is_too_wide), "{printed}");
    (succeeded, printed.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

async fn says(case: &Case, command: &str, succeeds: bool, parts: &[&str]) {
    let (succeeded, printed) = run(case, command).await;
    assert!(
        succeeded == succeeds && parts.iter().all(|part| printed.contains(part)),
        "{command}: {parts:?} in\n{printed}"
    );
}

/// Waits until it does, on however many lines.
async fn comes_to_say(case: &Case, command: &str, parts: &[&str]) {
    until(&format!("{command}: {parts:?}"), async || {
        let printed = run(case, command).await.1.split_whitespace().collect::<Vec<_>>().join(" ");
        parts.iter().all(|part| printed.contains(part)).then_some(()).ok_or(printed)
    })
    .await;
}

fn object(kind: &str, name: &str, fields: Value) -> Value {
    merged(
        &json!({"apiVersion": api_version(kind), "kind": kind, "metadata": {"name": name}}),
        &fields,
    )
}

async fn status_says_what_is_short_and_who_holds_it(case: &Case) {
    case.set_quota("4").await;
    case.create(named("holder", ray("RayCluster", fault_tolerant()))).await;
    case.reaches(2200, 2000).await;
    case.create(ray("RayJob", plain())).await;
    case.create(named("huge", ray("RayService", with_workers(9)))).await;
    case.has_event("Waiting", "cpu 2.5").await;
    case.has_event("Waiting", "cpu 10").await;

    let totals = format!("{} cpu default 4 2.2 0 1.8 2 12.5", case.name);
    says(case, "status --check", true, &[&totals, "Waiting for cpu 2.5, memory 1.2Gi: flavor"])
        .await;
    let holder = format!("{0}/RayCluster/holder {0} 0 cpu 2.2", case.name);
    let parts = ["submitter - 0 0 1 (cpu 0.5", "cpu 0.7 default", &holder, "priority above 0"];
    says(case, "status rj/x", true, &parts).await;
    let never = "can never fit: flavor default is short of cpu 6";
    says(case, "status rayservices.ray.io huge", true, &[never]).await;
    let cleanup = "redis-cleanup default 1 (cpu 0.2, memory 256Mi) 0";
    says(case, "status cluster/holder", true, &[cleanup]).await;
    let (_, jobs) = run(case, "status rayjobs").await;
    assert!(jobs.contains("RayJob/x") && !jobs.contains("holder"), "{jobs}");
    says(case, "status job/absent", false, &["RayJob/absent is not in namespace"]).await;
    let data: Value = serde_json::from_str(&run(case, "status job/x -o json").await.1).unwrap();
    assert_eq!(data["objects"][0]["wait"]["short"], json!({"default": {"cpu": "700m"}}));
    let figures =
        ["quota", "reserved", "used", "pending"].map(|key| &data["queues"][0][key]["cpu"]);
    assert_eq!(figures, ["4", "2200m", "2", "12500m"]);
}

async fn status_names_the_preemptor_and_the_places_in_line(case: &Case) {
    case.set_quota("2").await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.create(urgent("2")).await;
    let preempted = format!("ago by {}/RayCluster/urgent, which", case.name);
    comes_to_say(case, "status rc/x", &["Waiting", &preempted, "Number 1 in line"]).await;
    case.create(named("later", urgent("2"))).await;
    comes_to_say(case, "status rc/x", &["Number 2 in line"]).await;
    let data: Value = serde_json::from_str(&run(case, "status -o json").await.1).unwrap();
    let line = items(&data["objects"]).iter().map(|one| json!([one["name"], one["position"]]));
    assert_eq!(line.collect::<Value>(), json!([["urgent", null], ["later", 1], ["x", 2]]));
}

async fn status_says_why_what_is_admitted_does_not_run(case: &Case) {
    case.hold("start").await;
    case.create(ray("RayService", plain())).await;
    case.runs(2000).await;
    let state = json!({"waiting": {"reason": "ErrImagePull", "message": "no such image"}});
    let container = json!({"name": "ray", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let pod = format!("{}/status", name(&case.list("Pod").await[0]));
    case.patch("Pod", &pod, json!({"status": {"containerStatuses": [container]}})).await;
    let cause = "0 of 2 pods are ready. A pod cannot start: no such image";
    comes_to_say(case, "status", &["Starting", cause]).await;
    case.hold("").await;
    comes_to_say(case, "status rs/x", &["): Serving 2 pods"]).await;
}

async fn status_names_a_resource_quota_that_refuses_pods(case: &Case) {
    let path = format!("{}/resourcequotas", case.namespace_path());
    let hard = json!({"hard": {"pods": "0"}});
    let quota = json!({"metadata": {"name": "none"}, "spec": hard});
    case.api().call("POST", &path, &quota).await.unwrap();
    let status = json!({"status": merged(&hard, &json!({"used": {"pods": "0"}}))});
    case.api().call("PATCH", &format!("{path}/none/status"), &status).await.unwrap();
    case.create(ray("RayJob", plain())).await;
    comes_to_say(case, "status rj/x", &["x: Starting", "no pod yet", "exceeded quota: none"]).await;
    case.api().call("DELETE", &format!("{path}/none"), &Value::Null).await.unwrap();
}

/// It is asked through a proxy that keeps each request.
async fn status_of_one_object_reads_no_other_objects_pods(case: &Case) {
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    let (api, asked) = (case.api().clone(), Arc::new(Mutex::new(Vec::new())));
    let kept = Arc::clone(&asked);
    let proxy = Server::http(false, move |request| {
        let (api, path) = (api.clone(), request.uri().to_string());
        kept.lock().push(path.clone());
        let absent = || reply(404, json!({"status": "Failure", "code": 404}));
        async move { Ok(api.get(&path).await.map_or_else(|_| absent(), |body| reply(200, body))) }
    })
    .await;
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", loopback(proxy.port))}}],
    });
    let command = format!("status rj/x --kubeconfig={}", scratch(case, "kubeconfig", kubeconfig));
    comes_to_say(case, &command, &["3 pods"]).await;
    for path in asked.lock().iter() {
        let is_selective =
            path.contains("/rayjobs/x") || path.contains("+in+") || path.contains("%3Dx");
        let is_own = path.contains(&format!("/namespaces/{}/", case.name));
        assert!(is_own || !path.contains("/workloads?"), "{path}");
        assert!(
            (is_own && is_selective) || !(path.contains("/pods") || path.contains("/ray.io/")),
            "{path}"
        );
    }
}

async fn status_explains_what_the_ended_and_deleted_hold(case: &Case) {
    case.create(job(fault_tolerant(), json!({"ttlSecondsAfterFinished": 3600}))).await;
    case.create(named("y", ray("RayCluster", plain()))).await;
    case.reaches(4700, 4500).await;
    case.end_jobs("SUCCEEDED").await;
    case.hold("termination").await;
    case.delete("RayCluster", "y", "Background").await;
    case.reaches(4200, 4000).await;
    let ended = "; cpu 2.2, memory 1.25Gi stays reserved for 1 of head, 1 of workers, redis-cleanup (to come)";
    let deleted = "It is deleted; cpu 2, memory 1Gi stays reserved";
    says(case, "status --check", true, &["Succeeded", "Deleted", deleted]).await;
    comes_to_say(case, "status rj/x", &["x: Succeeded It succeeded after", ended]).await;
    says(case, "status rc/y", true, &[deleted, "for 1 of head, 1 of workers"]).await;
}

async fn status_shows_what_one_namespaces_reader_may_see(case: &Case) {
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"});
    case.create(object("ServiceAccount", "reader", json!({}))).await;
    case.create(object("Role", "reader", json!({"rules": rules}))).await;
    case.create(object(
        "RoleBinding",
        "reader",
        json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "reader"}]}),
    ))
    .await;
    case.set_quota("2").await;
    case.create(urgent("2")).await;
    case.runs(2000).await;
    case.create(labelled("kueue.x-k8s.io/priority-class", "urgent", ray("RayCluster", plain())))
        .await;
    case.has_event("Waiting", "").await;
    let reader = format!(
        "--kubeconfig={}",
        case.stack.plane.kubeconfig_for(&case.name, "reader").await.display()
    );
    let note =
        "\nnote: your permissions hide other namespaces, the queues' quotas, rayquota's settings\n";
    for command in ["status", "status rc/x"] {
        let (_, printed) = run(case, &format!("{command} {reader}")).await;
        assert!(printed.ends_with(note) && printed.matches("note:").count() == 1, "{printed}");
    }
    let parts = ["cpu default ? 2+ ? ? 2+ 2+", "Waiting for cpu 2", "#1+"];
    says(case, &format!("status {reader}"), true, &parts).await;
    let parts = ["you may not read ClusterQueue", "Number 1 or later"];
    says(case, &format!("status rc/x {reader}"), true, &parts).await;
}

async fn status_follows_changes_and_ends_with_its_pipe(case: &Case) {
    let mut command = Command::from(binary());
    command.env("KUBECONFIG", &case.api().kubeconfig).args(["status", "--watch", "-n", &case.name]);
    let mut watcher =
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().contains("No Ray objects") {}
    case.create(ray("RayCluster", plain())).await;
    while !lines.next_line().await.unwrap().unwrap().contains("Running") {}
    let mut command = Command::from(binary());
    command
        .env("KUBECONFIG", &case.api().kubeconfig)
        .args(["status", "rc/x", "-w", "-n", &case.name]);
    let mut detailed = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut details = BufReader::new(detailed.stdout.take().unwrap()).lines();
    while !details.next_line().await.unwrap().unwrap().contains("2 pods") {}
    case.set("RayCluster", "x", "/spec/suspend", true).await;
    while !details.next_line().await.unwrap().unwrap().contains("Paused") {}
    drop(lines);
    case.delete("RayCluster", "x", "Background").await;
    let output = watcher.wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

async fn plan_live_predicts_a_gate_flip(case: &Case) {
    case.set_quota("3").await;
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.reaches(2200, 2000).await;
    case.create(named("y", ray("RayCluster", fault_tolerant()))).await;
    case.has_event("Waiting", "").await;
    says(
        case,
        "plan --live --feature-gates=KubeRayAccountForRedisCleanup=false",
        true,
        &["cpu 2.2 2 2 2.2 2\n", "No running cluster would restart"],
    )
    .await;
    says(case, "plan --live", true, &["cpu 2.2 2.2 2.2 2.2 2.2\n"]).await;
}

async fn status_check_finds_a_leak(case: &Case) {
    // Meanwhile, a gate that is off in the ConfigMap makes room for one group more.
    case.stack
        .restart_rayquota(json!({"featureGates": {"KubeRayAccountForRedisCleanup": false}}), &[])
        .await;
    let limit = case.stack.pod_set_limit().await;
    let groups: Value = (1..limit).map(|index| group(&format!("g{index}"), 0)).collect();
    case.create(named(
        "wide",
        ray("RayCluster", merged(&fault_tolerant(), &json!({"workerGroupSpecs": groups}))),
    ))
    .await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(3000).await;
    let flip = "plan --live --feature-gates=KubeRayAccountForRedisCleanup=true";
    says(
        case,
        flip,
        true,
        &[
            "cpu 3 3 3.2",
            &format!("RayCluster/wide could not be queued again: it needs {} PodSets", limit + 1),
        ],
    )
    .await;

    case.stack.kill_rayquota();
    case.delete("RayCluster", "x", "Background").await;
    case.reaches(3000, 1000).await;
    says(
        case,
        "status --check",
        false,
        &["should have gone back", &format!("leaked: {}/RayCluster/x", case.name)],
    )
    .await;
    case.stack.restore().await;
    case.runs(1000).await;
    says(case, "status --check", true, &[]).await;
}

async fn doctor_names_each_fault_and_its_fix(case: &Case) {
    says(
        case,
        "doctor",
        true,
        &[
            "ok crds",
            "ok configuration",
            "ok permissions",
            "ok webhook",
            "ok kueue",
            "unknown kuberay",
        ],
    )
    .await;

    let labels = json!({"app.kubernetes.io/component": "kuberay-operator"});
    let container = json!({
        "name": "operator", "image": "operator", "args": ["--config", "/etc/kuberay/config.yaml"],
        "env": [{"name": "ENABLE_GCS_FT_REDIS_CLEANUP", "value": "False"}],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/kuberay"}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "config", "configMap": {"name": "operator"}}]});
    let deployment = json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}});
    let file = "workerSidecarContainers: [{name: logs, resources: {limits: {cpu: 100m}}}]";
    case.create(object("ConfigMap", "operator", json!({"data": {"config.yaml": file}}))).await;
    let operator = case.create(object("Deployment", "operator", deployment)).await;
    case.stack.kill_rayquota();
    let role = collection("ClusterRole", "") + "/rayquota";
    case.api().call("PATCH", &role, &json!([{"op": "remove", "path": "/rules/0"}])).await.unwrap();
    until("the role change", async || {
        expect(run(case, "doctor").await.1.contains("may not create rayclusters"), true)
    })
    .await;
    let faults = [
        "webhook: it is unreachable",
        "set kuberay.redisCleanup: false",
        "ask for cpu 100m, and rayquota counts nothing",
    ];
    says(case, "doctor", false, &faults).await;
    remove_webhooks(case).await;
    says(case, "doctor", false, &["start without quota"]).await;
    case.delete("Deployment", name(&operator), "Background").await;

    if case.stack.upstream.is_some() {
        case.stack.restart_kueue(json!({"integrations": {"frameworks": ["ray.io/rayjob"], "externalFrameworks": null}, "multiKueue": null})).await;
        says(case, "doctor", false, &["ray.io/rayjob is on", "add RayCluster.v1.ray.io"]).await;
    }
}

//! The Helm chart.

use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::api::{collection, until};
use crate::case::Case;
use crate::control_plane::{localize, parse_manifests, read_manifests};
use crate::scrape::fetch;
use crate::shapes::*;
use crate::stand_in::{name, text};
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![the_chart_renders_what_install_yaml_holds];
    all.extend(alone(tests![the_chart_installs_a_working_rayquota]));
    all
}

async fn helm(case: &Case, arguments: &[&str]) -> String {
    let mut command = Command::new("helm");
    command.env("KUBECONFIG", &case.api().kubeconfig).env("HOME", &case.stack.plane.folder);
    let output = command.args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn the_chart_renders_what_install_yaml_holds(case: &Case) {
    let comparable = |mut objects: Vec<Value>| {
        objects.retain(|object| object["kind"] != "Namespace");
        for object in &mut objects {
            if let Some(file) = object.pointer_mut("/data/config.yaml") {
                *file = parse_manifests(text(file)).remove(0);
            }
            // The chart's checksum, which restarts the pod when a value changes.
            object
                .pointer_mut("/spec/template/metadata")
                .and_then(Value::as_object_mut)
                .map(|meta| meta.remove("annotations"));
        }
        objects.sort_by_key(|object| format!("{}/{}", object["kind"], name(object)));
        objects
    };
    let rendered =
        helm(case, &["template", "rayquota", "manifests/chart", "--namespace", "rayquota-system"])
            .await;
    assert_eq!(
        comparable(parse_manifests(&rendered)),
        comparable(read_manifests(Path::new("manifests/install.yaml")))
    );
}

async fn the_chart_installs_a_working_rayquota(case: &Case) {
    let (stack, home) = (&case.stack, format!("{}-home", case.name));
    stack.kill_rayquota();
    for kind in ["MutatingWebhookConfiguration", "ClusterRole", "ClusterRoleBinding"] {
        case.api()
            .call("DELETE", &(collection(kind, "") + "/rayquota"), &Value::Null)
            .await
            .unwrap();
    }
    let gate = "--set=config.featureGates.KubeRayAccountForRedisCleanup=false";
    helm(
        case,
        &[
            "install",
            "rayquota",
            "manifests/chart",
            "--create-namespace",
            "--namespace",
            &home,
            gate,
        ],
    )
    .await;

    // No pod runs here, so the test points the webhook at a process, and starts that.
    let installed =
        parse_manifests(&helm(case, &["get", "manifest", "rayquota", "--namespace", &home]).await);
    let file = stack.plane.folder.join("chart-config.yaml");
    std::fs::write(
        &file,
        installed.iter().find_map(|object| object["data"]["config.yaml"].as_str()).unwrap(),
    )
    .unwrap();
    case.api()
        .call(
            "DELETE",
            &format!("/api/v1/namespaces/{home}/services/rayquota-webhook"),
            &Value::Null,
        )
        .await
        .unwrap();
    let is_routing =
        |object: &Value| name(object) == "rayquota-webhook" || object["webhooks"].is_array();
    let embedded = std::fs::read_to_string("manifests/embedded.yaml")
        .unwrap()
        .replace("rayquota-system", &home);
    let embedded = parse_manifests(&embedded).into_iter().filter(|_| stack.upstream.is_none());
    case.api()
        .install(&localize(
            installed.into_iter().filter(is_routing).chain(embedded).collect(),
            stack.webhook_port,
        ))
        .await;
    let kubeconfig = stack.plane.kubeconfig_for(&home, "rayquota").await;
    let mut command =
        stack.run_command(&kubeconfig, [stack.webhook_port, stack.metrics_port, stack.probe_port]);
    command
        .args(["--namespace", &home, "--config"])
        .arg(file)
        .args(stack.upstream.is_none().then_some("--admission=embedded"));
    stack.plane.processes.spawn("rayquota", &mut command);
    until("rayquota ready", async || fetch(stack.probe_port, "/readyz").await).await;
    stack.await_webhook().await;

    case.create(ray("RayCluster", fault_tolerant())).await;
    case.runs(2000).await;
    assert_eq!(case.only("Workload").await["spec"]["podSets"][2], json!(null));
    case.excuse(crate::case::is_cleanup);
    helm(case, &["uninstall", "rayquota", "--namespace", &home]).await;
}

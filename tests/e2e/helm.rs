//! A Helm release in a namespace of its own. No container runs here, so processes stand in for them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use support::api::{collection, path_of, until};
use support::control_plane::{loopback, parse_manifests, read_manifests};
use support::scrape::fetch;
use support::stand_in::{items, label, merged, text};

use crate::case::{Case, expect};
use crate::stack::binary;

pub const CHART: &str = "manifests/chart";

/// Standard output, or else why it failed.
pub async fn output_of(command: Command) -> Result<String, String> {
    let output = tokio::process::Command::from(command).output().await.unwrap();
    let printed = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(printed(output.stdout)) } else { Err(printed(output.stderr)) }
}

pub async fn helm(case: &Case, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("helm");
    command.env("KUBECONFIG", &case.api().kubeconfig).env("HOME", &case.stack.plane.folder);
    command.args(arguments);
    output_of(command).await
}

pub fn container_arguments(pod: &Value) -> impl Iterator<Item = &str> {
    items(&pod["spec"]["containers"][0]["args"]).iter().map(text)
}

pub struct Release<'a> {
    case: &'a Case,
    pub namespace: String,
}

impl<'a> Release<'a> {
    /// Takes the place of the installation that the other tests share.
    pub async fn install(case: &'a Case, chart: &str, flags: &[&str]) -> Self {
        let release = Self { case, namespace: format!("{}-home", case.name) };
        case.stack.kill_rayquota();
        for object in read_manifests(Path::new("manifests/install.yaml")) {
            if object["kind"] == "Namespace" {
                let renamed = json!({"metadata": {"name": release.namespace}});
                case.create_global(merged(&object, &renamed)).await;
            } else if object["metadata"]["namespace"].is_null() {
                case.api().call("DELETE", &path_of(&object), &Value::Null).await.unwrap();
            }
        }
        release.helm(&[&["install", "rayquota", chart], flags].concat()).await.unwrap();
        release.allow_embedded_admission("manifests/embedded.yaml").await;
        release
    }

    pub async fn allow_embedded_admission(&self, file: &str) {
        if self.case.stack.upstream.is_none() {
            let roles = std::fs::read_to_string(file).unwrap();
            let roles = roles.replace("rayquota-system", &self.namespace);
            self.case.api().install(&parse_manifests(&roles)).await;
        }
    }

    pub async fn helm(&self, arguments: &[&str]) -> Result<String, String> {
        helm(self.case, &[arguments, &["--namespace", &self.namespace]].concat()).await
    }

    pub async fn get(&self, kind: &str, name: &str) -> Value {
        let path = format!("{}/{name}", collection(kind, &self.namespace));
        self.case.api().get(&path).await.unwrap()
    }

    async fn as_service_account(&self) -> PathBuf {
        self.case.stack.plane.kubeconfig_for(&self.namespace, "rayquota").await
    }

    pub async fn start(&self) {
        self.start_as(binary(), &self.as_service_account().await).await;
    }

    /// Runs `command` with the Deployment's arguments and the ConfigMap's file, but on loopback.
    pub async fn start_as(&self, mut command: Command, kubeconfig: &Path) {
        let stack = &self.case.stack;
        stack.kill_rayquota();
        self.route_webhook().await;
        let file = stack.plane.folder.join("chart-config.yaml");
        let config = self.get("ConfigMap", "rayquota-config").await;
        std::fs::write(&file, text(&config["data"]["config.yaml"])).unwrap();
        let pod = self.get("Deployment", "rayquota").await["spec"]["template"].take();
        let is_portable = |argument: &&str| {
            !argument.starts_with("--config=") && !argument.contains("-bind-address=")
        };
        command.args(container_arguments(&pod).filter(is_portable)).args([
            format!("--config={}", file.display()),
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--webhook-bind-address={}", loopback(stack.webhook_port)),
            format!("--metrics-bind-address={}", loopback(stack.metrics_port)),
            format!("--health-probe-bind-address={}", loopback(stack.probe_port)),
        ]);
        command.args(stack.upstream.is_none().then_some("--admission=embedded"));
        stack.plane.processes.spawn("rayquota", &mut command);
        until("rayquota ready", async || fetch(stack.probe_port, "/readyz").await).await;
    }

    /// Sets only fields that the chart leaves alone, so that an upgrade meets no conflict of ours.
    async fn route_webhook(&self) {
        let api = self.case.api();
        let service = collection("Service", &self.namespace) + "/rayquota-webhook";
        let external = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
        api.call("PATCH", &service, &external).await.unwrap();
        let path = collection("MutatingWebhookConfiguration", "") + "/rayquota";
        let count = items(&api.get(&path).await.unwrap()["webhooks"]).len();
        let ports = (0..count).map(|index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/service/port"), "value": self.case.stack.webhook_port}));
        api.call("PATCH", &path, &ports.collect()).await.unwrap();
    }

    /// `helm uninstall`, with its hook's pods. Returns how Helm ended, and what those printed.
    pub async fn uninstall(&self) -> (Result<String, String>, String) {
        let api = self.case.api();
        let template = self.get("Deployment", "rayquota").await["spec"]["template"].take();
        let identity = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "replica", "namespace": self.namespace}});
        let replica = merged(&template, &identity);
        api.install(std::slice::from_ref(&replica)).await;
        let scale_down = async {
            until("the Deployment scaled down", async || {
                expect(
                    self.get("Deployment", "rayquota").await["spec"]["replicas"].take(),
                    0.into(),
                )
            })
            .await;
            self.case.stack.kill_rayquota();
            api.call("DELETE", &path_of(&replica), &Value::Null).await.unwrap();
        };
        let mut printed = String::new();
        let run_hooks = async {
            loop {
                printed += &self.run_hook_pod().await;
            }
        };
        let ending = tokio::select! {
            ending = self.helm(&["uninstall", "rayquota"]) => ending,
            _ = futures::future::join(scale_down, run_hooks) => unreachable!(),
        };
        (ending, printed)
    }

    async fn run_hook_pod(&self) -> String {
        let api = self.case.api();
        let pod = until("the hook's pod", async || {
            let is_due = |pod: &Value| {
                label(pod, "job-name") == "rayquota-uninstall"
                    && pod["status"]["phase"] == "Running"
            };
            api.list("Pod", &self.namespace).await?.into_iter().find(is_due).ok_or(String::new())
        })
        .await;
        let mut command = binary();
        command.args(container_arguments(&pod)).env("KUBECONFIG", self.as_service_account().await);
        let result = output_of(command).await;
        let phase =
            json!({"status": {"phase": if result.is_ok() { "Succeeded" } else { "Failed" }}});
        api.call("PATCH", &(path_of(&pod) + "/status"), &phase).await.unwrap();
        result.unwrap_or_else(|error| error)
    }

    /// For tests that are not about uninstalling.
    pub async fn discard(self) {
        self.case.delete_all().await;
        self.helm(&["uninstall", "rayquota", "--no-hooks"]).await.unwrap();
    }
}

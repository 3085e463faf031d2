//! Everything that the tests run against.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use support::api::{Api, until};
use support::control_plane::{ControlPlane, free_port, localize, loopback, read_manifests};
use support::driver;
use support::mirror::Mirror;
use support::scrape::{fetch, metric};
use support::shapes::{kueue, opted_in, plain, ray, spare_class, urgent_class};
use support::stand_in::{merged, text};
use support::upstream::Upstream;
use tokio::sync::OnceCell;

use crate::case::expect;
use crate::history::History;

pub fn binary_path() -> PathBuf {
    support::processes::rayquota_binary(env!("CARGO_BIN_EXE_rayquota"))
}

pub fn binary() -> Command {
    outside_the_checkout(&binary_path())
}

pub fn outside_the_checkout(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir(std::env::temp_dir());
    command
}

pub struct Stack {
    pub plane: ControlPlane,
    pub upstream: Option<Upstream>,
    pub history: History,
    pub mirror: Mirror,
    pub webhook_port: u16,
    pub kubeconfig: PathBuf,
    pub metrics_port: u16,
    pub probe_port: u16,
    /// MultiKueue's, started by the first test that needs them.
    workers: OnceCell<[Arc<Stack>; 2]>,
    /// Some test has stopped or reconfigured rayquota.
    is_changed: AtomicBool,
    is_cleanup_gate_off: AtomicBool,
}

impl Stack {
    pub async fn start() -> Self {
        let plane = ControlPlane::start(
            &tempfile::Builder::new().prefix("rayquota-e2e-").tempdir().unwrap().keep(),
        )
        .await;
        let upstream = Upstream::from_environment();
        match &upstream {
            Some(upstream) => {
                upstream.start(&plane).await;
                upstream.start_operator(&plane, &[]).await;
            }
            None => plane.install_crds().await,
        }
        plane.start_controller_manager().await;
        let history = History::default();
        let recorder = history.clone();
        let record = move |object: &Value, is_deleted| recorder.record(object, is_deleted);
        let mirror = driver::spawn(&plane.api, upstream.is_none(), record.clone());
        mirror.follow(&plane.api, &["Workload", "ClusterQueue", "Event", "ConfigMap"], record);
        let stack = Self {
            history,
            mirror,
            webhook_port: free_port(),
            metrics_port: free_port(),
            probe_port: free_port(),
            kubeconfig: plane.folder.join("rayquota-system-rayquota.kubeconfig"),
            workers: OnceCell::new(),
            is_changed: true.into(),
            is_cleanup_gate_off: false.into(),
            upstream,
            plane,
        };
        stack
            .api()
            .install(&[
                kueue("ResourceFlavor", "default", json!({})),
                urgent_class(),
                spare_class(),
            ])
            .await;
        stack.restore().await;
        stack
    }

    pub fn api(&self) -> &Api {
        &self.plane.api
    }

    pub async fn pod_set_limit(&self) -> u64 {
        let crd =
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/workloads.kueue.x-k8s.io";
        let schema =
            "/spec/versions/1/schema/openAPIV3Schema/properties/spec/properties/podSets/maxItems";
        self.api().get(crd).await.unwrap().pointer(schema).and_then(Value::as_u64).unwrap_or(18)
    }

    pub fn accounts_for_cleanup(&self) -> bool {
        !self.is_cleanup_gate_off.load(Ordering::SeqCst)
    }

    pub async fn workers(&self) -> &[Arc<Self>; 2] {
        let start = async || [Arc::new(Self::start().await), Arc::new(Self::start().await)];
        self.workers.get_or_init(start).await
    }

    pub fn stop(&self, keeps_logs: bool) {
        self.workers.get().into_iter().flatten().for_each(|worker| worker.stop(keeps_logs));
        self.plane.processes.kill("");
        if keeps_logs {
            eprintln!("The logs are in {}", self.plane.folder.display());
        } else {
            fs::remove_dir_all(&self.plane.folder).unwrap();
        }
    }

    pub async fn restart_kueue(&self, changes: Value) {
        self.upstream.as_ref().unwrap().restart_kueue(&self.plane, changes).await;
    }

    /// Runs the binary as an admin. Returns whether it succeeded, and both its outputs.
    pub async fn rayquota(&self, arguments: &[&str]) -> (bool, String) {
        let mut command = tokio::process::Command::from(binary());
        let output = command
            .env("KUBECONFIG", &self.api().kubeconfig)
            .args(arguments)
            .output()
            .await
            .unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    /// Undoes whatever an earlier test changed for all.
    pub async fn restore(&self) {
        if let Some(upstream) = &self.upstream {
            upstream.restore(&self.plane).await;
        }
        self.restore_rayquota().await;
    }

    pub async fn restore_rayquota(&self) {
        if self.is_changed.load(Ordering::SeqCst) {
            self.install().await;
            self.restart_rayquota(json!({}), &[]).await;
            self.is_changed.store(false, Ordering::SeqCst);
        }
    }

    pub async fn install(&self) {
        self.install_with_webhook_at(self.webhook_port).await;
    }

    pub async fn install_with_webhook_at(&self, port: u16) {
        self.install_from("manifests/install.yaml", port).await;
    }

    /// Puts a trial in the place of the full installation. Kueue is left as it is.
    pub async fn start_trial(&self) {
        self.kill_rayquota();
        self.install_from("manifests/trial.yaml", self.webhook_port).await;
        self.start_rayquota(json!({"trial": true}), &[]).await;
        self.await_webhook_for(opted_in(ray("RayCluster", plain()))).await;
    }

    async fn install_from(&self, manifest: &str, port: u16) {
        let files = [manifest]
            .into_iter()
            .chain(self.upstream.is_none().then_some("manifests/embedded.yaml"));
        let manifests = files.flat_map(|file| read_manifests(Path::new(file))).collect();
        self.api().install(&localize(manifests, port)).await;
        self.plane.kubeconfig_for("rayquota-system", "rayquota").await;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.plane.folder.join("rayquota.log")).unwrap()
    }

    pub fn kill_rayquota(&self) {
        self.is_changed.store(true, Ordering::SeqCst);
        self.plane.processes.kill("rayquota");
    }

    pub fn run_command(&self, kubeconfig: &Path, [webhook, metrics, probes]: [u16; 3]) -> Command {
        let mut command = binary();
        command.env("RAYQUOTA_FAULTS", &self.plane.folder);
        command.arg("run").arg("--kubeconfig").arg(kubeconfig).args([
            format!("--webhook-bind-address={}", loopback(webhook)),
            format!("--metrics-bind-address={}", loopback(metrics)),
            format!("--health-probe-bind-address={}", loopback(probes)),
        ]);
        command
    }

    pub async fn restart_rayquota(&self, changes: Value, flags: &[&str]) {
        self.kill_rayquota();
        self.start_rayquota(changes, flags).await;
        self.await_webhook().await;
    }

    /// With `changes` merged into the shipped configuration.
    pub async fn start_rayquota(&self, changes: Value, flags: &[&str]) {
        let is_gate_off = changes["featureGates"]["KubeRayAccountForRedisCleanup"] == false
            || flags.concat().contains("KubeRayAccountForRedisCleanup=false");
        self.is_cleanup_gate_off.store(is_gate_off, Ordering::SeqCst);
        let path = "/api/v1/namespaces/rayquota-system/configmaps/rayquota-config";
        let mut shipped = read_manifests(Path::new("config/manager/config.yaml")).remove(0);
        // The binary may be an earlier release, which has another default.
        if std::env::var_os("RAYQUOTA_BINARY").is_some() {
            shipped = merged(&shipped, &json!({"redisCleanup": {"placement": null}}));
        }
        let config = merged(&shipped, &changes).to_string();
        let stored = self
            .api()
            .call("PATCH", path, &json!({"data": {"config.yaml": config}}))
            .await
            .unwrap()
            .body;
        let file = self.plane.folder.join("rayquota.yaml");
        fs::write(&file, text(&stored["data"]["config.yaml"])).unwrap();

        let mut command = self
            .run_command(&self.kubeconfig, [self.webhook_port, self.metrics_port, self.probe_port]);
        command
            .arg("--config")
            .arg(file)
            .args(flags)
            .args(self.upstream.is_none().then_some("--admission=embedded"));
        self.plane.processes.spawn("rayquota", &mut command);
        until("rayquota ready", async || fetch(self.probe_port, "/readyz").await).await;
        until("rayquota leading", async || expect(self.metric("rayquota_leader", &[]).await, 1.0))
            .await;
    }

    pub async fn await_webhook(&self) {
        self.await_webhook_for(ray("RayCluster", plain())).await;
    }

    pub async fn await_webhook_for(&self, probe: Value) {
        let path = "/apis/ray.io/v1/namespaces/default/rayclusters?dryRun=All";
        until("the webhook at work", async || {
            let stored = self.api().call("POST", path, &probe).await?.body;
            (stored["spec"]["suspend"] == true).then_some(()).ok_or(stored.to_string())
        })
        .await;
    }

    pub async fn metric(&self, series: &str, labels: &[&str]) -> f64 {
        metric(self.metrics_port, series, labels).await.unwrap()
    }
}

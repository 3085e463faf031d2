//! Real Kueue and the real KubeRay operator, from the folder that `RAYQUOTA_UPSTREAM` names.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::api::{Api, collection, until};
use crate::control_plane::{ControlPlane, free_port, localize, loopback, read_manifests};
use crate::serving::{Request, Response, Server, reply};
use crate::shapes::kueue;
use crate::stand_in::{merged, outcome_of, text};

pub struct Upstream {
    folder: PathBuf,
    webhook_port: u16,
    is_changed: AtomicBool,
    /// The operator reaches every dashboard through this proxy, so its traffic stays here.
    dashboards: OnceCell<Server>,
}

impl Upstream {
    pub fn is_given() -> bool {
        std::env::var_os("RAYQUOTA_UPSTREAM").is_some()
    }

    /// A RayService has `spec.suspend` from KubeRay 1.7 on, and the stand-in's has it too.
    pub fn can_pause_services() -> bool {
        static CAN: LazyLock<bool> = LazyLock::new(|| {
            let Some(folder) = std::env::var_os("RAYQUOTA_UPSTREAM") else { return true };
            let crd =
                read_manifests(&PathBuf::from(folder).join("kuberay-crds/ray.io_rayservices.yaml"));
            let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/suspend";
            crd[0].pointer(spec).is_some()
        });
        *CAN
    }

    pub fn from_environment() -> Option<Self> {
        let folder = std::env::var_os("RAYQUOTA_UPSTREAM")?.into();
        Some(Self {
            folder,
            webhook_port: free_port(),
            is_changed: true.into(),
            dashboards: OnceCell::new(),
        })
    }

    /// Installs both projects, and starts Kueue.
    pub async fn start(&self, plane: &ControlPlane) {
        plane
            .api
            .install(&localize(read_manifests(&self.folder.join("kueue.yaml")), self.webhook_port))
            .await;
        plane.install_folder(&self.folder.join("kuberay-crds")).await;
        self.restore(plane).await;
    }

    pub async fn start_operator(&self, plane: &ControlPlane, flags: &[&str]) {
        plane.processes.kill("kuberay");
        let api = plane.api.clone();
        let dashboards = self
            .dashboards
            .get_or_init(|| Server::http(false, move |request| dashboard(api.clone(), request)))
            .await;
        let mut operator = Command::new(self.folder.join("ray-operator"));
        operator.env_clear().env("HTTP_PROXY", format!("http://{}", loopback(dashboards.port)));
        // It looks at a cluster again after five minutes, and some of its own races last until then.
        operator.env("RAYCLUSTER_DEFAULT_REQUEUE_SECONDS_ENV", "10");
        operator.arg("--kubeconfig").arg(&plane.api.kubeconfig).args([
            "--enable-leader-election=false",
            "--metrics-addr=0",
            "--health-probe-bind-address=0",
            "--reconcile-concurrency=4",
        ]);
        plane.processes.spawn("kuberay", operator.args(flags));
    }

    pub async fn restore(&self, plane: &ControlPlane) {
        if self.is_changed.load(Ordering::SeqCst) {
            self.restart_kueue(plane, json!({})).await;
            self.is_changed.store(false, Ordering::SeqCst);
        }
    }

    pub fn kill_kueue(&self, plane: &ControlPlane) {
        self.is_changed.store(true, Ordering::SeqCst);
        plane.processes.kill("kueue");
    }

    /// With `changes` merged into a configuration that leaves the Ray kinds to rayquota.
    pub async fn restart_kueue(&self, plane: &ControlPlane, changes: Value) {
        self.kill_kueue(plane);
        let (api, certificates, file) =
            (&plane.api, plane.folder.join("kueue-certs"), plane.folder.join("kueue-config.yaml"));
        let kinds = ["RayCluster.v1.ray.io", "RayJob.v1.ray.io", "RayService.v1.ray.io"];
        let mut config = json!({
            "apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "namespace": "kueue-system",
            "health": {"healthProbeBindAddress": "0"}, "metrics": {"bindAddress": "0"},
            "webhook": {"host": loopback(0).ip(), "port": self.webhook_port, "certDir": certificates},
            "controller": {"groupKindConcurrency": {"Job.batch": 5, "Pod": 5, "Workload.kueue.x-k8s.io": 10, "RayCluster.ray.io": 10}},
            "leaderElection": {"leaderElect": false},
            "featureGates": {"VisibilityOnDemand": false},
            "integrations": {"frameworks": ["batch/job", "pod"], "externalFrameworks": kinds},
            "multiKueue": {
                "externalFrameworks": kinds.map(|name| json!({"name": name})),
                "workerLostTimeout": "10s", "gcInterval": "5s",
            },
        });
        for gate in std::env::var("RAYQUOTA_KUEUE_GATES").unwrap_or_default().split_terminator(',')
        {
            config["featureGates"][gate] = true.into();
        }
        let config = merged(&config, &changes).to_string();
        fs::write(&file, &config).unwrap();
        let stored = json!({"data": {"controller_manager_config.yaml": config}});
        api.call(
            "PATCH",
            "/api/v1/namespaces/kueue-system/configmaps/kueue-manager-config",
            &stored,
        )
        .await
        .unwrap();
        fs::create_dir_all(&certificates).unwrap();
        let mut command = Command::new(self.folder.join("kueue"));
        plane.processes.spawn(
            "kueue",
            command.env_clear().arg("--config").arg(file).arg("--kubeconfig").arg(&api.kubeconfig),
        );

        // In a pod, the kubelet would mount the Secret that Kueue fills.
        let secret = until("Kueue's certificate", async || {
            let secret = api
                .get("/api/v1/namespaces/kueue-system/secrets/kueue-webhook-server-cert")
                .await?;
            secret["data"].as_object().cloned().ok_or("an empty Secret".to_owned())
        });
        for (name, data) in secret.await {
            fs::write(certificates.join(name), BASE64_STANDARD.decode(text(&data)).unwrap())
                .unwrap();
        }
        let (path, probe) = (
            collection("ResourceFlavor", "") + "?dryRun=All",
            kueue("ResourceFlavor", "probe", json!({})),
        );
        until("Kueue's webhook", async || api.call("POST", &path, &probe).await).await;
    }
}

/// The changes to Kueue's configuration that give the Ray kinds to its own integration.
pub fn built_in() -> Value {
    let frameworks =
        ["batch/job", "pod", "ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"];
    json!({
        "integrations": {"frameworks": frameworks, "externalFrameworks": null},
        "multiKueue": {"externalFrameworks": null},
    })
}

async fn dashboard(api: Api, request: Request) -> Result<Response, String> {
    let (path, host) = (request.uri().path(), request.uri().host().unwrap_or_default());
    let body = if path.contains("/api/serve/") {
        json!({"applications": {"app": {"name": "app", "status": "RUNNING", "deployments": {}}}})
    } else {
        let namespace = api
            .get(&format!("/api/v1/namespaces/{}", host.split('.').nth(1).unwrap_or_default()))
            .await?;
        let status = outcome_of(&namespace, host);
        json!({"status": status.unwrap_or("RUNNING"), "job_id": "1", "submission_id": path.rsplit('/').next()})
    };
    Ok(reply(200, body))
}

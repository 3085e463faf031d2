//! A fresh control plane with one subject on it, and ways to measure a process.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::api::{Api, path_of, until};
use support::control_plane::{ControlPlane, free_port, localize, read_manifests};
use support::processes::rayquota_binary;
use support::scrape::{fetch, metric};
use support::shapes::*;
use support::stand_in::{items, merged};
use support::upstream::Upstream;
use tempfile::TempDir;

pub const QUEUES: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    /// Kueue on ready-made Workloads, which no integration can beat.
    Floor,
    BuiltIn,
    Rayquota,
    /// With no scheduler. The benchmark answers for Kueue, which would take both cores at this size.
    Unscheduled,
}

impl Subject {
    pub fn is_rayquota(self) -> bool {
        matches!(self, Self::Rayquota | Self::Unscheduled)
    }
}

pub struct Stage {
    pub plane: ControlPlane,
    pub upstream: Option<Upstream>,
    /// The webhook's, the metrics' and the probes'.
    ports: [u16; 3],
    _folder: TempDir,
}

pub fn report(what: &str, figure: f64, unit: &str) {
    println!("  {what:<52} {figure:>9.2} {unit}");
}

/// In milliseconds.
pub fn quantile(mut times: Vec<Duration>, share: f64) -> f64 {
    times.sort();
    times[(times.len() as f64 * share).ceil() as usize - 1].as_secs_f64() * 1000.0
}

pub fn namespace(index: u32) -> String {
    format!("team{}", index % QUEUES)
}

/// A namespace, with a LocalQueue `queue` that leads to this ClusterQueue of the same name.
pub fn team(name: &str, cluster_queue: Value) -> [Value; 3] {
    let mut local = kueue("LocalQueue", "queue", json!({"clusterQueue": name}));
    local["metadata"]["namespace"] = name.into();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    [namespace, cluster_queue, local]
}

/// Fault-tolerant, of about 3 KB, with a head and three workers in two groups.
pub fn cluster(index: u32) -> Value {
    let env: Value =
        (0..12).map(|n| json!({"name": format!("SETTING_{n}"), "value": "v".repeat(30)})).collect();
    let mut spec =
        merged(&fault_tolerant(), &json!({"workerGroupSpecs": [group("cpu", 2), group("gpu", 1)]}));
    for holder in ["/headGroupSpec", "/workerGroupSpecs/0", "/workerGroupSpecs/1"] {
        spec.pointer_mut(holder).unwrap()["template"]["spec"]["containers"][0]["env"] = env.clone();
    }
    merged(
        &ray("RayCluster", spec),
        &json!({"metadata": {"name": format!("c{index}"), "namespace": namespace(index)}}),
    )
}

impl Stage {
    pub async fn set(subject: Subject) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let plane = ControlPlane::start(folder.path()).await;
        let upstream = Upstream::from_environment().filter(|_| subject != Subject::Unscheduled);
        assert!(
            upstream.is_some() || matches!(subject, Subject::Rayquota | Subject::Unscheduled),
            "set RAYQUOTA_UPSTREAM to measure Kueue"
        );
        match &upstream {
            Some(upstream) => upstream.start(&plane).await,
            None => plane.install_crds().await,
        }
        plane.await_crds().await;
        if let Some(upstream) = upstream.as_ref().filter(|_| subject == Subject::BuiltIn) {
            upstream.restart_kueue(&plane, support::upstream::built_in()).await;
        }
        let mut objects = vec![kueue("ResourceFlavor", "default", json!({}))];
        for name in (0..QUEUES).map(namespace) {
            let mut queue = cluster_queue(&name, &[("default", "1000000")]);
            queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][1]["nominalQuota"] =
                "1Pi".into();
            objects.extend(team(&name, queue));
        }
        plane.api.install(&objects).await;
        let stage = Self { plane, upstream, ports: [(); 3].map(|()| free_port()), _folder: folder };
        if subject.is_rayquota() {
            for file in ["manifests/install.yaml", "manifests/embedded.yaml"] {
                stage
                    .plane
                    .api
                    .install(&localize(read_manifests(Path::new(file)), stage.ports[0]))
                    .await;
            }
            let kubeconfig = stage.plane.kubeconfig_for("rayquota-system", "rayquota").await;
            let admits = stage.upstream.is_none() && subject != Subject::Unscheduled;
            stage.start_rayquota(&kubeconfig, admits).await;
            let path = support::api::collection("RayCluster", &namespace(0)) + "?dryRun=All";
            until("the webhook", async || stage.plane.api.call("POST", &path, &cluster(0)).await)
                .await;
        }
        stage
    }

    /// With the KubeRay operator and the garbage collector too, so that clusters have pods.
    pub async fn with_operator(subject: Subject) -> Self {
        let stage = Self::set(subject).await;
        let upstream = stage.upstream.as_ref().expect("set RAYQUOTA_UPSTREAM to run KubeRay");
        stage.plane.start_controller_manager().await;
        upstream.start_operator(&stage.plane, &[]).await;
        stage
    }

    pub async fn start_rayquota(&self, kubeconfig: &Path, admits: bool) {
        self.start_replica("rayquota", self.ports, kubeconfig, admits).await;
    }

    pub async fn start_replica(
        &self,
        name: &str,
        ports: [u16; 3],
        kubeconfig: &Path,
        admits: bool,
    ) {
        self.plane.processes.kill(name);
        let mut command = Command::new(rayquota_binary(env!("CARGO_BIN_EXE_rayquota")));
        command.env_clear().args(["run", "--log-format=json", "--kubeconfig"]).arg(kubeconfig);
        for (flag, port) in ["webhook", "metrics", "health-probe"].into_iter().zip(ports) {
            command.arg(format!("--{flag}-bind-address=127.0.0.1:{port}"));
        }
        self.plane.processes.spawn(name, command.args(admits.then_some("--admission=embedded")));
        until("rayquota ready", async || fetch(ports[2], "/readyz").await).await;
    }

    /// Gives a Workload all that it asks for from the first queue, as Kueue would.
    pub async fn admit(&self, workload: &Value) {
        let assign = |set: &Value| {
            let count = set["count"].as_u64().unwrap();
            let usage = json!({"cpu": count, "memory": format!("{}Mi", 512 * count)});
            json!({"name": set["name"], "count": count, "flavors": {"cpu": "default", "memory": "default"}, "resourceUsage": usage})
        };
        let sets: Value = items(&workload["spec"]["podSets"]).iter().map(assign).collect();
        let holds = |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2000-01-01T00:00:00Z"});
        let admission = json!({"clusterQueue": namespace(0), "podSetAssignments": sets});
        let conditions = ["QuotaReserved", "Admitted"].map(holds);
        self.set_status(workload, json!({"admission": admission, "conditions": conditions})).await;
    }

    pub async fn set_status(&self, object: &Value, status: Value) {
        let path = path_of(object) + "/status";
        self.plane.api.call("PATCH", &path, &json!({"status": status})).await.unwrap();
    }

    pub async fn metric(&self, series: &str, labels: &[&str]) -> f64 {
        metric(self.ports[1], &format!("rayquota_{series}"), labels).await.unwrap()
    }

    /// How long reviews and probes take, there and back, while `load` runs.
    pub async fn answers_during(&self, load: impl Future<Output = ()>) -> Vec<Duration> {
        let mut config =
            kube::Config::new(format!("https://127.0.0.1:{}", self.ports[0]).parse().unwrap());
        config.accept_invalid_certs = true;
        let webhook = Api { client: config.try_into().unwrap(), ..self.plane.api.clone() };
        let kind = json!({"group": "ray.io", "version": "v1", "kind": "RayCluster"});
        let request =
            json!({"uid": "1", "kind": kind, "namespace": namespace(0), "object": cluster(0)});
        let (review, mut times) = (json!({"request": request}), Vec::new());
        let ask = async {
            loop {
                let began = Instant::now();
                webhook.call("POST", "/mutate", &review).await.unwrap();
                let reviewed = Instant::now();
                fetch(self.ports[2], "/readyz").await.unwrap();
                times.extend([reviewed - began, reviewed.elapsed()]);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            () = ask => {}
            () = load => {}
        }
        times
    }

    fn proc_file(&self, process: &str, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.plane.processes.id(process))).unwrap()
    }

    /// User and system time. Linux counts it in hundredths of a second.
    pub fn cpu_ms(&self, process: &str) -> f64 {
        let ticks = self.proc_file(process, "stat");
        ticks.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
    }

    pub fn peak_mib(&self, process: &str) -> f64 {
        let status = self.proc_file(process, "status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
    }
}

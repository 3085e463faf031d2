//! Real etcd, kube-apiserver and kube-controller-manager, on loopback.

use std::fs;
use std::net::SocketAddr;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{Api, plural, until};
use super::processes::Processes;
use super::stand_in::text;

const NAMESPACED_KINDS: [&str; 5] =
    ["RayCluster", "RayJob", "RayService", "Workload", "LocalQueue"];
const GLOBAL_KINDS: [&str; 5] =
    ["ClusterQueue", "Cohort", "ResourceFlavor", "WorkloadPriorityClass", "AdmissionCheck"];

pub struct ControlPlane {
    pub folder: PathBuf,
    pub api: Api,
    pub processes: Processes,
    etcd: String,
    pub port: u16,
}

/// IPv6 only where there is no IPv4.
pub fn loopback(port: u16) -> SocketAddr {
    let found = TcpListener::bind("127.0.0.1:0").or_else(|_| TcpListener::bind("[::1]:0"));
    SocketAddr::new(found.unwrap().local_addr().unwrap().ip(), port)
}

/// From below the range that the kernel hands to outgoing connections, so that it stays free.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock();
    let is_free = |port: &u16| !given.contains(port) && TcpListener::bind(loopback(*port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(15000..32000)).find(is_free).unwrap();
    given.push(port);
    port
}

pub fn read_manifests(path: &Path) -> Vec<Value> {
    let yaml =
        fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    parse_manifests(&yaml)
}

pub fn parse_manifests(yaml: &str) -> Vec<Value> {
    let options = serde_saphyr::options! { budget: None, strict_booleans: true };
    serde_saphyr::from_str_multiple_with_options(yaml, options).unwrap()
}

/// Drops what needs a node, and points webhooks at a port on this machine.
pub fn localize(manifests: Vec<Value>, webhook_port: u16) -> Vec<Value> {
    let mut kept: Vec<Value> = manifests
        .into_iter()
        .filter(|m| !["Deployment", "APIService"].contains(&text(&m["kind"])))
        .collect();
    for manifest in &mut kept {
        if manifest["kind"] == "Service" {
            manifest["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
        }
        let hooks = (0..100)
            .map(|index| format!("/webhooks/{index}"))
            .chain(["/spec/conversion/webhook".to_owned()]);
        for hook in hooks {
            if let Some(service) = manifest.pointer_mut(&format!("{hook}/clientConfig/service")) {
                service["port"] = webhook_port.into();
            }
        }
    }
    kept
}

fn write_kubeconfig(folder: &Path, port: u16, user: &str, token: &str) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": format!("https://{}", loopback(port)), "certificate-authority": folder.join("pki/apiserver.crt")}}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
    });
    let path = folder.join(format!("{user}.kubeconfig"));
    fs::write(&path, config.to_string()).unwrap();
    path
}

fn api_server(folder: &Path, etcd: &str, port: u16) -> Command {
    let (mut command, dir) = (Command::new("kube-apiserver"), folder.display());
    let ip = loopback(port).ip();
    let services = if ip.is_ipv4() { "10.96.0.0/16" } else { "fd00:96::/112" };
    command
        .args([
            format!("--etcd-servers={etcd}"),
            format!("--cert-dir={dir}/pki"),
            format!("--bind-address={ip}"),
            format!("--advertise-address={ip}"),
            format!("--service-cluster-ip-range={services}"),
            format!("--secure-port={port}"),
            format!("--token-auth-file={dir}/tokens.csv"),
            format!("--service-account-key-file={dir}/accounts.pub"),
            format!("--service-account-signing-key-file={dir}/accounts.key"),
        ])
        .args([
            "--endpoint-reconciler-type=none",
            "--enable-priority-and-fairness=false",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://localhost",
            "--etcd-compaction-interval=0",
            // An old etcd cannot serve such watches, and MultiKueue does not fall back to a list.
            "--feature-gates=WatchList=false",
        ]);
    command
}

impl ControlPlane {
    pub async fn start(folder: &Path) -> Self {
        let processes = Processes::new(folder);
        let [etcd, peers, port] = [free_port(), free_port(), free_port()];
        let (etcd, dir) = (format!("http://{}", loopback(etcd)), folder.display());
        let token = format!("{:x}", fastrand::u128(..));
        fs::write(folder.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))
            .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        fs::write(folder.join("accounts.key"), key.serialize_pem()).unwrap();
        fs::write(folder.join("accounts.pub"), key.public_key_pem()).unwrap();
        let kubeconfig = write_kubeconfig(folder, port, "admin", &token);

        processes.spawn(
            "etcd",
            Command::new("etcd").args([
                format!("--data-dir={dir}/etcd"),
                format!("--listen-client-urls={etcd}"),
                format!("--advertise-client-urls={etcd}"),
                format!("--listen-peer-urls=http://{}", loopback(peers)),
                "--unsafe-no-fsync".to_owned(),
            ]),
        );
        processes.spawn("apiserver", &mut api_server(folder, &etcd, port));
        let has_key = async || {
            fs::metadata(folder.join("pki/apiserver.key"))
                .map_err(|error| format!("{error}; see {dir}/apiserver.log"))
        };
        until("the API server's certificate", has_key).await;
        let api = Api::connect(&kubeconfig).await;
        until("the API server ready", async || api.get("/readyz").await).await;
        Self { folder: folder.to_owned(), api, processes, etcd, port }
    }

    /// It comes back with no watch cache, so that a watch resumes from etcd and misses no state.
    pub async fn restart_api_server(&self) {
        self.processes.kill("apiserver");
        let mut command = api_server(&self.folder, &self.etcd, self.port);
        self.processes.spawn("apiserver", command.arg("--watch-cache=false"));
        until("the API server ready", async || self.api.get("/readyz").await).await;
    }

    pub async fn await_crds(&self) {
        for kind in NAMESPACED_KINDS.iter().chain(&GLOBAL_KINDS) {
            until(kind, async || self.api.kubectl(&["get", &plural(kind)], "").await).await;
        }
    }

    /// Waits for the CRDs first: the garbage collector learns of later ones only slowly.
    pub async fn start_controller_manager(&self) {
        self.await_crds().await;
        self.processes.spawn(
            "controller-manager",
            Command::new("kube-controller-manager")
                .arg("--kubeconfig")
                .arg(&self.api.kubeconfig)
                .args([
                    "--leader-elect=false",
                    "--secure-port=0",
                    "--kube-api-qps=300",
                    "--kube-api-burst=500",
                    "--controllers=garbagecollector,job,namespace,clusterrole-aggregation",
                ]),
        );
    }

    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self
            .api
            .call("POST", &path, &json!({"spec": {"expirationSeconds": 7 * 86400}}))
            .await
            .unwrap();
        write_kubeconfig(
            &self.folder,
            self.port,
            &format!("{namespace}-{account}"),
            text(&reply.body["status"]["token"]),
        )
    }

    /// Upstream's CRDs from the folder that `RAYQUOTA_CRDS` names, or else ones with no schema.
    pub async fn install_crds(&self) {
        if let Some(folder) = std::env::var_os("RAYQUOTA_CRDS") {
            self.install_folder(Path::new(&folder)).await;
        } else {
            let namespaced = NAMESPACED_KINDS.map(|kind| minimal_crd(kind, "Namespaced"));
            let global = GLOBAL_KINDS.map(|kind| minimal_crd(kind, "Cluster"));
            self.api.install(&[namespaced.as_slice(), &global].concat()).await;
        }
    }

    pub async fn install_folder(&self, folder: &Path) {
        let folder =
            folder.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        let arguments = [
            "apply",
            "--server-side",
            "--validate=false",
            "--recursive",
            "-f",
            folder.to_str().unwrap(),
        ];
        self.api.kubectl(&arguments, "").await.unwrap();
    }
}

fn minimal_crd(kind: &str, scope: &str) -> Value {
    let (group, version) = super::api::api_version(kind).split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", plural(kind)), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
        },
    })
}

//! A cluster for the demo: `local-cluster FOLDER` runs until it is told to end.
//!
//! When rayquota can be started, FOLDER has `admin.kubeconfig`, `rayquota.kubeconfig`, and `ports`
//! with the webhook's port and two free ones.

use std::path::{Path, PathBuf};

use support::control_plane::{ControlPlane, free_port, localize, read_manifests};
use support::driver;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("usage: local-cluster FOLDER"));
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    tokio::select! {
        () = run(&folder) => {}
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
}

async fn run(folder: &Path) {
    let plane = ControlPlane::start(folder).await;
    plane.install_crds().await;
    let webhook = free_port();
    for file in ["manifests/install.yaml", "manifests/embedded.yaml"] {
        plane.api.install(&localize(read_manifests(Path::new(file)), webhook)).await;
    }
    plane.start_controller_manager().await;
    let kubeconfig = plane.kubeconfig_for("rayquota-system", "rayquota").await;
    std::fs::rename(kubeconfig, folder.join("rayquota.kubeconfig")).unwrap();
    driver::spawn(&plane.api, true, |_, _| {});
    std::fs::write(folder.join("ports"), format!("{webhook} {} {}\n", free_port(), free_port()))
        .unwrap();
    std::future::pending().await
}

//! A released version: its binary, and its manifests, which must stay as they were released.

use std::path::{Path, PathBuf};

use serde_json::Value;
use support::control_plane::{localize, read_manifests};
use support::shapes::{named, plain, ray};

use crate::case::Case;
use crate::helm::Release;
use crate::operations::remove_webhooks;
use crate::replicas::Replicas;
use crate::stack::outside_the_checkout;

/// A folder with a binary `rayquota-VERSION` for each release.
const BINARIES: &str = "RAYQUOTA_RELEASES";

#[derive(Clone, Copy)]
pub struct Released<'a>(pub &'a str);

pub fn has_binaries() -> bool {
    std::env::var_os(BINARIES).is_some()
}

/// Whether the tests that run a released binary write its fixtures anew.
pub fn is_recording() -> bool {
    std::env::var_os("RAYQUOTA_RECORD").is_some()
}

impl Released<'_> {
    pub fn binary(self) -> PathBuf {
        Path::new(&std::env::var_os(BINARIES).unwrap()).join(format!("rayquota-{}", self.0))
    }

    pub fn file(self, name: &str) -> String {
        format!("tests/e2e/upgrade/releases/{}/{name}", self.0)
    }

    pub fn chart(self) -> String {
        self.file("chart")
    }

    pub fn manifests(self, case: &Case, webhook_port: u16) -> Vec<Value> {
        let embedded = case.stack.upstream.is_none().then_some("embedded.yaml");
        let names = ["install.yaml"].into_iter().chain(embedded);
        let manifests = names.flat_map(|name| read_manifests(Path::new(&self.file(name))));
        localize(manifests.collect(), webhook_port)
    }

    /// Starts it after a Helm rollback. It must admit a second cluster, and restart nothing.
    pub async fn assert_takes_over(self, case: &Case, release: &Release<'_>) {
        let account = case.stack.plane.kubeconfig_for(&release.namespace, "rayquota").await;
        release.start_as(outside_the_checkout(&self.binary()), &account).await;
        case.stack.await_webhook().await;
        case.create(named("newcomer", ray("RayCluster", plain()))).await;
        case.runs(4000).await;
        case.assert_nothing_restarted().await;
    }

    /// Puts it in the place of today's version, with its own roles and hooks. Only replica 0 runs.
    pub async fn install(self, case: &Case, flags: Vec<String>) -> Replicas<'_> {
        let mut replicas = Replicas::prepare(&case.stack, &case.stack.kubeconfig).await;
        replicas.program = self.binary();
        replicas.flags = flags;
        remove_webhooks(case).await;
        case.api().install(&self.manifests(case, replicas.service.port)).await;
        replicas.revive(0).await;
        case.stack.await_webhook().await;
        replicas
    }
}

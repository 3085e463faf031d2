//! The alerts and the dashboard, on a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use support::api::until;
use support::control_plane::{free_port, read_manifests};
use support::scrape::fetch;
use support::shapes::*;
use support::stand_in::{is_terminating, items, merged, text};

use crate::case::{Case, expect};
use crate::drain::head_container;
use crate::idle::{Dashboard, allow_an_hour};
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![alerts_keep_their_timing];
    all.extend(alone(tests![alerts_fire_and_every_panel_has_data]));
    all
}

fn rules() -> Value {
    read_manifests(Path::new("manifests/monitoring/alerts.yaml")).remove(0)["spec"].take()
}

pub fn write(case: &Case, file: &str, content: impl ToString) -> PathBuf {
    let folder = case.stack.plane.folder.join(&case.name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(file), content.to_string()).unwrap();
    folder.join(file)
}

async fn alerts_keep_their_timing(case: &Case) {
    write(case, "rules.json", rules());
    let cases = write(case, "cases.yaml", include_str!("alerts.yaml"));
    let output = tokio::process::Command::new("promtool")
        .args(["test", "rules"])
        .arg(cases)
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

/// Scrapes rayquota and the API server, with the shipped rules made to fire in seconds.
pub fn start_alerting(case: &Case) -> u16 {
    let mut rules = rules();
    for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
        rule["for"] = "0s".into();
        // A busy API server takes many seconds to list its metrics, so it is scraped less often.
        let window = if text(&rule["expr"]).contains("apiserver_") { "[1m]" } else { "[20s]" };
        rule["expr"] = text(&rule["expr"]).replace("14400", "1").replace("[5m]", window).into();
    }
    let admin = read_manifests(&case.api().kubeconfig).remove(0);
    let server = &admin["clusters"][0]["cluster"];
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [write(case, "rules.json", rules)],
        "scrape_configs": [
            {"job_name": "rayquota", "static_configs": [{"targets": [format!("127.0.0.1:{}", case.stack.metrics_port)]}]},
            {
                "job_name": "apiserver", "scheme": "https", "scrape_interval": "10s",
                "authorization": {"credentials": admin["users"][0]["user"]["token"]},
                "tls_config": {"ca_file": server["certificate-authority"]},
                "static_configs": [{"targets": [text(&server["server"]).trim_start_matches("https://")]}],
                "metric_relabel_configs": [{"source_labels": ["__name__"], "regex": ".*webhook_rejection.*", "action": "keep"}],
            },
        ],
    });
    start_prometheus(case, config, &[])
}

/// Returns its port. Its data is in the folder `data`, beside the test's other files.
pub fn start_prometheus(case: &Case, config: Value, flags: &[&str]) -> u16 {
    let (config, port) = (write(case, "prometheus.json", config), free_port());
    let mut command = Command::new("prometheus");
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .args(flags)
        .arg("--config.file")
        .arg(&config);
    command
        .arg("--storage.tsdb.path")
        .arg(config.with_file_name("data"))
        .arg(format!("--web.listen-address=127.0.0.1:{port}"));
    case.stack.plane.processes.spawn(&process_name(case), &mut command);
    port
}

pub fn stop_prometheus(case: &Case) {
    case.stack.plane.processes.kill(&process_name(case));
}

/// Tests that share a cluster each have their own, and no name begins with another.
fn process_name(case: &Case) -> String {
    format!("prometheus-of-{}-", case.name)
}

pub async fn query(port: u16, expression: &str) -> Result<Vec<Value>, String> {
    let encoded: String = form_urlencoded::byte_serialize(expression.as_bytes()).collect();
    let reply: Value =
        serde_json::from_str(&fetch(port, &format!("/api/v1/query?query={encoded}")).await?)
            .unwrap();
    Ok(items(&reply["data"]["result"]).to_vec())
}

async fn alerts_fire_and_every_panel_has_data(case: &Case) {
    case.stack.restart_rayquota(json!({"stuckPodTimeout": "1s"}), &[]).await;
    let port = start_alerting(case);
    let firing = async || {
        let alerts =
            query(port, &format!("ALERTS{{alertstate='firing', namespace=~'|{}'}}", case.name))
                .await?;
        Ok::<BTreeSet<String>, String>(
            alerts
                .iter()
                .map(|alert| text(&alert["metric"]["alertname"]).replace("Rayquota", ""))
                .collect(),
        )
    };
    let are_firing = async |names: &[&str]| {
        until(&format!("the alerts {names:?}"), async || {
            expect(firing().await?, names.iter().map(|&name| name.to_owned()).collect())
        })
        .await;
    };
    case.set_quota_with_gpus("2200m").await;
    let head = json!({"template": {"spec": {"terminationGracePeriodSeconds": 1}}});
    let small = ray("RayCluster", spec(json!({"headGroupSpec": head, "workerGroupSpecs": []})));
    // The panels need an idle one with a GPU and a cleanup pod, which keeps its quota throughout.
    let dashboard = Dashboard::start().await;
    let mut steady = dashboard.cluster("steady", None);
    steady["spec"] = merged(&fault_tolerant(), &steady["spec"]);
    head_container(&mut steady)["resources"]["limits"] = json!({"nvidia.com/gpu": "1"});
    case.create(steady).await;
    case.create(small).await;
    case.reaches(2200, 2000).await;
    allow_an_hour(case, "steady").await;
    let scraped = format!("rayquota_resource_used{{namespace='{}', role='head'}}", case.name);
    until("a scrape", async || expect(query(port, &scraped).await?.len(), 3)).await;
    are_firing(&[]).await;

    case.hold("termination binding").await;
    case.excuse("x", is_terminating).await;
    case.delete("RayCluster", "x", "Background").await;
    case.create(named("large", ray("RayCluster", plain()))).await;
    case.create(labelled("kueue.x-k8s.io/priority-class", (), named("nowhere", urgent("500m"))))
        .await;
    are_firing(&["LongWait", "PodsUncovered", "PodsUnscheduled", "TeardownStuck"]).await;

    let dashboard = read_manifests(Path::new("manifests/monitoring/dashboard.json")).remove(0);
    for target in items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])) {
        let expression = text(&target["expr"])
            .replace("$queue", ".*")
            .replace("$resource", "cpu")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h");
        until(&expression, async || expect(query(port, &expression).await?.is_empty(), false))
            .await;
    }

    case.stack.kill_rayquota();
    until("both outages", async || {
        assert!(case.try_create(named("refused", ray("RayCluster", plain()))).await.is_err());
        expect(firing().await?, ["Down", "WebhookDown"].map(String::from).into())
    })
    .await;
    stop_prometheus(case);
}

//! Releases and feature gates of Kueue and KubeRay that change what rayquota can promise.

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{label, merged};

use crate::case::Case;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![a_service_whose_manifest_suspends_its_cluster_runs];
    all.extend(alone(tests![run_and_doctor_name_an_old_operator_and_its_missing_gate]));
    all
}

async fn a_service_whose_manifest_suspends_its_cluster_runs(case: &Case) {
    let service = ray("RayService", merged(&plain(), &json!({"suspend": true})));
    case.kubectl(&["apply", "-f", "-"], &service).await;
    case.runs(2000).await;
    case.kubectl(&["apply", "-f", "-"], &service).await;
    // A RayJob takes KubeRay long enough for it to have looked at the service again.
    case.create(named("later", ray("RayJob", plain()))).await;
    case.runs(4500).await;
    case.assert_nothing_restarted().await;
    let pods = case.live_pods().await;
    let submitters = pods.iter().filter(|pod| label(pod, "ray.io/node-type").is_empty());
    let origins: Vec<&str> =
        submitters.map(|pod| label(pod, "ray.io/originated-from-cr-name")).collect();
    assert_eq!(origins, ["later"]);
}

async fn run_and_doctor_name_an_old_operator_and_its_missing_gate(case: &Case) {
    let labels = json!({"app.kubernetes.io/component": "kuberay-operator"});
    let container = json!({"name": "operator", "image": "operator:v1.6.1", "args": ["--feature-gates=RayJobDeletionPolicy=false"]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    case.create(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "kuberay-operator"}, "spec": spec})).await;

    let (is_well, report) = case.stack.rayquota(&["doctor", "--namespace", &case.name]).await;
    case.stack.restart_rayquota(json!({}), &[]).await;
    let log = case.stack.log();
    case.api()
        .call("DELETE", &case.path("Deployment", "kuberay-operator"), &Value::Null)
        .await
        .unwrap();
    for part in ["KubeRay is v1.6.1", "v1.6.2 or later", "RayJobDeletionPolicy is off"] {
        assert!(report.contains(part) && log.contains(part), "{part}: {report}");
    }
    assert!(!is_well && report.contains("warning versions"), "{report}");
}

//! Trying the webhook. Only a request through the API server shows that it can be reached, and is trusted.

use serde_json::json;

use super::findings::Findings;
use super::site::Site;
use crate::cli::held_back::{is_from_our_webhook, is_held_back};
use crate::client::{ApiClient, Error};
use crate::model::api::{Kind, keys};
use crate::model::config::Config;
use crate::report::trial::TrialNamespaces;

const CHECK: &str = "webhook";

pub async fn check(
    api: &ApiClient,
    site: &Site<'_>,
    config: Option<&Config>,
    namespaces: Option<&TrialNamespaces>,
    findings: &mut Findings,
) {
    let stands_back = site.kueue_config().map(|kueue| kueue.built_in.contains(&Kind::RayCluster));
    let wants_own_label = config.is_some_and(|config| config.trial) || stands_back == Some(true);
    let mut namespace = site.own_namespace();
    if wants_own_label
        && site.namespace.is_none()
        && let Some(TrialNamespaces { works, .. }) = namespaces
        && !works.contains_key(namespace)
        && let Some(first) = works.keys().next()
    {
        namespace = first;
    }
    let label = if wants_own_label { keys::OWN_QUEUE } else { keys::QUEUE };
    let home = site.home;
    match holds_back(api, namespace, label).await {
        Ok(true) => {}
        Ok(false) if wants_own_label => findings.faults(CHECK, [format!(
            "it is not called for a RayCluster with the label {label} in namespace {namespace}; install the chart or apply the manifest again, or see that its namespaceSelector selects that namespace"
        )]),
        Ok(false) if is_at_work_for_own_label(api, namespace).await => {
            if config.is_some() && site.kueue.is_ok() {
                findings.faults(CHECK, ["it heeds only rayquota's own label, as it does until Kueue has restarted without its Ray integration; restart Kueue, and see that rayquota's pods and webhook are no longer a trial's".to_owned()]);
            } else {
                findings.unknown(CHECK, "it heeds only rayquota's own label, which is right in a trial or beside the built-in integration");
            }
        }
        Ok(false) => findings.faults(CHECK, [format!(
            "Ray objects in namespace {namespace} start without quota; install the chart or apply manifests/install.yaml, or see that managedJobsNamespaceSelector selects it"
        )]),
        Err(error) if is_from_our_webhook(&error) && error.code() == Some(500) => findings.faults(CHECK, [format!(
            "it is unreachable; see that the pod in namespace {home} is ready, and that the API server may reach its webhook's port, which is 9443 by default: {error}"
        )]),
        Err(error) if is_from_our_webhook(&error) => {
            let message = format!("it answers, and refuses a RayCluster in namespace {namespace}: {error}");
            findings.warning(CHECK, message);
        }
        Err(error) if error.webhook().is_some() && error.code() == Some(500) => {
            let fault = format!("another webhook blocks all Ray objects; bring it back up: {error}");
            findings.faults(CHECK, [fault]);
        }
        Err(error) => findings.unknown(CHECK, error),
    }
    if wants_own_label {
        findings.conclude(CHECK, &format!("it holds back a new RayCluster with the label {label}"));
    } else {
        findings.conclude(CHECK, "it holds a new RayCluster back");
    }
}

async fn is_at_work_for_own_label(api: &ApiClient, namespace: &str) -> bool {
    match holds_back(api, namespace, keys::OWN_QUEUE).await {
        Ok(is_held) => is_held,
        Err(error) => is_from_our_webhook(&error) && error.code() != Some(500),
    }
}

/// Creates a RayCluster with this queue label, as a dry run.
async fn holds_back(api: &ApiClient, namespace: &str, label: &str) -> Result<bool, Error> {
    let probe = json!({
        "apiVersion": Kind::RayCluster.api_version(),
        "kind": Kind::RayCluster.name(),
        "metadata": {"generateName": "rayquota-doctor-", "labels": {label: "doctor"}},
        "spec": {"headGroupSpec": {"template": {"spec": {"containers": [{"name": "ray", "image": "ray"}]}}}},
    });
    is_held_back(api, Kind::RayCluster, namespace, probe).await
}

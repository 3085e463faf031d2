//! `rayquota doctor`: each part of an installation, and the fix for each fault.

use std::process::ExitCode;

use anyhow::{Context as _, bail};
use clap::Args;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::options::{self, Installation};
use super::output::{self, Format};
use super::snapshot::installed_config;
use crate::client::{ApiClient, Error};
use crate::controller::startup::deployed;
use crate::controller::startup::neighbours::{self, KUEUE_CONFIG_FILE};
use crate::controller::startup::preflight::{self, Grantee};
use crate::model::api::{Kind, Object, Setting, keys};
use crate::model::config::{Config, KueueSettings, Versions};
use crate::model::input;
use crate::report::compatibility;

#[derive(Args)]
pub struct Options {
    /// A managed namespace, to try the webhook in with a dry run [default: the context's]
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    /// `ok`, `fault`, `warning` if rayquota works all the same, or `unknown` if the check could not be made.
    result: &'static str,
    message: String,
}

/// The faults that a check found, or why it could not be made.
type Faults = anyhow::Result<Vec<String>>;

pub async fn doctor(options: &Options) -> anyhow::Result<ExitCode> {
    let api = &options.installation.connection.open().await?;
    preflight::own_username(api).await?;
    let home = &options.installation.install_namespace;
    let namespace = options.namespace.as_deref().unwrap_or(api.client.default_namespace());
    let (config, config_faults) = match installed_config(api, home).await {
        Ok(config) => (config, Ok(Vec::new())),
        Err(error) if error.is::<Error>() => (Config::default(), Err(error)),
        Err(error) => (Config::default(), Ok(vec![format!("{error:#}")])),
    };
    let embedded_role = api.all::<ClusterRoleBinding>().get("rayquota-embedded").await;
    let is_embedded = embedded_role.is_ok_and(|role| role.is_some());
    let mut findings = Vec::new();
    let mut report = |check, all_well: &str, faults: Faults| {
        let mut add = |result, message| findings.push(Finding { check, result, message });
        match faults {
            Ok(faults) if faults.is_empty() => add("ok", all_well.to_owned()),
            Ok(faults) => faults.into_iter().for_each(|fault| add("fault", fault)),
            Err(error) => add("unknown", format!("{error:#}")),
        }
    };
    let faults = preflight::missing_crds(api).await.map_err(Into::into);
    report("crds", "KubeRay's and Kueue's are there", faults);
    let operators = operators(api).await;
    let versions = versions(api, operators.as_deref().unwrap_or_default()).await;
    let warnings = versions.as_ref().map(Versions::warnings).unwrap_or_default();
    let faults = versions.map(|versions| versions.faults()).map_err(Into::into);
    report(
        "versions",
        "no release or feature gate was found that rayquota cannot work with",
        faults,
    );
    report("configuration", "it is valid", config_faults);
    let faults = permissions(api, home, is_embedded).await;
    report("permissions", "the ServiceAccount has all that it needs", faults);
    report("webhook", "it holds a new RayCluster back", webhook(api, namespace, home).await);
    let faults = kueue(api, &config, home, is_embedded).await;
    report("kueue", "nothing but rayquota accounts for Ray objects", faults);
    let faults = kuberay(api, &config, operators).await;
    report("kuberay", "the operator's settings match the configuration", faults);
    let warning = |message| Finding { check: "versions", result: "warning", message };
    findings.extend(warnings.into_iter().map(warning));

    let line = |Finding { check, result, message }: &Finding| {
        let result = output::coloured(&format!("{result:7}"), *result == "ok");
        format!("{result} {check}: {}\n", output::printable(message))
    };
    let lines = || findings.iter().map(line).collect();
    output::print(options.output, &json!({"findings": findings}), lines)?;
    let has_fault = findings.iter().any(|finding| finding.result == "fault");
    Ok(if has_fault { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn versions(api: &ApiClient, operators: &[OperatorPod]) -> Result<Versions, Error> {
    let (mut versions, _) = neighbours::discover(api).await?;
    // An admin may list all Deployments, and so finds an operator of any name.
    if let Some(container) = operators.first().and_then(|(_, pod)| pod.containers.first()) {
        versions.kuberay = deployed::operator(container);
    }
    Ok(versions)
}

async fn permissions(api: &ApiClient, home: &str, is_embedded: bool) -> Faults {
    let missing =
        preflight::missing_permissions(api, Grantee::ServiceAccount, home, is_embedded).await?;
    let account = format!("ServiceAccount {home}/rayquota");
    Ok(Vec::from_iter(preflight::describe_missing(&account, &missing, is_embedded)))
}

/// Only a request through the API server shows that it can reach the webhook and trusts it.
async fn webhook(api: &ApiClient, namespace: &str, home: &str) -> Faults {
    let probe = json!({
        "apiVersion": Kind::RayCluster.api_version(),
        "kind": Kind::RayCluster.name(),
        "metadata": {"generateName": "rayquota-doctor-", "labels": {keys::QUEUE: "doctor"}},
        "spec": {"suspend": true, "headGroupSpec": {"template": {"spec": {"containers": [{"name": "ray", "image": "ray"}]}}}},
    });
    let path = Kind::RayCluster.path(namespace) + "?dryRun=All";
    let fault = match api.post::<Value>(&path, &probe).await {
        // The built-in integration suspends too, but only we leave this mark.
        Ok(stored) if stored["metadata"]["annotations"][keys::CREATED_SUSPENDED].is_string() => {
            return Ok(Vec::new());
        }
        Ok(_) => format!(
            "Ray objects in namespace {namespace} start without quota; install the chart or apply manifests/install.yaml, or see that managedJobsNamespaceSelector selects it"
        ),
        Err(error) if error.webhook().is_some_and(|name| name.ends_with(".rayquota.dev")) => {
            format!(
                "it is unreachable; see that the pod in namespace {home} is ready, and that the API server may reach its webhook's port, which is 9443 by default: {error}"
            )
        }
        Err(error) if error.webhook().is_some() && error.code() == Some(500) => {
            format!("another webhook blocks all Ray objects; bring it back up: {error}")
        }
        Err(error) => return Err(error.into()),
    };
    Ok(vec![fault])
}

async fn kueue(api: &ApiClient, config: &Config, home: &str, is_embedded: bool) -> Faults {
    let Some(namespace) = neighbours::kueue_namespace(api).await? else {
        if is_embedded {
            return Ok(Vec::new());
        }
        let fault = "Kueue is not installed, so nothing is admitted; install it, or use --admission=embedded";
        return Ok(vec![fault.to_owned()]);
    };
    let maps = api.namespaced::<ConfigMap>(&namespace).list("").await?;
    let (map, file) = maps
        .iter()
        .find_map(|map| Some((map, map.data.as_ref()?.get(KUEUE_CONFIG_FILE)?)))
        .with_context(|| format!("no ConfigMap in {namespace} holds Kueue's configuration"))?;
    let file = first_document(file)?;
    let mut faults = compatibility::against_kueue(config, home, &file);
    if api.list(Kind::AdmissionCheck, "", "").await?.iter().any(is_multikueue_check) {
        faults.extend(compatibility::against_multikueue(&file));
    }
    let name = neighbours::KUEUE_CONFIG_MAP;
    if map.name_any() != name && KueueSettings::new(&file, "", &[]) != KueueSettings::default() {
        faults.push(format!("rayquota follows afterDeactivatedByKueue and WorkloadPriorityClassDefaulting only from a ConfigMap named {name}; install Kueue with fullnameOverride=kueue"));
    }
    Ok(faults)
}

fn is_multikueue_check(check: &Object) -> bool {
    let Object::Setting(.., setting) = check else { return false };
    **setting == Setting::CheckedBy(keys::MULTIKUEUE.to_owned())
}

/// The namespace and the pod template of a KubeRay operator.
type OperatorPod = (String, PodSpec);

async fn operators(api: &ApiClient) -> Result<Vec<OperatorPod>, Error> {
    // KubeRay's chart puts the label on the pods only, so no selector finds the Deployment.
    let operator = |deployment: Deployment| {
        let template = deployment.spec.template;
        let component = template.metadata?.labels?.remove("app.kubernetes.io/component")?;
        if component != "kuberay-operator" {
            return None;
        }
        Some((deployment.metadata.namespace?, template.spec?))
    };
    api.all().list_as("", operator).await
}

async fn kuberay(
    api: &ApiClient,
    config: &Config,
    found: Result<Vec<OperatorPod>, Error>,
) -> Faults {
    let operators = found?;
    if operators.is_empty() {
        bail!("no Deployment has pods labelled app.kubernetes.io/component=kuberay-operator");
    }
    let mut faults = Vec::new();
    for (namespace, pod) in &operators {
        let Some(container) = pod.containers.first() else { continue };
        let mut file = Value::Null;
        if let Some(path) = deployed::flag_values(container, "config").pop() {
            let unknown = || format!("the operator's configuration {path} is not from a ConfigMap");
            let (map, key) = mounted_from(pod, path).with_context(unknown)?;
            let text = deployed::file(api, namespace, map, key).await?;
            file = first_document(&text.with_context(unknown)?)?;
        }
        faults.extend(compatibility::against_operator(config, container, &file));
    }
    Ok(faults)
}

/// The ConfigMap and the key that provide the file at `path` in a pod's first container.
fn mounted_from<'a>(pod: &'a PodSpec, path: &'a str) -> Option<(&'a str, &'a str)> {
    let mounts = pod.containers.first()?.volume_mounts.iter().flatten();
    let below = mounts.filter_map(|mount| {
        Some((mount, path.strip_prefix(&mount.mount_path)?.trim_start_matches('/')))
    });
    let (mount, rest) = below.min_by_key(|(_, rest)| rest.len())?;
    let volume = pod.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
    let map = volume.config_map.as_ref()?;
    let file = mount.sub_path.as_deref().unwrap_or(rest);
    let renamed = map.items.iter().flatten().find(|item| item.path == file);
    Some((&map.name, renamed.map_or(file, |item| &item.key)))
}

fn first_document(text: &str) -> Result<Value, input::Error> {
    input::documents(text.as_bytes()).into_iter().next().unwrap_or(Ok(Value::Null))
}

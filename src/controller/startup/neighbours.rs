//! Finding Kueue and KubeRay, and which releases and settings they run with.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingWebhook, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;
use serde_json::value::RawValue;

use super::deployed::{self, flag_values};
use crate::client::{ApiClient, Error};
use crate::model::api::Kind;
use crate::model::config::{KueueSettings, Program, RayCrds, Versions};
use crate::model::input;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const KUEUE_CONFIG_MAP: &str = "kueue-manager-config";
pub const KUEUE_CONFIG_FILE: &str = "controller_manager_config.yaml";
pub const KUEUE_DEPLOYMENT: &str = "kueue-controller-manager";
pub const KUBERAY_DEPLOYMENT: &str = "kuberay-operator";

pub async fn kueue_namespace(api: &ApiClient) -> Result<Option<String>, Error> {
    let all = api.all::<ValidatingWebhookConfiguration>().list("").await?;
    Ok(all.into_iter().find_map(|item| namespace_behind(&item.webhooks?)))
}

/// Kueue's namespace, if these are Kueue's webhooks. One of them has the same name in every Helm release.
pub fn namespace_behind(webhooks: &[ValidatingWebhook]) -> Option<String> {
    let webhook = webhooks.iter().find(|webhook| webhook.name == "vworkload.kb.io")?;
    let service = webhook.client_config.service.as_ref();
    Some(service.map_or("kueue-system", |service| &service.namespace).to_owned())
}

/// Gives the defaults for whatever cannot be found or read, and logs that it does.
pub async fn discover(api: &ApiClient) -> Result<(Versions, KueueSettings), Error> {
    let mut versions = Versions::default();
    let mut settings = KueueSettings::default();
    if let Some(namespace) = kueue_namespace(api).await? {
        let file = deployed::file(api, &namespace, KUEUE_CONFIG_MAP, KUEUE_CONFIG_FILE).await?;
        let file = kueue_file(file.as_deref()).unwrap_or_else(|why| {
            tracing::warn!(
                "cannot read Kueue's settings from ConfigMap {namespace}/{KUEUE_CONFIG_MAP}: {why}. Assuming its defaults, so its featureGates and objectRetentionPolicies do not apply to Ray objects"
            );
            Value::Null
        });
        let container = deployed::container(api, &namespace, KUEUE_DEPLOYMENT).await?;
        let image = container.image.as_deref().unwrap_or_default();
        if image.is_empty() {
            tracing::warn!(
                "there is no Deployment {namespace}/{KUEUE_DEPLOYMENT}, so Kueue's release and its --feature-gates are unknown"
            );
        }
        let gates = flag_values(&container, "feature-gates");
        versions.kueue = Program::new(&file, image, &gates);
        settings = KueueSettings::new(&file, image, &gates);
    }
    if let Some(operator) = api.all::<Deployment>().named(KUBERAY_DEPLOYMENT).await?.pop() {
        versions.kuberay = deployed::operator(&deployed::first_container(operator));
    }
    versions.pod_set_limit = pod_set_limit(api).await?.unwrap_or(versions.pod_set_limit);
    versions.ray_crds = ray_crds(api).await?;
    Ok((versions, settings))
}

/// Kueue's configuration file, or why we cannot follow it.
fn kueue_file(text: Option<&str>) -> Result<Value, String> {
    let Some(text) = text else { return Err(format!("found no {KUEUE_CONFIG_FILE}")) };
    input::mapping(text.as_bytes()).map_err(|error| error.to_string())
}

pub async fn ray_crds(api: &ApiClient) -> Result<RayCrds, Error> {
    let Some(fields) = spec_schema(api, Kind::RayService, &["properties"]).await? else {
        return Ok(RayCrds::Newer);
    };
    if descend(&fields, &["suspend"]).is_some() {
        return Ok(RayCrds::Newer);
    }
    match descend(&fields, &["rayClusterConfig", "properties", "upgradeStrategy"]) {
        Some(_) => Ok(RayCrds::V1_6),
        None => Ok(RayCrds::Older),
    }
}

/// The most PodSets that the installed Workload CRD allows, if it says.
pub async fn pod_set_limit(api: &ApiClient) -> Result<Option<usize>, Error> {
    let limit = spec_schema(api, Kind::Workload, &["properties", "podSets", "maxItems"]).await?;
    Ok(limit.and_then(|limit| limit.get().parse().ok()))
}

/// The JSON at `path` below the schema of the kind's `spec`.
async fn spec_schema(
    api: &ApiClient,
    kind: Kind,
    path: &[&str],
) -> Result<Option<Box<RawValue>>, Error> {
    let url = format!("{CRDS}/{}.{}", kind.plural(), kind.group());
    let Some(crd) = api.get::<Box<RawValue>>(&url).await? else { return Ok(None) };
    let versions = descend(&crd, &["spec", "versions"]).map_or("[]", RawValue::get);
    let versions: Vec<&RawValue> = serde_json::from_str(versions).unwrap_or_default();
    let name = |version| descend(version, &["name"]).map(|name| name.get().trim_matches('"'));
    let version = versions.into_iter().find(|version| name(version) == Some(kind.version()));
    let path = [&["schema", "openAPIV3Schema", "properties", "spec"], path].concat();
    Ok(version.and_then(|version| descend(version, &path)).map(RawValue::to_owned))
}

/// Walks the text, since the whole schema would take tens of megabytes as a tree.
fn descend<'a>(json: &'a RawValue, path: &[&str]) -> Option<&'a RawValue> {
    path.iter().try_fold(json, |node, field| {
        serde_json::from_str::<BTreeMap<&str, &RawValue>>(node.get()).ok()?.remove(field)
    })
}

//! What the API server knows of a cluster's dashboard: the head pod's address, and its token.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::{Container, Pod, Secret, SecretKeySelector};

use crate::client::{ApiClient, Error};
use crate::model::api::names::is_label_value;
use crate::model::api::{Kind, Meta, Ray, keys};

const DEFAULT_PORT: u16 = 8265;

pub struct RunningHead {
    pub dashboard: SocketAddr,
    pub container: Container,
    pub is_ready: bool,
}

pub enum Token {
    Known(String),
    /// Holds the reason, which matters only if the dashboard turns out to want a token.
    Unknown(String),
}

pub async fn find(api: &ApiClient, cluster: &Ray) -> Result<Option<RunningHead>, Error> {
    let Meta { name, namespace, uid, .. } = &cluster.meta;
    if !is_label_value(name) {
        return Ok(None);
    }
    let selector = format!("{}={name},{}=head", keys::RAY_CLUSTER, keys::RAY_NODE_TYPE);
    let listed = api.undecoded(Kind::Pod, namespace).list(&selector).await?;
    let mut pods = listed.iter().filter_map(|raw| serde_json::from_str(raw.json()).ok());
    Ok(pods.find_map(|pod| running_head(pod, uid)))
}

fn running_head(pod: Pod, cluster_uid: &str) -> Option<RunningHead> {
    let is_owned = pod.metadata.owner_references?.iter().any(|owner| owner.uid == cluster_uid);
    let status = pod.status?;
    // The address of a pod that has ended may be another pod's by now.
    if !is_owned || status.phase.as_deref() != Some("Running") {
        return None;
    }
    let is_ready =
        status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
    let container = pod.spec?.containers.into_iter().next()?;
    let dashboard = SocketAddr::new(status.pod_ip?.parse().ok()?, port(&container));
    Some(RunningHead { dashboard, container, is_ready })
}

/// KubeRay turns `rayStartParams` into a command line, which shows what the running head was told.
fn port(head: &Container) -> u16 {
    let generated =
        head.env.iter().flatten().filter(|variable| variable.name == "KUBERAY_GEN_RAY_START_CMD");
    let scripts = head.command.iter().chain(&head.args).flatten();
    let scripts = scripts.chain(generated.filter_map(|variable| variable.value.as_ref()));
    let mut words = scripts
        .flat_map(|script| script.split([' ', '\n', '=', ';', '"', '\'']))
        .filter(|word| !word.is_empty());
    let told =
        words.find(|word| *word == "--dashboard-port").and_then(|_| words.next()?.parse().ok());
    let named = head.ports.iter().flatten().find(|port| port.name.as_deref() == Some("dashboard"));
    told.or_else(|| named?.container_port.try_into().ok()).unwrap_or(DEFAULT_PORT)
}

pub async fn token(api: &ApiClient, namespace: &str, head: &Container) -> Result<Token, Error> {
    let variable = head.env.iter().flatten().rfind(|variable| variable.name == "RAY_AUTH_TOKEN");
    let source =
        variable.and_then(|variable| variable.value_from.as_ref()?.secret_key_ref.as_ref());
    let Some(SecretKeySelector { name, key, .. }) = source else {
        let unset = "the dashboard wants a token, and the head's env has no RAY_AUTH_TOKEN";
        let value = variable.and_then(|variable| variable.value.clone());
        return Ok(value.map_or_else(|| Token::Unknown(unset.to_owned()), Token::Known));
    };
    let secret = match api.namespaced::<Secret>(namespace).get(name).await {
        Err(error) if error.code() == Some(403) => {
            return Ok(Token::Unknown(format!(
                "rayquota may not read its token from Secret {name}; ask an admin to set the chart's readTokens.enabled, or to apply manifests/read-tokens.yaml"
            )));
        }
        other => other?,
    };
    let bytes = secret.and_then(|secret| Some(secret.data?.remove(key)?.0));
    let missing = || Token::Unknown(format!("Secret {name} does not exist, or has no {key}"));
    Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map_or_else(missing, Token::Known))
}

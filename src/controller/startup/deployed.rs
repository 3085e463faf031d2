//! Reading a program's settings from its Deployment and ConfigMaps.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Container};

use crate::client::{ApiClient, Error};
use crate::model::config::Program;

pub async fn file(
    api: &ApiClient,
    namespace: &str,
    map: &str,
    key: &str,
) -> Result<Option<String>, Error> {
    let map = api.namespaced::<ConfigMap>(namespace).get(map).await?;
    Ok(map.and_then(|map| map.data?.remove(key)))
}

/// A Deployment's first container, or an empty one if there is no such Deployment.
pub async fn container(api: &ApiClient, namespace: &str, name: &str) -> Result<Container, Error> {
    let deployment = api.namespaced::<Deployment>(namespace).get(name).await?;
    Ok(deployment.map(first_container).unwrap_or_default())
}

pub fn first_container(deployment: Deployment) -> Container {
    let pod = deployment.spec.template.spec;
    pod.and_then(|pod| pod.containers.into_iter().next()).unwrap_or_default()
}

/// KubeRay's operator takes its gates only as flags.
pub fn operator(container: &Container) -> Program {
    let image = container.image.as_deref().unwrap_or_default();
    Program::new(&serde_json::Value::Null, image, &flag_values(container, "feature-gates"))
}

/// The values that a container's command line gives a flag, as `--name=value` or `--name value`.
pub fn flag_values<'a>(container: &'a Container, name: &str) -> Vec<&'a str> {
    let words: Vec<&String> = container.command.iter().chain(&container.args).flatten().collect();
    let mut values = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let Some(flag) = word.strip_prefix('-') else { continue };
        match flag.trim_start_matches('-').strip_prefix(name) {
            Some("") => values.extend(words.get(index + 1).map(|&next| next.as_str())),
            Some(rest) => values.extend(rest.strip_prefix('=')),
            None => {}
        }
    }
    values
}

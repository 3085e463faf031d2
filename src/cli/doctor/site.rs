//! Reading the cluster, and the settings that Kueue and the KubeRay operator are deployed with.

use anyhow::{Context as _, anyhow, bail};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::cli::Installation;
use crate::cli::snapshot::Snapshot;
use crate::client::{ApiClient, Error};
use crate::controller::startup::neighbours::{
    self, KUBERAY_DEPLOYMENT, KUEUE_CONFIG_FILE, KUEUE_CONFIG_MAP, KUEUE_DEPLOYMENT,
};
use crate::controller::startup::{deployed, preflight};
use crate::model::api::{Kind, keys};
use crate::model::cache::Cache;
use crate::model::config::{KueueSettings, Program, RayCrds};
use crate::model::input;
use crate::report::compatibility::{KueueConfig, OperatorConfig};

/// A part of the cluster, or in words why it could not be read.
pub type Reading<T> = Result<T, String>;

/// All that `doctor` reads whether or not rayquota is installed. It takes no more than read access.
pub struct Site<'a> {
    /// The namespace that rayquota is in, or would be.
    pub home: &'a str,
    /// The namespace that the user has named.
    pub namespace: Option<&'a str>,
    pub context_namespace: &'a str,
    pub missing_crds: Reading<Vec<String>>,
    /// The most PodSets that Kueue's CRD allows, if it says, and the release of KubeRay's CRDs.
    pub crd_releases: Reading<(Option<usize>, RayCrds)>,
    /// `None` if Kueue is not installed.
    pub kueue: Reading<Option<Kueue>>,
    /// There is at least one.
    pub operators: Reading<Vec<Operator>>,
    pub cache: Reading<Cache>,
}

pub struct Kueue {
    pub config: KueueConfig,
    pub program: Program,
    /// It has settings that rayquota would follow, in a ConfigMap that rayquota does not know.
    pub is_misnamed: bool,
}

pub struct Operator {
    pub config: OperatorConfig,
    pub program: Program,
}

impl<'a> Site<'a> {
    pub async fn read(
        api: &'a ApiClient,
        installation: &'a Installation,
        namespace: Option<&'a str>,
    ) -> Self {
        let snapshot = Snapshot::take(installation, namespace).await;
        Self {
            home: &installation.install_namespace,
            namespace,
            context_namespace: api.client.default_namespace(),
            missing_crds: in_words(preflight::missing_crds(api).await),
            crd_releases: in_words(crd_releases(api).await),
            kueue: in_words(kueue(api).await),
            operators: in_words(operators(api).await),
            cache: in_words(snapshot.map(|snapshot| snapshot.cache.into_inner())),
        }
    }

    pub fn kueue_config(&self) -> Option<&KueueConfig> {
        Some(&self.kueue.as_ref().ok()?.as_ref()?.config)
    }

    /// Whether the cluster has a MultiKueue AdmissionCheck, if those could be read.
    pub fn is_manager(&self) -> Option<bool> {
        let catalog = &self.cache.as_ref().ok()?.catalog;
        if catalog.unread.contains(&Kind::AdmissionCheck) {
            return None;
        }
        Some(catalog.checks_by(keys::MULTIKUEUE).next().is_some())
    }

    /// The namespace that the user has named, or else the context's.
    pub fn own_namespace(&self) -> &'a str {
        self.namespace.unwrap_or(self.context_namespace)
    }
}

fn in_words<T>(result: Result<T, impl Into<anyhow::Error>>) -> Reading<T> {
    result.map_err(|error| format!("{:#}", error.into()))
}

async fn crd_releases(api: &ApiClient) -> Result<(Option<usize>, RayCrds), Error> {
    Ok((neighbours::pod_set_limit(api).await?, neighbours::ray_crds(api).await?))
}

async fn kueue(api: &ApiClient) -> anyhow::Result<Option<Kueue>> {
    let namespace = match neighbours::kueue_namespace(api).await {
        Ok(Some(namespace)) => namespace,
        Ok(None) => return Ok(None),
        // The role `view` does not show webhooks, and this is where Kueue's manifests put it.
        Err(error) if error.code() == Some(403) => "kueue-system".to_owned(),
        Err(error) => return Err(error.into()),
    };
    let deployments = api.namespaced::<Deployment>(&namespace).list("").await?;
    let maps = api.namespaced::<ConfigMap>(&namespace).list("").await?;
    let mut candidates = Vec::new();
    for map in &maps {
        if let Some(text) = map.data.as_ref().and_then(|data| data.get(KUEUE_CONFIG_FILE)) {
            candidates.push((map.name_any(), text));
        }
    }
    // A copy of the ConfigMap, such as an older one that kustomize has left, says nothing.
    let is_mounted = |name: &str| deployments.iter().any(|deployment| mounts(deployment, name));
    if candidates.iter().any(|(name, _)| is_mounted(name)) {
        candidates.retain(|(name, _)| is_mounted(name));
    }
    let (name, text) = match candidates.as_slice() {
        [] => bail!("no ConfigMap in {namespace} holds Kueue's configuration"),
        [only] => only,
        _ => bail!("several ConfigMaps in {namespace} hold a configuration of Kueue's"),
    };
    let unreadable = || format!("Kueue's configuration in {namespace}/{name} cannot be read");
    let file = first_mapping(text).with_context(unreadable)?;
    let config = KueueConfig::new(&file, &namespace).with_context(unreadable)?;

    let is_kueue = |one: &Deployment| mounts(one, name) || one.name_any() == KUEUE_DEPLOYMENT;
    let container = deployments.into_iter().find(is_kueue).map(deployed::first_container);
    let container = container.unwrap_or_default();
    let image = container.image.as_deref().unwrap_or_default();
    let program = Program::new(&file, image, &deployed::flag_values(&container, "feature-gates"));
    let is_misnamed =
        name != KUEUE_CONFIG_MAP && KueueSettings::new(&file, "", &[]) != KueueSettings::default();
    Ok(Some(Kueue { config, program, is_misnamed }))
}

fn mounts(deployment: &Deployment, map: &str) -> bool {
    let volumes = deployment.spec.template.spec.iter().flat_map(|pod| &pod.volumes).flatten();
    volumes.filter_map(|volume| volume.config_map.as_ref()).any(|source| source.name == map)
}

async fn operators(api: &ApiClient) -> anyhow::Result<Vec<Operator>> {
    // KubeRay's chart puts the label on the pods only, so no selector finds the Deployment.
    let operator = |deployment: Deployment| {
        let is_named_so = deployment.name_any() == KUBERAY_DEPLOYMENT;
        let template = deployment.spec.template;
        let component = template.metadata?.labels?.remove("app.kubernetes.io/component");
        if !is_named_so && component.as_deref() != Some("kuberay-operator") {
            return None;
        }
        Some((deployment.metadata.namespace?, template.spec?))
    };
    let mut all = Vec::new();
    for (namespace, pod) in api.all().list_as("", operator).await? {
        let Some(container) = pod.containers.first() else { continue };
        let file = match deployed::flag_values(container, "config").pop() {
            Some(path) => in_words(operators_file(api, &namespace, &pod, path).await),
            None => Ok(json!({})),
        };
        let config = OperatorConfig::new(container, file);
        all.push(Operator { config, program: deployed::operator(container) });
    }
    if all.is_empty() {
        bail!("no Deployment has pods labelled app.kubernetes.io/component=kuberay-operator");
    }
    Ok(all)
}

async fn operators_file(
    api: &ApiClient,
    namespace: &str,
    pod: &PodSpec,
    path: &str,
) -> anyhow::Result<Value> {
    let elsewhere = || format!("the operator's configuration {path} is not from a ConfigMap");
    let (map, key) = mounted_from(pod, path).with_context(elsewhere)?;
    let text = deployed::file(api, namespace, map, key).await?.with_context(elsewhere)?;
    first_mapping(&text).context("the operator's configuration cannot be read")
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

/// Both programs read only the first document of their file.
fn first_mapping(text: &str) -> anyhow::Result<Value> {
    match input::documents(text.as_bytes()).into_iter().next().transpose()? {
        None => Ok(json!({})),
        Some(file) if file.is_object() => Ok(file),
        Some(_) => Err(anyhow!(input::Error::NotAMapping)),
    }
}

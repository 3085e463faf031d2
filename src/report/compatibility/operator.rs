//! The KubeRay operator's settings, and where they disagree with ours.

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use super::Difference;
use crate::model::api::{Container, Resources, decode};
use crate::model::config::Config;

const CLEANUP: &str = "ENABLE_GCS_FT_REDIS_CLEANUP";
const INIT_CONTAINER: &str = "ENABLE_INIT_CONTAINER_INJECTION";

/// A setting is `None` if it could not be read.
#[derive(Default)]
pub struct OperatorConfig {
    redis_cleanup: Option<bool>,
    init_container_injection: Option<bool>,
    head_sidecars: Option<Vec<Container>>,
    worker_sidecars: Option<Vec<Container>>,
    /// Why those settings could not be read.
    pub unread: Vec<String>,
}

impl OperatorConfig {
    /// `file` is the operator's configuration, which is empty if it has none, or why that is not known.
    pub fn new(container: &core::Container, file: Result<Value, String>) -> Self {
        let mut config = Self::default();
        config.redis_cleanup = config.note(switch(container, CLEANUP));
        config.init_container_injection = config.note(switch(container, INIT_CONTAINER));
        if let Some(file) = config.note(file) {
            config.head_sidecars = config.note(sidecars(&file, "headSidecarContainers"));
            config.worker_sidecars = config.note(sidecars(&file, "workerSidecarContainers"));
        }
        config
    }

    fn note<T>(&mut self, setting: Result<T, String>) -> Option<T> {
        setting.map_err(|why| self.unread.push(why)).ok()
    }

    pub fn differences(&self, ours: &Config) -> Vec<Difference> {
        let ours = &ours.kuberay;
        let mut found = Vec::new();
        for (variable, key, theirs, ours) in [
            (CLEANUP, "kuberay.redisCleanup", self.redis_cleanup, ours.redis_cleanup),
            (
                INIT_CONTAINER,
                "kuberay.initContainerInjection",
                self.init_container_injection,
                ours.init_container_injection,
            ),
        ] {
            if let Some(is_on) = theirs
                && is_on != ours
            {
                let fault = format!(
                    "the operator runs with {variable}={is_on}; set {key}: {is_on} in rayquota's configuration"
                );
                found.push(Difference { key, value: is_on.into(), fault });
            }
        }
        for (key, theirs, ours) in [
            ("kuberay.headSidecarContainers", &self.head_sidecars, &ours.head_sidecar_containers),
            (
                "kuberay.workerSidecarContainers",
                &self.worker_sidecars,
                &ours.worker_sidecar_containers,
            ),
        ] {
            let Some(theirs) = theirs else { continue };
            let real = total(theirs);
            let counted = total(ours);
            if real != counted {
                let name = key.trim_start_matches("kuberay.");
                let fault = format!(
                    "the operator's {name} ask for {real}, and rayquota counts {counted}; copy them to {key}"
                );
                let short = |one: &Container| json!({"name": one.name, "resources": one.resources});
                found.push(Difference { key, value: theirs.iter().map(short).collect(), fault });
            }
        }
        found
    }
}

/// The operator takes any value but `false` as on.
fn switch(container: &core::Container, variable: &str) -> Result<bool, String> {
    let Some(entry) = container.env.iter().flatten().rfind(|entry| entry.name == variable) else {
        let mut sources = container.env_from.iter().flatten();
        if sources.any(|source| variable.starts_with(source.prefix.as_deref().unwrap_or(""))) {
            return Err(format!("the operator's envFrom may set {variable}; set it in its env"));
        }
        return Ok(true);
    };
    let value = entry.value.as_deref().unwrap_or_default();
    if entry.value_from.is_some() || value.contains("$(") {
        return Err(format!("the operator takes {variable} from elsewhere; give it a plain value"));
    }
    Ok(!value.eq_ignore_ascii_case("false"))
}

fn sidecars(file: &Value, key: &str) -> Result<Vec<Container>, String> {
    match decode::<Option<Vec<Container>>>(&file[key].to_string()) {
        Ok(containers) => Ok(containers.unwrap_or_default()),
        Err(error) => Err(format!("the operator's {key} cannot be read: {error}")),
    }
}

fn total(containers: &[Container]) -> Resources {
    containers.iter().map(|sidecar| sidecar.resources.effective()).sum()
}

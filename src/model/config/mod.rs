//! The configuration file and the feature gates.

mod built_in;
mod gates;
mod kueue;
mod versions;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

pub use built_in::BuiltIn;
pub use gates::{Gate, Gates};
pub use kueue::{KueueSettings, QuotaRules};
pub use versions::{Program, RayCrds, Versions};

use crate::model::api::{Container, decode};
use crate::model::input;
use crate::model::validation::slips;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// Kueue's built-in integration stays on, and we manage only the objects that have our label.
    pub trial: bool,
    pub feature_gates: Gates,
    pub manage_jobs_without_queue_name: bool,
    #[serde(deserialize_with = "selector")]
    pub managed_jobs_namespace_selector: Selector,
    pub label_keys_to_copy: Vec<String>,
    /// The kinds whose own Workloads pay for the Ray objects that they own, as `Kind.group`.
    pub wrapper_kinds: Vec<String>,
    pub pods_ready_after_start: PodsReady,
    pub redis_cleanup: RedisCleanup,
    #[serde(deserialize_with = "positive_duration")]
    pub stuck_pod_timeout: SignedDuration,
    #[serde(deserialize_with = "positive_duration")]
    pub drain_silence_timeout: SignedDuration,
    #[serde(deserialize_with = "positive_duration")]
    pub max_eviction_notice: SignedDuration,
    pub kuberay: Operator,
}

/// Which pods must stay ready once a cluster has started, for Kueue not to evict it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PodsReady {
    Head,
    All,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RedisCleanup {
    pub placement: CleanupPlacement,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CleanupPlacement {
    /// `Head` where a PodSet would get a node of its own or be below a LimitRange's minimum, and
    /// `PodSet` elsewhere.
    #[default]
    Auto,
    PodSet,
    Head,
}

/// The KubeRay operator's own settings, which no Ray object shows.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Operator {
    pub redis_cleanup: bool,
    pub init_container_injection: bool,
    pub head_sidecar_containers: Vec<Container>,
    pub worker_sidecar_containers: Vec<Container>,
}

impl Default for Config {
    fn default() -> Self {
        let system = ["kube-system", "kueue-system", "rayquota-system"].map(String::from);
        let outside = Expression::NotIn("kubernetes.io/metadata.name".to_owned(), system.into());
        Self {
            trial: false,
            feature_gates: Gates::default(),
            manage_jobs_without_queue_name: false,
            managed_jobs_namespace_selector: outside.into(),
            label_keys_to_copy: Vec::new(),
            wrapper_kinds: vec!["AppWrapper.workload.codeflare.dev".to_owned()],
            pods_ready_after_start: PodsReady::Head,
            redis_cleanup: RedisCleanup::default(),
            stuck_pod_timeout: SignedDuration::from_mins(10),
            drain_silence_timeout: SignedDuration::from_hours(1),
            max_eviction_notice: SignedDuration::from_mins(5),
            kuberay: Operator::default(),
        }
    }
}

impl Default for Operator {
    fn default() -> Self {
        Self {
            redis_cleanup: true,
            init_container_injection: true,
            head_sidecar_containers: Vec::new(),
            worker_sidecar_containers: Vec::new(),
        }
    }
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, input::Error> {
        let file = input::mapping(bytes)?;
        // These are copied from KubeRay's settings, so they may have keys that we do not know.
        for list in ["headSidecarContainers", "workerSidecarContainers"] {
            let path = format!("kuberay.{list}");
            if let Some(slip) = slips::in_containers(&file["kuberay"][list], &path).pop() {
                return Err(input::Error::Slip(slip));
            }
        }
        Ok(decode(&file.to_string())?)
    }

    /// Whether KubeRay runs cleanup Jobs, and we reserve quota for them.
    pub fn accounts_for_cleanup(&self) -> bool {
        self.kuberay.redis_cleanup && self.feature_gates.is_on(Gate::AccountForRedisCleanup)
    }
}

fn selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    // `LabelSelector` ignores unknown keys, so a typing mistake would select every namespace.
    let fields = serde_json::Map::deserialize(deserializer)?;
    const KNOWN: &[&str] = &["matchLabels", "matchExpressions"];
    if let Some(unknown) = fields.keys().find(|key| !KNOWN.contains(&key.as_str())) {
        return Err(de::Error::unknown_field(unknown, KNOWN));
    }
    let selector = LabelSelector::deserialize(Value::Object(fields)).map_err(de::Error::custom)?;
    selector.try_into().map_err(de::Error::custom)
}

fn positive_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<SignedDuration, D::Error> {
    let value = Value::deserialize(deserializer)?;
    if let Some(text) = value.as_str()
        && let Ok(duration) = text.parse::<SignedDuration>()
        && duration.is_positive()
    {
        return Ok(duration);
    }
    Err(de::Error::custom(format!("{value} is not a positive duration, such as 90s or 10m")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_states_the_defaults() {
        let shipped = Config::parse(include_bytes!("../../../config/manager/config.yaml")).unwrap();
        let mut defaults = Config::default();
        defaults
            .feature_gates
            .override_with(&"KubeRayAccountForRedisCleanup=true".parse().unwrap());
        assert_eq!(format!("{shipped:?}"), format!("{defaults:?}"));
        assert!(Config::parse(b"# nothing\n").unwrap().accounts_for_cleanup());
    }

    #[test]
    fn mistakes_are_refused_by_name() {
        for (file, named) in [
            ("featureGates: {Nope: true}", "unknown feature gate \"Nope\""),
            ("featureGate: {}", "unknown field `featureGate`"),
            ("redisCleanup: {placement: tail}", "redisCleanup.placement: unknown variant `tail`"),
            ("kuberay: {sidecars: []}", "unknown field `sidecars`"),
            ("managedJobsNamespaceSelector: {matchLabel: {a: b}}", "unknown field `matchLabel`"),
            (
                "kuberay: {workerSidecarContainers: [{name: a, env: [], resources: {request: {}}}]}",
                "kuberay.workerSidecarContainers[0].resources.request is unknown; did you mean requests?",
            ),
            ("kuberay: {headSidecarContainers: [{resource: {}}]}", "did you mean resources?"),
            ("stuckPodTimeout: 600", "stuckPodTimeout: 600 is not a positive duration"),
            ("{}\n---\n{}", "found 2"),
        ] {
            let error = Config::parse(file.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(named), "{file}: {error}");
        }
    }

    #[test]
    fn a_gate_on_the_command_line_needs_a_known_name_and_a_value() {
        assert!("Nope=true".parse::<Gates>().unwrap_err().to_string().contains("\"Nope\""));
        assert!(
            "KubeRayAccountForRedisCleanup"
                .parse::<Gates>()
                .unwrap_err()
                .to_string()
                .contains("=false")
        );
    }
}

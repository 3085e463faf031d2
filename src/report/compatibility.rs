//! Whether Kueue's and KubeRay's settings agree with ours. Each fault comes with its fix.

use k8s_openapi::api::core::v1 as core;
use kube::core::Expression;
use serde_json::{Value, json};

use crate::model::api::{Container, Kind, Resources, decode, items};
use crate::model::config::Config;

/// `home` is rayquota's own namespace.
pub fn against_kueue(ours: &Config, home: &str, kueue: &Value) -> Vec<String> {
    let has =
        |list: &str, entry: &str| items(&kueue["integrations"][list]).any(|other| other == entry);
    let mut faults = Vec::new();
    for kind in Kind::RAY {
        let built_in = format!("ray.io/{}", kind.name().to_lowercase());
        let external = format!("{}.v1.ray.io", kind.name());
        if has("frameworks", &built_in) {
            faults.push(format!("the built-in integration {built_in} is on; remove it from integrations.frameworks, and restart Kueue"));
        }
        if !has("externalFrameworks", &external) {
            faults.push(format!("Kueue may queue the Jobs and pods of a {} twice; add {external} to integrations.externalFrameworks", kind.name()));
        }
    }
    let shared = json!({
        "manageJobsWithoutQueueName": kueue["manageJobsWithoutQueueName"],
        "managedJobsNamespaceSelector": kueue["managedJobsNamespaceSelector"],
        "labelKeysToCopy": kueue["integrations"]["labelKeysToCopy"],
    });
    let Ok(theirs) = decode::<Config>(&shared.to_string()) else { return faults };
    let mut compare = |key: &str, is_same: bool| {
        if !is_same {
            faults.push(format!(
                "Kueue has {key}: {}; set the same in rayquota's configuration",
                shared[key]
            ));
        }
    };
    let is_same = ours.manage_jobs_without_queue_name == theirs.manage_jobs_without_queue_name;
    compare("manageJobsWithoutQueueName", is_same);
    // The chart adds this expression, because the webhook does not see rayquota's own namespace.
    let elsewhere = Expression::NotIn("kubernetes.io/metadata.name".into(), [home.into()].into());
    let scope = |config: &Config| -> Vec<Expression> {
        let selector = config.managed_jobs_namespace_selector.clone();
        selector.into_iter().filter(|expression| *expression != elsewhere).collect()
    };
    let is_same = shared["managedJobsNamespaceSelector"].is_null() || scope(ours) == scope(&theirs);
    compare("managedJobsNamespaceSelector", is_same);
    compare("labelKeysToCopy", ours.label_keys_to_copy == theirs.label_keys_to_copy);
    faults
}

/// The faults of a manager, which is a cluster that has a MultiKueue AdmissionCheck.
pub fn against_multikueue(kueue: &Value) -> Vec<String> {
    let listed = || items(&kueue["multiKueue"]["externalFrameworks"]);
    let names = Kind::RAY.map(|kind| format!("{}.v1.ray.io", kind.name()));
    let missing = names.into_iter().filter(|name| listed().all(|entry| entry["name"] != *name));
    missing.map(|name| format!("MultiKueue rejects what it has no adapter for; add `name: {name}` to multiKueue.externalFrameworks, and restart Kueue")).collect()
}

/// `container` is the operator's, and `file` its configuration, or null.
pub fn against_operator(ours: &Config, container: &core::Container, file: &Value) -> Vec<String> {
    let ours = &ours.kuberay;
    let mut faults = Vec::new();
    for (variable, key, our_value) in [
        ("ENABLE_GCS_FT_REDIS_CLEANUP", "redisCleanup", ours.redis_cleanup),
        (
            "ENABLE_INIT_CONTAINER_INJECTION",
            "initContainerInjection",
            ours.init_container_injection,
        ),
    ] {
        let setting = container.env.iter().flatten().rfind(|entry| entry.name == variable);
        let value = setting.and_then(|entry| entry.value.as_ref());
        let is_on = !value.is_some_and(|value| value.eq_ignore_ascii_case("false"));
        if is_on != our_value {
            faults.push(format!("the operator runs with {variable}={is_on}; set kuberay.{key}: {is_on} in rayquota's configuration"));
        }
    }
    let total = |containers: &[Container]| -> Resources {
        containers.iter().map(|sidecar| sidecar.resources.effective()).sum()
    };
    for (key, our_sidecars) in [
        ("headSidecarContainers", &ours.head_sidecar_containers),
        ("workerSidecarContainers", &ours.worker_sidecar_containers),
    ] {
        let theirs: Vec<Container> = decode(&file[key].to_string()).unwrap_or_default();
        let real = total(&theirs);
        let counted = total(our_sidecars);
        if real != counted {
            faults.push(format!("the operator's {key} ask for {real}, and rayquota counts {counted}; copy them to kuberay.{key}"));
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kueue_must_leave_the_ray_kinds_to_us_and_share_our_scope() {
        let external = ["RayCluster.v1.ray.io", "RayJob.v1.ray.io", "RayService.v1.ray.io"];
        assert_eq!(
            against_kueue(
                &Config::default(),
                "home",
                &json!({"integrations": {"externalFrameworks": external}})
            ),
            [""; 0]
        );
        let integrations =
            json!({"frameworks": ["ray.io/rayjob"], "externalFrameworks": external[..2]});
        let faults = against_kueue(
            &Config::default(),
            "home",
            &json!({"integrations": integrations, "manageJobsWithoutQueueName": true}),
        );
        for (fault, part) in faults.iter().zip([
            "ray.io/rayjob is on",
            "add RayService.v1.ray.io",
            "manageJobsWithoutQueueName: true",
        ]) {
            assert!(fault.contains(part), "{fault}");
        }
        assert_eq!(faults.len(), 3);
    }

    #[test]
    fn our_scope_may_also_leave_out_our_own_namespace() {
        let without = |name| json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [name]});
        let scope =
            |all: &[Value]| json!({"managedJobsNamespaceSelector": {"matchExpressions": all}});
        let ours = decode(&scope(&[without("kube-system"), without("home")]).to_string()).unwrap();
        let differs = |home| {
            let faults = against_kueue(&ours, home, &scope(&[without("kube-system")]));
            faults.iter().any(|fault| fault.contains("managedJobsNamespaceSelector"))
        };
        assert_eq!(["home", "other"].map(differs), [false, true]);
    }
}

//! Tests of the comparison of Kueue's and the operator's settings with ours.

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::{KueueConfig, OperatorConfig, as_configuration};
use crate::model::api::{decode, keys};
use crate::model::config::Config;

const EXTERNAL: [&str; 3] = ["RayCluster.v1.ray.io", "RayJob.v1.ray.io", "RayService.v1.ray.io"];
const BUILT_IN: [&str; 3] = ["ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"];

fn faults(ours: Value, kueue: Value) -> String {
    let ours: Config = decode(&ours.to_string()).unwrap();
    KueueConfig::new(&kueue, "kueue-system").unwrap().faults(&ours, "home", false).join("\n")
}

fn operator(container: Value, file: Result<Value, String>) -> OperatorConfig {
    OperatorConfig::new(&decode(&container.to_string()).unwrap(), file)
}

#[test]
fn kueue_must_leave_the_ray_kinds_to_us_and_share_our_scope() {
    assert_eq!(faults(json!({}), json!({"integrations": {"externalFrameworks": EXTERNAL}})), "");
    let integrations =
        json!({"frameworks": ["ray.io/rayjob"], "externalFrameworks": EXTERNAL[..1]});
    let kueue = json!({"integrations": integrations, "manageJobsWithoutQueueName": true});
    assert_snapshot!(faults(json!({}), kueue), @"
    the built-in integration ray.io/rayjob is on, and meanwhile rayquota stands back from each RayJob without its label; remove it from integrations.frameworks, add RayJob.v1.ray.io to integrations.externalFrameworks, and restart Kueue
    Kueue may queue the Jobs and pods of a RayService twice; add RayService.v1.ray.io to integrations.externalFrameworks
    Kueue has manageJobsWithoutQueueName: true; set the same in rayquota's configuration
    ");
}

#[test]
fn a_trial_needs_the_built_in_integration_and_has_no_scope_to_share() {
    let kueue = |frameworks: &[&str]| {
        json!({
            "integrations": {"frameworks": frameworks},
            "manageJobsWithoutQueueName": true,
            "managedJobsNamespaceSelector": {"matchLabels": {"a": "b"}},
        })
    };
    assert_eq!(faults(json!({"trial": true}), kueue(&BUILT_IN)), "");
    assert_snapshot!(faults(json!({"trial": true}), kueue(&BUILT_IN[..2])), @"the built-in integration ray.io/rayservice is off, so in a trial nothing queues a RayService with Kueue's label; add it to integrations.frameworks and restart Kueue, or set trial: false");
}

#[test]
fn the_selectors_may_differ_in_our_namespace_our_label_and_their_order() {
    let without = |names: &[&str]| json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": names});
    let has = |key: &str, operator: &str| json!({"key": key, "operator": operator});
    let left_to_us = has(keys::OWN_QUEUE, "DoesNotExist");
    let compare = |ours: &[Value], theirs: &[Value]| {
        let kueue = json!({
            "integrations": {"externalFrameworks": EXTERNAL},
            "managedJobsNamespaceSelector": {"matchExpressions": theirs},
        });
        faults(json!({"managedJobsNamespaceSelector": {"matchExpressions": ours}}), kueue)
    };
    let theirs = [has("a", "Exists"), has("b", "Exists"), without(&["x"]), left_to_us.clone()];
    assert_eq!(
        compare(&[without(&["x", "home"]), has("b", "Exists"), has("a", "Exists")], &theirs),
        ""
    );
    assert_ne!(compare(&[without(&["x"]), has("a", "Exists")], &theirs), "");
    assert_eq!(compare(&[without(&["x"]), without(&["home"])], &[without(&["x"])]), "");
    assert_snapshot!(compare(&[without(&["x", "other"])], &[without(&["x"]), left_to_us]), @r#"Kueue has managedJobsNamespaceSelector: {"matchExpressions":[{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["x"]}]}; set the same in rayquota's configuration"#);
}

#[test]
fn a_setting_of_kueues_that_does_not_decode_is_an_error_that_names_it() {
    for (file, named) in [
        (json!({"manageJobsWithoutQueueName": "yes"}), "manageJobsWithoutQueueName"),
        (json!({"managedJobsNamespaceSelector": {"matchLabel": {}}}), "matchLabel"),
        (json!({"integrations": {"frameworks": "ray.io/rayjob"}}), "integrations.frameworks"),
        (json!({"integrations": {"labelKeysToCopy": {}}}), "labelKeysToCopy"),
        (json!({"multiKueue": {"externalFrameworks": [7]}}), "multiKueue.externalFrameworks"),
        (json!({"featureGates": {"ReclaimablePods": "no"}}), "featureGates"),
        (json!({"resources": {"excludeResourcePrefixes": "a"}}), "excludeResourcePrefixes"),
    ] {
        let error = KueueConfig::new(&file, "kueue-system").err().unwrap().to_string();
        assert!(error.contains(named), "{file}: {error}");
    }
}

#[test]
fn the_differences_make_a_configuration_that_has_none() {
    let env = json!([{"name": "ENABLE_GCS_FT_REDIS_CLEANUP", "value": "False"}]);
    let sidecar = json!({"name": "logs", "image": "a", "resources": {"limits": {"cpu": "100m"}}});
    let operator = operator(
        json!({"name": "a", "env": env}),
        Ok(json!({"workerSidecarContainers": [sidecar]})),
    );
    let file = as_configuration(&operator.differences(&Config::default()));
    assert_snapshot!(file, @r#"{"kuberay":{"redisCleanup":false,"workerSidecarContainers":[{"name":"logs","resources":{"limits":{"cpu":"100m"}}}]}}"#);
    assert!(operator.differences(&decode(&file.to_string()).unwrap()).is_empty());
    assert_eq!(operator.unread, [""; 0]);
}

#[test]
fn a_setting_of_the_operators_that_cannot_be_read_is_not_taken_for_its_default() {
    let name = "ENABLE_INIT_CONTAINER_INJECTION";
    let reference = json!({"configMapKeyRef": {"name": "a", "key": "b"}});
    let plain = || json!({"name": "a"});
    for (container, file, named) in [
        (
            json!({"name": "a", "env": [{"name": name, "valueFrom": reference}]}),
            Ok(json!({})),
            name,
        ),
        (json!({"name": "a", "env": [{"name": name, "value": "$(B)"}]}), Ok(json!({})), name),
        (json!({"name": "a", "envFrom": [{"secretRef": {"name": "a"}}]}), Ok(json!({})), name),
        (plain(), Ok(json!({"headSidecarContainers": {"name": "a"}})), "headSidecarContainers"),
        (plain(), Err("it is hidden".to_owned()), "it is hidden"),
    ] {
        let unread = operator(container, file).unread.join("\n");
        assert!(unread.contains(named), "{named}: {unread}");
    }
    let prefixed =
        json!({"name": "a", "envFrom": [{"prefix": "AWS_", "secretRef": {"name": "a"}}]});
    assert_eq!(operator(prefixed, Ok(json!({}))).unread, [""; 0]);
}

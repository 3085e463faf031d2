use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::merged;

use super::*;
use crate::model::api::{Kind, Setting};

pub fn decoded(object: &Value) -> Ray {
    Ray::decode(
        Kind::find("ray.io/v1", object["kind"].as_str().unwrap()).unwrap(),
        &object.to_string(),
    )
    .unwrap()
}

fn sets(object: &Value, config: &str) -> Vec<PodSet> {
    let config = Config::parse(config.as_bytes()).unwrap();
    pod_sets(
        &decoded(object),
        &PodSetRules { config: &config, limits: Limits::default(), queue_assigns_nodes: false },
    )
}

/// Each set as `name count×cpu/memory`.
fn summary(object: &Value, config: &str) -> String {
    let describe = |set: &PodSet| {
        let each = set.template.spec.requests();
        format!("{} {}×{}/{}", set.name, set.count, each.get("cpu"), each.get("memory"))
    };
    sets(object, config).iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn cluster(changes: Value) -> Value {
    ray("RayCluster", spec(changes))
}

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn with_head(pod: Value) -> Value {
    ray(
        "RayCluster",
        merged(
            &fault_tolerant(),
            &json!({"headGroupSpec": {"template": {"spec": pod}}, "workerGroupSpecs": []}),
        ),
    )
}

#[test]
fn a_fault_tolerant_cluster_reserves_2200m_and_without_the_gate_2() {
    let total = |config| {
        sets(&ray("RayCluster", fault_tolerant()), config)
            .iter()
            .map(PodSet::total)
            .sum::<Resources>()
            .to_string()
    };
    assert_eq!(total(""), "cpu 2200m, memory 1280Mi");
    assert_eq!(total("featureGates: {KubeRayAccountForRedisCleanup: false}"), "cpu 2, memory 1Gi");
}

#[test]
fn counts_are_kuberays() {
    for (fields, count) in [
        (json!({"replicas": null}), 0),
        (json!({"replicas": 1, "minReplicas": 3}), 3),
        (json!({"replicas": 10, "maxReplicas": 4}), 4),
        (json!({"replicas": 99, "maxReplicas": null}), 99),
        (json!({"replicas": 3, "numOfHosts": 4}), 12),
        (json!({"replicas": 3, "numOfHosts": 0}), 3),
        (json!({"replicas": 3, "minReplicas": 2, "suspend": true}), 0),
        (json!({"replicas": -5, "minReplicas": -9}), 0),
        (
            json!({"replicas": i32::MAX, "maxReplicas": null, "numOfHosts": 9}),
            i32::MAX.unsigned_abs(),
        ),
    ] {
        let object = cluster(json!({"workerGroupSpecs": [merged(&group("g", 1), &fields)]}));
        assert_eq!(sets(&object, "")[1].count, count, "{fields}");
    }
}

#[test]
fn cleanup_is_there_exactly_when_kuberay_runs_it() {
    let annotation = |value| annotated("ray.io/ft-enabled", value, cluster(json!({})));
    for (object, config, expected) in [
        (cluster(json!({})), "", false),
        (cluster(json!({"gcsFaultToleranceOptions": {}})), "", true),
        (cluster(json!({"gcsFaultToleranceOptions": {"backend": "rocksdb"}})), "", false),
        (annotation("TRUE"), "", true),
        (annotation("false"), "", false),
        (annotation("true"), "kuberay: {redisCleanup: false}", false),
    ] {
        assert_eq!(summary(&object, config).contains("redis-cleanup"), expected, "{object}");
    }
}

#[test]
fn injected_containers_count() {
    let tiny = json!({"spec": {"containers": [container("ray", "10m")]}});
    let small = json!({"headGroupSpec": {"template": tiny}, "workerGroupSpecs": [merged(&group("g", 1), &json!({"template": tiny}))]});
    let own = json!({"resources": {"limits": {"cpu": "2"}}});
    let sidecars = "kuberay: {headSidecarContainers: [{name: a, resources: {limits: {cpu: 1}}}], workerSidecarContainers: [{name: b, resources: {requests: {cpu: 0.3}}}]}";
    for (changes, config, expected) in [
        (json!({}), "", "head 1×10m/0, g 1×200m/256Mi"),
        (json!({}), "kuberay: {initContainerInjection: false}", "head 1×10m/0, g 1×10m/0"),
        (json!({}), sidecars, "head 1×1010m/0, g 1×310m/256Mi"),
        (json!({"tlsOptions": {"enabled": true}}), "", "head 1×50m/64Mi, g 1×200m/256Mi"),
        (json!({"enableInTreeAutoscaling": true}), "", "head 1×510m/512Mi, g 1×200m/256Mi"),
        (
            json!({"enableInTreeAutoscaling": true, "autoscalerOptions": own}),
            "",
            "head 1×2010m/0, g 1×200m/256Mi",
        ),
        (
            json!({"historyServerOptions": {"collectorOptions": {}}}),
            "",
            "head 1×60m/64Mi, g 1×200m/256Mi",
        ),
        (
            json!({"historyServerOptions": {"collectorOptions": own}}),
            "",
            "head 1×2010m/0, g 1×2010m/256Mi",
        ),
    ] {
        assert_eq!(summary(&cluster(merged(&small, &changes)), config), expected, "{changes}");
    }
}

#[test]
fn the_cleanup_pod_inherits_all_but_the_containers() {
    let ray = container("ray", "4");
    let sidecar = merged(&container("proxy", "100m"), &json!({"restartPolicy": "Always"}));
    for (pod, expected) in [
        (
            json!({"containers": [ray, container("logs", "1")]}),
            "head 1×5/0, redis-cleanup 1×200m/256Mi",
        ),
        (
            json!({"containers": [ray], "initContainers": [container("fetch", "3")]}),
            "head 1×4/0, redis-cleanup 1×3/256Mi",
        ),
        (
            json!({"containers": [ray], "initContainers": [sidecar]}),
            "head 1×4100m/0, redis-cleanup 1×300m/256Mi",
        ),
        (
            json!({"containers": [ray], "resources": {"requests": {"cpu": "6"}}}),
            "head 1×6/0, redis-cleanup 1×6/256Mi",
        ),
        (
            json!({"containers": [{"name": "ray"}], "resources": {"limits": {"cpu": "6"}}}),
            "head 1×6/0, redis-cleanup 1×200m/256Mi",
        ),
    ] {
        assert_eq!(summary(&with_head(pod), ""), expected);
    }
}

#[test]
fn on_the_head_cleanup_raises_each_resource_by_itself() {
    let on_head = |pod| summary(&with_head(pod), "redisCleanup: {placement: head}");
    let asking = |resources| json!({"containers": [{"name": "ray", "resources": resources}]});
    assert_eq!(
        on_head(asking(json!({"requests": {"cpu": "100m", "memory": "1Gi"}}))),
        "head 1×200m/1Gi"
    );
    assert_eq!(
        on_head(asking(json!({"limits": {"cpu": "4", "memory": "128Mi"}}))),
        "head 1×4/256Mi"
    );
}

#[test]
fn a_submitter_is_a_pod_a_sidecar_or_nothing() {
    let alone = merged(&fault_tolerant(), &json!({"workerGroupSpecs": []}));
    for (changes, expected) in [
        (json!({}), "head 1×1/512Mi, submitter 1×500m/200Mi, redis-cleanup 1×200m/256Mi"),
        (
            json!({"submitterPodTemplate": template("2")}),
            "head 1×1/512Mi, submitter 1×2/512Mi, redis-cleanup 1×200m/256Mi",
        ),
        (
            json!({"submissionMode": "SidecarMode"}),
            "head 1×1500m/712Mi, redis-cleanup 1×200m/256Mi",
        ),
        (json!({"submissionMode": "HTTPMode"}), "head 1×1/512Mi, redis-cleanup 1×200m/256Mi"),
        (json!({"clusterSelector": {"ray.io/cluster": "other"}}), "submitter 1×500m/200Mi"),
    ] {
        assert_eq!(summary(&job(alone.clone(), changes), ""), expected);
    }
}

#[test]
fn templates_carry_no_secrets() {
    let pod = json!({"containers": [{"name": "ray", "command": ["hunter2"], "env": [{"name": "P", "value": "hunter2"}]}]});
    assert!(!json!(sets(&with_head(pod), "")).to_string().contains("hunter2"));
}

#[test]
fn topology_is_requested_for_the_head_and_loosened_for_cleanup() {
    let mut object = with_head(json!({}));
    object["spec"]["headGroupSpec"]["template"]["metadata"] =
        json!({"annotations": {keys::REQUIRED_TOPOLOGY: "rack", keys::TOPOLOGY_GROUP: "all"}});
    let requests: Value =
        sets(&object, "").into_iter().map(|set| json!(set.topology_request)).collect();
    assert_eq!(
        requests,
        json!([{"required": "rack", "podSetGroupName": "all"}, {"unconstrained": true}])
    );
}

#[test]
fn faults_name_their_cause() {
    let sliced = json!({"metadata": {"annotations": {keys::TOPOLOGY_SLICE: "rack"}}});
    for (object, cause) in [
        (cluster(json!({"workerGroupSpecs": [group("Head", 1)]})), "named \"head\""),
        (cluster(json!({"workerGroupSpecs": [group("a.b", 1), group("a_b", 1)]})), "named \"a-b\""),
        (cluster(json!({"workerGroupSpecs": [group("é", 1)]})), "cannot name a PodSet"),
        (
            cluster(json!({"workerGroupSpecs": [{"groupName": "g"}]})),
            "spec.workerGroupSpecs[0]: missing field `template`",
        ),
        (cluster(json!({"headGroupSpec": {"template": sliced}})), "set both"),
        (with_head(json!({"containers": []})), "no container"),
        (labelled(keys::TIME_LIMIT, "0", cluster(json!({}))), "positive number of seconds"),
        (labelled(keys::QUEUE, "My_Queue", cluster(json!({}))), "name of a LocalQueue"),
        (
            job(plain(), json!({"rayClusterSpec": null})),
            "neither rayClusterSpec nor clusterSelector",
        ),
    ] {
        let found = faults(&decoded(&object), &sets(&object, ""), 18);
        assert!(found[0].to_string().contains(cause), "{found:?}");
    }
    let harmless =
        cluster(json!({"workerGroupSpecs": [group("submitter", 1), group("redis-cleanup", 1)]}));
    assert_eq!(faults(&decoded(&harmless), &sets(&harmless, ""), 3), []);
    assert_eq!(sets(&harmless, "")[1].role(), Role::Worker);
}

#[test]
fn a_deletion_strategy_is_checked_before_it_is_parked() {
    let rule = |policy, status, ttl| json!({"policy": policy, "condition": {"jobStatus": status, "ttlSeconds": ttl}});
    let check = |rules: Value| {
        let object = job(plain(), json!({"deletionStrategy": {"deletionRules": rules}}));
        faults(&decoded(&object), &sets(&object, ""), 18).first().map(ToString::to_string)
    };
    let early = rule("DeleteCluster", "FAILED", 5);
    for (rules, cause) in [
        (json!([]), "give either"),
        (json!([rule("DeleteAll", "FAILED", 0)]), "deletionRules[0].policy"),
        (json!([rule("DeleteSelf", "FAILED", -1)]), "ttlSeconds"),
        (json!([rule("DeleteSelf", "STOPPED", 0)]), "needs either"),
        (json!([early, early]), "[1] repeats"),
        (json!([early, rule("DeleteSelf", "FAILED", 4)]), "out of order"),
        (json!([early, rule("DeleteWorkers", "FAILED", 6)]), "out of order"),
    ] {
        let found = check(rules).unwrap();
        assert!(found.contains(cause), "{found}");
    }
    let others =
        [("DeleteSelf", "FAILED", 5), ("DeleteSelf", "SUCCEEDED", 0), ("DeleteNone", "FAILED", 9)];
    assert_eq!(
        check(others.map(|(a, b, c)| rule(a, b, c)).into_iter().chain([early]).collect()),
        None
    );
}

#[test]
fn the_fingerprint_is_stable_and_ignores_spelling() {
    let of = |object: &Value| json!(Fingerprint::new(&decoded(object)));
    let mut respelled = ray("RayCluster", plain());
    let head = &mut respelled["spec"]["headGroupSpec"]["template"];
    head["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "1000m", "memory": 536_870_912}, "limits": {}});
    head["spec"]["nodeSelector"] = json!({});
    head["metadata"] = json!({"creationTimestamp": null});
    // It is stored on Workloads, so these are the values that every later release must give.
    let stored = json!({"head": [1, "15c60d17a3"], "workers": [1, "fd27005574"]});
    assert_eq!((of(&ray("RayJob", plain())), of(&respelled)), (stored.clone(), stored));
}

fn with_topology(group: Value, annotations: &[(&str, &str)]) -> Value {
    let prefixed = annotations
        .iter()
        .map(|(key, value)| (format!("kueue.x-k8s.io/podset-{key}"), json!(value)));
    merged(
        &group,
        &json!({"template": {"metadata": {"annotations": Value::Object(prefixed.collect())}}}),
    )
}

#[test]
fn a_topology_that_kueue_would_refuse_is_a_fault() {
    const LAYERS: &str = "slice-required-topology-constraints";
    let one = |annotations: &[_]| vec![with_topology(group("a", 4), annotations)];
    let member = |name, count, level| {
        with_topology(group(name, count), &[("group-name", "g"), ("required-topology", level)])
    };
    let (slice, rack) = (("slice-required-topology", "rack"), ("required-topology", "rack"));
    for (groups, cause) in [
        (one(&[rack, ("preferred-topology", "rack")]), "keep only one"),
        (one(&[("required-topology", "a rack")]), "node label"),
        (one(&[("preferred-topology", "")]), "node label"),
        (one(&[("slice-required-topology", "A.b/c"), ("slice-size", "1")]), "node label"),
        (one(&[("unconstrained-topology", "tRue")]), "true or false"),
        (one(&[slice, ("slice-size", "0")]), "positive integer"),
        (one(&[slice, ("slice-size", "4294967297")]), "positive integer"),
        (one(&[slice, ("slice-size", "5")]), "has 5 pods and the PodSet only 4"),
        (one(&[("slice-size", "2")]), "set both"),
        (one(&[rack, ("group-name", "7")]), "not a number"),
        (one(&[("group-name", "g")]), "add one"),
        (one(&[rack, ("group-name", "g"), slice, ("slice-size", "2")]), "keep only one"),
        (one(&[(LAYERS, "[]")]), "1 to 3"),
        (one(&[(LAYERS, r#"[{"topology": "a", "size": 0}]"#)]), "positive size"),
        (one(&[(LAYERS, r#"[{"topology": "a", "size": 8}]"#)]), "has 8 pods"),
        (
            one(&[(LAYERS, r#"[{"topology": "a", "size": 4}, {"topology": "b", "size": 3}]"#)]),
            "divides",
        ),
        (
            one(&[(LAYERS, r#"[{"topology": "a", "size": 4}, {"topology": "a", "size": 2}]"#)]),
            "another",
        ),
        (
            one(&[(LAYERS, r#"[{"topology": "a", "size": 4}]"#), ("slice-size", "2")]),
            "keep only one",
        ),
        (vec![member("a", 1, "rack")], "on 1 PodSets"),
        (
            vec![member("a", 1, "rack"), member("b", 2, "rack"), member("c", 2, "rack")],
            "on 3 PodSets",
        ),
        (vec![member("a", 2, "rack"), member("b", 2, "rack")], "exactly 1 pod"),
        (vec![member("a", 1, "rack"), member("b", 2, "block")], "the same level"),
        (vec![member("a", 1, "rack"), member("b", 2, "rack")], ""),
        (one(&[("unconstrained-topology", "1"), slice, ("slice-size", "4")]), ""),
    ] {
        let object = cluster(json!({"workerGroupSpecs": groups}));
        let found =
            faults(&decoded(&object), &sets(&object, ""), 18).pop().map(|fault| fault.to_string());
        assert_eq!(
            found.as_ref().map(|found| found.contains(cause)),
            (!cause.is_empty()).then_some(true),
            "{cause}: {found:?}"
        );
    }
}

#[test]
fn the_hosts_of_a_replica_are_ranked_together() {
    let request = |replicas| {
        let hosts = merged(&group("hosts", replicas), &json!({"numOfHosts": 4}));
        let sliced =
            with_topology(hosts, &[("slice-required-topology", "rack"), ("slice-size", "4")]);
        json!(sets(&cluster(json!({"workerGroupSpecs": [sliced]})), "")[1].topology_request)
    };
    let ranked = json!({
        "podSetSliceRequiredTopology": "rack",
        "podSetSliceSize": 4,
        "podIndexLabel": "ray.io/replica-host-index",
        "subGroupIndexLabel": "ray.io/worker-group-replica-index",
        "subGroupCount": 3,
    });
    assert_eq!([request(3), request(0)], [ranked, Value::Null]);
}

#[test]
fn a_pod_set_has_what_a_provisioner_needs_and_no_secret() {
    let (claim, host_port) = (
        json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}}),
        json!({"containerPort": 1, "hostPort": 2}),
    );
    let object = with_head(json!({
        "containers": [{"name": "ray", "image": "ray", "ports": [host_port, {"containerPort": 3}]}],
        "volumes": [{"name": "token", "secret": {"secretName": "token"}}, claim],
    }));
    let head =
        &json!(sets(&object, "kuberay: {headSidecarContainers: [{name: logs}]}")[0].template.spec);
    assert_eq!(head["volumes"], json!([claim]));
    assert_eq!(
        head["containers"],
        json!([{"name": "ray", "image": "ray", "ports": [host_port]}, {"name": "logs", "image": "ray"}])
    );
}

#[test]
fn the_cleanup_pod_moves_into_the_head_only_where_its_own_pod_set_would_do_harm() {
    let floor = |kind: &str| {
        let range =
            json!({"metadata": {}, "spec": {"limits": [{"type": kind, "min": {"cpu": "250m"}}]}});
        let (_, setting) = Setting::decode(Kind::LimitRange, &range.to_string()).unwrap();
        let Setting::LimitRange(limits) = setting else { panic!("{setting:?}") };
        *limits
    };
    let mut small = fault_tolerant();
    let head = &mut small["headGroupSpec"]["template"]["spec"]["containers"][0];
    head["resources"] = json!({"requests": {"cpu": "250m", "memory": "100Mi"}});
    for (placement, limits, queue_assigns_nodes, has_own_set) in [
        ("auto", Limits::default(), false, true),
        ("auto", Limits::default(), true, false),
        ("auto", floor("Pod"), false, false),
        ("auto", floor("Container"), false, false),
        ("podSet", Limits::default(), true, true),
        ("head", Limits::default(), false, false),
    ] {
        let config = format!("redisCleanup: {{placement: {placement}}}");
        let rules = PodSetRules {
            config: &Config::parse(config.as_bytes()).unwrap(),
            limits,
            queue_assigns_nodes,
        };
        let sets = pod_sets(&decoded(&ray("RayCluster", small.clone())), &rules);
        assert_eq!(sets.len() == 3, has_own_set, "{placement} {:?}", rules.limits);
        let head = &sets[0].template.spec;
        assert_eq!(head.requests(), Resources::new(250, if has_own_set { 100 } else { 256 }));
        assert!(rules.limits.unmet_by(head).is_empty());
    }
}

#[test]
fn workers_keep_the_init_container_that_waits_only_if_it_makes_them_larger() {
    for (cpu, expected) in [("1", 0), ("100m", 1)] {
        let workers = merged(&group("workers", 1), &json!({"template": template(cpu)}));
        let sets = sets(&cluster(json!({"workerGroupSpecs": [workers]})), "");
        assert_eq!(sets[1].template.spec.init_containers.len(), expected);
    }
}

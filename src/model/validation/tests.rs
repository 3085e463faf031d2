use serde_json::json;
use support::shapes::*;
use support::stand_in::merged;

use super::*;

fn found(object: &Value) -> Vec<String> {
    objections(Kind::find("ray.io/v1", text(&object["kind"])).unwrap(), object)
}

#[test]
fn each_objection_names_its_cause_in_all_three_kinds() {
    let workers = |more: Value| json!({"workerGroupSpecs": [merged(&group("workers", 1), &more)]});
    let head = |more: Value| json!({"headGroupSpec": more});
    let variable =
        |name| head(json!({"template": {"spec": {"containers": [{"env": [{"name": name}]}]}}}));
    let with_options = |more: Value| merged(&more, &json!({"gcsFaultToleranceOptions": {}}));
    let autoscaled = |more: Value| merged(&more, &json!({"enableInTreeAutoscaling": true}));
    for (more, cause) in [
        (workers(json!({"minReplicas": 6, "maxReplicas": 4})), "minReplicas above"),
        (workers(json!({"replicas": -1})), "negative replicas"),
        (workers(json!({"minReplicas": -1})), "negative minReplicas"),
        (workers(json!({"labels": {"a b": "c"}})), "the label \"a b\""),
        (autoscaled(workers(json!({"suspend": true}))), "cannot be suspended"),
        (head(json!({"rayStartParams": {"labels": ""}})), "`labels` in its rayStartParams"),
        (head(json!({"rayStartParams": {"num-cpus": "0"}, "resources": {"CPU": "1"}})), "keep one"),
        (variable("RAY_REDIS_ADDRESS"), "RAY_REDIS_ADDRESS"),
        (variable("REDIS_USERNAME"), "REDIS_USERNAME"),
        (with_options(variable("REDIS_PASSWORD")), "REDIS_PASSWORD"),
    ] {
        for kind in Kind::RAY {
            assert_eq!(found(&ray(kind.name(), plain())), [""; 0]);
            let objections = found(&ray(kind.name(), spec(more.clone())));
            assert!(objections.len() == 1 && objections[0].contains(cause), "{objections:?}");
        }
    }
}

#[test]
fn a_name_may_be_as_long_as_kuberay_allows_for_its_kind() {
    for (kind, longest) in [("RayCluster", 53), ("RayJob", 47), ("RayService", 47)] {
        let count =
            |meta: Value| found(&merged(&ray(kind, plain()), &json!({"metadata": meta}))).len();
        assert_eq!(count(json!({"name": "n".repeat(longest)})), 0);
        assert_eq!(count(json!({"name": "n".repeat(longest + 1)})), 1);
        assert_eq!(count(json!({"name": null, "generateName": "n".repeat(longest - 6) + "-"})), 0);
        assert_eq!(count(json!({"name": null, "generateName": "n".repeat(longest - 5) + "-"})), 1);
        assert_eq!(count(json!({"name": "1st"})) + count(json!({"name": "a.b"})), 2);
    }
}

#[test]
fn some_fields_are_wrong_only_in_a_job_or_a_service() {
    let named_service =
        spec(json!({"headGroupSpec": {"headService": {"metadata": {"name": "s"}}}}));
    let recreated = spec(json!({"upgradeStrategy": {"type": "Recreate"}}));
    for (cluster, expected) in [(named_service, [0, 0, 1]), (recreated, [0, 1, 1])] {
        assert_eq!(Kind::RAY.map(|kind| found(&ray(kind.name(), cluster.clone())).len()), expected);
    }
    assert_eq!(
        found(&job(plain(), json!({"backoffLimit": -1, "activeDeadlineSeconds": 0}))).len(),
        2
    );
}

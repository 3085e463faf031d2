//! Tests of what the survey finds among objects that the built-in integration runs.

use std::sync::Arc;

use insta::assert_snapshot;
use itertools::Itertools;
use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::{merged, owned};

use super::{Survey, Tally};
use crate::decide::lifecycle::Scene;
use crate::model::api::keys;
use crate::model::claim::Context;
use crate::model::config::QuotaRules;

/// The scene with these pods and the LocalQueue of ClusterQueue `team`, as if rayquota had never been there.
fn started(scene: Scene, pods: &[&str]) -> Scene {
    let scene = scene
        .add(kueue("LocalQueue", "queue", json!({"clusterQueue": "team"})))
        .add(queue_with_gpus("team", "100"))
        .suspend("x", false);
    pods.iter().fold(scene, |scene, pod| scene.pod(pod).label(pod, keys::CLAIM, ()))
}

/// A head and two workers, of which the built-in integration has reserved so many.
pub fn cluster(changes: Value, workers: u32) -> Scene {
    let spec = merged(&with_workers(2), &changes);
    let scene = started(Scene::cluster(spec), &["head", "workers-0", "workers-1"]);
    scene.built_in(&[("head", 1), ("workers", workers)]).admit("kueues")
}

/// The built-in integration counts it right, and none of its workers could give way.
pub fn exact() -> Scene {
    let fixed = merged(&group("workers", 2), &json!({"minReplicas": 2}));
    cluster(json!({"workerGroupSpecs": [fixed]}), 2)
}

pub fn resized(scene: &Scene, pod: &str, requests: Value) -> Scene {
    let container = json!({"name": "ray", "resources": {"requests": requests}});
    scene.edit(pod, json!({"spec": {"containers": [container]}}))
}

pub fn ended_job() -> Scene {
    let status = json!({"rayClusterName": "child"});
    let job = Scene::job(plain()).edit("x", json!({"status": status}));
    let job = job.add_cluster("x", "child", plain()).suspend("child", false);
    started(job, &["head", "workers-0"]).ended("SUCCEEDED")
}

pub fn upgrading_service() -> Scene {
    let status = json!({"activeServiceStatus": {"rayClusterName": "old"}});
    started(Scene::service(plain()), &["head"]).edit("service", json!({"status": status}))
}

fn survey_under(rules: Value, scene: &Scene) -> Survey {
    let mut cache = scene.cache();
    let rules = QuotaRules::new(&json!({"resources": rules})).unwrap();
    Arc::make_mut(&mut cache.catalog).quota_rules = Some(rules);
    let context = Context { config: &scene.config, catalog: &cache.catalog, now: scene.now };
    Survey::new(&cache, None, &context)
}

fn survey(scene: &Scene) -> Survey {
    survey_under(json!({}), scene)
}

fn describe(tally: &Tally) -> String {
    format!("{} ({}) of {}", tally.pods, tally.amounts, tally.objects.keys().join(", "))
}

fn uncovered(scene: &Scene) -> String {
    let all = survey(scene).uncovered;
    all.iter().map(|(cause, tally)| format!("{cause:?} {}", describe(tally))).join("\n")
}

#[test]
fn a_cluster_that_is_counted_right_has_nothing_to_gain() {
    let survey = survey(&exact());
    assert!(!survey.finds_a_gain(), "{}", json!(survey));
    assert!(survey.switch.refused.is_empty() && survey.switch.interrupted.is_empty());
    assert_eq!([survey.objects, survey.namespaces], [1, 1]);
}

#[test]
fn each_uncovered_pod_has_its_cause() {
    assert_snapshot!(uncovered(&cluster(json!({}), 1)), @"MorePods 1 (cpu 1, memory 512Mi) of ns/RayCluster/x");
    let larger = json!({"cpu": "1500m", "memory": "512Mi"});
    assert_snapshot!(uncovered(&resized(&exact(), "head", larger.clone())), @"LargerPods 1 (cpu 500m) of ns/RayCluster/x");
    let both =
        resized(&resized(&cluster(json!({}), 1), "workers-0", larger.clone()), "workers-1", larger);
    assert_snapshot!(uncovered(&both), @"
    MorePods 1 (cpu 1500m, memory 512Mi) of ns/RayCluster/x
    LargerPods 1 (cpu 500m) of ns/RayCluster/x
    ");
    assert_snapshot!(uncovered(&ended_job()), @"JobEnded 2 (cpu 2, memory 1Gi) of ns/RayJob/x");
    assert_snapshot!(uncovered(&upgrading_service()), @"ServiceUpgrade 1 (cpu 1, memory 512Mi) of ns/RayService/service");
    assert_snapshot!(uncovered(&exact().without("kueues")), @"NotAdmitted 3 (cpu 3, memory 1536Mi) of ns/RayCluster/x");
    assert_snapshot!(uncovered(&exact().deactivate("kueues", "Deactivated")), @"Leaving 3 (cpu 3, memory 1536Mi) of ns/RayCluster/x");
    let deleted =
        exact().pod("redis-cleanup").label("redis-cleanup", keys::CLAIM, ()).without("kueues");
    assert_snapshot!(uncovered(&deleted.terminating("x")), @"
    Leaving 3 (cpu 3, memory 1536Mi) of ns/RayCluster/x
    RedisCleanup 1 (cpu 1, memory 512Mi) of ns/RayCluster/x
    ");
    assert_eq!(uncovered(&deleted.without("x")), uncovered(&deleted.terminating("x")));
}

#[test]
fn what_kueue_is_told_not_to_count_is_no_gap_and_no_change() {
    let requests = json!({"cpu": "1", "memory": "512Mi", "ephemeral-storage": "1Gi"});
    let scene = resized(&exact(), "head", requests.clone()).change("x", |cluster| {
        let head = &mut cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0];
        head["resources"]["requests"] = requests;
    });
    let excluded = survey_under(json!({"excludeResourcePrefixes": ["ephemeral"]}), &scene);
    assert!(!excluded.finds_a_gain() && excluded.switch.refused.is_empty(), "{}", json!(excluded));
    assert_snapshot!(uncovered(&scene), @"LargerPods 1 (ephemeral-storage 1Gi) of ns/RayCluster/x");
    assert_snapshot!(json!(survey(&scene).switch.refused), @r#"{"ns/RayCluster/x":"it needs ephemeral-storage, and ClusterQueue team has no quota for that"}"#);
}

#[test]
fn an_object_has_no_queue_unless_kueue_holds_quota_for_it_in_another_way() {
    let unqueued = exact().without("kueues").label("x", keys::QUEUE, ());
    assert_snapshot!(describe(&survey(&unqueued).without_queue), @"3 (cpu 3, memory 1536Mi) of ns/RayCluster/x");
    assert!(!survey(&unqueued).finds_a_gain());

    let set = json!({"name": "main", "count": 1, "template": template("1")});
    let body = kueue("Workload", "other", json!({"queueName": "queue", "podSets": [set]}));
    let for_pod = unqueued.add(owned(unqueued.get("head"), KUEUE, "Workload", "other", &body));
    assert_eq!(survey(&for_pod.admit("other")).without_queue.pods, 2);

    let wrapper = json!({"apiVersion": "example.com/v1", "kind": "Flow", "metadata": {"name": "w", "uid": "w"}});
    let workload = owned(&wrapper, KUEUE, "Workload", "other", &body);
    let owners = json!({"metadata": {"ownerReferences": workload["metadata"]["ownerReferences"]}});
    let wrapped = unqueued.add(workload).admit("other").edit("x", owners);
    assert!(survey(&wrapped).without_queue.objects.is_empty());

    let mut managed = unqueued;
    managed.config.manage_jobs_without_queue_name = true;
    assert!(survey(&managed).without_queue.objects.is_empty());
}

#[test]
fn only_running_workers_above_the_minimum_could_give_way() {
    let with = |changes: Value| {
        let workers = merged(&group("workers", 2), &changes);
        survey(&cluster(json!({"workerGroupSpecs": [workers]}), 2)).above_minimum.pods
    };
    assert_eq!([0, 1, 2].map(|least| with(json!({"minReplicas": least}))), [2, 1, 0]);
    let domain = json!({"annotations": {keys::REQUIRED_TOPOLOGY: "rack"}});
    assert_eq!(with(json!({"template": {"metadata": domain}})), 0);
    assert_eq!(survey(&cluster(json!({}), 2).terminating("workers-1")).above_minimum.pods, 1);
    assert_eq!(survey(&ended_job()).above_minimum.pods, 0);
}

#[test]
fn a_switch_changes_what_runs_and_what_waits() {
    let change = |scene: &Scene| json!(survey(scene).switch.queues);
    let redis = json!({"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}});
    let running = cluster(redis, 2);
    assert_snapshot!(change(&running), @r#"{"team":{"pending":{},"pendingThen":{},"reserved":{"cpu":"3","memory":"1536Mi"},"reservedThen":{"cpu":"3200m","memory":"1792Mi"}}}"#);
    let waiting = running.without_pods().suspend("x", true).edit("kueues", json!({"status": null}));
    assert_snapshot!(change(&waiting), @r#"{"team":{"pending":{"cpu":"3","memory":"1536Mi"},"pendingThen":{"cpu":"3200m","memory":"1792Mi"},"reserved":{},"reservedThen":{}}}"#);
    assert_eq!(change(&waiting.deactivate("kueues", "Deactivated")), json!({}));
    assert_snapshot!(change(&ended_job()), @r#"{"team":{"pending":{},"pendingThen":{},"reserved":{},"reservedThen":{"cpu":"2","memory":"1Gi"}}}"#);

    let growing = cluster(json!({}), 2).scale("workers", 3).gated_pod("workers-2", keys::ELASTIC);
    assert_eq!(change(&growing.label("workers-2", keys::CLAIM, ())), json!({}));
}

#[test]
fn a_service_that_waits_is_counted_although_it_has_no_cluster() {
    let service = Scene::cluster(plain()).add(ray("RayService", fault_tolerant()));
    let scene = started(service, &[]).suspend("x", true).built_in(&[("head", 1), ("workers", 1)]);
    assert_snapshot!(json!(survey(&scene).switch.queues), @r#"{"team":{"pending":{"cpu":"2","memory":"1Gi"},"pendingThen":{"cpu":"2200m","memory":"1280Mi"},"reserved":{},"reservedThen":{}}}"#);
}

#[test]
fn a_switch_refuses_what_the_webhook_would() {
    let refused = |scene: &Scene| survey(scene).switch.refused.into_values().join("\n");
    assert!(
        refused(&exact().annotate("x", keys::RAY_IN_PLACE_RESIZE, "{}")).contains("ray.io/ippr")
    );
    let domain =
        json!({"template": {"metadata": {"annotations": {keys::REQUIRED_TOPOLOGY: "rack"}}}});
    let groups = [merged(&group("workers", 2), &domain)];
    let confined = cluster(json!({"enableInTreeAutoscaling": true, "workerGroupSpecs": groups}), 2);
    assert!(refused(&confined).contains("must stay in one topology domain"));
    assert_eq!(refused(&ended_job().annotate("x", keys::RAY_IN_PLACE_RESIZE, "{}")), "");
}

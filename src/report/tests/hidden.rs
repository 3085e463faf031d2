//! A user with one namespace gets an admin's answer, or is told what is hidden.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use support::shapes::*;

use crate::decide::lifecycle::Scene;
use crate::model::api::{Kind, Object, keys};
use crate::model::cache::Cache;
use crate::model::claim::Context;
use crate::model::config::Config;
use crate::report::entry::Entry;
use crate::report::state::EntryState;
use crate::report::status::{Query, status};

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Admin,
    /// Has the role `view` in the scene's namespace, and nothing else.
    Tenant,
}

fn cache_for(scene: &Scene, caller: Caller) -> Cache {
    if caller == Caller::Admin {
        return scene.cache();
    }
    let mut cache = Cache::default();
    for (kind, object) in scene.objects() {
        if kind.is_namespaced() || kind == Kind::Namespace {
            cache.apply(Object::decode(kind, &object.to_string()).unwrap(), jiff::Timestamp::MIN);
        }
    }
    let catalog = Arc::make_mut(&mut cache.catalog);
    catalog.are_settings_unread = true;
    catalog.unread = vec![
        Kind::Workload,
        Kind::ClusterQueue,
        Kind::ResourceFlavor,
        Kind::AdmissionCheck,
        Kind::WorkloadPriorityClass,
    ];
    cache
}

pub fn entry_for(scene: &Scene, caller: Caller) -> Entry {
    let cache = cache_for(scene, caller);
    let config = if caller == Caller::Admin { scene.config.clone() } else { Config::default() };
    let context = Context { config: &config, catalog: &cache.catalog, now: scene.now };
    let query = Query { most_holders: 9, ..Query::default() };
    status(&cache, &context, query, &BTreeMap::new()).objects.remove(0)
}

fn configured(mut scene: Scene, config: Value) -> Scene {
    scene.config = Config::parse(config.to_string().as_bytes()).unwrap();
    scene
}

/// Returns the state that both are given.
#[track_caller]
fn agreed(scene: &Scene) -> EntryState {
    let facts = |entry: &Entry| json!([entry.state, entry.leaked, entry.pod_sets, entry.pending]);
    let admins = entry_for(scene, Caller::Admin);
    assert_eq!(facts(&entry_for(scene, Caller::Tenant)), facts(&admins));
    admins.state
}

/// The tenant's reason, once it has read these events of the controller's, from the oldest on.
fn reason_after(scene: &Scene, events: &[(&str, &str)]) -> String {
    let event = |(index, (reason, message)): (usize, &(&str, &str))| {
        let event = json!({
            "metadata": {"creationTimestamp": scene.later(index as i64).now},
            "involvedObject": {"name": "x"}, "reportingComponent": "rayquota.dev/controller",
            "reason": reason, "message": message,
        });
        serde_json::from_value(event).unwrap()
    };
    let events: Vec<_> = events.iter().enumerate().map(event).collect();
    let mut entry = entry_for(scene, Caller::Tenant);
    entry.note_events(&Vec::from_iter(&events), &cache_for(scene, Caller::Tenant));
    entry.reason
}

fn sidecars() -> Value {
    let sidecar = json!({"name": "logs", "resources": {"requests": {"cpu": "1"}}});
    json!({"kuberay": {"workerSidecarContainers": [sidecar]}})
}

#[test]
fn a_reservation_that_hidden_settings_have_shaped_is_no_leak() {
    let no_cleanup = json!({"featureGates": {"KubeRayAccountForRedisCleanup": false}});
    let in_head = json!({"redisCleanup": {"placement": "head"}});
    for config in [sidecars(), no_cleanup, in_head] {
        for scene in [Scene::cluster(fault_tolerant()), Scene::job(fault_tolerant())] {
            let scene = configured(scene, config.clone());
            assert_eq!(agreed(&scene.queued()), EntryState::Waiting);
            for stage in [scene.queued().reserve("main"), scene.admitted()] {
                assert_eq!(agreed(&stage), EntryState::Starting);
                assert_eq!(reason_after(&stage, &[]), entry_for(&stage, Caller::Admin).reason);
            }
            assert_eq!(agreed(&scene.running()), EntryState::Running);
        }
    }
}

#[test]
fn workers_that_wait_are_counted_with_their_sidecars() {
    let running = configured(Scene::cluster(plain()), sidecars()).running();
    let gated = running.scale("workers", 2).acknowledged().gate_group("workers", keys::QUOTA_GATE);
    let growing = gated.gated_pod("workers-1", keys::QUOTA_GATE).asked("burst");
    assert_eq!(agreed(&growing), EntryState::Running);
    assert_eq!(entry_for(&growing, Caller::Tenant).pending.readable("cpu"), "2");
}

#[test]
fn what_is_managed_is_told_by_what_the_controller_has_done() {
    let unlabelled = Scene::cluster(plain()).label("x", keys::QUEUE, ());
    let taken_in = configured(unlabelled, json!({"manageJobsWithoutQueueName": true}));
    assert_eq!(agreed(&taken_in.paused()), EntryState::Paused);

    let elsewhere = json!({"managedJobsNamespaceSelector": {"matchLabels": {"ray": "yes"}}});
    let running =
        Scene::cluster(plain()).suspend("x", false).pod("head").label("head", keys::CLAIM, ());
    let left_alone = configured(running, elsewhere);
    assert_eq!(agreed(&left_alone), EntryState::Unmanaged);
    assert!(reason_after(&left_alone, &[]).contains("Your permissions hide whether"));
}

#[test]
fn a_pod_is_stuck_only_if_the_controller_has_given_up_on_it() {
    let leaving =
        Scene::cluster(plain()).running().paused().without("head").terminating("workers-0");
    let patient = configured(leaving.later(60).after("reclaim"), json!({"stuckPodTimeout": "1h"}))
        .later(1200);
    assert_eq!(agreed(&patient), EntryState::Stopping);
    assert!(!reason_after(&patient, &[]).contains("Gave up"));

    let hasty = configured(leaving.without("main"), json!({"stuckPodTimeout": "1s"})).later(5);
    assert_eq!(agreed(&hasty), EntryState::Paused);
    assert!(reason_after(&hasty, &[("PodStuck", "Gave up")]).starts_with("Gave up. cpu 1"));
}

#[test]
fn a_mistyped_priority_class_is_learnt_from_the_event() {
    let mistyped = Scene::job(plain()).label("x", keys::PRIORITY_CLASS, "urgnet");
    let truth = entry_for(&mistyped, Caller::Admin).reason;
    assert!(reason_after(&mistyped, &[]).contains("your permissions may hide why"));
    let events = [("CannotQueue", truth.as_str()), ("CannotQueue", "about another slip")];
    assert_eq!(reason_after(&mistyped, &events), truth);

    let relabelled = Scene::job(plain()).queued().label("x", keys::PRIORITY_CLASS, "urgnet");
    let truth = entry_for(&relabelled, Caller::Admin).reason;
    let (_, event) = truth.split_once(". ").unwrap();
    assert!(event.starts_with("It keeps the priority"), "{truth}");
    assert_eq!(reason_after(&relabelled, &[("PriorityClassMissing", event)]), truth);
}

#[test]
fn without_the_quotas_nobody_is_named_as_a_holder() {
    let local = kueue("LocalQueue", "queue", json!({"clusterQueue": "team"}));
    let waiting = Scene::cluster(with_workers(9)).add(local).queued();
    let beside = waiting.add(cluster_queue("team", &[("default", "4")]));
    let beside = beside.workload("other", &[("head", 1)]).admit("other");
    let beside =
        beside.edit("other", json!({"metadata": {"labels": null, "ownerReferences": null}}));
    let wait = |caller| json!(entry_for(&beside, caller).wait);
    assert_eq!(wait(Caller::Admin)["verdict"], "never");
    let wait = wait(Caller::Tenant);
    assert_eq!((&wait["verdict"], &wait["holders"]), (&json!("unknown"), &json!([])));
    assert!(wait["advice"].to_string().contains("you may not read ClusterQueue team"));
}

#[test]
fn a_preemptor_learns_the_deadline_of_a_victim_that_it_cannot_see() {
    let waiting = Scene::cluster(plain()).queued();
    let message = crate::decide::why::Why::VictimsHaveNotice(waiting.later(60).now).to_string();
    let events = [("WaitingForNotice", message.as_str())];
    assert!(reason_after(&waiting, &events).contains(&message));
    assert!(!reason_after(&waiting.later(61), &events).contains("notice"));
}

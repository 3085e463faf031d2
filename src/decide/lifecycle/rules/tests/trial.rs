use serde_json::Value;

use super::*;
use crate::model::config::BuiltIn;

fn in_trial(scene: &Scene) -> Scene {
    let mut scene = scene.clone();
    scene.built_in = BuiltIn::in_trial();
    scene
}

fn with_our_label(scene: &Scene, name: &str) -> Scene {
    scene.label(name, keys::QUEUE, ()).label(name, keys::OWN_QUEUE, "queue")
}

#[test]
fn nothing_is_due_on_what_the_built_in_integration_has() {
    let theirs = Scene::cluster(plain()).built_in(&[("head", 1), ("workers", 1)]).admit("kueues");
    let draining = theirs.finalizers("x", &[keys::DRAIN_FINALIZER]).terminating("x");
    let unqueued = draining.without("kueues").label("x", keys::QUEUE, ());
    for scene in [&Scene::cluster(plain()), &theirs, &theirs.without("x"), &draining, &unqueued] {
        assert_ne!(scene.due(), [""; 0]);
        assert_eq!(in_trial(scene).due(), [""; 0]);
    }
}

#[test]
fn only_the_namespace_owns_the_workload_of_an_object_with_our_label() {
    let cluster = with_our_label(&Scene::cluster(plain()), "x");
    let service = with_our_label(&with_our_label(&Scene::service(plain()), "x"), "service");
    for (scene, owner) in [(cluster, Value::Null), (service, json!("RayService/service"))] {
        for scene in [in_trial(&scene), scene] {
            let queued = scene.queued();
            let Value::Object(workload) = queued.get("main") else { panic!() };
            let meta = &workload["metadata"];
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "name": "ns", "uid": "ns"});
            assert_eq!(meta["ownerReferences"], json!([namespace]));
            assert_eq!(meta["labels"], json!({keys::CLAIM: "x"}));
            assert_eq!(meta["annotations"][keys::OWNER], owner);
            assert_eq!(workload["spec"]["queueName"], "queue");
            assert_eq!(queued.due(), [""; 0]);
        }
    }
}

#[test]
fn a_workload_that_follows_its_object_to_us_loses_that_owner() {
    let theirs = Scene::cluster(plain()).built_in(&[("head", 1), ("workers", 1)]);
    let adopted = in_trial(&with_our_label(&theirs, "x")).after("adopt_workload");
    let owners = &adopted.get("kueues")["metadata"]["ownerReferences"];
    assert_eq!(json!([owners[0]["kind"], owners[1]]), json!(["Namespace", null]));
}

#[test]
fn the_built_in_integration_can_delete_a_workload_that_we_left() {
    let left = in_trial(&Scene::cluster(plain()).running());
    assert_snapshot!(left.outcome("let_built_in_delete"), @"LeftToBuiltIn: nothing");
    assert_snapshot!(left.terminating("main").outcome("let_built_in_delete"), @"
    LeftToBuiltIn: remove-finalizer
    patch Workload/main
      - finalizers: rayquota.dev/pods-remain
    ");
}

#[test]
fn a_workload_that_the_built_in_integration_cannot_find_is_never_left_behind() {
    let ours = in_trial(&with_our_label(&Scene::cluster(plain()), "x")).running();
    let both = ours.label("x", keys::QUEUE, "queue");
    assert_eq!(both.due(), [""; 0]);
    let replaced = both.built_in(&[("head", 1), ("workers", 1)]);
    assert_snapshot!(replaced.outcome("discard_replaced_workload"), @"
    LeftToBuiltIn: delete-workload, on a fresh view
    delete Workload/main
    ");
    let unlabelled = ours.terminating("x").label("x", keys::OWN_QUEUE, ());
    assert_eq!(unlabelled.due(), ours.terminating("x").due());
    assert!(unlabelled.evict("main", "Preempted").outcome("stop").starts_with("Stopping"));
}

use serde_json::{Value, json};
use support::shapes::*;

use super::uninstall::WouldKill;
use super::*;
use crate::decide::lifecycle::Scene;
use crate::model::api::{Kind, Object, keys};

type Planner = fn(&Inventory) -> Handback;

const FOR_BUILT_IN: Planner = |inventory| hand_back(inventory, true);
const FOR_ANOTHER: Planner = |inventory| hand_back(inventory, false);

fn inventory(scene: &Scene) -> Inventory {
    let mut inventory = Inventory::default();
    for (kind, object) in scene.objects() {
        inventory.add(Object::decode(kind, &object.to_string()).unwrap(), object);
    }
    inventory
}

/// Plans and writes in rounds, as `detach` does, until nothing is left to write.
fn carried_out(scene: &Scene, plan: Planner) -> Scene {
    let mut scene = scene.clone();
    for _ in 0..4 {
        let writes = plan(&inventory(&scene)).writes;
        if writes.is_empty() {
            return scene;
        }
        scene = writes.iter().fold(scene, |scene, write| scene.written(write));
    }
    panic!("the writes never stop");
}

fn forecasts(scene: &Scene, plan: Planner) -> Vec<String> {
    plan(&inventory(scene)).forecasts.into_iter().map(|forecast| forecast.message).collect()
}

fn names(scene: &Scene, wanted: Kind) -> Vec<&str> {
    let of_kind = scene.objects().filter(|(kind, _)| *kind == wanted);
    of_kind.map(|(_, object)| support::stand_in::name(object)).collect()
}

/// `workers-1` runs on the Workload `burst`, and `workers-2` waits at its gate.
fn grown() -> Scene {
    let elastic = Scene::cluster(plain()).annotate("x", keys::ELASTIC, "true");
    let asking = elastic.running().scale("workers", 2).acknowledged();
    let granted = asking.gated_pod("workers-1", keys::QUOTA_GATE).asked("burst").admit("burst");
    granted.after("ungate_pods").scale("workers", 3).gated_pod("workers-2", keys::QUOTA_GATE)
}

fn worker_template(scene: &Scene) -> &Value {
    &scene.get("x")["spec"]["workerGroupSpecs"][0]["template"]["spec"]
}

fn parked_job() -> Scene {
    let job = Scene::job(plain()).queued();
    job.annotate("x", keys::PARKED_POLICY, r#"{"shutdownAfterJobFinishes":false}"#)
}

#[test]
fn no_mark_of_ours_stays_on_a_ray_object_or_a_workload() {
    let running =
        [Scene::cluster(fault_tolerant()), Scene::job(fault_tolerant()), Scene::service(plain())];
    for scene in running.map(|scene| scene.running()).into_iter().chain([grown(), parked_job()]) {
        for plan in [FOR_BUILT_IN, FOR_ANOTHER, uninstall] {
            let after = carried_out(&scene, plan);
            for (_, object) in after.objects().filter(|(kind, _)| *kind != Kind::Pod) {
                assert!(!object.to_string().contains(keys::OWN_PREFIX), "{object}");
            }
        }
    }
}

#[test]
fn what_was_never_ours_is_left_alone() {
    let stranger = Scene::cluster(plain()).label("x", keys::QUEUE, ()).suspend("x", false);
    for plan in [FOR_BUILT_IN, FOR_ANOTHER, uninstall] {
        let Handback { writes, forecasts } = plan(&inventory(&stranger));
        assert_eq!((writes.len(), forecasts.len()), (0, 0));
    }
}

#[test]
fn the_built_in_integration_gets_one_workload_and_its_own_gates() {
    let after = carried_out(&grown(), FOR_BUILT_IN);
    assert_eq!(names(&after, Kind::Workload), ["main"]);
    let core = &after.get("main")["metadata"];
    assert_eq!(core["finalizers"], json!([keys::IN_USE_FINALIZER]));
    assert_eq!(core["ownerReferences"].as_array().unwrap().len(), 1);
    assert_eq!(worker_template(&after)["schedulingGates"], json!([{"name": keys::ELASTIC}]));
    assert_eq!(worker_template(&after)["nodeSelector"], json!({"pool": "a"}));
    // A pod takes no new gate, so the one that waited is deleted.
    assert_eq!(names(&after, Kind::Pod), ["head", "workers-0", "workers-1"]);
    assert_eq!(after.get("workers-1")["metadata"]["labels"].get(keys::BURST_UID), None);
    assert!(forecasts(&grown(), FOR_BUILT_IN)[0].starts_with("its bursts are deleted"));
}

#[test]
fn with_no_built_in_integration_no_gate_stays() {
    for plan in [FOR_ANOTHER, uninstall] {
        let after = carried_out(&grown(), plan);
        assert_eq!(names(&after, Kind::Pod).len(), 4);
        for spec in [worker_template(&after), &after.get("workers-2")["spec"]] {
            assert_eq!(spec["schedulingGates"][0], Value::Null);
        }
    }
}

#[test]
fn a_parked_policy_comes_back_and_its_refusal_is_foreseen() {
    let spec = carried_out(&parked_job(), FOR_BUILT_IN).get("x")["spec"].clone();
    assert_eq!([&spec["shutdownAfterJobFinishes"], &spec["suspend"]], [false, false]);
    let said = forecasts(&parked_job(), FOR_BUILT_IN);
    assert!(said[0].starts_with("starts at once, without quota"), "{said:?}");
    assert!(said[1].contains("shutdownAfterJobFinishes is not true"), "{said:?}");
}

#[test]
fn a_restart_is_foreseen_only_where_the_workload_differs_from_the_built_in_one() {
    let restarts =
        |scene: Scene| forecasts(&scene, FOR_BUILT_IN).concat().contains("would restart");
    let counts = [("head", 1), ("workers", 1)];
    let adopted = Scene::cluster(plain()).suspend("x", false).built_in(&counts).admit("kueues");
    assert!(!restarts(adopted));
    assert!(restarts(Scene::cluster(fault_tolerant()).running()));
}

#[test]
fn an_uninstall_deletes_every_workload_and_no_pod() {
    let after = carried_out(&grown(), uninstall);
    assert_eq!(names(&after, Kind::Workload), [""; 0]);
    assert_eq!(forecasts(&grown(), uninstall), ["runs on, without quota"]);
    let waiting = Scene::cluster(plain()).queued();
    assert_eq!(forecasts(&waiting, uninstall), ["stays suspended until you resume it"]);
}

#[test]
fn an_uninstall_after_a_handover_changes_nothing() {
    let handed_over = carried_out(&grown(), FOR_BUILT_IN);
    assert_eq!(uninstall(&inventory(&handed_over)).writes, []);
}

#[test]
fn an_uninstall_stops_before_it_would_end_running_work() {
    let running = Scene::cluster(plain()).running();
    assert_eq!(check_uninstall(&inventory(&running)), Ok(()));
    let draining = running.finalizers("x", &[keys::DRAIN_FINALIZER]).terminating("x");
    let names = || vec!["ns/x".to_owned()];
    assert_eq!(check_uninstall(&inventory(&draining)), Err(WouldKill::Draining(names())));
    let dispatched = running.edit("x", json!({"spec": {"managedBy": keys::MULTIKUEUE}}));
    assert_eq!(check_uninstall(&inventory(&dispatched)), Err(WouldKill::Dispatched(names())));
}

#[test]
fn an_ended_job_that_the_built_in_would_refuse_leaves_its_queue() {
    let kept = json!({"spec": {"shutdownAfterJobFinishes": false}});
    let running = Scene::job(plain()).running().edit("x", kept);
    assert!(FOR_BUILT_IN(&inventory(&running)).forecasts[0].is_refusal);

    let ended = running.ended("SUCCEEDED");
    assert!(FOR_BUILT_IN(&inventory(&ended)).forecasts.iter().all(|forecast| !forecast.is_refusal));
    let strict = Inventory { manages_jobs_without_queue_name: true, ..inventory(&ended) };
    assert!(FOR_BUILT_IN(&strict).forecasts[0].is_refusal);
    let after = carried_out(&ended, FOR_BUILT_IN);
    for object in ["x", "child"] {
        assert_eq!(after.get(object)["metadata"]["labels"][keys::QUEUE], Value::Null);
    }
    assert_eq!(names(&after, Kind::Workload), [""; 0]);
}

#[test]
fn an_object_with_only_our_label_is_named_before_it_loses_its_quota() {
    let opted_in =
        |scene: Scene| scene.label("x", keys::QUEUE, ()).label("x", keys::OWN_QUEUE, "q");
    let running = opted_in(Scene::cluster(plain())).running();
    assert_eq!(stranded(&inventory(&running)), ["ns/RayCluster/x"]);
    assert_eq!(stranded(&inventory(&running.label("x", keys::QUEUE, "q"))), [""; 0]);
    let ended = opted_in(Scene::job(plain())).running().ended("SUCCEEDED");
    assert_eq!(stranded(&inventory(&ended)), ["ns/RayJob/x"]);
    assert_eq!(stranded(&inventory(&ended.without("main"))), [""; 0]);
    for plan in [FOR_BUILT_IN, FOR_ANOTHER, uninstall] {
        assert_eq!(forecasts(&running, plan), ["runs on, without quota"]);
        assert_eq!(names(&carried_out(&running, plan), Kind::Workload), [""; 0]);
    }
}

#[test]
fn what_the_built_in_integration_has_in_a_trial_is_not_touched() {
    let theirs = Scene::cluster(plain()).built_in(&[("head", 1), ("workers", 1)]).admit("kueues");
    let waits = theirs.finalizers("x", &[keys::DRAIN_FINALIZER]);
    for scene in [waits.terminating("x"), waits.label("x", keys::SUBMITTED, "true"), waits] {
        let inventory = Inventory { built_in_kinds: Kind::RAY.into(), ..inventory(&scene) };
        assert_eq!(check_uninstall(&inventory), Ok(()));
        for plan in [FOR_BUILT_IN, FOR_ANOTHER, uninstall].map(|plan| plan(&inventory)) {
            assert!(plan.writes.is_empty() && plan.forecasts.is_empty());
        }
    }
}

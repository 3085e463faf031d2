use super::*;
use crate::model::config::PodsReady;

#[test]
fn a_workload_is_ready_once_all_its_pods_are() {
    let running = Scene::cluster(plain()).running();
    assert_snapshot!(running.without("workers-0").outcome("report_readiness"), @"Running: nothing");
    assert_snapshot!(running.outcome("report_readiness"), @"
    Running: pods-ready
    patch Workload/main
      + status.conditions[PodsReady]: True (Started)
    ");
}

#[test]
fn after_the_start_only_the_head_has_to_stay_ready() {
    let ready = Scene::cluster(plain()).running().after("report_readiness");
    assert_snapshot!(ready.without("workers-0").outcome("report_readiness"), @"Running: nothing");

    let headless = ready.without("head");
    assert_snapshot!(headless.outcome("report_readiness"), @"
    Running: pods-ready
    patch Workload/main
      ~ status.conditions[PodsReady]: True (Started) -> False (WaitForRecovery)
    ");
    assert_snapshot!(headless.after("report_readiness").pod("head").outcome("report_readiness"), @"
    Running: pods-ready
    patch Workload/main
      ~ status.conditions[PodsReady]: False (WaitForRecovery) -> True (Recovered)
    ");
}

#[test]
fn a_setting_makes_every_pod_count() {
    let mut scene = Scene::cluster(plain()).running().after("report_readiness");
    scene.config.pods_ready_after_start = PodsReady::All;
    assert_snapshot!(scene.without("workers-0").outcome("report_readiness"), @"
    Running: pods-ready
    patch Workload/main
      ~ status.conditions[PodsReady]: True (Started) -> False (WaitForRecovery)
    ");
}

#[test]
fn a_reservation_follows_the_priority_class_label() {
    let low = json!({"apiVersion": KUEUE, "kind": "WorkloadPriorityClass", "metadata": {"name": "low"}, "value": 1});
    let classes = Scene::cluster(plain()).add(low).add(urgent_class());
    let running = classes.label("x", keys::PRIORITY_CLASS, "low").running();
    assert_snapshot!(running.outcome("follow_priority"), @"Running: nothing");
    assert_snapshot!(running.label("x", keys::PRIORITY_CLASS, "urgent").outcome("follow_priority"), @"
    Running: set-priority
    patch Workload/main
      ~ spec.priority: 1 -> 100
      ~ spec.priorityClassRef.name: low -> urgent
    ");
}

#[test]
fn the_bursts_of_a_prebuilt_workload_follow_its_priority_and_not_the_label() {
    let low = json!({"apiVersion": KUEUE, "kind": "WorkloadPriorityClass", "metadata": {"name": "low"}, "value": 1});
    let class =
        json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "urgent"});
    let urgent = json!({"spec": {"priorityClassRef": class, "priority": 100}});
    let scene = Scene::cluster(plain()).add(low).add(urgent_class());
    let scene =
        scene.label("x", keys::PRIORITY_CLASS, "low").prebuilt(&[("head", 1), ("workers", 1)]);
    let running = scene
        .edit("prebuilt", urgent.clone())
        .admit("prebuilt")
        .after("adopt_workload")
        .after("start");
    let burst = running.workload("more", &[("workers", 1)]).label("more", keys::BURST, "needed");
    let grown = burst.edit("more", urgent).admit("more");
    assert_snapshot!(grown.outcome("follow_priority"), @"Running: nothing");
    assert_snapshot!(grown.outcome("follow_core_priority"), @"Running: nothing");
}

#[test]
fn a_reservation_with_no_priority_class_cannot_be_given_one() {
    let running = Scene::cluster(plain()).add(urgent_class()).running();
    assert_snapshot!(running.label("x", keys::PRIORITY_CLASS, "urgent").outcome("follow_priority"), @"Running: nothing");
}

#[test]
fn a_burst_is_ready_once_it_has_quota_unless_every_pod_must_count() {
    let mut scene = growing(2).asked("burst");
    assert_snapshot!(scene.outcome("report_bursts_ready"), @"Running: nothing");
    assert_snapshot!(scene.reserve("burst").outcome("report_bursts_ready"), @"
    Running: pods-ready
    patch Workload/burst
      + status.conditions[PodsReady]: True (Started)
    ");
    scene.config.pods_ready_after_start = PodsReady::All;
    assert_eq!(scene.after("report_readiness").admit("burst").due(), ["ungate_pods"]);
}

#[test]
fn a_burst_that_runs_follows_its_core_down() {
    let grown = optional(growing(2)).asked("burst").admit("burst");
    assert_snapshot!(grown.outcome("follow_core_priority"), @"Running: nothing");
    assert_snapshot!(grown.edit("main", json!({"spec": {"priority": -2000}})).outcome("follow_core_priority"), @"
    Running: set-priority
    patch Workload/burst
      ~ spec.priority: -1000 -> -2000
    ");
}

#[test]
fn a_waiting_burst_gets_a_lower_priority_before_its_core_does() {
    let classes = Scene::cluster(plain()).add(urgent_class()).add(spare_class());
    let running = classes.label("x", keys::PRIORITY_CLASS, "urgent").running();
    let asking = running.gate_group("workers", keys::QUOTA_GATE).scale("workers", 2).asked("burst");
    let relabelled = asking.label("x", keys::PRIORITY_CLASS, "spare");
    assert_snapshot!(relabelled.outcome("follow_priority"), @"Running: nothing");
    let lowered = relabelled.after("grow");
    assert_eq!(lowered.get("burst")["spec"]["priority"], -1000);
    assert_eq!(lowered.after("follow_priority").get("main")["spec"]["priority"], -1000);

    let devalued = asking.edit("urgent", json!({"value": 5})).after("grow");
    assert_eq!(devalued.get("burst")["spec"]["priority"], 5);
}

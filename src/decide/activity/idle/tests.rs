use insta::assert_snapshot;
use serde_json::json;
use support::shapes::*;

use super::*;
use crate::decide::lifecycle::{Scene, describe};
use crate::model::claim::Facts;

const IDLE: Activity = Activity::Idle { last_used: None };
const HOUR: i64 = 3600;

fn running(timeout: &str) -> Scene {
    Scene::cluster(plain()).running().annotate("x", keys::IDLE_TIMEOUT, timeout)
}

fn in_queue_with(timeout: &str, scene: Scene) -> Scene {
    scene.add(annotated(keys::IDLE_TIMEOUT, timeout, kueue("LocalQueue", "queue", json!({}))))
}

fn step(scene: &Scene, activity: Activity) -> Option<Step> {
    scene.with_facts(|Facts { claim, context, .. }| on_activity(claim, activity, context))
}

fn outcome(scene: &Scene, activity: Activity) -> String {
    describe(scene, &step(scene, activity).into())
}

fn seen_idle(scene: Scene) -> Scene {
    scene.written(&step(&scene, IDLE).unwrap().writes[0])
}

fn warned() -> Scene {
    seen_idle(seen_idle(running("2h")).later(2 * HOUR - 900))
}

fn limit(scene: &Scene) -> Option<String> {
    scene.with_facts(|Facts { claim, context, .. }| {
        Some(Limit::for_claim(claim, context)?.to_string())
    })
}

#[test]
fn the_idle_time_is_written_only_when_it_changes() {
    assert_snapshot!(outcome(&running("2h"), Activity::Busy), @"nothing");
    assert_snapshot!(outcome(&running("2h"), IDLE), @"
    note-idle
    patch RayCluster/x
      + annotations.rayquota.dev/idle-since: 2030-01-01T00:00:00Z
    ");
    let idle = seen_idle(running("2h")).later(HOUR);
    assert_snapshot!(outcome(&idle, IDLE), @"nothing");
    assert_snapshot!(outcome(&idle, Activity::Busy), @"
    note-busy
    patch RayCluster/x
      - annotations.rayquota.dev/idle-since: 2030-01-01T00:00:00Z
    ");
}

#[test]
fn its_user_is_warned_and_then_it_is_paused() {
    let idle = seen_idle(running("2h"));
    assert_snapshot!(outcome(&idle.later(2 * HOUR - 901), IDLE), @"nothing");
    assert_snapshot!(outcome(&idle.later(2 * HOUR - 900), IDLE), @"
    warn-idle
    patch RayCluster/x
      + annotations.rayquota.dev/idle-warned: 2030-01-01T01:45:00Z
    warning Idle: Ray has been idle since 2030-01-01T00:00:00Z, and its idle timeout is 2h. Unless a driver connects or a job is submitted, it is paused at 2030-01-01T02:00:00Z
    ");
    assert_snapshot!(outcome(&warned().later(899), IDLE), @"nothing");
    let due = warned().later(900);
    let outcome = outcome(&due, IDLE);
    let lines =
        outcome.lines().filter(|line| !line.contains("started") && !line.contains("template"));
    assert_snapshot!(Vec::from_iter(lines).join("\n"), @r#"
    pause-idle
    patch RayCluster/x
      - annotations.rayquota.dev/idle-since: 2030-01-01T00:00:00Z
      - annotations.rayquota.dev/idle-warned: 2030-01-01T01:45:00Z
      + annotations.rayquota.dev/paused: true
      ~ spec.suspend: false -> true
    warning IdlePaused: Paused, because Ray has been idle since 2030-01-01T00:00:00Z, and its idle timeout is 2h. To resume it: kubectl patch raycluster x -n ns --type merge -p '{"spec":{"suspend":false}}'
    "#);
    assert_eq!(seen_idle(due).without_pods().after("release").after("release").due(), ["release"]);
}

#[test]
fn work_between_two_looks_starts_the_time_anew() {
    let due = warned().later(900);
    let used = |seconds_ago: i64| Activity::Idle { last_used: Some(due.later(-seconds_ago).now) };
    assert_snapshot!(outcome(&due, used(30)), @"
    note-idle
    patch RayCluster/x
      ~ annotations.rayquota.dev/idle-since: 2030-01-01T00:00:00Z -> 2030-01-01T02:00:00Z
      - annotations.rayquota.dev/idle-warned: 2030-01-01T01:45:00Z
    ");
    assert_eq!(step(&due, used(2 * HOUR)).unwrap().action, Action::PauseIdle);
}

#[test]
fn no_change_of_the_limit_skips_the_warning() {
    let action = |scene: &Scene| step(scene, IDLE).map(|step| step.action);
    let lowered = in_queue_with("20m", seen_idle(running("2h")).later(HOUR));
    assert_eq!(action(&lowered), Some(Action::WarnIdle));
    let notified = seen_idle(lowered);
    assert_eq!([299, 300].map(|n| action(&notified.later(n))), [None, Some(Action::PauseIdle)]);

    let raised = warned().annotate("x", keys::IDLE_TIMEOUT, "3h");
    assert_eq!([900, 2 * HOUR].map(|n| action(&raised.later(n))), [None, Some(Action::WarnIdle)]);
    let lifted = warned().annotate("x", keys::IDLE_TIMEOUT, ());
    assert_eq!(action(&lifted.later(HOUR)), Some(Action::NoteBusy));
}

#[test]
fn a_cluster_can_only_shorten_the_limit_of_the_queue_that_admitted_it() {
    let (own, queues) = ("its idle timeout is 1h", "its LocalQueue's idle timeout is 2h");
    let moved = Scene::cluster(plain()).running().label("x", QUEUE, "other");
    for (scene, expected) in [
        (in_queue_with("2h", running("1h")), own),
        (in_queue_with("soon", running("1h")), own),
        (in_queue_with("2h", running("1d")), queues),
        (in_queue_with("2h", running("never")), queues),
        (in_queue_with("2h", moved), queues),
    ] {
        assert_eq!(limit(&scene).as_deref(), Some(expected));
    }
}

#[test]
fn only_running_clusters_that_are_ours_and_their_users_own_have_a_limit() {
    let unqueued = Scene::cluster(plain()).suspend("x", false).label("x", QUEUE, ());
    for scene in [
        Scene::job(plain()).running(),
        Scene::service(plain()).running(),
        Scene::cluster(plain()).queued(),
        running("1h").terminating("x"),
        running("1h").annotate("x", keys::DELETION_REQUESTED, "2030-01-01T00:00:00Z"),
        unqueued,
    ] {
        assert_eq!(
            limit(&in_queue_with("1h", scene.annotate("x", keys::IDLE_TIMEOUT, "1h"))),
            None
        );
    }
}

#[test]
fn the_dashboard_is_asked_ten_times_in_a_period_and_when_a_step_is_due() {
    let wait = |scene: Scene| {
        let next = scene.with_facts(|Facts { claim, context, .. }| {
            next_look(claim, Limit::for_claim(claim, context), context)
        });
        next.duration_since(scene.now).as_secs()
    };
    let scenes = [running("1s"), running("5m"), running("7d"), warned().later(893)];
    assert_eq!(scenes.map(wait), [2, 30, 60, 7]);
}

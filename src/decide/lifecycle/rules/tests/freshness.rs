//! Which of the rules' steps wait for a read from the API server.

use super::*;
use crate::decide::lifecycle::{Backoff, Freshness, decide_from_cache, decide_on_fresh_view};
use crate::model::cache::{Expectations, Trust};
use crate::model::claim::{ClaimId, Context};

/// For each of a claim's states in turn, whether it takes a fresh view.
fn reads<const N: usize>(scenes: [Scene; N]) -> [bool; N] {
    let (id, mut expectations) = (ClaimId::new("ns", "x"), Expectations::default());
    scenes.map(|scene| {
        let (cache, backoff) = (scene.cache(), &mut Backoff::default());
        let context = Context { config: &scene.config, catalog: &cache.catalog, now: scene.now };
        let found =
            decide_from_cache(&cache, &cache.claim(&id), &mut expectations, backoff, &context);
        let is_read = matches!(found, Freshness::NeedsFreshView);
        if is_read {
            decide_on_fresh_view(&cache, &id, &mut expectations, backoff, &context);
        }
        is_read
    })
}

fn settled(scene: Scene) -> Scene {
    scene.running().after("report_readiness")
}

#[test]
fn one_read_serves_for_all_the_workers_that_leave_after_a_change_of_replicas() {
    let running = settled(Scene::cluster(with_workers(5)));
    let unseen = running.scale("workers", 3);
    let seen = unseen.acknowledged();
    let (one_left, two_left) =
        (seen.without("workers-4"), seen.without("workers-4").without("workers-3"));
    let again = two_left.scale("workers", 2).acknowledged().without("workers-2");
    assert_eq!(
        reads([running, unseen, seen, one_left, two_left, again]),
        [false, false, true, false, false, true]
    );
}

#[test]
fn a_gated_group_is_not_read_again_when_its_replicas_change() {
    let gated = settled(Scene::cluster(with_workers(5))).gate_group("workers", keys::QUOTA_GATE);
    let first = gated.scale("workers", 4).acknowledged().without("workers-4");
    let second = first.scale("workers", 3).acknowledged().without("workers-3");
    assert_eq!(reads([first, second]), [true, false]);
}

#[test]
fn the_other_pods_and_the_last_worker_always_take_a_read() {
    let paused = settled(Scene::cluster(with_workers(2))).paused();
    let paused = paused.condition("x", "RayClusterSuspending", true, "");
    let one = paused.without("workers-1");
    let (headless, empty) = (one.without("head"), paused.without_pods());
    assert_eq!(reads([paused, one, headless, empty]), [true, false, true, true]);
}

#[test]
fn a_pod_that_leaves_during_a_read_is_not_waited_for() {
    let (id, running) = (ClaimId::new("ns", "x"), Scene::cluster(plain()).running());
    let (with, without) = (running.cache(), running.without("head").cache());
    let trust = |before: &crate::model::cache::Cache| {
        let mut expectations = Expectations::default();
        expectations.reads(&before.claim(&id));
        expectations.refresh(&without, &id, with.objects().cloned().collect(), running.now);
        expectations.trust(&without, running.now)
    };
    assert_eq!([trust(&with), trust(&without)], [Trust::Cache, Trust::Wait]);
}

//! What each rule does, by example. Each file here tests the rules for one topic.
//!
//! A test builds a [`Scene`], and compares a rule's outcome with a snapshot: the phase, then each step
//! with what it would change. After a change that is meant, `cargo insta review` updates the snapshots.

mod adoption;
mod freshness;
mod gates;
mod growth;
mod history;
mod housekeeping;
mod job;
mod multikueue;
mod notice;
mod outcome;
mod queueing;
mod releasing;
mod running;
mod scene;
mod service;
mod shrinking;
mod starting;
mod stopping;
mod trial;
mod waiting;

use insta::assert_snapshot;
use serde_json::json;
use support::shapes::*;
use support::stand_in::merged;

use super::RULES;
use crate::model::api::keys;
pub use outcome::describe;
pub use scene::Scene;

/// Begins the line that `Scene::outcome` prints for a rule that has a step or an obstacle.
const FIRED: &str = "This rule fired: ";

/// It started with one worker and now asks for these many, whose pods wait at the gate.
fn growing(replicas: u32) -> Scene {
    let scene = Scene::cluster(plain()).running().scale("workers", replicas).acknowledged();
    let gate = |scene: Scene, n| scene.gated_pod(&format!("workers-{n}"), keys::QUOTA_GATE);
    (1..replicas).fold(scene.gate_group("workers", keys::QUOTA_GATE), gate)
}

fn optional(scene: Scene) -> Scene {
    scene.add(spare_class()).annotate("x", keys::BURST_CLASS, "spare")
}

/// Runs the other tests of this module again, and reads which rules they report as fired.
#[test]
fn every_rule_has_a_test() {
    let module = module_path!().trim_start_matches("rayquota::");
    let others = std::process::Command::new(std::env::current_exe().unwrap())
        .args([module, "--skip=every_rule_has_a_test", "--show-output"])
        .output()
        .unwrap();
    let printed = String::from_utf8(others.stdout).unwrap();
    let fired: Vec<&str> = printed.lines().filter_map(|line| line.strip_prefix(FIRED)).collect();
    let untested: Vec<&str> =
        RULES.iter().map(|rule| rule.name).filter(|name| !fired.contains(name)).collect();
    assert!(untested.is_empty(), "no test in {module} sees these rules fire: {untested:?}");
}

#[test]
fn what_runs_undisturbed_needs_no_step() {
    for scene in [Scene::cluster(plain()), Scene::job(plain()), Scene::service(plain())] {
        assert_eq!(scene.running().after("report_readiness").due(), [""; 0]);
    }
}

//! One eviction with notice, again and again, with the controller killed after each of its writes in turn.

use jiff::SignedDuration;
use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::kubelet::notice_of;
use support::stand_in::{is_terminating, label, merged};

use super::controller::Controller;
use super::promises::{self, uid};
use super::server::Actor;
use super::{NAMESPACE, Simulation, act, users};
use crate::model::api::{Kind, Workload};

struct Eviction {
    object: Value,
    is_of_burst: bool,
    /// Its job fails as soon as a pod hears of the notice.
    is_fragile: bool,
}

impl Simulation {
    /// One round of everybody but rayquota.
    fn let_others_act(&mut self, eviction: &Eviction) {
        let server = &mut self.server;
        server.now += SignedDuration::from_millis(250);
        let has_notice = server.all(Kind::Pod).any(|pod| notice_of(pod).is_some());
        users::end_jobs(server, if has_notice && eviction.is_fragile { "FAILED" } else { "" });
        self.kueue.admit(server);
        act(server, &self.controller.cache, || true);
    }
}

/// Returns whether the controller made as many writes as it was to be killed after.
fn evict_and_kill_after(eviction: &Eviction, writes: u32) -> bool {
    let mut simulation = Simulation::new(0);
    let object = merged(&eviction.object, &json!({"metadata": {"namespace": NAMESPACE}}));
    simulation.server.create(annotated(NOTICE, "2m", object), Actor::User).unwrap();
    simulation.settle();
    let is_victim = |pod: &&Value| {
        let key = if eviction.is_of_burst { "rayquota.dev/burst-uid" } else { "ray.io/node-type" };
        !label(pod, key).is_empty()
    };
    let victims = simulation.server.all(Kind::Pod).filter(is_victim);
    let victims = victims.map(|pod| uid(pod).to_owned()).collect();
    let may_go: fn(&Workload) -> bool =
        if eviction.is_of_burst { Workload::is_burst } else { |_| true };
    users::evict(&mut simulation.server, &mut simulation.random, may_go);

    let mut written = 0;
    for _ in 0..30 {
        let before = simulation.server.version;
        simulation.controller.receive(&simulation.server, None);
        simulation.controller.work(&mut simulation.server, None);
        if simulation.server.version != before {
            written += 1;
            if written == writes {
                simulation.server.is_webhook_up = false;
                for _ in 0..10 {
                    simulation.server.now += SignedDuration::from_secs(2);
                    simulation.let_others_act(eviction);
                }
                simulation.controller = Controller::start(&mut simulation.server);
            }
        }
        simulation.let_others_act(eviction);
    }
    users::end_jobs(&mut simulation.server, "");
    simulation.settle();

    let server = &simulation.server;
    let case = format!("{}, killed after {writes} writes", eviction.object);
    assert!(server.auditor.noticed.is_superset(&victims) && !victims.is_empty(), "{case}");
    assert!(!server.all(Kind::Pod).any(is_terminating), "{case}");
    for job in server.all(Kind::RayJob) {
        assert_eq!(job["status"]["jobDeploymentStatus"], "Running", "{case}");
        assert_eq!(job["status"]["failed"], Value::Null, "{case}");
    }
    promises::assert_tight(server);
    promises::assert_all_run(server);
    written >= writes
}

#[test]
fn every_pod_gets_its_notice_and_the_work_runs_again_wherever_the_controller_is_killed() {
    let whole = |object, is_fragile| Eviction { object, is_of_burst: false, is_fragile };
    let burst = |cluster| Eviction {
        object: annotated("rayquota.dev/burst-priority-class", "spare", ray("RayCluster", cluster)),
        is_of_burst: true,
        is_fragile: false,
    };
    for eviction in [
        whole(ray("RayCluster", with_workers(2)), false),
        whole(ray("RayService", with_workers(2)), false),
        whole(job(with_workers(2), json!({"backoffLimit": 1})), true),
        whole(job(plain(), json!({"submissionMode": "SidecarMode"})), true),
        whole(ray("RayJob", fault_tolerant()), false),
        burst(plain()),
        burst(spec(json!({"enableInTreeAutoscaling": true}))),
    ] {
        let kills = (1..).take_while(|writes| evict_and_kill_after(&eviction, *writes)).count();
        assert!(kills >= 4, "{}", eviction.object);
    }
}

use std::time::Duration;

use insta::assert_snapshot;
use serde_json::json;
use support::shapes::*;
use tokio::time::Instant;

use super::Metrics;
use crate::decide::lifecycle::Scene;
use crate::model::api::keys;
use crate::model::catalog::Catalog;
use crate::model::claim::usage::usage;
use crate::model::claim::{ClaimId, Facts};

/// A replica that has just begun to lead. Times are seconds from then.
struct Leader {
    metrics: Metrics,
    began: Instant,
}

impl Leader {
    fn since(scene: &Scene) -> Self {
        let metrics = Metrics::new().unwrap();
        metrics.meter.lock().start(scene.now);
        Self { metrics, began: Instant::now() }
    }

    fn at(&self, seconds: u64) -> Instant {
        self.began + Duration::from_secs(seconds)
    }

    fn sees(&self, scene: &Scene, seconds: u64) {
        scene.with_facts(|Facts { claim, context, .. }| {
            self.metrics.meter.lock().observe(claim, context, self.at(seconds))
        });
    }

    /// The samples that have `part` in them, less the labels that all share.
    fn scrape(&self, seconds: u64, part: &str) -> String {
        self.metrics.meter.lock().count_until(self.at(seconds));
        let page = self.metrics.render(None).unwrap();
        let is_shown = |line: &&str| {
            let is_blank = line.contains("unscheduled") && line.ends_with(" 0");
            !line.starts_with('#') && !is_blank && line.contains(part)
        };
        let samples = page.lines().filter(is_shown);
        let shared = ["rayquota_", "resource_", "_seconds_total", "namespace=\"ns\",", "\""];
        shared.iter().fold(Vec::from_iter(samples).join("\n"), |text, cut| text.replace(cut, ""))
    }

    fn totals(&self) -> Option<String> {
        self.metrics.meter.lock().totals(&ClaimId::new("ns", "x"))
    }
}

fn gone(scene: &Scene) -> Scene {
    scene.without_pods().without("main").without("x")
}

/// A cluster with a second worker in a burst, on the flavor `spot`.
fn grown() -> Scene {
    let scaled = Scene::cluster(plain()).running().scale("workers", 2).acknowledged();
    let gated = scaled.gate_group("workers", keys::QUOTA_GATE);
    let granted = gated.gated_pod("workers-1", keys::QUOTA_GATE).asked("burst").admit("burst");
    let on_spot = granted.change("burst", |burst| {
        burst["status"]["admission"]["podSetAssignments"][0]["flavors"]["cpu"] = "spot".into();
    });
    on_spot.pod("workers-1").label("workers-1", keys::BURST_UID, "burst")
}

#[test]
fn what_lives_between_two_scrapes_is_counted() {
    let running = Scene::cluster(with_workers(2)).running();
    let leader = Leader::since(&running);
    leader.sees(&running.without_pods(), 10);
    leader.sees(&running, 12);
    leader.sees(&gone(&running), 20);
    assert_snapshot!(leader.scrape(1000, "\"cpu"), @"
    reserved{cluster_queue=team,flavor=default,resource=cpu,role=head} 10
    reserved{cluster_queue=team,flavor=default,resource=cpu,role=worker} 20
    used{cluster_queue=team,flavor=default,resource=cpu,role=head} 8
    used{cluster_queue=team,flavor=default,resource=cpu,role=worker} 16
    ");
}

#[test]
fn a_worker_counts_under_the_flavor_of_its_burst() {
    let leader = Leader::since(&grown());
    leader.sees(&grown(), 0);
    leader.sees(&grown().without("workers-0"), 7);
    assert_snapshot!(leader.scrape(10, "cpu\",role=\"worker"), @"
    reserved{cluster_queue=team,flavor=default,resource=cpu,role=worker} 10
    reserved{cluster_queue=team,flavor=spot,resource=cpu,role=worker} 10
    used{cluster_queue=team,flavor=default,resource=cpu,role=worker} 7
    used{cluster_queue=team,flavor=spot,resource=cpu,role=worker} 10
    ");
}

#[test]
fn quota_whose_pod_has_no_node_is_unscheduled_and_still_used() {
    let pending =
        json!({"spec": {"nodeName": null}, "status": {"phase": "Pending", "conditions": null}});
    let waiting = grown().edit("workers-1", pending);
    let leader = Leader::since(&waiting);
    leader.sees(&waiting, 0);
    leader.sees(&grown(), 4);
    assert_snapshot!(leader.scrape(10, "spot"), @"
    reserved{cluster_queue=team,flavor=spot,resource=cpu,role=worker} 10
    unscheduled{cluster_queue=team,flavor=spot,resource=cpu,role=worker} 4
    used{cluster_queue=team,flavor=spot,resource=cpu,role=worker} 10
    ");
    let gauge = |scene: &Scene| {
        let lines = scene.with_facts(|facts| usage(facts.claim, facts.context));
        lines.iter().map(|line| line.unscheduled.get("cpu").to_f64()).sum::<f64>()
    };
    // A pod with no quota wastes none.
    let unpaid = waiting.without("burst").without("main");
    assert_eq!([&waiting, &grown(), &unpaid].map(gauge), [1.0, 0.0, 0.0]);
}

#[test]
fn pods_without_quota_are_used_and_not_reserved() {
    let running = Scene::cluster(plain()).running();
    let leader = Leader::since(&running);
    leader.sees(&running.deactivate("main", "Deactivated"), 0);
    leader.sees(&running.without("main"), 3);
    assert_snapshot!(leader.scrape(10, "cpu\",role=\"head"), @"
    reserved{cluster_queue=,flavor=,resource=cpu,role=head} 0
    reserved{cluster_queue=team,flavor=default,resource=cpu,role=head} 0
    used{cluster_queue=,flavor=,resource=cpu,role=head} 7
    used{cluster_queue=team,flavor=default,resource=cpu,role=head} 3
    ");
}

#[test]
fn what_kueue_charges_and_no_pod_can_request_is_not_wasted() {
    let counted = Scene::cluster(with_workers(2)).running().change("main", |main| {
        main["status"]["admission"]["podSetAssignments"][1]["resourceUsage"]["pods"] = json!("2");
    });
    let leader = Leader::since(&counted);
    leader.sees(&counted.without("workers-1"), 0);
    assert_snapshot!(leader.scrape(10, "\"pods"), @"
    reserved{cluster_queue=team,flavor=,resource=pods,role=worker} 20
    used{cluster_queue=team,flavor=,resource=pods,role=worker} 10
    ");
    // The gauge and `status` read these lines, and the counter is their sum over time.
    let lines = counted.without("workers-1").with_facts(|facts| usage(facts.claim, facts.context));
    assert_eq!(lines[1].used.get("pods").to_f64(), 1.0);
}

#[test]
fn a_replica_counts_nothing_after_its_term() {
    let running = Scene::cluster(plain()).running();
    let leader = Leader::since(&running);
    leader.sees(&running, 0);
    leader.metrics.meter.lock().stop(leader.at(5));
    let at_the_end = leader.scrape(5, "head");
    leader.sees(&running, 6);
    assert!(at_the_end.contains("resource=cpu,role=head} 5\n"), "{at_the_end}");
    assert_eq!(
        (leader.scrape(60, "head"), leader.scrape(60, "since")),
        (at_the_end, String::new())
    );
}

#[test]
fn each_eviction_is_counted_once_as_a_shrink_or_a_stop() {
    let shrunk = grown().evict("burst", "Preempted");
    let stopped = grown().evict("burst", "Preempted").evict("main", "PodsReadyTimeout");
    let leader = Leader::since(&grown());
    for scene in [&shrunk, &shrunk, &grown(), &stopped, &stopped, &grown(), &stopped] {
        leader.sees(scene, 0);
    }
    assert_snapshot!(leader.scrape(0, "evictions"), @"
    evictions_total{cluster_queue=team,effect=shrink,reason=Preempted} 1
    evictions_total{cluster_queue=team,effect=stop,reason=PodsReadyTimeout} 2
    evictions_total{cluster_queue=team,effect=stop,reason=Preempted} 0
    ");

    let next = Leader::since(&stopped.later(1));
    next.sees(&stopped, 0);
    assert_eq!(next.scrape(0, "PodsReadyTimeout"), "");
}

#[test]
fn a_jobs_totals_cover_all_its_runs_and_say_if_they_may_not() {
    let running = Scene::job(plain()).running();
    let ended = running.ended("SUCCEEDED").without_pods();
    let [first, later] = [&running, &running.later(60)].map(|start| {
        let leader = Leader::since(start);
        leader.sees(&running, 0);
        leader.sees(&running.without_pods().without("main"), 3600);
        leader.sees(&running, 9000);
        assert_eq!(leader.totals(), None);
        leader.sees(&ended, 9000 + 3600);
        leader.sees(&ended, 9000 + 5400);
        let totals = leader.totals();
        leader.sees(&ended.condition("main", "Finished", true, "Succeeded"), 20_000);
        assert_eq!(leader.totals(), None);
        totals.unwrap()
    });
    assert_snapshot!(first, @"Resource-hours: reserved cpu 6.25, memory 2.99Gi; used cpu 6.00, memory 3.00Gi");
    assert_snapshot!(later, @"Resource-hours since 2030-01-01T00:01:00Z, when rayquota's leader started: reserved cpu 6.25, memory 2.99Gi; used cpu 6.00, memory 3.00Gi");
}

#[test]
fn the_series_of_a_deleted_namespace_go_after_an_hour() {
    let running = Scene::cluster(plain()).running();
    let leader = Leader::since(&running);
    leader.sees(&running, 0);
    leader.sees(&gone(&running), 1);
    let has_series = |catalog: &Catalog, seconds| {
        leader.metrics.meter.lock().forget_deleted_namespaces(catalog, leader.at(seconds));
        !leader.scrape(seconds, "head").is_empty()
    };
    assert!(running.with_facts(|facts| has_series(facts.context.catalog, 10_000)));
    assert_eq!([13_600, 13_601].map(|n| has_series(&Catalog::default(), n)), [true, false]);
}

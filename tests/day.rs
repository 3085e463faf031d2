//! The day's arrivals and its stand-in job, on which the benchmark's result rests.

use support::day::training::{Node, Training};
use support::day::{MINUTES, NODES, arrivals};

/// A head and so many workers, of which the last `terminating` have had SIGTERM.
fn nodes(workers: usize, terminating: usize) -> Vec<Node> {
    let node = |index| Node {
        name: format!("pod-{index}"),
        is_head: index == 0,
        is_terminating: index + terminating > workers,
    };
    (0..=workers).map(node).collect()
}

/// In steps of a quarter of a minute.
fn run(job: &mut Training, minutes: f64, nodes: &[Node]) {
    for _ in 0..(minutes * 4.0) as u32 {
        job.advance(0.25, nodes);
    }
}

/// A job that has loaded, and computed for 20 minutes on four workers.
fn computing(fewest_workers: u32, checkpoint_every: f64) -> Training {
    let mut job = Training::new(1000.0, fewest_workers, checkpoint_every);
    run(&mut job, 23.25, &nodes(4, 0));
    assert_eq!((job.progress(), job.overhead), (80.0, 12.0));
    job
}

#[test]
fn a_seed_fixes_a_day_with_more_work_than_fits() {
    assert_eq!(arrivals::draw(1), arrivals::draw(1));
    assert_ne!(arrivals::draw(1), arrivals::draw(2));
    for seed in 0..100 {
        let day = arrivals::draw(seed);
        let work: f64 = day.iter().map(|job| job.work).sum();
        let load = work / (f64::from(NODES) * MINUTES);
        assert!((1.1..1.3).contains(&load), "seed {seed}: {load}");
        assert!(day.is_sorted_by_key(|job| job.minute));
        assert!(day.iter().all(|job| job.minute < MINUTES));
    }
}

#[test]
fn a_job_waits_for_its_fewest_workers() {
    let mut job = Training::new(1000.0, 4, 30.0);
    run(&mut job, 60.0, &nodes(3, 0));
    assert_eq!((job.progress(), job.overhead), (0.0, 0.0));
}

#[test]
fn thirty_seconds_are_too_short_to_save() {
    let mut job = computing(4, 30.0);
    run(&mut job, 0.5, &nodes(4, 1));
    assert!(job.uses("pod-4"));
    run(&mut job, 0.25, &nodes(3, 0));
    assert_eq!((job.progress(), job.lost), (0.0, 81.0));
}

#[test]
fn only_what_came_after_the_last_checkpoint_is_lost() {
    let mut job = computing(4, 30.0);
    run(&mut job, 16.0, &nodes(4, 0));
    run(&mut job, 0.25, &[]);
    assert_eq!((job.progress(), job.lost), (120.0, 20.0));
}

#[test]
fn with_time_to_save_nothing_is_lost_and_the_pod_may_end_early() {
    let mut job = computing(4, 240.0);
    run(&mut job, 1.25, &nodes(4, 1));
    assert!(!job.uses("pod-4"));
    run(&mut job, 10.0, &nodes(3, 0));
    assert_eq!((job.progress(), job.lost), (81.0, 0.0));
}

#[test]
fn an_elastic_job_pays_for_each_change_of_size() {
    let mut job = computing(2, 240.0);
    // It saves, loads, and computes for 10 minutes on two workers.
    run(&mut job, 1.25, &nodes(4, 2));
    run(&mut job, 13.0, &nodes(2, 0));
    assert_eq!((job.progress(), job.overhead), (101.0, 22.0));
    // It saves on two, loads on four, and computes for a minute.
    run(&mut job, 5.25, &nodes(4, 0));
    assert_eq!((job.progress(), job.overhead, job.lost), (105.5, 36.0, 0.0));
}

#[test]
fn a_job_that_is_done_lets_its_pods_go_and_loses_nothing() {
    let mut job = computing(4, 240.0);
    run(&mut job, 240.0, &nodes(4, 0));
    assert!(job.is_done() && !job.uses("pod-0"));
    run(&mut job, 1.0, &[]);
    assert_eq!((job.progress(), job.lost), (1000.0, 0.0));
}

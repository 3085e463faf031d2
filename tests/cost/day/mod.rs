//! Replays one day of three teams on real Kueue and KubeRay, in compressed time.
//!
//! All cases run side by side, so that a slow moment of the machine is slow for each of them.

mod case;
mod cohort;
mod nodes;

use std::time::{Duration, Instant};

use futures::StreamExt;
use support::day::MINUTES;
use support::day::arrivals::{self, Arrival};
use support::stand_in::text;
use support::{mirror, shapes};

use crate::stage::Stage;
use case::{Case, Setup};
use cohort::{Cohort, Outcome};

/// Each pair shares a control plane, so that every Kueue and KubeRay has as many jobs.
const SETUPS: [[Setup; 2]; 3] = [
    [Setup::BuiltIn, Setup::BuiltInWithLongGrace],
    [Setup::Plain, Setup::Notice { elastic: 0.0 }],
    [Setup::Notice { elastic: 0.5 }, Setup::Notice { elastic: 1.0 }],
];
const CHECKPOINT_MINUTES: [f64; 2] = [30.0, 240.0];
const TICK: Duration = Duration::from_millis(20);

/// The day passes in `length`.
pub async fn measure(seed: u64, length: Duration) -> Vec<Outcome> {
    let arrivals = arrivals::draw(seed);
    let mut sites = Vec::new();
    for setups in SETUPS {
        sites.push(prepare(setups, &arrivals).await);
    }
    let days = sites.iter_mut().map(|(stage, cohorts)| replay(stage, cohorts, length));
    futures::future::join_all(days).await;

    let cohorts = sites.into_iter().flat_map(|(_, cohorts)| cohorts);
    let mut outcomes: Vec<Outcome> = cohorts.map(Cohort::outcome).collect();
    outcomes.sort_by_key(|outcome| outcome.case.checkpoint_minutes as u32);
    println!("Day {seed}, with {} jobs, in {} s", arrivals.len(), length.as_secs());
    for table in outcomes.chunk_by(|a, b| a.case.checkpoint_minutes == b.case.checkpoint_minutes) {
        print(table);
    }
    outcomes
}

async fn prepare(setups: [Setup; 2], arrivals: &[Arrival]) -> (Stage, Vec<Cohort>) {
    let stage = Stage::with_operator(setups[0].subject()).await;
    let mut objects = vec![shapes::spare_class()];
    let mut cohorts = Vec::new();
    for setup in setups {
        for checkpoint_minutes in CHECKPOINT_MINUTES {
            let name = format!("cohort{}", cohorts.len());
            objects.extend(case::queues(&name));
            cohorts.push(Cohort::new(name, Case { setup, checkpoint_minutes }, arrivals));
        }
    }
    stage.plane.api.install(&objects).await;
    (stage, cohorts)
}

async fn replay(stage: &Stage, cohorts: &mut [Cohort], length: Duration) {
    let api = &stage.plane.api;
    let began = Instant::now();
    let clock = || (MINUTES * began.elapsed().div_duration_f64(length)).min(MINUTES);
    let mut pods = std::pin::pin!(mirror::changes(api, "Pod"));
    let mut ticks = tokio::time::interval(TICK);
    let mut played = 0.0;
    while played < MINUTES {
        tokio::select! {
            Some((pod, is_deleted)) = pods.next() => {
                let namespace = text(&pod["metadata"]["namespace"]);
                let home = cohorts.iter_mut().find(|cohort| namespace.starts_with(&cohort.name));
                home.unwrap().nodes.observe(&pod, is_deleted, clock());
            }
            _ = ticks.tick() => {
                let minute = clock();
                for cohort in cohorts.iter_mut() {
                    cohort.advance(api, minute, minute - played);
                }
                played = minute;
            }
        }
    }
}

/// The first outcome is the built-in integration's.
fn print(outcomes: &[Outcome]) {
    let built_in = &outcomes[0];
    println!("With a checkpoint every {} minutes, in GPU hours", built_in.case.checkpoint_minutes);
    println!(
        "  {:<28} useful  times   lost  saving+loading  unused  empty   jobs done  reclaims: median, longest  overbooked",
        ""
    );
    for outcome in outcomes {
        let waits = &outcome.reclaim_wait_minutes;
        println!(
            "  {:<28} {:>6.0} {:>6.2} {:>6.0} {:>15.0} {:>7.0} {:>6.0} {:>11} {:>9}: {:>6.1}, {:>3.0} min {:>7.0} min",
            outcome.case.setup.title(),
            outcome.useful_gpu_hours,
            outcome.useful_gpu_hours / built_in.useful_gpu_hours,
            outcome.lost_gpu_hours,
            outcome.saving_and_loading_gpu_hours,
            outcome.unused_gpu_hours,
            outcome.empty_gpu_hours,
            outcome.jobs_done,
            waits.len(),
            waits.get(waits.len() / 2).unwrap_or(&0.0),
            waits.last().unwrap_or(&0.0),
            outcome.overbooked_minutes,
        );
    }
}

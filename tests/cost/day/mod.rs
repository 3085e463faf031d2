//! Replays one day of three teams on real Kueue and KubeRay, in compressed time.
//!
//! All cases run side by side, so that a slow moment of the machine is slow for each of them.

mod calls;
mod case;
mod cohort;
mod nodes;

use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures::StreamExt;
use support::day::MINUTES;
use support::day::arrivals::{self, Arrival};
use support::stand_in::text;
use support::{mirror, shapes};

use crate::stage::Stage;
use calls::Calls;
use case::{Case, Setup};
use cohort::{Cohort, Outcome};

/// So many setups share a control plane, so that every Kueue and KubeRay has as many jobs.
const SETUPS_PER_CONTROL_PLANE: usize = 2;
/// Each case's day begins so much later than the last one's. Otherwise each job would reach every
/// control plane in the same instant, and the machine would be slowest just when it matters.
const STAGGER: Duration = Duration::from_secs(4);
const TICK: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Options {
    /// Which day to replay
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// How many real minutes that day takes
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=1440))]
    pub minutes: u32,
    /// How many of the day's minutes lie between a job's checkpoints. Each value is a further case
    #[arg(long, default_value = "30,240", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    checkpoints: Vec<u32>,
    /// What to run that day on. The others are compared with the first
    #[arg(long, value_delimiter = ',', default_values_t = Setup::value_variants().to_vec(), value_enum)]
    setups: Vec<Setup>,
}

pub async fn measure(options: &Options) -> Vec<Outcome> {
    let arrivals = arrivals::draw(options.seed);
    let length = Duration::from_mins(options.minutes.into());
    let mut sites = Vec::new();
    let by_subject = options.setups.chunk_by(|one, other| one.subject() == other.subject());
    for setups in by_subject.flat_map(|setups| setups.chunks(SETUPS_PER_CONTROL_PLANE)) {
        sites.push(prepare(setups, &options.checkpoints, &arrivals).await);
    }
    let mut midnight = Instant::now();
    let mut days = Vec::new();
    for (stage, cohorts) in &mut sites {
        let mut clocks = Vec::new();
        for _ in cohorts.iter() {
            midnight += STAGGER;
            clocks.push(Clock { midnight, length });
        }
        days.push(replay(stage, cohorts, clocks));
    }
    futures::future::join_all(days).await;

    let cohorts = sites.into_iter().flat_map(|(_, cohorts)| cohorts);
    let mut outcomes: Vec<Outcome> = cohorts.map(Cohort::outcome).collect();
    outcomes.sort_by_key(|outcome| outcome.case.checkpoint_minutes);
    println!("Day {}, with {} jobs, in {} minutes", options.seed, arrivals.len(), options.minutes);
    for table in outcomes.chunk_by(|a, b| a.case.checkpoint_minutes == b.case.checkpoint_minutes) {
        print(table);
    }
    outcomes
}

async fn prepare(
    setups: &[Setup],
    checkpoints: &[u32],
    arrivals: &[Arrival],
) -> (Stage, Vec<Cohort>) {
    let stage = Stage::with_operator(setups[0].subject()).await;
    let mut objects = vec![shapes::spare_class()];
    let mut cohorts = Vec::new();
    for &setup in setups {
        for &checkpoint_minutes in checkpoints {
            let name = format!("cohort{:02}", cohorts.len());
            objects.extend(case::queues(&name));
            cohorts.push(Cohort::new(name, Case { setup, checkpoint_minutes }, arrivals));
        }
    }
    stage.plane.api.install(&objects).await;
    (stage, cohorts)
}

struct Clock {
    midnight: Instant,
    length: Duration,
}

impl Clock {
    /// The minute of the day, which is 0 until the day begins.
    fn minute(&self) -> f64 {
        (MINUTES * self.midnight.elapsed().div_duration_f64(self.length)).min(MINUTES)
    }
}

async fn replay(stage: &Stage, cohorts: &mut [Cohort], clocks: Vec<Clock>) {
    let api = &stage.plane.api;
    let both =
        futures::stream::select(mirror::changes(api, "Pod"), mirror::changes(api, "Workload"));
    let mut changes = std::pin::pin!(both);
    let mut calls = Calls::new(api);
    let mut ticks = tokio::time::interval(TICK);
    while cohorts.iter().any(|cohort| cohort.minute < MINUTES) {
        tokio::select! {
            Some((object, is_deleted)) = changes.next() => {
                let namespace = text(&object["metadata"]["namespace"]);
                let is_home = |cohort: &&mut Cohort| namespace.starts_with(&cohort.name);
                cohorts.iter_mut().find(is_home).unwrap().observe(&object, is_deleted);
            }
            _ = ticks.tick() => {
                for (cohort, clock) in cohorts.iter_mut().zip(&clocks) {
                    cohort.advance(&mut calls, clock.minute());
                }
                calls.check();
            }
        }
    }
}

fn print(outcomes: &[Outcome]) {
    let first = &outcomes[0];
    println!("With a checkpoint every {} minutes, in GPU hours", first.case.checkpoint_minutes);
    println!(
        "| Case | Useful | Times | Lost | Saving and loading | Unused | Empty | Not wanted | Jobs done | Start | Reclaims | Median | Longest | Overbooked | Without quota |"
    );
    for outcome in outcomes {
        let waits = &outcome.reclaim_wait_minutes;
        println!(
            "| {:<27} | {:.0} | {:.2} | {:3.0} | {:3.0} | {:3.0} | {:4.0} | {:3.0} | {} | {:.1} min | {:2} | {:.1} min | {:.0} min | {:.0} min | {:.0} min |",
            outcome.case.setup.title(),
            outcome.useful_gpu_hours,
            outcome.useful_gpu_hours / first.useful_gpu_hours,
            outcome.lost_gpu_hours,
            outcome.saving_and_loading_gpu_hours,
            outcome.unused_gpu_hours,
            outcome.empty_gpu_hours,
            outcome.unwanted_gpu_hours,
            outcome.jobs_done,
            median(&outcome.start_minutes),
            waits.len(),
            median(waits),
            waits.last().unwrap_or(&f64::NAN),
            outcome.overbooked_minutes,
            outcome.uncovered_minutes,
        );
    }
}

fn median(sorted: &[f64]) -> f64 {
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}

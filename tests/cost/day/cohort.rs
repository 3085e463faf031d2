//! One case's day: its jobs arrive, run on its nodes and end, and the time is added up.

use std::collections::VecDeque;

use serde::Serialize;
use serde_json::Value;
use support::api::{Api, path_of};
use support::day::arrivals::Arrival;
use support::day::training::Training;
use support::day::{GPUS_PER_NODE, MINUTES, NODES, NODES_PER_TEAM};

use super::case::Case;
use super::nodes::Nodes;

struct Job {
    arrival: Arrival,
    name: String,
    path: String,
    training: Training,
    /// It arrived within its team's quota, found the nodes taken, and has not had all its workers yet.
    is_reclaiming: bool,
    is_deleted: bool,
}

pub struct Cohort {
    pub name: String,
    pub nodes: Nodes,
    case: Case,
    to_come: VecDeque<Arrival>,
    jobs: Vec<Job>,
    reclaim_waits: Vec<f64>,
    overbooked: f64,
    empty: f64,
}

/// The five kinds of GPU hours add up to what the cohort has in a day.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub case: Case,
    pub useful_gpu_hours: f64,
    pub lost_gpu_hours: f64,
    pub saving_and_loading_gpu_hours: f64,
    /// Of workers that run, but that their job cannot use yet.
    pub unused_gpu_hours: f64,
    /// Of nodes that have no pod.
    pub empty_gpu_hours: f64,
    pub jobs_done: usize,
    /// From the shortest to the longest.
    pub reclaim_wait_minutes: Vec<f64>,
    pub overbooked_minutes: f64,
}

impl Cohort {
    pub fn new(name: String, case: Case, arrivals: &[Arrival]) -> Self {
        Self {
            name,
            nodes: Nodes::default(),
            case,
            to_come: arrivals.iter().cloned().collect(),
            jobs: Vec::new(),
            reclaim_waits: Vec::new(),
            overbooked: 0.0,
            empty: 0.0,
        }
    }

    /// Plays the `minutes` that have passed, up to this minute of the day.
    pub fn advance(&mut self, api: &Api, minute: f64, minutes: f64) {
        if self.nodes.live_workers() > NODES {
            self.overbooked += minutes;
        }
        self.empty += minutes * f64::from(NODES - self.nodes.taken());
        for job in self.jobs.iter_mut().filter(|job| !job.is_deleted) {
            let nodes = self.nodes.running(&job.name);
            job.training.advance(minutes, &nodes);
            let is_whole = nodes.len() > job.arrival.workers as usize;
            if job.is_reclaiming && (is_whole || job.training.is_done() || minute >= MINUTES) {
                job.is_reclaiming = false;
                self.reclaim_waits.push(minute - job.arrival.minute);
            }
            if job.training.is_done() {
                job.is_deleted = true;
                let (api, path) = (api.clone(), job.path.clone());
                tokio::spawn(async move { api.call("DELETE", &path, &Value::Null).await.unwrap() });
            }
        }
        let is_used =
            |pod: &str| self.jobs.iter().any(|job| !job.is_deleted && job.training.uses(pod));
        self.nodes.end_pods(api, minute, is_used);
        self.nodes.start_pods(api);
        while let Some(arrival) = self.to_come.pop_front_if(|next| next.minute <= minute) {
            self.submit(api, arrival);
        }
    }

    fn submit(&mut self, api: &Api, arrival: Arrival) {
        let Case { setup, checkpoint_minutes } = self.case;
        let name = format!("job{}", self.jobs.len());
        let cluster = setup.cluster(&arrival, &self.name, &name);
        let of_team = |job: &&Job| job.arrival.team == arrival.team && !job.is_deleted;
        let asked: u32 = self.jobs.iter().filter(of_team).map(|job| job.arrival.workers).sum();
        let is_within_quota = asked + arrival.workers <= NODES_PER_TEAM;
        let fits = self.nodes.live_workers() + arrival.workers <= NODES;
        self.jobs.push(Job {
            name,
            path: path_of(&cluster),
            training: Training::new(
                arrival.work,
                setup.fewest_workers(&arrival),
                checkpoint_minutes,
            ),
            is_reclaiming: is_within_quota && !fits,
            is_deleted: false,
            arrival,
        });
        let api = api.clone();
        tokio::spawn(async move { api.create(&cluster).await.unwrap() });
    }

    pub fn outcome(mut self) -> Outcome {
        let gpu_hours = |node_minutes: f64| node_minutes * f64::from(GPUS_PER_NODE) / 60.0;
        let sum = |part: fn(&Training) -> f64| -> f64 {
            self.jobs.iter().map(|job| part(&job.training)).sum()
        };
        let useful = sum(Training::progress);
        let lost = sum(|training| training.lost);
        let overhead = sum(|training| training.overhead);
        let unused = f64::from(NODES) * MINUTES - useful - lost - overhead - self.empty;
        self.reclaim_waits.sort_by(f64::total_cmp);
        Outcome {
            case: self.case,
            useful_gpu_hours: gpu_hours(useful),
            lost_gpu_hours: gpu_hours(lost),
            saving_and_loading_gpu_hours: gpu_hours(overhead),
            unused_gpu_hours: gpu_hours(unused),
            empty_gpu_hours: gpu_hours(self.empty),
            jobs_done: self.jobs.iter().filter(|job| job.is_deleted).count(),
            reclaim_wait_minutes: self.reclaim_waits,
            overbooked_minutes: self.overbooked,
        }
    }
}

//! One case's day: its jobs arrive, run on its nodes and end, and the time is added up.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;
use serde_json::Value;
use support::api::{collection, path_of};
use support::audit;
use support::day::arrivals::Arrival;
use support::day::training::Training;
use support::day::{GPUS_PER_NODE, MINUTES, NODES, NODES_PER_TEAM};
use support::shapes::GPU;
use support::stand_in::name;

use super::calls::Calls;
use super::case::{Case, namespace};
use super::nodes::Nodes;

struct Job {
    arrival: Arrival,
    name: String,
    path: String,
    training: Training,
    wait: Option<Wait>,
    is_deleted: bool,
}

/// The waits that are measured, both of jobs that arrive within their team's quota.
enum Wait {
    /// There were free nodes, so the wait until it can run is only the controllers' work.
    Start,
    /// Another team had borrowed the nodes. The wait lasts until it has all its workers.
    Reclaim,
}

pub struct Cohort {
    pub name: String,
    /// How far the day has been played.
    pub minute: f64,
    case: Case,
    nodes: Nodes,
    /// By Workload, the nodes that it holds quota for.
    reserved: BTreeMap<String, i64>,
    to_come: VecDeque<Arrival>,
    jobs: Vec<Job>,
    start_waits: Vec<f64>,
    reclaim_waits: Vec<f64>,
    overbooked: f64,
    uncovered: f64,
    empty: f64,
    unwanted: f64,
}

/// The six kinds of GPU hours add up to what the cohort has in a day.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub case: Case,
    pub useful_gpu_hours: f64,
    pub lost_gpu_hours: f64,
    pub saving_and_loading_gpu_hours: f64,
    /// Of workers that run, but that their job cannot use yet.
    pub unused_gpu_hours: f64,
    /// Of nodes that have no pod, although a job waits for workers.
    pub empty_gpu_hours: f64,
    /// Of nodes that no job wants.
    pub unwanted_gpu_hours: f64,
    pub jobs_done: usize,
    /// These two go from the shortest wait to the longest.
    pub start_minutes: Vec<f64>,
    pub reclaim_wait_minutes: Vec<f64>,
    /// While there were more workers than the cohort has quota for.
    pub overbooked_minutes: f64,
    /// While there were more workers than its Workloads held quota for.
    pub uncovered_minutes: f64,
}

impl Cohort {
    pub fn new(name: String, case: Case, arrivals: &[Arrival]) -> Self {
        Self {
            name,
            nodes: Nodes::default(),
            reserved: BTreeMap::new(),
            minute: 0.0,
            case,
            to_come: arrivals.iter().cloned().collect(),
            jobs: Vec::new(),
            start_waits: Vec::new(),
            reclaim_waits: Vec::new(),
            overbooked: 0.0,
            uncovered: 0.0,
            empty: 0.0,
            unwanted: 0.0,
        }
    }

    /// Takes in a change to one of its pods or Workloads.
    pub fn observe(&mut self, object: &Value, is_deleted: bool) {
        if object["kind"] == "Pod" {
            self.nodes.observe(object, is_deleted, self.minute);
        } else if is_deleted {
            self.reserved.remove(name(object));
        } else {
            let gpus = audit::charge(object).get(GPU) / 1000;
            self.reserved.insert(name(object).to_owned(), gpus / i64::from(GPUS_PER_NODE));
        }
    }

    /// Plays the day up to this minute.
    pub fn advance(&mut self, calls: &mut Calls, minute: f64) {
        let minutes = minute - std::mem::replace(&mut self.minute, minute);
        if minutes <= 0.0 {
            return;
        }
        if self.nodes.live_workers() > NODES {
            self.overbooked += minutes;
        }
        if i64::from(self.nodes.live_workers()) > self.reserved.values().sum() {
            self.uncovered += minutes;
        }
        let free = NODES - self.nodes.taken();
        let unwanted = NODES.saturating_sub(self.workers_wanted(|_| true)).min(free);
        self.unwanted += minutes * f64::from(unwanted);
        self.empty += minutes * f64::from(free - unwanted);
        for job in self.jobs.iter_mut().filter(|job| !job.is_deleted) {
            let nodes = self.nodes.running(&job.name);
            job.training.advance(minutes, &nodes);
            let (workers, waits) = match job.wait {
                Some(Wait::Start) => {
                    (self.case.setup.fewest_workers(&job.arrival), &mut self.start_waits)
                }
                _ => (job.arrival.workers, &mut self.reclaim_waits),
            };
            let is_over = nodes.len() > workers as usize || job.training.is_done();
            if (is_over || minute >= MINUTES) && job.wait.take().is_some() {
                waits.push(minute - job.arrival.minute);
            }
            if job.training.is_done() {
                job.is_deleted = true;
                calls.send(("DELETE", job.path.clone(), Value::Null));
            }
        }
        let is_used =
            |pod: &str| self.jobs.iter().any(|job| !job.is_deleted && job.training.uses(pod));
        self.nodes.end_pods(calls, minute, is_used);
        self.nodes.start_pods(calls);
        while let Some(arrival) = self.to_come.pop_front_if(|next| next.minute <= minute) {
            self.submit(calls, arrival);
        }
    }

    fn workers_wanted(&self, is_counted: impl Fn(&str) -> bool) -> u32 {
        let jobs = self.jobs.iter().filter(|job| !job.is_deleted && is_counted(job.arrival.team));
        jobs.map(|job| job.arrival.workers).sum()
    }

    fn submit(&mut self, calls: &mut Calls, arrival: Arrival) {
        let Case { setup, checkpoint_minutes } = self.case;
        let name = format!("job{}", self.jobs.len());
        let cluster = setup.cluster(&arrival, &self.name, &name);
        let clusters = collection("RayCluster", &namespace(&self.name, arrival.team));
        let asked = self.workers_wanted(|team| team == arrival.team);
        let wait = if asked + arrival.workers > NODES_PER_TEAM {
            None
        } else if self.nodes.live_workers() + arrival.workers <= NODES {
            Some(Wait::Start)
        } else {
            Some(Wait::Reclaim)
        };
        let fewest_workers = setup.fewest_workers(&arrival);
        self.jobs.push(Job {
            name,
            path: path_of(&cluster),
            training: Training::new(arrival.work, fewest_workers, checkpoint_minutes.into()),
            wait,
            is_deleted: false,
            arrival,
        });
        calls.send(("POST", clusters, cluster));
    }

    pub fn outcome(mut self) -> Outcome {
        let gpu_hours = |node_minutes: f64| node_minutes * f64::from(GPUS_PER_NODE) / 60.0;
        let sum = |part: fn(&Training) -> f64| -> f64 {
            self.jobs.iter().map(|job| part(&job.training)).sum()
        };
        let useful = sum(Training::progress);
        let lost = sum(|training| training.lost);
        let overhead = sum(|training| training.overhead);
        let unused =
            f64::from(NODES) * MINUTES - useful - lost - overhead - self.empty - self.unwanted;
        self.start_waits.sort_by(f64::total_cmp);
        self.reclaim_waits.sort_by(f64::total_cmp);
        Outcome {
            case: self.case,
            useful_gpu_hours: gpu_hours(useful),
            lost_gpu_hours: gpu_hours(lost),
            saving_and_loading_gpu_hours: gpu_hours(overhead),
            unused_gpu_hours: gpu_hours(unused),
            empty_gpu_hours: gpu_hours(self.empty),
            unwanted_gpu_hours: gpu_hours(self.unwanted),
            jobs_done: self.jobs.iter().filter(|job| job.is_deleted).count(),
            start_minutes: self.start_waits,
            reclaim_wait_minutes: self.reclaim_waits,
            overbooked_minutes: self.overbooked,
            uncovered_minutes: self.uncovered,
        }
    }
}

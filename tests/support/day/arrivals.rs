//! Who submits which job, and when.

use std::ops::Range;

use super::NODES_PER_TEAM;

pub struct Team {
    pub name: &'static str,
    /// When the team submits jobs.
    hours: Range<f64>,
    /// How much work it submits in those hours, as a multiple of its quota.
    load: f64,
    workers: &'static [u32],
    /// How long a job computes with all its workers.
    job_hours: Range<f64>,
    /// How many of its jobs are there when the day begins.
    backlog: usize,
}

/// The first team borrows whatever is free, and the other two take their quota back.
pub const TEAMS: [Team; 3] = [
    Team {
        name: "research",
        hours: 0.0..24.0,
        load: 2.4,
        workers: &[4, 8],
        job_hours: 3.0..8.0,
        backlog: 4,
    },
    Team {
        name: "product",
        hours: 8.0..18.0,
        load: 1.0,
        workers: &[1, 2, 4],
        job_hours: 0.5..2.0,
        backlog: 0,
    },
    Team {
        name: "pipelines",
        hours: 0.0..24.0,
        load: 0.6,
        workers: &[2, 4],
        job_hours: 1.0..3.0,
        backlog: 0,
    },
];

#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    pub minute: f64,
    pub team: &'static str,
    pub workers: u32,
    pub work: f64,
    /// The job is elastic on a site where at least this share of the jobs is.
    pub elastic_from: f64,
}

/// In the order of their arrival.
pub fn draw(seed: u64) -> Vec<Arrival> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut arrivals = Vec::new();
    for team in &TEAMS {
        let mut left = team.load * f64::from(NODES_PER_TEAM) * (team.hours.end - team.hours.start);
        let mut count = 0;
        while left > 0.0 {
            let workers = team.workers[random.usize(..team.workers.len())];
            let node_hours = f64::from(workers) * within(&team.job_hours, &mut random);
            let hour = if count < team.backlog { 0.0 } else { within(&team.hours, &mut random) };
            arrivals.push(Arrival {
                minute: hour * 60.0,
                team: team.name,
                workers,
                work: node_hours * 60.0,
                elastic_from: random.f64(),
            });
            left -= node_hours;
            count += 1;
        }
    }
    arrivals.sort_by(|one, other| one.minute.total_cmp(&other.minute));
    arrivals
}

fn within(range: &Range<f64>, random: &mut fastrand::Rng) -> f64 {
    range.start + random.f64() * (range.end - range.start)
}

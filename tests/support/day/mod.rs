//! A synthetic day of three teams, and the jobs that they submit. docs/benchmarks.md states the same
//! assumptions in prose. Times are minutes of that day, and work is in minutes of one worker.

pub mod arrivals;
pub mod training;

pub const MINUTES: f64 = 24.0 * 60.0;
/// Each worker takes a whole node.
pub const GPUS_PER_NODE: u32 = 8;
pub const NODES_PER_TEAM: u32 = 8;
pub const NODES: u32 = NODES_PER_TEAM * arrivals::TEAMS.len() as u32;

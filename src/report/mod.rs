//! What the commands say, worked out with the functions that the controller decides by.

mod board;
pub mod causes;
pub mod change;
pub mod compatibility;
pub mod entry;
pub mod fit;
pub mod history;
pub mod job_result;
pub mod naming;
mod notices;
pub mod preemption;
mod questions;
pub mod queues;
mod row;
pub mod sight;
pub mod state;
pub mod status;
pub mod survey;
#[cfg(test)]
mod tests;
pub mod trial;
pub mod unscheduled;
pub mod wait;

use jiff::Timestamp;

/// Words a number of seconds as `45s`, `12m`, `5h20m` or `3d`.
pub fn duration(seconds: i64) -> String {
    let minutes = seconds / 60;
    let hours = seconds / 3600;
    match seconds {
        ..120 => format!("{}s", seconds.max(0)),
        _ if hours < 2 => format!("{minutes}m"),
        _ if hours < 10 && minutes % 60 > 0 => format!("{hours}h{}m", minutes % 60),
        _ if hours < 48 => format!("{hours}h"),
        _ => format!("{}d", hours / 24),
    }
}

pub fn ago(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", duration(now.duration_since(time).as_secs()))
}

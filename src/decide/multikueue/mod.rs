//! Ray objects on a MultiKueue manager, which Kueue runs in a worker cluster.

pub mod edits;
pub mod rules;

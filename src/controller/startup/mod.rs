//! Starting a replica: what it finds out about the cluster, and how its parts are wired together.

pub mod deployed;
pub mod neighbours;
pub mod preflight;
pub mod replica;
mod signals;
mod work_thread;

//! The states that `status` shows.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, strum::Display)]
pub enum EntryState {
    #[default]
    Unmanaged,
    Idle,
    Paused,
    Waiting,
    Starting,
    /// The Workload is not Ray's, so we do not know its pods.
    Admitted,
    Running,
    Draining,
    Stopping,
    Finished,
    Deleted,
}

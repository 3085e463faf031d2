//! What we store on a draining cluster.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::api::Ray;

/// The value of the `rayquota.dev/awaited` annotation: the last word from the dashboard.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Awaited {
    /// Ray jobs are still running. `first` has the IDs of only a few.
    Jobs { count: usize, first: Vec<String> },
    /// The dashboard answers, but does not let us in.
    Locked { error: String },
    /// The head is ready and the dashboard has never answered, so we may be asking in the wrong place.
    Unreached { error: String },
    /// The dashboard does not answer.
    Silent {
        since: Timestamp,
        error: String,
        /// Whether the dashboard has ever answered.
        #[serde(default, rename = "wasReached")]
        was_reached: bool,
    },
}

impl Awaited {
    pub fn was_reached(&self) -> bool {
        !matches!(self, Self::Unreached { .. } | Self::Silent { was_reached: false, .. })
    }

    pub fn by(cluster: &Ray) -> Option<Self> {
        serde_json::from_str(cluster.marks().awaited?).ok()
    }
}

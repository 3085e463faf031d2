//! Pods against reservations, on plain JSON, by arithmetic that is not rayquota's.
//!
//! The simulation and the end-to-end suite share these checks of Covered and Tight.

mod amounts;
mod covered;
mod objects;
mod peaks;
mod tight;

use serde_json::Value;

pub use amounts::{Amounts, millicores};
pub use covered::covered;
pub use objects::{
    CLAIM, charge, charge_in_flavor, claim_of, groups, has_ended, held, holds_quota, is_cleanup,
    is_live, only_flavor, places_in_flavor, usage,
};
pub use peaks::Peaks;
pub use tight::{Terms, tight};

/// The millicores that a pod takes of a node now.
pub fn used(pod: &Value) -> i64 {
    usage(pod).get("cpu")
}

/// The millicores that a Workload holds.
pub fn reserved(workload: &Value) -> i64 {
    charge(workload).get("cpu")
}

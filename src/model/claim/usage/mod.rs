//! A claim's [account](super::Account) in resources: what is reserved, beside what its pods use.

mod holdings;
pub mod hours;
mod lines;

pub use holdings::cluster_queue;
pub use holdings::{Amount, Holding, holdings};
pub use lines::{Gap, Line, usage};

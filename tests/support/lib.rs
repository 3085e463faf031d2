//! What the unit tests, the end-to-end suite, the benchmark and the demo share.
//!
//! It does not depend on rayquota, so that it can disagree with it.

pub mod api;
pub mod audit;
pub mod control_plane;
pub mod day;
pub mod driver;
pub mod manual;
pub mod mirror;
pub mod processes;
pub mod proxy;
pub mod scrape;
pub mod serving;
pub mod shapes;
pub mod stand_in;
pub mod upstream;

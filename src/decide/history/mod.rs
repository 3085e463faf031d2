//! Keeping on a Ray object what last happened to it, since events expire within the hour.
//!
//! A pause or a stop is noted in the write that makes it. A loss that changes only pods, Workloads or a
//! child cluster takes one write of its own. That write is due for as long as the evicted Workload is
//! there and not yet counted, and comes before the Workload goes, so a kill loses nothing.

pub mod edits;
mod losses;
pub mod rules;
pub mod stops;

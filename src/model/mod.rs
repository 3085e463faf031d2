//! The objects that rayquota reads, and what they mean. Nothing here decides on a write.

pub mod api;
pub mod cache;
pub mod catalog;
pub mod claim;
pub mod config;
pub mod duration;
pub mod input;
pub mod podsets;
pub mod slices;
pub mod validation;

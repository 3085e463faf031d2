//! Every decision, as a pure function of the model and the time.
//!
//! [`lifecycle`] decides what the controller writes, and [`edits`] what the webhook makes of a user's
//! write. Each feature has a folder that holds its rules, its part of the webhook and its wording:
//! [`bursts`], [`multikueue`], [`activity`], [`history`], [`notice`], [`trial`] and [`migration`].

pub mod activity;
pub mod bursts;
pub mod edits;
pub mod embedded;
pub mod event;
pub mod history;
pub mod lifecycle;
pub mod migration;
pub mod multikueue;
pub mod notice;
pub mod outcome;
pub mod quota;
pub mod step;
pub mod trial;
pub mod why;
pub mod workloads;

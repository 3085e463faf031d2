//! Taking objects over from Kueue's built-in integration or an earlier release, and handing them back.

pub mod adoption;
pub mod handback;
pub mod rollout;

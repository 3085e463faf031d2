//! What the controller finds out about its cluster before it starts.

pub mod deployed;
pub mod neighbours;
pub mod preflight;

//! Tests that drive several layers at once, and need the library's private modules.

mod fuzz;
mod simulation;

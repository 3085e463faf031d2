//! Upgrading from each released version, and going back to it.

mod interface;
mod lasting;
mod policy;
mod recording;
pub mod released;
mod v0_1;
mod v0_2;

use crate::{Test, alone, in_every_run};

pub fn tests() -> Vec<Test> {
    let modules = [v0_1::tests, v0_2::tests, interface::tests];
    in_every_run(alone(modules.iter().flat_map(|tests| tests()).collect()))
}

pub fn tests_of_the_released_binaries() -> Vec<Test> {
    let modules =
        [v0_1::tests_of_the_binary, v0_2::tests_of_the_binary, interface::tests_of_the_binaries];
    alone(modules.iter().flat_map(|tests| tests()).collect())
}

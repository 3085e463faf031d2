//! Version 0.1.0, which grew clusters by Workload slices.

mod ends;
mod going_back;
mod rollout;
pub mod states;

use super::lasting::Lasting;
use super::recording::Restoring;
use super::released::Released;
use crate::case::Case;
use crate::{Test, tests};
use states::{Dashboard, USED, prepare_queue};

const RELEASE: Released = Released("0.1.0");
const FIXTURE: &str = "objects.jsonl";

pub fn tests() -> Vec<Test> {
    tests![what_it_stored_goes_on]
}

pub fn tests_of_the_binary() -> Vec<Test> {
    [rollout::tests, going_back::tests].iter().flat_map(|tests| tests()).collect()
}

async fn what_it_stored_goes_on(case: &Case) {
    prepare_queue(case).await;
    let dashboard = Dashboard::start().await;
    let restoring =
        Restoring::load(case, &RELEASE.file(FIXTURE), Some(dashboard.server.port)).await;
    let before = Lasting::read(case).await;
    restoring.finish().await;
    ends::assert_each_goes_on(case, &dashboard, &before, USED).await;
}

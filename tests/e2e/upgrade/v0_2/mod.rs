//! Version 0.2.0, which brought bursts, idle timeouts and MultiKueue.
//!
//! A file that has a fixture has two halves. One has the release store some objects, and the other takes
//! those to their end under today's version. They meet in a rollout, or through a fixture.

mod clusters;
mod dispatched;
mod going_back;
mod later_features;
mod topology;

use super::recording;
use super::released::{self, Released};
use crate::Test;
use crate::case::Case;
use crate::replicas::Replicas;
use crate::stack::binary_path;

const RELEASE: Released = Released("0.2.0");

pub fn tests() -> Vec<Test> {
    [clusters::tests, topology::tests, dispatched::tests].iter().flat_map(|tests| tests()).collect()
}

pub fn tests_of_the_binary() -> Vec<Test> {
    let mut all = clusters::tests_of_the_binary();
    all.extend(later_features::tests());
    all.extend(going_back::tests());
    if support::upstream::Upstream::is_given() {
        all.extend(topology::tests_of_the_binary());
        all.extend(dispatched::tests_of_the_binary());
        all.extend(going_back::tests_on_real_kuberay());
    }
    all
}

/// Replaces the release as a Deployment would. `meanwhile` runs under each mix of the two versions.
async fn roll_over(
    case: &Case,
    replicas: &mut Replicas<'_>,
    fixture: &str,
    meanwhile: impl AsyncFn(),
) {
    if released::is_recording() {
        recording::record(case, &RELEASE.file(fixture)).await;
    }
    case.stack.install_with_webhook_at(replicas.service.port).await;
    replicas.program = binary_path();
    replicas.revive(1).await;
    replicas.take_reviews(1).await;
    assert_eq!(replicas.leader().await, 0);
    meanwhile().await;

    replicas.terminate(0).await;
    assert_eq!(replicas.leader().await, 1);
    replicas.program = RELEASE.binary();
    replicas.revive(0).await;
    replicas.take_reviews(0).await;
    meanwhile().await;

    // The tests read the first replica's metrics.
    replicas.take_reviews(1).await;
    replicas.terminate(0).await;
    replicas.program = binary_path();
    replicas.revive(0).await;
    replicas.take_reviews(0).await;
    replicas.terminate(1).await;
    assert_eq!(replicas.leader().await, 0);
}

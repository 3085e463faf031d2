//! The loop behind `--admission=embedded`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::controller::state::ReplicaState;
use crate::decide::embedded;
use crate::model::api::{Kind, Reply};
use crate::model::cache::{Expectations, Trust};

const RETRY: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Runs a round whenever `changed` says so, once the cache shows the last round's writes.
pub async fn run(state: &Arc<ReplicaState>, changed: &Notify) {
    let mut expectations = Expectations::inherited();
    loop {
        let pause = round(state, &mut expectations).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "embedded admission will retry");
            RETRY
        });
        tokio::time::timeout(pause, changed.notified()).await.ok();
    }
}

/// Admits what fits, and returns how long to wait for a change before the next round.
async fn round(
    state: &Arc<ReplicaState>,
    expectations: &mut Expectations,
) -> anyhow::Result<Duration> {
    let trust = expectations.trust(&state.cache.read(), Timestamp::now());
    match trust {
        Trust::Cache if !expectations.is_inherited() => {}
        Trust::Wait => return Ok(RETRY),
        Trust::Cache | Trust::OnlyApiServer => {
            // If the cache lacked an admission, its quota would be given out twice.
            let workloads = state.work_api.list(Kind::Workload, "", "").await?;
            expectations.expect_fresh_view(workloads.iter(), &state.cache.read(), Timestamp::now());
            return Ok(Duration::ZERO);
        }
    }
    let now = Timestamp::now();
    let embedded::Round { writes, wake_at, .. } = embedded::round(&state.cache.read(), now);
    let mut failure = None;
    for write in &writes {
        let reply = state.write_as_leader(write).await;
        expectations.wrote(write, &reply, &state.cache.read(), now);
        if let Reply::Refused(why) | Reply::Unknown(why) = reply {
            failure = Some(anyhow::anyhow!("cannot write {}: {why}", write.target));
        }
    }
    if let Some(failure) = failure {
        return Err(failure);
    }
    if !writes.is_empty() {
        return Ok(RETRY);
    }
    match wake_at {
        Some(time) => Ok(now.duration_until(time).unsigned_abs().min(LONGEST_SLEEP)),
        None => Ok(LONGEST_SLEEP),
    }
}

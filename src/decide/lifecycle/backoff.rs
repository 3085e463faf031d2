//! Writes that fail are tried again later, and the steps behind them go ahead meanwhile.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::Decision;
use crate::decide::step::{Action, Effect, Step};
use crate::model::api::{Reply, Target, Write};

/// A notice gets this many tries, which take about 6 seconds, before its pods are removed without it.
const TRIES_FOR_A_NOTICE: u32 = 7;

/// For each write that failed: how often in a row, and when to try it again.
#[derive(Debug, Default)]
pub struct Backoff(BTreeMap<(Action, Target), (u32, Timestamp)>);

impl Backoff {
    /// From a tenth of a second after the first failure to 30 seconds.
    pub fn delay(failures: u32) -> SignedDuration {
        SignedDuration::from_millis((50 << failures.min(10)).min(30_000))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn wrote(&mut self, action: Action, write: &Write, reply: &Reply, now: Timestamp) {
        let key = (action, write.target.clone());
        let failures = self.0.remove(&key).map_or(1, |(failures, _)| failures.saturating_add(1));
        if matches!(reply, Reply::Refused(_) | Reply::Unknown(_)) {
            self.0.insert(key, (failures, now + Self::delay(failures)));
        }
    }

    /// Leaves in the decision only what may be written now.
    pub fn defer(&mut self, mut decision: Decision, now: Timestamp) -> Decision {
        let mut failing = BTreeMap::new();
        let mut is_blocked = false;
        let mut awaits_notice = false;
        decision.steps.retain_mut(|step| {
            if awaits_notice && has_others_delete_pods(step) {
                return false;
            }
            let gives_notice = matches!(
                step.action,
                Action::GiveNotice | Action::KeepCluster | Action::DeletePods
            );
            step.writes.retain(|write| {
                let key = (step.action, write.target.clone());
                let Some(&(failures, retry_at)) = self.0.get(&key) else { return true };
                failing.insert(key, (failures, retry_at));
                awaits_notice |= gives_notice && failures < TRIES_FOR_A_NOTICE;
                retry_at <= now
            });
            // Nothing may start on objects that are not ours yet.
            if step.writes.is_empty() && step.effect == Effect::TakesOver {
                is_blocked = true;
            }
            !step.writes.is_empty() && (step.effect.ends_something() || !is_blocked)
        });
        let retries = failing.values().map(|(_, retry_at)| *retry_at).filter(|time| *time > now);
        decision.wake_at = retries.chain(decision.wake_at).min();
        self.0 = failing;
        decision
    }
}

/// Whether KubeRay or the garbage collector goes on to delete pods, with their own grace period.
fn has_others_delete_pods(step: &Step) -> bool {
    matches!(step.effect, Effect::StopsCluster | Effect::LowersReplicas)
        || step.action == Action::LetClusterGo
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::{Kind, Meta};
    use crate::model::claim::Phase;

    #[test]
    fn a_notice_is_tried_several_times_before_the_cluster_stops_without_it() {
        let write = Write::delete(Kind::Pod, &Meta::default());
        let now = Timestamp::UNIX_EPOCH;
        let mut backoff = Backoff::default();
        for failures in 1..=TRIES_FOR_A_NOTICE {
            backoff.wrote(Action::GiveNotice, &write, &Reply::Unknown(String::new()), now);
            let actions = [Action::GiveNotice, Action::LetClusterGo, Action::Stop, Action::Reclaim];
            let steps = actions.map(|action| Step::new(action, write.clone())).into();
            let decision = Decision {
                phase: Phase::Stopping,
                steps,
                standing: Vec::new(),
                wake_at: None,
                bounds: None,
            };
            let due = backoff.defer(decision, now).steps.len();
            assert_eq!(due, if failures < TRIES_FOR_A_NOTICE { 1 } else { 3 });
        }
    }

    #[test]
    fn only_a_failing_adoption_holds_up_the_steps_behind_it() {
        let write = Write::delete(Kind::Workload, &Meta::default());
        let due = |failing: Action, seconds: i64| {
            let mut backoff = Backoff::default();
            backoff.wrote(failing, &write, &Reply::Refused(String::new()), Timestamp::UNIX_EPOCH);
            let steps = [failing, Action::Ungate, Action::Stop]
                .map(|action| Step::new(action, write.clone()))
                .into();
            let decision = Decision {
                phase: Phase::Running,
                steps,
                standing: Vec::new(),
                wake_at: None,
                bounds: None,
            };
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
            Vec::from_iter(backoff.defer(decision, now).steps.iter().map(|step| step.action))
        };
        assert_eq!(due(Action::CreateWorkload, 0), [Action::Ungate, Action::Stop]);
        assert_eq!(due(Action::Adopt, 0), [Action::Stop]);
        assert_eq!(due(Action::Adopt, 1), [Action::Adopt, Action::Ungate, Action::Stop]);
    }
}

//! A prebuilt Workload is the user's: we never create or delete it, or change its spec.

use super::queueing::cannot_queue;
use super::{Outcome, Situation, Step};
use crate::api::{Condition, ConditionType, Role, Workload};
use crate::podsets::growth;

impl<'a> Situation<'a> {
    /// The name of the prebuilt Workload, until a slice or a service's upgrade has outgrown it.
    pub(super) fn prebuilt(&self) -> Option<&'a str> {
        let is_spent = match self.claim.workloads.iter().find(|workload| self.is_prebuilt(workload))
        {
            Some(prebuilt) => prebuilt
                .condition(ConditionType::FINISHED)
                .is_some_and(|c| c.reason == "WorkloadSliceReplaced"),
            None => self.claim.service.is_some_and(|service| {
                !service.status.active_service_status.ray_cluster_name.is_empty()
            }),
        };
        self.claim.prebuilt_workload().filter(|_| !is_spent)
    }

    pub(super) fn is_prebuilt(&self, workload: &Workload) -> bool {
        self.claim.prebuilt_workload() == Some(&workload.meta.name)
    }

    pub(super) fn queue_prebuilt(&self, name: &str) -> Outcome {
        let prebuilt = self.claim.workloads.iter().find(|workload| self.is_prebuilt(workload));
        if let Some(step) = self.withdraw_all_but(prebuilt.copied()) {
            return Ok(Some(step));
        }
        let missing = || {
            cannot_queue(format!(
                "the prebuilt Workload {name:?} does not exist, or has another owner"
            ))
        };
        let prebuilt = prebuilt.ok_or_else(missing)?;
        if let Some(finished) = prebuilt.condition(ConditionType::FINISHED).filter(|c| c.is_true())
        {
            return Err(cannot_queue(format!(
                "the prebuilt Workload {name:?} is finished: {}",
                finished.message
            )));
        }
        Ok(self.finish_if_out_of_sync(prebuilt).or_else(|| self.make_admissible(prebuilt)))
    }

    pub(super) fn finish_if_out_of_sync(&self, prebuilt: &Workload) -> Option<Step> {
        let mut wanted = self.wanted_sets();
        wanted.retain(|set| set.role() != Role::RedisCleanup);
        let shortfall = growth(&prebuilt.held_sets(), &wanted).into_iter().next()?;
        let message = format!("It does not cover the Ray object: {shortfall}");
        Some(self.set_condition(
            "finish",
            prebuilt,
            Condition::new(ConditionType::FINISHED, true, "OutOfSync", message),
        ))
    }
}

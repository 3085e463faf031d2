//! A RayJob's `deletionStrategy`.

use serde::{Deserialize, Serialize};

use super::{DecodeError, Ray, decode};

/// KubeRay's policies, ordered from the one that deletes least to the one that deletes most.
#[expect(clippy::enum_variant_names)]
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum DeletionPolicy {
    DeleteNone,
    DeleteWorkers,
    DeleteCluster,
    DeleteSelf,
}

#[derive(Deserialize)]
pub struct DeletionRule {
    pub policy: DeletionPolicy,
    pub condition: DeletionCondition,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeletionCondition {
    pub job_status: String,
    job_deployment_status: String,
    pub ttl_seconds: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Strategy {
    on_success: Option<OnEnding>,
    on_failure: Option<OnEnding>,
    deletion_rules: Option<Vec<DeletionRule>>,
}

#[derive(Deserialize)]
struct OnEnding {
    policy: DeletionPolicy,
}

#[derive(Debug, thiserror::Error)]
pub enum StrategyError {
    #[error(transparent)]
    Unreadable(#[from] DecodeError),
    #[error("give either deletionRules, or onSuccess and onFailure")]
    Form,
    #[error("KubeRay refuses DeleteWorkers on a cluster that autoscales; choose DeleteCluster")]
    Autoscales,
    #[error("deletionRules[{0}] {1}")]
    Rule(usize, &'static str),
}

impl DeletionCondition {
    fn ending(&self) -> (&str, &str) {
        (&self.job_status, &self.job_deployment_status)
    }
}

impl Ray {
    /// Checks `deletionStrategy` as the CRD and KubeRay would. Neither sees the strategy while we
    /// keep it in an annotation.
    pub fn check_deletion_strategy(&self) -> Result<(), StrategyError> {
        if self.deletion_policies()?.contains(&DeletionPolicy::DeleteWorkers) && self.autoscales() {
            return Err(StrategyError::Autoscales);
        }
        Ok(())
    }

    pub fn deletes_itself(&self) -> bool {
        self.deletion_policies()
            .is_ok_and(|policies| policies.contains(&DeletionPolicy::DeleteSelf))
    }

    fn deletion_policies(&self) -> Result<Vec<DeletionPolicy>, StrategyError> {
        let Some(strategy) = self.job().and_then(|job| job.deletion_strategy.as_ref()) else {
            return Ok(Vec::new());
        };
        let Strategy { on_success, on_failure, deletion_rules } = decode(&strategy.to_string())?;
        match (on_success, on_failure, deletion_rules) {
            (Some(success), Some(failure), None) => Ok(vec![success.policy, failure.policy]),
            (None, None, Some(rules)) if !rules.is_empty() => {
                check_rules(&rules)?;
                Ok(rules.iter().map(|rule| rule.policy).collect())
            }
            _ => Err(StrategyError::Form),
        }
    }
}

fn check_rules(rules: &[DeletionRule]) -> Result<(), StrategyError> {
    for (index, DeletionRule { policy, condition }) in rules.iter().enumerate() {
        let fault = |what| Err(StrategyError::Rule(index, what));
        if !matches!(condition.ending(), ("SUCCEEDED" | "FAILED", "") | ("", "Failed")) {
            return fault(
                "needs either jobStatus SUCCEEDED or FAILED, or jobDeploymentStatus Failed",
            );
        }
        let alike =
            rules[..index].iter().filter(|other| other.condition.ending() == condition.ending());
        for other in alike {
            let by_time = condition.ttl_seconds.cmp(&other.condition.ttl_seconds);
            let both_delete = other.policy.min(*policy) != DeletionPolicy::DeleteNone;
            if other.policy == *policy {
                return fault("repeats an earlier rule; remove one");
            }
            if both_delete && by_time == other.policy.cmp(policy) {
                return fault(
                    "is out of order; ttlSeconds must not fall from DeleteWorkers to DeleteCluster to DeleteSelf",
                );
            }
        }
    }
    Ok(())
}

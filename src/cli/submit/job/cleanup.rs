//! What is deleted when the job ends.

use anyhow::bail;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};
use strum::VariantNames;

use crate::model::api::DeletionPolicy::{self, DeleteCluster, DeleteNone, DeleteSelf};
use crate::model::api::Ray;
use crate::model::duration;

#[derive(Args, Default, PartialEq)]
pub struct Cleanup {
    /// Delete the cluster
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    shutdown_after_job_finishes: Option<bool>,
    /// Wait this long before deleting
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(i32).range(0..))]
    ttl_seconds_after_finished: Option<i32>,
    /// What to delete, however the job ends
    #[arg(long, value_parser = policy(), ignore_case = true, value_name = "POLICY")]
    deletion_policy: Option<DeletionPolicy>,
    /// Delete the cluster at once, and the RayJob with its logs after this long, such as 7d or 12h
    #[arg(long, value_name = "TIME", value_parser = seconds, conflicts_with = "deletion_policy")]
    keep_for: Option<i32>,
}

fn policy() -> impl TypedValueParser<Value = DeletionPolicy> {
    PossibleValuesParser::new(DeletionPolicy::VARIANTS)
        .try_map(|name| name.parse::<DeletionPolicy>())
}

fn seconds(text: &str) -> Result<i32, &'static str> {
    let seconds = duration::parse(text).ok().and_then(|time| time.as_secs().try_into().ok());
    seconds.ok_or("write a positive time of less than 68 years, such as 7d, 12h or 30m")
}

impl Cleanup {
    /// Flags replace the file's whole policy, except that a lone TTL only changes its delay.
    pub fn apply(&self, job: &Ray, spec: &mut Value) -> anyhow::Result<()> {
        let only_ttl =
            Self { ttl_seconds_after_finished: self.ttl_seconds_after_finished, ..Self::default() };
        let policy = if *self == only_ttl {
            self.policy_from_file(job, spec)?
        } else {
            self.policy_from_flags()?
        };
        let deletes =
            policy["shutdownAfterJobFinishes"] == true || !policy["deletionStrategy"].is_null();
        if job.borrows_cluster() && deletes {
            bail!(
                "KubeRay deletes nothing for a job with clusterSelector; drop its cleanup flags and fields"
            );
        }
        let none = json!({"shutdownAfterJobFinishes": null, "ttlSecondsAfterFinished": null, "deletionStrategy": null});
        json_patch::merge(spec, &none);
        json_patch::merge(spec, &policy);
        Ok(())
    }

    fn policy_from_flags(&self) -> anyhow::Result<Value> {
        let ttl = self.ttl_seconds_after_finished;
        let deletions = match (self.deletion_policy, self.keep_for) {
            (None, None) => return plain(self.shutdown_after_job_finishes == Some(true), ttl),
            (_, Some(keep)) if ttl > Some(keep) => {
                bail!(
                    "--ttl-seconds-after-finished keeps the cluster longer than --keep-for keeps its job"
                );
            }
            (_, Some(keep)) => {
                vec![(DeleteCluster, ttl.unwrap_or(0)), (DeleteSelf, keep)]
            }
            (Some(policy), None) => vec![(policy, ttl.unwrap_or(0))],
        };
        let ends_cluster = deletions.iter().any(|(policy, _)| *policy >= DeleteCluster);
        if let Some(flag) = self.shutdown_after_job_finishes
            && flag != ends_cluster
        {
            let other =
                if self.keep_for.is_some() { "--keep-for" } else { "this --deletion-policy" };
            let verb = if ends_cluster { "deletes" } else { "keeps" };
            bail!(
                "--shutdown-after-job-finishes={flag} contradicts {other}, which {verb} the cluster"
            );
        }
        if self.deletion_policy == Some(DeleteNone) {
            return plain(false, ttl);
        }
        let rules = |(policy, ttl): &(DeletionPolicy, i32)| {
            ENDINGS.map(|ending| rule(ending, &json!(policy), *ttl))
        };
        Ok(strategy(deletions.iter().flat_map(rules).collect()))
    }

    fn policy_from_file(&self, job: &Ray, spec: &Value) -> anyhow::Result<Value> {
        let stated =
            spec["ttlSecondsAfterFinished"].as_i64().and_then(|ttl| i32::try_from(ttl).ok());
        let stated = stated.filter(|ttl| *ttl != 0);
        let ttl = self.ttl_seconds_after_finished.or(stated);
        let own = &spec["deletionStrategy"];
        if own.is_null() {
            let by_default = ttl.is_none() && !job.borrows_cluster();
            return plain(spec["shutdownAfterJobFinishes"].as_bool().unwrap_or(by_default), ttl);
        }
        if let Some(rules) = own["deletionRules"].as_array() {
            if ttl.is_some() || spec["shutdownAfterJobFinishes"] == true {
                bail!(
                    "deletionRules exclude a TTL and shutdownAfterJobFinishes; set ttlSeconds in each rule"
                );
            }
            return Ok(strategy(rules.clone()));
        }
        // Turn `onSuccess` and `onFailure` into rules, which also cover a missed deadline.
        let mut rules = Vec::new();
        for (ending, field) in ENDINGS.into_iter().zip(["onSuccess", "onFailure"]) {
            let policy = &own[field]["policy"];
            if policy.is_null() {
                bail!("spec.deletionStrategy needs deletionRules, or {field}.policy");
            }
            rules.push(rule(ending, policy, ttl.unwrap_or(0)));
        }
        Ok(strategy(rules))
    }
}

/// The conditions for success and failure. The second also matches a job that never ran, or missed
/// its deadline.
const ENDINGS: [(&str, &str); 2] = [("jobStatus", "SUCCEEDED"), ("jobDeploymentStatus", "Failed")];

fn rule((field, value): (&str, &str), policy: &Value, ttl: i32) -> Value {
    json!({"policy": policy, "condition": {field: value, "ttlSeconds": ttl}})
}

fn strategy(rules: Vec<Value>) -> Value {
    json!({"deletionStrategy": {"deletionRules": rules}})
}

/// A policy without `deletionStrategy`, which needs none of KubeRay's feature gates.
fn plain(shuts_down: bool, ttl: Option<i32>) -> anyhow::Result<Value> {
    if ttl.is_some() && !shuts_down {
        bail!(
            "a TTL delays a deletion, and nothing is to be deleted; add --shutdown-after-job-finishes, or a --deletion-policy that deletes something"
        );
    }
    Ok(json!({"shutdownAfterJobFinishes": shuts_down, "ttlSecondsAfterFinished": ttl}))
}

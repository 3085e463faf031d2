//! No deletion rule of KubeRay's matches a job that ended with `ray job stop`. For jobs that
//! `rayquota submit` made, we apply the rules for success.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Note, Situation, Step};
use crate::api::{DeletionPolicy, DeletionRule, JobState, Kind, Ray, Write, keys};

impl Situation<'_> {
    pub(super) fn clean_up_stopped_job(&self) -> Option<Step> {
        let is_stopped = |job: &&Ray| {
            job.meta.label(keys::SUBMITTED).is_some()
                && job.status.job_status == "STOPPED"
                && job.status.job_deployment_status == JobState::Complete
                && !job.meta.is_terminating()
                && !job.borrows_cluster()
        };
        let job = self.claim.job().filter(is_stopped)?;
        let rules = Vec::<DeletionRule>::deserialize(
            &job.job()?.deletion_strategy.as_ref()?["deletionRules"],
        )
        .ok()?;
        let due = rules.iter().filter(|DeletionRule { condition, .. }| {
            condition.job_status == "SUCCEEDED"
                && self.has_passed(
                    job.status.end_time,
                    SignedDuration::from_secs(condition.ttl_seconds.into()),
                )
        });
        let policy = due.map(|rule| rule.policy).max()?;
        let mut clusters =
            self.claim.clusters.iter().filter(|cluster| self.belongs_to_job(cluster));
        let cluster = clusters.find(|cluster| !cluster.meta.is_terminating());
        let (write, what) = match policy {
            DeletionPolicy::Nothing => return None,
            DeletionPolicy::Workers => (suspend_workers(cluster?)?, "its workers"),
            DeletionPolicy::Cluster => {
                (Write::delete(Kind::RayCluster, &cluster?.meta), "its cluster")
            }
            DeletionPolicy::Job => (Write::delete(Kind::RayJob, &job.meta), "it"),
        };
        let note = Note::normal("PolicyApplied", format!("The job was stopped; deleting {what}"));
        Some(Step::new("apply-policy", write).noting(note))
    }
}

fn suspend_workers(cluster: &Ray) -> Option<Write> {
    let groups = cluster.worker_groups();
    let each = |group: Value| json!({"spec": {"workerGroupSpecs": vec![group; groups.len()]}});
    let is_due = groups.iter().any(|group| !group.suspend);
    is_due.then(|| {
        Write::edit(
            Kind::RayCluster,
            &cluster.meta,
            &each(json!({})),
            &each(json!({"suspend": true})),
        )
    })
}

//! A RayJob with a `clusterSelector`. Only its submitter pod needs quota, and KubeRay cannot
//! suspend it, so that pod waits behind a scheduling gate.

use super::description::{Subject, SubjectKind};
use super::job;
use crate::model::api::Ray;
use crate::model::claim::{Claim, Context};

pub fn describe<'a>(job: &'a Ray, claim: &Claim<'a>, context: &Context) -> Subject<'a> {
    let base = job::describe(job, claim, context);
    Subject {
        kind: SubjectKind::BorrowingJob(job),
        wants_to_run: base.wants_to_run && !base.pod_sets.is_empty(),
        is_ready: Some(claim.pods.iter().any(|pod| pod.ready || pod.ended)),
        parent: None,
        ..base
    }
}

//! All that differs between the kinds of Ray object.
//!
//! Each kind has a file that starts from the description of a plain cluster, and changes what differs.

mod borrowing_job;
mod cluster;
mod description;
mod dispatched;
mod job;
mod service;

pub use description::{Subject, SubjectKind};

use super::{Claim, Context};
use crate::model::api::Kind;

impl<'a> Subject<'a> {
    pub fn read(claim: &Claim<'a>, context: &Context) -> Self {
        let Some(ray) = claim.subject else { return job::describe_deleted(claim, context) };
        if ray.is_dispatched() {
            dispatched::describe(ray, claim, context)
        } else if ray.kind() == Kind::RayJob && ray.borrows_cluster() {
            borrowing_job::describe(ray, claim, context)
        } else if ray.kind() == Kind::RayJob {
            job::describe(ray, claim, context)
        } else if ray.meta.controller_of_kind(Kind::RayService).is_some() {
            service::describe(claim, context)
        } else {
            cluster::describe(Some(ray), claim, context)
        }
    }
}

//! The rules for a claim that is left to the built-in integration.

use crate::decide::step::{Action, Step};
use crate::decide::workloads::discard;
use crate::model::api::keys;
use crate::model::claim::Facts;

/// If the built-in integration is turned on again without `detach`, it deletes the Workloads that we
/// made, and waits until they are gone. Our finalizer would keep them and their quota for ever.
pub fn let_built_in_delete(Facts { claim, .. }: &Facts) -> Option<Step> {
    let ended = claim.workloads.iter().find(|workload| {
        workload.meta.has_finalizer(keys::PODS_FINALIZER)
            && (workload.meta.is_terminating() || workload.is_finished())
    })?;
    Some(Step::edit_workload(Action::RemoveFinalizer, ended, |workload| {
        workload.meta.set_finalizer(keys::PODS_FINALIZER, false)
    }))
}

/// The built-in integration does not find a Workload that only its namespace owns, and makes another.
pub fn discard_replaced_workload(Facts { claim, .. }: &Facts) -> Option<Step> {
    claim.workloads.iter().find(|workload| workload.meta.label(keys::CLAIM).is_none())?;
    let ours = claim.workloads.iter().find(|workload| workload.is_hidden_from_built_in())?;
    Some(discard(ours))
}

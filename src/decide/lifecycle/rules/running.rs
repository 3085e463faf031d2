//! With quota: keep the readiness and the priority on the claim's Workloads true.

use crate::decide::step::{Action, Step};
use crate::model::api::{Condition, ConditionType, Kind, Role, Write, keys};
use crate::model::claim::{Facts, Share, pod_count};
use crate::model::config::PodsReady;
use crate::model::slices;

const RECOVERING: &str = "WaitForRecovery";

/// Kueue evicts a Workload that does not report its pods ready in time.
pub fn report_readiness(facts @ Facts { demand, context, .. }: &Facts) -> Option<Step> {
    let counts_bursts = context.config.pods_ready_after_start == PodsReady::All;
    let mut first_shares = demand.by_workload().filter_map(<[Share]>::first);
    first_shares.find_map(|share @ Share { workload, .. }| {
        if (share.is_burst && !counts_bursts) || !workload.is_admitted() {
            return None;
        }
        let old = workload.condition(ConditionType::PODS_READY);
        let was_ready = old.is_some_and(Condition::is_true);
        let is_recovering = old.is_some_and(|old| old.reason == RECOVERING);
        let is_ready = is_ready(facts, share, was_ready || is_recovering);
        if is_ready == was_ready {
            return None;
        }
        let (reason, message) = if !is_ready {
            (RECOVERING, "Not all pods are ready")
        } else if is_recovering {
            ("Recovered", "All pods are ready again")
        } else {
            ("Started", "All pods are ready")
        };
        let condition = Condition::new(ConditionType::PODS_READY, is_ready, reason, message);
        Some(Step::new(Action::PodsReady, Write::condition(workload, condition, context.now)))
    })
}

/// Whether the Workload that has this share is ready.
fn is_ready(
    Facts { claim, subject, context, .. }: &Facts,
    share @ Share { workload, .. }: &Share,
    has_started: bool,
) -> bool {
    // An object that is winding down will never get ready, and must not be evicted for that.
    if !subject.wants_to_run {
        return true;
    }
    if let Some(is_ready) = subject.is_ready {
        return is_ready;
    }
    if share.is_burst {
        return share.present() >= share.needed && share.staying().all(|pod| pod.ready);
    }
    let Some(cluster) = claim.running_cluster() else { return false };
    // Ray outlives the loss of a worker, and an eviction would cost the whole run.
    let only_head = context.config.pods_ready_after_start == PodsReady::Head
        && (has_started || slices::is_replacement(workload) || !workload.has_head());
    workload.spec.pod_sets.iter().filter(|set| !only_head || set.role() == Role::Head).all(|set| {
        let ready = claim.pods.iter().filter(|pod| pod.ready && pod.pod_set == set.name);
        let ready = ready.count() + claim.pods_left_out(&set.name) as usize;
        ready >= pod_count(cluster, set).min(workload.held(set)) as usize
    })
}

/// Gives the core the WorkloadPriorityClass that the object's label names now. On a Workload that has
/// quota, Kueue allows only one such class to take another's place.
pub fn follow_priority(Facts { claim, reservation, context, .. }: &Facts) -> Option<Step> {
    // A prebuilt Workload's priority beats the label.
    if claim.is_prebuilt(reservation.core?) {
        return None;
    }
    let kind = Kind::WorkloadPriorityClass;
    let name = claim.owner()?.meta.label(keys::PRIORITY_CLASS)?;
    let value = context.catalog.priority(kind, name).ok()?;
    let core = reservation.cores().find(|core| {
        let class = core.spec.priority_class_ref.as_ref();
        class.is_some_and(|class| class.kind == kind.name() && class.name != name)
    })?;
    if claim.could_preempt_itself_at(value) {
        return None;
    }
    Some(Step::edit_workload(Action::SetPriority, core, |core| {
        core.spec.set_priority(kind, name, Some(value))
    }))
}

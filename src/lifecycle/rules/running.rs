//! While it has quota: keep what its Workloads say about it true.

use crate::api::{Condition, ConditionType, Kind, Role, Workload, Write, keys};
use crate::claim::{Share, burst, pod_count};
use crate::config::PodsReady;
use crate::lifecycle::Facts;
use crate::step::{Action, Step};

const RECOVERING: &str = "WaitForRecovery";

/// A burst is ready as soon as it has quota. Kueue would otherwise evict its ready workers for one
/// that finds no node, and under `blockAdmission` would stop every queue until they all run.
pub fn report_bursts_ready(Facts { reservation, context, .. }: &Facts) -> Vec<Step> {
    if context.config.pods_ready_after_start == PodsReady::All {
        return Vec::new();
    }
    let is_unready = |burst: &&&Workload| burst.true_condition(ConditionType::PODS_READY).is_none();
    let report = |burst: &&Workload| {
        let message = "Its cluster runs without waiting for these pods";
        let ready = Condition::new(ConditionType::PODS_READY, true, "Started", message);
        Step::new(Action::PodsReady, Write::condition(burst, ready, context.now))
    };
    Step::merged(reservation.bursts.iter().filter(is_unready).map(report))
}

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
        let (reason, message) = match (is_ready, was_ready) {
            (true, false) if is_recovering => ("Recovered", "All pods are ready again"),
            (true, false) => ("Started", "All pods are ready"),
            (false, true) => (RECOVERING, "Not all pods are ready"),
            _ => return None,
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
    // What is only left over has nothing to get ready for, and must not be evicted for that.
    if !subject.wants_to_run {
        return true;
    }
    if let Some(is_ready) = subject.is_ready {
        return is_ready;
    }
    if share.is_burst {
        return share.present() >= share.needed && share.staying().all(|pod| pod.ready);
    }
    let Some(cluster) = claim.running_clusters().next() else { return false };
    // Ray outlives the loss of a worker, and an eviction would cost the whole run.
    let only_head = context.config.pods_ready_after_start == PodsReady::Head
        && (has_started || workload.replaces().is_some() || !workload.has_head());
    workload.spec.pod_sets.iter().filter(|set| !only_head || set.role() == Role::Head).all(|set| {
        let ready = claim.pods.iter().filter(|pod| pod.ready && pod.pod_set == set.name);
        let ready = ready.count() + claim.pods_left_out(&set.name) as usize;
        ready >= pod_count(cluster, set).min(workload.held(set)) as usize
    })
}

/// One WorkloadPriorityClass may take another's place; Kueue allows no other change now.
pub fn follow_priority(Facts { claim, reservation, context, .. }: &Facts) -> Option<Step> {
    // A prebuilt Workload's priority beats the label.
    if claim.is_prebuilt(reservation.main()?) {
        return None;
    }
    let kind = Kind::WorkloadPriorityClass;
    let name = claim.owner()?.meta.label(keys::PRIORITY_CLASS)?;
    let value = context.catalog.priority(kind, name).ok()?;
    let has_another_class = |core: &&&Workload| {
        let class = core.spec.priority_class_ref.as_ref();
        class.is_some_and(|class| class.kind == kind.name() && class.name != name)
    };
    let core = reservation.workloads.iter().find(has_another_class)?;
    if claim.could_preempt_itself_at(value) {
        return None;
    }
    Some(Step::edit_workload(Action::SetPriority, core, |core| {
        core.spec.set_priority(kind, name, Some(value))
    }))
}

/// Kueue takes victims by priority, and must take a cluster's bursts before its core.
pub fn follow_core_priority(
    Facts { claim, subject, reservation, context, .. }: &Facts,
) -> Vec<Step> {
    let Some(core) = reservation.main() else { return Vec::new() };
    let optional = burst::priority(subject.burst_class, core, claim, context.catalog).ok();
    let ceiling = burst::priority_ceiling(core, claim, context.catalog);
    let update = |burst: &&Workload| {
        let priority = match optional {
            _ if !burst.is_optional() => ceiling,
            Some(priority) => priority,
            // Its class is gone, which is how a PriorityClass is changed.
            None => burst.priority().min(ceiling),
        };
        if priority == burst.priority() {
            return None;
        }
        Some(Step::edit_workload(Action::SetPriority, burst, |burst| {
            burst.spec.priority = Some(priority)
        }))
    };
    Step::merged(reservation.bursts.iter().filter_map(update))
}

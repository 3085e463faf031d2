//! Keeping the conditions and priorities of bursts that have quota true.

use super::draft;
use crate::decide::step::{Action, Step};
use crate::model::api::{Condition, ConditionType, Workload, Write};
use crate::model::claim::Facts;
use crate::model::config::PodsReady;

/// A burst is ready as soon as it has quota. Kueue would otherwise evict its ready workers for one
/// that finds no node, and under `blockAdmission` would stop every queue until they all run.
pub fn report_bursts_ready(Facts { reservation, context, .. }: &Facts) -> Vec<Step> {
    if context.config.pods_ready_after_start == PodsReady::All {
        return Vec::new();
    }
    let bursts = reservation.bursts.iter();
    let unready = bursts.filter(|burst| burst.true_condition(ConditionType::PODS_READY).is_none());
    Step::merged(unready.map(|burst| {
        let message = "Its cluster runs without waiting for these pods";
        let ready = Condition::new(ConditionType::PODS_READY, true, "Started", message);
        Step::new(Action::PodsReady, Write::condition(burst, ready, context.now))
    }))
}

/// Kueue takes victims by priority, and must take a cluster's bursts before its core.
pub fn follow_core_priority(
    Facts { claim, subject, reservation, context, .. }: &Facts,
) -> Vec<Step> {
    let Some(core) = reservation.core else { return Vec::new() };
    let optional = draft::priority(subject.burst_class, core, claim, context.catalog).ok();
    let ceiling = draft::priority_ceiling(core, claim, context.catalog);
    let update = |burst: &Workload| {
        let priority = match optional {
            _ if !burst.is_optional() => ceiling,
            Some(priority) => priority,
            // The class is gone, perhaps to be made again with another value.
            None => burst.priority().min(ceiling),
        };
        if priority == burst.priority() {
            return None;
        }
        Some(Step::edit_workload(Action::SetPriority, burst, |burst| {
            burst.spec.priority = Some(priority)
        }))
    };
    Step::merged(reservation.bursts.iter().copied().filter_map(update))
}

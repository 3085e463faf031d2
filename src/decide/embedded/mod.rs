//! Embedded admission: a small stand-in for Kueue's scheduler.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::decide::quota::Ledger;
use crate::decide::why::preemption_message;
use crate::model::api::{
    Admission, Assignment, ClusterQueue, Condition, ConditionType, Kind, StopPolicy, Verb,
    Workload, Write, keys,
};
use crate::model::cache::Cache;
use crate::model::catalog::Catalog;

/// One pass over all queues. The writes are independent, and all must be seen before the next pass.
pub struct Round<'a> {
    pub writes: Vec<Write>,
    /// When the next time limit runs out.
    pub wake_at: Option<Timestamp>,
    catalog: &'a Catalog,
    now: Timestamp,
}

pub fn round(cache: &Cache, now: Timestamp) -> Round<'_> {
    let mut round = Round { writes: Vec::new(), wake_at: None, catalog: &cache.catalog, now };
    let mut pending: Vec<&Workload> =
        cache.workloads().filter(|w| w.is_pending() && !w.is_on_hold()).collect();
    pending.retain(|workload| {
        workload.is_active() && workload.meta.annotation(keys::GATED_BY).is_none()
    });
    pending.sort_by_key(|workload| admission_order(workload));
    for queue in cache.cluster_queues() {
        let holders: Vec<&Workload> = cache
            .workloads()
            .filter(|w| w.has_reservation() && w.cluster_queue() == Some(&queue.meta.name))
            .collect();
        let waiting: Vec<&Workload> = pending
            .extract_if(.., |w| cache.catalog.cluster_queue_of(w) == Some(&queue.meta.name))
            .collect();
        round.report(queue, &holders, waiting.len());
        let before = round.writes.len();
        for holder in &holders {
            round.enforce(queue, holder);
        }
        if round.writes.len() == before {
            round.schedule(queue, &holders, &waiting);
        }
    }
    for workload in pending {
        let message = match cache.catalog.cluster_queue_of(workload) {
            Some(queue) => format!("ClusterQueue {queue} doesn't exist"),
            None => format!("LocalQueue {} doesn't exist", workload.spec.queue_name),
        };
        round.explain(workload, message);
    }
    round
}

/// Unlike [`Workload::queue_order`], this order keeps an evicted Workload in its place, and takes
/// Workloads that were created in the same second by `resourceVersion`.
fn admission_order(workload: &Workload) -> (Reverse<i32>, Option<Timestamp>, u64) {
    (Reverse(workload.priority()), workload.meta.creation_timestamp, workload.meta.version())
}

/// Why the queue cannot admit, as the reason and message of its `Active` condition.
fn inactivity(queue: &ClusterQueue, catalog: &Catalog) -> Option<(&'static str, String)> {
    let spec = &queue.spec;
    let beyond_us = [
        ("cohorts", !spec.cohort_name.is_empty()),
        ("admission checks", spec.admission_checks_strategy.is_some()),
        ("fair sharing", spec.fair_sharing.is_some() || spec.admission_scope.is_some()),
        ("topology", catalog.has_topology_flavor(spec)),
    ];
    if let Some((feature, _)) = beyond_us.into_iter().find(|(_, used)| *used) {
        return Some((
            "RequiresKueue",
            format!("embedded admission does not support {feature}; install Kueue"),
        ));
    }
    if let Some(missing) = spec.flavor_names().find(|name| catalog.flavor(name).is_err()) {
        return Some(("FlavorNotFound", format!("ResourceFlavor {missing} doesn't exist")));
    }
    if spec.stop_policy != StopPolicy::None {
        return Some(("Stopped", "it is stopped".to_owned()));
    }
    None
}

impl Round<'_> {
    fn set(&mut self, workload: &Workload, condition: Condition) {
        self.writes.push(Write::condition(workload, condition, self.now));
    }

    /// Says in `QuotaReserved` why the Workload waits, unless the condition says so already.
    fn explain(&mut self, workload: &Workload, message: String) {
        let observed_generation = Some(workload.meta.generation);
        let is_said = |old: &Condition| {
            old.message == message && old.observed_generation == observed_generation
        };
        if !workload.condition(ConditionType::QUOTA_RESERVED).is_some_and(is_said) {
            let pending = Condition::new(ConditionType::QUOTA_RESERVED, false, "Pending", message);
            self.set(workload, Condition { observed_generation, ..pending });
        }
    }

    fn evict(&mut self, workload: &Workload, reason: &str, message: impl Into<String>) {
        if workload.eviction().is_none() {
            self.set(workload, Condition::new(ConditionType::EVICTED, true, reason, message));
        }
    }

    /// Ends reservations that may not go on.
    fn enforce(&mut self, queue: &ClusterQueue, holder: &Workload) {
        if self.is_out_of_time(holder) && holder.is_active() {
            let body = json!({"spec": {"active": false}});
            self.writes.push(Write::merge(Verb::MergePatch, Kind::Workload, &holder.meta, body));
        } else if self.is_out_of_time(holder) {
            let reason = "DeactivatedDueToMaximumExecutionTimeExceeded";
            self.evict(holder, reason, "It exceeded its maximum execution time");
        } else if !holder.is_active() {
            self.evict(holder, "Deactivated", "The workload is deactivated");
        } else if queue.spec.stop_policy == StopPolicy::HoldAndDrain {
            self.evict(holder, "ClusterQueueStopped", "The ClusterQueue is stopped");
        } else if self.catalog.local_stop_policy(holder) == StopPolicy::HoldAndDrain {
            self.evict(holder, "LocalQueueStopped", "The LocalQueue is stopped");
        }
    }

    /// Whether the Workload has used up `maximumExecutionTimeSeconds`. If not, sets `wake_at` for then.
    fn is_out_of_time(&mut self, workload: &Workload) -> bool {
        let Some(limit) = workload.spec.maximum_execution_time_seconds else { return false };
        if workload.admitted_at().is_none() {
            return false;
        }
        let left = i64::from(limit).saturating_sub(workload.time_used(self.now));
        if left <= 0 {
            return true;
        }
        if let Ok(end) = self.now.checked_add(SignedDuration::from_secs(left))
            && self.wake_at.is_none_or(|wake_at| end < wake_at)
        {
            self.wake_at = Some(end);
        }
        false
    }

    /// Why the Workload cannot be admitted, whatever quota is free.
    fn barrier(&self, queue: &ClusterQueue, workload: &Workload) -> Option<String> {
        let name = &queue.meta.name;
        let namespace = self.catalog.namespace_labels(&workload.meta.namespace);
        if let Some((_, why)) = inactivity(queue, self.catalog) {
            Some(format!("ClusterQueue {name} is inactive: {why}"))
        } else if self.catalog.local_stop_policy(workload) != StopPolicy::None {
            Some(format!("LocalQueue {} is stopped", workload.spec.queue_name))
        } else if queue.selects(&namespace) {
            None
        } else {
            Some(format!("the namespace doesn't match the selector of ClusterQueue {name}"))
        }
    }

    /// Admits or preempts for at most one Workload, so that each choice sees the last one's result.
    fn schedule(&mut self, queue: &ClusterQueue, holders: &[&Workload], waiting: &[&Workload]) {
        for &workload in waiting {
            if let Some(barrier) = self.barrier(queue, workload) {
                self.explain(workload, barrier);
                continue;
            }
            let others: Vec<&Workload> =
                holders.iter().copied().filter(|w| w.is_active()).collect();
            let catalog = self.catalog;
            let ledger =
                |beside: &[&Workload]| Ledger::new(queue, catalog).charging(beside.iter().copied());
            let shortfall = match ledger(&others).assign(workload) {
                Ok(assignments) => return self.admit(queue, workload, assignments),
                Err(shortfall) => shortfall,
            };
            let is_lower = |holder: &Workload| {
                queue.preempts_lower_priority() && holder.priority() < workload.priority()
            };
            if let Some(victims) =
                victims(&others, is_lower, |beside| ledger(beside).assign(workload).is_ok())
            {
                self.explain(workload, shortfall.to_string());
                let message = preemption_message(&workload.meta.namespace, &workload.meta.name);
                for victim in victims {
                    self.evict(victim, "Preempted", &message);
                }
                return;
            }
            if let Some(assignments) = grant_in_part(workload, &ledger(&others)) {
                return self.admit(queue, workload, assignments);
            }
            self.explain(workload, shortfall.to_string());
            if queue.is_strict_fifo() {
                return;
            }
        }
    }

    fn admit(
        &mut self,
        queue: &ClusterQueue,
        workload: &Workload,
        pod_set_assignments: Vec<Assignment>,
    ) {
        let cluster_queue = queue.meta.name.clone();
        let reserved = format!("Quota reserved in ClusterQueue {cluster_queue}");
        let mut conditions = vec![
            Condition {
                observed_generation: Some(workload.meta.generation),
                ..Condition::new(ConditionType::QUOTA_RESERVED, true, "QuotaReserved", reserved)
            },
            Condition::new(ConditionType::ADMITTED, true, "Admitted", "The workload is admitted"),
        ];
        if workload.eviction().is_some() {
            conditions.push(Condition::new(ConditionType::EVICTED, false, "QuotaReserved", ""));
        }
        self.writes.push(Write::status(workload, |status| {
            status.admission = Some(Admission { cluster_queue, pod_set_assignments });
            for condition in conditions {
                condition.set_in(&mut status.conditions, self.now);
            }
        }));
    }

    /// Writes the ClusterQueue's status, if any field has changed.
    fn report(&mut self, queue: &ClusterQueue, holders: &[&Workload], pending: usize) {
        let counted = || holders.iter().copied().filter(|w| w.is_active());
        let ledger = Ledger::new(queue, self.catalog).charging(counted());
        let flavors = usage_by_flavor(queue, &ledger);
        let mut conditions = Vec::deserialize(&queue.status["conditions"]).unwrap_or_default();
        let active = match inactivity(queue, self.catalog) {
            Some((reason, why)) => {
                Condition::new("Active", false, reason, format!("Can't admit new workloads: {why}"))
            }
            None => Condition::new("Active", true, "Ready", "Can admit new workloads"),
        };
        active.set_in(&mut conditions, self.now);
        let status = json!({
            "conditions": conditions,
            "flavorsReservation": flavors,
            "flavorsUsage": flavors,
            "reservingWorkloads": counted().count(),
            "admittedWorkloads": counted().count(),
            "pendingWorkloads": pending,
        });
        let mut fields = status.as_object().into_iter().flatten();
        if fields.any(|(field, value)| queue.status[field] != *value) {
            let body = json!({"status": status});
            self.writes.push(Write::merge(
                Verb::MergeStatus,
                Kind::ClusterQueue,
                &queue.meta,
                body,
            ));
        }
    }
}

/// The value of `flavorsReservation` and `flavorsUsage` in the queue's status.
fn usage_by_flavor(queue: &ClusterQueue, ledger: &Ledger) -> Value {
    let mut flavors = Vec::new();
    for quota in queue.spec.resource_groups.iter().flat_map(|group| &group.flavors) {
        let used = ledger.used(&quota.name);
        let mut resources = Vec::new();
        for (name, _) in quota.nominal().iter() {
            resources.push(json!({"name": name, "total": used.get(name), "borrowed": "0"}));
        }
        flavors.push(json!({"name": quota.name, "resources": resources}));
    }
    Value::Array(flavors)
}

/// Partial admission: the assignments for the most pods that fit, down to `minCount`.
fn grant_in_part(workload: &Workload, ledger: &Ledger) -> Option<Vec<Assignment>> {
    let index = workload.spec.pod_sets.iter().position(|set| set.min_count.is_some())?;
    let set = &workload.spec.pod_sets[index];
    let mut part = workload.clone();
    let mut fewest = set.min_count?;
    let mut too_many = set.count;
    let mut best = None;
    while fewest < too_many {
        let count = fewest.midpoint(too_many);
        part.spec.pod_sets[index].count = count;
        match ledger.clone().assign(&part) {
            Ok(assignments) => {
                fewest = count + 1;
                best = Some(assignments);
            }
            Err(_) => too_many = count,
        }
    }
    best
}

/// The fewest and least important holders whose eviction makes room. `None` if evicting all that
/// `may_go` would not.
fn victims<'w>(
    holders: &[&'w Workload],
    may_go: impl Fn(&Workload) -> bool,
    fits_beside: impl Fn(&[&Workload]) -> bool,
) -> Option<Vec<&'w Workload>> {
    let (mut candidates, mut staying): (Vec<&Workload>, Vec<_>) =
        holders.iter().partition(|holder| may_go(holder));
    if !fits_beside(&staying) {
        return None;
    }
    // Spare as many as possible: the most important and oldest first, the already evicted last.
    candidates
        .sort_by_key(|w| (w.is_revoked(), Reverse(w.priority()), w.is_burst(), w.admitted_at()));
    let mut victims = Vec::new();
    for candidate in candidates {
        staying.push(candidate);
        if !fits_beside(&staying) {
            victims.extend(staying.pop());
        }
    }
    Some(victims)
}

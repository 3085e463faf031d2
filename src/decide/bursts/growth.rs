//! Growing in place. A gate holds a group's new pods, and here they get their quota, in bursts.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::sizes::Need;
use super::{draft, needs};
use crate::decide::event::{Event, Reason};
use crate::decide::outcome::Outcome;
use crate::decide::step::Step;
use crate::decide::workloads::{create, hold, make_admissible, update, withdraw};
use crate::model::api::{Resources, Workload};
use crate::model::claim::{Deadline, Facts, desired_workload};

/// How long Kueue has to answer for each size of a burst.
const PATIENCE: SignedDuration = SignedDuration::from_secs(3);
/// How long a growth that finds its queue full must last before more than one burst is made for it.
const SETTLING: SignedDuration = SignedDuration::from_secs(1);

/// Keeps bursts in the queue for all the pods that lack quota, and no other Workload.
pub fn grow(facts @ Facts { claim, reservation, demand, context, .. }: &Facts) -> Outcome {
    let mut plan = Plan::default();
    let is_yielding = needs::yielding_to(facts).is_some();
    if let Some(cluster) = claim.running_cluster() {
        for group in demand.missing.keys().filter_map(|name| cluster.worker_group(name)) {
            for (need, draft) in needs::group_needs(facts, cluster, group).unwrap_or_default() {
                plan.ask(facts, &need, &draft, is_yielding && need.class.is_some());
            }
        }
    }

    let mut steps = Vec::new();
    for other in reservation.waiting_cores.iter().chain(&reservation.waiting_bursts) {
        let is_deactivated = other.is_burst() && !other.is_active();
        if is_deactivated || plan.kept.contains(other.meta.uid.as_str()) {
            continue;
        }
        // This burst has Kueue's count of failed attempts, so the group's next growth uses it again.
        if other.is_burst() && other.status.requeue_state.count > 0 {
            steps.extend(hold(other, context.now));
        } else {
            steps.push(withdraw(facts, other));
        }
    }
    steps.append(&mut plan.changes);
    steps.extend(creation(facts, plan.additions));
    let wake_at = plan.deadlines.into_iter().filter_map(Deadline::pending).min();
    Outcome { steps: Step::merged(steps), wake_at, obstacle: None }
}

#[derive(Default)]
struct Plan<'a> {
    /// The UIDs of the waiting bursts that are still wanted.
    kept: BTreeSet<&'a str>,
    /// The steps on those bursts.
    changes: Vec<Step>,
    /// The bursts to create, which have no names yet.
    additions: Vec<Workload>,
    deadlines: Vec<Deadline>,
}

impl<'a> Plan<'a> {
    /// Adds the bursts for one need. While the need `gives_way` to another Workload, its bursts are on
    /// hold, which keeps their place in the queue.
    fn ask(&mut self, facts: &Facts<'a>, need: &Need, draft: &Workload, gives_way: bool) {
        let Facts { reservation, context, .. } = facts;
        let mut queued = reservation.waiting_bursts_for(&need.set.name);
        queued.retain(|asked| {
            asked.is_optional() == draft.is_optional()
                && (desired_workload::is_same(asked, draft)
                    || draft::is_for_the_same_pods(asked, draft))
        });
        let most_for_first = queued.first().and_then(|first| self.most_for_first(facts, first));
        let end_of_settling = end_of_settling(facts, need, queued.first().copied());
        self.deadlines.push(end_of_settling);
        let before: Vec<u32> = queued.iter().map(|asked| count(asked)).collect();
        let sized = |count: u32| {
            let mut burst = draft.clone();
            burst.spec.pod_sets = vec![need.sized(count)];
            burst
        };
        for (index, wanted) in need.counts(&before, most_for_first).into_iter().enumerate() {
            let Some(&asked) = queued.get(index) else {
                if !gives_way && (index == 0 || end_of_settling.pending().is_none()) {
                    self.additions.push(sized(wanted));
                }
                continue;
            };
            if wanted == 0 {
                continue;
            }
            self.kept.insert(&asked.meta.uid);
            let mut priority = draft.priority();
            if could_preempt_its_own_by_age(facts, asked, priority) {
                priority = priority.saturating_sub(1);
            }
            let is_up_to_date = count(asked) == wanted
                && asked.priority() == priority
                && desired_workload::is_same(asked, draft);
            if !is_up_to_date {
                let mut desired = sized(wanted);
                desired.spec.priority = Some(priority);
                // Kueue drops `minCount` if `PartialAdmission` is off, and its absence tells us so.
                if !takes_a_part(asked) {
                    for set in &mut desired.spec.pod_sets {
                        set.min_count = None;
                    }
                }
                self.changes.push(update(asked, &desired, &context.config.label_keys_to_copy));
            } else if gives_way {
                self.changes.extend(hold(asked, context.now));
            } else {
                self.changes.extend(make_admissible(asked, context.now));
            }
        }
    }

    /// Where Kueue cannot grant a part, we find one by halving the first burst after each refusal.
    fn most_for_first(
        &mut self,
        Facts { demand, context, .. }: &Facts,
        first: &Workload,
    ) -> Option<u32> {
        if takes_a_part(first) {
            return None;
        }
        // While Kueue is admitting one burst after another, an earlier refusal says nothing.
        let name = &first.spec.pod_sets.first()?.name;
        let bursts = demand.group_shares(name).filter(|share| share.is_burst);
        let last_grant = bursts.filter_map(|share| share.workload.reserved_at()).max();
        let end_of_grants = context.deadline(last_grant, PATIENCE);
        // Kueue says nothing to a Workload that is just like one that it has refused.
        let sizes_tried = i32::try_from(first.meta.generation.clamp(1, 20)).unwrap_or(1);
        let since = last_grant.max(first.meta.creation_timestamp);
        let end_of_silence = context.deadline(since, PATIENCE * sizes_tried);
        self.deadlines.extend([end_of_grants, end_of_silence]);

        let is_refused = first.refusal().is_some() || end_of_silence.has_passed();
        if is_refused && first.is_in_line() && end_of_grants.pending().is_none() {
            Some(count(first) / 2)
        } else {
            Some(count(first))
        }
    }
}

/// Under `LowerOrNewerEqualPriority`, a waiting burst preempts newer Workloads of its own priority.
/// Those could be its cluster's later bursts, or belong to the other cluster of its RayService.
fn could_preempt_its_own_by_age(facts: &Facts, waiting: &Workload, priority: i32) -> bool {
    let Facts { claim, reservation, .. } = facts;
    let queue = facts.cluster_queue();
    if !queue.is_some_and(|queue| queue.preemption.goes_by_age()) {
        return false;
    }
    let is_candidate = |burst: &&Workload| {
        burst.priority() == priority
            && burst.meta.creation_timestamp > waiting.meta.creation_timestamp
            // Optional workers may give way to those that are needed.
            && (waiting.is_optional() || !burst.is_optional())
    };
    let mut other_cores = claim.siblings.iter().filter_map(|sibling| sibling.core);
    reservation.bursts.iter().any(is_candidate)
        || other_cores.any(|core| core.priority() == priority)
}

/// When a growth may have more than one burst. The delay makes a growth that is undone at once cost one
/// Workload. There is none if the first burst gets quota or could preempt, because all the bursts must
/// then be in the queue to take what is freed.
fn end_of_settling(facts: &Facts, need: &Need, first: Option<&Workload>) -> Deadline {
    let Facts { claim, demand, context, .. } = facts;
    let queue = facts.cluster_queue();
    // Kubernetes rounds these two times down to the second.
    let is_recent = |time| context.deadline(time, SETTLING * 2).pending().is_some();
    let mut bursts = demand.group_shares(&need.set.name).filter(|share| share.is_burst);
    if queue.is_none_or(|queue| queue.preemption.is_enabled())
        || bursts.any(|share| is_recent(share.workload.reserved_at()))
        || first.is_some_and(|first| !is_recent(first.meta.creation_timestamp))
    {
        return Deadline::Passed;
    }
    context.deadline(claim.spec_seen_at, SETTLING)
}

fn count(burst: &Workload) -> u32 {
    burst.spec.pod_sets.first().map_or(0, |set| set.count)
}

fn takes_a_part(burst: &Workload) -> bool {
    burst.spec.pod_sets.iter().any(|set| set.min_count.is_some())
}

/// Creates the bursts in one step, so that they join their queue together.
fn creation(
    Facts { claim, reservation, context, .. }: &Facts,
    bursts: Vec<Workload>,
) -> Option<Step> {
    let names = draft::unused_names(reservation.core?, claim).ok()?;
    let total: Resources = bursts.iter().map(Workload::total_charge).sum();
    let creations = bursts.into_iter().zip(names).map(|(mut burst, name)| {
        burst.meta.name = name;
        create(burst, context.catalog)
    });
    let step = Step::merged(creations).into_iter().next()?;
    let total = total.for_people();
    let event = Event::normal(Reason::Growing, format!("Asked for {total} more, to grow"));
    Some(step.with_event(event))
}

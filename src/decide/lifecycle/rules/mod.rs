//! Which rules apply in which phase, and in what order.
//!
//! A rule is a function of the [`Facts`] that it names in its signature. It returns steps, an obstacle
//! or a deadline, or nothing. The first step is taken, and then all is decided again. A step that fails
//! is passed over for a while, so no rule may count on the steps of the rules above it.

mod gates;
mod housekeeping;
mod job;
mod queueing;
mod releasing;
mod running;
mod service;
mod starting;
mod stopping;
#[cfg(test)]
pub mod tests;

use crate::decide::bursts::{growth, shrinking, upkeep, waiting};
use crate::decide::history::rules as history;
use crate::decide::migration::adoption;
use crate::decide::multikueue::rules as multikueue;
use crate::decide::notice::{deadline, rules as notice};
use crate::decide::outcome::Outcome;
use crate::decide::trial::rules as trial;
use crate::model::claim::Facts;
use crate::model::claim::Phase::{self, *};

const MANAGED: &[Phase] = &[Resting, Queued, Reserved, Running, Stopping, Ending];
const NOT_RUNNING: &[Phase] = &[Resting, Queued, Reserved, Stopping, Ending];
const WANTING_TO_RUN: &[Phase] = &[Queued, Reserved, Running];
/// Objects opt in to some rules by themselves, with or without a queue.
const ALWAYS: &[Phase] = &[Unmanaged, Resting, Queued, Reserved, Running, Stopping, Ending];

macro_rules! table {
    ($($phases:expr => $file:ident::$rule:ident,)+) => {
        &[$(Rule { name: stringify!($rule), phases: $phases, apply: |facts| $file::$rule(facts).into() }),+]
    };
}

const RULES: &[Rule] = table! {
    &[LeftToBuiltIn]     => trial::let_built_in_delete,
    &[LeftToBuiltIn]     => trial::discard_replaced_workload,
    // Make the objects ours, and let nothing wait that must not.
    MANAGED              => adoption::adopt_workload,
    MANAGED              => adoption::guard_reservation,
    MANAGED              => adoption::record_start,
    ALWAYS               => gates::ungate_cleanup_pods,
    MANAGED              => notice::give_notice,
    MANAGED              => notice::shorten_notice,
    ALWAYS               => notice::let_cluster_go,
    ALWAYS               => housekeeping::end_drain,
    ALWAYS               => job::apply_policy_after_stop,
    MANAGED              => service::park_timeout,
    MANAGED              => service::let_clusters_start,
    MANAGED              => adoption::translate_gates,
    MANAGED              => multikueue::clear_suspend,
    MANAGED              => multikueue::record_end,
    &[Stopping]          => history::record_stop_of_service,
    NOT_RUNNING          => service::replace_stopped_cluster,
    // Without quota.
    &[Resting, Queued]   => stopping::stop_unreserved,
    &[Resting]           => queueing::leave_queue,
    &[Queued]            => queueing::join_queue,
    // With quota.
    MANAGED              => upkeep::report_bursts_ready,
    &[Reserved]          => starting::start,
    &[Running]           => starting::start_next_cluster,
    &[Running]           => gates::ungate_pods,
    &[Running]           => starting::leave_minimum,
    &[Stopping]          => stopping::stop,
    // Shrinking and growing in place.
    MANAGED              => shrinking::remove_workers,
    &[Stopping]          => history::record_stop,
    MANAGED              => history::record_losses,
    &[Running]           => shrinking::move_pods_to_core,
    MANAGED              => shrinking::release_bursts,
    MANAGED              => shrinking::end_cooldown,
    &[Running]           => growth::grow,
    // Giving it back.
    &[Stopping]          => stopping::delete_stray_pods,
    NOT_RUNNING          => releasing::withdraw_waiting,
    &[Stopping, Ending]  => releasing::release,
    MANAGED              => releasing::reclaim,
    // Keeping Kueue informed, and tidying up.
    MANAGED              => deadline::record_deadline,
    &[Running]           => running::report_readiness,
    &[Running]           => waiting::report_waiting_workers,
    &[Running, Stopping] => multikueue::report_worker,
    &[Running]           => upkeep::follow_core_priority,
    &[Reserved, Running] => running::follow_priority,
    WANTING_TO_RUN       => service::follow_service_priority,
    &[Running]           => shrinking::forget_deleted_workers,
    MANAGED              => housekeeping::clear_spent_workloads,
    MANAGED              => housekeeping::label_workloads,
    MANAGED              => housekeeping::label_pods,
    MANAGED              => housekeeping::delete_deactivated,
    MANAGED              => job::outlive_cluster,
    MANAGED              => job::restore_policy,
    MANAGED              => job::stop_submitter,
};

struct Rule {
    name: &'static str,
    phases: &'static [Phase],
    apply: fn(&Facts) -> Outcome,
}

/// What each rule of the claim's phase comes to, by name.
pub fn apply<'a>(facts: &'a Facts) -> impl Iterator<Item = (&'static str, Outcome)> + 'a {
    let rules = RULES.iter().filter(|rule| rule.phases.contains(&facts.phase));
    rules.map(|rule| (rule.name, notice::hold_back(facts, (rule.apply)(facts))))
}

//! All that `status` says about one object.

use jiff::Timestamp;
use serde::Serialize;

use super::board::Board;
use super::causes::Questions;
use super::job_result::JobResult;
use super::preemption::Preemption;
use super::row::Row;
use super::wait::Wait;
use crate::decide::activity::idle::idleness;
use crate::decide::event::Reason;
use crate::decide::lifecycle::decide;
use crate::model::api::{ByFlavor, Resources, Workload};
use crate::model::claim::Context;
use crate::model::claim::usage::{self, Gap, Line};

/// One claim, or one Workload that is not Ray's. A RayService has one for each of its clusters.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub clusters: Vec<String>,
    pub cluster_queue: String,
    pub state: State,
    pub reason: String,
    /// It holds quota that should have gone back.
    pub leaked: bool,
    pub workloads: Vec<String>,
    pub pod_sets: Vec<Line>,
    pub reserved: ByFlavor,
    pub pending: Resources,
    pub priority: Option<i32>,
    pub created: Option<Timestamp>,
    /// It is the cluster that a RayService sends its requests to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub serving: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// In its ClusterQueue's line, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u32>,
    /// Some that the caller may not see could be ahead of it too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub position_is_minimum: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preemption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<JobResult>,
    /// Since when Ray has been idle, if the cluster has an idle timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Timestamp>,
    /// The MultiKueue worker cluster that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_cluster: Option<String>,
    #[serde(skip)]
    pub questions: Questions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, strum::Display)]
pub enum State {
    #[default]
    Unmanaged,
    Idle,
    Paused,
    Waiting,
    Starting,
    /// Of a Workload that is not Ray's, whose pods we do not know.
    Admitted,
    Running,
    Draining,
    Stopping,
    Finished,
    Deleted,
}

impl Entry {
    pub(super) fn of_claim(
        row: Row,
        board: &Board,
        context: &Context,
        most_holders: usize,
    ) -> Self {
        let (claim, owner) = (row.claim, row.owner);
        let (decision, result) = (decide(claim, context), owner.and_then(JobResult::of));
        let (state, plain_reason) = row.state(&decision, result.as_ref(), context);
        let (kept, others): (Vec<_>, Vec<_>) =
            decision.notices.iter().partition(|notice| notice.reason == Reason::QuotaKept);
        let notice = others.first();
        let active = claim.service.map(|ray| &ray.status.active_service_status.ray_cluster_name);
        let mut entry = Self {
            namespace: claim.id.namespace.clone(),
            kind: row.target.kind.name().to_owned(),
            name: row.target.name.clone(),
            clusters: claim.clusters.iter().map(|cluster| cluster.meta.name.clone()).collect(),
            cluster_queue: (row.lines.first()).map_or_else(
                || usage::cluster_queue(claim, context),
                |set| set.cluster_queue.clone(),
            ),
            state,
            reason: notice.map_or(plain_reason, |notice| notice.message.clone()),
            leaked: row.leaks(&decision),
            pending: row.lines.iter().map(|set| set.pending.clone()).sum(),
            created: owner.and_then(|owner| owner.meta.creation_timestamp),
            serving: state == State::Running
                && claim.subject.is_some_and(|ray| active == Some(&ray.meta.name)),
            result,
            worker_cluster: claim.workloads.iter().find_map(|w| w.status.cluster_name.clone()),
            questions: row.questions(&decision),
            ..Self::default()
        };
        let is_plain_wait = notice.is_none_or(|notice| notice.reason == Reason::Waiting);
        entry.take_workloads(&claim.workloads, board, most_holders, is_plain_wait);

        if let Some(why) = owner.iter().chain(&claim.subject).find_map(|ray| ray.rejection()) {
            let cause = format!("KubeRay rejects it, so correct its spec: {why}");
            match entry.state {
                State::Idle | State::Paused => entry.reason = cause,
                _ => entry.add_cause(&cause),
            }
        }
        for notice in kept {
            entry.add_cause(&notice.message);
        }
        if let Some(idle) = idleness(claim, context) {
            let [so_far, left] = [
                context.now.duration_since(idle.since),
                context.now.duration_until(idle.pauses_at(context.now)),
            ]
            .map(|time| super::duration(time.as_secs()));
            entry.idle_since = Some(idle.since);
            entry.add_cause(&format!(
                "Ray has been idle for {so_far}; unless it is used, it is paused in {left}"
            ));
        }
        if let Some(failure) = row.replica_failure() {
            entry.add_cause(&format!("KubeRay cannot make its pods: {failure}"));
        }
        if let Some((set, gap)) = row.lines.iter().find_map(|set| Some((set, set.gap?))) {
            let amounts = set.uncovered.for_people();
            entry.add_cause(&format!("{amounts} is uncovered ({gap}): {}", explain(gap)));
        }
        if entry.leaked {
            entry.add_cause("It holds quota that should have gone back; is rayquota running?");
        }
        Self { pod_sets: row.lines, ..entry }
    }

    pub(super) fn of_other(workload: &Workload, board: &Board, most_holders: usize) -> Self {
        let (state, reason) = match (workload.has_reservation(), workload.refusal()) {
            (false, Some(refusal)) => (State::Waiting, refusal.message.as_str()),
            (false, None) => (State::Waiting, "Its turn has not come"),
            _ if workload.eviction().is_some() => (State::Stopping, "It is evicted"),
            _ if workload.is_admitted() => (State::Admitted, "Not Ray's"),
            _ => (State::Starting, "It waits for admission checks"),
        };
        let object = workload.object_name();
        let (kind, name) = object.split_once('/').unwrap_or(("", &object));
        let mut entry = Self {
            namespace: workload.meta.namespace.clone(),
            kind: kind.to_owned(),
            name: name.to_owned(),
            cluster_queue: board
                .cache
                .catalog
                .cluster_queue_of(workload)
                .unwrap_or_default()
                .to_owned(),
            state,
            reason: reason.to_owned(),
            pending: if workload.is_pending() {
                workload.total_charge()
            } else {
                Resources::default()
            },
            ..Self::default()
        };
        entry.take_workloads(&[workload], board, most_holders, true);
        entry
    }

    /// With `is_plain_wait`, our account of a wait replaces the reason.
    fn take_workloads(
        &mut self,
        workloads: &[&Workload],
        board: &Board,
        most_holders: usize,
        is_plain_wait: bool,
    ) {
        self.workloads = workloads.iter().map(|workload| workload.meta.name.clone()).collect();
        self.reserved =
            workloads.iter().filter(|w| w.uses_quota()).map(|w| w.charge_by_flavor()).sum();
        let core = workloads.iter().rfind(|workload| !workload.is_burst());
        self.priority = core.map(|core| core.priority());
        self.created = self.created.or(core.and_then(|core| core.meta.creation_timestamp));
        self.preemption = Preemption::of(workloads, board.cache);

        let is_waiting =
            |w: &&&Workload| w.is_pending() && w.is_active() && !(w.is_burst() && w.is_on_hold());
        let first = workloads
            .iter()
            .filter(is_waiting)
            .min_by_key(|w| (w.refusal().is_none(), w.queue_order()));
        let Some(waiting) = first else { return };
        let wait = self.wait.insert(Wait::of(waiting, board, most_holders));
        if let Some((words, summary)) = wait.kueue_says.as_ref().zip(wait.summary.as_ref()) {
            self.reason = self.reason.replace(words, summary);
        }
        if self.state != State::Waiting {
            return;
        }
        let place = board.place(waiting);
        self.waiting_since = waiting.queued_at();
        self.position = place.map(|place| place.position);
        self.position_is_minimum = place.is_some_and(|place| !place.is_exact);
        if let Some(summary) =
            wait.summary.as_ref().filter(|_| is_plain_wait && waiting.is_in_line())
        {
            self.reason = format!("Waiting for {}: {summary}", waiting.total_charge().for_people());
        }
    }

    pub fn is_unsound(&self) -> bool {
        self.leaked || self.pod_sets.iter().any(|set| set.gap.is_some())
    }

    pub(super) fn add_cause(&mut self, cause: &str) {
        self.reason = format!("{}. {cause}", self.reason);
    }
}

fn explain(gap: Gap) -> &'static str {
    match gap {
        Gap::Deactivated => "Kueue freed its quota when it deactivated the Workload",
        Gap::Stuck => "a pod is stuck terminating",
        Gap::RedisCleanup => "no quota was reserved for its cleanup pod",
        Gap::Unadmitted => "it runs without having been admitted",
        Gap::Replacement => "a pod still terminates beside its replacement",
        Gap::Short => "its pods need more than was reserved, so suspend and resume it",
    }
}

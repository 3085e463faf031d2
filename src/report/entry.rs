//! All that `status` says about one object.

use jiff::Timestamp;
use serde::Serialize;

use super::board::{Board, Place};
use super::duration;
use super::history::{self, Happening};
use super::job_result::JobResult;
use super::preemption::Preempted;
use super::questions::{Questions, Told};
use super::row::Row;
use super::sight;
use super::state::EntryState;
use super::unscheduled::Unscheduled;
use super::wait::Wait;
use crate::decide::activity::idle::idleness;
use crate::decide::event::Reason;
use crate::decide::lifecycle::decide;
use crate::decide::why::{Explanation, Waiter, Why};
use crate::model::api::{ByFlavor, Kind, PodSet, Resources, Workload};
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
    pub state: EntryState,
    pub reason: String,
    /// The object holds quota that should have gone back.
    pub leaked: bool,
    pub workloads: Vec<String>,
    pub pod_sets: Vec<Line>,
    pub reserved: ByFlavor,
    pub pending: Resources,
    pub priority: Option<i32>,
    pub created: Option<Timestamp>,
    /// The entry is for the cluster that a RayService sends its requests to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub serving: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// The object's place in its ClusterQueue's line, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u32>,
    /// Workloads that the caller may not see could be ahead of the object too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub position_is_minimum: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preempted>,
    /// When the object was last paused, stopped, shrunk and disrupted, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Happening>,
    /// A table shows this as the state. `state` keeps its value, since programs wait for `Running`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unscheduled: Option<Unscheduled>,
    /// The pods claim DRA devices. `pending` leaves those out, and `reserved` has what Kueue counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub claims_devices: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<JobResult>,
    /// Since when Ray has been idle, if the cluster has an idle timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Timestamp>,
    /// When the notice ends that its evicted pods have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice_ends: Option<Timestamp>,
    /// When the notice ends that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_notice_ends: Option<Timestamp>,
    /// The MultiKueue worker cluster that runs the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_cluster: Option<String>,
    #[serde(skip)]
    pub questions: Questions,
}

impl Entry {
    pub(super) fn for_claim(
        row: Row,
        board: &Board,
        context: &Context,
        most_holders: usize,
    ) -> Self {
        let Row { claim, owner, .. } = row;
        let mut decision = decide(claim, context);
        let told = if sight::is_limited(context.catalog) {
            sight::keep_what_is_sure(&mut decision, claim, context)
        } else {
            Told::default()
        };
        let result = owner.and_then(JobResult::from_job);
        let (state, plain_reason) = row.state(&decision, result.as_ref(), context);
        let (asides, others): (Vec<_>, Vec<_>) = decision.standing.iter().partition(|event| {
            use Reason::{EvictionNotice, PriorityClassMissing, QuotaKept};
            matches!(event.reason, QuotaKept | PriorityClassMissing | EvictionNotice)
        });
        let event = others.first();
        let active = claim.service.map(|ray| &ray.status.active_service_status.ray_cluster_name);
        let mut entry = Self {
            namespace: claim.id.namespace.clone(),
            kind: row.target.kind.name().to_owned(),
            name: row.target.name.clone(),
            clusters: claim.clusters.iter().map(|cluster| cluster.meta.name.clone()).collect(),
            cluster_queue: match row.lines.first() {
                Some(line) => line.cluster_queue.clone(),
                None => usage::cluster_queue(claim, context),
            },
            state,
            reason: event.map_or(plain_reason, |event| event.message.clone()),
            leaked: row.leaks(&decision),
            pending: row.lines.iter().map(|set| set.pending.clone()).sum(),
            created: owner.and_then(|owner| owner.meta.creation_timestamp),
            serving: state == EntryState::Running
                && claim.subject.is_some_and(|ray| active == Some(&ray.meta.name)),
            result,
            worker_cluster: claim.workloads.iter().find_map(|w| w.status.cluster_name.clone()),
            history: history::happenings(owner, claim, context),
            questions: row.questions(&decision),
            ..Self::default()
        };
        let is_plain_wait = event.is_none_or(|event| event.reason == Reason::Waiting);
        entry.note_workloads(&claim.workloads, board);
        if let Some(waiting) = first_waiting(&claim.workloads) {
            entry.note_wait(waiting, board.place(&claim.workloads), board, most_holders);
            if let Some(explanation) = event.and_then(|event| event.explanation.as_deref()) {
                entry.summarize_refusal(explanation);
            }
            if is_plain_wait {
                entry.summarize_wait(waiting);
            }
        }

        entry.questions.told = Told { in_place_of: entry.reason.clone(), ..told };
        let are_others_hidden = context.catalog.unread.contains(&Kind::Workload);
        if are_others_hidden && first_waiting(&claim.workloads).is_some() {
            entry.questions.may_await_notice_at = Some(context.now);
        }
        entry.questions.doubtful_class = sight::doubtful_class(claim, context.catalog);

        if let Some(unscheduled) = &row.unscheduled {
            entry.add_cause(&unscheduled.sentence());
        }
        if let Some(why) = owner.iter().chain(&claim.subject).find_map(|ray| ray.rejection()) {
            let cause = format!("KubeRay rejects it, so correct its spec: {why}");
            match entry.state {
                EntryState::Idle | EntryState::Paused => entry.reason = cause,
                _ => entry.add_cause(&cause),
            }
        }
        for event in asides {
            entry.add_cause(&event.message);
        }
        if context.config.trial && owner.is_some_and(|owner| owner.kueues_queue().is_some()) {
            entry.add_cause("Kueue's built-in integration is in charge of it");
        }
        if let Some(idle) = idleness(claim, context) {
            let so_far = duration(context.now.duration_since(idle.since).as_secs());
            let left = duration(context.now.duration_until(idle.pauses_at(context.now)).as_secs());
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
        Self { pod_sets: row.lines, unscheduled: row.unscheduled, ..entry }
    }

    /// The entry of a Workload that is not Ray's.
    pub(super) fn for_other(workload: &Workload, board: &Board, most_holders: usize) -> Self {
        let why = match workload.refusal() {
            Some(refusal) => Why::KueueSays(refusal.message.clone()),
            None => Why::OtherNotItsTurn,
        };
        let explanation = Explanation { waiter: Waiter::Object, why };
        let (state, reason) = if !workload.has_reservation() {
            (EntryState::Waiting, explanation.to_string())
        } else if workload.eviction().is_some() {
            (EntryState::Stopping, "It is evicted".to_owned())
        } else if workload.is_admitted() {
            (EntryState::Admitted, "Not Ray's".to_owned())
        } else {
            (EntryState::Starting, Why::OtherAdmissionChecks.to_string())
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
            reason,
            pending: if workload.is_pending() {
                workload.total_charge()
            } else {
                Resources::default()
            },
            ..Self::default()
        };
        entry.note_workloads(&[workload], board);
        if let Some(waiting) = first_waiting(&[workload]) {
            entry.note_wait(waiting, board.place(&[workload]), board, most_holders);
            entry.summarize_refusal(&explanation);
            entry.summarize_wait(waiting);
        }
        entry
    }

    fn note_workloads(&mut self, workloads: &[&Workload], board: &Board) {
        self.workloads = workloads.iter().map(|workload| workload.meta.name.clone()).collect();
        self.reserved =
            workloads.iter().filter(|w| w.uses_quota()).map(|w| w.charge_by_flavor()).sum();
        let core = workloads.iter().rfind(|workload| !workload.is_burst());
        self.priority = core.map(|core| core.priority());
        self.created = self.created.or(core.and_then(|core| core.meta.creation_timestamp));
        self.preemption = Preempted::latest(&self.history, workloads, board.cache);
        let unfinished = workloads.iter().filter(|workload| !workload.is_finished());
        self.claims_devices = unfinished.flat_map(|w| &w.spec.pod_sets).any(PodSet::claims_devices);
    }

    fn note_wait(
        &mut self,
        waiting: &Workload,
        place: Option<Place>,
        board: &Board,
        most_holders: usize,
    ) {
        self.wait = Some(Wait::new(waiting, place, board, most_holders));
        if self.state == EntryState::Waiting {
            self.waiting_since = waiting.queued_at();
            self.position = place.map(|place| place.position);
            self.position_is_minimum = place.is_some_and(|place| !place.is_exact);
        }
    }

    /// If the reason only passes on Kueue's refusal, gives our shorter summary in its place.
    fn summarize_refusal(&mut self, Explanation { waiter, why }: &Explanation) {
        if let Some(Wait { kueue_says: Some(refusal), summary: Some(summary), .. }) = &self.wait
            && why.quotes(refusal)
        {
            self.reason = Explanation { waiter: waiter.clone(), why: summary.clone() }.to_string();
        }
    }

    /// If the whole object waits in line, makes our summary the reason, whatever Kueue has said.
    fn summarize_wait(&mut self, waiting: &Workload) {
        if let Some(Wait { summary: Some(summary), .. }) = &self.wait
            && self.state == EntryState::Waiting
            && waiting.is_in_line()
        {
            let waiter = Waiter::Workload { asked: waiting.total_charge().for_people() };
            self.reason = Explanation { waiter, why: summary.clone() }.to_string();
        }
    }

    /// Whether the object has uncovered pods or leaked quota.
    pub fn is_unsound(&self) -> bool {
        self.leaked || self.pod_sets.iter().any(|set| set.gap.is_some())
    }

    pub(super) fn add_cause(&mut self, cause: &str) {
        self.reason = format!("{}. {cause}", self.reason);
    }
}

/// The waiting Workload to explain. One that Kueue has refused comes first, since it has a message.
fn first_waiting<'a>(workloads: &[&'a Workload]) -> Option<&'a Workload> {
    let waiting = workloads.iter().copied().filter(|workload| {
        let is_held_burst = workload.is_burst() && workload.is_on_hold();
        workload.is_pending() && workload.is_active() && !is_held_burst
    });
    waiting.min_by_key(|workload| (workload.refusal().is_none(), workload.queue_order()))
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

//! What state a claim is in, and the reason for it.

use itertools::Itertools;

use super::job_result::JobResult;
use super::questions::Questions;
use super::sight;
use super::state::EntryState;
use super::unscheduled::Unscheduled;
use crate::decide::lifecycle::Decision;
use crate::decide::step::Effect;
use crate::decide::why::Why;
use crate::model::api::{ConditionType, Kind, Ray, Resources, Role, Target, keys};
use crate::model::cache::Cache;
use crate::model::claim::usage::{self, Line};
use crate::model::claim::{Claim, Context, Phase};

/// A claim with its figures, and the object that it is shown as.
pub struct Row<'a> {
    pub claim: &'a Claim<'a>,
    pub lines: Vec<Line>,
    pub unscheduled: Option<Unscheduled>,
    pub target: Target,
    pub(super) owner: Option<&'a Ray>,
}

impl<'a> Row<'a> {
    /// Returns `None` if nothing tells which object the claim belongs to.
    pub fn new(claim: &'a Claim<'a>, cache: &'a Cache, context: &Context) -> Option<Self> {
        let mut lines = usage::usage(claim, context);
        if context.catalog.are_settings_unread {
            sight::size_pending_pods(&mut lines, claim);
        }
        let service_without_clusters = cache
            .ray(&claim.id.uid)
            .filter(|ray| ray.kind() == Kind::RayService && !cache.has_clusters(ray));
        let owner = claim.owner().or(service_without_clusters);
        let target = match owner {
            Some(owner) => owner.target(),
            None => former_owner(claim, &lines)?,
        };
        let unscheduled = if lines.is_empty() { None } else { Unscheduled::find(claim, context) };
        Some(Self { claim, lines, unscheduled, target, owner })
    }

    /// Whether the claim holds quota that should have gone back.
    pub(super) fn leaks(&self, decision: &Decision) -> bool {
        decision.steps.iter().any(|step| step.effect == Effect::ReturnsQuota)
            && self.claim.workloads.iter().any(|workload| workload.uses_quota())
    }

    /// The state, and the reason to show if the decision has no notice.
    pub(super) fn state(
        &self,
        decision: &Decision,
        result: Option<&JobResult>,
        context: &Context,
    ) -> (EntryState, String) {
        if self.claim.subject.is_some_and(Ray::is_draining) {
            return (EntryState::Draining, "It will be deleted when its Ray jobs end".to_owned());
        }
        match (decision.phase, result) {
            (Phase::Resting | Phase::Unmanaged | Phase::LeftToBuiltIn, _) => {
                self.without_quota(result, context)
            }
            (Phase::Queued, _) => (EntryState::Waiting, self.why_queued(context).to_string()),
            (Phase::Reserved, _) => {
                (EntryState::Starting, format!("{} is reserved", self.reserved()))
            }
            _ if self.is_deleted() => {
                (EntryState::Deleted, self.with_kept_quota("It is deleted", decision))
            }
            (Phase::Stopping, _) => {
                let what = match self.claim.workloads.iter().find_map(|w| w.eviction()) {
                    Some(eviction) => format!("It is evicted ({})", eviction.reason),
                    None => "It is being stopped".to_owned(),
                };
                (EntryState::Stopping, self.with_kept_quota(&what, decision))
            }
            (_, Some(result)) => {
                (EntryState::Finished, self.with_kept_quota(&result.sentence(), decision))
            }
            (Phase::Ending, None) => {
                (EntryState::Stopping, self.with_kept_quota("It is suspended", decision))
            }
            // A notice says in which worker cluster the object runs, or why it does not.
            (Phase::Running, None) if self.owner.is_some_and(Ray::is_dispatched) => {
                let mut workloads = self.claim.workloads.iter();
                let is_ready =
                    workloads.any(|w| w.true_condition(ConditionType::PODS_READY).is_some());
                (if is_ready { EntryState::Running } else { EntryState::Starting }, String::new())
            }
            (Phase::Running, None) => self.running(),
        }
    }

    fn without_quota(&self, result: Option<&JobResult>, context: &Context) -> (EntryState, String) {
        if self.is_deleted() {
            return (EntryState::Deleted, "It holds no quota".to_owned());
        }
        if self.owner.is_some_and(|owner| context.is_wrapped(owner, None)) {
            let reason = "It is left to the Workload of the wrapper that owns it";
            return (EntryState::Unmanaged, reason.to_owned());
        }
        let is_unmanaged = self.owner.is_some_and(|owner| !context.manages(owner));
        if let Some(result) = result {
            let state = if is_unmanaged { EntryState::Unmanaged } else { EntryState::Finished };
            return (state, result.sentence());
        }
        let has_queue = self.owner.is_some_and(|owner| owner.queue().is_some());
        let (state, reason) = if is_unmanaged && has_queue && context.catalog.are_settings_unread {
            let reason =
                "It has no Workload. Your permissions hide whether rayquota is set to manage it";
            (EntryState::Unmanaged, reason)
        } else if is_unmanaged {
            (EntryState::Unmanaged, "It has no queue label, or its namespace is not managed")
        } else if self.claim.subject.is_some_and(Ray::is_idle_suspended) {
            (EntryState::Paused, "Set spec.idleSuspend to false to queue it again")
        } else if self.is_paused() {
            (EntryState::Paused, "Set spec.suspend to false to queue it again")
        } else {
            (EntryState::Idle, "It needs no quota now")
        };
        (state, reason.to_owned())
    }

    fn why_queued(&self, context: &Context) -> Why {
        if !self.claim.workloads.is_empty() {
            Why::JustQueued
        } else if self.owner.is_some_and(Ray::borrows_cluster) {
            Why::NoSelectedCluster
        } else if sight::is_limited(context.catalog) {
            Why::NoWorkloadForHiddenReason
        } else {
            Why::NoWorkload
        }
    }

    fn is_deleted(&self) -> bool {
        self.claim.subject.or(self.owner).is_none_or(|ray| ray.meta.is_terminating())
    }

    fn is_paused(&self) -> bool {
        let mut rays = self.owner.iter().chain(&self.claim.subject);
        rays.any(|ray| ray.is_paused() || (ray.kind() == Kind::RayService && ray.is_suspended()))
    }

    fn reserved(&self) -> String {
        self.lines.iter().map(|line| line.reserved.clone()).sum::<Resources>().for_people()
    }

    /// Adds to the sentence `what` how much stays reserved, and for which pods.
    fn with_kept_quota(&self, what: &str, decision: &Decision) -> String {
        let reserving = self.lines.iter().filter(|line| line.reserved_pods > 0);
        let mut pods = reserving.map(|line| match line.live_pods {
            0 if !self.leaks(decision) => format!("{} (to come)", line.pod_set),
            live => format!("{live} of {}", line.pod_set),
        });
        format!("{what}; {} stays reserved for {}", self.reserved(), pods.join(", "))
    }

    fn running(&self) -> (EntryState, String) {
        let live = self.claim.pods.iter().filter(|pod| pod.is_live());
        let count = live.clone().count();
        let ready = live.filter(|pod| pod.ready).count();
        let has_gated = self.claim.pods.iter().any(|pod| pod.gated.is_some());
        let pods = match count {
            0 if has_gated => "It has its quota, and its pods are at a scheduling gate".to_owned(),
            0 => "It has its quota, and no pod yet".to_owned(),
            1 if ready == 0 => "Its pod is not ready".to_owned(),
            1 => "1 pod".to_owned(),
            _ if ready < count => format!("{ready} of {count} pods are ready"),
            _ => format!("{count} pods"),
        };
        let reason = match self.lines.iter().map(|set| set.burst_pods).sum::<u32>() {
            0 => pods,
            bursts => format!("{pods}, {bursts} in bursts"),
        };
        (if ready == 0 { EntryState::Starting } else { EntryState::Running }, reason)
    }

    /// Why KubeRay cannot make the pods, such as a ResourceQuota.
    pub(super) fn replica_failure(&self) -> Option<&'a str> {
        let mut conditions = self.claim.running_clusters().flat_map(|ray| &ray.status.conditions);
        let failure = conditions.find(|c| c.kind == "ReplicaFailure" && c.is_true())?;
        // KubeRay's name for the fault comes first, and the API server's message last.
        failure.message.lines().next_back()
    }

    pub(super) fn questions(&self, decision: &Decision) -> Questions {
        let Self { claim, lines, owner, .. } = self;
        let mut questions = Questions::default();
        for step in &decision.steps {
            questions.due.extend(step.writes.iter().map(|write| step.cannot(write)));
        }
        let runs_here = decision.phase == Phase::Running
            && !owner.is_some_and(|ray| ray.has_ended() || ray.is_dispatched());
        if runs_here {
            let admitted_at = claim.workloads.iter().filter_map(|w| w.admitted_at()).min();
            if claim.pods.is_empty() && self.replica_failure().is_none() {
                questions.without_pods_since = admitted_at;
            }
            if lines.iter().any(awaits_submitter) {
                questions.without_submitter_since = admitted_at;
            }
        }
        if claim.pods.iter().any(|pod| pod.is_live() && !pod.ready && !pod.meta.is_terminating()) {
            questions.unready_claim = Some(claim.id.uid.clone());
        }
        questions
    }
}

fn awaits_submitter(line: &Line) -> bool {
    line.role == Role::Submitter && line.reserved_pods > 0 && line.live_pods == 0
}

/// The object that a claim belonged to, as the Workloads and pods that are left name it.
fn former_owner(claim: &Claim, lines: &[Line]) -> Option<Target> {
    let recorded = claim.workloads.iter().find_map(|w| Target::parse_ray("", &w.owner_name()?));
    if let Some(target) = recorded.or_else(|| claim.subject_target()) {
        return Some(target);
    }
    if lines.is_empty() {
        return None;
    }
    let mut live = claim.pods.iter().filter(|pod| pod.is_live());
    let cluster = live.find_map(|pod| pod.meta.label(keys::RAY_CLUSTER))?;
    Some(Target::new(Kind::RayCluster, "", cluster))
}

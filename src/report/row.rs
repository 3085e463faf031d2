//! What state a claim is in, and the reason for it.

use itertools::Itertools;

use super::causes::Questions;
use super::entry::State;
use super::job_result::JobResult;
use crate::decide::lifecycle::Decision;
use crate::decide::step::Effect;
use crate::model::api::{ConditionType, Kind, Ray, Resources, Role, Target, Workload, keys};
use crate::model::cache::Cache;
use crate::model::claim::usage::{self, Line};
use crate::model::claim::{Claim, Context, Phase};

/// A claim with its figures, and the object that it is shown as.
pub struct Row<'a> {
    pub claim: &'a Claim<'a>,
    pub lines: Vec<Line>,
    pub target: Target,
    pub(super) owner: Option<&'a Ray>,
}

impl<'a> Row<'a> {
    pub fn of(claim: &'a Claim<'a>, cache: &'a Cache, context: &Context) -> Option<Self> {
        let lines = usage::usage(claim, context);
        let idle_service = cache
            .ray(&claim.id.uid)
            .filter(|ray| ray.kind() == Kind::RayService && !cache.has_clusters(ray));
        let owner = claim.owner().or(idle_service);
        let leftover = || {
            let mut live = claim.pods.iter().filter(|pod| pod.is_live());
            let cluster = live.find_map(|pod| pod.meta.label(keys::RAY_CLUSTER))?;
            Some(Target::new(Kind::RayCluster, "", cluster)).filter(|_| !lines.is_empty())
        };
        let recorded = claim.workloads.iter().find_map(|w| Target::parse_ray("", &w.owner_name()?));
        let target = owner
            .map(Ray::target)
            .or(recorded)
            .or_else(|| claim.subject_target())
            .or_else(leftover)?;
        Some(Self { claim, lines, target, owner })
    }

    /// Whether it holds quota that should have gone back.
    pub(super) fn leaks(&self, decision: &Decision) -> bool {
        decision.steps.iter().any(|step| step.effect == Effect::ReturnsQuota)
            && self.claim.workloads.iter().any(|workload| workload.uses_quota())
    }

    pub(super) fn state(
        &self,
        decision: &Decision,
        result: Option<&JobResult>,
        context: &Context,
    ) -> (State, String) {
        let Self { claim, lines, owner, .. } = self;
        let reserved: Resources = lines.iter().map(|set| set.reserved.clone()).sum();
        let reserved = reserved.for_people();
        let keepers =
            lines.iter().filter(|set| set.reserved_pods > 0).map(|set| match set.live_pods {
                0 if !self.leaks(decision) => format!("{} (to come)", set.pod_set),
                live => format!("{live} of {}", set.pod_set),
            });
        let holds = |what: &str| {
            format!("{what}; {reserved} stays reserved for {}", keepers.clone().join(", "))
        };
        let is_deleted = claim.subject.or(*owner).is_none_or(|ray| ray.meta.is_terminating());
        let is_paused = owner
            .iter()
            .chain(&claim.subject)
            .any(|ray| ray.is_paused() || (ray.kind() == Kind::RayService && ray.is_suspended()));
        let ending = result.map(JobResult::sentence);
        let eviction = claim.workloads.iter().find_map(|workload| workload.eviction());
        let (state, reason) = match decision.phase {
            _ if claim.subject.is_some_and(Ray::is_draining) => {
                (State::Draining, "It will be deleted when its Ray jobs end")
            }
            Phase::Resting | Phase::Unmanaged => match (owner, &ending) {
                _ if is_deleted => (State::Deleted, "It holds no quota"),
                (Some(owner), _) if context.is_wrapped(owner, None) => {
                    (State::Unmanaged, "It is left to the Workload of the wrapper that owns it")
                }
                (Some(owner), None) if !context.manages(owner) => {
                    (State::Unmanaged, "It has no queue label, or its namespace is not managed")
                }
                (Some(owner), Some(ending)) if !context.manages(owner) => {
                    (State::Unmanaged, ending.as_str())
                }
                (_, Some(ending)) => (State::Finished, ending.as_str()),
                _ if claim.subject.is_some_and(Ray::is_idle_suspended) => {
                    (State::Paused, "Set spec.idleSuspend to false to queue it again")
                }
                _ if is_paused => (State::Paused, "Set spec.suspend to false to queue it again"),
                _ => (State::Idle, "It needs no quota now"),
            },
            Phase::Queued
                if claim.workloads.is_empty() && owner.is_some_and(Ray::borrows_cluster) =>
            {
                (State::Waiting, "It waits for the RayCluster that its clusterSelector names")
            }
            Phase::Queued if claim.workloads.is_empty() => {
                (State::Waiting, "It has no Workload yet; if that lasts, run `rayquota doctor`")
            }
            Phase::Queued => (State::Waiting, "It has just been queued"),
            Phase::Reserved => (State::Starting, &*format!("{reserved} is reserved")),
            _ if is_deleted => (State::Deleted, &*holds("It is deleted")),
            Phase::Stopping => {
                let evicted =
                    eviction.map(|eviction| format!("It is evicted ({})", eviction.reason));
                return (
                    State::Stopping,
                    holds(evicted.as_deref().unwrap_or("It is being stopped")),
                );
            }
            _ if ending.is_some() => (State::Finished, &*holds(&ending.unwrap_or_default())),
            Phase::Ending => (State::Stopping, &*holds("It is suspended")),
            // The notice says where it runs, or why it does not.
            Phase::Running if owner.is_some_and(Ray::is_dispatched) => {
                let is_ready =
                    |w: &&Workload| w.true_condition(ConditionType::PODS_READY).is_some();
                (
                    if claim.workloads.iter().any(is_ready) {
                        State::Running
                    } else {
                        State::Starting
                    },
                    "",
                )
            }
            Phase::Running => return self.running(),
        };
        (state, reason.to_owned())
    }

    fn running(&self) -> (State, String) {
        let live = self.claim.pods.iter().filter(|pod| pod.is_live());
        let (count, ready) = (live.clone().count(), live.filter(|pod| pod.ready).count());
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
        (if ready == 0 { State::Starting } else { State::Running }, reason)
    }

    /// Why KubeRay cannot make its pods, such as a ResourceQuota.
    pub(super) fn replica_failure(&self) -> Option<&'a str> {
        let mut conditions = self.claim.running_clusters().flat_map(|ray| &ray.status.conditions);
        let failure = conditions.find(|c| c.kind == "ReplicaFailure" && c.is_true())?;
        // Its own name for the fault comes first, and then the API server's words.
        failure.message.lines().next_back()
    }

    pub(super) fn questions(&self, decision: &Decision) -> Questions {
        let Self { claim, lines, owner, .. } = self;
        let runs = decision.phase == Phase::Running
            && !owner.is_some_and(|ray| ray.has_ended() || ray.is_dispatched());
        let admitted =
            claim.workloads.iter().filter_map(|w| w.admitted_at()).min().filter(|_| runs);
        let awaits_submitter =
            |set: &Line| set.role == Role::Submitter && set.reserved_pods > 0 && set.live_pods == 0;
        let has_unready =
            claim.pods.iter().any(|pod| pod.is_live() && !pod.ready && !pod.meta.is_terminating());
        let writes = decision
            .steps
            .iter()
            .flat_map(|step| step.writes.iter().map(|write| step.cannot(write)));
        Questions {
            due: writes.collect(),
            without_pods_since: admitted
                .filter(|_| claim.pods.is_empty() && self.replica_failure().is_none()),
            without_submitter_since: admitted.filter(|_| lines.iter().any(awaits_submitter)),
            unready_claim: has_unready.then(|| claim.id.uid.clone()),
        }
    }
}

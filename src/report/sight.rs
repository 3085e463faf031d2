//! Answering for a caller who may not read all that the controller decides by.
//!
//! `status` decides as the controller does. Without rayquota's settings, or the queues and flavors, it
//! could decide otherwise. So it goes by what the controller has done, and asks the controller's events
//! for the rest.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::SignedDuration;
use kube::core::{Expression, Selector};

use super::questions::Told;
use crate::decide::event::{Event, Reason};
use crate::decide::lifecycle::Decision;
use crate::decide::lifecycle::standing::unready_checks;
use crate::decide::step::Effect;
use crate::decide::why::{Waiter, Why};
use crate::model::api::{ConditionType, Kind, Ray, Workload, keys};
use crate::model::cache::Cache;
use crate::model::catalog::Catalog;
use crate::model::claim::desired_workload::CannotQueue;
use crate::model::claim::usage::{Line, usage};
use crate::model::claim::{Cause, Claim, Context, Facts, Phase};
use crate::model::config::Config;

/// Whether anything is hidden that a decision may depend on.
pub fn is_limited(catalog: &Catalog) -> bool {
    catalog.are_settings_unread || catalog.unread.iter().any(|kind| !kind.is_namespaced())
}

/// Words what the caller's permissions hide.
pub fn hidden(catalog: &Catalog) -> Vec<&'static str> {
    let mut hidden = BTreeSet::new();
    for kind in &catalog.unread {
        if kind.is_namespaced() {
            hidden.insert("other namespaces");
        } else if catalog.unread.contains(&Kind::ClusterQueue) {
            // One role grants ClusterQueues together with all other cluster-scoped kinds.
            hidden.insert("the queues' quotas");
        } else {
            hidden.insert(kind.plural());
        }
    }
    let mut hidden = Vec::from_iter(hidden);
    if catalog.are_settings_unread {
        hidden.push("rayquota's settings");
    }
    hidden
}

/// The settings to judge each claim by.
pub struct Settings<'a> {
    context: &'a Context<'a>,
    /// The namespaces in which rayquota has made a Workload.
    managed: BTreeSet<&'a str>,
}

impl<'a> Settings<'a> {
    pub fn new(cache: &'a Cache, context: &'a Context<'a>) -> Self {
        let ours = cache.workloads().filter(|workload| is_ours(workload));
        Self { context, managed: ours.map(|workload| workload.meta.namespace.as_str()).collect() }
    }

    /// The installed settings. If those are hidden, the defaults, except where the claim shows otherwise.
    pub fn for_claim(&self, claim: &Claim) -> Cow<'a, Config> {
        if !self.context.catalog.are_settings_unread {
            return Cow::Borrowed(self.context.config);
        }
        let mut config = self.context.config.clone();
        if was_taken_in(claim) {
            config.manage_jobs_without_queue_name = true;
            config.managed_jobs_namespace_selector = Selector::default();
        } else if self.may_be_left_alone(claim) {
            let no_namespace =
                Expression::In("kubernetes.io/metadata.name".to_owned(), BTreeSet::new());
            config.managed_jobs_namespace_selector = no_namespace.into();
        }
        if has_given_up_on_a_pod(claim, &Context { config: &config, ..*self.context }) {
            config.stuck_pod_timeout = SignedDuration::ZERO;
        }
        Cow::Owned(config)
    }

    /// Whether the object has run with no Workload, and nothing shows that it should have had one.
    fn may_be_left_alone(&self, claim: &Claim) -> bool {
        let Some(owner) = claim.owner() else { return false };
        let has_run = owner.has_ended() || claim.pods.iter().any(|pod| pod.is_live());
        let may_be_wrapped = owner.meta.any_controller().is_some();
        has_run
            && claim.workloads.is_empty()
            && (may_be_wrapped || !self.managed.contains(claim.id.namespace.as_str()))
    }
}

fn is_ours(workload: &Workload) -> bool {
    workload.meta.label(keys::CLAIM).is_some()
}

fn was_taken_in(claim: &Claim) -> bool {
    let is_marked = |ray: &Ray| {
        let marks = ray.marks();
        marks.is_paused || marks.was_created_suspended || marks.history.is_some()
    };
    claim.workloads.iter().any(|workload| is_ours(workload)) || claim.owner().is_some_and(is_marked)
}

/// The controller keeps the quota of a pod that is past its grace period, until it gives up on that pod.
fn has_given_up_on_a_pod(claim: &Claim, context: &Context) -> bool {
    let mut live = claim.pods.iter().filter(|pod| pod.is_live());
    live.any(|pod| pod.meta.deletion_timestamp.is_some_and(|end| end <= context.now))
        && usage(claim, context).iter().any(|line| line.gap.is_some())
}

/// The settings can add sidecars to a pod, and the claim's newest Workload for its PodSet has those.
pub fn size_pending_pods(lines: &mut [Line], claim: &Claim) {
    for line in lines.iter_mut().filter(|line| line.pending_pods > 0) {
        let mut newest_first = claim.workloads.iter().rev();
        if let Some(set) = newest_first.find_map(|workload| workload.pod_set(&line.pod_set)) {
            line.pending = set.template.spec.requests().times(line.pending_pods);
        }
    }
}

/// Takes out of the decision all that may rest on what is hidden.
/// Returns the reasons of the controller's events that can stand in for its first standing event.
pub fn keep_what_is_sure(decision: &mut Decision, claim: &Claim, context: &Context) -> Told {
    let facts = Facts::read(claim, context);
    let core = facts.reservation.core;
    if let Some(phase) = phase_if_sizes_agree(&facts) {
        decision.phase = phase;
        decision.steps.clear();
        let checks = core.and_then(unready_checks).map(Why::AdmissionChecks);
        decision.standing = Vec::from_iter(checks.map(|why| Event::waiting(Waiter::Object, why)));
    }
    let clusters = claim.subject.iter().chain(&claim.clusters).map(|ray| &ray.meta);
    let mut metas = claim.pods.iter().map(|pod| &pod.meta).chain(clusters);
    if context.catalog.are_settings_unread && metas.any(|meta| context.is_stuck(meta)) {
        // The controller may have been told to wait for longer.
        decision.steps.retain(|step| step.effect != Effect::ReturnsQuota);
    }

    let first = decision.standing.first().map(|event| event.reason);
    decision.standing.retain(|event| is_sure(event.reason, context.catalog));
    let since_reserved = core.and_then(Workload::reserved_at);
    if decision.phase == Phase::Reserved || first == Some(Reason::CannotStart) {
        let reasons = vec![Reason::CannotStart, Reason::MultiKueueUnsupported];
        return Told { reasons, since: since_reserved, ..Told::default() };
    }
    if let Some(reason) = first
        && !is_sure(reason, context.catalog)
    {
        return Told { reasons: vec![reason], ..Told::default() };
    }
    let is_held_back = decision.phase == Phase::Queued
        || (decision.phase == Phase::Unmanaged && claim.subject.is_some_and(Ray::is_suspended));
    if is_held_back && claim.workloads.is_empty() {
        let likeliest = missing_class(claim).map(|missing| Event::from(missing).message);
        return Told { reasons: vec![Reason::CannotQueue], likeliest, ..Told::default() };
    }
    // How to queue a service again depends on the release of KubeRay.
    let deactivation = claim.workloads.iter().find_map(|workload| workload.deactivation_by_kueue());
    match deactivation {
        Some(eviction) if claim.service.is_some() && decision.phase == Phase::Queued => Told {
            reasons: vec![Reason::Waiting, Reason::UpgradeWaiting],
            since: eviction.last_transition_time,
            ..Told::default()
        },
        _ => Told::default(),
    }
}

/// Hidden settings and flavors shape the PodSets. So if ours differ from the reserved ones, that does not
/// show that the controller will give the reservation up.
fn phase_if_sizes_agree(
    Facts { claim, subject, reservation, pods, cause, phase, .. }: &Facts,
) -> Option<Phase> {
    if matches!(cause, Some(Cause::Outgrown(_))) {
        return Some(Phase::Running);
    }
    // The settings may allow a shorter notice, which begins nearer to the time limit.
    let has_begun = claim.running_cluster().is_none()
        || pods.present.iter().any(|pod| pod.end_of_notice().is_some());
    if matches!(cause, Some(Cause::TimeLimit(_))) && !has_begun {
        return Some(Phase::Running);
    }
    let core = reservation.core?;
    let is_yet_to_start = subject.wants_to_run
        && pods.present.is_empty()
        && core.is_reserved_as_written()
        && core.true_condition(ConditionType::PODS_READY).is_none();
    if *phase == Phase::Ending && is_yet_to_start { Some(Phase::Reserved) } else { None }
}

fn is_sure(reason: Reason, catalog: &Catalog) -> bool {
    match reason {
        Reason::CannotStart => [Kind::ResourceFlavor, Kind::AdmissionCheck]
            .iter()
            .all(|kind| !catalog.unread.contains(kind)),
        // These name a timeout.
        Reason::PodStuck | Reason::DashboardSilent => !catalog.are_settings_unread,
        _ => true,
    }
}

/// What the controller would say if the priority class that the object names did not exist.
fn missing_class(claim: &Claim) -> Option<CannotQueue> {
    let name = claim.owner()?.meta.label(keys::PRIORITY_CLASS)?.to_owned();
    Some(CannotQueue::NoPriorityClass { kind: Kind::WorkloadPriorityClass, name })
}

/// The same in words, if the caller cannot look the class up, and the waiting core has not been given it.
pub fn doubtful_class(claim: &Claim, catalog: &Catalog) -> Option<String> {
    let core = claim.workloads.iter().find(|core| core.is_pending() && !core.is_burst())?;
    let given = core.spec.priority_class_ref.as_ref().map(|class| class.name.as_str());
    let named = claim.owner()?.meta.label(keys::PRIORITY_CLASS);
    if given == named || !catalog.unread.contains(&Kind::WorkloadPriorityClass) {
        return None;
    }
    Some(missing_class(claim)?.to_string())
}

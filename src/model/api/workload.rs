//! Kueue's Workload, v1beta2.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::eviction::{FAIR_SHARING, PreemptionMessage, Preemptor};
use super::{
    ByFlavor, Condition, ConditionType, Kind, Meta, Placement, PodSet, Resources, Role, StringMap,
    Target, keys,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(from = "StoredWorkload")]
pub struct Workload {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: WorkloadSpec,
    #[serde(skip_serializing)]
    pub status: WorkloadStatus,
}

#[derive(Deserialize)]
struct StoredWorkload {
    metadata: Meta,
    spec: WorkloadSpec,
    #[serde(default)]
    status: WorkloadStatus,
}

impl From<StoredWorkload> for Workload {
    fn from(StoredWorkload { metadata: meta, spec, mut status }: StoredWorkload) -> Self {
        let totals = std::mem::take(&mut status.pod_requests);
        let mut workload = Self { meta, spec, status };
        // Kueue's scheduler writes `resourceRequests` with its refusal, and never clears them. After
        // a refusal by any other part of Kueue, they are outdated.
        let is_refused_by_scheduler = workload.refusal().is_some_and(|refusal| {
            !matches!(refusal.reason.as_str(), "Inadmissible" | "PendingEvaluation")
        });
        if is_refused_by_scheduler {
            for PodRequest { name, resources } in totals {
                let Some(set) = workload.pod_set(&name) else { continue };
                let pods = workload.held(set);
                let resources = resources.map(|total| total.share(pods));
                workload.status.pod_requests.push(PodRequest { name, resources });
            }
        }
        workload
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub queue_name: String,
    pub pod_sets: Vec<PodSet>,
    pub priority_class_ref: Option<PriorityClassRef>,
    pub priority: Option<i32>,
    pub maximum_execution_time_seconds: Option<i32>,
    pub active: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct PriorityClassRef {
    pub group: String,
    pub kind: String,
    pub name: String,
}

/// Serializes as a merge patch: `admission` and `reclaimablePods` clear when they are empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub conditions: Vec<Condition>,
    pub admission: Option<Admission>,
    pub reclaimable_pods: Vec<Reclaimable>,
    pub accumulated_past_execution_time_seconds: Option<i64>,
    #[serde(skip_serializing)]
    pub admission_checks: Vec<CheckState>,
    /// The MultiKueue worker cluster that has admitted the Workload.
    #[serde(skip_serializing)]
    pub cluster_name: Option<String>,
    #[serde(skip_serializing)]
    pub nominated_cluster_names: Vec<String>,
    #[serde(skip_serializing, rename = "resourceRequests")]
    pub pod_requests: Vec<PodRequest>,
    #[serde(skip_serializing)]
    pub requeue_state: RequeueState,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RequeueState {
    /// How often the Workload's pods were not ready in time. Kueue's backoff and its limit go by this.
    pub count: u32,
}

/// What Kueue would charge for one pod of a PodSet that waits.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PodRequest {
    pub name: String,
    #[serde(default)]
    pub resources: Resources,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    pub cluster_queue: String,
    pub pod_set_assignments: Vec<Assignment>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignment {
    pub name: String,
    /// By resource name.
    pub flavors: StringMap,
    pub resource_usage: Resources,
    pub count: Option<u32>,
    #[serde(skip_serializing)]
    pub topology_assignment: Option<Value>,
    /// Set if Kueue assigns the topology only once the admission checks have passed.
    #[serde(skip_serializing)]
    pub delayed_topology_request: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Reclaimable {
    pub name: String,
    pub count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckState {
    pub name: String,
    pub state: String,
    pub message: String,
    pub pod_set_updates: Vec<PodSetUpdate>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PodSetUpdate {
    pub name: String,
    #[serde(flatten)]
    pub placement: Placement,
}

impl Workload {
    pub const OPTIONAL: &str = "optional";

    pub fn is_burst(&self) -> bool {
        self.meta.label(keys::BURST).is_some()
    }

    /// Whether this is a burst for workers that are welcome, but not needed.
    pub fn is_optional(&self) -> bool {
        self.meta.label(keys::BURST) == Some(Self::OPTIONAL)
    }

    /// Whether the Workload's pods must go.
    pub fn is_revoked(&self) -> bool {
        self.eviction().is_some() || self.meta.is_terminating()
    }

    pub fn is_deactivated_by_hand(&self) -> bool {
        !self.is_active() && self.deactivation_by_kueue().is_none()
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or(0)
    }

    pub fn target(&self) -> Target {
        Target::for_object(Kind::Workload, &self.meta)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn true_condition(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.is_true())
    }

    pub fn is_finished(&self) -> bool {
        self.true_condition(ConditionType::FINISHED).is_some()
    }

    pub fn is_active(&self) -> bool {
        self.spec.active != Some(false)
    }

    pub fn has_reservation(&self) -> bool {
        self.true_condition(ConditionType::QUOTA_RESERVED).is_some() && !self.is_finished()
    }

    /// Whether the ClusterQueue counts this Workload. Kueue stops counting at its deactivation.
    pub fn uses_quota(&self) -> bool {
        self.has_reservation() && self.is_active()
    }

    /// Whether a finalizer that is ours to remove keeps the Workload.
    pub fn is_guarded(&self) -> bool {
        self.meta.has_finalizer(keys::PODS_FINALIZER)
            || self.meta.has_finalizer(keys::IN_USE_FINALIZER)
    }

    /// Whether the Workload is ours, and has no owner by which the built-in integration could find it.
    pub fn is_hidden_from_built_in(&self) -> bool {
        self.meta.label(keys::CLAIM).is_some() && self.meta.any_controller().is_none()
    }

    pub fn unguard(&mut self) {
        self.meta.set_finalizer(keys::PODS_FINALIZER, false);
        self.meta.set_finalizer(keys::IN_USE_FINALIZER, false);
    }

    pub fn is_pending(&self) -> bool {
        !self.has_reservation() && !self.is_finished()
    }

    pub fn is_on_hold(&self) -> bool {
        self.condition(ConditionType::QUOTA_RESERVED).is_some_and(|c| c.reason == "OnHold")
    }

    /// Under `ConcurrentAdmission`, Kueue makes a copy of a Workload for each flavor, labels and all.
    /// Kueue shows a copy's admission on the original.
    pub fn is_variant(&self) -> bool {
        self.meta.controller_of_kind(Kind::Workload).is_some()
    }

    /// Kueue's reason for not admitting the Workload, if the reason is about the present spec.
    pub fn refusal(&self) -> Option<&Condition> {
        self.condition(ConditionType::QUOTA_RESERVED).filter(|verdict| {
            !verdict.is_true() && verdict.observed_generation == Some(self.meta.generation)
        })
    }

    /// Whether the Workload waits for nothing but its turn and its quota.
    pub fn is_in_line(&self) -> bool {
        self.is_pending()
            && self.is_active()
            && !self.is_on_hold()
            && self.condition(ConditionType::REQUEUED).is_none_or(Condition::is_true)
            && self.meta.annotation(keys::GATED_BY).is_none_or(str::is_empty)
    }

    /// Whether Kueue has refused the present spec for something other than a lack of quota, such as
    /// the namespace or a LimitRange. Only the message tells.
    pub fn is_refused_for_more_than_quota(&self) -> bool {
        const ABOUT_QUOTA: [&str; 5] =
            ["couldn't assign flavors", "Workload ", "Bypassed ", "flavor ", "PodSet "];
        let message = self.refusal().map_or("", |refusal| &refusal.message);
        !message.is_empty() && !ABOUT_QUOTA.iter().any(|start| message.starts_with(start))
    }

    /// Kueue takes the Workloads of a queue in the order of this key.
    pub fn queue_order(&self) -> (Reverse<i32>, Option<Timestamp>, &str) {
        let since = match self.failed_attempt() {
            Some(eviction) => eviction.last_transition_time,
            None => self.meta.creation_timestamp,
        };
        (Reverse(self.priority()), since, &self.meta.uid)
    }

    /// The eviction after which Kueue sends the Workload to the back of its queue, and counts the retry.
    pub fn failed_attempt(&self) -> Option<&Condition> {
        self.eviction().filter(|eviction| {
            matches!(eviction.reason.as_str(), "PodsReadyTimeout" | "AdmissionCheck")
        })
    }

    /// The Workload with each PodSet at its `minCount`, which is the least that Kueue may admit.
    pub fn at_min_counts(&self) -> Self {
        let mut least = self.clone();
        for set in &mut least.spec.pod_sets {
            set.count = set.min_count.unwrap_or(set.count);
        }
        least
    }

    /// When the Workload last joined its queue.
    pub fn queued_at(&self) -> Option<Timestamp> {
        let left_last_run =
            self.condition(ConditionType::PODS_READY).filter(|c| c.reason == "WaitForStart");
        let requeued = self.condition(ConditionType::REQUEUED);
        let times = [left_last_run, requeued].map(|condition| condition?.last_transition_time);
        times.into_iter().max().flatten().or(self.meta.creation_timestamp)
    }

    pub fn reserved_at(&self) -> Option<Timestamp> {
        self.true_condition(ConditionType::QUOTA_RESERVED)?.last_transition_time
    }

    pub fn admitted_at(&self) -> Option<Timestamp> {
        self.true_condition(ConditionType::ADMITTED)?.last_transition_time
    }

    pub fn is_admitted(&self) -> bool {
        self.uses_quota() && self.true_condition(ConditionType::ADMITTED).is_some()
    }

    pub fn eviction(&self) -> Option<&Condition> {
        self.true_condition(ConditionType::EVICTED)
    }

    /// The UID of the Workload that fair sharing last preempted this one for. Only the message tells,
    /// and Kueue keeps that message when it admits this Workload again.
    pub fn fair_sharing_preemptor(&self) -> Option<&str> {
        let message = &self.condition(ConditionType::PREEMPTED)?.message;
        match PreemptionMessage::parse(message)? {
            PreemptionMessage {
                preemptor: Preemptor::Uid(uid),
                policy: Some(FAIR_SHARING),
                ..
            } => Some(uid),
            _ => None,
        }
    }

    /// The eviction by which Kueue itself, and not a person, took the Workload out of its queue.
    pub fn deactivation_by_kueue(&self) -> Option<&Condition> {
        self.eviction()
            .filter(|eviction| !self.is_active() && eviction.reason.starts_with("DeactivatedDueTo"))
    }

    /// The eviction by which Kueue deactivated the Workload, if an admission check has rejected it.
    pub fn rejection(&self) -> Option<&Condition> {
        self.deactivation_by_kueue().filter(|eviction| eviction.reason.ends_with("AdmissionCheck"))
    }

    /// The object that the user made, as `Kind/name`. That object may be gone.
    pub fn owner_name(&self) -> Option<String> {
        if let Some(owner) = self.meta.any_controller() {
            return Some(format!("{}/{}", owner.kind, owner.name));
        }
        self.meta.annotation(keys::OWNER).or(self.meta.annotation(keys::SUBJECT)).map(str::to_owned)
    }

    /// The owner's name, or the Workload's own if it has no owner.
    pub fn object_name(&self) -> String {
        self.owner_name().unwrap_or_else(|| self.target().to_string())
    }

    /// The subject of the claim that the Workload was made for. The subject may be gone.
    pub fn subject(&self) -> Option<Target> {
        let namespace = &self.meta.namespace;
        if let Some(recorded) = self.meta.annotation(keys::SUBJECT) {
            return Target::parse_ray(namespace, recorded);
        }
        let (kind, owner) = self.meta.ray_controller()?;
        Some(Target::new(kind, namespace, &owner.name))
    }

    pub fn cluster_queue(&self) -> Option<&str> {
        Some(&self.status.admission.as_ref()?.cluster_queue)
    }

    pub fn pod_set(&self, name: &str) -> Option<&PodSet> {
        self.spec.pod_sets.iter().find(|set| set.name == name)
    }

    /// Each PodSet, with this Workload.
    pub fn sets(&self) -> impl Iterator<Item = (&Self, &PodSet)> {
        self.spec.pod_sets.iter().map(move |set| (self, set))
    }

    pub fn has_head(&self) -> bool {
        self.pod_set(Role::Head.name()).is_some()
    }

    pub fn holds_nothing(&self) -> bool {
        self.spec.pod_sets.iter().all(|set| self.held(set) == 0)
    }

    /// Whether Kueue's integration or a user made the Workload, and we have not brought it up to date since.
    pub fn is_adopted(&self) -> bool {
        self.meta.annotation(keys::DIGEST).is_none()
    }

    pub fn assignment(&self, pod_set: &str) -> Option<&Assignment> {
        let assignments = &self.status.admission.as_ref()?.pod_set_assignments;
        assignments.iter().find(|assignment| assignment.name == pod_set)
    }

    /// Whether Kueue has given the PodSet's pods their topology domains.
    pub fn has_topology(&self, pod_set: &str) -> bool {
        self.assignment(pod_set).is_some_and(|assigned| assigned.topology_assignment.is_some())
    }

    /// Whether any PodSet has topology domains, or is going to get them.
    pub fn is_topology_aware(&self) -> bool {
        let mut assignments = self.status.admission.iter().flat_map(|all| &all.pod_set_assignments);
        assignments.any(|assigned| {
            assigned.topology_assignment.is_some() || assigned.delayed_topology_request.is_some()
        })
    }

    pub fn reclaimed(&self, pod_set: &str) -> u32 {
        let mut entries = self.status.reclaimable_pods.iter();
        entries.find(|entry| entry.name == pod_set).map_or(0, |entry| entry.count)
    }

    /// How many pods of the set the Workload stands for, after those given back.
    pub fn held(&self, set: &PodSet) -> u32 {
        let assigned = self.assignment(&set.name).and_then(|assignment| assignment.count);
        set.count.saturating_sub(self.reclaimed(&set.name)).min(assigned.unwrap_or(u32::MAX))
    }

    pub fn held_sets(&self) -> Vec<PodSet> {
        self.spec
            .pod_sets
            .iter()
            .map(|set| PodSet { count: self.held(set), ..set.clone() })
            .collect()
    }

    /// Whether the reservation is for the present spec. Kueue can admit a spec that has just been updated.
    pub fn is_reserved_as_written(&self) -> bool {
        let seen =
            self.condition(ConditionType::QUOTA_RESERVED).and_then(|c| c.observed_generation);
        seen.is_none_or(|generation| generation == self.meta.generation)
            && self.spec.pod_sets.iter().all(|set| self.held(set) == set.count)
    }

    /// For how many seconds the Workload has been admitted, over all its reservations.
    pub fn time_used(&self, now: Timestamp) -> i64 {
        let current =
            self.admitted_at().map_or(0, |since| now.duration_since(since).as_secs().max(0));
        self.status.accumulated_past_execution_time_seconds.unwrap_or(0).saturating_add(current)
    }

    /// What the queue is charged for the set, or will be once the Workload is admitted.
    pub fn charge(&self, set: &PodSet) -> Resources {
        let each = match self.assignment(&set.name) {
            Some(assigned) => {
                let count = assigned.count.unwrap_or(set.count);
                assigned.resource_usage.map(|total| total.share(count))
            }
            None => set.template.spec.requests(),
        };
        each.times(self.held(set))
    }

    pub fn total_charge(&self) -> Resources {
        self.spec.pod_sets.iter().map(|set| self.charge(set)).sum()
    }

    /// The charge on each flavor, which is empty until Kueue has assigned flavors.
    pub fn charge_by_flavor(&self) -> ByFlavor {
        self.spec.pod_sets.iter().filter_map(|set| self.set_charge_by_flavor(set)).sum()
    }

    fn set_charge_by_flavor(&self, set: &PodSet) -> Option<ByFlavor> {
        let flavors = &self.assignment(&set.name)?.flavors;
        let charge = self.charge(set);
        let placed = |(resource, amount)| Some((flavors.text(resource)?, resource, amount));
        Some(charge.iter().filter_map(placed).collect())
    }
}

impl WorkloadSpec {
    pub fn set_priority(&mut self, class_kind: Kind, class: &str, value: Option<i32>) {
        self.priority_class_ref = Some(PriorityClassRef {
            group: class_kind.group().to_owned(),
            kind: class_kind.name().to_owned(),
            name: class.to_owned(),
        });
        self.priority = value;
    }

    pub fn copy_priority(&mut self, other: &Self) {
        self.priority_class_ref.clone_from(&other.priority_class_ref);
        self.priority = other.priority;
    }
}

impl WorkloadStatus {
    pub fn reclaim(&mut self, pod_set: &str, count: u32) {
        self.reclaimable_pods.retain(|entry| entry.name != pod_set);
        self.reclaimable_pods.push(Reclaimable { name: pod_set.to_owned(), count });
    }
}

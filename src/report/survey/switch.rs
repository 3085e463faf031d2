//! What rayquota would reserve for the objects that exist, and which it would refuse.

use std::collections::BTreeMap;

use serde::Serialize;

use super::tally::weight;
use crate::decide::bursts::replicas::check_waiting_pods;
use crate::decide::edits::Refusal;
use crate::decide::lifecycle::decide;
use crate::model::api::{ClusterQueue, PodSet, Quantity, Ray, Resources, Workload};
use crate::model::cache::Cache;
use crate::model::claim::usage::cluster_queue;
use crate::model::claim::{Claim, Context, Facts};
use crate::model::config::QuotaRules;
use crate::model::podsets::{faults, pod_sets, worker_set};

#[derive(Default, Serialize)]
pub struct Switch {
    /// The ClusterQueues whose figures would change.
    pub queues: BTreeMap<String, QueueChange>,
    /// By object, why it could not be created or admitted again as it is.
    pub refused: BTreeMap<String, String>,
    /// The running objects that the switch itself would stop.
    pub interrupted: Vec<String>,
}

/// The figures of a queue's Ray objects. Those for `then` hold once each has been admitted anew.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueChange {
    pub reserved: Resources,
    pub reserved_then: Resources,
    pub pending: Resources,
    pub pending_then: Resources,
}

impl QueueChange {
    pub fn is_changed(&self) -> bool {
        !self.moved().is_empty()
    }

    /// By how much each resource changes, up or down.
    fn moved(&self) -> Resources {
        let pairs = [(&self.reserved, &self.reserved_then), (&self.pending, &self.pending_then)];
        pairs.into_iter().flat_map(|(now, then)| [now.beyond(then), then.beyond(now)]).sum()
    }

    pub fn weight(&self) -> impl Ord + use<> {
        weight(&self.moved())
    }
}

impl Switch {
    pub(super) fn add(
        &mut self,
        name: &str,
        claim: &Claim,
        owner: Option<&Ray>,
        cache: &Cache,
        context: &Context,
    ) {
        let facts = Facts::read(claim, context);
        let waiting_service = owner.filter(|_| claim.subject.is_none());
        let is_wanted = facts.subject.wants_to_run || waiting_service.is_some();
        let sets = match waiting_service {
            Some(service) => pod_sets(service, &context.pod_set_rules(service)),
            None => facts.subject.pod_sets.clone(),
        };
        if is_wanted && let Some(why) = owner.and_then(|owner| refusal(owner, &sets, context)) {
            self.refused.insert(name.to_owned(), why);
        }
        let runs = is_wanted && claim.running_cluster().is_some();
        if runs
            && facts.reservation.eviction().is_none()
            && decide(claim, context).steps.iter().any(|step| step.effect.interrupts())
        {
            self.interrupted.push(name.to_owned());
        }

        let held: Vec<&Workload> =
            claim.workloads.iter().copied().filter(|workload| workload.uses_quota()).collect();
        let queue_name = match held.first().and_then(|workload| workload.cluster_queue()) {
            Some(name) => name.to_owned(),
            None => cluster_queue(claim, context),
        };
        // A prebuilt Workload stays as its user made it.
        if queue_name.is_empty() || claim.prebuilt_in_use().is_some() {
            return;
        }
        let tariff = Tariff {
            queue: cache.cluster_queue(&queue_name),
            rules: context.catalog.quota_rules.as_ref(),
        };
        let reserved: Resources = held.iter().map(|workload| workload.total_charge()).sum();
        let waiting = facts.reservation.waiting_cores.first();
        let pending = waiting.map(|workload| tariff.for_waiting(workload)).unwrap_or_default();
        let wanted: Resources = sets.iter().map(|set| tariff.for_set(set, claim)).sum();
        if is_wanted && let Some(resource) = tariff.first_without_quota(&wanted.beyond(&pending)) {
            let why =
                format!("it needs {resource}, and ClusterQueue {queue_name} has no quota for that");
            self.refused.entry(name.to_owned()).or_insert(why);
        }

        let change = self.queues.entry(queue_name).or_default();
        change.reserved.add(&tariff.covered(&reserved));
        if !is_wanted {
            let live = claim.pods.iter().filter(|pod| pod.is_live());
            let used = live.map(|pod| tariff.for_pod(&pod.requests)).sum();
            change.reserved_then.add(&tariff.covered(&used));
        } else if runs || !held.is_empty() {
            change.reserved_then.add(&tariff.covered(&wanted));
        } else if waiting.is_none_or(|workload| workload.is_active()) {
            change.pending.add(&tariff.covered(&pending));
            change.pending_then.add(&tariff.covered(&wanted));
        }
    }
}

/// Why the webhook would refuse the object if it were new.
fn refusal(ray: &Ray, sets: &[PodSet], context: &Context) -> Option<String> {
    if let Some(fault) = faults(ray, sets, context.catalog.versions.pod_set_limit).first() {
        return Some(fault.to_string());
    }
    let rules = context.pod_set_rules(ray);
    for group in ray.worker_groups().iter().filter(|group| ray.autoscales() && group.has_range()) {
        if worker_set(ray, &group.pod_set(), &rules).is_some_and(|set| !set.can_burst()) {
            return Some(Refusal::AutoscalesInOneDomain(group.group_name.clone()).to_string());
        }
    }
    check_waiting_pods(ray).err().map(|refusal| refusal.to_string())
}

/// How one ClusterQueue charges for pods. Either part is `None` if it could not be read.
struct Tariff<'a> {
    queue: Option<&'a ClusterQueue>,
    rules: Option<&'a QuotaRules>,
}

impl Tariff<'_> {
    fn for_pod(&self, requests: &Resources) -> Resources {
        let charge = self.rules.map_or_else(|| requests.clone(), |rules| rules.charge(requests));
        self.with_the_pod_itself(charge)
    }

    fn with_the_pod_itself(&self, mut charge: Resources) -> Resources {
        if self.queue.is_some_and(|queue| queue.covers("pods")) {
            charge.fill_from(&Resources::from_iter([("pods", Quantity::milli(1000))]));
        }
        charge
    }

    /// Leaves out the workers that wait for quota, as they would after the switch too.
    fn for_set(&self, set: &PodSet, claim: &Claim) -> Resources {
        let gated = claim.pods.iter().filter(|pod| pod.awaits_quota() && pod.belongs_to(set));
        let pods = set.count.saturating_sub(gated.count().try_into().unwrap_or(u32::MAX));
        self.for_pod(&set.template.spec.requests()).times(pods)
    }

    /// Kueue's own figures come first, as only they include a LimitRange's defaults.
    fn for_waiting(&self, workload: &Workload) -> Resources {
        let charge = |set: &PodSet| {
            let each = match workload.status.pod_requests.iter().find(|one| one.name == set.name) {
                Some(by_kueue) => self.with_the_pod_itself(by_kueue.resources.clone()),
                None => self.for_pod(&set.template.spec.requests()),
            };
            each.times(workload.held(set))
        };
        workload.spec.pod_sets.iter().map(charge).sum()
    }

    fn covered(&self, amounts: &Resources) -> Resources {
        amounts.only(|resource| self.queue.is_none_or(|queue| queue.covers(resource)))
    }

    /// A resource for lack of which Kueue would never admit these amounts.
    fn first_without_quota(&self, amounts: &Resources) -> Option<String> {
        let queue = self.queue?;
        if self.rules?.ignores_undeclared() {
            return None;
        }
        amounts.names_by_interest().find(|resource| !queue.covers(resource)).map(str::to_owned)
    }
}

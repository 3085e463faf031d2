//! A short view of a claim that has many bursts.
//!
//! A cluster that grows one worker at a time has a burst for each worker. Nearly all of them are at
//! rest, and they are alike. The short view shows one burst of each kind, and counts the others, so
//! that adding a worker costs the same at any size.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::Cache;
use super::links::Link;
use crate::model::api::{
    ConditionType, Kind, Object, Pod, Resources, StringMap, Target, Workload, keys,
};
use crate::model::claim::{Claim, ClaimId};

/// The bursts that are left out of one claim. A lost summary is rebuilt from the whole claim.
#[derive(Default)]
pub struct Summary {
    /// Bursts and their pods, sorted by UID as the cache's index is.
    left_out: Vec<Arc<Object>>,
    kinds: Vec<LeftOut>,
}

/// The bursts of one kind that are left out.
struct LeftOut {
    likeness: Likeness,
    count: u32,
    last_created: Option<Timestamp>,
    last_reserved: Option<Timestamp>,
}

/// All that the rules and the meter can tell two bursts apart by, once both are at rest.
#[derive(Clone, PartialEq)]
struct Likeness {
    is_optional: bool,
    priority: i32,
    cluster_queue: String,
    pod_set: String,
    flavors: StringMap,
    reserved: Resources,
    has_topology: bool,
    has_checks: bool,
    pods: usize,
    used: Resources,
}

/// A burst that is admitted and full of ready pods, and needs nothing from us.
struct AtRest<'a> {
    burst: &'a Workload,
    pods: Vec<&'a Pod>,
    likeness: Likeness,
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.left_out.is_empty()
    }

    /// The claim, without the bursts that another one stands for.
    pub fn claim<'a>(&mut self, cache: &'a Cache, id: &ClaimId) -> Claim<'a> {
        if let Some(claim) = self.shorten(cache, id) {
            return claim;
        }
        *self = Self::default();
        self.shorten(cache, id).unwrap_or_else(|| cache.claim(id))
    }

    /// The short view, or `None` if a burst that was left out must be looked at again.
    fn shorten<'a>(&mut self, cache: &'a Cache, id: &ClaimId) -> Option<Claim<'a>> {
        let mut claim = cache.claim_from(id, self.other_members(cache, id)?.into_iter());
        if has_stray_pod(&claim) || claim.pods.iter().any(|pod| self.is_named_by(pod, cache)) {
            return None;
        }

        let mut at_rest = bursts_at_rest(&claim);
        // The rules ask which burst was created last and which got quota last, so those are shown.
        at_rest.sort_by_key(|found| Reverse(found.burst.reserved_at()));
        let mut shown: Vec<&AtRest> = Vec::new();
        let mut hidden: Vec<&AtRest> = Vec::new();
        for found in &at_rest {
            let created = found.burst.meta.creation_timestamp;
            let stands_for_it = |other: &&AtRest| {
                other.likeness == found.likeness && other.burst.meta.creation_timestamp >= created
            };
            if shown.iter().any(stands_for_it) {
                hidden.push(found);
            } else {
                shown.push(found);
            }
        }

        let mut hidden_uids = HashSet::new();
        for AtRest { burst, pods, likeness } in hidden {
            self.count(burst, likeness);
            for meta in pods.iter().map(|pod| &pod.meta).chain([&burst.meta]) {
                self.leave_out(&cache.objects.get(&meta.uid)?.object);
                hidden_uids.insert(&meta.uid);
            }
        }
        claim.workloads.retain(|workload| !hidden_uids.contains(&workload.meta.uid));
        claim.pods.retain(|pod| !hidden_uids.contains(&pod.meta.uid));
        for kind in &self.kinds {
            let alike = || shown.iter().filter(|found| found.likeness == kind.likeness);
            let example = alike().find(|found| found.burst.reserved_at() >= kind.last_reserved)?;
            if !alike().any(|found| found.burst.meta.creation_timestamp >= kind.last_created) {
                return None;
            }
            claim.left_out.push((example.burst, kind.count));
        }
        Some(claim)
    }

    /// The claim's objects that are not left out, or `None` if one that is left out has changed.
    /// The cache replaces an object that changes, so comparing pointers is enough.
    fn other_members<'a>(&self, cache: &'a Cache, id: &ClaimId) -> Option<Vec<&'a Object>> {
        let mut left_out = self.left_out.iter().peekable();
        let mut others = Vec::new();
        for member in cache.index.get(&Link::Claim(id.clone())).into_iter().flatten() {
            if left_out.next_if(|known| Arc::ptr_eq(known, member)).is_none() {
                others.push(&**member);
            }
        }
        if left_out.peek().is_none() { Some(others) } else { None }
    }

    /// Whether a pod that has lost our label names a burst that is left out.
    fn is_named_by(&self, pod: &Pod, cache: &Cache) -> bool {
        if self.is_empty() {
            return false;
        }
        let Some(name) = pod.meta.annotation(keys::WORKLOAD) else { return false };
        let burst = cache.named(Target::new(Kind::Workload, &pod.meta.namespace, name));
        burst.is_some_and(|burst| self.position(burst).is_ok())
    }

    fn position(&self, object: &Object) -> Result<usize, usize> {
        self.left_out.binary_search_by(|other| other.meta().uid.cmp(&object.meta().uid))
    }

    fn leave_out(&mut self, object: &Arc<Object>) {
        if let Err(place) = self.position(object) {
            self.left_out.insert(place, Arc::clone(object));
        }
    }

    fn count(&mut self, burst: &Workload, likeness: &Likeness) {
        let last_created = burst.meta.creation_timestamp;
        let last_reserved = burst.reserved_at();
        match self.kinds.iter_mut().find(|kind| kind.likeness == *likeness) {
            Some(kind) => {
                kind.count = kind.count.saturating_add(1);
                kind.last_created = kind.last_created.max(last_created);
                kind.last_reserved = kind.last_reserved.max(last_reserved);
            }
            None => {
                let likeness = likeness.clone();
                self.kinds.push(LeftOut { likeness, count: 1, last_created, last_reserved });
            }
        }
    }
}

/// Whether a pod's burst is not shown, or has no quota. Such a pod is charged to another Workload.
fn has_stray_pod(claim: &Claim) -> bool {
    let with_quota = claim.workloads.iter().filter(|workload| workload.has_reservation());
    let uids: HashSet<&str> = with_quota.map(|workload| workload.meta.uid.as_str()).collect();
    let unfinished = claim.pods.iter().filter(|pod| !pod.ended);
    unfinished.filter_map(|pod| pod.meta.label(keys::BURST_UID)).any(|uid| !uids.contains(uid))
}

fn bursts_at_rest<'a>(claim: &Claim<'a>) -> Vec<AtRest<'a>> {
    let mut pods_by_burst: HashMap<&str, Vec<&Pod>> = HashMap::new();
    for &pod in &claim.pods {
        if let Some(uid) = pod.meta.label(keys::BURST_UID) {
            pods_by_burst.entry(uid).or_default().push(pod);
        }
    }
    let mut at_rest = Vec::new();
    for &burst in &claim.workloads {
        if let Some(pods) = pods_by_burst.remove(burst.meta.uid.as_str())
            && let Some(likeness) = likeness_at_rest(burst, &pods)
        {
            at_rest.push(AtRest { burst, pods, likeness });
        }
    }
    at_rest
}

/// The burst's likeness, or `None` if the burst is not at rest.
fn likeness_at_rest(burst: &Workload, pods: &[&Pod]) -> Option<Likeness> {
    let [set] = &burst.spec.pod_sets[..] else { return None };
    let is_settled = burst.is_burst()
        && burst.is_admitted()
        && !burst.is_revoked()
        && burst.is_guarded()
        && burst.meta.annotation(keys::NOTICE_ENDS).is_none()
        && burst.meta.label(keys::CLAIM).is_some()
        && burst.meta.is_owned_by_its_namespace()
        && burst.true_condition(ConditionType::PODS_READY).is_some();
    if !is_settled || pods.len() != burst.held(set) as usize {
        return None;
    }
    if !pods.iter().all(|pod| pod.belongs_to(set) && is_running_and_labelled(pod)) {
        return None;
    }
    Some(Likeness {
        is_optional: burst.is_optional(),
        priority: burst.priority(),
        cluster_queue: burst.cluster_queue()?.to_owned(),
        pod_set: set.name.clone(),
        flavors: burst.assignment(&set.name)?.flavors.clone(),
        reserved: burst.charge(set),
        has_topology: burst.is_topology_aware(),
        has_checks: !burst.status.admission_checks.is_empty(),
        pods: pods.len(),
        used: pods.iter().map(|pod| pod.requests.clone()).sum(),
    })
}

fn is_running_and_labelled(pod: &Pod) -> bool {
    pod.is_live()
        && pod.ready
        && !pod.meta.is_terminating()
        && pod.meta.label(keys::CLAIM).is_some()
}

//! Reading one claim straight from the API server, when the cache may lag too far.

use jiff::Timestamp;

use super::Cache;
use crate::model::api::{Kind, Meta, Object, Read, Target, keys};
use crate::model::claim::{Claim, ClaimId};

/// With more Workloads than this, one list costs less than a read of each.
const MOST_SINGLE_READS: usize = 8;

/// What to read to see the claim as it is now. The objects that make pods are read before the pods.
pub fn reads(claim: &Claim, knows_workloads: bool) -> Vec<Read> {
    let namespace = &claim.id.namespace;
    let labelled = |kind, key, value: &str| Read::Labelled {
        kind,
        namespace: namespace.clone(),
        key,
        value: value.to_owned(),
    };
    let mut reads = Vec::new();
    if let Some(cluster) = claim.subject
        && let Some(service) = cluster.meta.controller_of_kind(Kind::RayService)
    {
        reads.push(Read::One(Target::new(Kind::RayService, namespace, &service.name)));
    }
    let subject = claim.subject_target();
    reads.extend(subject.clone().map(Read::One));
    for cluster in &claim.clusters {
        if Some(cluster.target()) != subject {
            reads.push(Read::One(cluster.target()));
        }
    }
    if let Some(job) = subject.filter(|subject| subject.kind == Kind::RayJob) {
        reads.push(labelled(Kind::RayCluster, keys::RAY_ORIGIN_NAME, &job.name));
    }
    reads.push(labelled(Kind::Pod, keys::CLAIM, &claim.id.uid));
    // A list can make the API server decode every Workload of the namespace. Nobody else creates our
    // Workloads, so the cache knows their names once it shows all our writes.
    if knows_workloads && claim.workloads.len() <= MOST_SINGLE_READS {
        reads.extend(claim.workloads.iter().map(|workload| Read::One(workload.target())));
    } else {
        reads.push(labelled(Kind::Workload, keys::CLAIM, &claim.id.uid));
    }
    reads
}

/// A cache that holds one claim as it is now, from the answers to its [`reads`].
pub fn view(cache: &Cache, id: &ClaimId, answers: Vec<Object>, now: Timestamp) -> Cache {
    let claim = cache.claim(id);
    let mut not_read: Vec<&Meta> = Vec::new();
    not_read.extend(claim.pods.iter().chain(&claim.namesakes).map(|pod| &pod.meta));
    not_read.extend(claim.workloads.iter().map(|workload| &workload.meta));
    // The reads select by our label, so they miss the pods and Workloads that lack it.
    not_read.retain(|meta| meta.label(keys::CLAIM) != Some(&id.uid));
    not_read.extend(claim.preemptor.map(|workload| &workload.meta));
    for sibling in &claim.siblings {
        not_read.extend(sibling.core.map(|core| &core.meta));
        not_read.push(&sibling.cluster.meta);
    }

    let mut fresh = cache.settings_only();
    for cached in not_read.iter().filter_map(|meta| cache.objects.get(&meta.uid)) {
        fresh.insert(cached.clone());
    }
    for object in answers {
        fresh.insert(cache.dated(object, now));
    }
    // Other claims' Workloads are not read, and the history needs the names of preemptors.
    for preemptor in cache.preemptors_of(&Vec::from_iter(fresh.workloads())) {
        if preemptor.meta.label(keys::CLAIM) != Some(&id.uid)
            && let Some(cached) = cache.objects.get(&preemptor.meta.uid)
        {
            fresh.insert(cached.clone());
        }
    }
    fresh
}

//! Gathering the objects of one claim from the cache.

use std::collections::BTreeSet;

use super::Cache;
use super::links::Link;
use crate::model::api::eviction::{PreemptionMessage, Preemptor};
use crate::model::api::{Kind, Object, Ray, Target, Workload, keys};
use crate::model::claim::{Claim, ClaimId, Sibling};
use crate::model::slices;

impl Cache {
    pub fn claim(&self, id: &ClaimId) -> Claim<'_> {
        self.claim_from(id, self.linked(Link::Claim(id.clone())))
    }

    /// `members` are objects that the index files under the claim.
    pub(super) fn claim_from<'a>(
        &'a self,
        id: &ClaimId,
        members: impl Iterator<Item = &'a Object>,
    ) -> Claim<'a> {
        let mut claim = Claim { id: id.clone(), ..Claim::default() };
        // A running service's Workloads belong to the claims of its clusters, even before they have
        // the label of one.
        if let Some(ray) = self.ray(&id.uid)
            && ray.kind() == Kind::RayService
            && !ray.is_suspended()
            && !ray.is_dispatched()
        {
            return claim;
        }
        for member in members {
            add_member(&mut claim, member);
        }
        if let Some(cluster) = claim.subject
            && let Some(owner) = cluster.meta.controller_of_kind(Kind::RayService)
            && let Some(service) = self.ray(&owner.uid)
        {
            claim.service = Some(service);
            claim.siblings = self.other_clusters(service, id);
        }

        let alive = claim.clusters.iter().filter(|cluster| !cluster.meta.is_terminating());
        claim.spec_seen_at = alive
            .filter_map(|cluster| Some(self.objects.get(&cluster.meta.uid)?.spec_seen_at))
            .max();

        claim.workloads.extend(self.unclaimed_workloads(&claim));
        claim.workloads.sort_by_cached_key(|w| {
            (w.meta.creation_timestamp, slices::is_replacement(w), &w.meta.name)
        });
        claim.workloads.dedup_by_key(|workload| &workload.meta.uid);
        if let Some(core) = claim.workloads.iter().rfind(|workload| workload.has_head())
            && let Some(uid) = core.fair_sharing_preemptor()
        {
            claim.preemptor = self.get(uid).and_then(Object::as_workload);
        }
        claim.evicted_for = self.preemptors_of(&claim.workloads);

        let mut makers: BTreeSet<Target> = claim.clusters.iter().map(|ray| ray.target()).collect();
        makers.extend(claim.subject_target());
        for maker in makers {
            for pod in self.pods_outside(id, maker) {
                match pod.meta.label(keys::CLAIM) {
                    None => claim.pods.push(pod),
                    Some(_) => claim.namesakes.push(pod),
                }
            }
        }
        claim
    }

    pub fn preemptor(&self, preemptor: &Preemptor) -> Option<&Workload> {
        match preemptor {
            Preemptor::Uid(uid) => self.get(uid)?.as_workload(),
            Preemptor::Named(target) => self.named(target.clone())?.as_workload(),
        }
    }

    pub(super) fn preemptors_of(&self, victims: &[&Workload]) -> Vec<&Workload> {
        let mut preemptors = Vec::new();
        for eviction in victims.iter().filter_map(|victim| victim.eviction()) {
            if let Some(message) = PreemptionMessage::parse(&eviction.message) {
                preemptors.extend(self.preemptor(&message.preemptor));
            }
        }
        preemptors.dedup_by_key(|workload| &workload.meta.uid);
        preemptors
    }

    fn other_clusters(&self, service: &Ray, id: &ClaimId) -> Vec<Sibling<'_>> {
        let clusters = self.linked(Link::Serves(service.meta.uid.clone()));
        let mut siblings = Vec::new();
        for cluster in clusters.filter_map(Object::as_ray) {
            if cluster.meta.uid == id.uid || cluster.meta.is_terminating() {
                continue;
            }
            let members = self.linked(Link::Claim(ClaimId::for_ray(cluster)));
            let mut workloads = members.filter_map(Object::as_workload);
            let core = workloads.find(|core| core.has_head() && !core.is_finished());
            siblings.push(Sibling { cluster, core });
        }
        siblings
    }

    /// The Workload that Kueue's built-in integration made for a whole service, and a prebuilt one.
    fn unclaimed_workloads<'a>(&'a self, claim: &Claim) -> Vec<&'a Workload> {
        let mut candidates = Vec::new();
        if let Some(service) = claim.service
            && claim.is_first_of_service()
        {
            candidates.extend(self.linked(Link::Claim(ClaimId::for_ray(service))));
        }
        // If the user names a prebuilt Workload while the object has quota, that takes effect once
        // the present reservation has ended.
        if let Some(name) = claim.prebuilt_workload()
            && !claim.workloads.iter().any(|workload| workload.has_reservation())
            && let Some(prebuilt) =
                self.named(Target::new(Kind::Workload, &claim.id.namespace, name))
            && prebuilt.meta().any_controller().is_none()
        {
            candidates.push(prebuilt);
        }
        let workloads = candidates.into_iter().filter_map(Object::as_workload);
        workloads.filter(|workload| workload.meta.label(keys::CLAIM).is_none()).collect()
    }
}

fn add_member<'a>(claim: &mut Claim<'a>, member: &'a Object) {
    match member {
        Object::Ray(ray) if ray.is_dispatched() => claim.subject = Some(ray),
        Object::Ray(ray) if ray.kind() == Kind::RayService => {}
        Object::Ray(ray) => {
            if ray.meta.uid == claim.id.uid {
                claim.subject = Some(ray);
            }
            if ray.kind() == Kind::RayCluster {
                claim.clusters.push(ray);
            }
        }
        Object::Workload(workload) => claim.workloads.push(workload),
        Object::Pod(pod) => claim.pods.push(pod),
        _ => {}
    }
}

//! How objects are filed, and so which claims an object's change bears on.

use std::collections::BTreeSet;

use super::{Cache, ClaimId};
use crate::api::{Kind, Object, Pod, Role, Target, Workload, keys};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// The object is part of this claim.
    Claim(ClaimId),
    /// The object is the one with this name.
    Named(Target),
    /// The object is tied to the one with this name, by something weaker than a UID.
    Mentions(Target),
    /// The object is a pod of the Ray object with this name, and has this claim label or none.
    PodOf(Target, Option<String>),
    /// The object is a cluster of the RayService with this UID.
    Serves(String),
    /// The object is controlled by the one with this UID, which is not of a Ray kind.
    OwnedBy(String),
    /// The object is a cluster that waits for its jobs before it is deleted.
    Draining,
    /// The object has an idle timeout of its own, or is marked as idle.
    MayIdle,
}

pub fn links(object: &Object) -> Vec<Link> {
    let meta = object.meta();
    let claim = |uid: &str| Link::Claim(ClaimId::new(&meta.namespace, uid));
    let named = Some(Link::Named(object.target()));
    let foreign_owner = meta.any_controller().filter(|_| meta.ray_controller().is_none());
    let owned_by = || foreign_owner.map(|owner| Link::OwnedBy(owner.uid.clone()));
    let all = match object {
        Object::Ray(ray) => {
            let workload =
                |name| Link::Mentions(Target::new(Kind::Workload, &meta.namespace, name));
            let prebuilt = ray.prebuilt_workload().map(workload);
            let service = meta.controller_of_kind(Kind::RayService);
            let serves = service.map(|service| Link::Serves(service.uid.clone()));
            let draining = ray.is_draining().then_some(Link::Draining);
            let has = |key| meta.annotation(key).is_some();
            let idle = (has(keys::IDLE_TIMEOUT) || has(keys::IDLE_SINCE)).then_some(Link::MayIdle);
            vec![Some(claim(&ray.claim())), named, prebuilt, serves, owned_by(), draining, idle]
        }
        Object::Workload(workload) => {
            let owner = meta.ray_controller();
            let uid = meta.label(keys::CLAIM).or(owner.map(|(_, owner)| owner.uid.as_str()));
            // The pods of a burst have the claim's label, so none has to be found by its cluster's name.
            let subject = if workload.is_burst() { None } else { subject_of(workload) };
            vec![uid.map(claim), named, owned_by(), subject.map(Link::Mentions)]
        }
        Object::Pod(pod) => {
            let label = meta.label(keys::CLAIM);
            let pod_of = |maker| Link::PodOf(maker, label.map(str::to_owned));
            vec![label.map(claim), maker_of(pod).map(pod_of)]
        }
        Object::ClusterQueue(_) | Object::Setting(..) => vec![named],
    };
    all.into_iter().flatten().collect()
}

/// The object that a Workload was made for, which may be gone.
pub fn subject_of(workload: &Workload) -> Option<Target> {
    let namespace = &workload.meta.namespace;
    match workload.meta.annotation(keys::SUBJECT) {
        Some(recorded) => Target::of_ray(namespace, recorded),
        None => workload
            .meta
            .ray_controller()
            .map(|(kind, owner)| Target::new(kind, namespace, &owner.name)),
    }
}

fn maker_of(pod: &Pod) -> Option<Target> {
    let (kind, label) = match pod.role {
        Role::Submitter => (Kind::RayJob, keys::RAY_ORIGIN_NAME),
        _ => (Kind::RayCluster, keys::RAY_CLUSTER),
    };
    Some(Target::new(kind, &pod.meta.namespace, pod.meta.label(label)?))
}

impl Cache {
    pub(super) fn claims_touched_by(&self, object: &Object) -> BTreeSet<ClaimId> {
        let mut related: Vec<&Object> = vec![object];
        match object {
            Object::Pod(pod) => {
                if let Some(maker) = maker_of(pod) {
                    related.extend(self.linked(Link::Named(maker.clone())));
                    let mentions = self.linked(Link::Mentions(maker));
                    related.extend(mentions.filter(|other| other.kind() == Kind::Workload));
                }
            }
            Object::Workload(workload) => {
                related.extend(self.linked(Link::Mentions(workload.target())));
                if let Some(service) = workload.meta.controller_of_kind(Kind::RayService) {
                    related.extend(self.linked(Link::Serves(service.uid.clone())));
                }
            }
            Object::Ray(ray) => {
                let owner = ray.meta.controller_of_kind(Kind::RayService);
                let service = owner.map_or(&ray.meta.uid, |owner| &owner.uid);
                related.extend(self.linked(Link::Serves(service.clone())));
            }
            _ => {}
        }
        let claims = related.into_iter().flat_map(links).filter_map(|link| match link {
            Link::Claim(id) => Some(id),
            _ => None,
        });
        claims.collect()
    }
}

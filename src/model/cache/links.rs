//! The keys under which the cache files an object.

use crate::model::api::{Kind, Object, Pod, Role, Target, keys};
use crate::model::claim::ClaimId;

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
    /// The object is a Workload that fair sharing preempted for the one with this UID.
    PreemptedFor(String),
    /// The object is a cluster that waits for its jobs before it is deleted.
    Draining,
    /// The object has an idle timeout of its own, or is marked as idle.
    MayIdle,
}

pub fn links(object: &Object) -> Vec<Link> {
    let meta = object.meta();
    let claim = |uid: &str| Link::Claim(ClaimId::new(&meta.namespace, uid));
    let mut links = Vec::new();
    match object {
        Object::Ray(ray) => {
            links.push(claim(&ray.claim()));
            if let Some(name) = ray.prebuilt_workload() {
                links.push(Link::Mentions(Target::new(Kind::Workload, &meta.namespace, name)));
            }
            if let Some(service) = meta.controller_of_kind(Kind::RayService) {
                links.push(Link::Serves(service.uid.clone()));
            }
            if ray.is_draining() {
                links.push(Link::Draining);
            }
            if meta.annotation(keys::IDLE_TIMEOUT).or(meta.annotation(keys::IDLE_SINCE)).is_some() {
                links.push(Link::MayIdle);
            }
        }
        Object::Workload(workload) => {
            let owner_uid = meta.ray_controller().map(|(_, owner)| owner.uid.as_str());
            links.extend(meta.label(keys::CLAIM).or(owner_uid).map(claim));
            // The pods of a burst have the claim's label, so none has to be found by its cluster's name.
            if !workload.is_burst() {
                links.extend(workload.subject().map(Link::Mentions));
                let preemptor = workload.fair_sharing_preemptor();
                links.extend(preemptor.map(|uid| Link::PreemptedFor(uid.to_owned())));
            }
        }
        Object::Pod(pod) => {
            let label = meta.label(keys::CLAIM);
            links.extend(label.map(claim));
            if let Some(maker) = maker_of(pod) {
                links.push(Link::PodOf(maker, label.map(str::to_owned)));
            }
            return links;
        }
        Object::ClusterQueue(_) | Object::Setting(..) => return vec![Link::Named(object.target())],
    }
    links.push(Link::Named(object.target()));
    if let Some(owner) = meta.any_controller()
        && meta.ray_controller().is_none()
    {
        links.push(Link::OwnedBy(owner.uid.clone()));
    }
    links
}

/// The Ray object that KubeRay made the pod for, as the pod's labels name it.
pub fn maker_of(pod: &Pod) -> Option<Target> {
    let (kind, label) = match pod.role {
        Role::Submitter => (Kind::RayJob, keys::RAY_ORIGIN_NAME),
        _ => (Kind::RayCluster, keys::RAY_CLUSTER),
    };
    Some(Target::new(kind, &pod.meta.namespace, pod.meta.label(label)?))
}

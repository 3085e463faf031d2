//! Looking into the owner of a Ray object that says it is inside a wrapper.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, GroupVersionKind};

use super::protocol::ReviewRequest;
use crate::client::Error;
use crate::controller::state::ReplicaState;
use crate::decide::edits::Wrapper;
use crate::model::api::{Kind, Meta, Object, Workload};

pub async fn look_up(
    state: &ReplicaState,
    owner: &OwnerReference,
    review: &ReviewRequest<'_>,
) -> Result<Wrapper, Error> {
    let api = state.api.hasty();
    let namespace = &review.namespace;
    let is_owner = |other: &OwnerReference| other.uid == owner.uid && other.kind == owner.kind;
    let is_in_wrapper =
        |meta: &Meta| meta.namespace == *namespace && meta.any_controller().is_some_and(is_owner);
    let mut contents: Vec<Object> = state.cache.read().owned_by(&owner.uid).cloned().collect();
    let is_ray = Kind::find(&owner.api_version, &owner.kind).is_some_and(Kind::is_ray);
    // A wrapper's controller may hear of the admission before our cache does.
    if !is_ray && !contents.iter().filter_map(Object::as_workload).any(Workload::is_admitted) {
        contents.extend(api.list(Kind::Workload, namespace, "").await?);
    }
    contents.retain(|object| is_in_wrapper(object.meta()));

    let (group, version) = owner.api_version.split_once('/').unwrap_or_default();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
    let user = review.user_info.clone();
    let spec = SubjectAccessReviewSpec {
        user: user.username,
        uid: user.uid,
        groups: user.groups,
        extra: user.extra,
        resource_attributes: Some(ResourceAttributes {
            verb: Some("update".to_owned()),
            group: Some(group.to_owned()),
            resource: Some(resource.plural),
            subresource: Some("status".to_owned()),
            namespace: Some(namespace.clone()),
            name: Some(owner.name.clone()),
            ..ResourceAttributes::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let access = api.all().create(&SubjectAccessReview { spec, ..Default::default() }).await?;
    Ok(Wrapper { is_author: access.status.is_some_and(|status| status.allowed), contents })
}

//! What must be in place before the controller can work, and what to do if it is not.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview,
};
use serde_json::Value;

use super::neighbours::{KUBERAY_DEPLOYMENT, KUEUE_CONFIG_MAP, KUEUE_DEPLOYMENT};
use crate::client::watch::Source;
use crate::client::{ApiClient, Error};
use crate::controller::lease::LEASE;
use crate::controller::webhook::certificates::{SECRET, WEBHOOK_CONFIGURATION};
use crate::model::api::{Kind, items};

const WORKLOAD_CRD: &str = "workloads.kueue.x-k8s.io";
const SERVICE_CRD: &str = "rayservices.ray.io";
const LEASE_GROUP: &str = "coordination.k8s.io";
const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub group: &'static str,
    pub resource: &'static str,
    pub verb: &'static str,
    /// Empty for all objects.
    pub name: &'static str,
}

impl std::fmt::Display for Permission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let group =
            if self.group.is_empty() { String::new() } else { format!(" in {}", self.group) };
        write!(f, "{} {}{group}", self.verb, [self.resource, self.name].join(" ").trim_end())
    }
}

/// Exactly what the shipped roles grant.
pub fn permissions(embedded: bool) -> BTreeSet<Permission> {
    type Verbs = &'static [&'static str];
    let of_kind = |kind: Kind, verbs: Verbs| (kind.group(), kind.plural(), verbs, "");
    let kueue = Kind::Workload.group();
    let watched = Source::all(!embedded).into_iter();
    let mut rules = watched.map(|source| of_kind(source.kind, &["list", "watch"])).collect_vec();
    rules.extend(Kind::RAY.map(|kind| of_kind(kind, &["get", "patch", "delete"])));
    rules.extend([
        of_kind(Kind::Workload, &["get", "create", "patch", "delete"]),
        of_kind(Kind::Pod, &["patch", "delete"]),
        of_kind(Kind::Job, &["patch"]),
        of_kind(Kind::Namespace, &["get"]),
        of_kind(Kind::LocalQueue, &["get"]),
        of_kind(Kind::ClusterQueue, &["get"]),
        of_kind(Kind::WorkloadPriorityClass, &["get"]),
        (ADMISSION_GROUP, "validatingwebhookconfigurations", &["list"], ""),
        ("", "configmaps", &["get"], KUEUE_CONFIG_MAP),
        ("apps", "deployments", &["get"], KUEUE_DEPLOYMENT),
        ("apps", "deployments", &["list"], KUBERAY_DEPLOYMENT),
        ("authorization.k8s.io", "subjectaccessreviews", &["create"], ""),
        (kueue, "workloads/status", &["patch"], ""),
        ("events.k8s.io", "events", &["get", "create"], ""),
        ("", "events", &["list"], ""),
        ("apiextensions.k8s.io", "customresourcedefinitions", &["get"], WORKLOAD_CRD),
        ("apiextensions.k8s.io", "customresourcedefinitions", &["get"], SERVICE_CRD),
        (
            ADMISSION_GROUP,
            "mutatingwebhookconfigurations",
            &["get", "patch"],
            WEBHOOK_CONFIGURATION,
        ),
        ("", "secrets", &["get", "patch"], SECRET),
        (LEASE_GROUP, "leases", &["create"], ""),
        (LEASE_GROUP, "leases", &["get", "update"], LEASE),
    ]);
    if embedded {
        rules.push((kueue, "clusterqueues/status", &["patch"], ""));
    }
    let each = rules.into_iter().flat_map(|(group, resource, verbs, name)| {
        verbs.iter().map(move |verb| Permission { group, resource, verb, name })
    });
    each.collect()
}

/// Whose permissions to check.
#[derive(Clone, Copy)]
pub enum Subject {
    Caller,
    ServiceAccount,
}

async fn is_allowed(
    api: &ApiClient,
    subject: Subject,
    home: &str,
    permission: Permission,
) -> Result<bool, Error> {
    let Permission { group, resource, verb, name } = permission;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = Some(ResourceAttributes {
        namespace: matches!(resource, "secrets" | "leases").then(|| home.to_owned()),
        group: Some(group.to_owned()),
        resource: Some(resource.to_owned()),
        subresource: Some(subresource.to_owned()),
        verb: Some(verb.to_owned()),
        name: Some(name.to_owned()),
        ..ResourceAttributes::default()
    });
    let status = match subject {
        Subject::Caller => {
            let mut review = SelfSubjectAccessReview::default();
            review.spec.resource_attributes = attributes;
            api.all().create(&review).await?.status
        }
        Subject::ServiceAccount => {
            let (mut review, accounts) = (SubjectAccessReview::default(), "system:serviceaccounts");
            let groups = ["system:authenticated", accounts, &format!("{accounts}:{home}")];
            review.spec.user = Some(format!("system:serviceaccount:{home}:rayquota"));
            review.spec.groups = Some(groups.map(String::from).into());
            review.spec.resource_attributes = attributes;
            api.all().create(&review).await?.status
        }
    };
    Ok(status.is_some_and(|status| status.allowed))
}

pub async fn missing_permissions(
    api: &ApiClient,
    subject: Subject,
    home: &str,
    embedded: bool,
) -> Result<Vec<Permission>, Error> {
    let mut missing = Vec::new();
    for some in Vec::from_iter(permissions(embedded)).chunks(4) {
        let answers =
            try_join_all(some.iter().map(|one| is_allowed(api, subject, home, *one))).await?;
        missing
            .extend(some.iter().zip(answers).filter(|(_, allowed)| !allowed).map(|(one, _)| one));
    }
    Ok(missing)
}

pub fn describe_missing(user: &str, missing: &[Permission], embedded: bool) -> Option<String> {
    let list = missing.iter().join(", ");
    let also = if embedded { " and manifests/embedded.yaml" } else { "" };
    (!list.is_empty()).then(|| {
        format!("{user} may not {list}; upgrade the chart, or apply manifests/install.yaml{also}")
    })
}

/// One line for each project whose CRDs are missing or too old.
pub async fn missing_crds(api: &ApiClient) -> Result<Vec<String>, Error> {
    let mut faults = Vec::new();
    for (sample, fix) in [(Kind::RayCluster, "KubeRay v1.7"), (Kind::Workload, "Kueue v0.19")] {
        let version = sample.api_version();
        let served: Value = api.get(&format!("/apis/{version}")).await?.unwrap_or_default();
        let is_served =
            |kind: &Kind| items(&served["resources"]).any(|found| found["name"] == kind.plural());
        let kinds = Source::all(false).into_iter().map(|source| source.kind);
        let missing = kinds.filter(|kind| kind.api_version() == version && !is_served(kind));
        let names = missing.map(|kind| format!("{}.{}", kind.plural(), kind.group())).join(", ");
        if !names.is_empty() {
            faults.push(format!("the CRDs {names} are not served as {version}; install {fix}"));
        }
    }
    Ok(faults)
}

pub async fn own_username(api: &ApiClient) -> Result<String, Error> {
    let review = api.all().create(&SelfSubjectReview::default()).await?;
    Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use support::stand_in::{items, text};

    fn granted(manifest: &[u8]) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        for document in crate::model::input::documents(manifest).into_iter().map(Result::unwrap) {
            if text(&document["metadata"]["name"]).starts_with("rayquota-view") {
                continue;
            }
            for rule in items(&document["rules"]) {
                let (group, unnamed) = (text(&rule["apiGroups"][0]), vec![Value::Null]);
                let names = rule["resourceNames"].as_array().unwrap_or(&unnamed).iter().map(text);
                for (resource, name) in items(&rule["resources"]).iter().cartesian_product(names) {
                    all.extend(
                        items(&rule["verbs"])
                            .iter()
                            .map(|verb| [group, text(resource), text(verb), name].join(" ")),
                    );
                }
            }
        }
        all
    }

    #[test]
    fn the_shipped_roles_grant_what_is_checked_and_no_more() {
        let needed = |embedded| {
            permissions(embedded)
                .iter()
                .map(|p| [p.group, p.resource, p.verb, p.name].join(" "))
                .collect::<BTreeSet<_>>()
        };
        assert_eq!(granted(include_bytes!("../../../manifests/install.yaml")), needed(false));
        assert_eq!(
            granted(include_bytes!("../../../manifests/embedded.yaml")),
            &needed(true) - &needed(false)
        );
    }
}

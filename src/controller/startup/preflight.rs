//! What must be in place before the controller can work, and what to do if it is not.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use itertools::{Itertools, iproduct};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview,
};
use serde_json::Value;

use crate::client::watch::Source;
use crate::client::{ApiClient, Error};
use crate::model::api::{Kind, items};
use crate::model::input;

/// The controller checks for the permissions that the shipped roles grant it.
const CLUSTER_ROLE: &[u8] = include_bytes!("../../../config/rbac/cluster-role.yaml");
const ROLE: &[u8] = include_bytes!("../../../config/rbac/role.yaml");
const EMBEDDED_ROLE: &[u8] = include_bytes!("../../../config/embedded/cluster-role.yaml");

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    group: String,
    resource: String,
    verb: String,
    /// The name of one object, or empty for all objects.
    name: String,
    /// Whether it is needed only in rayquota's own namespace.
    is_namespaced: bool,
}

impl std::fmt::Display for Permission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.name.is_empty() {
            write!(f, " {}", self.name)?;
        }
        if !self.group.is_empty() {
            write!(f, " in {}", self.group)?;
        }
        Ok(())
    }
}

fn permissions(embedded: bool) -> BTreeSet<Permission> {
    let mut files = vec![CLUSTER_ROLE, ROLE];
    if embedded {
        files.push(EMBEDDED_ROLE);
    }
    let texts = |list: &Value| -> Vec<String> {
        items(list).filter_map(Value::as_str).map(str::to_owned).collect()
    };
    let mut all = BTreeSet::new();
    for role in files.into_iter().flat_map(input::documents).flatten() {
        let is_namespaced = role["kind"] == "Role";
        for rule in items(&role["rules"]) {
            let mut names = texts(&rule["resourceNames"]);
            if names.is_empty() {
                names.push(String::new());
            }
            let groups = texts(&rule["apiGroups"]);
            for (group, resource, verb, name) in
                iproduct!(groups, texts(&rule["resources"]), texts(&rule["verbs"]), names)
            {
                all.insert(Permission { group, resource, verb, name, is_namespaced });
            }
        }
    }
    // Embedded admission knows no cohorts, so it does not watch them.
    if embedded {
        all.retain(|permission| permission.resource != Kind::Cohort.plural());
    }
    all
}

/// Whose permissions to check.
#[derive(Clone, Copy)]
pub enum Grantee {
    Caller,
    ServiceAccount,
}

async fn is_allowed(
    api: &ApiClient,
    subject: Grantee,
    home: &str,
    permission: &Permission,
) -> Result<bool, Error> {
    let Permission { group, resource, verb, name, is_namespaced } = permission;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = Some(ResourceAttributes {
        namespace: if *is_namespaced { Some(home.to_owned()) } else { None },
        group: Some(group.to_owned()),
        resource: Some(resource.to_owned()),
        subresource: Some(subresource.to_owned()),
        verb: Some(verb.to_owned()),
        name: Some(name.to_owned()),
        ..ResourceAttributes::default()
    });
    let status = match subject {
        Grantee::Caller => {
            let mut review = SelfSubjectAccessReview::default();
            review.spec.resource_attributes = attributes;
            api.all().create(&review).await?.status
        }
        Grantee::ServiceAccount => {
            let mut review = SubjectAccessReview::default();
            let accounts = "system:serviceaccounts";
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
    subject: Grantee,
    home: &str,
    embedded: bool,
) -> Result<Vec<Permission>, Error> {
    let mut missing = Vec::new();
    for some in Vec::from_iter(permissions(embedded)).chunks(4) {
        let answers =
            try_join_all(some.iter().map(|one| is_allowed(api, subject, home, one))).await?;
        for (permission, is_allowed) in some.iter().zip(answers) {
            if !is_allowed {
                missing.push(permission.clone());
            }
        }
    }
    Ok(missing)
}

pub fn describe_missing(user: &str, missing: &[Permission], embedded: bool) -> Option<String> {
    if missing.is_empty() {
        return None;
    }
    let list = missing.iter().join(", ");
    let also = if embedded { " and manifests/embedded.yaml" } else { "" };
    Some(format!("{user} may not {list}; upgrade the chart, or apply manifests/install.yaml{also}"))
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
    use crate::controller::lease::LEASE;
    use crate::controller::startup::neighbours::{
        KUBERAY_DEPLOYMENT, KUEUE_CONFIG_MAP, KUEUE_DEPLOYMENT,
    };
    use crate::controller::webhook::certificates::{SECRET, WEBHOOK_CONFIGURATION};

    #[test]
    fn the_shipped_roles_grant_what_is_watched_and_what_is_read_by_name() {
        let granted = permissions(false);
        let find = |verb: &str, resource: &str, name: &str| {
            let mut all = granted.iter();
            let found = all.find(|p| p.verb == verb && p.resource == resource && p.name == name);
            found.unwrap_or_else(|| panic!("no role grants {verb} {resource} {name}"))
        };
        for source in Source::all(true) {
            for verb in ["list", "watch"] {
                assert_eq!(find(verb, source.kind.plural(), "").group, source.kind.group());
            }
        }
        assert!(find("update", "leases", LEASE).is_namespaced);
        assert!(find("patch", "secrets", SECRET).is_namespaced);
        assert!(
            !find("patch", "mutatingwebhookconfigurations", WEBHOOK_CONFIGURATION).is_namespaced
        );
        assert!(!find("get", "configmaps", KUEUE_CONFIG_MAP).is_namespaced);
        assert!(!find("get", "deployments", KUEUE_DEPLOYMENT).is_namespaced);
        assert!(!find("list", "deployments", KUBERAY_DEPLOYMENT).is_namespaced);
    }

    #[test]
    fn embedded_admission_needs_one_more_permission() {
        let more = &permissions(true) - &permissions(false);
        assert_eq!(more.iter().join(", "), "patch clusterqueues/status in kueue.x-k8s.io");
    }
}

//! Whether any part of rayquota is in the cluster.

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;

use crate::client::{ApiClient, Error};
use crate::controller::webhook::certificates::WEBHOOK_CONFIGURATION;

/// One part is enough, so that a broken or half-removed installation gets its faults. The
/// cluster-wide parts also give away one in another namespace than `home`.
pub async fn is_installed(api: &ApiClient, home: &str) -> Result<bool, Error> {
    let config = api.namespaced::<ConfigMap>(home).get("rayquota-config").await;
    let deployments = api.all::<Deployment>().named("rayquota").await;
    let account = api.namespaced::<ServiceAccount>(home).get("rayquota").await;
    let webhook = api.all::<MutatingWebhookConfiguration>().get(WEBHOOK_CONFIGURATION).await;
    let binding = api.all::<ClusterRoleBinding>().get("rayquota").await;
    let essential = [config.map(|found| found.is_some()), deployments.map(|all| !all.is_empty())];
    let others = [
        account.map(|found| found.is_some()),
        webhook.map(|found| found.is_some()),
        binding.map(|found| found.is_some()),
    ];
    if essential.iter().chain(&others).any(|found| matches!(found, Ok(true))) {
        return Ok(true);
    }
    for found in essential {
        found?;
    }
    // The role `view` does not show all of these, and is to be enough.
    for found in others {
        match found {
            Err(error) if error.code() != Some(403) => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::client::tests::{failure, scripted};

    /// The codes are the replies for each part in turn, where 200 means that it is there.
    async fn verdict(codes: [u16; 5]) -> Option<bool> {
        let reply = |(index, code): (usize, u16)| -> (u16, Value) {
            let part = json!({"metadata": {"name": "rayquota"}, "roleRef": {"apiGroup": "", "kind": "", "name": ""}, "spec": {"selector": {}, "template": {}}});
            match (index, code) {
                (1, 200) => (200, json!({"metadata": {}, "items": [part]})),
                (1, 404) => (200, json!({"metadata": {}, "items": []})),
                (_, 200) => (200, part),
                _ => failure(code, ""),
            }
        };
        let (api, _) = scripted(codes.into_iter().enumerate().map(reply).collect());
        is_installed(&api, "home").await.ok()
    }

    #[tokio::test]
    async fn any_one_part_is_an_installation() {
        assert_eq!(verdict([404; 5]).await, Some(false));
        for part in 0..5 {
            let mut codes = [403; 5];
            codes[part] = 200;
            assert_eq!(verdict(codes).await, Some(true), "{codes:?}");
        }
    }

    #[tokio::test]
    async fn the_role_view_can_tell_and_a_lesser_one_cannot() {
        assert_eq!(verdict([404, 404, 404, 403, 403]).await, Some(false));
        assert_eq!(verdict([403; 5]).await, None);
        assert_eq!(verdict([404, 403, 404, 403, 403]).await, None);
        assert_eq!(verdict([404, 404, 404, 500, 404]).await, None);
    }
}

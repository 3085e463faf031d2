//! kube's typed calls, under the client's deadline and retries.

use std::fmt::Debug;

use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use kube::Resource;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::NamespaceResourceScope;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::api_client::{ApiClient, Error, unless_absent};

/// Decoding a page keeps the webhook waiting, and all of it is in memory at once.
pub(super) const PAGE: u32 = 100;

/// The objects of one kind, in one namespace or in all.
pub struct Objects<'a, K> {
    pub(super) client: &'a ApiClient,
    /// Streams use this directly, since they have no deadline.
    pub api: Api<K>,
}

impl ApiClient {
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Objects<'_, K> {
        Objects { client: self, api: Api::all(self.client.clone()) }
    }

    pub fn namespaced<K>(&self, namespace: &str) -> Objects<'_, K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Objects { client: self, api: Api::namespaced(self.client.clone(), namespace) }
    }
}

impl<K: Clone + Debug + DeserializeOwned> Objects<'_, K> {
    pub async fn get(&self, name: &str) -> Result<Option<K>, Error> {
        unless_absent(self.client.send(|| self.api.get(name)).await)
    }

    pub async fn list(&self, selector: &str) -> Result<Vec<K>, Error> {
        self.list_as(selector, Some).await
    }

    /// Converts each page as it comes, so that only one is held at a time. All pages share one
    /// deadline, and a retry starts again from the first.
    pub async fn list_as<T>(
        &self,
        selector: &str,
        convert: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let pages = || async {
            let mut params = ListParams::default().labels(selector).limit(PAGE);
            let mut items = Vec::new();
            loop {
                let page = self.api.list(&params).await?;
                items.extend(page.items.into_iter().filter_map(&convert));
                params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
                if params.continue_token.is_none() {
                    return Ok(items);
                }
            }
        };
        self.client.send(pages).await
    }

    /// The objects of one name, in any namespace. A role can allow this for that name alone.
    pub async fn named(&self, name: &str) -> Result<Vec<K>, Error> {
        self.with_fields(&format!("metadata.name={name}")).await
    }

    pub async fn with_fields(&self, selector: &str) -> Result<Vec<K>, Error> {
        let params = ListParams::default().fields(selector);
        Ok(self.client.send(|| self.api.list(&params)).await?.items)
    }

    pub async fn scale_to_zero(&self, name: &str) -> Result<(), Error> {
        let spec = Some(ScaleSpec { replicas: Some(0) });
        let params = PatchParams::default();
        let patch = Patch::Merge(Scale { spec, ..Scale::default() });
        unless_absent(self.client.send(|| self.api.patch_scale(name, &params, &patch)).await)
            .map(drop)
    }

    /// Succeeds if the object is gone already.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        let params = DeleteParams::default();
        unless_absent(self.client.send(|| self.api.delete(name, &params)).await).map(drop)
    }
}

impl<K: Clone + Debug + DeserializeOwned + Serialize> Objects<'_, K> {
    pub async fn create(&self, object: &K) -> Result<K, Error> {
        let params = PostParams::default();
        self.client.send(|| self.api.create(&params, object)).await
    }

    /// Conflicts unless `object` has the stored `resourceVersion`.
    pub async fn replace(&self, name: &str, object: &K) -> Result<K, Error> {
        let params = PostParams::default();
        self.client.send(|| self.api.replace(name, &params, object)).await
    }

    /// Sets the fields that `changes` has. Conflicts if it has a stale `resourceVersion`.
    pub async fn patch(&self, name: &str, changes: &K) -> Result<K, Error> {
        let params = PatchParams::default();
        let patch = Patch::Strategic(changes);
        self.client.send(|| self.api.patch(name, &params, &patch)).await
    }
}

#[cfg(test)]
mod tests {

    use k8s_openapi::api::apps::v1::Deployment;
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;
    use crate::client::tests::{failure, scripted};
    use crate::model::api::Kind;

    #[tokio::test]
    async fn a_list_is_read_in_pages_and_starts_again_after_a_fault() {
        let page = |name: &str, next: &str| {
            (200, json!({"metadata": {"continue": next}, "items": [{"metadata": {"name": name}}]}))
        };
        let (api, requests) =
            scripted(vec![page("a", "t"), failure(500, ""), page("a", "t"), page("b", "")]);
        let found = api.hasty().list(Kind::LocalQueue, "n", "k=v").await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|queue| &queue.meta().name)), ["a", "b"]);
        for ((line, _), continues) in requests.lock().iter().zip([false, true, false, true]) {
            assert!(line.contains("limit=100") && line.contains("labelSelector=k%3Dv"), "{line}");
            assert_eq!(line.contains("continue=t"), continues, "{line}");
        }
    }

    #[tokio::test]
    async fn only_a_404_means_absent() {
        let (api, requests) =
            scripted(vec![failure(404, ""), failure(404, ""), failure(404, ""), failure(403, "")]);
        let deployments = api.namespaced::<Deployment>("n");
        deployments.scale_to_zero("d").await.unwrap();
        assert_eq!(requests.lock()[0].1["spec"], json!({"replicas": 0}));
        deployments.delete("d").await.unwrap();
        assert_eq!(deployments.get("d").await.unwrap(), None);
        let secret = api.namespaced::<Secret>("n").get("s").await;
        assert_eq!(secret.unwrap_err().code(), Some(403));
    }

    #[test]
    fn an_error_names_the_webhook_behind_it() {
        for (message, name) in [
            (r#"Internal error occurred: failed calling webhook "a.b": Post "c""#, Some("a.b")),
            (r#"admission webhook "a.b" denied the request"#, Some("a.b")),
            (r#"namespaces "n" not found"#, None),
        ] {
            assert_eq!(Error::Refused { code: 500, message: message.to_owned() }.webhook(), name);
        }
    }
}

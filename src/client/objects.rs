//! Reading and writing the objects of the model.

use http::Method;
use kube::Api;
use serde::Deserialize;

use super::undecoded::Undecoded;
use super::{ApiClient, Error, Objects};
use crate::model::api::names::is_label_value;
use crate::model::api::{Kind, Meta, Object, Read, Reply, Verb, Write};

pub const FIELD_MANAGER: &str = "rayquota";
/// The watch brings the whole of a written object, so the reply need not.
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

impl ApiClient {
    pub async fn read(&self, read: &Read) -> Result<Vec<Object>, Error> {
        let decode = |kind, raw: Undecoded| Object::decode(kind, raw.json());
        let found = match read {
            Read::One(target) => {
                Vec::from_iter(self.get(&target.path()).await?.map(|raw| decode(target.kind, raw)))
            }
            // No object can have a label value that is invalid, such as a long name, and the API
            // server would refuse the selector.
            Read::Labelled { value, .. } if !is_label_value(value) => Vec::new(),
            Read::Labelled { kind, namespace, key, value } => {
                let objects = self.undecoded(*kind, namespace);
                let selector = format!("{key}={value}");
                objects.list_as(&selector, |raw| Some(decode(*kind, raw))).await?
            }
        };
        found.into_iter().collect::<Result<_, _>>().map_err(Error::Unreadable)
    }

    /// Skips unreadable objects, as a watch does: one bad object must not hide all the others.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &str,
    ) -> Result<Vec<Object>, Error> {
        self.undecoded(kind, namespace).list_as(selector, |raw| raw.decode(kind)).await
    }

    /// An empty `namespace` stands for all namespaces.
    pub fn undecoded(&self, kind: Kind, namespace: &str) -> Objects<'_, Undecoded> {
        let api = match namespace {
            "" => Api::all_with(self.client.clone(), &kind),
            _ => Api::namespaced_with(self.client.clone(), namespace, &kind),
        };
        Objects { client: self, api }
    }

    pub async fn write(&self, write: &Write) -> Reply {
        #[derive(Deserialize)]
        struct Written {
            #[serde(default)]
            metadata: Meta,
        }
        let target = &write.target;
        let (method, path, content_type) = match write.verb {
            Verb::Create => (Method::POST, target.kind.path(&target.namespace), "application/json"),
            Verb::JsonPatch => (Method::PATCH, target.path(), "application/json-patch+json"),
            Verb::MergePatch => (Method::PATCH, target.path(), "application/merge-patch+json"),
            Verb::MergeStatus => {
                (Method::PATCH, target.path() + "/status", "application/merge-patch+json")
            }
            Verb::Delete => (Method::DELETE, target.path(), "application/json"),
        };
        let path = format!("{path}?fieldManager={FIELD_MANAGER}");
        let body = Some((content_type, &write.body));
        match self.call_accepting::<Written>(ONLY_METADATA, method, &path, body).await {
            Ok(written) if write.verb == Verb::Create => Reply::Applied(Some(written.metadata.uid)),
            Ok(_) => Reply::Applied(None),
            Err(error) if matches!(error.code(), Some(404 | 409)) => Reply::Outdated,
            Err(error) if error.may_pass() => Reply::Unknown(error.to_string()),
            Err(refusal) => match self.is_outdated(write).await {
                Ok(true) => Reply::Outdated,
                Err(error) if error.may_pass() => Reply::Unknown(refusal.to_string()),
                Ok(false) | Err(_) => Reply::Refused(refusal.to_string()),
            },
        }
    }

    /// The API server applies a patch, and calls webhooks, before it compares versions. So a write
    /// that has only lost a race may be refused, as when the field that it removes is gone already.
    async fn is_outdated(&self, Write { target, basis, .. }: &Write) -> Result<bool, Error> {
        let Some((_, version)) = basis else { return Ok(false) };
        // We may list pods, and may not get them.
        let found = self.undecoded(target.kind, &target.namespace).named(&target.name).await?;
        let stored = found.first().and_then(|object| object.metadata.resource_version.as_ref());
        Ok(stored != Some(&version.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::client::tests::{failure, scripted};
    use crate::model::api::Target;

    fn listed(versions: &[&str]) -> (u16, Value) {
        let item = |version: &&str| json!({"metadata": {"resourceVersion": version}});
        (200, json!({"metadata": {}, "items": Value::from_iter(versions.iter().map(item))}))
    }

    #[tokio::test]
    async fn a_write_is_refused_only_if_its_object_is_unchanged() {
        let meta = json!({"name": "x", "namespace": "n", "resourceVersion": "7"});
        let write = Write::edit(Kind::Pod, &serde_json::from_value(meta).unwrap(), &1, &2);
        for (check, expected) in [
            (listed(&["8"]), Reply::Outdated),
            (listed(&[]), Reply::Outdated),
            (listed(&["7"]), Reply::Refused("no".to_owned())),
            (failure(403, ""), Reply::Refused("no".to_owned())),
            (failure(500, ""), Reply::Unknown("no".to_owned())),
        ] {
            let (api, _) = scripted(vec![failure(422, "no"), check]);
            assert_eq!(api.write(&write).await, expected);
        }
    }

    #[tokio::test]
    async fn a_write_to_an_object_that_was_replaced_is_outdated() {
        let (code, mut status) = failure(422, "");
        status["details"] = json!({"causes": [{"field": "metadata.uid"}]});
        let write = Write::unversioned(Target::new(Kind::Job, "n", "x"), "old", json!({}));
        assert_eq!(scripted(vec![(code, status)]).0.write(&write).await, Reply::Outdated);
    }
}

//! An object as the API server sent it, of which only the UID and the version have been read.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use crate::model::api::{Kind, Object};

/// If kube's watcher decoded the objects, one bad object would stall all the others.
#[derive(Clone, Debug)]
pub struct Undecoded {
    pub(super) metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl Undecoded {
    pub fn json(&self) -> &str {
        self.json.get()
    }

    pub fn decode(self, kind: Kind) -> Option<Object> {
        let skip = |error| tracing::warn!(uid = self.metadata.uid, %error, "skipping an unreadable {}", kind.name());
        Object::decode(kind, self.json.get()).map_err(skip).ok()
    }
}

impl<'de> Deserialize<'de> for Undecoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct WithIdentity {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            uid: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Identity { uid, resource_version } =
            serde_json::from_str::<WithIdentity>(json.get()).map_err(de::Error::custom)?.metadata;
        Ok(Self { metadata: ObjectMeta { uid, resource_version, ..ObjectMeta::default() }, json })
    }
}

impl kube::Resource for Undecoded {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group().into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.version().into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

//! The parts of an AdmissionReview that we use. Unlike in kube's type, the objects stay text until
//! their kind is known.

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::Patch;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::client;
use crate::decide::edits::Refusal;
use crate::model::api::{DecodeError, Kind, Target};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewRequest<'a> {
    pub uid: String,
    kind: GroupVersionKind,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: UserInfo,
    pub options: Option<WriteOptions>,
    #[serde(default)]
    pub dry_run: bool,
    /// A deletion has no `object`.
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WriteOptions {
    field_manager: String,
    propagation_policy: String,
}

/// The patch and warnings of an accepted write, or why it is refused.
pub type Ruling = Result<(Patch, Vec<String>), Denial>;

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Unreadable(#[from] DecodeError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("rayquota cannot look up {0}: {1}; try again")]
    Lookup(String, client::Error),
    #[error(
        "Kueue is restarting without its Ray integration, and rayquota takes over once its old pods are gone; try again"
    )]
    Switching,
    #[error("{0}")]
    Deferred(String),
    #[error("{0} is gone, or was replaced")]
    Gone(Target),
    #[error("rayquota cannot record the deletion of {0}: {1}; try again")]
    Unrecorded(Target, String),
}

impl<'a> ReviewRequest<'a> {
    pub fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            request: ReviewRequest<'a>,
        }
        Ok(serde_json::from_slice::<Envelope>(body)?.request)
    }

    pub fn kind(&self) -> Option<Kind> {
        Kind::find(&self.kind.api_version(), &self.kind.kind)
    }

    pub fn field_manager(&self) -> &str {
        self.options.as_ref().map_or("", |options| &options.field_manager)
    }

    pub fn is_in_foreground(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.propagation_policy == "Foreground")
    }

    /// A patch that takes no field from its owner, or the next server-side apply would conflict.
    pub fn keeping_field_owners(&self) -> Patch {
        let old = self.old_object.and_then(|old| serde_json::from_str::<Value>(old.get()).ok());
        let owners = &old.unwrap_or_default()["metadata"]["managedFields"];
        if !owners.is_array() {
            return Patch::default();
        }
        let restore = json!([{"op": "add", "path": "/metadata/managedFields", "value": owners}]);
        serde_json::from_value(restore).unwrap_or_default()
    }

    pub fn answer(&self, ruling: Ruling) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": ruling.is_ok()});
        match ruling {
            Err(denial) => {
                let message = denial.to_string();
                response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message})
            }
            Ok((patch, warnings)) => {
                let printable =
                    |text: &String| format!("rayquota: {}", text.replace(char::is_control, " "));
                response["warnings"] = warnings.iter().map(printable).collect();
                if !patch.is_empty() {
                    response["patchType"] = "JSONPatch".into();
                    response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
                }
            }
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

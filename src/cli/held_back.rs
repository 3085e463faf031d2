//! Asking with a dry run whether rayquota's webhook takes an object.

use serde_json::Value;

use crate::client::{ApiClient, Error};
use crate::model::api::{Kind, keys};

/// The built-in integration suspends an object too, but only rayquota notes that it came suspended.
pub async fn is_held_back(
    api: &ApiClient,
    kind: Kind,
    namespace: &str,
    mut object: Value,
) -> Result<bool, Error> {
    object["spec"]["suspend"] = true.into();
    let stored: Value = api.post(&(kind.path(namespace) + "?dryRun=All"), &object).await?;
    Ok(stored["metadata"]["annotations"][keys::CREATED_SUSPENDED].is_string())
}

pub fn is_from_our_webhook(error: &Error) -> bool {
    error.webhook().is_some_and(|name| name.ends_with(".rayquota.dev"))
}

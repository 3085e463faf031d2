//! Telling the API server from other callers, although it presents no credential.
//!
//! The one hook that may write has a random path, kept only in the MutatingWebhookConfiguration.

use ring::error::Unspecified;
use ring::rand::SystemRandom;
use serde_json::{Value, json};

use super::configuration;
use crate::client::{ApiClient, Error};
use crate::model::api::{items, short_hash};

pub const HOOK: &str = "deletion-request.rayquota.dev";
const PREFIX: &str = "/record/";

fn service(configuration: &Value) -> Option<&Value> {
    let hook = items(&configuration["webhooks"]).find(|hook| hook["name"] == HOOK)?;
    hook["clientConfig"].get("service")
}

fn secret_path(configuration: &Value) -> Option<&str> {
    service(configuration)?["path"].as_str().filter(|path| path.starts_with(PREFIX))
}

/// The strategic merge patch that gives the hook its path, if it needs one.
pub fn patch_if_missing(configuration: &Value) -> Result<Option<Value>, Unspecified> {
    if service(configuration).is_none() || secret_path(configuration).is_some() {
        return Ok(None);
    }
    let random: [u8; 16] = ring::rand::generate(&SystemRandom::new())?.expose();
    let path = format!("{PREFIX}{:032x}", u128::from_ne_bytes(random));
    // A patch that named only our hook would move it in the list.
    let hooks = items(&configuration["webhooks"]).map(|hook| match hook["name"].as_str() {
        Some(HOOK) => json!({"name": HOOK, "clientConfig": {"service": {"path": path}}}),
        name => json!({"name": name}),
    });
    Ok(Some(json!({"webhooks": hooks.collect::<Value>()})))
}

/// Reads the path anew each time, so that no replica lags behind a change.
pub async fn is_api_server(api: &ApiClient, called: &str) -> Result<bool, Error> {
    let stored = api.get(&configuration::path()).await?;
    // Comparing hashes takes a time that says nothing about the path.
    let hash = |path: &str| short_hash(path, usize::MAX);
    Ok(secret_path(&stored.unwrap_or_default()).map(hash) == Some(hash(called)))
}

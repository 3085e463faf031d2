//! Which queue label gets a job to rayquota. A user may not read its settings, so dry runs tell.

use serde_json::Value;

use crate::cli::output;
use crate::client::{ApiClient, Error};
use crate::decide::trial::probe::plain_object;
use crate::model::api::{Kind, keys};

/// Trades Kueue's label for ours, if only ours reaches rayquota, as in a trial.
pub async fn choose(api: &ApiClient, namespace: &str, job: &mut Value) {
    let mut opted_in = job.clone();
    let Some(labels) = opted_in["metadata"]["labels"].as_object_mut() else { return };
    if labels.contains_key(keys::OWN_QUEUE) {
        return;
    }
    let queue = labels.remove(keys::QUEUE);
    labels.insert(keys::OWN_QUEUE.to_owned(), queue.into());
    if matches!(reaches_rayquota(api, namespace, job).await, Ok(true)) {
        return;
    }
    match reaches_rayquota(api, namespace, &opted_in).await {
        Ok(true) => *job = opted_in,
        Err(error) if error.webhook().is_some_and(|name| name.ends_with(".rayquota.dev")) => {
            let note = format!("rayquota does not take the job, so it gets Kueue's label: {error}");
            output::complain("note", &note);
        }
        // Creating the job will report whatever else is wrong with it.
        Ok(false) | Err(_) => {}
    }
}

/// The built-in integration suspends a job too, but only rayquota notes that it came suspended.
async fn reaches_rayquota(api: &ApiClient, namespace: &str, job: &Value) -> Result<bool, Error> {
    let mut suspended = job.clone();
    // A job that borrows a cluster is never suspended, and would get no such note.
    if job["spec"]["clusterSelector"].is_object() {
        suspended["spec"] = plain_object(Kind::RayJob)["spec"].take();
    }
    suspended["spec"]["suspend"] = true.into();
    let path = Kind::RayJob.path(namespace) + "?dryRun=All";
    let stored: Value = api.post(&path, &suspended).await?;
    Ok(stored["metadata"]["annotations"][keys::CREATED_SUSPENDED].is_string())
}

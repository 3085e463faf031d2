//! Which queue label gets a job to rayquota. A user may not read its settings, so dry runs tell.

use serde_json::Value;

use crate::cli::held_back::{is_from_our_webhook, is_held_back};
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
        Err(error) if is_from_our_webhook(&error) => {
            let note = format!("rayquota does not take the job, so it gets Kueue's label: {error}");
            output::complain("note", &note);
        }
        // Creating the job will report whatever else is wrong with it.
        Ok(false) | Err(_) => {}
    }
}

async fn reaches_rayquota(api: &ApiClient, namespace: &str, job: &Value) -> Result<bool, Error> {
    let mut probe = job.clone();
    // A job that borrows a cluster is never held back.
    if job["spec"]["clusterSelector"].is_object() {
        probe["spec"] = plain_object(Kind::RayJob)["spec"].take();
    }
    is_held_back(api, Kind::RayJob, namespace, probe).await
}

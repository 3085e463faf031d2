//! `rayquota submit`: create a queued RayJob, and see it through.

mod archive;
pub mod attach;
mod follow;
mod inputs;
pub mod job;
mod label;
mod logs;

use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Context as _, bail};
use clap::Args;
use futures::future::maybe_done;
use http::Method;
use itertools::Itertools;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Connection;
use super::output::{self, Format};
use crate::client::ApiClient;
use crate::model::api::{Kind, Ray, short_hash};
use follow::{Ending, hint, see_through};
use inputs::Sources;
use job::{Flags, Submission};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    sources: Sources,
    /// Return as soon as KubeRay has accepted the job
    #[arg(long)]
    no_wait: bool,
    /// Only print the YAML; needs no cluster
    #[arg(long)]
    dry_run: bool,
    /// The namespace [default: the file's, or the context's]
    #[arg(short, long, value_parser = super::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    flags: Flags,
}

pub async fn submit(options: &Options) -> anyhow::Result<ExitCode> {
    let tag = short_hash(&format!("{} {}", Timestamp::now(), std::process::id()), 6);
    let mut submission = Submission::new(&options.flags, options.sources.read()?, &tag)?;
    let stated = submission.job["metadata"]["namespace"].as_str().map(super::namespace).transpose();
    let namespace = options.namespace.clone().or(stated.map_err(anyhow::Error::msg)?);
    if options.dry_run {
        let queue = submission.queue().unwrap_or("default").to_owned();
        submission.direct_to(namespace.as_deref(), &queue);
        for object in submission.files.iter().chain([&submission.job]) {
            output::say(&format!("---\n{}", output::render(Format::Yaml, object, String::new)?))?;
        }
        return Ok(ExitCode::SUCCESS);
    }

    let api = options.connection.open().await?;
    let namespace = namespace.unwrap_or_else(|| api.client.default_namespace().to_owned());
    let queue = choose_queue(&api, &namespace, submission.queue()).await?;
    check_priority_classes(&api, &submission.priority_classes()).await?;
    submission.direct_to(Some(&namespace), &queue);
    label::choose(&api, &namespace, &mut submission.job).await;
    // Hold back Ctrl-C until both the job and its ConfigMap exist.
    let mut interrupt = pin!(maybe_done(tokio::signal::ctrl_c()));
    let _listens_once_polled = futures::poll!(&mut interrupt);
    let job = create(&api, &namespace, submission).await?;
    output::inform(&format!("Created {job} in queue {queue}. Ctrl-C leaves it running."));
    match see_through(&api, &job, options.no_wait, interrupt).await? {
        Err(detached) => return Ok(detached),
        Ok(Ending::Accepted) => output::inform(&hint(&job)),
        Ok(Ending::Succeeded) => output::inform(&format!("{job} succeeded")),
        Ok(Ending::Failed(why)) => bail!("{job} {why}"),
        Ok(Ending::Rejected(why)) => {
            bail!("KubeRay rejected {job}: {why}. {}", remove(&api, &job).await)
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A mistyped class would leave the job outside its queue.
async fn check_priority_classes(api: &ApiClient, wanted: &[&str]) -> anyhow::Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let classes = match api.list(Kind::WorkloadPriorityClass, "", "").await {
        Err(error) if error.code() == Some(403) => {
            let note = "your permissions hide the priority classes; if the one that you name does not exist, the job is not queued, and `rayquota status` says so";
            output::complain("note", note);
            return Ok(());
        }
        listed => listed.context("cannot list WorkloadPriorityClasses")?,
    };
    let names = classes.iter().map(|class| class.meta().name.as_str()).collect_vec();
    match wanted.iter().find(|name| !names.contains(name)) {
        None => Ok(()),
        Some(name) if names.is_empty() => {
            bail!("there is no WorkloadPriorityClass {name:?}, nor any other; ask an admin for one")
        }
        Some(name) => {
            bail!("there is no WorkloadPriorityClass {name:?}; give one of: {}", names.join(", "))
        }
    }
}

/// A mistyped queue would leave the job waiting for ever.
async fn choose_queue(
    api: &ApiClient,
    namespace: &str,
    named: Option<&str>,
) -> anyhow::Result<String> {
    let wanted = named.unwrap_or("default");
    let queues = match api.list(Kind::LocalQueue, namespace, "").await {
        Err(error) if error.code() == Some(403) => return Ok(wanted.to_owned()),
        listed => listed.context("cannot list LocalQueues")?,
    };
    let names: Vec<&str> = queues.iter().map(|queue| queue.meta().name.as_str()).collect();
    match names[..] {
        _ if names.contains(&wanted) => Ok(wanted.to_owned()),
        [only] if named.is_none() => Ok(only.to_owned()),
        [] => bail!(
            "namespace {namespace} has no LocalQueue; ask an admin for one, or give --namespace"
        ),
        _ => bail!(
            "namespace {namespace} has no LocalQueue {wanted:?}; give --queue one of: {}",
            names.join(", ")
        ),
    }
}

/// The job comes first, so that its files never exist without an owner.
async fn create(api: &ApiClient, namespace: &str, submission: Submission) -> anyhow::Result<Ray> {
    // Without `Strict`, the API server would drop a misspelled field in silence.
    let path = Kind::RayJob.path(namespace) + "?fieldValidation=Strict";
    let stored: Value =
        api.post(&path, &submission.job).await.context("cannot create the RayJob")?;
    let job = Ray::decode(Kind::RayJob, &stored.to_string())?;
    if let Some(mut files) = submission.files {
        if job.is_dispatched() {
            bail!(
                "MultiKueue sends no ConfigMap to a worker cluster, so --working-dir cannot work in this queue; put the files in the image, or name a URL in the runtime environment. {}",
                remove(api, &job).await
            );
        }
        files["metadata"]["ownerReferences"] = json!([job.owner_reference()]);
        let path = format!("/api/v1/namespaces/{namespace}/configmaps");
        if let Err(error) = api.post::<IgnoredAny>(&path, &files).await {
            bail!("cannot store the working directory: {error}. {}", remove(api, &job).await);
        }
    }
    Ok(job)
}

/// Deletes the job, and returns a sentence that tells the user whether that worked.
async fn remove(api: &ApiClient, job: &Ray) -> String {
    let options =
        json!({"preconditions": {"uid": job.meta.uid}, "propagationPolicy": "Background"});
    let body = Some(("application/json", &options));
    match api.call::<IgnoredAny>(Method::DELETE, &job.target().path(), body).await {
        Ok(_) => "The job is removed".to_owned(),
        Err(error) => format!("Delete {job} yourself: {error}"),
    }
}

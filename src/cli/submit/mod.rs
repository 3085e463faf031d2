//! `rayquota submit`: create a queued RayJob, and see it through.

mod archive;
mod follow;
mod logs;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, anyhow, bail};
use clap::Args;
use http::Method;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::output::{self, Format};
use super::{Connection, files};
use crate::api::{Kind, Ray, items, short_hash};
use crate::cluster::Cluster;
use crate::input;
use crate::submission::{Flags, Inputs, Submission};
use follow::Ending;

const INTERRUPTED: u8 = 130;

#[derive(Args)]
pub struct Options {
    /// A RayJob to start from, or - for standard input. Flags beat its fields
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// A folder to send with the job and run it in, or the URL of a zip
    #[arg(long, value_name = "FOLDER")]
    working_dir: Option<PathBuf>,
    /// A file with Ray's runtime environment
    #[arg(long, value_name = "FILE")]
    runtime_env: Option<PathBuf>,
    /// The same, as text
    #[arg(long, value_name = "JSON", conflicts_with = "runtime_env")]
    runtime_env_json: Option<String>,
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
    let mut submission =
        Submission::new(&options.flags, inputs(options)?, &tag).map_err(anyhow::Error::msg)?;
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

    let cluster = options.connection.open().await?;
    let namespace = namespace.unwrap_or_else(|| cluster.client.default_namespace().to_owned());
    let queue = choose_queue(&cluster, &namespace, submission.queue()).await?;
    submission.direct_to(Some(&namespace), &queue);
    // From here, Ctrl-C waits its turn: it must not part a job from its files.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let job = create(&cluster, &namespace, submission).await?;
    output::inform(&format!("Created {job} in queue {queue}. Ctrl-C leaves it running."));
    let ending = tokio::select! {
        ending = follow::follow(&cluster, &job, options.no_wait) => Some(ending?),
        _ = interrupt.recv() => None,
    };
    let hint = format!("See: rayquota status -n {namespace} rayjob/{}", job.meta.name);
    match &ending {
        None => output::inform(&format!("Detached; {job} goes on. {hint}")),
        Some(Ending::Accepted) => output::inform(&hint),
        Some(Ending::Succeeded) => output::inform(&format!("{job} succeeded")),
        Some(Ending::Failed(why)) => bail!("{job} {why}"),
        Some(Ending::Rejected(why)) => {
            bail!("KubeRay rejected {job}: {why}. {}", remove(&cluster, &job).await)
        }
    }
    Ok(if ending.is_some() { ExitCode::SUCCESS } else { INTERRUPTED.into() })
}

fn inputs(options: &Options) -> anyhow::Result<Inputs> {
    let read = |path: &Path| {
        let parsed = files::read(path).and_then(|bytes| input::mapping(&bytes));
        parsed.map_err(|error| anyhow!("{}: {error}", path.display()))
    };
    let mut runtime_env = match (&options.runtime_env, &options.runtime_env_json) {
        (Some(path), _) => Some(read(path)?),
        (_, Some(text)) => Some(
            input::mapping(text.as_bytes())
                .map_err(|error| anyhow!("--runtime-env-json: {error}"))?,
        ),
        _ => None,
    };
    let in_env = |field: &str| runtime_env.as_ref().map_or(Value::Null, |env| env[field].clone());
    let (folder, excludes) = (in_env("working_dir"), in_env("excludes"));
    let excludes: Vec<&str> = items(&excludes).filter_map(Value::as_str).collect();
    let mut archive = None;
    if let Some(folder) = options.working_dir.as_deref().or(folder.as_str().map(Path::new)) {
        match folder.to_str().filter(|text| text.contains("://")) {
            Some(url) => runtime_env.get_or_insert_default()["working_dir"] = url.into(),
            None => {
                archive = Some(
                    archive::pack(folder, &excludes)
                        .with_context(|| format!("cannot send {}", folder.display()))?,
                )
            }
        }
    }
    Ok(Inputs {
        manifest: options.filename.as_deref().map(read).transpose()?,
        runtime_env,
        archive,
    })
}

/// A mistyped queue would leave the job waiting for ever.
async fn choose_queue(
    cluster: &Cluster,
    namespace: &str,
    named: Option<&str>,
) -> anyhow::Result<String> {
    let wanted = named.unwrap_or("default");
    let queues = match cluster.list(Kind::LocalQueue, namespace, "").await {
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
async fn create(cluster: &Cluster, namespace: &str, submission: Submission) -> anyhow::Result<Ray> {
    // Without this, a misspelled field in a file would be dropped in silence.
    let path = Kind::RayJob.path(namespace) + "?fieldValidation=Strict";
    let stored: Value =
        cluster.post(&path, &submission.job).await.context("cannot create the RayJob")?;
    let job = Ray::decode(Kind::RayJob, &stored.to_string()).map_err(anyhow::Error::msg)?;
    if let Some(mut files) = submission.files {
        files["metadata"]["ownerReferences"] = json!([job.owner_reference()]);
        let path = format!("/api/v1/namespaces/{namespace}/configmaps");
        if let Err(error) = cluster.post::<IgnoredAny>(&path, &files).await {
            bail!("cannot store the working directory: {error}. {}", remove(cluster, &job).await);
        }
    }
    Ok(job)
}

/// Returns a sentence on how it went.
async fn remove(cluster: &Cluster, job: &Ray) -> String {
    let options =
        json!({"preconditions": {"uid": job.meta.uid}, "propagationPolicy": "Background"});
    let body = Some(("application/json", &options));
    match cluster.call::<IgnoredAny>(Method::DELETE, &job.target().path(), body).await {
        Ok(_) => "The job is removed".to_owned(),
        Err(error) => format!("Delete {job} yourself: {error}"),
    }
}

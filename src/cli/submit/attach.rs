//! `rayquota logs`: a job's output again, and its result.

use std::process::ExitCode;

use anyhow::bail;
use clap::Args;

use super::follow::{self, Ending, see_through};
use super::logs;
use crate::cli::status::kind_and_name;
use crate::cli::{Connection, output};
use crate::model::api::{Kind, Object, Read, SubmissionMode, Target};

#[derive(Args)]
pub struct Options {
    /// The RayJob, as NAME or rayjob/NAME
    job: String,
    /// Wait for the job, and print its log until it ends
    #[arg(short, long)]
    follow: bool,
    /// The job's namespace [default: the context's]
    #[arg(short, long, value_parser = crate::cli::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn logs(options: &Options) -> anyhow::Result<ExitCode> {
    let name = match kind_and_name(&options.job) {
        Ok((Some(Kind::RayJob), Some(name))) => name,
        _ if !options.job.is_empty() && !options.job.contains('/') => &options.job,
        _ => bail!("only a RayJob has a log; write NAME or rayjob/NAME"),
    };
    let api = options.connection.open().await?;
    let namespace = options.namespace.as_deref().unwrap_or(api.client.default_namespace());
    let target = Target::new(Kind::RayJob, namespace, name);
    let Some(Object::Ray(job)) = api.read(&Read::One(target.clone())).await?.pop() else {
        bail!(
            "{target} is not in namespace {namespace}; `rayquota status rayjobs` lists those that are"
        );
    };
    let mode = job.job().map(|spec| spec.submission_mode);
    let has_submitter =
        matches!(mode, Some(SubmissionMode::K8sJobMode | SubmissionMode::SidecarMode));
    if !has_submitter {
        output::inform(&format!("{job} has no submitter, so only `ray job logs` can show its log"));
    }
    let ending = match follow::ending(&job) {
        None if options.follow => {
            match see_through(&api, &job, false, tokio::signal::ctrl_c()).await? {
                Ok(ending) => Some(ending),
                Err(detached) => return Ok(detached),
            }
        }
        ending if job.is_dispatched() => {
            output::inform(&follow::where_the_log_is(&api, &job).await);
            ending
        }
        ending => {
            let has_log = logs::print_so_far(&api, &job).await?;
            if !has_log && ending.is_none() {
                bail!("{job} has no log to read now; --follow waits for it");
            }
            if !has_log && has_submitter {
                output::inform(
                    "No pod with its log can be read; if its cluster still runs, try `ray job logs`",
                );
            }
            ending
        }
    };
    match ending {
        Some(Ending::Succeeded) => output::inform(&format!("{job} succeeded")),
        Some(Ending::Failed(why)) => bail!("{job} {why}"),
        Some(Ending::Rejected(why)) => bail!("KubeRay rejected {job}: {why}"),
        Some(Ending::Accepted) | None => {}
    }
    Ok(ExitCode::SUCCESS)
}

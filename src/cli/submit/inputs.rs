//! Reading what a job needs from this machine, which the cluster cannot see.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use clap::Args;
use serde_json::Value;

use super::archive;
use super::job::{Inputs, WorkingDir, own_runtime_env};
use crate::cli::files::parse;
use crate::model::api::items;
use crate::model::input;

#[derive(Args)]
pub struct Sources {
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
}

impl Sources {
    pub fn read(&self) -> anyhow::Result<Inputs> {
        let manifest =
            self.filename.as_deref().map(|path| parse(path, input::mapping)).transpose()?;
        let mut runtime_env = if let Some(path) = &self.runtime_env {
            Some(parse(path, input::mapping)?)
        } else if let Some(text) = &self.runtime_env_json {
            Some(input::mapping(text.as_bytes()).context("--runtime-env-json")?)
        } else {
            None
        };
        if let Some(env) = &mut runtime_env {
            check_variables(env)?;
            inline_local_files(env)?;
        }
        // Paths in the manifest's own runtime environment point into its image, so we leave them.
        let named = runtime_env.as_ref().and_then(|env| env["working_dir"].as_str());
        let Some(folder) = self.working_dir.as_deref().or(named.map(Path::new)) else {
            return Ok(Inputs { manifest, runtime_env, working_dir: None });
        };
        let working_dir = match folder.to_str() {
            Some(url) if is_url(url) => WorkingDir::Url(url.to_owned()),
            _ => {
                let own = manifest.as_ref().and_then(|job| own_runtime_env(job).ok());
                let excludes =
                    runtime_env.iter().chain(&own).flat_map(|env| items(&env["excludes"]));
                let excludes: Vec<&str> = excludes.filter_map(Value::as_str).collect();
                let zip = archive::pack(folder, &excludes);
                WorkingDir::Zip(zip.with_context(|| format!("cannot send {}", folder.display()))?)
            }
        };
        Ok(Inputs { manifest, runtime_env, working_dir: Some(working_dir) })
    }
}

fn is_url(text: &str) -> bool {
    text.contains("://")
}

/// Ray takes only text in `env_vars`, and would say so only after the wait in the queue.
fn check_variables(env: &Value) -> anyhow::Result<()> {
    match env["env_vars"].as_object().into_iter().flatten().find(|(_, value)| !value.is_string()) {
        Some((name, value)) => bail!("env_vars.{name} is {value}; write it as text, in quotes"),
        None => Ok(()),
    }
}

/// Ray would look for these files in the submitter pod, after the wait in the queue.
fn inline_local_files(env: &mut Value) -> anyhow::Result<()> {
    for pointer in ["/pip", "/pip/packages", "/uv", "/uv/packages"] {
        if let Some(field) = env.pointer_mut(pointer)
            && let Some(path) = field.as_str()
        {
            let text =
                parse(Path::new(path), input::text).context("cannot read the requirements")?;
            let lines = text.lines().map(str::trim);
            *field = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        }
    }
    if let Some(path) = env["conda"].as_str()
        && (path.ends_with(".yml") || path.ends_with(".yaml"))
    {
        env["conda"] =
            parse(Path::new(path), input::mapping).context("cannot read the conda environment")?;
    }
    if let Some(local) =
        items(&env["py_modules"]).filter_map(Value::as_str).find(|text| !is_url(text))
    {
        bail!(
            "py_modules names {local}, which cannot travel with the job; put it in the working directory, or give a URL"
        );
    }
    Ok(())
}

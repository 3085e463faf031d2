//! The RayJob that `rayquota submit` creates, from its flags and an optional manifest.

mod cleanup;
mod quoting;
mod shape;
mod working_dir;

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use serde_json::{Value, json};

use crate::model::api::names::is_dns_label;
use crate::model::api::{Kind, Ray, SubmissionMode, difference, items, keys};
use crate::model::claim::suspend;
use crate::model::duration;
use cleanup::Cleanup;
use shape::Shape;

/// KubeRay derives longer names from a job's, which must still fit in 63 characters.
const MAX_NAME: usize = 47;

#[derive(Args, Default)]
pub struct Flags {
    /// The RayJob's name [default: the file's, or a new one]
    #[arg(long)]
    name: Option<String>,
    /// The LocalQueue [default: the file's, `default`, or the namespace's only one]
    #[arg(long)]
    queue: Option<String>,
    /// The WorkloadPriorityClass
    #[arg(long, value_name = "NAME")]
    priority_class: Option<String>,
    /// Start on --min-workers, and take the other workers at this WorkloadPriorityClass while there is room
    #[arg(long, value_name = "NAME")]
    burst_priority_class: Option<String>,
    /// How long its pods get to save their work when they are evicted, such as 2m [default: the queue's]
    #[arg(long, value_name = "DURATION", value_parser = notice)]
    eviction_notice: Option<String>,
    /// How often a failed submitter pod is tried again
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(0..))]
    submitter_backoff_limit: Option<i32>,
    /// The program and its arguments, which reach it as typed
    #[arg(last = true, required_unless_present = "filename")]
    entrypoint: Vec<String>,
    #[command(flatten, next_help_heading = "Cluster")]
    shape: Shape,
    #[command(flatten, next_help_heading = "When the job ends [default: the cluster is deleted]")]
    cleanup: Cleanup,
}

fn notice(text: &str) -> anyhow::Result<String> {
    ensure!(duration::parse(text).is_ok(), "give a second or more, with a unit, such as 90s or 2m");
    Ok(text.to_owned())
}

/// What was read from the user's files.
#[derive(Default)]
pub struct Inputs {
    pub manifest: Option<Value>,
    pub runtime_env: Option<Value>,
    pub working_dir: Option<WorkingDir>,
}

pub enum WorkingDir {
    Zip(Vec<u8>),
    Url(String),
}

pub struct Submission {
    pub job: Value,
    /// The ConfigMap with the working directory, still without an owner.
    pub files: Option<Value>,
}

impl Submission {
    /// `tag` makes names unique. An error names the flags or fields at fault.
    pub fn new(flags: &Flags, inputs: Inputs, tag: &str) -> anyhow::Result<Self> {
        let mut job = match inputs.manifest {
            Some(manifest) => without_earlier_run(manifest)?,
            None => shape::default_job(),
        };
        let name = name(flags, &job["metadata"], tag)?;
        let overrides = overrides(flags, &name, queue_label(&job));
        json_patch::merge(&mut job, &overrides);
        if job["spec"]["entrypoint"].as_str().is_none_or(|text| text.trim().is_empty()) {
            bail!("there is no entrypoint; give it after --");
        }
        flags.shape.apply(&mut job["spec"])?;
        let ray = read(&job)?;
        shape::check_memory(&ray)?;
        if flags.shape.min_workers.is_some() && ray.burst_class().is_none() && !ray.autoscales() {
            crate::cli::output::complain(
                "warning",
                "without --burst-priority-class, the job still waits for all its workers",
            );
        }
        flags.cleanup.apply(&ray, &mut job["spec"])?;
        read(&job)?.check_deletion_strategy().context("spec.deletionStrategy")?;
        let has_inputs = inputs.runtime_env.is_some() || inputs.working_dir.is_some();
        let changes_the_run = has_inputs || !flags.entrypoint.is_empty();
        if changes_the_run && has_own_submitter_command(&ray, &job) {
            bail!(
                "the file's submitterPodTemplate has a command, so KubeRay would ignore the entrypoint, --working-dir and --runtime-env; remove that command"
            );
        }

        let mut files = None;
        let location = match inputs.working_dir {
            Some(WorkingDir::Zip(_)) if ray.cluster().is_none() => {
                bail!(
                    "a working directory cannot be mounted on a cluster that the job borrows; give the URL of a zip instead"
                );
            }
            Some(WorkingDir::Zip(zip)) => {
                let name = format!("{name}-files-{tag}");
                files = Some(working_dir::mount(&mut job["spec"], &name, &zip));
                Some(working_dir::URL.to_owned())
            }
            Some(WorkingDir::Url(url)) => Some(url),
            None => None,
        };
        set_runtime_env(&ray, &mut job, inputs.runtime_env, location)?;
        if files.is_none()
            && own_runtime_env(&job).is_ok_and(|env| env["working_dir"] == working_dir::URL)
        {
            bail!(
                "the file's working directory belongs to an earlier job; give --working-dir again"
            );
        }
        Ok(Self { job, files })
    }

    pub fn queue(&self) -> Option<&str> {
        self.job["metadata"]["labels"][queue_label(&self.job)]
            .as_str()
            .filter(|name| !name.is_empty())
    }

    /// The WorkloadPriorityClasses that the job names, by a flag or in its file.
    pub fn priority_classes(&self) -> Vec<&str> {
        let meta = &self.job["metadata"];
        let names =
            [&meta["labels"][keys::PRIORITY_CLASS], &meta["annotations"][keys::BURST_CLASS]];
        names.into_iter().filter_map(Value::as_str).filter(|name| !name.is_empty()).collect()
    }

    pub fn direct_to(&mut self, namespace: Option<&str>, queue: &str) {
        let key = queue_label(&self.job);
        self.job["metadata"]["labels"][key] = queue.into();
        if let Some(namespace) = namespace {
            for object in self.files.iter_mut().chain([&mut self.job]) {
                object["metadata"]["namespace"] = namespace.into();
            }
        }
    }
}

/// Decoding also proves that the fields that we go on to edit have the right types.
fn read(job: &Value) -> anyhow::Result<Ray> {
    let ray = Ray::decode(Kind::RayJob, &job.to_string())?;
    if let Some(fault) = &ray.fault {
        bail!(fault.clone());
    }
    Ok(ray)
}

fn has_own_submitter_command(ray: &Ray, job: &Value) -> bool {
    let command = &job["spec"]["submitterPodTemplate"]["spec"]["containers"][0]["command"];
    ray.job().is_some_and(|job| job.submission_mode == SubmissionMode::K8sJobMode)
        && items(command).next().is_some()
}

/// `given` replaces the manifest's environment. `working_dir` changes only that field.
fn set_runtime_env(
    ray: &Ray,
    job: &mut Value,
    given: Option<Value>,
    working_dir: Option<String>,
) -> anyhow::Result<()> {
    let mut changes = given.clone().unwrap_or_else(|| json!({}));
    match working_dir {
        Some(location) => changes["working_dir"] = location.into(),
        None if given.is_none() => return Ok(()),
        None => {}
    }
    let mode = ray.job().map(|job| job.submission_mode);
    if matches!(mode, Some(SubmissionMode::K8sJobMode | SubmissionMode::SidecarMode)) {
        quoting::protect_runtime_env(&mut changes);
    }
    let mut env = if given.is_some() { json!({}) } else { own_runtime_env(job)? };
    json_patch::merge(&mut env, &changes);
    job["spec"]["runtimeEnvYAML"] = env.to_string().into();
    Ok(())
}

/// The user's manifest, without what an earlier run of the job left there.
fn without_earlier_run(mut job: Value) -> anyhow::Result<Value> {
    if job["apiVersion"] != Kind::RayJob.api_version() || job["kind"] != Kind::RayJob.name() {
        bail!("the file must hold a RayJob of ray.io/v1");
    }
    let exported = read(&job)?;
    if !job["spec"].is_object() || !(job["metadata"].is_object() || job["metadata"].is_null()) {
        bail!("metadata and spec must be mappings");
    }
    let mut original = suspend::unplaced(&exported);
    suspend::unpark(&mut original);
    json_patch::patch(&mut job, &difference(&exported, &original))?;
    working_dir::unmount(&mut job["spec"]);
    let stored = [
        "uid",
        "resourceVersion",
        "creationTimestamp",
        "generation",
        "managedFields",
        "finalizers",
        "ownerReferences",
    ];
    let metadata: Value = stored.into_iter().map(|field| (field, Value::Null)).collect();
    json_patch::merge(&mut job, &json!({"metadata": metadata, "status": null}));
    // Files for `kubectl ray job submit` have this mode, in which nobody would submit the job.
    if job["spec"]["submissionMode"] == "InteractiveMode" {
        job["spec"]["submissionMode"] = "K8sJobMode".into();
    }
    Ok(job)
}

fn name(flags: &Flags, metadata: &Value, tag: &str) -> anyhow::Result<String> {
    let generated = || format!("{}{tag}", metadata["generateName"].as_str().unwrap_or("job-"));
    let name =
        flags.name.as_deref().or(metadata["name"].as_str()).map_or_else(generated, str::to_owned);
    if name.len() > MAX_NAME || !is_dns_label(&name) || !name.starts_with(char::is_alphabetic) {
        bail!(
            "the name {name:?} must start with a letter, and have at most {MAX_NAME} lowercase letters, digits and dashes"
        );
    }
    Ok(name)
}

/// Our queue label if the job has it, and otherwise Kueue's.
fn queue_label(job: &Value) -> &'static str {
    if job["metadata"]["labels"][keys::OWN_QUEUE].is_string() {
        keys::OWN_QUEUE
    } else {
        keys::QUEUE
    }
}

/// A merge patch with the flags that are given.
fn overrides(flags: &Flags, name: &str, queue_label: &str) -> Value {
    let entrypoint = if flags.entrypoint.is_empty() {
        None
    } else {
        Some(quoting::entrypoint(&flags.entrypoint))
    };
    let mut patch = json!({
        "metadata": {
            "name": name,
            "labels": {keys::SUBMITTED: "true", queue_label: flags.queue, keys::PRIORITY_CLASS: flags.priority_class},
        },
        "spec": {
            "entrypoint": entrypoint,
            "submitterConfig": flags.submitter_backoff_limit.map(|limit| json!({"backoffLimit": limit})),
        },
    });
    crate::model::api::drop_nulls(&mut patch);
    for (key, flag) in [
        (keys::BURST_CLASS, &flags.burst_priority_class),
        (keys::EVICTION_NOTICE, &flags.eviction_notice),
    ] {
        if let Some(value) = flag {
            patch["metadata"]["annotations"][key] = value.as_str().into();
        }
    }
    patch
}

pub fn own_runtime_env(job: &Value) -> anyhow::Result<Value> {
    let yaml = job["spec"]["runtimeEnvYAML"].as_str().unwrap_or_default();
    crate::model::input::mapping(yaml.as_bytes()).context("spec.runtimeEnvYAML")
}

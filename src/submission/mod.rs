//! The RayJob that `rayquota submit` creates, from its flags and an optional manifest.

mod cleanup;
mod quoting;
mod shape;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::{Value, json};

use crate::api::{Kind, Ray, SubmissionMode, items, keys};
use crate::podsets::is_dns_label;
use cleanup::Cleanup;
use shape::Shape;

/// KubeRay derives longer names from a job's, which must still fit in 63 characters.
const MAX_NAME: usize = 47;
const VOLUME: &str = "rayquota-working-dir";
const MOUNT: &str = "/rayquota";
const ARCHIVE: &str = "working-dir.zip";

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

/// What was read from the user's files.
#[derive(Default)]
pub struct Inputs {
    pub manifest: Option<Value>,
    pub runtime_env: Option<Value>,
    /// The zipped working directory.
    pub archive: Option<Vec<u8>>,
}

pub struct Submission {
    pub job: Value,
    /// The ConfigMap with the working directory. It has no owner yet.
    pub files: Option<Value>,
}

impl Submission {
    /// `tag` makes names unique. An error names the flags or fields at fault.
    pub fn new(flags: &Flags, inputs: Inputs, tag: &str) -> Result<Self, String> {
        let mut job = match inputs.manifest {
            Some(manifest) => adopt(manifest)?,
            None => shape::default_job(),
        };
        let name = name(flags, &job["metadata"], tag)?;
        json_patch::merge(&mut job, &overrides(flags, &name));
        if job["spec"]["entrypoint"].as_str().is_none_or(|text| text.trim().is_empty()) {
            return Err("there is no entrypoint; give it after --".to_owned());
        }
        flags.shape.apply(&mut job["spec"])?;
        let ray = read(&job)?;
        flags.cleanup.apply(&ray, &mut job["spec"])?;

        let mut env = inputs.runtime_env;
        let mode = ray.job().map(|job| job.submission_mode);
        if matches!(mode, Some(SubmissionMode::K8sJobMode | SubmissionMode::SidecarMode)) {
            env.iter_mut().for_each(quoting::protect_runtime_env);
        }
        let mut files = None;
        if let Some(archive) = inputs.archive {
            let config_map = format!("{name}-files-{tag}");
            mount(&ray, &mut job["spec"], &config_map)?;
            let mut fields = env.map_or_else(|| own_runtime_env(&job), Ok)?;
            json_patch::merge(
                &mut fields,
                &json!({"working_dir": format!("file://{MOUNT}/{ARCHIVE}")}),
            );
            env = Some(fields);
            files = Some(json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": config_map},
                "immutable": true, "binaryData": {ARCHIVE: BASE64_STANDARD.encode(archive)},
            }));
        }
        if let Some(env) = env {
            job["spec"]["runtimeEnvYAML"] = env.to_string().into();
        }
        Ok(Self { job, files })
    }

    pub fn queue(&self) -> Option<&str> {
        self.job["metadata"]["labels"][keys::QUEUE].as_str().filter(|name| !name.is_empty())
    }

    pub fn direct_to(&mut self, namespace: Option<&str>, queue: &str) {
        self.job["metadata"]["labels"][keys::QUEUE] = queue.into();
        if let Some(namespace) = namespace {
            for object in self.files.iter_mut().chain([&mut self.job]) {
                object["metadata"]["namespace"] = namespace.into();
            }
        }
    }
}

/// Decoding also proves that the fields that we go on to edit have the right types.
fn read(job: &Value) -> Result<Ray, String> {
    let ray = Ray::decode(Kind::RayJob, &job.to_string())?;
    ray.fault.clone().map_or(Ok(ray), Err)
}

/// The user's manifest, less what belongs to an earlier run of it.
fn adopt(mut job: Value) -> Result<Value, String> {
    if job["apiVersion"] != Kind::RayJob.api_version() || job["kind"] != Kind::RayJob.name() {
        return Err("the file must hold a RayJob of ray.io/v1".to_owned());
    }
    read(&job)?;
    if !job["spec"].is_object() || !(job["metadata"].is_object() || job["metadata"].is_null()) {
        return Err("metadata and spec must be mappings".to_owned());
    }
    let stored = [
        "uid",
        "resourceVersion",
        "creationTimestamp",
        "generation",
        "managedFields",
        "finalizers",
    ];
    let metadata: Value = stored.into_iter().map(|field| (field, Value::Null)).collect();
    json_patch::merge(&mut job, &json!({"metadata": metadata, "status": null}));
    // Files for `kubectl ray job submit` have this mode, in which nobody would submit the job.
    if job["spec"]["submissionMode"] == "InteractiveMode" {
        job["spec"]["submissionMode"] = "K8sJobMode".into();
    }
    Ok(job)
}

fn name(flags: &Flags, metadata: &Value, tag: &str) -> Result<String, String> {
    let generated = || format!("{}{tag}", metadata["generateName"].as_str().unwrap_or("job-"));
    let name =
        flags.name.as_deref().or(metadata["name"].as_str()).map_or_else(generated, str::to_owned);
    if name.len() > MAX_NAME || !is_dns_label(&name) || !name.starts_with(char::is_alphabetic) {
        return Err(format!(
            "the name {name:?} must start with a letter, and have at most {MAX_NAME} lowercase letters, digits and dashes"
        ));
    }
    Ok(name)
}

/// A merge patch with the flags that are given.
fn overrides(flags: &Flags, name: &str) -> Value {
    let mut patch = json!({
        "metadata": {
            "name": name,
            "labels": {keys::SUBMITTED: "true", keys::QUEUE: flags.queue, keys::PRIORITY_CLASS: flags.priority_class},
        },
        "spec": {
            "entrypoint": (!flags.entrypoint.is_empty()).then(|| quoting::entrypoint(&flags.entrypoint)),
            "submitterConfig": flags.submitter_backoff_limit.map(|limit| json!({"backoffLimit": limit})),
        },
    });
    crate::api::drop_nulls(&mut patch);
    patch
}

fn own_runtime_env(job: &Value) -> Result<Value, String> {
    let yaml = job["spec"]["runtimeEnvYAML"].as_str().unwrap_or_default();
    let env = crate::input::mapping(yaml.as_bytes());
    env.map_err(|error| format!("spec.runtimeEnvYAML: {error}"))
}

/// Ray opens a `file://` working directory on every node that runs a task.
fn mount(ray: &Ray, spec: &mut Value, config_map: &str) -> Result<(), String> {
    if ray.cluster().is_none() {
        return Err("a working directory cannot be mounted on a cluster that the job borrows; name a remote zip as working_dir in --runtime-env".to_owned());
    }
    let append = |list: &mut Value, item: Value| {
        *list = items(list).cloned().chain([item]).collect();
    };
    for pod in shape::pods(spec) {
        append(&mut pod["volumes"], json!({"name": VOLUME, "configMap": {"name": config_map}}));
        if let Some(container) = shape::ray_container(pod) {
            append(
                &mut container["volumeMounts"],
                json!({"name": VOLUME, "mountPath": MOUNT, "readOnly": true}),
            );
        }
    }
    Ok(())
}

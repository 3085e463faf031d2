//! The job's cluster. The flags and their defaults are those of `kubectl ray job submit`.

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use serde_json::{Map, Value, json};

use crate::model::api::{Kind, Quantity, Ray, Role};

const RAY_VERSION: &str = "2.52.0";
const GPU: &str = "nvidia.com/gpu";
/// No Ray node starts in less, so a smaller amount has the wrong unit.
const LEAST_MEMORY: Quantity = Quantity::mebi(64);

#[derive(Args, Default, PartialEq)]
pub struct Shape {
    /// The Ray version [default: 2.52.0]
    #[arg(long, value_name = "VERSION")]
    ray_version: Option<String>,
    /// The image of head and workers [default: rayproject/ray:VERSION]
    #[arg(long)]
    image: Option<String>,
    /// How many workers [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(0..))]
    worker_replicas: Option<i32>,
    /// The fewest workers that it needs; see --burst-priority-class [default: 0]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(0..))]
    pub min_workers: Option<i32>,
    /// The head's CPUs [default: 2]
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    head_cpu: Option<Quantity>,
    /// The head's memory [default: 4Gi]
    #[arg(long, value_name = "AMOUNT", value_parser = memory)]
    head_memory: Option<Quantity>,
    /// The head's GPUs [default: 0]
    #[arg(long, value_name = "COUNT")]
    head_gpu: Option<u32>,
    /// Each worker's CPUs [default: 2]
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    worker_cpu: Option<Quantity>,
    /// Each worker's memory [default: 4Gi]
    #[arg(long, value_name = "AMOUNT", value_parser = memory)]
    worker_memory: Option<Quantity>,
    /// Each worker's GPUs [default: 0]
    #[arg(long, value_name = "COUNT")]
    worker_gpu: Option<u32>,
}

fn amount(text: &str) -> anyhow::Result<Quantity> {
    let amount: Quantity = text.parse()?;
    ensure!(amount > Quantity::ZERO, "it must be more than 0");
    Ok(amount)
}

fn memory(text: &str) -> anyhow::Result<Quantity> {
    enough_memory(amount(text)?)
}

fn enough_memory(amount: Quantity) -> anyhow::Result<Quantity> {
    let advice = "give at least 64Mi, with a unit, such as 16Gi";
    ensure!(amount >= LEAST_MEMORY, "{} bytes is too little for Ray; {advice}", amount.as_count());
    Ok(amount)
}

/// Checks the memory in a file as that in a flag. Only a limit that is too low kills a container,
/// so requests are not checked.
pub fn check_memory(job: &Ray) -> anyhow::Result<()> {
    let groups = job.worker_groups().iter().map(|group| group.pod_set());
    for name in groups.chain([Role::Head.name().to_owned()]) {
        let container = job.template(&name).and_then(|pod| pod.spec.containers.first());
        let limit = container.map(|container| container.resources.limits.get("memory"));
        if let Some(limit) = limit
            && limit > Quantity::ZERO
        {
            enough_memory(limit).with_context(|| format!("the memory limit of {name}"))?;
        }
    }
    Ok(())
}

pub fn default_job() -> Value {
    let template = |name: &str| {
        let size = json!({"cpu": "2", "memory": "4Gi"});
        let resources = json!({"requests": size, "limits": size});
        json!({"spec": {"containers": [{"name": name, "image": image(RAY_VERSION), "resources": resources}]}})
    };
    let cluster = json!({
        "rayVersion": RAY_VERSION,
        "headGroupSpec": {"template": template("ray-head")},
        "workerGroupSpecs": [{"groupName": "workers", "replicas": 1, "template": template("ray-worker")}],
    });
    json!({"apiVersion": Kind::RayJob.api_version(), "kind": Kind::RayJob.name(), "spec": {"rayClusterSpec": cluster}})
}

fn image(ray_version: &str) -> String {
    format!("rayproject/ray:{ray_version}")
}

impl Shape {
    pub fn apply(&self, spec: &mut Value) -> anyhow::Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        if !spec["rayClusterSpec"].is_object() {
            bail!("the file has no rayClusterSpec for the cluster's flags to change");
        }
        let head = resources(self.head_cpu, self.head_memory, self.head_gpu);
        let worker = resources(self.worker_cpu, self.worker_memory, self.worker_gpu);
        if self.worker_replicas.or(self.min_workers).is_some() || worker.is_some() {
            let groups = spec["rayClusterSpec"]["workerGroupSpecs"].as_array_mut();
            let Some([Value::Object(group)]) = groups.map(Vec::as_mut_slice) else {
                bail!("the --worker flags need a file with exactly one worker group");
            };
            self.set_replicas(group)?;
        }
        if let Some(version) = &self.ray_version {
            spec["rayClusterSpec"]["rayVersion"] = version.as_str().into();
        }
        let containers = pods(spec).into_iter().map(ray_container);
        for (index, container) in containers.enumerate() {
            let resources = if index == 0 { &head } else { &worker };
            let Some(container) = container else { continue };
            if let Some(patch) = resources {
                json_patch::merge(container, patch);
            }
            if let Some(image) = &self.image {
                container["image"] = image.as_str().into();
            } else if let Some(version) = &self.ray_version
                && container["image"] == image(RAY_VERSION)
            {
                // --ray-version changes only the default image, and never an image of the user's own.
                container["image"] = image(version).into();
            }
        }
        Ok(())
    }

    fn set_replicas(&self, group: &mut Map<String, Value>) -> anyhow::Result<()> {
        if let Some(min) = self.min_workers {
            let own = |name: &str| group.get(name).and_then(Value::as_i64);
            let replicas = own("replicas").unwrap_or(0).max(min.into());
            let most = self.worker_replicas.map(i64::from).or(own("maxReplicas"));
            if let Some(most) = most
                && most < i64::from(min)
            {
                bail!("--min-workers is {min}, and the job may have at most {most} workers");
            }
            group.insert("minReplicas".to_owned(), min.into());
            group.insert("replicas".to_owned(), replicas.into());
        }
        if let Some(replicas) = self.worker_replicas {
            let bound = |name: &str| group.get(name).and_then(Value::as_i64);
            let min = bound("minReplicas").unwrap_or(0);
            let max = bound("maxReplicas").unwrap_or(i32::MAX.into());
            if !(min..=max).contains(&replicas.into()) {
                bail!(
                    "--worker-replicas must be within the file's minReplicas and maxReplicas, {min} and {max}"
                );
            }
            group.insert("replicas".to_owned(), replicas.into());
        }
        Ok(())
    }
}

/// A merge patch for a container, if any amount is given. Ray sizes itself by the limits.
fn resources(cpu: Option<Quantity>, memory: Option<Quantity>, gpus: Option<u32>) -> Option<Value> {
    let mut size = Map::new();
    if let Some(cpu) = cpu {
        size.insert("cpu".to_owned(), json!(cpu));
    }
    if let Some(memory) = memory {
        size.insert("memory".to_owned(), json!(memory));
    }
    if let Some(count) = gpus {
        // In a merge patch, null removes the GPUs that the file asks for.
        let amount = if count > 0 { count.to_string().into() } else { Value::Null };
        size.insert(GPU.to_owned(), amount);
    }
    if size.is_empty() {
        return None;
    }
    Some(json!({"resources": {"requests": size, "limits": size}}))
}

/// The pod specs of the head, then of the worker groups.
pub fn pods(job_spec: &mut Value) -> Vec<&mut Value> {
    let mut head = None;
    let mut workers = None;
    let cluster = job_spec.get_mut("rayClusterSpec").and_then(Value::as_object_mut);
    for (field, value) in cluster.into_iter().flatten() {
        match field.as_str() {
            "headGroupSpec" => head = Some(value),
            "workerGroupSpecs" => workers = value.as_array_mut(),
            _ => {}
        }
    }
    let groups = head.into_iter().chain(workers.into_iter().flatten());
    let pods = groups.filter_map(|group| group.pointer_mut("/template/spec"));
    pods.filter(|pod| pod.is_object()).collect()
}

pub fn ray_container(pod: &mut Value) -> Option<&mut Value> {
    pod.pointer_mut("/containers/0").filter(|container| container.is_object())
}

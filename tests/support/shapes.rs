//! Small Ray objects. Unless told otherwise, every pod asks for 1 CPU and 512Mi.

use serde_json::{Value, json};

use super::stand_in::{merged, push};

pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";
pub const OWN_QUEUE: &str = "rayquota.dev/queue-name";
pub const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
pub const NOTICE: &str = "rayquota.dev/eviction-notice";
pub const DRAIN_TIMEOUT: &str = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S";
pub const GPU: &str = "nvidia.com/gpu";

pub fn template(cpu: &str) -> Value {
    let requests = json!({"cpu": cpu, "memory": "512Mi"});
    json!({"spec": {"containers": [{"name": "ray", "image": "rayproject/ray:2.52.0", "resources": {"requests": requests}}]}})
}

/// Spelled as KubeRay writes it back, or a server-side apply would conflict with the operator.
pub fn group(name: &str, replicas: u32) -> Value {
    let pod = merged(&template("1"), &json!({"metadata": {}}));
    json!({"groupName": name, "replicas": replicas, "minReplicas": 0, "maxReplicas": 50, "rayStartParams": {}, "scaleStrategy": {}, "template": pod})
}

/// A head and one worker, with `changes` merged in.
pub fn spec(changes: Value) -> Value {
    let head = json!({"rayStartParams": {}, "template": template("1")});
    merged(
        &json!({"rayVersion": "2.52.0", "headGroupSpec": head, "workerGroupSpecs": [group("workers", 1)]}),
        &changes,
    )
}

pub fn plain() -> Value {
    spec(json!({}))
}

pub fn with_workers(replicas: u32) -> Value {
    spec(json!({"workerGroupSpecs": [group("workers", replicas)]}))
}

pub fn fault_tolerant() -> Value {
    spec(json!({"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}))
}

/// An object named `x`, in the queue `queue`, that is or makes `cluster`.
pub fn ray(kind: &str, cluster: Value) -> Value {
    let spec = match kind {
        "RayJob" => {
            json!({"entrypoint": "python job.py", "shutdownAfterJobFinishes": true, "rayClusterSpec": cluster})
        }
        "RayService" => json!({
            "serveConfigV2": "applications:\n- name: app\n  import_path: app:main\n",
            "excludeHeadPodFromServeSvc": true,
            "rayClusterDeletionDelaySeconds": 1,
            "rayClusterConfig": cluster,
        }),
        _ => cluster,
    };
    json!({"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "x", "labels": {QUEUE: "queue"}}, "spec": spec})
}

pub fn job(cluster: Value, changes: Value) -> Value {
    merged(&ray("RayJob", cluster), &json!({"spec": changes}))
}

pub fn named(name: &str, object: Value) -> Value {
    merged(&object, &json!({"metadata": {"name": name}}))
}

pub fn labelled(key: &str, value: impl Into<Value>, object: Value) -> Value {
    merged(&object, &json!({"metadata": {"labels": {key: value.into()}}}))
}

/// With rayquota's queue label in place of Kueue's.
pub fn opted_in(object: Value) -> Value {
    let queue = object["metadata"]["labels"][QUEUE].clone();
    labelled(OWN_QUEUE, queue, labelled(QUEUE, Value::Null, object))
}

pub fn annotated(key: &str, value: &str, object: Value) -> Value {
    merged(&object, &json!({"metadata": {"annotations": {key: value}}}))
}

/// A lone head at a priority above all others.
pub fn urgent(cpu: &str) -> Value {
    let cluster =
        spec(json!({"headGroupSpec": {"template": template(cpu)}, "workerGroupSpecs": []}));
    labelled("kueue.x-k8s.io/priority-class", "urgent", named("urgent", ray("RayCluster", cluster)))
}

pub fn kueue(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": KUEUE, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn urgent_class() -> Value {
    json!({"apiVersion": KUEUE, "kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}, "value": 100})
}

/// With these flavors in order, each with its CPUs and memory to spare.
pub fn cluster_queue(name: &str, flavors: &[(&str, &str)]) -> Value {
    let quota = |(flavor, cpu): &(&str, &str)| json!({"name": flavor, "resources": [{"name": "cpu", "nominalQuota": cpu}, {"name": "memory", "nominalQuota": "1000Gi"}]});
    let groups = json!([{"coveredResources": ["cpu", "memory"], "flavors": flavors.iter().map(quota).collect::<Value>()}]);
    let preemption = json!({"withinClusterQueue": "LowerPriority"});
    kueue(
        "ClusterQueue",
        name,
        json!({"namespaceSelector": {}, "preemption": preemption, "resourceGroups": groups}),
    )
}

/// With one flavor, `default`, which has these CPUs, and memory and GPUs to spare.
pub fn queue_with_gpus(name: &str, cpu: &str) -> Value {
    let mut queue = cluster_queue(name, &[("default", cpu)]);
    let group = &mut queue["spec"]["resourceGroups"][0];
    push(&mut group["coveredResources"], GPU.into());
    push(&mut group["flavors"][0]["resources"], json!({"name": GPU, "nominalQuota": "1000"}));
    queue
}

/// Gives each worker of the first group a GPU, as a limit with no request, the usual way.
pub fn with_gpus(mut cluster: Value) -> Value {
    let container = &mut cluster["workerGroupSpecs"][0]["template"]["spec"]["containers"][0];
    container["resources"]["limits"] = json!({GPU: "1"});
    cluster
}

/// For workers that are welcome, but not needed.
pub fn spare_class() -> Value {
    json!({"apiVersion": urgent_class()["apiVersion"], "kind": "WorkloadPriorityClass", "metadata": {"name": "spare"}, "value": -1000})
}

/// What a scheduler posts to put a pod on a node.
pub fn binding(pod: &str, node: &str) -> Value {
    json!({"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}})
}

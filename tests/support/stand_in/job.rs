use serde_json::{Value, json};

use super::*;

const FINALIZER: &str = "ray.io/rayjob-finalizer";

pub fn reconcile(scene: &Scene, job: &Value) -> Vec<Op> {
    if is_terminating(job) {
        return set_finalizer(job, FINALIZER, false);
    }
    let (spec, status) = (&job["spec"], &job["status"]);
    let go = |state: &str| set_status(job, &json!({"jobDeploymentStatus": state}));
    if !is_valid(spec) {
        return go("ValidationFailed");
    }
    let cluster = scene.find("RayCluster", text(&status["rayClusterName"]));
    let submitter = scene.find("Job", name(job));
    let is_late = spec["activeDeadlineSeconds"].is_number()
        && scene.is_past(&status["startTime"], &spec["activeDeadlineSeconds"]);
    match text(&status["jobDeploymentStatus"]) {
        "" if !has_finalizer(job, FINALIZER) => set_finalizer(job, FINALIZER, true),
        "" => {
            let cluster = spec["clusterSelector"]["ray.io/cluster"]
                .as_str()
                .map_or_else(|| new_cluster_name(job), str::to_owned);
            set_status(
                job,
                &json!({"jobDeploymentStatus": "Initializing", "rayClusterName": cluster, "startTime": scene.stamp()}),
            )
        }
        "Initializing" | "Running" if spec["suspend"] == true => go("Suspending"),
        "Initializing" | "Running" if is_late => set_status(
            job,
            &json!({"jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded", "endTime": scene.stamp()}),
        ),
        "Initializing" | "Running" if cluster.is_none() => create_cluster(job),
        "Initializing" if cluster.is_some_and(|cluster| cluster["status"]["state"] == "ready") => {
            match mode(job) {
                "InteractiveMode" => go("Waiting"),
                "K8sJobMode" if submitter.is_none() => create_submitter(job),
                _ => go("Running"),
            }
        }
        "Waiting" if spec["jobId"].is_string() => go("Running"),
        "Running" if submitter.is_none_or(|submitter| has_condition(submitter, "Complete")) => {
            conclude(scene, job)
        }
        "Suspending" | "Retrying" if cluster.is_some() || submitter.is_some() => {
            delete(cluster.into_iter().chain(submitter))
        }
        state @ ("Suspending" | "Retrying") => {
            let next = (state == "Suspending").then_some("Suspended");
            set_status(
                job,
                &json!({"jobDeploymentStatus": next, "rayClusterName": null, "jobStatus": null}),
            )
        }
        "Suspended" if spec["suspend"] != true => {
            set_status(job, &json!({"jobDeploymentStatus": null}))
        }
        "Complete" | "Failed" if spec["clusterSelector"].is_null() => {
            apply_policy(scene, job, cluster)
        }
        _ => Vec::new(),
    }
}

fn mode(job: &Value) -> &str {
    job["spec"]["submissionMode"].as_str().unwrap_or("K8sJobMode")
}

fn is_valid(spec: &Value) -> bool {
    let strategy = &spec["deletionStrategy"];
    let has_rules = strategy["deletionRules"].is_array();
    let keeps_all =
        ["onSuccess", "onFailure"].iter().any(|when| strategy[when]["policy"] == "DeleteNone");
    let suits_flag = if spec["shutdownAfterJobFinishes"] == true {
        !has_rules && !keeps_all
    } else {
        spec["suspend"] != true && spec["ttlSecondsAfterFinished"].as_i64().unwrap_or(0) == 0
    };
    let mixes_forms = has_rules && strategy["onSuccess"].is_object();
    let suspends_borrower = spec["suspend"] == true && spec["clusterSelector"].is_object();
    suits_flag && !mixes_forms && !suspends_borrower && spec["runtimeEnvYAML"] != "["
}

fn submitter_container() -> Value {
    json!({"name": "ray-job-submitter", "image": "ray", "resources": resources("500m", "200Mi")})
}

fn create_cluster(job: &Value) -> Vec<Op> {
    if job["spec"]["clusterSelector"].is_object() {
        return Vec::new();
    }
    let mut spec = job["spec"]["rayClusterSpec"].clone();
    if mode(job) == "SidecarMode" {
        push(&mut spec["headGroupSpec"]["template"]["spec"]["containers"], submitter_container());
    }
    vec![Op::Create(child_cluster(job, text(&job["status"]["rayClusterName"]), &spec))]
}

fn create_submitter(job: &Value) -> Vec<Op> {
    let default =
        json!({"spec": {"restartPolicy": "Never", "containers": [submitter_container()]}});
    let labels = json!({"metadata": {"labels": origin_labels(job)}});
    let template = merged(job["spec"].get("submitterPodTemplate").unwrap_or(&default), &labels);
    let body = merged(&labels, &json!({"spec": {"backoffLimit": 2, "template": template}}));
    vec![Op::Create(owned(job, "batch/v1", "Job", name(job), &body))]
}

fn conclude(scene: &Scene, job: &Value) -> Vec<Op> {
    let outcome = scene.control(OUTCOME);
    let failed = job["status"]["failed"].as_u64().unwrap_or(0) + u64::from(outcome == "FAILED");
    let state = match outcome {
        "" => return Vec::new(),
        "FAILED" if failed <= job["spec"]["backoffLimit"].as_u64().unwrap_or(0) => "Retrying",
        "FAILED" => "Failed",
        _ => "Complete",
    };
    set_status(
        job,
        &json!({"jobDeploymentStatus": state, "jobStatus": outcome, "failed": failed, "endTime": scene.stamp()}),
    )
}

fn apply_policy(scene: &Scene, job: &Value, cluster: Option<&Value>) -> Vec<Op> {
    let (spec, status) = (&job["spec"], &job["status"]);
    let strategy = &spec["deletionStrategy"];
    let is_due = |ttl: &Value| scene.is_past(&status["endTime"], ttl);
    let matches = |when: &Value| {
        ["jobStatus", "jobDeploymentStatus"]
            .iter()
            .any(|field| when[field].is_string() && when[field] == status[field])
    };
    let rules = items(&strategy["deletionRules"])
        .iter()
        .filter(|rule| matches(&rule["condition"]) && is_due(&rule["condition"]["ttlSeconds"]));
    let simple = match text(&status["jobStatus"]) {
        _ if strategy.is_null() && spec["shutdownAfterJobFinishes"] == true => "DeleteCluster",
        "SUCCEEDED" => text(&strategy["onSuccess"]["policy"]),
        "FAILED" => text(&strategy["onFailure"]["policy"]),
        _ => "",
    };
    let due: Vec<&str> = rules
        .map(|rule| text(&rule["policy"]))
        .chain(is_due(&spec["ttlSecondsAfterFinished"]).then_some(simple))
        .collect();
    match cluster {
        _ if due.contains(&"DeleteSelf") => delete([job]),
        Some(cluster) if due.contains(&"DeleteCluster") => delete([cluster]),
        Some(cluster) if due.contains(&"DeleteWorkers") => {
            let mut after = cluster.clone();
            for group in after["spec"]
                .get_mut("workerGroupSpecs")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                group["suspend"] = true.into();
            }
            (after != *cluster).then_some(Op::Update(after)).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

//! `rayquota submit`, against a cluster. What needs none is in `tests/submit.rs`.

use std::fs::{self, File};
use std::path::PathBuf;

use serde_json::{Value, json};
use support::api::{collection, until};
use support::processes::signal;
use support::serving::{Server, reply};
use support::shapes::*;
use support::stand_in::{items, name};
use support::upstream::Upstream;
use tokio::process::{Child, Command};

use crate::case::{Case, expect};
use crate::stack::binary;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        it_explains_its_wait_prints_the_log_and_exits_with_the_result,
        a_policy_applies("default", "STOPPED"),
        a_policy_applies("DeleteCluster", "SUCCEEDED"),
        a_policy_applies("DeleteCluster", "FAILED"),
        a_policy_applies("DeleteCluster", "STOPPED"),
        a_policy_applies("DeleteWorkers", "SUCCEEDED"),
        a_policy_applies("DeleteWorkers", "STOPPED"),
        a_policy_applies("DeleteSelf", "SUCCEEDED"),
        a_policy_applies("DeleteSelf", "STOPPED"),
        a_policy_applies("DeleteNone", "FAILED"),
        a_policy_applies_after_a_missed_deadline,
        keep_for_frees_the_cluster_and_later_deletes_the_job("SUCCEEDED"),
        keep_for_frees_the_cluster_and_later_deletes_the_job("STOPPED"),
        a_stopped_job_that_submit_did_not_make_is_left_alone,
        ctrl_c_detaches_and_the_files_go_with_the_job,
        a_rejected_job_is_removed,
        a_job_whose_files_cannot_be_stored_is_removed,
        an_unknown_queue_is_refused,
        an_unknown_priority_class_is_refused,
    ];
    if Upstream::is_given() {
        all.extend(alone(tests![an_operator_without_deletion_policies_says_so_at_once]));
    }
    all
}

pub struct Submitting {
    child: Child,
    output: PathBuf,
}

impl Submitting {
    /// A job named `x`. Its head and worker have 1 CPU each.
    pub fn start(case: &Case, arguments: &[&str]) -> Self {
        let usual = ["--name=x", "--head-cpu=1", "--worker-cpu=1"];
        let program = if arguments.contains(&"--") { &[][..] } else { &["--", "python", "job.py"] };
        Self::run(case, "submit", &[&usual, arguments, program].concat())
    }

    fn run(case: &Case, name: &str, arguments: &[&str]) -> Self {
        let output = case.stack.plane.folder.join(format!("{}-{name}.log", case.name));
        let file = File::create(&output).unwrap();
        let mut command = Command::from(binary());
        command
            .env("KUBECONFIG", &case.api().kubeconfig)
            .args([name, "-n", &case.name])
            .args(arguments);
        let child = command
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { child, output }
    }

    async fn says(&self, part: &str) -> String {
        let has_it = async || {
            let output = fs::read_to_string(&self.output).unwrap();
            if output.contains(part) { Ok(output) } else { Err(output) }
        };
        until(part, has_it).await
    }

    pub async fn exits(mut self, code: i32, part: &str) -> String {
        let status = until("its end", async || {
            self.child.try_wait().unwrap().ok_or_else(|| fs::read_to_string(&self.output).unwrap())
        })
        .await;
        let output = self.says(part).await;
        assert_eq!(status.code(), Some(code), "{output}");
        output
    }
}

pub fn scratch(case: &Case, file: &str, content: impl ToString) -> String {
    let folder = case.stack.plane.folder.join(&case.name);
    fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
    fs::write(folder.join(file), content.to_string()).unwrap();
    folder.join(file).to_str().unwrap().to_owned()
}

/// A node whose kubelet has the same log for every pod, and breaks off after it each time.
async fn node_with_log(case: &Case, log: &'static str) -> Server {
    let kubelet = Server::http(true, move |_| std::future::ready(Ok(reply(200, log)))).await;
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}}});
    case.create_global(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": case.name}, "status": status})).await;
    case.create_global(kueue(
        "ResourceFlavor",
        &case.name,
        json!({"nodeLabels": {"kubernetes.io/hostname": case.name}}),
    ))
    .await;
    kubelet
}

async fn it_explains_its_wait_prints_the_log_and_exits_with_the_result(case: &Case) {
    let log = "2030-01-01T00:00:00.1Z epoch 1\n2030-01-01T00:00:00.2Z epoch 2\n";
    let _kubelet = node_with_log(case, log).await;
    case.set_flavors(&[(&case.name, "3")]).await;
    case.create(named("first", ray("RayCluster", plain()))).await;
    case.runs(2000).await;
    let submitting = Submitting::start(case, &[]);
    submitting.says("Waiting for cpu 2.5").await;
    Submitting::run(case, "logs", &["x"]).exits(1, "has no log to read now").await;
    case.delete("RayCluster", "first", "Background").await;
    submitting.says("epoch 2").await;
    Submitting::run(case, "logs", &["rayjob/x"]).exits(0, "epoch 1\nepoch 2").await;
    let attached = Submitting::run(case, "logs", &["x", "-f"]);
    attached.says("epoch 2").await;
    case.end_jobs("SUCCEEDED").await;
    attached.exits(0, "RayJob/x succeeded").await;
    let output = submitting.exits(0, "RayJob/x succeeded").await;
    assert_eq!(
        output.lines().filter(|line| line.starts_with("epoch")).collect::<Vec<_>>(),
        ["epoch 1", "epoch 2"]
    );
    case.runs(0).await;
    Submitting::run(case, "logs", &["x"]).exits(0, "epoch 2\nRayJob/x succeeded").await;
    case.api()
        .call("DELETE", &format!("{}/{}", collection("Node", ""), case.name), &Value::Null)
        .await
        .unwrap();
}

async fn a_policy_applies(case: &Case, policy: &str, outcome: &str) {
    let flags = ["--deletion-policy", policy];
    let submitting = Submitting::start(case, if policy == "default" { &[] } else { &flags });
    case.runs(2500).await;
    case.job_is("Running").await;
    case.end_jobs(outcome).await;
    submitting.exits(i32::from(outcome != "SUCCEEDED"), &outcome.to_lowercase()).await;
    match policy {
        "DeleteSelf" => case.is_empty().await,
        "DeleteNone" => {
            case.runs(2000).await;
            Submitting::run(case, "logs", &["x", "-f"]).exits(1, "RayJob/x failed").await;
        }
        "DeleteWorkers" => case.runs(1000).await,
        _ => {
            case.has_condition("Finished", "True").await;
            assert_eq!(
                (case.list("RayCluster").await.len(), case.list("RayJob").await.len()),
                (0, 1)
            );
        }
    }
}

async fn a_policy_applies_after_a_missed_deadline(case: &Case) {
    case.hold("start").await;
    let file = scratch(case, "job.json", job(plain(), json!({"activeDeadlineSeconds": 5})));
    Submitting::start(case, &["-f", &file, "--deletion-policy=DeleteSelf"])
        .exits(1, "RayJob/x failed")
        .await;
    case.is_empty().await;
}

async fn keep_for_frees_the_cluster_and_later_deletes_the_job(case: &Case, outcome: &str) {
    Submitting::start(case, &["--keep-for=25s", "--no-wait"]).exits(0, "rayquota status").await;
    case.job_is("Running").await;
    case.end_jobs(outcome).await;
    case.has_condition("Finished", "True").await;
    case.runs(0).await;
    assert_eq!(case.only("Pod").await["status"]["phase"], "Succeeded");
    case.is_empty().await;
}

async fn a_stopped_job_that_submit_did_not_make_is_left_alone(case: &Case) {
    let rules = json!([{"policy": "DeleteSelf", "condition": {"jobStatus": "SUCCEEDED"}}]);
    case.create(job(
        plain(),
        json!({"shutdownAfterJobFinishes": null, "deletionStrategy": {"deletionRules": rules}}),
    ))
    .await;
    case.job_is("Running").await;
    case.end_jobs("STOPPED").await;
    case.job_is("Complete").await;
    case.runs(2000).await;
    case.assert_nothing_restarted().await;
}

async fn ctrl_c_detaches_and_the_files_go_with_the_job(case: &Case) {
    let folder = scratch(case, "project/job.py", "print(1)").replace("/job.py", "");
    let submitting = Submitting::start(case, &["--working-dir", &folder]);
    submitting.says("Created RayJob/x in queue queue").await;
    signal(submitting.child.id().unwrap(), "INT");
    submitting.exits(130, "Detached").await;
    case.runs(2500).await;
    let files = case.only("ConfigMap").await;
    let mounts_it = |pod: &Value| {
        items(&pod["spec"]["volumes"])
            .iter()
            .any(|volume| volume["configMap"]["name"] == name(&files))
    };
    case.has_pods(2, "mounting", mounts_it).await;
    case.delete("RayJob", "x", "Background").await;
    until("the files gone", async || expect(case.list("ConfigMap").await.len(), 0)).await;
}

async fn a_rejected_job_is_removed(case: &Case) {
    case.set_quota("0").await;
    let file = scratch(case, "job.json", job(plain(), json!({"runtimeEnvYAML": "["})));
    let output = Submitting::start(case, &["-f", &file, "--no-wait"])
        .exits(1, "KubeRay rejected RayJob/x")
        .await;
    assert!(output.contains("The job is removed"), "{output}");
    case.is_empty().await;
}

async fn a_job_whose_files_cannot_be_stored_is_removed(case: &Case) {
    case.set_quota("0").await;
    let user = case
        .account("user", json!([{"apiGroups": ["ray.io"], "resources": ["*"], "verbs": ["*"]}]))
        .await;
    let folder = scratch(case, "project/job.py", "print(1)").replace("/job.py", "");
    let flags = [
        "--queue=queue",
        "--working-dir",
        &folder,
        "--kubeconfig",
        user.kubeconfig.to_str().unwrap(),
    ];
    Submitting::start(case, &flags).exits(1, "cannot store the working directory").await;
    case.is_empty().await;
}

async fn an_unknown_queue_is_refused(case: &Case) {
    Submitting::start(case, &["--queue=qeue"]).exits(1, "give --queue one of: queue").await;
    assert_eq!(case.list("RayJob").await.len(), 0);
}

async fn an_operator_without_deletion_policies_says_so_at_once(case: &Case) {
    let (upstream, plane) = (case.stack.upstream.as_ref().unwrap(), &case.stack.plane);
    upstream.start_operator(plane, &["--feature-gates=RayJobDeletionPolicy=false"]).await;
    case.set_quota("0").await;
    Submitting::start(case, &["--keep-for=7d"]).exits(1, "RayJobDeletionPolicy").await;
    upstream.start_operator(plane, &[]).await;
    case.is_empty().await;
}

async fn an_unknown_priority_class_is_refused(case: &Case) {
    for flag in ["--priority-class=urgnet", "--burst-priority-class=urgnet"] {
        let output =
            Submitting::start(case, &[flag]).exits(1, "no WorkloadPriorityClass \"urgnet\"").await;
        assert!(output.contains("urgent"), "{output}");
    }
    assert_eq!(case.list("RayJob").await, Vec::<Value>::new());
}

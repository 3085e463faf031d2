//! The objects that a released version stored, as a fixture that needs no released binary.
//! It has one object on each line.

use std::fs;

use serde_json::{Value, json};
use support::api::{Api, collection, path_of};
use support::stand_in::{is_terminating, items, merged, name, service, text};

use super::policy::Policy;
use crate::case::Case;
use crate::history::uid;
use crate::operations::remove_webhooks;

/// Stands for the name of the namespace, which its ClusterQueue and flavor have too.
pub const NAMESPACE: &str = "NAMESPACE";
/// Stands for the UID of the namespace, which is a second owner of Workloads.
const HOME_UID: &str = "HOME-UID";
/// Owners come before what they own, and quota before pods.
const KINDS: [&str; 5] = ["RayService", "RayJob", "RayCluster", "Workload", "Pod"];

/// A namespace with a fixture's objects, which no controller may touch yet.
pub struct Restoring<'a> {
    case: &'a Case,
    policy: Policy<'a>,
}

impl<'a> Restoring<'a> {
    /// `dashboard_port` takes the place of the port that the fixture's dashboard had.
    pub async fn load(case: &'a Case, file: &str, dashboard_port: Option<u16>) -> Self {
        case.stack.kill_rayquota();
        remove_webhooks(case).await;
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let loader = case.account("loader", everything).await;
        // KubeRay, Kueue and the garbage collector would act on a half-loaded namespace.
        let only_accounts = "request.userInfo.username.startsWith('system:serviceaccount:')";
        let probe =
            ("POST", collection("ConfigMap", &case.name), json!({"metadata": {"name": "probe"}}));
        let policy = Policy::impose(case, only_accounts, probe).await;
        // Kueue forgets a Workload that it has tried to admit and could not write.
        case.change_queue(json!({"stopPolicy": "Hold"})).await;
        create_all(case, &loader, &fs::read_to_string(file).unwrap(), dashboard_port).await;
        case.change_queue(json!({"stopPolicy": "None"})).await;
        Self { case, policy }
    }

    /// Starts today's version, and lets every controller act.
    pub async fn finish(self) {
        self.case.stack.restore_rayquota().await;
        self.policy.lift().await;
    }
}

async fn namespace_uid(case: &Case) -> String {
    uid(&case.api().get(&case.namespace_path()).await.unwrap()).to_owned()
}

pub async fn record(case: &Case, file: &str) {
    assert!(
        case.stack.upstream.is_some(),
        "record on real Kueue and KubeRay: set RAYQUOTA_UPSTREAM"
    );
    let mut lines = String::new();
    for kind in KINDS {
        let mut objects = case.list(kind).await;
        objects.sort_by_key(|object| text(&object["metadata"]["creationTimestamp"]).to_owned());
        for object in &objects {
            lines += &trimmed(object).to_string().replace(&case.name, NAMESPACE);
            lines.push('\n');
        }
    }
    fs::write(file, lines.replace(&namespace_uid(case).await, HOME_UID)).unwrap();
}

fn only(object: &Value, fields: &[&str]) -> Value {
    let present = fields.iter().filter_map(|&field| Some((field, object.get(field)?.clone())));
    present.collect()
}

/// Drops what the API server sets, and what only a kubelet would read of a pod.
fn trimmed(object: &Value) -> Value {
    let unset = json!({"managedFields": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "deletionGracePeriodSeconds": null});
    let mut object = merged(object, &json!({"metadata": unset}));
    if object["kind"] == "Pod" {
        let spec = &object["spec"];
        let mut slim =
            only(spec, &["nodeName", "nodeSelector", "restartPolicy", "schedulingGates"]);
        for list in ["containers", "initContainers"] {
            let fields = ["name", "image", "ports", "resources"];
            slim[list] = items(&spec[list]).iter().map(|each| only(each, &fields)).collect();
        }
        object["spec"] = slim;
        object["status"] = only(&object["status"], &["phase", "podIP", "conditions"]);
    }
    object
}

/// Makes each object anew. What named its old UID, in any field, names its new one.
async fn create_all(case: &Case, api: &Api, fixture: &str, dashboard_port: Option<u16>) {
    let mut renamed = vec![
        (NAMESPACE.to_owned(), case.name.clone()),
        (HOME_UID.to_owned(), namespace_uid(case).await),
    ];
    if let Some(new) = dashboard_port {
        let port = |port: &dyn std::fmt::Display| format!("\"containerPort\":{port},");
        renamed.push((port(&recorded_dashboard_port(fixture)), port(&new)));
    }
    for line in fixture.lines() {
        let recorded = rewritten(line, &renamed);
        let unborn = json!({"metadata": {"uid": null, "deletionTimestamp": null}, "status": null});
        let created = api.create(&merged(&recorded, &unborn)).await.unwrap().body;
        renamed.push((uid(&recorded).to_owned(), uid(&created).to_owned()));

        let (mut object, path) = (rewritten(line, &renamed), path_of(&created));
        if case.stack.upstream.is_none() {
            rehash_for_the_stand_in(case, &mut object).await;
        }
        // A cluster's annotations and templates hold its own UID.
        if object["kind"] == "RayCluster" {
            let own = json!({"metadata": only(&object["metadata"], &["annotations"]), "spec": object["spec"]});
            api.call("PATCH", &path, &own).await.unwrap();
        }
        let mut status = only(&object, &["status"]);
        // Kueue takes a worker cluster's name only in the place of its nomination.
        if let Some(worker) = object["status"]["clusterName"].as_str() {
            let nomination = json!({"status": {"nominatedClusterNames": [worker]}});
            api.call("PATCH", &format!("{path}/status"), &nomination).await.unwrap();
            status["status"]["nominatedClusterNames"] = Value::Null;
        }
        api.call("PATCH", &format!("{path}/status"), &status).await.unwrap();
        if is_terminating(&object) {
            api.call("DELETE", &path, &json!({})).await.unwrap();
        }
    }
}

fn rewritten(line: &str, renamed: &[(String, String)]) -> Value {
    let line = renamed.iter().fold(line.to_owned(), |line, (old, new)| line.replace(old, new));
    serde_json::from_str(&line).unwrap()
}

fn recorded_dashboard_port(fixture: &str) -> Value {
    let port = "/spec/headGroupSpec/template/spec/containers/0/ports/0/containerPort";
    fixture.lines().find_map(|line| rewritten(line, &[]).pointer(port).cloned()).unwrap()
}

/// The stand-in hashes a service's spec in its own way, and would replace the pending cluster.
async fn rehash_for_the_stand_in(case: &Case, object: &mut Value) {
    let is_pending = |service: &&Value| {
        service["status"]["pendingServiceStatus"]["rayClusterName"] == object["metadata"]["name"]
    };
    if let Some(owner) = case.list("RayService").await.iter().find(is_pending) {
        let goal = service::goal(owner, name(object));
        *object = merged(object, &json!({"metadata": only(&goal["metadata"], &["annotations"])}));
    }
}

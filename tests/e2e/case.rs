//! One test's namespace and ClusterQueue, and what tests do there.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use support::api::{Api, Reply, api_version, collection, path_of, until};
use support::audit;
use support::shapes::{cluster_queue, kueue, queue_with_gpus};
use support::stand_in::{HOLD, OUTCOME, SPARED, is_terminating, items, merged, name};

use crate::excuses::Excuses;
use crate::replay::covered;
use crate::stack::Stack;
pub use support::audit::is_cleanup;

pub struct Case {
    pub stack: Arc<Stack>,
    /// Of the namespace, and of the ClusterQueue behind its LocalQueue `queue`.
    pub name: String,
    pub excuses: Excuses,
}

pub fn expect<T: PartialEq + std::fmt::Debug>(found: T, wanted: T) -> Result<(), String> {
    if found == wanted { Ok(()) } else { Err(format!("{found:?}")) }
}

impl Case {
    pub async fn without_queue(stack: Arc<Stack>, name: String) -> Self {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        stack.api().create(&namespace).await.unwrap();
        Self { stack, name, excuses: Excuses::default() }
    }

    pub async fn begin(stack: Arc<Stack>, name: String) -> Self {
        let case = Self::without_queue(stack, name).await;
        case.create_global(cluster_queue(&case.name, &[("default", "100")])).await;
        case.create(kueue("LocalQueue", "queue", json!({"clusterQueue": case.name}))).await;
        case
    }

    /// Checks Tight at rest and Covered throughout, then takes the test's load off the others.
    pub async fn end(&self) {
        self.is_tight().await;
        covered(&self.history().await, &self.excuses).unwrap();
        let delete = async |path: &str| self.api().call("DELETE", path, &Value::Null).await.ok();
        let no_holds = json!({"metadata": {"annotations": null}});
        self.api().call("PATCH", &self.namespace_path(), &no_holds).await.ok();
        // Deleting the namespace would cost the API server more than most tests do.
        for kind in ["RayService", "RayJob", "RayCluster"] {
            for object in self.stack.mirror.list(kind, &self.name) {
                delete(&path_of(&object)).await;
            }
        }
        delete(&format!("{}/{}", collection("ClusterQueue", ""), self.name)).await;
    }

    pub async fn delete_namespace(&self) {
        self.api().call("DELETE", &self.namespace_path(), &Value::Null).await.ok();
    }

    pub fn api(&self) -> &Api {
        self.stack.api()
    }

    pub async fn history(&self) -> Vec<(Value, bool)> {
        self.stack.history.states(self.api(), &self.name).await
    }

    pub fn namespace_path(&self) -> String {
        format!("/api/v1/namespaces/{}", self.name)
    }

    pub fn path(&self, kind: &str, name: &str) -> String {
        format!("{}/{name}", collection(kind, &self.name))
    }

    pub async fn create_global(&self, object: Value) {
        self.api().create(&object).await.unwrap();
    }

    pub async fn try_create(&self, object: Value) -> Result<Reply, String> {
        self.api().create(&merged(&object, &json!({"metadata": {"namespace": self.name}}))).await
    }

    pub async fn create(&self, object: Value) -> Value {
        self.try_create(object).await.unwrap().body
    }

    pub async fn get(&self, kind: &str, name: &str) -> Value {
        self.api().get(&self.path(kind, name)).await.unwrap()
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.api().list(kind, &self.name).await.unwrap()
    }

    pub async fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<Reply, String> {
        self.api().call("PATCH", &self.path(kind, name), &patch).await
    }

    /// Returns the warnings in the reply.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> String {
        self.try_patch(kind, name, patch).await.unwrap().warnings.concat()
    }

    pub async fn set(&self, kind: &str, name: &str, path: &str, value: impl Into<Value>) -> String {
        self.patch(kind, name, json!([{"op": "add", "path": path, "value": value.into()}])).await
    }

    pub async fn set_replicas(&self, cluster: &str, replicas: u32) -> String {
        self.set("RayCluster", cluster, "/spec/workerGroupSpecs/0/replicas", replicas).await
    }

    /// Makes a condition of a Workload true, as one of Kueue's controllers would.
    pub async fn set_condition(&self, workload: &str, kind: &str, reason: &str) {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let condition = json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": now});
        until("the condition written", async || {
            let stored = self.get("Workload", workload).await;
            let mut conditions = items(&stored["status"]["conditions"]).to_vec();
            conditions.retain(|other| other["type"] != kind);
            conditions.push(condition.clone());
            let version = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
            let patch = json!({"metadata": version, "status": {"conditions": conditions}});
            self.try_patch("Workload", &format!("{workload}/status"), patch).await
        })
        .await;
    }

    pub async fn add_workers(&self, cluster: &str, more: i64) {
        let groups = self.get("RayCluster", cluster).await["spec"]["workerGroupSpecs"].take();
        let replicas = groups[0]["replicas"].as_i64().unwrap() + more;
        self.set_replicas(cluster, replicas.try_into().unwrap()).await;
    }

    /// Deletes every Ray object, and waits until nothing of them is left.
    pub async fn delete_all(&self) {
        for kind in ["RayService", "RayJob", "RayCluster"] {
            self.api().call("DELETE", &collection(kind, &self.name), &json!({})).await.unwrap();
        }
        self.is_empty().await;
    }

    pub async fn delete(&self, kind: &str, name: &str, policy: &str) {
        self.api()
            .call("DELETE", &self.path(kind, name), &json!({"propagationPolicy": policy}))
            .await
            .unwrap();
    }

    pub async fn kubectl(&self, arguments: &[&str], input: &Value) -> String {
        let arguments = [arguments, &["--namespace", &self.name]].concat();
        // `kubectl replace` reads the object before it writes it, and a controller may write in between.
        let attempt = async || match self.api().kubectl(&arguments, &input.to_string()).await {
            Err(error) if error.contains("the object has been modified") => Err(error),
            outcome => Ok(outcome),
        };
        until("kubectl to meet no conflict", attempt).await.unwrap()
    }

    /// A client with a new ServiceAccount that has these rules in the namespace, and no others.
    pub async fn account(&self, name: &str, rules: Value) -> Api {
        let object = |kind: &str, fields: Value| {
            merged(
                &fields,
                &json!({"apiVersion": api_version(kind), "kind": kind, "metadata": {"name": name}}),
            )
        };
        let binding = json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "ServiceAccount", "name": name}]});
        for (kind, fields) in [
            ("ServiceAccount", json!({})),
            ("Role", json!({"rules": rules})),
            ("RoleBinding", binding),
        ] {
            self.create(object(kind, fields)).await;
        }
        let api = Api::connect(&self.stack.plane.kubeconfig_for(&self.name, name).await).await;
        until("the role in force", async || api.list("RayJob", &self.name).await).await;
        api
    }

    pub async fn change_queue(&self, spec: Value) {
        let path = format!("{}/{}", collection("ClusterQueue", ""), self.name);
        self.api().call("PATCH", &path, &json!({"spec": spec})).await.unwrap();
    }

    pub async fn set_flavors(&self, flavors: &[(&str, &str)]) {
        self.change_queue(
            json!({"resourceGroups": cluster_queue(&self.name, flavors)["spec"]["resourceGroups"]}),
        )
        .await;
    }

    pub async fn set_quota(&self, cpu: &str) {
        self.set_flavors(&[("default", cpu)]).await;
    }

    /// As `set_quota`, with GPUs to spare.
    pub async fn set_quota_with_gpus(&self, cpu: &str) {
        let groups = queue_with_gpus(&self.name, cpu)["spec"]["resourceGroups"].take();
        self.change_queue(json!({"resourceGroups": groups})).await;
    }

    async fn control(&self, key: &str, value: &str) {
        self.api()
            .call(
                "PATCH",
                &self.namespace_path(),
                &json!({"metadata": {"annotations": {key: value}}}),
            )
            .await
            .unwrap();
        until("the stand-ins told", async || {
            let seen = self.stack.mirror.get("Namespace", "", &self.name).unwrap_or_default();
            expect(seen["metadata"]["annotations"][key].as_str(), Some(value))
        })
        .await;
    }

    /// Makes the kubelet put off `binding`, `start`, `termination` or `cleanup`, and nothing else.
    pub async fn hold(&self, what: &str) {
        self.control(HOLD, what).await;
    }

    pub async fn end_jobs(&self, outcome: &str) {
        self.control(OUTCOME, outcome).await;
    }

    /// These RayJobs run on, whatever `end_jobs` has said.
    pub async fn spare_jobs(&self, names: &[String]) {
        self.control(SPARED, &names.join(" ")).await;
    }

    pub async fn cluster_queue(&self) -> Value {
        self.api().get(&format!("{}/{}", collection("ClusterQueue", ""), self.name)).await.unwrap()
    }

    pub async fn live_pods(&self) -> Vec<Value> {
        self.list("Pod").await.into_iter().filter(audit::is_live).collect()
    }

    /// The pods that anything has ever tried to delete.
    pub async fn deleted_pods(&self) -> BTreeSet<String> {
        let history = self.history().await;
        let deleted = history.iter().filter(|(object, is_deleted)| {
            object["kind"] == "Pod" && (*is_deleted || is_terminating(object))
        });
        deleted.map(|(pod, _)| name(pod).to_owned()).collect()
    }

    pub async fn assert_nothing_restarted(&self) {
        assert_eq!(self.deleted_pods().await, BTreeSet::new());
    }
}

/// What the default head and worker use, with the submitter if the kind has one.
pub fn size(kind: &str) -> i64 {
    if kind == "RayJob" { 2500 } else { 2000 }
}

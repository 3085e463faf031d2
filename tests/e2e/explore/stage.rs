//! A site on the real cluster: setting it up, its admission check, and taking it down.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::api::{collection, path_of, until};
use support::audit::holds_quota;
use support::shapes::{KUEUE, kueue};
use support::stand_in::{has_condition, items, label, merged, name};

use super::objects::PRIORITY_CLASSES;
use super::site::{SLOT, Site, queue_name};
use crate::case::{Case, expect};
use crate::history::uid;
use crate::kueue::{add_check, add_node};
use crate::operations::remove_webhooks;
use crate::stack::Stack;

const TIME_TO_CHECK: Duration = Duration::from_secs(1);
/// The admission check sends every so many Workloads back to their queue.
const RETRY_EVERY: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Integration {
    Rayquota,
    BuiltIn,
}

pub struct Stage<'a> {
    pub site: &'a Site,
    pub integration: Integration,
    /// The namespace of the Ray objects. All that has no namespace is named after it.
    pub case: Case,
    /// The namespace of the other tenants' plain Jobs.
    pub others: Case,
}

impl<'a> Stage<'a> {
    pub async fn set(
        stack: &Arc<Stack>,
        name: &str,
        site: &'a Site,
        integration: Integration,
    ) -> Self {
        let mut config = site.kueue_configuration();
        stack.kill_rayquota();
        if integration == Integration::BuiltIn || site.is_trial {
            config = merged(&support::upstream::built_in(), &config);
        }
        stack.restart_kueue(config).await;
        let case = Case::without_queue(Arc::clone(stack), name.to_owned()).await;
        let others = Case::without_queue(Arc::clone(stack), format!("{name}-others")).await;
        let stage = Self { site, integration, case, others };
        stage.start_scheduler().await;
        stage.create_queues().await;
        stage.add_missing_nodes().await;
        match integration {
            Integration::Rayquota if site.is_trial => stack.start_trial().await,
            Integration::Rayquota => stack.restore_rayquota().await,
            Integration::BuiltIn => remove_webhooks(&stage.case).await,
        }
        stage
    }

    async fn start_scheduler(&self) {
        self.case.hold("binding").await;
        self.others.hold("binding").await;
        let mut scheduler = Command::new("kube-scheduler");
        scheduler.arg("--kubeconfig").arg(&self.case.api().kubeconfig);
        scheduler.args(["--leader-elect=false", "--secure-port=0"]);
        self.case.stack.plane.processes.spawn("scheduler", &mut scheduler);
    }

    async fn create_queues(&self) {
        let Self { site, case, others, .. } = self;
        for (name, value) in PRIORITY_CLASSES {
            let class = json!({"apiVersion": KUEUE, "kind": "WorkloadPriorityClass", "metadata": {"name": name}, "value": value});
            case.create_global(class).await;
        }
        add_check(case, "example.com/check").await;
        for object in site.global_objects(&case.name) {
            case.create_global(object).await;
        }
        if let Some(limit_range) = site.limit_range() {
            case.create(limit_range).await;
        }
        for index in 0..site.queues.len() {
            let queue = queue_name(&case.name, index);
            for namespace in [case, others] {
                let local = kueue("LocalQueue", &queue, json!({"clusterQueue": queue}));
                namespace.create(site.notices.on_queue(local)).await;
            }
            until("an active queue", async || {
                let stored = case.stack.mirror.get("ClusterQueue", "", &queue).unwrap_or_default();
                expect(has_condition(&stored, "Active"), true)
            })
            .await;
        }
    }

    pub async fn nodes(&self) -> Vec<Value> {
        let mut nodes = self.case.api().list("Node", "").await.unwrap();
        nodes.retain(|node| name(node).starts_with(&format!("{}-", self.case.name)));
        nodes
    }

    pub async fn add_missing_nodes(&self) {
        let present = self.nodes().await;
        for node in self.site.nodes(&self.case.name, self.case.next_version().await) {
            if present.iter().all(|other| label(other, SLOT) != label(&node, SLOT)) {
                add_node(&self.case, node).await;
            }
        }
    }

    /// The objects of a kind in both namespaces, as the watches show them.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let mirror = &self.case.stack.mirror;
        [mirror.list(kind, &self.case.name), mirror.list(kind, &self.others.name)].concat()
    }

    /// Plays the controller of the admission check, for ever.
    pub async fn answer_checks(&self) {
        let mut pending_since: BTreeMap<String, Instant> = BTreeMap::new();
        let mut answers = 0;
        loop {
            for workload in self.list("Workload") {
                let check = &workload["status"]["admissionChecks"][0];
                if check["state"] != "Pending"
                    || !holds_quota(&workload)
                    || has_condition(&workload, "Evicted")
                {
                    pending_since.remove(uid(&workload));
                    continue;
                }
                let since =
                    pending_since.entry(uid(&workload).to_owned()).or_insert_with(Instant::now);
                if since.elapsed() >= TIME_TO_CHECK {
                    answers += 1;
                    let state = if answers % RETRY_EVERY == 0 { "Retry" } else { "Ready" };
                    let patch = json!({
                        "metadata": {"resourceVersion": workload["metadata"]["resourceVersion"]},
                        "status": {"admissionChecks": [merged(check, &json!({"state": state}))]},
                    });
                    // After a conflict, the next round tries again.
                    self.case
                        .api()
                        .call("PATCH", &(path_of(&workload) + "/status"), &patch)
                        .await
                        .ok();
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Removes what a failed run has left, too, so that the next site begins clean.
    pub async fn clear(&self) {
        let (stack, api) = (&self.case.stack, self.case.api());
        let now = json!({"propagationPolicy": "Background", "gracePeriodSeconds": 0});
        until("an empty site", async || {
            let kinds = ["RayService", "RayJob", "RayCluster", "Job", "Pod", "Workload"];
            let left: Vec<Value> = kinds.iter().flat_map(|kind| self.list(kind)).collect();
            for object in &left {
                api.call("DELETE", &path_of(object), &now).await.ok();
                if !items(&object["metadata"]["finalizers"]).is_empty() {
                    api.call("PATCH", &path_of(object), &json!({"metadata": {"finalizers": null}}))
                        .await
                        .ok();
                }
            }
            expect(left.len(), 0)
        })
        .await;
        let mut paths = vec![format!("{}/{}", collection("AdmissionCheck", ""), self.case.name)];
        paths.extend(
            PRIORITY_CLASSES
                .map(|(name, _)| format!("{}/{name}", collection("WorkloadPriorityClass", ""))),
        );
        paths.extend(self.site.global_objects(&self.case.name).iter().rev().map(path_of));
        paths.extend(self.nodes().await.iter().map(path_of));
        paths.extend([&self.case, &self.others].map(|case| collection("LocalQueue", &case.name)));
        for path in paths {
            api.call("DELETE", &path, &Value::Null).await.unwrap();
        }
        stack.plane.processes.kill("scheduler");
        stack.history.forget(&self.case.name);
        stack.history.forget(&self.others.name);
    }
}

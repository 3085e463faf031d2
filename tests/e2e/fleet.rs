//! A test's queue as a MultiKueue manager, with the same queue in two worker clusters.

use std::fs;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use support::api::{collection, until};
use support::control_plane::{free_port, loopback};
use support::shapes::kueue;
use support::stand_in::text;

use crate::case::{Case, expect};

pub struct Fleet<'a> {
    pub manager: &'a Case,
    pub workers: [Case; 2],
}

impl<'a> Fleet<'a> {
    /// Only the first worker has quota at first, so a test knows where its object will run.
    pub async fn of(manager: &'a Case) -> Self {
        let [first, second] = manager.stack.workers().await;
        let begin = async |stack: &Arc<crate::stack::Stack>| {
            stack.restore().await;
            Case::begin(Arc::clone(stack), manager.name.clone()).await
        };
        let fleet = Self { manager, workers: [begin(first).await, begin(second).await] };
        fleet.workers[1].set_quota("0").await;
        let (name, clusters) = (&manager.name, [0, 1].map(|index| fleet.cluster_name(index)));
        for (index, cluster) in clusters.iter().enumerate() {
            fleet.connect(index, true).await;
            let source = json!({"kubeConfig": {"locationType": "Secret", "location": cluster}});
            manager
                .create_global(kueue(
                    "MultiKueueCluster",
                    cluster,
                    json!({"clusterSource": source}),
                ))
                .await;
        }
        manager.create_global(kueue("MultiKueueConfig", name, json!({"clusters": clusters}))).await;
        let parameters =
            json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": name});
        let check =
            json!({"controllerName": "kueue.x-k8s.io/multikueue", "parameters": parameters});
        manager.create_global(kueue("AdmissionCheck", name, check)).await;
        manager
            .change_queue(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}}))
            .await;
        for (kind, name) in [
            ("MultiKueueCluster", &clusters[0]),
            ("MultiKueueCluster", &clusters[1]),
            ("AdmissionCheck", name),
        ] {
            manager.is_active(&format!("{}/{name}", collection(kind, ""))).await;
        }
        fleet
    }

    pub fn cluster_name(&self, index: usize) -> String {
        format!("{}-worker-{index}", self.manager.name)
    }

    /// Gives the manager the worker's kubeconfig, or one for a port on which nothing listens.
    pub async fn connect(&self, index: usize, is_reachable: bool) {
        let file = fs::read(&self.workers[index].api().kubeconfig).unwrap();
        let mut config: Value = serde_json::from_slice(&file).unwrap();
        let cluster = config["clusters"][0]["cluster"].as_object_mut().unwrap();
        let authority = fs::read(text(&cluster.remove("certificate-authority").unwrap())).unwrap();
        cluster.insert(
            "certificate-authority-data".to_owned(),
            BASE64_STANDARD.encode(authority).into(),
        );
        if !is_reachable {
            cluster["server"] = format!("https://{}", loopback(free_port())).into();
        }
        let metadata = json!({"name": self.cluster_name(index), "namespace": "kueue-system"});
        let data = json!({"kubeconfig": BASE64_STANDARD.encode(config.to_string())});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        self.manager.api().install(&[secret]).await;
    }

    /// Waits until the object runs in that worker alone, charged there and on the manager.
    pub async fn runs_on(&self, index: usize, reserved: i64, used: i64) {
        self.workers[index].reaches(reserved, used).await;
        self.workers[1 - index].is_empty().await;
        self.manager.reaches(reserved, 0).await;
        until("the worker's name on the manager", async || {
            let workload = self.manager.only("Workload").await;
            expect(text(&workload["status"]["clusterName"]), &self.cluster_name(index))
        })
        .await;
    }

    /// Deletes the object, and audits the workers as the manager is audited after every test.
    pub async fn end(&self, kind: &str) {
        self.manager.delete(kind, "x", "Background").await;
        self.manager.is_empty().await;
        for worker in &self.workers {
            worker.is_empty().await;
            worker.end().await;
        }
        assert!(self.manager.history().await.iter().all(|(object, _)| object["kind"] != "Pod"));
        // Each connection lists and watches its worker for as long as it exists.
        for index in [0, 1] {
            let path =
                format!("{}/{}", collection("MultiKueueCluster", ""), self.cluster_name(index));
            self.manager.api().call("DELETE", &path, &Value::Null).await.unwrap();
        }
    }
}

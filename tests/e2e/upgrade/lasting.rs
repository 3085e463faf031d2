//! What no upgrade may change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use support::audit::holds_quota;
use support::stand_in::name;

use crate::case::Case;

pub struct Lasting {
    /// By kind and name.
    pub objects: BTreeMap<String, Value>,
    pub deleted_pods: BTreeSet<String>,
}

impl Lasting {
    /// The Workloads in it are those that wait, whose age is their place in the queue.
    pub async fn read(case: &Case) -> Self {
        let mut all = BTreeMap::new();
        for kind in ["RayService", "RayJob", "RayCluster", "Workload"] {
            for object in case.list(kind).await.iter().filter(|object| !holds_quota(object)) {
                let (meta, spec) = (&object["metadata"], &object["spec"]);
                let lasting = json!({
                    "uid": meta["uid"],
                    "suspend": spec["suspend"],
                    "placement": spec["headGroupSpec"]["template"]["spec"]["nodeSelector"],
                    "parked": meta["annotations"]["rayquota.dev/parked-policy"],
                    "paused": meta["annotations"]["rayquota.dev/paused"],
                    "idle": meta["annotations"]["rayquota.dev/idle-since"],
                    "deleted": [meta["deletionTimestamp"], meta["annotations"]["rayquota.dev/deletion-requested"]],
                });
                all.insert(format!("{kind}/{}", name(object)), lasting);
            }
        }
        Self { objects: all, deleted_pods: case.deleted_pods().await }
    }

    pub async fn assert_kept(&self, case: &Case) {
        let now = Self::read(case).await;
        for (object, before) in &self.objects {
            assert_eq!(now.objects.get(object), Some(before), "{object}");
        }
        assert_eq!(now.deleted_pods, self.deleted_pods);
    }
}

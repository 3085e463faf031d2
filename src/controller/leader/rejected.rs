//! Reads the events of the clusters that KubeRay seems to ignore. Watching all events costs more.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use tokio::time::Instant;

use super::events::Regarding;
use super::reconcile::{Failure, Memo, Reconciler};
use crate::controller::panics::{contain, contain_async};
use crate::decide::lifecycle::rejected::{is_ignored_by_kuberay, pause};
use crate::model::api::{Object, Ray};
use crate::model::claim::ClaimId;

const PAUSE: Duration = Duration::from_secs(5);
/// KubeRay may be down, and reject the cluster only later.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(1);

pub async fn run(reconciler: &Reconciler) {
    // This holds the UID and the version of each cluster whose events have been read.
    let mut asked = BTreeSet::<(String, u64)>::new();
    let mut asked_since = Instant::now();
    loop {
        tokio::time::sleep(PAUSE).await;
        if asked_since.elapsed() > ASK_AGAIN_AFTER {
            asked.clear();
            asked_since = Instant::now();
        }
        let mut by_namespace = BTreeMap::<String, Vec<String>>::new();
        {
            let cache = reconciler.state.cache.read();
            let context = reconciler.state.context(&cache);
            let rays = cache.objects().filter_map(Object::as_ray);
            let is_ignored = |ray: &&Ray| {
                contain(|| is_ignored_by_kuberay(ray, &cache, &context)).unwrap_or(false)
            };
            for Ray { meta, .. } in rays.filter(is_ignored) {
                if asked.insert((meta.uid.clone(), meta.version())) {
                    by_namespace.entry(meta.namespace.clone()).or_default().push(meta.uid.clone());
                }
            }
        }
        for (namespace, uids) in by_namespace {
            let pausing = pause_rejected(reconciler, &namespace, &uids);
            if let Some(Err(error)) = contain_async(pausing).await {
                tracing::warn!(namespace, %error, "will retry");
            }
        }
    }
}

async fn pause_rejected(
    reconciler: &Reconciler,
    namespace: &str,
    uids: &[String],
) -> Result<(), Failure> {
    let fields = "type=Warning,involvedObject.kind=RayCluster";
    let events =
        reconciler.state.work_api.namespaced::<Event>(namespace).with_fields(fields).await?;
    for uid in uids {
        let (step, regarding) = {
            let cache = reconciler.state.cache.read();
            let Some(step) = cache.ray(uid).and_then(|cluster| pause(cluster, &events)) else {
                continue;
            };
            (step, Regarding::claim(&cache.claim(&ClaimId::new(namespace, uid))))
        };
        reconciler.take(&step, regarding.as_ref(), &mut Memo::default()).await?;
    }
    Ok(())
}

//! Polls the dashboards of draining clusters, apart from the loop that quota waits on.

use std::time::Duration;

use futures::StreamExt;

use super::events::Regarding;
use super::reconcile::{Memo, Reconciler};
use crate::client::dashboard;
use crate::decide::activity::drain::{borrowers, on_answer};
use crate::model::api::{Kind, Object, Ray};

const PAUSE: Duration = Duration::from_secs(3);
const CONCURRENCY: usize = 8;

pub async fn run(reconciler: &Reconciler) {
    loop {
        let clusters: Vec<Ray> =
            reconciler.state.cache.read().draining_clusters().cloned().collect();
        let attend = async |cluster: Ray| {
            if let Err(error) = attend(reconciler, &cluster).await {
                tracing::warn!(namespace = cluster.meta.namespace, %cluster, "will ask again: {error:#}");
            }
        };
        futures::stream::iter(clusters).for_each_concurrent(CONCURRENCY, attend).await;
        tokio::time::sleep(PAUSE).await;
    }
}

async fn attend(reconciler: &Reconciler, cluster: &Ray) -> anyhow::Result<()> {
    let state = &reconciler.state;
    let mut answer = dashboard::live_jobs(&state.api, cluster).await?;
    if let Ok(ids) = &mut answer
        && ids.is_empty()
    {
        // Not from the cache: the job may have been created just before the deletion.
        let jobs = state.api.list(Kind::RayJob, &cluster.meta.namespace, "").await?;
        *ids = borrowers(cluster, jobs.iter().filter_map(Object::as_ray));
    }
    let step = {
        let cache = state.cache.read();
        // It may have changed while we waited, and its deletion may have been cancelled.
        let current = cache.ray(&cluster.meta.uid).filter(|current| current.is_draining());
        current.and_then(|current| on_answer(current, answer, &state.context(&cache)))
    };
    let Some(step) = step else { return Ok(()) };
    Ok(reconciler.take(&step, Some(&Regarding::owner(cluster)), &mut Memo::default()).await?)
}

//! Polls the dashboards of clusters that have an idle timeout, apart from the loop that quota
//! waits on.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;

use super::events::{Events, Regarding};
use super::reconcile::{Memo, Reconciler};
use crate::client::dashboard;
use crate::controller::state::State;
use crate::decide::activity::drain::{Unanswered, borrowers};
use crate::decide::activity::idle::{self, Activity, Limit};
use crate::decide::event::{Event, Reason};
use crate::decide::step::{Action, Step};
use crate::model::api::{Kind, Object, Ray, keys};
use crate::model::cache::Cache;
use crate::model::claim::ClaimId;

const PAUSE: Duration = Duration::from_secs(1);
const CONCURRENCY: usize = 4;

/// What is remembered between rounds. Losing it costs one early look.
#[derive(Default)]
struct Watch {
    next_look: Timestamp,
    /// The cluster's own annotation, on which that time rests.
    timeout: Option<String>,
    notice: Notice,
}

/// Keeps an event that still holds from being sent on every round.
#[derive(Default)]
struct Notice {
    sent: Option<Event>,
    repeat_at: Timestamp,
}

impl Notice {
    fn publish(&mut self, events: &Events, regarding: &Regarding, event: &Event) {
        if self.repeat_at <= Timestamp::now() || self.sent.as_ref() != Some(event) {
            self.sent = Some(event.clone());
            self.repeat_at = regarding.next_repeat(Timestamp::now());
            events.publish_once(Some(regarding), event);
        }
    }
}

pub async fn run(reconciler: &Reconciler) {
    let (mut watches, mut queues) = (HashMap::<ClaimId, Watch>::new(), Queues::new());
    loop {
        if follow_queues(reconciler, &mut queues) {
            watches.clear();
        }
        let keep = |cluster: &Ray| {
            let id = ClaimId::new(&cluster.meta.namespace, &cluster.meta.uid);
            let timeout = cluster.meta.annotation(keys::IDLE_TIMEOUT);
            let known = watches.remove(&id).filter(|watch| watch.timeout.as_deref() == timeout);
            let new = || Watch { timeout: timeout.map(str::to_owned), ..Watch::default() };
            (id, known.unwrap_or_else(new))
        };
        watches = candidates(&reconciler.state.cache.read()).map(keep).collect();

        let now = Timestamp::now();
        let due = watches.iter_mut().filter(|(_, watch)| watch.next_look <= now);
        let attend = async |(id, watch): (&ClaimId, &mut Watch)| {
            if let Err(error) = attend(reconciler, id, watch).await {
                tracing::warn!(
                    namespace = id.namespace,
                    claim = id.uid,
                    "will ask again: {error:#}"
                );
            }
        };
        futures::stream::iter(due).for_each_concurrent(CONCURRENCY, attend).await;
        tokio::time::sleep(PAUSE).await;
    }
}

/// The clusters that have one of the annotations, or share a namespace with a LocalQueue that does.
fn candidates(cache: &Cache) -> impl Iterator<Item = &Ray> {
    let namespaces: BTreeSet<&str> =
        idle::limited_queues(&cache.catalog).map(|(queue, ..)| queue.namespace.as_str()).collect();
    let by_themselves = cache.clusters_that_may_idle();
    let mut all =
        Vec::from_iter(by_themselves.filter(|ray| !namespaces.contains(&*ray.meta.namespace)));
    all.extend(namespaces.into_iter().flat_map(|namespace| rays_in(cache, namespace)));
    all.into_iter().filter(|ray| ray.kind() == Kind::RayCluster && ray.is_on() && !ray.is_child())
}

fn rays_in<'a>(cache: &'a Cache, namespace: &str) -> impl Iterator<Item = &'a Ray> {
    cache.claims_in(namespace).into_iter().filter_map(|id| cache.ray(&id.uid))
}

/// The LocalQueues that have the annotation, by their UID and its text.
type Queues = HashMap<(String, String), Notice>;

/// Tells of each timeout that cannot be read, and returns whether any has changed.
fn follow_queues(Reconciler { state, events }: &Reconciler, queues: &mut Queues) -> bool {
    let (mut before, mut has_new) = (std::mem::take(queues), false);
    for (target, queue, text) in idle::limited_queues(&state.cache.read().catalog) {
        let key = (queue.uid.clone(), text.to_owned());
        has_new |= !before.contains_key(&key);
        let mut notice = before.remove(&key).unwrap_or_default();
        if let Some(event) = idle::ignored(text) {
            notice.publish(events, &Regarding::other(target, &queue.uid), &event);
        }
        queues.insert(key, notice);
    }
    has_new || !before.is_empty()
}

async fn attend(reconciler: &Reconciler, id: &ClaimId, watch: &mut Watch) -> anyhow::Result<()> {
    let Reconciler { state, events } = reconciler;
    let (cluster, limit) = {
        let cache = state.cache.read();
        let (claim, context) = (cache.claim(id), state.context(&cache));
        let Some(cluster) = claim.subject.cloned() else { return Ok(()) };
        let limit = Limit::for_claim(&claim, &context);
        watch.next_look = idle::next_look(&claim, limit, &context);
        (cluster, limit)
    };
    let regarding = Regarding::owner(&cluster);
    if let Some(event) = cluster.meta.annotation(keys::IDLE_TIMEOUT).and_then(idle::ignored) {
        watch.notice.publish(events, &regarding, &event);
    }
    let mut look = async || {
        let answer = dashboard::activity(&state.api, &cluster).await?;
        anyhow::Ok(answer.unwrap_or_else(|why| {
            blindness(why).inspect(|event| watch.notice.publish(events, &regarding, event));
            Activity::Busy
        }))
    };
    let mut step = decide(state, id, if limit.is_some() { look().await? } else { Activity::Busy });
    if step.as_ref().is_some_and(|step| step.action == Action::PauseIdle) {
        // A look takes several requests, and work may have begun behind the first. The cache may
        // also lack a RayJob that was created just now.
        let jobs = state.api.list(Kind::RayJob, &id.namespace, "").await?;
        let is_free = borrowers(&cluster, jobs.iter().filter_map(Object::as_ray)).is_empty();
        step = decide(state, id, if is_free { look().await? } else { Activity::Busy });
    }
    let Some(step) = step else { return Ok(()) };
    Ok(reconciler.take(&step, Some(&regarding), &mut Memo::default()).await?)
}

/// On the cluster as it is now, since it may have changed while we waited.
fn decide(state: &State, id: &ClaimId, activity: Activity) -> Option<Step> {
    let cache = state.cache.read();
    let claim = cache.claim(id);
    let is_borrowed = |cluster| !borrowers(cluster, rays_in(&cache, &id.namespace)).is_empty();
    let is_busy = activity == Activity::Busy || claim.subject.is_some_and(is_borrowed);
    let activity = if is_busy { Activity::Busy } else { activity };
    idle::on_activity(&claim, activity, &state.context(&cache))
}

/// A head that is starting needs no event.
fn blindness(why: Unanswered) -> Option<Event> {
    let (reason, why) = match why {
        Unanswered::Locked(why) => (Reason::DashboardLocked, why),
        Unanswered::Silent { error, is_head_ready } => {
            let advice = "see that its dashboard is on, and that network policies let rayquota in";
            is_head_ready.then_some((Reason::DashboardSilent, format!("{error}; {advice}")))?
        }
    };
    Some(Event::warning(
        reason,
        format!("Cannot tell whether Ray is idle, so it counts as busy: {why}"),
    ))
}

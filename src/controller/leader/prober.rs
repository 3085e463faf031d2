//! Asks the Ray dashboards of the clusters that drain or have an idle timeout, and takes the step
//! that each answer calls for. The loop that quota waits on never waits for a dashboard.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use tokio::time::Instant;

use super::events::{Regarding, StandingEvent};
use super::idle_timeouts::{self, QueueTimeouts, rays_in};
use super::reconcile::{Memo, Reconciler};
use super::schedule::{self, Turns};
use crate::client::Error;
use crate::client::dashboard::Dashboard;
use crate::controller::panics::contain_async;
use crate::controller::state::ReplicaState;
use crate::decide::activity::drain::{self, Answer, Unanswered};
use crate::decide::activity::idle::{self, Activity, Limit};
use crate::decide::step::{Action, Step};
use crate::model::api::{Kind, Object, Ray, keys};
use crate::model::cache::Cache;
use crate::model::claim::ClaimId;

/// The rest between two probes of a draining cluster.
const DRAIN_PAUSE: Duration = Duration::from_secs(3);
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(30);
const LOOKUPS_AT_A_TIME: usize = 8;
const FOLLOW_UPS_AT_A_TIME: usize = 4;
/// Each probe holds a socket, and the webhook must not run out of file descriptors.
const OPEN_DASHBOARDS: usize = 256;
/// Work may have begun since an older answer, so that one ends no drain and pauses no cluster.
const ANSWER_LIFETIME: Duration = Duration::from_secs(2);

/// Why a cluster is probed. A cluster whose deletion is deferred can have both purposes.
#[derive(Default, PartialEq)]
struct Purpose {
    is_draining: bool,
    idle_timeouts: Option<IdleTimeouts>,
}

/// What the time of a cluster's next look for idleness rests on.
#[derive(PartialEq)]
struct IdleTimeouts {
    own: Option<String>,
    queues_revision: u64,
}

/// What is remembered between a cluster's probes. Losing it costs one early look.
#[derive(Default)]
struct IdleMemory {
    next_look: Timestamp,
    warning: StandingEvent,
}

struct Prober<'a> {
    reconciler: &'a Reconciler,
    state: &'a ReplicaState,
    /// For reading a head pod and its token.
    lookups: Turns,
    /// For acting on an answer, which would grow stale in a line behind the lookups.
    follow_ups: Turns,
    /// Only these are held while a dashboard answers, or silent ones would use up the other turns.
    sockets: Turns,
}

pub async fn run(reconciler: &Reconciler) {
    let prober = Prober {
        reconciler,
        state: &reconciler.state,
        lookups: Turns::new(LOOKUPS_AT_A_TIME),
        follow_ups: Turns::new(FOLLOW_UPS_AT_A_TIME),
        sockets: Turns::new(OPEN_DASHBOARDS),
    };
    let mut queues = QueueTimeouts::default();
    let scan = || {
        let cache = reconciler.state.cache.read();
        queues.follow(&cache, &reconciler.events);
        clusters_to_probe(&cache, queues.revision)
    };
    let probe = async |id: &ClaimId, purpose: &Purpose, memory: &mut IdleMemory| {
        let due = contain_async(prober.probe(id, purpose, memory)).await;
        due.unwrap_or_else(|| Instant::now() + PAUSE_AFTER_PANIC)
    };
    schedule::run(scan, probe).await;
}

/// Each key holds the cluster's own UID, even if the cluster belongs to a RayJob.
fn clusters_to_probe(cache: &Cache, queues_revision: u64) -> HashMap<ClaimId, Purpose> {
    let id = |cluster: &Ray| ClaimId::new(&cluster.meta.namespace, &cluster.meta.uid);
    let mut clusters = HashMap::<ClaimId, Purpose>::new();
    for cluster in cache.draining_clusters() {
        clusters.entry(id(cluster)).or_default().is_draining = true;
    }
    for cluster in idle_timeouts::candidates(cache) {
        let own = cluster.meta.annotation(keys::IDLE_TIMEOUT).map(str::to_owned);
        clusters.entry(id(cluster)).or_default().idle_timeouts =
            Some(IdleTimeouts { own, queues_revision });
    }
    clusters
}

impl Prober<'_> {
    /// Returns when the cluster is due again.
    async fn probe(&self, id: &ClaimId, purpose: &Purpose, memory: &mut IdleMemory) -> Instant {
        if purpose.idle_timeouts.is_some()
            && memory.next_look <= Timestamp::now()
            && let Err(error) = self.probe_idleness(id, memory).await
        {
            tracing::warn!(namespace = id.namespace, claim = id.uid, "will ask again: {error:#}");
        }
        if !purpose.is_draining {
            let wait = Timestamp::now().duration_until(memory.next_look);
            return Instant::now() + Duration::try_from(wait).unwrap_or_default();
        }
        let cluster = draining_cluster(&self.state.cache.read(), &id.uid).cloned();
        if let Some(cluster) = cluster
            && let Err(error) = self.probe_drain(&cluster).await
        {
            tracing::warn!(namespace = cluster.meta.namespace, %cluster, "will ask again: {error:#}");
        }
        Instant::now() + DRAIN_PAUSE
    }

    async fn probe_drain(&self, cluster: &Ray) -> anyhow::Result<()> {
        let answer = self.ask(cluster, Dashboard::live_jobs).await?;
        if answer.as_ref().is_ok_and(|jobs| !jobs.is_empty()) {
            return self.follow_ups.take(self.act_on_jobs(cluster, answer)).await;
        }
        // Any other answer may end the drain. If it grows too old, the next probe asks again.
        let acting = self.act_on_jobs(cluster, answer);
        self.follow_ups.take_within(ANSWER_LIFETIME, acting).await.unwrap_or(Ok(()))
    }

    async fn act_on_jobs(&self, cluster: &Ray, mut answer: Answer) -> anyhow::Result<()> {
        if answer.as_ref().is_ok_and(Vec::is_empty) {
            answer = Ok(self.stored_borrowers(cluster).await?);
        }
        let step = {
            let cache = self.state.cache.read();
            // The cluster may have changed meanwhile, and its deletion may have been cancelled.
            let Some(current) = draining_cluster(&cache, &cluster.meta.uid) else { return Ok(()) };
            drain::on_answer(current, answer, &self.state.context(&cache))
        };
        self.take(step, cluster).await
    }

    async fn probe_idleness(&self, id: &ClaimId, memory: &mut IdleMemory) -> anyhow::Result<()> {
        let (cluster, limit) = {
            let cache = self.state.cache.read();
            let claim = cache.claim(id);
            let context = self.state.context(&cache);
            let Some(cluster) = claim.subject.cloned() else { return Ok(()) };
            let limit = Limit::for_claim(&claim, &context);
            memory.next_look = idle::next_look(&claim, limit, &context);
            (cluster, limit)
        };
        if let Some(event) = cluster.meta.annotation(keys::IDLE_TIMEOUT).and_then(idle::ignored) {
            memory.warning.publish(&self.reconciler.events, &Regarding::owner(&cluster), &event);
        }
        let activity = match limit {
            Some(_) => self.activity(&cluster, memory).await?,
            None => Activity::Busy,
        };
        match self.idle_step(id, activity) {
            None => Ok(()),
            Some(step) if step.action == Action::PauseIdle => {
                self.confirm_and_pause(id, &cluster, memory).await
            }
            Some(step) if step.action == Action::WarnIdle => {
                self.follow_ups.take(self.warn(step, &cluster)).await
            }
            step => self.follow_ups.take(self.take(step, &cluster)).await,
        }
    }

    /// The step's mark is what allows the pause, so it is written only once the warning is stored.
    async fn warn(&self, mut step: Step, cluster: &Ray) -> anyhow::Result<()> {
        if let Some(warning) = step.event.take() {
            let stored = self.reconciler.events.deliver(&Regarding::owner(cluster), &warning).await;
            stored.context("cannot warn that the cluster is idle, so it is not paused")?;
        }
        self.take(Some(step), cluster).await
    }

    /// A look takes several requests, and work may have begun after the first of them.
    async fn confirm_and_pause(
        &self,
        id: &ClaimId,
        cluster: &Ray,
        memory: &mut IdleMemory,
    ) -> anyhow::Result<()> {
        let borrowers = self.follow_ups.take(self.stored_borrowers(cluster)).await?;
        let activity = if borrowers.is_empty() {
            self.activity(cluster, memory).await?
        } else {
            Activity::Busy
        };
        if activity == Activity::Busy {
            return self.follow_ups.take(self.take(self.idle_step(id, activity), cluster)).await;
        }
        // If the answer grows too old, the next look asks again.
        let pausing = async { self.take(self.idle_step(id, activity), cluster).await };
        self.follow_ups.take_within(ANSWER_LIFETIME, pausing).await.unwrap_or(Ok(()))
    }

    /// A cluster whose dashboard does not tell is busy.
    async fn activity(&self, cluster: &Ray, memory: &mut IdleMemory) -> Result<Activity, Error> {
        let why = match self.ask(cluster, Dashboard::activity).await? {
            Ok(activity) => return Ok(activity),
            Err(why) => why,
        };
        if let Some(event) = idle::unanswered_warning(why) {
            memory.warning.publish(&self.reconciler.events, &Regarding::owner(cluster), &event);
        }
        Ok(Activity::Busy)
    }

    /// Reads the cache anew, since the cluster may have changed while its dashboard was asked.
    fn idle_step(&self, id: &ClaimId, mut activity: Activity) -> Option<Step> {
        let cache = self.state.cache.read();
        let claim = cache.claim(id);
        if activity != Activity::Busy
            && !drain::borrowers(claim.subject?, rays_in(&cache, &id.namespace)).is_empty()
        {
            activity = Activity::Busy;
        }
        idle::on_activity(&claim, activity, &self.state.context(&cache))
    }

    /// Holds a turn to find the dashboard, and none while the dashboard answers. An `Error` is the
    /// API server's, and says nothing about the dashboard.
    async fn ask<T>(
        &self,
        cluster: &Ray,
        question: impl AsyncFnOnce(Dashboard) -> Result<T, Unanswered>,
    ) -> Result<Result<T, Unanswered>, Error> {
        let asking = async {
            match self.lookups.take(Dashboard::find(&self.state.work_api, cluster)).await? {
                Ok(dashboard) => Ok(question(dashboard).await),
                Err(why) => Ok(Err(why)),
            }
        };
        self.sockets.take(asking).await
    }

    /// Asks the API server, because the cache may lack a RayJob that was created just now.
    async fn stored_borrowers(&self, cluster: &Ray) -> Result<Vec<String>, Error> {
        let jobs = self.state.work_api.list(Kind::RayJob, &cluster.meta.namespace, "").await?;
        Ok(drain::borrowers(cluster, jobs.iter().filter_map(Object::as_ray)))
    }

    async fn take(&self, step: Option<Step>, cluster: &Ray) -> anyhow::Result<()> {
        let Some(step) = step else { return Ok(()) };
        let regarding = Regarding::owner(cluster);
        Ok(self.reconciler.take(&step, Some(&regarding), &mut Memo::default()).await?)
    }
}

fn draining_cluster<'a>(cache: &'a Cache, uid: &str) -> Option<&'a Ray> {
    cache.ray(uid).filter(|cluster| cluster.is_draining())
}

//! Which optional bursts must give way to a waiting Workload, where Kueue does not preempt them.
//!
//! We do not predict Kueue's preemption. Kueue preempts at once or not at all, so a Workload that
//! still lacks room after a few seconds, with nothing leaving to make room, would wait for ever.

mod line;
mod pool;
mod rivals;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::decide::quota::Forest;
use crate::decide::step::{Action, Step};
use crate::decide::why::{gives_way_to, giving_way_message};
use crate::model::api::{ClusterQueue, Condition, ConditionType, Workload, Write};
use crate::model::cache::Cache;
use pool::{Obstacle, Pool};
use rivals::Rivals;

/// How long Kueue gets to preempt by itself. Kueue retries a waiting Workload within a second.
const KUEUES_TURN: SignedDuration = SignedDuration::from_secs(2);
/// A Workload that fits, and that Kueue leaves waiting for this long, waits for something other
/// than quota.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
const TRY_AGAIN_AFTER: SignedDuration = SignedDuration::from_mins(30);
/// Bounds the time that one look takes, in a queue of thousands.
const MOST_TRIALS: usize = 200;

/// What is remembered between looks, by the waiting Workload's UID.
#[derive(Default)]
pub struct Contention(BTreeMap<String, Progress>);

#[derive(Clone, Copy)]
enum Progress {
    /// Kueue would keep the quota that optional bursts could free for a rival of the Workload.
    Blocked { may_end_unseen: bool },
    /// Since this time, the Workload has fitted only without some optional bursts.
    Short(Timestamp),
    /// Optional bursts are leaving to make room for the Workload.
    MakingRoom,
    /// Since this time, the Workload has had the room that we made.
    HasRoom(Timestamp),
    /// At this time, we stopped waiting for Kueue to admit the Workload.
    GivenUp(Timestamp),
}

#[derive(Default)]
pub struct Resolution {
    /// By ClusterQueue, the Workload that no optional burst may take the quota from.
    pub contended: BTreeMap<String, String>,
    pub evictions: Vec<Step>,
    /// The Workloads that nothing gives way to, as Kueue would keep the quota for another queue.
    pub newly_blocked: Vec<String>,
}

impl Contention {
    /// Takes up what the last leader began. Otherwise an optional burst could take back the quota
    /// that is being freed, and the workers would have left for nothing.
    pub fn inherited(cache: &Cache) -> Self {
        let mut progress = BTreeMap::new();
        for eviction in cache.workloads().filter_map(Workload::eviction) {
            if let Some(waiting) =
                gives_way_to(&eviction.message).and_then(|target| cache.named(target))
            {
                progress.insert(waiting.meta().uid.clone(), Progress::MakingRoom);
            }
        }
        Self(progress)
    }

    /// Whether another look could give another resolution, though nothing has changed.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.0.values().any(|progress| match progress {
            Progress::Blocked { may_end_unseen } => *may_end_unseen,
            Progress::Short(_) | Progress::HasRoom(_) => true,
            Progress::MakingRoom => false,
            Progress::GivenUp(since) => now.duration_since(*since) >= TRY_AGAIN_AFTER,
        })
    }

    pub fn look(&mut self, cache: &Cache, now: Timestamp) -> Resolution {
        let before = std::mem::take(&mut self.0);
        for (uid, progress) in &before {
            if let Progress::GivenUp(since) = progress
                && now.duration_since(*since) < TRY_AGAIN_AFTER
            {
                self.0.insert(uid.clone(), *progress);
            }
        }
        let mut resolution = Resolution::default();
        let optional = cache.workloads().filter(|workload| workload.is_optional());
        let used: BTreeSet<&str> =
            optional.filter_map(|burst| cache.catalog.cluster_queue_of(burst)).collect();
        let contended = &cache.catalog.contended;
        let could_be_helped = |waiting: &Workload| waiting.is_in_line() && !waiting.is_optional();
        if (used.is_empty() && contended.is_empty()) || !cache.workloads().any(could_be_helped) {
            return resolution;
        }
        let is_concerned = |queue: &ClusterQueue| {
            used.contains(queue.meta.name.as_str()) || contended.contains_key(&queue.meta.name)
        };
        let forest = Forest::new(cache);
        let trees = forest.trees().iter().filter(|tree| tree.queues().any(is_concerned));
        for pool in Pool::all(trees, cache) {
            self.settle(&pool, cache, &before, now, &mut resolution);
        }
        resolution
    }

    /// Makes room for one Workload at a time, since each changes what the next one lacks.
    fn settle(
        &mut self,
        pool: &Pool,
        cache: &Cache,
        before: &BTreeMap<String, Progress>,
        now: Timestamp,
        resolution: &mut Resolution,
    ) {
        let mut line = pool.line();
        let rivals = Rivals::find(&line, &pool.staying, cache, now);
        line.retain(|contender| {
            let is_given_up = self.0.contains_key(&contender.workload.meta.uid);
            !is_given_up && !contender.is_too_large
        });
        for contender in line.into_iter().take(MOST_TRIALS) {
            let uid = &contender.workload.meta.uid;
            let earlier = before.get(uid).copied();
            let victims = match pool.victims(contender, &rivals) {
                Ok(victims) => victims,
                Err(Obstacle::TooLittle) => continue,
                Err(Obstacle::Rival) => {
                    if !matches!(earlier, Some(Progress::Blocked { .. })) {
                        resolution.newly_blocked.push(full_name(contender.workload));
                    }
                    let may_end_unseen = rivals.may_go_quiet();
                    self.0.insert(uid.clone(), Progress::Blocked { may_end_unseen });
                    continue;
                }
            };
            let has_begun = matches!(earlier, Some(Progress::MakingRoom | Progress::HasRoom(_)));
            // The Workload fits, or will, with no help from us.
            if !has_begun && victims.is_empty() {
                continue;
            }
            let has_waited = |since: Timestamp, time| now.duration_since(since) >= time;
            let progress = match earlier {
                None | Some(Progress::Blocked { .. } | Progress::GivenUp(_)) => {
                    Progress::Short(now)
                }
                Some(Progress::Short(since)) if !has_waited(since, KUEUES_TURN) => {
                    Progress::Short(since)
                }
                Some(_) if !victims.is_empty() || !pool.fits_now(contender) => Progress::MakingRoom,
                Some(Progress::HasRoom(since)) if has_waited(since, PATIENCE) => {
                    Progress::GivenUp(now)
                }
                Some(Progress::HasRoom(since)) => Progress::HasRoom(since),
                Some(_) => Progress::HasRoom(now),
            };
            self.0.insert(uid.clone(), progress);
            match progress {
                // Kueue can undo a hold on the Workload that it is trying. So the holds begin
                // with Kueue's turn, and have that long to be written again.
                Progress::Short(_) => resolution.make_room(pool, contender.workload, &[], now),
                Progress::MakingRoom | Progress::HasRoom(_) => {
                    resolution.make_room(pool, contender.workload, &victims, now);
                }
                Progress::Blocked { .. } | Progress::GivenUp(_) => {}
            }
            return;
        }
    }
}

impl Resolution {
    /// Evicts the victims, and keeps the pool's optional bursts from taking the freed quota.
    fn make_room(
        &mut self,
        pool: &Pool,
        waiting: &Workload,
        victims: &[&Workload],
        now: Timestamp,
    ) {
        let name = full_name(waiting);
        for queue in pool.charged.queues() {
            self.contended.insert(queue.meta.name.clone(), name.clone());
        }
        let message = giving_way_message(&name);
        let evicted = Condition::new(ConditionType::EVICTED, true, "Preempted", message);
        let writes = victims.iter().map(|burst| Write::condition(burst, evicted.clone(), now));
        self.evictions.extend(Step::batch(Action::GiveWay, writes));
    }
}

fn full_name(Workload { meta, .. }: &Workload) -> String {
    format!("{}/{}", meta.namespace, meta.name)
}

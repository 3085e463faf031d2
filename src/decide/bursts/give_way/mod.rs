//! Which optional bursts must give way to a waiting Workload, where Kueue does not preempt them.
//!
//! It does not predict Kueue's preemption. Kueue preempts at once or not at all, so a Workload that
//! still lacks room after a few seconds, with nothing leaving for it, would wait for ever.

mod pool;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::decide::quota::Forest;
use crate::decide::step::{Action, Step};
use crate::decide::why::{gives_way_to, giving_way_message};
use crate::model::api::{ClusterQueue, Condition, ConditionType, Workload, Write};
use crate::model::cache::Cache;
use pool::{Pool, Waiting};

/// How long Kueue has to preempt by itself. It looks at its waiting Workloads again within a second.
const KUEUES_TURN: SignedDuration = SignedDuration::from_secs(2);
/// A Workload that Kueue leaves waiting for this long, though it fits, waits for something else.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
const TRY_AGAIN_AFTER: SignedDuration = SignedDuration::from_mins(30);
/// Bounds the time that one look takes, in a queue of thousands.
const MOST_TRIALS: usize = 200;

/// What is remembered between looks, by the waiting Workload's UID.
#[derive(Default)]
pub struct Contention(BTreeMap<String, Progress>);

#[derive(Clone, Copy)]
enum Progress {
    /// Since when it would fit only without some optional bursts.
    Short(Timestamp),
    /// Bursts are leaving for it.
    MakingRoom,
    /// Since when it has had the room that we made.
    HasRoom(Timestamp),
    /// When we stopped waiting for Kueue to admit it.
    GivenUp(Timestamp),
}

#[derive(Default)]
pub struct Verdict {
    /// By ClusterQueue, the Workload that no optional burst may take the quota from.
    pub contended: BTreeMap<String, String>,
    pub evictions: Vec<Step>,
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

    /// Whether another look could give another verdict, though nothing has changed.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.0.values().any(|progress| match progress {
            Progress::Short(_) | Progress::HasRoom(_) => true,
            Progress::MakingRoom => false,
            Progress::GivenUp(since) => now.duration_since(*since) >= TRY_AGAIN_AFTER,
        })
    }

    pub fn look(&mut self, cache: &Cache, now: Timestamp) -> Verdict {
        let before = std::mem::take(&mut self.0);
        for (uid, progress) in &before {
            if matches!(progress, Progress::GivenUp(since) if now.duration_since(*since) < TRY_AGAIN_AFTER)
            {
                self.0.insert(uid.clone(), *progress);
            }
        }
        let mut verdict = Verdict::default();
        let optional = cache.workloads().filter(|workload| workload.is_optional());
        let used: BTreeSet<&str> =
            optional.filter_map(|burst| cache.catalog.cluster_queue_of(burst)).collect();
        let contended = &cache.catalog.contended;
        let could_be_helped = |waiting: &Workload| waiting.is_in_line() && !waiting.is_optional();
        if (used.is_empty() && contended.is_empty()) || !cache.workloads().any(could_be_helped) {
            return verdict;
        }
        let is_concerned = |queue: &ClusterQueue| {
            used.contains(queue.meta.name.as_str()) || contended.contains_key(&queue.meta.name)
        };
        let forest = Forest::of(cache);
        let trees = forest.trees().iter().filter(|tree| tree.queues().any(is_concerned));
        for pool in Pool::all(trees, cache) {
            self.settle(&pool, &before, now, &mut verdict);
        }
        verdict
    }

    /// Makes room for one Workload at a time, since each changes what the next one lacks.
    fn settle(
        &mut self,
        pool: &Pool,
        before: &BTreeMap<String, Progress>,
        now: Timestamp,
        verdict: &mut Verdict,
    ) {
        let is_open = |waiting: &Waiting| !self.0.contains_key(&waiting.workload.meta.uid);
        let mut line: Vec<Waiting> = pool.line();
        line.retain(is_open);
        let found = line.into_iter().take(MOST_TRIALS).find_map(|waiting| {
            let earlier = before.get(&waiting.workload.meta.uid).copied();
            let victims = pool.victims(waiting)?;
            let has_waited = |since: Timestamp, time| now.duration_since(since) >= time;
            let progress = match earlier {
                // It fits, or will, with no help from us.
                None | Some(Progress::Short(_) | Progress::GivenUp(_)) if victims.is_empty() => {
                    return None;
                }
                None | Some(Progress::GivenUp(_)) => Progress::Short(now),
                Some(Progress::Short(since)) if !has_waited(since, KUEUES_TURN) => {
                    Progress::Short(since)
                }
                Some(_) if !victims.is_empty() || !pool.fits_now(waiting) => Progress::MakingRoom,
                Some(Progress::HasRoom(since)) if has_waited(since, PATIENCE) => {
                    Progress::GivenUp(now)
                }
                Some(Progress::HasRoom(since)) => Progress::HasRoom(since),
                Some(_) => Progress::HasRoom(now),
            };
            Some((waiting.workload, victims, progress))
        });
        let Some((waiting, victims, progress)) = found else { return };
        self.0.insert(waiting.meta.uid.clone(), progress);
        if matches!(progress, Progress::Short(_) | Progress::GivenUp(_)) {
            return;
        }
        let name = format!("{}/{}", waiting.meta.namespace, waiting.meta.name);
        verdict
            .contended
            .extend(pool.now.queues().map(|queue| (queue.meta.name.clone(), name.clone())));
        let message = giving_way_message(&name);
        let evicted = Condition::new(ConditionType::EVICTED, true, "Preempted", message);
        let writes = victims.iter().map(|burst| Write::condition(burst, evicted.clone(), now));
        verdict.evictions.extend(Step::batch(Action::GiveWay, writes));
    }
}

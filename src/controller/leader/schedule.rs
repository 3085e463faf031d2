//! When each cluster is probed. A cluster has its own next time, and waits for no other's probe.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until, timeout};

/// How often the clusters are listed, and the shortest rest between two probes of one cluster.
const SCAN_EVERY: Duration = Duration::from_secs(1);

/// A cluster between two probes.
struct Scheduled<Purpose, Memory> {
    purpose: Purpose,
    memory: Memory,
    due: Instant,
}

/// Probes each cluster that `scan` lists, for ever, and never one cluster twice at a time.
///
/// `probe` returns when the cluster is due again. A cluster that is new, or whose purpose has
/// changed, is due at once and starts with an empty memory. A probe is never cancelled, because
/// its own write may be what takes the cluster off the list, and an event follows that write.
pub async fn run<Id, Purpose, Memory>(
    mut scan: impl FnMut() -> HashMap<Id, Purpose>,
    probe: impl AsyncFn(&Id, &Purpose, &mut Memory) -> Instant,
) where
    Id: Clone + Eq + Hash,
    Purpose: PartialEq,
    Memory: Default,
{
    let probe = &probe;
    let mut scheduled = HashMap::<Id, Scheduled<Purpose, Memory>>::new();
    let mut in_flight = HashSet::new();
    let mut probes = FuturesUnordered::new();
    loop {
        let now = Instant::now();
        let next_scan = now + SCAN_EVERY;
        let mut known = std::mem::take(&mut scheduled);
        for (id, purpose) in scan() {
            if in_flight.contains(&id) {
                continue;
            }
            let mut cluster = match known.remove(&id) {
                Some(cluster) if cluster.purpose == purpose => cluster,
                _ => Scheduled { purpose, memory: Memory::default(), due: now },
            };
            if cluster.due >= next_scan {
                scheduled.insert(id, cluster);
                continue;
            }
            in_flight.insert(id.clone());
            probes.push(async move {
                sleep_until(cluster.due).await;
                let due = probe(&id, &cluster.purpose, &mut cluster.memory).await;
                cluster.due = due.max(Instant::now() + SCAN_EVERY);
                (id, cluster)
            });
        }
        loop {
            tokio::select! {
                Some((id, cluster)) = probes.next() => {
                    in_flight.remove(&id);
                    scheduled.insert(id, cluster);
                }
                () = sleep_until(next_scan) => break,
            }
        }
    }
}

/// Bounds how many calls are under way at a time. Turns are given in the order of asking.
pub struct Turns(tokio::sync::Semaphore);

impl Turns {
    pub fn new(at_a_time: usize) -> Self {
        Self(tokio::sync::Semaphore::new(at_a_time))
    }

    pub async fn take<T>(&self, calls: impl Future<Output = T>) -> T {
        let _turn = self.0.acquire().await;
        calls.await
    }

    /// Returns `None`, and makes none of the `calls`, if the turn does not come within `patience`.
    pub async fn take_within<T>(
        &self,
        patience: Duration,
        calls: impl Future<Output = T>,
    ) -> Option<T> {
        let _turn = timeout(patience, self.0.acquire()).await.ok()?;
        Some(calls.await)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use tokio::time::sleep;

    use super::*;

    const TURNS: usize = 8;
    const ANSWERING: usize = 5;

    /// How often each cluster is probed in a minute, at a pace of 2 s. The silent ones come last.
    async fn probes_in_a_minute(silent: usize) -> Vec<usize> {
        let turns = Turns::new(TURNS);
        let calls = Cell::new(0);
        let in_flight = RefCell::new(HashSet::new());
        let counts = RefCell::new(vec![0; ANSWERING + silent]);
        let scan = || (0..ANSWERING + silent).map(|id| (id, ())).collect();
        let probe = async |id: &usize, _: &(), _: &mut ()| {
            let due = Instant::now() + Duration::from_secs(2);
            assert!(in_flight.borrow_mut().insert(*id), "{id} is probed twice at a time");
            let find_head = async {
                calls.set(calls.get() + 1);
                assert!(calls.get() <= TURNS);
                sleep(Duration::from_millis(20)).await;
                calls.set(calls.get() - 1);
            };
            turns.take(find_head).await;
            sleep(Duration::from_millis(if *id < ANSWERING { 50 } else { 10_000 })).await;
            counts.borrow_mut()[*id] += 1;
            in_flight.borrow_mut().remove(id);
            due
        };
        timeout(Duration::from_secs(60), run(scan, probe)).await.unwrap_err();
        counts.take()
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_that_comes_too_late_is_not_used() {
        let turns = Turns::new(1);
        let seconds = Duration::from_secs;
        let (first, late, patient) = tokio::join!(
            biased;
            turns.take_within(seconds(2), sleep(seconds(5))),
            turns.take_within(seconds(2), async { "late" }),
            turns.take_within(seconds(9), async { "patient" }),
        );
        assert_eq!((first, late, patient), (Some(()), None, Some("patient")));
    }

    #[tokio::test(start_paused = true)]
    async fn silent_dashboards_delay_no_other() {
        for silent in [0, 16, 200] {
            let counts = probes_in_a_minute(silent).await;
            assert_eq!(counts[..ANSWERING], [30; ANSWERING], "beside {silent}");
            assert_eq!(counts[ANSWERING..], vec![5; silent], "each of {silent}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_purpose_waits_for_the_probe_in_flight_and_no_longer() {
        let start = Instant::now();
        let ended = RefCell::new(Vec::new());
        let scan = || match start.elapsed().as_secs() {
            0..2 => HashMap::from([("x", "idle")]),
            2..12 => HashMap::from([("x", "drain")]),
            _ => HashMap::new(),
        };
        let probe = async |_: &&str, purpose: &&'static str, earlier: &mut u32| {
            sleep(Duration::from_millis(9500)).await;
            ended.borrow_mut().push((*purpose, start.elapsed().as_secs(), *earlier));
            *earlier += 1;
            Instant::now() + Duration::from_secs(20)
        };
        timeout(Duration::from_secs(120), run(scan, probe)).await.unwrap_err();
        // The second probe ends although the cluster has left the list, and no third begins.
        assert_eq!(ended.take(), [("idle", 9, 0), ("drain", 19, 0)]);
    }
}

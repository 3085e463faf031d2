//! The notices of a site, and the check that evicted pods get them and no others do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fastrand::Rng;
use serde_json::Value;
use support::audit::{claim_of, groups, holds_quota, is_cleanup};
use support::shapes::{NOTICE, annotated};
use support::stand_in::kubelet::notice_of;
use support::stand_in::{has_condition, is_terminating, label, name, text};

use super::actors::Journal;
use super::site::pick;
use super::world::{REPLICA, condition, is_running, object_of};
use crate::bursts::is_burst;
use crate::history::{State, uid, version};

/// More than any history makes.
const OBJECTS: usize = 32;

/// Each is in seconds.
#[derive(Debug, Default)]
pub struct Notices {
    of_every_queue: Option<i64>,
    /// By the number that ends the object's name.
    of_objects: BTreeMap<usize, i64>,
}

impl Notices {
    /// They have a random stream of their own, so that they change nothing else that a seed draws.
    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let mut notices =
            Self { of_every_queue: pick(random, &[None, None, Some(90)]), ..Self::default() };
        for number in 1..=OBJECTS {
            if random.u32(..3) == 0 {
                notices.of_objects.insert(number, 120);
            }
        }
        notices
    }

    fn own(&self, object: &str) -> Option<i64> {
        let number = object.trim_start_matches(char::is_alphabetic).parse().ok()?;
        self.of_objects.get(&number).copied()
    }

    pub fn on_object(&self, object: Value) -> Value {
        with_notice(self.own(name(&object)), object)
    }

    pub fn on_queue(&self, queue: Value) -> Value {
        with_notice(self.of_every_queue, queue)
    }

    /// Takes the states of the Ray objects, pods and Workloads, in order. Returns how many pods got notice.
    pub fn check(&self, states: &[State], journal: &Journal) -> Result<usize, String> {
        let mut existing: BTreeMap<&str, &Value> = BTreeMap::new();
        // The pods that KubeRay may delete by itself, since their group or their replica has shrunk.
        let mut surplus: BTreeSet<&str> = BTreeSet::new();
        let mut given = 0;
        for (object, is_deleted) in states {
            let before = existing.get(uid(object)).copied().unwrap_or(&Value::Null);
            let pods = existing.values().copied().filter(|other| other["kind"] == "Pod");
            if object["kind"] == "RayCluster" && has_shrunk(before, object) {
                surplus.extend(
                    pods.filter(|pod| label(pod, "ray.io/cluster") == name(object)).map(uid),
                );
            } else if object["kind"] == "Pod" && is_terminating(object) && !is_terminating(before) {
                let replica = label(object, REPLICA);
                if notice_of(object).is_none() && !replica.is_empty() {
                    surplus.extend(
                        pods.filter(|pod| {
                            label(pod, REPLICA) == replica && uid(pod) != uid(object)
                        })
                        .map(uid),
                    );
                }
                let is_excused = !is_running(before)
                    || surplus.contains(uid(object))
                    || was_ended(object, journal);
                self.check_deletion(object, &existing, is_excused)?;
                given += usize::from(notice_of(object).is_some());
            }
            if *is_deleted {
                existing.remove(uid(object));
            } else {
                existing.insert(uid(object), object);
            }
        }
        Ok(given)
    }

    fn check_deletion(
        &self,
        pod: &Value,
        existing: &BTreeMap<&str, &Value>,
        is_excused: bool,
    ) -> Result<(), String> {
        if label(pod, "ray.io/node-type").is_empty() || is_cleanup(pod) {
            return Ok(());
        }
        let pays = |workload: &&Value| {
            workload["kind"] == "Workload"
                && holds_quota(workload)
                && claim_of(workload) == claim_of(pod)
                && (!is_burst(workload) || uid(workload) == label(pod, "rayquota.dev/burst-uid"))
        };
        let payers: Vec<&Value> = existing.values().copied().filter(pays).collect();
        let evicted = payers.iter().filter(|workload| has_condition(workload, "Evicted"));
        let evicted_at = evicted
            .map(|workload| text(&condition(workload, "Evicted")["lastTransitionTime"]))
            .min();
        // In a trial, the other tenants' clusters are the built-in integration's, which gives no notice.
        let is_ours = !object_of(pod).starts_with("batch");
        let length = if is_ours { self.own(object_of(pod)).or(self.of_every_queue) } else { None };
        let is_owed = length.is_some()
            && evicted_at > Some(text(&pod["metadata"]["creationTimestamp"]))
            && payers.iter().all(|workload| workload["spec"]["active"] != false);
        let what = format!("pod {} at version {}", name(pod), version(pod));
        match notice_of(pod) {
            None if is_owed && !is_excused => Err(format!("{what} was evicted without its notice")),
            Some(seconds) if evicted_at.is_none() || Some(seconds) != length => {
                Err(format!("{what} got {seconds} seconds, which were not its due"))
            }
            _ => Ok(()),
        }
    }
}

fn with_notice(seconds: Option<i64>, object: Value) -> Value {
    match seconds {
        Some(seconds) => annotated(NOTICE, &format!("{seconds}s"), object),
        None => object,
    }
}

/// Whether a group asks for fewer pods, though rayquota has noted no eviction with that.
fn has_shrunk(before: &Value, after: &Value) -> bool {
    let record =
        |cluster: &Value| cluster["metadata"]["annotations"]["rayquota.dev/started"].clone();
    let is_by_rayquota =
        record(before) != record(after) && text(&record(after)).contains("toldEvictions");
    !is_by_rayquota && groups(before).zip(groups(after)).any(|((_, old, _), (_, new, _))| new < old)
}

/// Whether a user or a node may have ended the pod, whatever its Workload's state.
fn was_ended(pod: &Value, journal: &Journal) -> bool {
    let object = object_of(pod);
    journal.doomed_pods.contains(name(pod))
        || journal
            .stops
            .iter()
            .any(|(stopped, span)| stopped == object && span.start <= version(pod))
        || journal.upgraded.contains(object)
        || journal.lowered_early.contains(object)
        || (journal.has_ended_jobs && object.starts_with("job"))
}

impl fmt::Display for Notices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = Vec::from_iter(self.of_objects.keys());
        write!(f, "The objects with these numbers have a notice of their own: {numbers:?}")?;
        match self.of_every_queue {
            Some(seconds) => write!(f, ", and the others {seconds} s from their queue"),
            None => Ok(()),
        }
    }
}

//! No loss without a cause: each running pod that went is traced to a user, a node, or an eviction
//! for somebody else who then ran.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use support::audit::{self, claim_of, groups, holds_quota};
use support::stand_in::{has_condition, is_terminating, items, label, name, text};

use super::actors::Journal;
use super::ledger::Pods;
use super::site::Site;
use super::world::{
    REPLICA, awaits_quota, condition, is_on_hold, is_optional, is_refused_for_nodes, is_running,
    is_stuck, object_of,
};
use crate::bursts::is_burst;
use crate::history::{State, uid, version};

/// The history up to one write.
struct Replay<'a> {
    site: &'a Site,
    journal: &'a Journal,
    /// What is still to come.
    future: &'a [State],
    /// By UID.
    existing: BTreeMap<&'a str, &'a Value>,
    /// By Workload UID, the version at which it last got quota.
    reserved_at: BTreeMap<&'a str, u64>,
    /// By pod UID.
    running: BTreeMap<&'a str, Run>,
    /// By Workload UID: whether its present eviction has a good cause.
    evictions: BTreeMap<&'a str, (&'a Value, Result<(), String>)>,
    /// By the name of a waiting Workload, the millicores that have given way to it since anything was admitted.
    given_way: BTreeMap<&'a str, Vec<i64>>,
    /// The multi-host replicas that have lost a pod. KubeRay then deletes the others.
    broken_replicas: BTreeSet<&'a str>,
    /// The UIDs of each core with bursts that fair sharing has preempted, and of its preemptor.
    overtaken: BTreeSet<[&'a str; 2]>,
}

/// A pod that has been seen running.
struct Run {
    /// The version at which its cluster got its quota.
    reserved_at: u64,
    /// The fewest pods that its group has asked for since.
    fewest_wanted: i64,
}

/// Takes the states of the Ray objects, pods and Workloads of both namespaces, in order.
pub fn check(states: &[State], site: &Site, journal: &Journal) -> Result<(), String> {
    let (existing, reserved_at, running, evictions, given_way, broken_replicas) =
        Default::default();
    let mut replay = Replay {
        site,
        journal,
        future: states,
        existing,
        reserved_at,
        running,
        evictions,
        given_way,
        overtaken: BTreeSet::new(),
        broken_replicas,
    };
    for (index, (object, is_deleted)) in states.iter().enumerate() {
        replay.future = &states[index + 1..];
        match text(&object["kind"]) {
            "Workload" => replay.see_workload(object),
            "Pod" if object_of(object).starts_with("batch") => {}
            "Pod" if *is_deleted || is_terminating(object) => replay.see_pod_go(object)?,
            "Pod" if !label(object, "ray.io/group").is_empty() => replay.see_pod(object),
            _ => {}
        }
        if *is_deleted {
            replay.existing.remove(uid(object));
        } else {
            replay.existing.insert(uid(object), object);
        }
        if object["kind"] == "RayCluster" {
            replay.see_cluster(object);
        }
    }
    Ok(())
}

/// How many pods the cluster asks for in the pod's group.
fn wanted(cluster: &Value, pod: &Value) -> i64 {
    let group = groups(cluster).find(|(set, ..)| set == label(pod, "ray.io/group"));
    group.map_or(1, |(_, pods, _)| pods)
}

/// The built-in integration labels no pod with its claim, and then the object's name must do.
fn are_of_one_run(one: &Value, other: &Value) -> bool {
    object_of(one) == object_of(other) && claim_of(one) == claim_of(other)
}

impl<'a> Replay<'a> {
    fn all(&self, kind: &'static str) -> impl Iterator<Item = &'a Value> {
        self.existing.values().copied().filter(move |object| object["kind"] == kind)
    }

    fn cluster_of(&self, pod: &Value) -> Option<&'a Value> {
        self.all("RayCluster").find(|cluster| name(cluster) == label(pod, "ray.io/cluster"))
    }

    fn see_pod(&mut self, pod: &'a Value) {
        let core = self
            .all("Workload")
            .find(|core| !is_burst(core) && holds_quota(core) && are_of_one_run(core, pod));
        let reserved_at =
            core.and_then(|core| self.reserved_at.get(uid(core))).copied().unwrap_or(0);
        let fewest_wanted = self.cluster_of(pod).map_or(0, |cluster| wanted(cluster, pod));
        self.running.entry(uid(pod)).or_insert(Run { reserved_at, fewest_wanted });
    }

    fn see_cluster(&mut self, cluster: &Value) {
        let pods: Vec<&Value> =
            self.all("Pod").filter(|pod| label(pod, "ray.io/cluster") == name(cluster)).collect();
        for pod in pods {
            if let Some(run) = self.running.get_mut(uid(pod)) {
                run.fewest_wanted = run.fewest_wanted.min(wanted(cluster, pod));
            }
        }
    }

    fn see_workload(&mut self, workload: &'a Value) {
        let before = self.existing.get(uid(workload)).copied().unwrap_or(&Value::Null);
        if holds_quota(workload) && !holds_quota(before) {
            self.reserved_at.insert(uid(workload), version(workload));
            self.evictions.remove(uid(workload));
            self.given_way.clear();
        } else if holds_quota(before)
            && has_condition(workload, "Evicted")
            && !has_condition(before, "Evicted")
        {
            let verdict = self.judge_eviction(workload);
            self.evictions.insert(uid(workload), (workload, verdict));
        }
    }

    fn judge_eviction(&mut self, victim: &'a Value) -> Result<(), String> {
        let eviction = condition(victim, "Evicted");
        let has_cause = match text(&eviction["reason"]) {
            "Preempted" => return self.judge_preemption(victim, text(&eviction["message"])),
            "ClusterQueueStopped" | "AdmissionCheck" => true,
            "NodeFailures" => {
                self.journal.hit_by_node_loss.contains(object_of(victim))
                    || self.has_empty_places(victim)
            }
            // Workers that were added later must not take their ready neighbours with them.
            "PodsReadyTimeout" | "DeactivatedDueToRequeuingLimitExceeded" => {
                let may_be_slow =
                    self.journal.has_node_trouble || self.ready_pods(victim) < places(victim);
                !is_burst(victim) && !has_condition(victim, "PodsReady") && may_be_slow
            }
            _ => false,
        };
        if has_cause {
            Ok(())
        } else {
            Err(format!("{} was evicted: {}", name(victim), eviction["message"]))
        }
    }

    fn pods_of(&self, workload: &Value) -> impl Iterator<Item = &'a Value> {
        let burst = if is_burst(workload) { uid(workload) } else { "" };
        self.all("Pod").filter(move |pod| {
            are_of_one_run(pod, workload) && label(pod, "rayquota.dev/burst-uid") == burst
        })
    }

    fn ready_pods(&self, workload: &Value) -> i64 {
        self.pods_of(workload).filter(|pod| is_running(pod)).count() as i64
    }

    /// Its pods are yet to come, or it keeps the places of a group that has shrunk, as the manual says.
    fn has_empty_places(&self, workload: &Value) -> bool {
        let placed = self
            .pods_of(workload)
            .filter(|pod| pod["spec"]["nodeName"].is_string() && !is_terminating(pod));
        (placed.count() as i64) < places(workload)
    }

    fn judge_preemption(&mut self, victim: &'a Value, message: &str) -> Result<(), String> {
        let is_named = |other: &&Value| {
            message.contains(&format!("(UID: {}", uid(other)))
                || message.contains(&format!("/{},", name(other)))
        };
        // It may have been withdrawn while the eviction was on its way.
        let Some(preemptor) = self.all("Workload").find(is_named) else { return Ok(()) };
        let what = format!("{} was evicted for {}", name(victim), name(preemptor));
        if object_of(preemptor) == object_of(victim) && !is_optional(victim) {
            return Err(format!("{what}, of the same object"));
        }
        let runs_later = |(later, _): &State| uid(later) == uid(preemptor) && holds_quota(later);
        if !message.contains("gives way") {
            // Kueue may let others take the quota first, and preempt again.
            if self.future.iter().any(runs_later) {
                return Ok(());
            }
            // With the freed quota, Kueue may choose other flavors, which lack the nodes.
            let lacks_nodes =
                |(later, _): &State| uid(later) == uid(preemptor) && is_refused_for_nodes(later);
            if self.site.pools.len() > 1 && self.future.iter().any(lacks_nodes) {
                return Ok(());
            }
            // The bursts end with their core, which may then have the lower share, and go first.
            let is_own_burst = |other: &Value| is_burst(other) && are_of_one_run(other, victim);
            let has_bursts = !is_burst(victim) && self.all("Workload").any(is_own_burst);
            if message.contains("Fair Sharing")
                && has_bursts
                && self.overtaken.insert([uid(victim), uid(preemptor)])
            {
                return Ok(());
            }
        } else {
            let given = self.given_way.entry(name(preemptor)).or_default();
            given.push(audit::reserved(victim));
            let (total, largest) = (given.iter().sum::<i64>(), given.iter().max().unwrap_or(&0));
            let asked: i64 =
                Pods::of_workload(preemptor).iter().map(|pods| pods.count * pods.millicores).sum();
            if total - largest > asked {
                return Err(format!("{what}: {total}m gave way to {asked}m"));
            }
        }
        if self.is_of_use(victim, preemptor) {
            Ok(())
        } else {
            Err(format!("{what}, and neither that nor any other got the quota"))
        }
    }

    /// Whether the preemptor, or a rival of it, gets quota before the victim has its own back. If the
    /// preemptor is withdrawn, edited or stopped first, or the victim hangs, the eviction is not to blame.
    fn is_of_use(&self, victim: &Value, preemptor: &Value) -> bool {
        let mut has_quota: BTreeSet<&str> =
            self.all("Workload").filter(|held| holds_quota(held)).map(uid).collect();
        // Under `blockAdmission`, Kueue admits what it chose before it blocked, even if that is on hold by now.
        let mut on_hold: BTreeSet<&str> =
            self.all("Workload").filter(|held| is_on_hold(held)).map(uid).collect();
        for (later, is_deleted) in self.future {
            if later["kind"] == "Pod" && is_stuck(later) {
                return true;
            }
            if later["kind"] != "Workload" {
                continue;
            }
            let is_changed = *is_deleted
                || later["spec"] != preemptor["spec"]
                || has_condition(later, "Finished");
            let is_stopped =
                text(&condition(later, "QuotaReserved")["message"]).ends_with("is inactive");
            if uid(later) == uid(preemptor) && (is_changed || is_stopped || holds_quota(later)) {
                return true;
            }
            if !holds_quota(later) {
                has_quota.remove(uid(later));
                if is_on_hold(later) {
                    on_hold.insert(uid(later));
                } else {
                    on_hold.remove(uid(later));
                }
            } else if has_quota.insert(uid(later)) && !on_hold.contains(uid(later)) {
                return object_of(later) != object_of(victim);
            }
        }
        true
    }

    fn see_pod_go(&mut self, pod: &'a Value) -> Result<(), String> {
        let was_running = self.existing.get(uid(pod)).is_some_and(|before| is_running(before));
        let is_first_of_replica =
            label(pod, REPLICA).is_empty() || self.broken_replicas.insert(label(pod, REPLICA));
        let Some(run) = self.running.remove(uid(pod)) else { return Ok(()) };
        if !was_running
            || !is_first_of_replica
            || audit::is_cleanup(pod)
            || self.journal.doomed_pods.contains(name(pod))
        {
            return Ok(());
        }
        let lost =
            |why: &str| format!("pod {} was deleted at version {}: {why}", name(pod), version(pod));
        let is_its = |workload: &Value| match is_burst(workload) {
            true => label(pod, "rayquota.dev/burst-uid") == uid(workload),
            false => are_of_one_run(pod, workload) && version(workload) > run.reserved_at,
        };
        let verdicts: Vec<_> = self
            .evictions
            .values()
            .filter(|(workload, _)| is_its(workload))
            .map(|(_, verdict)| verdict)
            .collect();
        if let Some(Err(why)) = verdicts.iter().find(|verdict| verdict.is_err()) {
            return Err(lost(why));
        }
        if !verdicts.is_empty() || self.is_by_user(pod, &run) {
            return Ok(());
        }
        Err(lost("no user, node or eviction accounts for it"))
    }

    fn is_by_user(&self, pod: &Value, run: &Run) -> bool {
        let (journal, object) = (self.journal, object_of(pod));
        let is_stopped = journal.stops.iter().any(|(name, span)| {
            name == object && span.start <= version(pod) && run.reserved_at < span.end
        });
        let is_in_group = |other: &&Value| {
            ["ray.io/cluster", "ray.io/group"]
                .iter()
                .all(|key| label(other, key) == label(pod, key))
                && !awaits_quota(other)
                && !is_terminating(other)
        };
        let is_surplus = self.all("Pod").filter(is_in_group).count() as i64 > run.fewest_wanted;
        let is_worker = label(pod, "ray.io/node-type") == "worker";
        let has_ended = self
            .all("RayJob")
            .any(|job| name(job) == object && job["status"]["jobStatus"] == "SUCCEEDED");
        let is_retired = self.all("RayService").any(|service| {
            name(service) == object
                && service["status"]["activeServiceStatus"]["rayClusterName"]
                    != label(pod, "ray.io/cluster")
        });
        is_stopped
            || (is_worker && (is_surplus || journal.lowered_early.contains(object)))
            || (has_ended && journal.has_ended_jobs)
            || (is_retired && journal.upgraded.contains(object))
    }
}

/// How many pods the Workload holds quota for, besides the cleanup pod.
fn places(workload: &Value) -> i64 {
    let held = audit::held([workload]);
    let sets = items(&workload["spec"]["podSets"]).iter().map(|set| text(&set["name"]));
    sets.filter(|set| *set != "redis-cleanup")
        .filter_map(|set| held.get(set))
        .map(|share| share.pods)
        .sum()
}

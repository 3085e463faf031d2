//! The five promises, and Kueue's own rules for Workloads, as assertions on plain JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::server::{Actor, Server};
use crate::api::Kind;
use crate::support::audit;
use crate::support::stand_in::{
    Scene, has_condition, is_owned_by, is_terminating, items, label, name, text,
};

const CLAIM: &str = "rayquota.dev/claim";

#[derive(Default)]
pub struct Auditor {
    pub gate_was_off: bool,
    /// Objects as their users first wrote them, by name.
    written: BTreeMap<String, Value>,
    /// Clusters that were deleted while not started, whose cleanup has no reservation to run on.
    deleted_idle: BTreeSet<String>,
    /// Pods that never finish terminating, by UID.
    wedged: BTreeSet<String>,
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn is_bystander(object: &Value) -> bool {
    name(object).starts_with("bystander")
}

fn is_on(ray: &Value) -> bool {
    ray["spec"]["suspend"] != true && !is_terminating(ray)
}

fn has_ended(job: &Value) -> bool {
    ["Complete", "Failed", "ValidationFailed"]
        .contains(&text(&job["status"]["jobDeploymentStatus"]))
}

fn is_given_up(server: &Server, object: &Value) -> bool {
    let scene = Scene { namespace: &Value::Null, objects: Vec::new(), now: server.now };
    is_terminating(object)
        && scene.is_past(
            &object["metadata"]["deletionTimestamp"],
            &json!(server.config.stuck_pod_timeout.as_secs()),
        )
}

/// Millicores reserved beyond what pods use, by claim.
fn spare(
    server: &Server,
    counts: impl Fn(&Value) -> bool,
    weigh: impl Fn(&Value) -> i64,
) -> BTreeMap<&str, i64> {
    let mut spare = BTreeMap::new();
    for workload in server.all(Kind::Workload) {
        *spare.entry(label(workload, CLAIM)).or_default() += audit::reserved(workload);
    }
    for pod in server.all(Kind::Pod).filter(|pod| !is_bystander(pod) && counts(pod)) {
        *spare.entry(label(pod, CLAIM)).or_default() -= weigh(pod);
    }
    spare
}

impl Auditor {
    pub fn remember(&mut self, object: &Value) {
        self.written.insert(name(object).to_owned(), object.clone());
    }

    pub fn wedge(&mut self, pod: &Value) {
        self.wedged.insert(uid(pod).to_owned());
    }

    pub fn unwedge_all(&mut self) {
        self.wedged.clear();
    }

    pub fn is_wedged(&self, pod: &Value) -> bool {
        is_terminating(pod) && self.wedged.contains(uid(pod))
    }

    /// After every write.
    pub fn check(&mut self, server: &Server, old: Option<&Value>, new: &Value, actor: Actor) {
        if is_bystander(new) {
            return assert!(
                actor != Actor::Rayquota && !new.to_string().contains("rayquota"),
                "Harmless: {new} did not opt in"
            );
        }
        match text(&new["kind"]) {
            "Workload" => old.iter().for_each(|old| assert_kueue_accepts(old, new)),
            "RayCluster"
                if is_terminating(new) && !new.to_string().contains("rayquota.dev/started") =>
            {
                self.deleted_idle.insert(name(new).to_owned());
            }
            "RayCluster" | "RayJob" => self.assert_fields_kept(new),
            _ => {}
        }
        if let Some(old) = old.filter(|old| {
            actor == Actor::Rayquota && old["kind"] != "Workload" && is_on(old) && !is_on(new)
        }) {
            assert_stop_is_justified(server, old);
        }
        if new["kind"] == "Pod" || new["kind"] == "Workload" {
            self.assert_covered(server);
        }
    }

    fn assert_covered(&self, server: &Server) {
        let is_excused = |pod: &Value| {
            label(pod, "ray.io/node-type") == "redis-cleanup"
                && (self.gate_was_off || self.deleted_idle.contains(label(pod, "ray.io/cluster")))
        };
        for workload in server
            .truth
            .workloads()
            .filter(|w| w.reclaimed("redis-cleanup") > 0 && w.has_reservation())
        {
            let cleans_up = |pod: &Value| {
                label(pod, "ray.io/node-type") == "redis-cleanup" && audit::is_live(pod)
            };
            let is_charged_here = |pod: &&Value| {
                Some(label(pod, CLAIM)) == workload.meta.label(CLAIM)
                    && !is_excused(pod)
                    && !is_given_up(server, pod)
            };
            assert!(
                !server.all(Kind::Pod).filter(is_charged_here).any(cleans_up),
                "Covered: the cleanup set went back too soon"
            );
        }
        for (claim, spare) in
            spare(server, |pod| !is_excused(pod) && !is_given_up(server, pod), audit::used)
        {
            assert!(spare >= 0, "Covered: the pods of claim {claim:?} lack {}m", -spare);
        }
        for pod in server
            .all(Kind::Pod)
            .filter(|pod| audit::is_live(pod) && !is_bystander(pod) && !is_excused(pod))
        {
            assert_eq!(
                pod["spec"]["nodeSelector"]["pool"],
                "a",
                "Covered: {} is not on its flavor",
                name(pod)
            );
        }
    }

    fn assert_fields_kept(&self, object: &Value) {
        let Some(written) = self.written.get(name(object)).filter(|_| !is_terminating(object))
        else {
            return;
        };
        let (spec, wanted) = (&object["spec"], &written["spec"]);
        if object["kind"] == "RayJob" && spec["suspend"] != true {
            let policy = |spec: &Value| {
                (spec["shutdownAfterJobFinishes"] == true, spec["deletionStrategy"].clone())
            };
            assert_eq!(policy(spec), policy(wanted), "Harmless: the job's policy is lost");
        } else if object["kind"] == "RayCluster" {
            let head = |spec: &Value| spec["headGroupSpec"]["template"]["spec"].clone();
            assert_eq!(
                head(spec)["tolerations"][0],
                head(wanted)["tolerations"][0],
                "Harmless: a toleration is lost"
            );
            assert!(
                spec["suspend"] != true || head(spec) == head(wanted),
                "Harmless: placement outlives the run"
            );
        }
    }

    /// Kueue refuses a Job with an ancestor that is gone.
    pub fn check_cleanup_can_run(&self, server: &Server, job: &Value) {
        let cluster = server.owner_of(job).unwrap();
        let is_owned = cluster["metadata"]["ownerReferences"][0].is_object();
        let is_blocked = is_owned && server.owner_of(cluster).is_none();
        assert!(
            !is_blocked || is_bystander(job) || self.deleted_idle.contains(name(cluster)),
            "Kueue would refuse {}",
            name(job)
        );
    }
}

fn assert_kueue_accepts(old: &Value, new: &Value) {
    if !has_condition(old, "QuotaReserved") {
        return assert!(
            !has_condition(new, "QuotaReserved")
                || items(&new["status"]["reclaimablePods"]).is_empty(),
            "admitted undercharged"
        );
    }
    assert_eq!(old["spec"]["podSets"], new["spec"]["podSets"], "PodSets are frozen");
    for before in items(&old["status"]["reclaimablePods"])
        .iter()
        .filter(|_| has_condition(new, "QuotaReserved"))
    {
        let after = items(&new["status"]["reclaimablePods"])
            .iter()
            .find(|after| after["name"] == before["name"]);
        assert!(
            after.is_some_and(|after| after["count"].as_u64() >= before["count"].as_u64()),
            "reclaimable pods fell"
        );
    }
}

/// Never for a restart or a changed setting: only for eviction, or for what a user did.
fn assert_stop_is_justified(server: &Server, stopped: &Value) {
    let started: Value =
        serde_json::from_str(text(&stopped["metadata"]["annotations"]["rayquota.dev/started"]))
            .unwrap_or_default();
    let claim = started["claim"].as_str().unwrap_or(label(stopped, CLAIM));
    let job = server.all(Kind::RayJob).find(|job| uid(job) == claim);
    // The cause may have passed while the write was on its way.
    let was_revoked = server.log[&Kind::Workload]
        .iter()
        .filter_map(|(object, _)| object.as_workload())
        .any(|workload| {
            workload.meta.label(CLAIM) == Some(claim)
                && (workload.eviction().is_some()
                    || (workload.has_reservation() && workload.meta.is_terminating()))
        });
    let ended_suspended =
        server.log.get(&Kind::RayJob).into_iter().flatten().any(|(object, is_gone)| {
            *is_gone
                && object.as_ray().is_some_and(|job| job.meta.uid == claim && job.is_suspended())
        });
    let runs_nothing = |job: &Value| {
        !server.all(Kind::RayCluster).any(|cluster| is_owned_by(cluster, job) && is_on(cluster))
    };
    assert!(
        was_revoked
            || ended_suspended
            || job.is_some_and(|job| if stopped["kind"] == "RayJob" {
                runs_nothing(job)
            } else {
                !is_on(job)
            })
            || stopped["kind"] == "Job",
        "Harmless: {} was stopped for no reason",
        name(stopped)
    );
}

/// At rest, nothing is spare but for a cleanup pod or a submitter that is still to come.
pub fn assert_tight(server: &Server) {
    // KubeRay counts a stuck pod of a running cluster, and replaces it when it goes.
    let counts = |pod: &Value| !is_given_up(server, pod) || server.owner_of(pod).is_some_and(is_on);
    // A reservation cannot shrink per pod, so a pod that was made smaller still takes a whole place.
    let place = |pod: &Value| {
        let workloads = server
            .truth
            .workloads()
            .filter(|w| w.meta.label(CLAIM) == Some(label(pod, CLAIM)) && w.has_reservation());
        let set = workloads
            .filter_map(|w| w.pod_set(label(pod, "ray.io/group")))
            .next()
            .filter(|_| audit::is_live(pod));
        set.map_or(audit::used(pod), |set| audit::used(&json!(set.template)))
    };
    for (claim, spare) in spare(server, counts, place) {
        let job = server.all(Kind::RayJob).find(|job| uid(job) == claim);
        let is_member = |cluster: &&Value| {
            job.is_some_and(|job| is_owned_by(cluster, job))
                || cluster["metadata"].to_string().contains(claim)
        };
        let will_clean = |cluster: &Value| {
            cluster["spec"]["gcsFaultToleranceOptions"].is_object() && !is_given_up(server, cluster)
        };
        let cleans = server.config.accounts_for_cleanup()
            && server.all(Kind::RayCluster).filter(is_member).any(will_clean);
        let has_head = server.all(Kind::Pod).any(|pod| {
            label(pod, CLAIM) == claim && label(pod, "ray.io/node-type") == "head" && counts(pod)
        });
        let goes_on = job.filter(|job| is_on(job) && !has_ended(job));
        // Without a set of its own, the cleanup pod keeps the head's.
        let allowed =
            i64::from(cleans) * if has_head { 200 } else { 1500 } + goes_on.map_or(0, |_| 500);
        // A job between two clusters keeps all that it has.
        let is_between = goes_on.is_some_and(|job| {
            !server.all(Kind::RayCluster).any(|c| is_owned_by(c, job) && is_on(c))
        });
        assert!(
            spare <= allowed || is_between,
            "Tight: claim {claim} has {spare}m to spare, not at most {allowed}m"
        );
    }
}

/// With room for all, everything that is not paused or over runs whole.
pub fn assert_all_run(server: &Server) {
    let is_paused = |ray: &Value| ray["metadata"]["annotations"]["rayquota.dev/paused"] == "true";
    let is_over = |ray: &Value| has_ended(ray) || is_paused(ray) || is_terminating(ray);
    for ray in server
        .all(Kind::RayCluster)
        .chain(server.all(Kind::RayJob))
        .filter(|ray| !is_bystander(ray))
    {
        let has_orphans = |ray: &Value| {
            server
                .all(Kind::Pod)
                .any(|pod| label(pod, CLAIM) == uid(ray) && server.owner_of(pod).is_none())
        };
        let is_excused = [Some(ray), server.owner_of(ray)]
            .into_iter()
            .flatten()
            .any(|ray| is_over(ray) || has_orphans(ray));
        assert!(is_on(ray) || is_excused, "{} never starts", name(ray));
    }
    for pod in
        server.all(Kind::Pod).filter(|pod| !items(&pod["spec"]["schedulingGates"]).is_empty())
    {
        let maker = server.owner_of(pod).and_then(|owner| {
            if owner["kind"] == "Job" { server.owner_of(owner) } else { Some(owner) }
        });
        assert!(
            maker.is_none_or(|maker| is_over(maker)
                || server.owner_of(maker).map_or(label(pod, CLAIM) != uid(maker), is_over)),
            "{} stays gated",
            name(pod)
        );
    }
}

pub fn assert_nothing_left(server: &Server) {
    let left: Vec<_> = server
        .objects
        .keys()
        .filter(|(kind, _)| kind.is_namespaced() && *kind != Kind::LocalQueue)
        .collect();
    assert!(left.is_empty(), "Tight: {left:?} is left behind");
}

//! The five promises, and Kueue's own rules for Workloads, as assertions on plain JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use support::audit::{self, CLAIM, Peaks, Terms, claim_of};
use support::stand_in::kubelet::notice_of;
use support::stand_in::{
    Scene, has_condition, is_owned_by, is_terminating, items, label, name, text,
};

use super::excuses::Excuses;
use super::server::{Actor, Server};
use crate::model::api::Kind;

#[derive(Default)]
pub struct Auditor {
    excuses: Excuses,
    peaks: Peaks,
    /// Objects as their users first wrote them, by name.
    written: BTreeMap<String, Value>,
    /// Pods that never finish terminating, by UID.
    wedged: BTreeSet<String>,
    pub partial_grants: usize,
    pub evicted_bursts: usize,
    /// Pods that were given notice, by UID.
    pub noticed: BTreeSet<String>,
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn is_bystander(object: &Value) -> bool {
    name(object).starts_with("bystander")
}

pub fn is_burst(workload: &Value) -> bool {
    !label(workload, "rayquota.dev/burst").is_empty()
}

pub fn is_on(ray: &Value) -> bool {
    ray["spec"]["suspend"] != true && !is_terminating(ray)
}

pub fn has_ended(job: &Value) -> bool {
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

    pub fn observe_configuration(&mut self, server: &Server) {
        self.excuses.observe_gate(server);
    }

    /// After every write.
    pub fn check(&mut self, server: &Server, old: Option<&Value>, new: &Value, actor: Actor) {
        if is_bystander(new) {
            return assert!(
                actor != Actor::Rayquota && !new.to_string().contains("rayquota"),
                "Harmless: {new} did not opt in"
            );
        }
        self.excuses.observe(server, old, new, actor);
        let kind = text(&new["kind"]);
        match kind {
            "Workload" => old.iter().for_each(|old| assert_kueue_accepts(old, new)),
            "RayCluster" | "RayJob" => self.assert_fields_kept(new),
            _ => {}
        }
        if let Some(old) = old.filter(|old| {
            actor == Actor::Rayquota && kind != "Workload" && is_on(old) && !is_on(new)
        }) {
            assert!(
                self.excuses.may_stop(server, old),
                "Harmless: {} was stopped for no reason",
                name(old)
            );
        }
        if notice_of(new).is_some() {
            self.noticed.insert(uid(new).to_owned());
        }
        if let Some(old) = old.filter(|_| is_burst(new)) {
            let turns = |condition| !has_condition(old, condition) && has_condition(new, condition);
            let granted = &new["status"]["admission"]["podSetAssignments"][0]["count"];
            self.partial_grants += usize::from(
                turns("QuotaReserved") && *granted != new["spec"]["podSets"][0]["count"],
            );
            self.evicted_bursts += usize::from(turns("Evicted"));
        }
        if ["Workload", "RayCluster", "RayJob"].contains(&kind) {
            self.peaks.observe(claim_of(new), server.objects.values());
        }
        if ["Workload", "Pod"].contains(&kind) {
            let claims: BTreeSet<&str> = old.into_iter().chain([new]).map(claim_of).collect();
            claims.into_iter().for_each(|claim| self.assert_covered(server, claim));
        }
    }

    fn assert_covered(&self, server: &Server, claim: &str) {
        let pods = server.all(Kind::Pod).filter(|pod| {
            claim_of(pod) == claim && !is_bystander(pod) && !self.excuses.may_run_uncovered(pod)
        });
        let mut members: Vec<&Value> = pods.filter(|pod| audit::is_live(pod)).collect();
        for pod in &members {
            let pool = &pod["spec"]["nodeSelector"]["pool"];
            assert_eq!(pool, "a", "Covered: {} is not on its flavor", name(pod));
        }
        members.retain(|pod| !is_given_up(server, pod));
        members.extend(server.all(Kind::Workload).filter(|workload| claim_of(workload) == claim));
        audit::covered(claim, &members).unwrap();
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
            !is_blocked || is_bystander(job) || self.excuses.was_deleted_idle(name(cluster)),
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

pub fn assert_tight(server: &Server) {
    let terms = Terms {
        accounts_for_cleanup: server.config.accounts_for_cleanup(),
        is_given_up: &|object| is_given_up(server, object),
        peaks: &server.auditor.peaks,
    };
    audit::tight(&server.objects.values().collect::<Vec<_>>(), &terms).unwrap();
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
        if is_surplus(server, pod) {
            continue;
        }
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

/// KubeRay leaves the pods of a group that is removed, and an autoscaler's when `replicas` falls.
fn is_surplus(server: &Server, pod: &Value) -> bool {
    let Some(cluster) = server.owner_of(pod) else { return false };
    let group = label(pod, "ray.io/group");
    let is_peer = |other: &&Value| {
        is_owned_by(other, cluster)
            && label(other, "ray.io/group") == group
            && audit::is_live(other)
    };
    let running = server.all(Kind::Pod).filter(is_peer).count() as u64;
    let is_whole = |spec: &Value| {
        spec["groupName"] == group
            && spec["replicas"].as_u64().max(spec["minReplicas"].as_u64()) <= Some(running)
    };
    let groups = items(&cluster["spec"]["workerGroupSpecs"]);
    let is_removed = label(pod, "ray.io/node-type") == "worker"
        && groups.iter().all(|spec| spec["groupName"] != group);
    is_removed
        || (cluster["spec"]["enableInTreeAutoscaling"] == true && groups.iter().any(is_whole))
}

pub fn assert_nothing_left(server: &Server) {
    let left: Vec<_> = server
        .objects
        .keys()
        .filter(|(kind, _)| kind.is_namespaced() && *kind != Kind::LocalQueue)
        .collect();
    assert!(left.is_empty(), "Tight: {left:?} is left behind");
}

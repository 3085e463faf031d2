//! Tight: at rest, a claim holds only what its pods need, and those that KubeRay will still make.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::super::stand_in::{
    has_condition, has_finalizer, is_terminating, items, label, merged, name, text,
};
use super::objects::*;
use super::{Amounts, Peaks};

/// Ours, and the one that Kueue's built-in integration leaves on what we adopt.
const QUOTA_GATES: [&str; 2] = ["rayquota.dev/quota", "kueue.x-k8s.io/elastic-job"];

/// What the objects alone do not tell.
pub struct Terms<'a> {
    pub accounts_for_cleanup: bool,
    /// Whether a pod or cluster has been terminating for too long to be waited for.
    pub is_given_up: &'a dyn Fn(&Value) -> bool,
    pub peaks: &'a Peaks,
}

/// Checks every claim among a namespace's objects. Workloads of no claim are not ours to judge.
pub fn tight(objects: &[&Value], terms: &Terms) -> Result<(), String> {
    let workloads = objects.iter().filter(|object| object["kind"] == "Workload");
    let ids: BTreeSet<&str> = workloads.map(|workload| claim_of(workload)).collect();
    for id in ids.into_iter().filter(|id| !id.is_empty()) {
        let members = objects.iter().copied().filter(|object| claim_of(object) == id).collect();
        let claim = Claim { id, members, terms };
        let held = held(claim.all("Workload"));
        for (set, share) in held.iter().filter(|(set, _)| !claim.must_keep_places(set)) {
            if let Some(spare) = share.beyond(&claim.need(set, &held)) {
                return Err(format!("Tight: {set} of claim {id} holds spare quota for {spare}"));
            }
        }
    }
    Ok(())
}

struct Claim<'a> {
    id: &'a str,
    members: Vec<&'a Value>,
    terms: &'a Terms<'a>,
}

fn is_on(ray: &Value) -> bool {
    ray["spec"]["suspend"] != true && !is_terminating(ray)
}

fn awaits_quota(pod: &Value) -> bool {
    let gates = items(&pod["spec"]["schedulingGates"]);
    gates.iter().any(|gate| QUOTA_GATES.contains(&text(&gate["name"])))
}

fn is_fault_tolerant(ray: &Value) -> bool {
    let options = &cluster_spec(ray)["gcsFaultToleranceOptions"];
    (options.is_object() && options["backend"] != "rocksdb")
        || ray["metadata"]["annotations"]["ray.io/ft-enabled"] == "true"
}

fn container(cpu: &str, memory: &str) -> Value {
    json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}})
}

impl<'a> Claim<'a> {
    fn all(&self, kind: &'static str) -> impl Iterator<Item = &'a Value> {
        self.members.iter().copied().filter(move |object| object["kind"] == kind)
    }

    fn need(&self, set: &str, held: &BTreeMap<&str, Share>) -> Share {
        let is_present = |pod: &&Value| {
            set_of_pod(pod, held) == set && !has_ended(pod) && !(self.terms.is_given_up)(pod)
        };
        // A pod that we could have let in by now does not justify the place that it waits for.
        let (gated, running): (Vec<_>, Vec<_>) = self
            .all("Pod")
            .filter(is_present)
            .partition(|pod| awaits_quota(pod) && !self.awaits_checks());
        let place = held[set].amounts.scaled(1, held[set].pods);
        let mut need = Share::default();
        for pod in &running {
            let rides_on_head = is_cleanup(pod) && set == HEAD;
            let own = self.terms.peaks.place(self.id, set, &pod["spec"]);
            need.add(1, if rides_on_head { &place } else { &own });
        }

        let made = need.pods + gated.iter().filter(|pod| !is_terminating(pod)).count() as i64;
        let (wanted, each) = match set {
            SUBMITTER => self.submitter().map_or((0, place), |pod| (1, pod)),
            CLEANUP => (self.cleanup_is_due().into(), self.cleanup_pod().unwrap_or(place)),
            HEAD if !held.contains_key(CLEANUP) && self.cleanup_is_due() => (1, place),
            // What KubeRay adds to these shows only once they exist.
            _ => (self.wanted(set), place),
        };
        let to_come = (wanted - made).max(0);
        need.add(to_come, &each.scaled(to_come, 1));
        if set == HEAD && !held.contains_key(CLEANUP) {
            need.amounts = need.amounts.raised_to(&self.cleanup_pod().unwrap_or_default());
        }
        need
    }

    /// Kueue miscounts a Workload that has both a topology and reclaimable pods, so a running
    /// cluster may keep such a Workload whole. A burst of one pod has no part to keep.
    fn must_keep_places(&self, set: &str) -> bool {
        let keeps_them = |workload: &Value| {
            let assigned = items(&workload["status"]["admission"]["podSetAssignments"]);
            let has_topology = assigned.iter().any(|each| {
                each["topologyAssignment"].is_object() || each["delayedTopologyRequest"].is_string()
            });
            let is_core = label(workload, "rayquota.dev/burst").is_empty();
            let has_a_part = |each: &Value| each["name"] == set && (is_core || each["count"] != 1);
            holds_quota(workload) && has_topology && assigned.iter().any(has_a_part)
        };
        let has_job = self.all("RayJob").next().is_some();
        self.all("RayCluster").any(is_on)
            && (!has_job || self.job_that_goes_on().is_some())
            && self.all("Workload").any(keeps_them)
    }

    /// Its quota is reserved, and its pods will come once the admission checks pass.
    fn awaits_checks(&self) -> bool {
        self.all("Workload").any(|w| holds_quota(w) && !has_condition(w, "Admitted"))
    }

    fn job_that_goes_on(&self) -> Option<&'a Value> {
        self.all("RayJob").find(|job| {
            let state = text(&job["status"]["jobDeploymentStatus"]);
            let is_over = ["Complete", "Failed", "ValidationFailed"].contains(&state);
            !is_over && !is_terminating(job) && (is_on(job) || self.awaits_checks())
        })
    }

    /// The cluster that KubeRay makes pods for, or the job that is about to get one.
    fn blueprint(&self) -> Option<&'a Value> {
        let Some(cluster) = self.all("RayCluster").find(|cluster| !is_terminating(cluster)) else {
            return self.job_that_goes_on();
        };
        // A retry's cluster stays suspended until nothing of the last attempt is left.
        let is_left = |other: &&Value| is_terminating(other) && !has_ended(other);
        let awaits_turn = self.job_that_goes_on().is_some() && self.members.iter().any(is_left);
        (is_on(cluster) || awaits_turn || self.awaits_checks()).then_some(cluster)
    }

    fn wanted(&self, set: &str) -> i64 {
        let mut groups = self.blueprint().into_iter().flat_map(groups);
        groups.find(|(name, ..)| name == set).map_or(0, |(_, pods, _)| pods)
    }

    /// A submitter that has failed or whose job is retried comes again, until the job is over.
    fn submitter(&self) -> Option<Amounts> {
        let spec = &self.job_that_goes_on()?["spec"];
        let default = json!({"containers": [container("500m", "200Mi")]});
        let pod = spec["submitterPodTemplate"].get("spec").unwrap_or(&default);
        let has_own_pod = ["", "K8sJobMode"].contains(&text(&spec["submissionMode"]));
        has_own_pod.then(|| Amounts::of_pod(pod, Amounts::asked_by))
    }

    fn cleanup_is_due(&self) -> bool {
        let will_clean_up = |cluster: &Value| {
            if is_terminating(cluster) {
                has_finalizer(cluster, "ray.io/gcs-ft-redis-cleanup-finalizer")
                    && !(self.terms.is_given_up)(cluster)
            } else {
                // A job's cluster is deleted in the end, even if it is suspended.
                is_fault_tolerant(cluster) && job_of(cluster).is_some()
            }
        };
        self.terms.accounts_for_cleanup
            && (self.blueprint().is_some_and(is_fault_tolerant)
                || self.all("RayCluster").any(will_clean_up))
    }

    /// KubeRay makes it from the head pod, which also shows what the API server adds.
    fn cleanup_pod(&self) -> Option<Amounts> {
        let mut rays = self.all("RayCluster").chain(self.all("RayJob"));
        let ray = rays.find(|ray| is_fault_tolerant(ray))?;
        let is_its_head = |pod: &&Value| {
            label(pod, "ray.io/node-type") == HEAD && label(pod, "ray.io/cluster") == name(ray)
        };
        let template = &cluster_spec(ray)["headGroupSpec"]["template"];
        let head = &self.all("Pod").find(is_its_head).unwrap_or(template)["spec"];
        let pod = merged(head, &json!({"containers": [container("200m", "256Mi")]}));
        Some(self.terms.peaks.place(self.id, HEAD, &pod))
    }
}

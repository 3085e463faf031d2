//! What the audit reads from Workloads, pods and Ray objects.

use std::collections::BTreeMap;

use serde_json::Value;

use super::super::stand_in::{has_condition, items, label, text};
use super::Amounts;

pub const CLAIM: &str = "rayquota.dev/claim";
pub const HEAD: &str = "head";
pub const SUBMITTER: &str = "submitter";
pub const CLEANUP: &str = "redis-cleanup";

/// So many pods, or places for pods, and what they come to together.
#[derive(Default)]
pub struct Share {
    pub pods: i64,
    pub amounts: Amounts,
}

impl Share {
    pub fn add(&mut self, pods: i64, amounts: &Amounts) {
        self.pods += pods;
        self.amounts = std::mem::take(&mut self.amounts).plus(amounts);
    }

    /// Says what it has more of than `limit`, if anything.
    pub fn beyond(&self, limit: &Self) -> Option<String> {
        if self.pods > limit.pods {
            return Some(format!("{} of {} pods", self.pods - limit.pods, self.pods));
        }
        self.amounts.beyond(&limit.amounts).map(|excess| excess.to_string())
    }
}

/// Empty for a pod or Workload with no claim label.
pub fn claim_of(object: &Value) -> &str {
    let own = text(&object["metadata"]["uid"]);
    match text(&object["kind"]) {
        "RayJob" => own,
        // An orphaned cluster goes on making pods for the claim of its job.
        "RayCluster" => match label(&object["spec"]["headGroupSpec"]["template"], CLAIM) {
            "" => job_of(object).unwrap_or(own),
            claim => claim,
        },
        _ => label(object, CLAIM),
    }
}

/// The UID of the RayJob that made a cluster.
pub fn job_of(cluster: &Value) -> Option<&str> {
    let mut owners = items(&cluster["metadata"]["ownerReferences"]).iter();
    owners.find(|owner| owner["kind"] == "RayJob")?["uid"].as_str()
}

/// A deactivated Workload counts until its reservation is cleared, though for Kueue it does not.
pub fn holds_quota(workload: &Value) -> bool {
    has_condition(workload, "QuotaReserved") && !has_condition(workload, "Finished")
}

/// What these Workloads hold together, by PodSet name. A PodSet with no place left is left out.
pub fn held<'a>(workloads: impl IntoIterator<Item = &'a Value>) -> BTreeMap<&'a str, Share> {
    let mut held: BTreeMap<&str, Share> = BTreeMap::new();
    for workload in workloads.into_iter().filter(|workload| holds_quota(workload)) {
        let status = &workload["status"];
        for assignment in items(&status["admission"]["podSetAssignments"]) {
            let count_in = |sets: &Value| {
                items(sets).iter().find(|set| set["name"] == assignment["name"])?["count"].as_i64()
            };
            let asked = count_in(&workload["spec"]["podSets"]).unwrap_or(0);
            let granted = assignment["count"].as_i64().unwrap_or(asked);
            // Kueue subtracts from the spec's count, which a partial or late grant differs from.
            let pods = granted.min(asked - count_in(&status["reclaimablePods"]).unwrap_or(0));
            if pods > 0 {
                let amounts = Amounts::read(&assignment["resourceUsage"]).scaled(pods, granted);
                held.entry(text(&assignment["name"])).or_default().add(pods, &amounts);
            }
        }
    }
    held
}

/// All that a Workload holds.
pub fn charge(workload: &Value) -> Amounts {
    held([workload]).into_values().map(|share| share.amounts).sum()
}

/// The Workload, without the PodSets that have their CPUs from another flavor.
pub fn only_flavor(workload: &Value, flavor: &str) -> Value {
    let mut workload = workload.clone();
    if let Some(Value::Array(assignments)) =
        workload.pointer_mut("/status/admission/podSetAssignments")
    {
        assignments.retain(|assignment| assignment["flavors"]["cpu"] == flavor);
    }
    workload
}

pub fn charge_in_flavor(workload: &Value, flavor: &str) -> Amounts {
    charge(&only_flavor(workload, flavor))
}

/// How many pods a Workload holds quota for in one flavor.
pub fn places_in_flavor(workload: &Value, flavor: &str) -> i64 {
    held([&only_flavor(workload, flavor)]).values().map(|share| share.pods).sum()
}

pub fn has_ended(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

pub fn is_live(pod: &Value) -> bool {
    !has_ended(pod) && items(&pod["spec"]["schedulingGates"]).is_empty()
}

pub fn is_cleanup(pod: &Value) -> bool {
    label(pod, "ray.io/node-type") == CLEANUP
}

/// What a pod takes of a node now.
pub fn usage(pod: &Value) -> Amounts {
    if is_live(pod) { Amounts::of_pod(&pod["spec"], Amounts::asked_by) } else { Amounts::default() }
}

pub fn set_of_group(group: &str) -> String {
    group.to_lowercase().replace(['.', '_'], "-")
}

/// The PodSet that has to pay for a pod, going by KubeRay's labels.
pub fn set_of_pod(pod: &Value, held: &BTreeMap<&str, Share>) -> String {
    let was_placed_apart = label(pod, "kueue.x-k8s.io/podset") == CLEANUP;
    match label(pod, "ray.io/node-type") {
        "worker" => set_of_group(label(pod, "ray.io/group")),
        CLEANUP if was_placed_apart || held.contains_key(CLEANUP) => CLEANUP.to_owned(),
        // The head is gone before the cleanup pod comes, so its place can stand in.
        HEAD | CLEANUP => HEAD.to_owned(),
        _ => SUBMITTER.to_owned(),
    }
}

/// The cluster that a RayCluster is, or that a RayJob makes.
pub fn cluster_spec(ray: &Value) -> &Value {
    if ray["kind"] == "RayJob" { &ray["spec"]["rayClusterSpec"] } else { &ray["spec"] }
}

/// The head's and each worker group's PodSet name, number of pods and pod spec.
pub fn groups(ray: &Value) -> impl Iterator<Item = (String, i64, &Value)> {
    let spec = cluster_spec(ray);
    let head =
        spec.get("headGroupSpec").map(|head| (HEAD.to_owned(), 1, &head["template"]["spec"]));
    head.into_iter().chain(items(&spec["workerGroupSpecs"]).iter().map(|group| {
        let field = |name: &str, default: i64| group[name].as_i64().unwrap_or(default);
        let replicas =
            field("replicas", 0).min(field("maxReplicas", i64::MAX)).max(field("minReplicas", 0));
        let pods = if group["suspend"] == true { 0 } else { replicas * field("numOfHosts", 1) };
        (set_of_group(text(&group["groupName"])), pods, &group["template"]["spec"])
    }))
}

//! Pods against reservations, in millicores, by arithmetic that is not rayquota's.

use serde_json::Value;

use super::stand_in::{has_condition, items, text};

pub fn millicores(quantity: &Value) -> i64 {
    match text(quantity) {
        "" => 0,
        amount => amount
            .strip_suffix('m')
            .map_or_else(|| amount.parse::<i64>().unwrap() * 1000, |milli| milli.parse().unwrap()),
    }
}

pub fn is_live(pod: &Value) -> bool {
    !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
        && items(&pod["spec"]["schedulingGates"]).is_empty()
}

/// What a pod takes of a node now.
pub fn used(pod: &Value) -> i64 {
    let ask = |container: &Value| {
        let resources = &container["resources"];
        millicores(resources["requests"].get("cpu").unwrap_or(&resources["limits"]["cpu"]))
    };
    let running: i64 = items(&pod["spec"]["containers"]).iter().map(ask).sum();
    let peak = items(&pod["spec"]["initContainers"]).iter().map(ask).fold(running, i64::max);
    if is_live(pod) { peak + millicores(&pod["spec"]["overhead"]["cpu"]) } else { 0 }
}

/// Counts a deactivated Workload until its reservation is cleared, though Kueue does not.
pub fn reserved(workload: &Value) -> i64 {
    let status = &workload["status"];
    let held = |assignment: &Value| {
        let count = assignment["count"].as_i64().unwrap_or(0);
        let count_in = |sets: &Value| {
            items(sets).iter().find(|set| set["name"] == assignment["name"])?["count"].as_i64()
        };
        // Kueue subtracts from the spec's count, which a late admission may not have seen.
        let left = count_in(&workload["spec"]["podSets"]).unwrap_or(0)
            - count_in(&status["reclaimablePods"]).unwrap_or(0);
        millicores(&assignment["resourceUsage"]["cpu"]) / count.max(1) * count.min(left)
    };
    let counts = has_condition(workload, "QuotaReserved") && !has_condition(workload, "Finished");
    if counts { items(&status["admission"]["podSetAssignments"]).iter().map(held).sum() } else { 0 }
}

//! What fits, runs: nothing waits at rest that Kueue's rules would admit.

use std::collections::BTreeMap;

use serde_json::Value;
use support::audit::{self, groups, holds_quota};
use support::stand_in::{has_condition, is_terminating, items, label, name, text};

use super::actors::Journal;
use super::ledger::{Ledger, Pods, surely_has_nodes};
use super::objects::RayObject;
use super::site::{Pool, Readiness, Sharing, flavor_name};
use super::world::*;
use crate::bursts::is_burst;
use crate::history::{State, uid};

/// Far more than the changes of one history can cause.
const ENDLESS_REFUSALS: usize = 100;
/// Fewer could be a race with another Workload.
const ENDLESS_PREEMPTIONS: usize = 3;

/// Something that a user wants to run, and that has no quota.
struct Want<'a> {
    what: String,
    queue: usize,
    /// The least that would be of use.
    pods: Vec<Pods>,
    /// The Workloads that are in line for it.
    asked: Vec<&'a Value>,
}

/// `history` has the states of the Workloads so far.
pub fn check<'a>(
    world: &World,
    objects: impl Iterator<Item = &'a RayObject>,
    journal: &Journal,
    history: &[State],
) -> Result<(), String> {
    let mut wants = Vec::new();
    for object in objects.filter(|object| wants_to_run(world, object, journal)) {
        wants.extend(wants_of(world, object, history)?);
    }
    for (index, queue) in world.site.queues.iter().enumerate() {
        if queue.refuses_others {
            continue;
        }
        for job in world.line(index).into_iter().filter(|job| object_of(job).starts_with("batch")) {
            let what = format!("Job {}", object_of(job));
            wants.push(Want { what, queue: index, pods: Pods::of_workload(job), asked: vec![job] });
        }
    }
    wants.retain(|want| !is_out_of_step(world, want.queue, history));
    wants.iter().try_for_each(|want| check_one(world, want))
}

pub fn wants_to_run(world: &World, object: &RayObject, journal: &Journal) -> bool {
    let has_ended = |job: &&Value| {
        ["Complete", "Failed"].contains(&text(&job["status"]["jobDeploymentStatus"]))
    };
    !journal.paused.contains(&object.name)
        && !world.of(&object.name, "RayJob").iter().any(has_ended)
}

fn wants_of<'a>(
    world: &'a World,
    object: &RayObject,
    history: &[State],
) -> Result<Vec<Want<'a>>, String> {
    let workloads = world.of(&object.name, "Workload");
    let cores: Vec<&Value> =
        workloads.iter().copied().filter(|workload| !is_burst(workload)).collect();
    let pods = world.of(&object.name, "Pod");
    let has_lost_node =
        workloads.iter().any(|workload| workload["status"]["unhealthyNodes"].is_array());
    if has_lost_node || cores.iter().copied().any(is_held_back_by_kueue) {
        return Ok(Vec::new());
    }
    if let Some(pod) = pods.iter().find(|pod| is_starting(pod) && !audit::is_live(pod)) {
        return Err(format!("pod {} has its quota, and stays at Kueue's topology gate", name(pod)));
    }

    let mut wants = Vec::new();
    let clusters = world.of(&object.name, "RayCluster");
    let running: Vec<&Value> = clusters.iter().copied().filter(|cluster| is_on(cluster)).collect();
    for cluster in &running {
        let workers = missing_workers(world, object, cluster)?;
        if !cores.iter().any(|core| has_overtaken_its_preemptor(world, core)) {
            wants.extend(workers);
        }
    }
    // KubeRay neither restarts a cluster nor replaces it while one of its pods is left.
    if world.has_stuck_pod(&object.name) {
        return Ok(wants);
    }
    if running.is_empty() || running.len() < clusters.len() {
        if cores.iter().filter(|core| holds_quota(core)).count() > running.len() {
            return Err(format!("{} has quota for a cluster that does not start", object.name));
        }
        let asked: Vec<&Value> = cores.iter().copied().filter(|core| is_in_line(core)).collect();
        let pods = whole_object(world, object, &asked, history);
        wants.push(Want { what: object.name.clone(), queue: object.queue, pods, asked });
    } else if !pods.iter().copied().any(is_starting) {
        check_upgrade_is_done(world, object, &running)?;
    }
    Ok(wants)
}

/// Fair sharing would preempt such a core again as soon as its cluster grew.
pub fn has_overtaken_its_preemptor(world: &World, core: &Value) -> bool {
    let message = text(&condition(core, "Preempted")["message"]);
    let is_preemptor = |other: &Value| is_in_line(other) && message.contains(uid(other));
    message.contains("Fair Sharing") && world.all("Workload").any(is_preemptor)
}

fn check_upgrade_is_done(
    world: &World,
    object: &RayObject,
    running: &[&Value],
) -> Result<(), String> {
    let image =
        |spec: &Value| spec["headGroupSpec"]["template"]["spec"]["containers"][0]["image"].clone();
    for service in world.of(&object.name, "RayService") {
        let wanted = image(&service["spec"]["rayClusterConfig"]);
        if let Some(old) = running.iter().find(|cluster| image(&cluster["spec"]) != wanted) {
            return Err(format!(
                "the upgrade of {} does not end, and {} runs on",
                object.name,
                name(old)
            ));
        }
    }
    Ok(())
}

/// One more replica for each group of a running cluster that lacks some.
fn missing_workers<'a>(
    world: &'a World,
    object: &RayObject,
    cluster: &Value,
) -> Result<Vec<Want<'a>>, String> {
    let mut wants = Vec::new();
    let workloads = world.of(&object.name, "Workload");
    for (index, (set, wanted, _)) in groups(cluster).enumerate() {
        let is_member = |pod: &&Value| {
            let group = if index == 0 {
                label(pod, "ray.io/node-type")
            } else {
                label(pod, "ray.io/group")
            };
            label(pod, "ray.io/cluster") == name(cluster) && group == set && !is_terminating(pod)
        };
        let pods: Vec<&Value> = world.all("Pod").filter(is_member).collect();
        if (pods.len() as i64) < wanted && !world.has_stuck_pod(&object.name) {
            return Err(format!(
                "{} has {} of the {wanted} pods of {set}",
                name(cluster),
                pods.len()
            ));
        }
        let gated: Vec<&Value> = pods.iter().copied().filter(|pod| awaits_quota(pod)).collect();
        let missing = (wanted - (pods.len() - gated.len()) as i64).min(gated.len() as i64);
        let Some(group) =
            index.checked_sub(1).map(|index| &cluster["spec"]["workerGroupSpecs"][index])
        else {
            continue;
        };
        let hosts = group["numOfHosts"].as_i64().unwrap_or(1);
        let is_for_group = |burst: &&Value| {
            is_burst(burst)
                && burst["spec"]["podSets"][0]["name"] == set
                && audit::claim_of(burst) == audit::claim_of(cluster)
        };
        let bursts: Vec<&Value> = workloads.iter().copied().filter(is_for_group).collect();
        if missing < hosts || bursts.iter().copied().any(is_held_back_by_kueue) {
            continue;
        }
        // Pods that wait may have been made from an earlier, larger template.
        let mut replica = Pods::new(hosts, &group["template"]);
        for pod in gated {
            replica.millicores = replica.millicores.max(Pods::new(1, pod).millicores);
        }
        wants.push(Want {
            what: format!("a replica of {set} of {}", name(cluster)),
            queue: object.queue,
            pods: vec![replica],
            asked: bursts.into_iter().filter(|burst| is_in_line(burst)).collect(),
        });
    }
    Ok(wants)
}

/// The most that the object may need to start, going by what its user has written.
fn whole_object(
    world: &World,
    object: &RayObject,
    asked: &[&Value],
    history: &[State],
) -> Vec<Pods> {
    let stored = world.of(&object.name, object.kind);
    let spec = stored.first().map_or(&Value::Null, |stored| &stored["spec"]);
    let cluster = spec.get("rayClusterSpec").or(spec.get("rayClusterConfig")).unwrap_or(spec);
    let was_evicted =
        object.kind == "RayCluster" && asked.iter().any(|core| has_condition(core, "Evicted"));

    let mut pods = vec![Pods::one(if object.autoscales { 1500 } else { 1000 })];
    for group in items(&cluster["workerGroupSpecs"]) {
        let [replicas, minimum, hosts] = ["replicas", "minReplicas", "numOfHosts"]
            .map(|field| group[field].as_i64().unwrap_or(0));
        let mut count = if object.burst_class.is_some() {
            minimum * hosts
        } else {
            replicas.max(minimum) * hosts
        };
        if was_evicted {
            count = count.min(
                most_ever_held(object, text(&group["groupName"]), history).max(minimum * hosts),
            );
        }
        pods.push(Pods::new(count, &group["template"]));
    }
    if object.kind == "RayJob" {
        pods.push(Pods::one(500));
    }
    if object.is_fault_tolerant {
        pods.push(Pods::one(200));
    }
    pods
}

/// The most pods of the set that the object has had quota for at one time.
fn most_ever_held(object: &RayObject, set: &str, history: &[State]) -> i64 {
    let (mut held, mut most) = (BTreeMap::new(), 0);
    for (workload, is_deleted) in
        history.iter().filter(|(workload, _)| object_of(workload) == object.name)
    {
        let mut pods = audit::held([workload]).get(set).map_or(0, |share| share.pods);
        // Kueue may admit a core at the size that it had before an edit. Then it does not start.
        if holds_quota(workload) && !is_burst(workload) {
            let asked = items(&workload["spec"]["podSets"]).iter().find(|each| each["name"] == set);
            pods = asked.and_then(|each| each["count"].as_i64()).unwrap_or(0);
        }
        held.insert(name(workload), if *is_deleted { 0 } else { pods });
        most = most.max(held.values().sum());
    }
    most
}

fn check_one(world: &World, want: &Want) -> Result<(), String> {
    let Want { what, queue, pods, asked } = want;
    if is_blocked_by_kueues_rules(world, *queue, asked) {
        return Ok(());
    }
    let fits = |ledger: Ledger| {
        ledger.place(*queue, pods).is_some_and(|placed| surely_has_nodes(world, &placed))
    };
    let kueue_says = match asked.first() {
        Some(workload) => format!(
            "Kueue says of {}: {}",
            name(workload),
            condition(workload, "QuotaReserved")["message"]
        ),
        None => "no Workload is in line for it".to_owned(),
    };
    if let Some(placed) = Ledger::now(world).place(*queue, pods) {
        let is_passed_over = asked.iter().any(|asked| has_skipped_flavor(world, asked, &placed));
        return if fits(Ledger::now(world)) && !is_passed_over {
            Err(format!("{what} waits, though it fits; {kueue_says}"))
        } else {
            Ok(())
        };
    }
    // Under admission fair sharing, only Kueue knows who is first in a StrictFIFO queue.
    if world.site.has_admission_fair_sharing && world.site.queues[*queue].is_strict_fifo {
        return Ok(());
    }
    let needed = asked.iter().filter(|workload| !is_optional(workload));
    match needed.map(|workload| priority(workload)).max() {
        Some(priority) if fits(Ledger::without_optional_workers(world, *queue, priority)) => {
            Err(format!("{what} waits, though optional workers could give way; {kueue_says}"))
        }
        _ => Ok(()),
    }
}

/// Kueue resumes its search at each PodSet's next flavor. If they get out of step, it refuses one
/// Workload again and again, and never comes to those behind it.
pub fn is_out_of_step(world: &World, queue: usize, history: &[State]) -> bool {
    let is_refused_without_end = |waiting: &&Value| {
        let states =
            history.iter().rev().map(|(state, _)| state).filter(|state| uid(state) == uid(waiting));
        let refusals =
            states.take_while(|state| !holds_quota(state) && state["spec"] == waiting["spec"]);
        items(&waiting["spec"]["podSets"]).len() > 1 && refusals.count() > ENDLESS_REFUSALS
    };
    world.site.pools.len() > 1 && world.line(queue).iter().any(is_refused_without_end)
}

/// After a Workload has lost a flavor to another in the same cycle, Kueue tries only the later flavors,
/// and then sets it aside. Its refusal names those, and not the one that has room.
fn has_skipped_flavor(world: &World, waiting: &Value, placed: &[(Pool, Pods)]) -> bool {
    let [(with_room, _)] = placed else { return false };
    let message = text(&condition(waiting, "QuotaReserved")["message"]);
    let is_named = |pool: &Pool| message.contains(&flavor_name(world.prefix, *pool));
    let mut later = world.site.pools.iter().filter(|pool| *pool > with_room);
    !is_named(with_room) && later.any(is_named)
}

/// Once its victim has left, Kueue may choose other flavors for a Workload, and find no nodes there.
/// It then admits the victim again, and preempts it again. `history` has the states to count that in.
pub fn preempts_in_circles(world: &World, history: &[State]) -> bool {
    let goes_in_circles = |waiting: &Value| {
        let (mut rounds, mut is_preempting) = (0, false);
        for (state, _) in history.iter().filter(|(state, _)| uid(state) == uid(waiting)) {
            let message = text(&condition(state, "QuotaReserved")["message"]);
            if holds_quota(state) {
                return false;
            } else if message.contains("Pending the preemption") {
                is_preempting = true;
            } else if is_preempting && is_refused_for_nodes(state) {
                is_preempting = false;
                rounds += 1;
            }
        }
        is_in_line(waiting) && rounds >= ENDLESS_PREEMPTIONS
    };
    world.site.pools.len() > 1 && world.all("Workload").any(goes_in_circles)
}

/// Whether Kueue would leave these Workloads waiting even with the quota for them.
pub fn is_blocked_by_kueues_rules(world: &World, queue: usize, asked: &[&Value]) -> bool {
    let is_unready = |workload: &Value| {
        let pods = world.of(object_of(workload), "Pod");
        holds_quota(workload)
            && !is_burst(workload)
            && !has_condition(workload, "PodsReady")
            && pods.into_iter().any(|pod| is_starting(pod) || is_stuck(pod))
    };
    if world.site.readiness == Readiness::BlockAdmission && world.all("Workload").any(is_unready) {
        return true;
    }
    // Whoever has preempted a Workload goes first, and keeps the others from the free quota meanwhile.
    let is_slow_to_leave = |workload: &Value| {
        holds_quota(workload)
            && has_condition(workload, "Evicted")
            && world.has_stuck_pod(object_of(workload))
    };
    let has_victims = world.all("Workload").any(is_slow_to_leave);
    let shares_quota = |other: &usize| *other == queue || world.site.sharing != Sharing::NoCohort;
    (0..world.site.queues.len()).filter(shares_quota).any(|other| {
        let mut rivals = world.line(other);
        rivals.retain(|rival| asked.iter().all(|own| name(own) != name(rival)));
        (world.site.queues[other].is_strict_fifo || has_victims) && !rivals.is_empty()
    }) || (has_victims && !asked.is_empty())
}

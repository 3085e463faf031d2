//! What each worker group of a running cluster should ask for, or why it must not.

use jiff::SignedDuration;

use super::draft;
use super::sizes::{self, Need};
use crate::decide::why::Why;
use crate::model::api::{ConditionType, PodSet, Ray, WorkerGroup, Workload};
use crate::model::claim::desired_workload::CannotQueue;
use crate::model::claim::{Facts, suspend};
use crate::model::podsets::{check_topology, worker_set};

/// A core that is admitted again this soon has taken back the quota that it was preempted for.
const AT_ONCE: SignedDuration = SignedDuration::from_secs(30);

/// The needed workers, and then the optional ones. Each comes with a draft of its bursts.
pub fn group_needs<'a>(
    facts @ Facts { claim, subject, reservation, demand, context, .. }: &Facts<'a>,
    cluster: &Ray,
    group: &WorkerGroup,
) -> Result<Vec<(Need<'a>, Workload)>, Why> {
    if claim.subject.is_none() && !claim.belongs_to_job(cluster) {
        return Err(CannotQueue::Orphaned(cluster.to_string()).into());
    }
    let name = group.pod_set();
    let Some(core) = reservation.core else { return Ok(Vec::new()) };
    if !core.is_admitted() || !subject.wants_to_run || !demand.missing.contains_key(&name) {
        return Ok(Vec::new());
    }
    check_none_is_deactivated(facts, &name)?;
    if let Some(Workload { meta, .. }) = overtaken_preemptor(facts, core) {
        return Err(Why::Yielding(format!("{}/{}", meta.namespace, meta.name)));
    }
    let Some(set) = next_pods(facts, cluster, core, &name) else { return Ok(Vec::new()) };
    let has_quota = demand.group_shares(&name).any(|share| share.held > 0);
    if set.shares_a_domain() || (set.requires_one_domain() && has_quota) {
        return Err(Why::OneTopologyDomain);
    }
    let missing = missing_now(facts, &name)?;
    let unit = sizes::unit(&set, group.hosts());
    if (1..unit).contains(&missing) {
        return Err(Why::PartOfASlice(unit));
    }
    check_topology(&set).map_err(CannotQueue::from)?;

    let needed = if subject.burst_class.is_none() {
        missing
    } else {
        let placed = group.pod_count().saturating_sub(missing);
        let below_minimum = group.min_pod_count().saturating_sub(placed);
        // Pods that must share one domain cannot be divided between two priorities.
        let step = if set.requires_one_domain() { missing.max(1) } else { unit };
        below_minimum.div_ceil(step).saturating_mul(step).min(missing)
    };
    let in_core: u32 =
        demand.group_shares(&name).filter(|share| !share.is_burst).map(|share| share.held).sum();
    let queue = facts.cluster_queue();
    let has_topology = queue.is_some_and(|queue| context.catalog.has_topology_flavor(queue));
    let mut needs = Vec::new();
    for (class, missing) in [(None, needed), (subject.burst_class, missing - needed)] {
        if missing > 0 {
            let need = Need {
                set: set.clone(),
                class,
                missing,
                beyond_core: group.pod_count().saturating_sub(in_core),
                hosts: group.hosts(),
                is_checked: !core.status.admission_checks.is_empty(),
                is_replica_by_replica: has_topology && cluster.autoscales(),
            };
            let draft = draft::draft(&need, core, claim, context)?;
            needs.push((need, draft));
        }
    }
    Ok(needs)
}

/// The waiting Workload that the claim's optional workers leave the quota to.
pub fn yielding_to<'a>(Facts { reservation, context, .. }: &Facts<'a>) -> Option<&'a String> {
    context.catalog.contended.get(reservation.core?.cluster_queue()?)
}

/// The Workload that fair sharing preempted the core for, if the core got that quota back first.
///
/// Bursts end with their core, so the queue's share falls, and Kueue prefers the core to its preemptor.
/// If the cluster grew again, its share would rise, and Kueue would preempt it again, without end.
fn overtaken_preemptor<'a>(
    Facts { claim, .. }: &Facts<'a>,
    core: &Workload,
) -> Option<&'a Workload> {
    let preemptor = claim.preemptor?;
    let readmitted_at = core.reserved_at()?;
    let has_waited_throughout = preemptor.is_in_line() && preemptor.queued_at()? <= readmitted_at;
    let requeued_at = core.condition(ConditionType::REQUEUED)?.last_transition_time?;
    if has_waited_throughout && readmitted_at.duration_since(requeued_at) <= AT_ONCE {
        Some(preemptor)
    } else {
        None
    }
}

fn check_none_is_deactivated(Facts { claim, .. }: &Facts, pod_set: &str) -> Result<(), Why> {
    let deactivated = claim.workloads.iter().find(|burst| {
        !burst.is_active()
            && burst.is_burst()
            && !burst.meta.is_terminating()
            && burst.pod_set(pod_set).is_some()
    });
    let Some(burst) = deactivated else { return Ok(()) };
    match burst.rejection() {
        Some(eviction) => Err(Why::BurstEvicted(eviction.reason.clone())),
        None => Err(Why::BurstDeactivated(burst.meta.name.clone())),
    }
}

/// How many pods to ask for, while the pods of evicted bursts are still leaving.
fn missing_now(Facts { pods, demand, .. }: &Facts, pod_set: &str) -> Result<u32, Why> {
    let all = demand.missing.get(pod_set).copied().unwrap_or(0);
    let mut leaving = 0_u32;
    let mut retried = 0_u32;
    let mut failure = None;
    for share in
        demand.group_shares(pod_set).filter(|share| share.is_burst && !share.takes_new_pods)
    {
        if let Some(eviction) = share.workload.failed_attempt() {
            // That burst goes back to its queue, and a new one would escape Kueue's backoff.
            retried = retried.saturating_add(share.set.count);
            failure = Some(eviction);
        } else if share.workload.is_revoked() {
            leaving = leaving.saturating_add(share.present());
        }
    }
    // KubeRay may not replace a pod before it is gone, and quota for that one would lie unused.
    let waiting = pods.waiting.iter().filter(|pod| pod.pod_set == pod_set).count();
    let waiting = u32::try_from(waiting).unwrap_or(u32::MAX);
    let missing = all.saturating_sub(leaving).max(all.min(waiting)).saturating_sub(retried);
    match failure {
        Some(eviction) if missing == 0 => Err(Why::BurstEvicted(eviction.reason.clone())),
        _ => Ok(missing),
    }
}

/// The group's PodSet, as its new pods really are.
fn next_pods(
    Facts { pods, context, .. }: &Facts,
    cluster: &Ray,
    core: &Workload,
    name: &str,
) -> Option<PodSet> {
    let rules = context.pod_set_rules(cluster);
    let mut set = worker_set(&suspend::unplaced(cluster), name, &rules)?;
    // A pod's selectors cannot be changed, so a template that is on a flavor keeps its pods there.
    let placed = &cluster.template(name)?.spec;
    let is_tied = placed.node_selector != set.template.spec.node_selector;
    set.template.spec.node_selector.clone_from(&placed.node_selector);
    set.template.spec.tolerations.clone_from(&placed.tolerations);
    // Topology and admission checks would hold real nodes to that affinity.
    if is_tied && !core.has_topology(name) && core.status.admission_checks.is_empty() {
        draft::keep_off_other_flavors(&mut set, context.catalog);
    }
    // Pods that wait may have been made from an earlier, larger template.
    for pod in pods.waiting.iter().filter(|pod| pod.pod_set == name) {
        pod.enlarge(&mut set);
    }
    Some(set)
}

//! A claim's reservation beside its real pods.

mod holdings;
pub mod hours;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use holdings::{Holding, holdings};

use super::{Context, Demand, Pods, Reservation, Subject, suspend};
use crate::api::{Pod, PodSet, Resources, Role, Workload, keys};
use crate::cache::Claim;
use crate::podsets::worker_set;

/// One PodSet's figures. Pods that no PodSet pays for get a line too.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub cluster_queue: String,
    #[serde(rename = "name")]
    pub pod_set: String,
    pub role: Role,
    pub flavors: BTreeSet<String>,
    pub reserved_pods: u32,
    /// How many of the reserved pods are in bursts.
    pub burst_pods: u32,
    pub pending_pods: u32,
    pub live_pods: u32,
    pub reserved: Resources,
    pub pending: Resources,
    pub used: Resources,
    pub uncovered: Resources,
    #[serde(rename = "uncoveredReason", skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
}

/// Why pods use more than is reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Gap {
    Deactivated,
    Stuck,
    RedisCleanup,
    Unadmitted,
    Replacement,
    Short,
}

pub fn usage(claim: &Claim, context: &Context) -> Vec<Line> {
    let (reservation, config) = (Reservation::of(claim), context.config);
    if !is_accounted_for(claim, context) {
        return Vec::new();
    }
    let mut sheet = Sheet { lines: Vec::new(), default_queue: cluster_queue(claim, context) };
    // All that Kueue charges, which may be more than the claim has any use for.
    let charged = claim.workloads.iter().filter(|workload| workload.uses_quota());
    for (workload, set) in charged.flat_map(|workload| workload.sets()) {
        let line = sheet.line(workload.cluster_queue(), set.role(), &set.name);
        line.reserved_pods = line.reserved_pods.saturating_add(workload.held(set));
        if workload.is_burst() {
            line.burst_pods = line.burst_pods.saturating_add(workload.held(set));
        }
        line.reserved.add(&workload.charge(set));
        line.flavors.extend(
            workload
                .assignment(&set.name)
                .into_iter()
                .flat_map(|set| set.flavors.texts().map(str::to_owned)),
        );
    }
    let queued = reservation.pending.iter().filter(|w| w.is_active() && !w.is_on_hold());
    let queued = queued.filter(|_| reservation.is_empty()).flat_map(|core| core.held_sets());
    for set in queued.chain(missing_workers(claim, &reservation, context)) {
        let queue = reservation.main().and_then(Workload::cluster_queue);
        let line = sheet.line(queue, set.role(), &set.name);
        (line.pending_pods, line.pending) = (set.count, set.total());
    }

    let mut groups: BTreeMap<(Role, &str), Vec<&Pod>> = BTreeMap::new();
    for pod in claim.pods.iter().filter(|pod| pod.is_live()) {
        let payer = reservation
            .payer(pod.role, &pod.pod_set, config)
            .map(|(_, set)| (set.role(), set.name.as_str()));
        groups.entry(payer.unwrap_or((pod.role, &pod.pod_set))).or_default().push(pod);
    }
    for ((role, name), pods) in groups {
        let payer = reservation.payer(role, name, config);
        let line = sheet.line(payer.and_then(|(workload, _)| workload.cluster_queue()), role, name);
        line.live_pods = u32::try_from(pods.len()).unwrap_or(u32::MAX);
        line.used = pods.iter().map(|pod| pod.requests.clone()).sum();
        let mut covered = line.reserved.clone();
        if let Some((_, set)) = payer {
            // Kueue can be told to leave some resources out of its count. That is no gap.
            covered.fill_from(&set.template.spec.requests().times(line.reserved_pods));
        }
        line.uncovered = line.used.beyond(&covered);
        line.gap = (!line.uncovered.is_empty())
            .then(|| gap(&reservation, payer, line.reserved_pods, &pods, context));
    }
    sheet.lines
}

fn is_accounted_for(claim: &Claim, context: &Context) -> bool {
    context.manages_claim(claim)
        || claim.pods.iter().any(|pod| pod.meta.label(keys::CLAIM).is_some())
}

/// All that a running cluster waits for, whether or not it is in the queue yet.
fn missing_workers(claim: &Claim, reservation: &Reservation, context: &Context) -> Vec<PodSet> {
    let running = claim.running_clusters().next().filter(|_| reservation.eviction().is_none());
    let Some(cluster) = running.filter(|_| claim.pods.iter().any(|pod| pod.awaits_quota())) else {
        return Vec::new();
    };
    let (subject, rules) = (Subject::of(claim, context), context.rules(cluster));
    let pods = Pods::of(claim, &subject, context);
    let missing = Demand::of(claim, &subject, reservation, &pods, false, context).missing;
    let cluster = suspend::unplaced(cluster);
    let sized = |(name, count): (String, u32)| {
        Some(PodSet { count, ..worker_set(&cluster, &name, &rules)? })
    };
    missing.into_iter().filter_map(sized).collect()
}

fn gap(
    reservation: &Reservation,
    payer: Option<(&Workload, &PodSet)>,
    reserved_pods: u32,
    pods: &[&Pod],
    context: &Context,
) -> Gap {
    let staying = pods.iter().filter(|pod| !pod.meta.is_terminating()).count();
    match payer {
        Some((workload, _)) if !workload.is_active() => Gap::Deactivated,
        _ if pods
            .iter()
            .filter_map(|pod| reservation.burst_of(pod))
            .any(|burst| !burst.is_active()) =>
        {
            Gap::Deactivated
        }
        _ if pods.iter().any(|pod| context.is_stuck(&pod.meta)) => Gap::Stuck,
        _ if pods.iter().any(|pod| pod.role == Role::RedisCleanup) => Gap::RedisCleanup,
        None if reservation.is_empty() => Gap::Unadmitted,
        Some(_) if staying > 0 && (staying..pods.len()).contains(&(reserved_pods as usize)) => {
            Gap::Replacement
        }
        _ => Gap::Short,
    }
}

/// The ClusterQueue that the claim asks, or last ran on. Empty if there is none.
pub fn cluster_queue(claim: &Claim, context: &Context) -> String {
    let labelled = claim.owner().and_then(|owner| owner.meta.label(keys::QUEUE));
    let local =
        labelled.or(claim.workloads.first().map(|workload| workload.spec.queue_name.as_str()));
    let asked = local.and_then(|name| context.catalog.local_queue(&claim.id.namespace, name));
    let last = || claim.pods.iter().find_map(|pod| pod.meta.label(keys::CLUSTER_QUEUE));
    asked.map(|queue| queue.cluster_queue.as_str()).or_else(last).unwrap_or_default().to_owned()
}

struct Sheet {
    lines: Vec<Line>,
    default_queue: String,
}

impl Sheet {
    /// The line of a PodSet, which is added if it is the first mention.
    fn line(&mut self, cluster_queue: Option<&str>, role: Role, pod_set: &str) -> &mut Line {
        let index = self.lines.iter().position(|line| line.role == role && line.pod_set == pod_set);
        let index = index.unwrap_or_else(|| {
            self.lines.push(Line {
                cluster_queue: cluster_queue.unwrap_or(&self.default_queue).to_owned(),
                pod_set: pod_set.to_owned(),
                role,
                reserved_pods: 0,
                burst_pods: 0,
                pending_pods: 0,
                live_pods: 0,
                reserved: Resources::default(),
                pending: Resources::default(),
                used: Resources::default(),
                uncovered: Resources::default(),
                gap: None,
                flavors: BTreeSet::new(),
            });
            self.lines.len() - 1
        });
        &mut self.lines[index]
    }
}

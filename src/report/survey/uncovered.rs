//! The pods that the built-in integration lets run without quota, and why it does.

use std::collections::BTreeMap;

use serde::Serialize;

use super::tally::Tally;
use crate::model::api::{Kind, Pod, Quantity, Ray, Resources, Role, Target, keys};
use crate::model::claim::usage::{Gap, Line, usage};
use crate::model::claim::{Claim, Context};
use crate::report::naming::qualified;

/// Each is worded to follow a number of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    #[strum(to_string = "beyond the reserved number")]
    MorePods,
    #[strum(to_string = "larger than reserved")]
    LargerPods,
    #[strum(to_string = "of a job that has ended")]
    JobEnded,
    #[strum(to_string = "of a service's second cluster")]
    ServiceUpgrade,
    #[strum(to_string = "still there after a stop")]
    Leaving,
    #[strum(to_string = "cleaning up Redis")]
    RedisCleanup,
    #[strum(to_string = "never admitted")]
    NotAdmitted,
}

pub(super) type ByCause = BTreeMap<Cause, Tally>;

pub(super) fn add_claim(all: &mut ByCause, name: &str, claim: &Claim, context: &Context) {
    for line in usage(claim, context) {
        let Some(gap) = line.gap else { continue };
        let extra_pods = line.live_pods.saturating_sub(line.reserved_pods);
        let used_by_extra = in_millis(&mean(&line.used, line.live_pods).times(extra_pods));
        let lacked_by_paid = line.uncovered.beyond(&used_by_extra);
        let lacked_by_extra = line.uncovered.beyond(&lacked_by_paid);
        let paid_pods = line.live_pods.min(line.reserved_pods);
        add(all, cause(gap, &line, claim), name, extra_pods, &lacked_by_extra, context);
        add(all, Cause::LargerPods, name, paid_pods, &lacked_by_paid, context);
    }
}

/// Counts a pod whose object and Workload are both gone.
pub(super) fn add_orphan(all: &mut ByCause, pod: &Pod, context: &Context) {
    let namespace = &pod.meta.namespace;
    let maker = match (pod.meta.label(keys::RAY_CLUSTER), pod.meta.label(keys::RAY_ORIGIN_NAME)) {
        (Some(cluster), _) => Target::new(Kind::RayCluster, namespace, cluster),
        (None, Some(job)) => Target::new(Kind::RayJob, namespace, job),
        (None, None) => return,
    };
    let cause = if pod.role == Role::RedisCleanup { Cause::RedisCleanup } else { Cause::Leaving };
    add(all, cause, &qualified(&maker), 1, &pod.requests, context);
}

/// Counts only what Kueue would charge for, under the names that it would use.
fn add(
    all: &mut ByCause,
    cause: Cause,
    name: &str,
    pods: u32,
    lack: &Resources,
    context: &Context,
) {
    if pods == 0 {
        return;
    }
    let charge = match &context.catalog.quota_rules {
        Some(rules) => in_millis(&rules.charge(&mean(lack, pods)).times(pods)),
        None => lack.clone(),
    };
    if !charge.beyond(&Resources::default()).is_empty() {
        all.entry(cause).or_default().add(name, pods, &charge);
    }
}

fn mean(total: &Resources, pods: u32) -> Resources {
    total.map(|amount| amount.share(pods))
}

/// Makes up for what a division has cut off.
fn in_millis(amounts: &Resources) -> Resources {
    amounts.map(|amount| amount.round_up(Quantity::milli(1)))
}

/// Why the line has more pods than were reserved.
fn cause(gap: Gap, line: &Line, claim: &Claim) -> Cause {
    let mut members = claim.pods.iter().filter(|pod| pod.is_live() && pod.pod_set == line.pod_set);
    let is_stopped = claim.owner().is_none_or(|ray| !ray.is_on())
        || claim.subject.is_some_and(|ray| !ray.is_on())
        || members.all(|pod| pod.meta.is_terminating());
    match gap {
        Gap::RedisCleanup => Cause::RedisCleanup,
        _ if claim.subject.is_some_and(Ray::has_ended) => Cause::JobEnded,
        Gap::Deactivated | Gap::Stuck | Gap::Replacement => Cause::Leaving,
        _ if is_stopped => Cause::Leaving,
        Gap::Short => Cause::MorePods,
        Gap::Unadmitted if !claim.is_first_of_service() => Cause::ServiceUpgrade,
        Gap::Unadmitted => Cause::NotAdmitted,
    }
}

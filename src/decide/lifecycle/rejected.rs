//! RayClusters that KubeRay rejects for a reason that we did not foresee.
//!
//! KubeRay then writes no status and makes no pod, and says why only in an event.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Event as KubernetesEvent;

use crate::decide::event::{Event, Reason};
use crate::decide::history::stops::note_rejection;
use crate::decide::step::{Action, Step};
use crate::model::api::{Condition, Kind, Ray, keys};
use crate::model::cache::Cache;
use crate::model::claim::{ClaimId, Context, suspend};

/// A KubeRay that works acts on a new spec within this time.
const KUBERAYS_TURN: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_MESSAGE: usize = 1024;

/// Whether the cluster holds or awaits quota, and KubeRay's status does not reflect its spec.
pub fn is_ignored_by_kuberay(cluster: &Ray, cache: &Cache, context: &Context) -> bool {
    let conditions = &cluster.status.conditions;
    let has_stale_status = conditions.is_empty()
        || (cluster.is_on() && Condition::holds(conditions, "RayClusterSuspended"));
    if cluster.kind() != Kind::RayCluster || !has_stale_status {
        return false;
    }
    if cluster.is_paused() || cluster.is_dispatched() || cluster.meta.is_terminating() {
        return false;
    }
    let claim = cache.claim(&ClaimId::for_ray(cluster));
    claim.job().is_none()
        && !context.leaves_claim_to_built_in(&claim)
        && claim.pods.is_empty()
        && !claim.workloads.is_empty()
        && context.deadline(claim.spec_seen_at, KUBERAYS_TURN).has_passed()
}

/// Pauses the cluster if one of the events says that KubeRay rejects it as it is now.
pub fn pause(cluster: &Ray, events: &[KubernetesEvent]) -> Option<Step> {
    let rejection = events.iter().find(|event| rejects_present_spec(event, cluster))?;
    let message = rejection.message.as_deref().unwrap_or_default();
    let why: String = message.chars().take(LONGEST_MESSAGE).collect();
    let event = Event::warning(
        Reason::CannotStart,
        format!("Paused until its spec is corrected, because KubeRay rejects it: {why}"),
    );
    let created = rejection.metadata.creation_timestamp.as_ref();
    let step = Step::edit_ray(Action::PauseRejected, cluster, |cluster| {
        suspend::turn_off(cluster);
        cluster.meta.set_flag(keys::PAUSED, true);
        if let Some(time) = rejection.last_timestamp.as_ref().or(created) {
            note_rejection(cluster, &why, time.0);
        }
        cluster.meta.annotate(keys::REJECTED, why);
    });
    Some(step.with_event(event))
}

fn rejects_present_spec(event: &KubernetesEvent, cluster: &Ray) -> bool {
    let regarding = &event.involved_object;
    let is_invalid =
        event.reason.as_ref().is_some_and(|reason| reason.starts_with("InvalidRayCluster"));
    // KubeRay gives the same reason to advice about a cluster that it runs.
    let is_advice = event.message.iter().any(|text| text.starts_with("RayCluster spec warning"));
    if !is_invalid || is_advice || regarding.uid.as_ref() != Some(&cluster.meta.uid) {
        return false;
    }
    let is_current = regarding.resource_version.as_ref() == Some(&cluster.meta.resource_version);
    // KubeRay 1.6 only counts its first event up when it rejects a later version too.
    let is_repeated = event.count > Some(1) && cluster.status.conditions.is_empty();
    is_current || is_repeated
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use support::shapes::*;
    use support::stand_in::merged;

    use super::*;
    use crate::model::podsets::tests::decoded;

    #[test]
    fn only_a_rejection_of_the_present_spec_pauses_a_cluster() {
        let stored = json!({"metadata": {"uid": "u", "resourceVersion": "7"}});
        let cluster = decoded(&merged(&ray("RayCluster", plain()), &stored));
        for (reason, uid, version, pauses) in [
            ("InvalidRayClusterSpec", "u", "7", true),
            ("InvalidRayClusterSpec", "u", "6", false),
            ("InvalidRayClusterMetadata", "other", "7", false),
            ("FailedToCreateHeadPod", "u", "7", false),
        ] {
            let regarding = json!({"uid": uid, "resourceVersion": version});
            let event = json!({"metadata": {}, "reason": reason, "message": "why", "involvedObject": regarding});
            let step = pause(&cluster, &[serde_json::from_value(event).unwrap()]);
            assert_eq!(step.is_some(), pauses, "{reason} {uid} {version}");
        }
    }
}

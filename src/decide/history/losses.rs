//! The incidents in which an object loses some of its pods. These come a few at a time, and are added up.

use jiff::{SignedDuration, Timestamp};

use super::stops::{cluster_of_service, evicted, workers};
use crate::model::api::history::{Counted, Incident, shortened};
use crate::model::api::{Meta, Role, short_hash};
use crate::model::claim::Facts;

/// Losses with one cause are one incident, while each follows the last within this time.
const ONE_INCIDENT: SignedDuration = SignedDuration::from_secs(60);
const MOST_IDS: usize = 16;

/// One evicted burst, or one disrupted pod.
pub struct Loss {
    id: String,
    incident: Incident,
}

impl Loss {
    fn new(meta: &Meta, incident: Incident) -> Self {
        // A burst that goes back to its queue can be evicted again.
        Self { id: short_hash(&format!("{}{}", meta.uid, incident.at), 6), incident }
    }

    fn is_in(&self, counted: &Counted) -> bool {
        Some(self.incident.at) <= counted.through || counted.ids.contains(&self.id)
    }
}

pub fn lost_bursts(Facts { claim, demand, .. }: &Facts) -> Vec<Loss> {
    let mut losses = Vec::new();
    for share in demand.burst_shares().filter(|share| share.workload.is_revoked()) {
        let burst = share.workload;
        let has_pods = share.present() > 0;
        let cause = match (burst.eviction(), burst.meta.deletion_timestamp) {
            (Some(eviction), _) if has_pods || burst.admitted_at().is_some() => {
                evicted(eviction, claim)
            }
            // We delete a burst ourselves, after its last pod.
            (None, Some(at)) if has_pods => Some(Incident::new(at, Incident::WORKLOAD_DELETED)),
            _ => None,
        };
        // The pods may have gone already, but their quota is not returned before they are counted.
        let workers = workers(burst);
        if let Some(cause) = cause
            && workers > 0
        {
            let incident = Incident { workers, cluster: cluster_of_service(claim), ..cause };
            losses.push(Loss::new(&burst.meta, incident));
        }
    }
    losses
}

pub fn disrupted_pods(Facts { claim, .. }: &Facts) -> Vec<Loss> {
    let mut losses = Vec::new();
    for pod in &claim.pods {
        if let Some(disruption) = &pod.disruption
            && matches!(pod.role, Role::Head | Role::Worker)
        {
            let incident = Incident {
                workers: u32::from(pod.role == Role::Worker),
                head: pod.role == Role::Head,
                nodes: vec![shortened(&disruption.node)],
                cluster: cluster_of_service(claim),
                ..Incident::new(disruption.at, &disruption.reason)
            };
            losses.push(Loss::new(&pod.meta, incident));
        }
    }
    losses
}

/// The last incident once these losses are counted, or `None` if they all have been.
///
/// What is counted stays counted, whichever cluster of a service adds to it, so the writes come to an end.
pub fn add_up(last: Option<&Incident>, mut losses: Vec<Loss>) -> Option<Incident> {
    let mut counted = last.map(|last| last.counted.clone()).unwrap_or_default();
    losses.retain(|loss| !loss.is_in(&counted));
    losses.sort_by_key(|loss| loss.incident.at);
    let first = losses.first()?;
    if let Some(last) = last
        && !is_soon_after(last.at, first.incident.at)
    {
        counted = Counted { through: Some(last.at), ids: Vec::new() };
    }

    let mut sum = last.cloned();
    for Loss { id, incident } in losses {
        counted.ids.push(id);
        match &mut sum {
            Some(sum) if is_continued_by(sum, &incident) => add(sum, incident),
            Some(sum) if incident.at < sum.at => {}
            _ => sum = Some(incident),
        }
    }
    let mut sum = sum?;
    if counted.ids.len() > MOST_IDS {
        // Any loss of this very second that we have yet to see will go uncounted.
        counted = Counted { through: Some(sum.at), ids: Vec::new() };
        sum.workers_is_minimum = true;
    }
    Some(Incident { counted, ..sum })
}

fn is_soon_after(earlier: Timestamp, later: Timestamp) -> bool {
    later.duration_since(earlier) <= ONE_INCIDENT
}

fn is_continued_by(sum: &Incident, next: &Incident) -> bool {
    let cause = |one: &Incident| [&one.reason, &one.by, &one.cluster].map(|text| shortened(text));
    cause(sum) == cause(next) && is_soon_after(sum.at, next.at)
}

fn add(sum: &mut Incident, next: Incident) {
    sum.at = sum.at.max(next.at);
    sum.workers = sum.workers.saturating_add(next.workers);
    sum.head |= next.head;
    for node in next.nodes {
        if !sum.nodes.contains(&node) {
            sum.nodes.push(node);
        }
    }
}

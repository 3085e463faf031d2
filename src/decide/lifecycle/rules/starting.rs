//! With quota, but not yet running: place the pods' templates, and resume the object.

use crate::decide::event::{Event, Reason};
use crate::decide::multikueue::rules::refuse_undispatched;
use crate::decide::notice::telling_ray::set_drain_timeouts;
use crate::decide::step::{Action, Step};
use crate::decide::workloads::deactivate;
use crate::model::api::{PodSet, Ray, Role, StartRecord, Workload, keys};
use crate::model::claim::placement::{self, placement};
use crate::model::claim::{Facts, suspend};
use crate::model::podsets::at_minimum;

/// Resumes an object whose core is admitted.
pub fn start(facts @ Facts { claim, reservation, .. }: &Facts) -> Result<Option<Step>, Event> {
    let Some((ray, core)) = claim.subject.zip(reservation.core) else { return Ok(None) };
    match resume(facts, ray, core)? {
        Some(step) if step.action == Action::Start => Ok(Some(announce(facts, step, core))),
        other => Ok(other),
    }
}

/// A job's cluster starts on the job's reservation, once the cluster of the last attempt is gone.
pub fn start_next_cluster(
    facts @ Facts { claim, subject, reservation, pods, context, .. }: &Facts,
) -> Result<Option<Step>, Event> {
    let Some((cluster, core)) = subject.cluster_to_start().zip(reservation.core) else {
        return Ok(None);
    };
    let mut others = claim.clusters.iter().filter(|other| other.meta.uid != cluster.meta.uid);
    let has_earlier_cluster = others.any(|other| !context.is_stuck(&other.meta));
    let is_occupied = pods.present.iter().any(|pod| pod.role != Role::Submitter);
    if has_earlier_cluster || pods.block_start || is_occupied {
        return Ok(None);
    }
    Ok(resume(facts, cluster, core)?.map(Step::on_fresh_view))
}

/// The step that resumes the object, or that deactivates its core if the pods cannot be placed.
fn resume(
    facts @ Facts { claim, subject, context, .. }: &Facts,
    ray: &Ray,
    core: &Workload,
) -> Result<Option<Step>, Event> {
    refuse_undispatched(core, context.catalog)?;
    if !core.is_admitted() {
        return Ok(None);
    }
    let mut started = match place_templates(facts, ray) {
        Ok(started) => started,
        Err(conflict @ placement::Error::Conflict { .. }) => {
            return Ok(Some(deactivate(core).with_event(conflict.into())));
        }
        Err(missing) => return Err(missing.into()),
    };
    Ok(Some(Step::edit_ray(Action::Start, ray, |ray| {
        if ray.job().is_some() {
            // A job's templates stay as they are. Its pods are placed as KubeRay makes their cluster and Job.
            started = StartRecord { claim: claim.id.uid.clone(), ..StartRecord::default() };
            let runs_cleanup = context.config.kuberay.redis_cleanup && ray.uses_redis();
            ray.meta.set_finalizer(keys::CLEANUP_FINALIZER, runs_cleanup);
        } else if subject.awaits_whole_cluster() && subject.starts_at_minimum {
            // KubeRay submits the job only once all the workers that its cluster asks for run.
            started.is_held_at_minimum = true;
            *ray = at_minimum(ray.clone());
        }
        suspend::turn_on(ray, &started);
    })))
}

/// What to add to each of the object's templates: the placement of its PodSet or our gates, and for how
/// long Ray may drain.
fn place_templates(
    Facts { claim, reservation, notice, context, .. }: &Facts,
    ray: &Ray,
) -> Result<StartRecord, placement::Error> {
    let mut started = StartRecord { claim: claim.id.uid.clone(), ..StartRecord::default() };
    let mut gated = Vec::new();
    for (workload, set) in reservation.core_sets() {
        let placement = placement(workload, set, context.catalog)?;
        if is_placed_by_pod(ray, workload, set) {
            gated.push(set.name.clone());
        } else if let Some(template) = ray.template(&set.name) {
            started.added.entry(set.name.clone()).or_insert(placement.missing_from(template));
        }
    }
    // A group that has no PodSet in the core can run only on bursts.
    for group in ray.worker_groups() {
        if reservation.core_sets().all(|(_, set)| set.name != group.pod_set()) {
            gated.push(group.pod_set());
        }
    }
    for set in gated.iter().filter(|set| ray.template(set).is_some()) {
        started.gate(set).labels.set(keys::CLAIM, &claim.id.uid);
    }
    if let Some(notice) = notice {
        set_drain_timeouts(&mut started, ray, notice.length);
    }
    Ok(started)
}

/// Changing a template's `nodeSelector` can restart the cluster. So if a group may grow onto other
/// nodes, its template gets only scheduling gates, and each pod is placed as it is ungated.
fn is_placed_by_pod(ray: &Ray, core: &Workload, set: &PodSet) -> bool {
    let mut updates = core.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
    let has_own_nodes =
        updates.any(|update| update.name == set.name && !update.placement.node_selector.is_empty());
    let is_smaller =
        ray.worker_group(&set.name).is_some_and(|group| group.pod_count() > core.held(set));
    // Kueue would take the gated pods of such a template for the core's, and send them to its nodes.
    let has_topology = set.can_burst() && core.has_topology(&set.name);
    set.role() == Role::Worker
        && (ray.is_elastic() || set.count == 0 || has_own_nodes || has_topology || is_smaller)
}

/// Once its job is submitted, a cluster that started on its minimum asks for what the job says.
pub fn leave_minimum(Facts { claim, subject, .. }: &Facts) -> Option<Step> {
    let (cluster, job) = claim.running_cluster().zip(claim.job())?;
    let started = cluster.started()?;
    if !started.is_held_at_minimum || subject.awaits_whole_cluster() {
        return None;
    }
    Some(Step::edit_ray(Action::ScaleUp, cluster, |cluster| {
        if subject.is_under_way()
            && let Some(spec) = cluster.cluster_mut()
        {
            for group in &mut spec.worker_group_specs {
                let wanted = job.worker_group(&group.pod_set()).and_then(|group| group.replicas);
                group.replicas = group.replicas.max(wanted);
            }
        }
        suspend::place(cluster, &StartRecord { is_held_at_minimum: false, ..started });
    }))
}

/// Marks the step that ends the object's wait.
pub fn announce(Facts { claim, context, .. }: &Facts, step: Step, core: &Workload) -> Step {
    let queue = core.cluster_queue().unwrap_or_default().to_owned();
    // A service's event must say which of its clusters it is about.
    let cluster = match (claim.service, claim.subject) {
        (Some(_), Some(cluster)) => format!(" {cluster}"),
        _ => String::new(),
    };
    let amounts = core.total_charge().for_people();
    let message = format!("Started{cluster} on {amounts} from ClusterQueue {queue}");
    let waited = core.queued_at().map(|since| (queue, context.now.duration_since(since)));
    Step { waited, ..step.with_event(Event::normal(Reason::Started, message)) }
}

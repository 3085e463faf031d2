//! With quota, but not yet running: place the pods' templates, and resume the object.

use super::dispatch::refuse_undispatched;
use crate::api::{PodSet, Ray, Role, Started, Workload, keys};
use crate::claim::placement::{self, placement};
use crate::claim::suspend;
use crate::lifecycle::Facts;
use crate::podsets::at_minimum;
use crate::step::{Action, Event, Reason, Step};

pub fn start(facts @ Facts { claim, reservation, .. }: &Facts) -> Result<Option<Step>, Event> {
    let Some((ray, main)) = claim.subject.zip(reservation.main()) else { return Ok(None) };
    let step = resume(facts, ray, main)?;
    Ok(step
        .map(|step| if step.action == Action::Start { announce(facts, step, main) } else { step }))
}

/// A job's cluster starts on the job's reservation, once the cluster of the last attempt is gone.
pub fn start_next_cluster(
    facts @ Facts { claim, subject, reservation, pods, context, .. }: &Facts,
) -> Result<Option<Step>, Event> {
    let Some((cluster, main)) = subject.cluster_to_start.zip(reservation.main()) else {
        return Ok(None);
    };
    let is_earlier =
        |other: &&Ray| other.meta.uid != cluster.meta.uid && !context.is_stuck(&other.meta);
    let is_occupied = pods.present.iter().any(|pod| pod.role != Role::Submitter);
    if claim.clusters.iter().any(is_earlier) || pods.block_start || is_occupied {
        return Ok(None);
    }
    Ok(resume(facts, cluster, main)?.map(Step::on_fresh_view))
}

fn resume(
    Facts { claim, subject, reservation, context, .. }: &Facts,
    ray: &Ray,
    main: &Workload,
) -> Result<Option<Step>, Event> {
    refuse_undispatched(main, context.catalog)?;
    if !main.is_admitted() {
        return Ok(None);
    }
    let (mut placements, mut gated) = (Vec::new(), Vec::new());
    for (workload, set) in reservation.sets() {
        match placement(workload, set, context.catalog) {
            Ok(_) if is_placed_by_pod(ray, workload, set) => gated.push(set.name.clone()),
            Ok(placement) => placements.push((set.name.as_str(), placement)),
            Err(conflict @ placement::Error::Conflict { .. }) => {
                return Ok(Some(deactivate(main).with_event(conflict.into())));
            }
            Err(missing) => return Err(missing.into()),
        }
    }
    let groups = ray.worker_groups().iter().map(|group| group.pod_set());
    gated.extend(groups.filter(|name| reservation.sets().all(|(_, set)| set.name != *name)));
    let mut started = Started { claim: claim.id.uid.clone(), ..Started::default() };
    Ok(Some(Step::edit_ray(Action::Start, ray, |ray| {
        if ray.job().is_some() {
            // Its pods are placed as KubeRay makes their cluster and Job.
            let runs_cleanup = context.config.kuberay.redis_cleanup && ray.uses_redis();
            ray.meta.set_finalizer(keys::CLEANUP_FINALIZER, runs_cleanup);
        } else {
            for (set, placement) in placements {
                if let Some(template) = ray.template(set) {
                    let added = || placement.missing_from(template);
                    started.added.entry(set.to_owned()).or_insert_with(added);
                }
            }
            for set in gated.iter().filter(|set| ray.template(set).is_some()) {
                started.gate(set).labels.set(keys::CLAIM, &claim.id.uid);
            }
            started.at_minimum = subject.awaits_whole_cluster && subject.starts_at_minimum;
            if started.at_minimum {
                *ray = at_minimum(ray.clone());
            }
        }
        suspend::turn_on(ray, &started);
    })))
}

/// A conflict of placements is for good, so the Workload stays out of the queue until someone has looked.
pub fn deactivate(workload: &Workload) -> Step {
    Step::edit_workload(Action::Deactivate, workload, |workload| workload.spec.active = Some(false))
}

/// A template cannot leave its nodes without a restart, so that of a group that may grow onto others
/// gets only gates, and each pod is placed as it is let through.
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
    let (cluster, job) = claim.running_clusters().next().zip(claim.job())?;
    let started =
        cluster.started().filter(|started| started.at_minimum && !subject.awaits_whole_cluster)?;
    Some(Step::edit_ray(Action::ScaleUp, cluster, |cluster| {
        let groups =
            cluster.cluster_mut().into_iter().flat_map(|spec| &mut spec.worker_group_specs);
        for group in groups.filter(|_| subject.is_under_way) {
            let wanted = job.worker_group(&group.pod_set()).and_then(|group| group.replicas);
            group.replicas = group.replicas.max(wanted);
        }
        suspend::place(cluster, &Started { at_minimum: false, ..started });
    }))
}

/// Marks the step that ends the object's wait.
pub fn announce(Facts { claim, context, .. }: &Facts, step: Step, main: &Workload) -> Step {
    let queue = main.cluster_queue().unwrap_or_default().to_owned();
    let cluster =
        claim.service.and(claim.subject).map(|cluster| format!(" {cluster}")).unwrap_or_default();
    let message = format!("Started{cluster} on {} from ClusterQueue {queue}", main.total_charge());
    let waited = main.queued_at().map(|since| (queue, context.now.duration_since(since)));
    Step { waited, ..step.with_event(Event::normal(Reason::Started, message)) }
}

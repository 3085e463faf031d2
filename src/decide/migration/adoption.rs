//! Taking over what Kueue's built-in integration began, or a user prebuilt, as it stands.

use crate::decide::event::{Event, Reason};
use crate::decide::step::{Action, Step};
use crate::decide::workloads::add_finalizer;
use crate::model::api::{Kind, Placement, StartRecord, Template, Workload, keys};
use crate::model::claim::{Facts, desired_workload, suspend};

/// Puts our label and finalizer on a Workload that somebody else made for the claim.
pub fn adopt_workload(Facts { claim, context, .. }: &Facts) -> Option<Step> {
    let workload = claim.workloads.iter().find(|workload| {
        let is_settled =
            workload.is_finished() && !workload.meta.has_finalizer(keys::IN_USE_FINALIZER);
        workload.meta.label(keys::CLAIM).is_none() && !is_settled
    })?;
    let subject = claim.subject_target()?;
    let step = Step::edit_workload(Action::Adopt, workload, |Workload { meta, .. }| {
        desired_workload::mark_as_ours(meta, &claim.id.uid);
        meta.annotate(keys::SUBJECT, subject.to_string());
        // A terminating object takes no new finalizer, so there Kueue's has to serve as ours.
        if meta.is_terminating() {
            meta.set_finalizer(keys::PODS_FINALIZER, false);
        } else {
            meta.set_finalizer(keys::IN_USE_FINALIZER, false);
        }
        if let Some(owner) = claim.owner() {
            desired_workload::tie_to_owner(meta, owner, context.catalog);
        }
        for owner in &mut meta.owner_references {
            owner.block_owner_deletion = Some(false);
        }
        desired_workload::identify(meta, context.catalog);
    });
    Some(step.with_event(Event::normal(
        Reason::Adopted,
        format!("Took over Workload {}", workload.meta.name),
    )))
}

/// A Workload can be admitted just as we withdraw it, when its finalizer is already off.
pub fn guard_reservation(Facts { reservation, .. }: &Facts) -> Option<Step> {
    let unguarded = reservation.all().find(|workload| !workload.is_guarded())?;
    Some(add_finalizer(unguarded))
}

/// Notes on a running object what was added to its templates, and leaves them as they are:
/// any change there could restart it.
pub fn record_start(Facts { claim, subject, reservation, .. }: &Facts) -> Option<Step> {
    let core = reservation.core?;
    let ray = subject
        .parent
        .into_iter()
        .chain(claim.running_clusters())
        .find(|ray| !ray.is_recorded())?;
    // A service outlives the claims of its clusters.
    let uid = if ray.kind() == Kind::RayService { &ray.meta.uid } else { &claim.id.uid };
    let added = ray.started().map(|started| started.added).unwrap_or_default();
    let mut started = StartRecord { claim: uid.clone(), added, ..StartRecord::default() };
    Some(Step::edit_ray(Action::RecordStart, ray, |ray| {
        ray.edit_templates(|name, template| {
            if core.is_adopted()
                && let Some(set) = core.pod_set(name)
            {
                started.added.insert(
                    name.to_owned(),
                    added_by_kueue(core, template).missing_from(&set.template),
                );
            }
        });
        suspend::place(ray, &started);
    }))
}

/// Everything in a template that Kueue may have put there, and our gate in the place of its own.
fn added_by_kueue(workload: &Workload, template: &Template) -> Placement {
    let updates =
        || workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
    let is_added = |key: &str| {
        let sets_it = |update: &Placement| {
            update.labels.contains_key(key) || update.annotations.contains_key(key)
        };
        key.starts_with(keys::KUEUE_PREFIX)
            || key == keys::QUOTA_GATE
            || updates().any(|update| sets_it(&update.placement))
    };
    let meta = template.meta();
    let spec = &template.spec;
    let gates = spec.scheduling_gates.iter().map(|gate| gate.name.clone());
    Placement {
        labels: meta.labels.only(is_added),
        annotations: meta.annotations.only(is_added),
        node_selector: spec.node_selector.clone(),
        tolerations: spec.tolerations.clone(),
        gates: gates.filter(|name| is_added(name)).collect(),
        drain_timeout: None,
    }
}

/// Replaces the scheduling gate of the built-in integration with ours, on a running cluster.
pub fn translate_gates(Facts { claim, .. }: &Facts) -> Option<Step> {
    let cluster = claim.running_clusters().find(|cluster| suspend::has_kueues_gates(cluster))?;
    Some(Step::edit_ray(Action::TranslateGates, cluster, suspend::translate_gates))
}

//! Edits to an object that is running.

use super::Refusal;
use super::review::{Review, Transition};
use crate::decide::notice;
use crate::model::api::{JobState, Kind, Ray, Role, StartRecord, keys};
use crate::model::claim::placement::beyond_reservation;
use crate::model::claim::{Context, Notice, suspend};
use crate::model::podsets::{Growth, growth, pod_sets, submitter_set};

fn growth_of_spec(old: &Ray, new: &Ray, context: &Context) -> Vec<Growth> {
    let rules = context.pod_set_rules(old);
    growth(&pod_sets(&suspend::unplaced(old), &rules), &pod_sets(new, &rules))
}

pub(super) fn changes_pods(old: &Ray, new: &Ray, context: &Context) -> bool {
    growth_of_spec(old, new, context).iter().any(|growth| matches!(growth, Growth::Pod { .. }))
}

impl Review<'_> {
    /// Whether pods that are larger than before still fit what was reserved for them.
    fn is_reserved(&self, old: &Ray, growth: &Growth) -> bool {
        let Growth::Pod { set, .. } = growth else { return false };
        let mut reserved = self.request.workloads.clone();
        reserved.retain(|workload| {
            workload.has_reservation() && !workload.is_burst() && workload.pod_set(set).is_some()
        });
        let mut wanted = pod_sets(&self.object, &self.context.pod_set_rules(old));
        wanted.retain(|wanted| wanted.name == *set);
        // The number of workers is judged apart from their size.
        let counts_matter = Role::named(set).is_some();
        for workload in &reserved {
            for short in beyond_reservation(&[workload], &wanted, self.context.catalog) {
                if counts_matter || !matches!(short, Growth::Count { .. }) {
                    return false;
                }
            }
        }
        !reserved.is_empty()
    }

    /// Keeps the object running if its quota allows, gates new workers, and requeues it for larger pods.
    pub(super) fn keep_running(&mut self, old: &Ray) -> Result<Transition, Refusal> {
        if old.kind() == Kind::RayJob {
            // A job's cluster is reviewed by itself, but the submitter may be yet to come.
            let is_submitted = old.status.job_deployment_status == JobState::Running;
            if !is_submitted
                && let Some(growth) = self.submitter_growth(old)
                && !self.is_reserved(old, &growth)
            {
                return Ok(self.requeue(&growth));
            }
            return Ok(self.keep_as_it_is(old));
        }
        let mut grown = growth_of_spec(old, &self.object, self.context);
        grown.retain(|growth| !self.is_reserved(old, growth));
        if grown.is_empty() {
            return Ok(self.keep_as_it_is(old));
        }
        if let Some(larger) = grown.iter().find(|growth| matches!(growth, Growth::Pod { .. })) {
            // Suspending a child would fail its job or take its service down.
            if let Some(parent) = self.request.parent {
                return Err(Refusal::LargerChild {
                    cluster: old.target(),
                    parent: parent.target(),
                    growth: Box::new(larger.clone()),
                });
            }
            return Ok(self.requeue(larger));
        }
        // An autoscaler cannot be told of a refusal, so its pods wait at their gate with the reason.
        if !old.autoscales() {
            for growth in &grown {
                let has_workers = matches!(growth, Growth::Count { from: 1.., .. });
                if has_workers && self.is_confined(&self.object, growth.set()) {
                    return Err(Refusal::GrowsInOneDomain(growth.set().to_owned()));
                }
            }
        }
        self.gate(old, &grown);
        Ok(Transition::Kept)
    }

    pub(super) fn submitter_growth(&self, old: &Ray) -> Option<Growth> {
        let rules = self.context.pod_set_rules(old);
        let [before, after] =
            [&suspend::unplaced(old), &self.object].map(|job| submitter_set(job, &rules));
        growth(before.as_slice(), after.as_slice()).pop()
    }

    fn requeue(&mut self, growth: &Growth) -> Transition {
        self.warnings.push(format!(
            "this needs more quota ({growth}), so {} is stopped and queued again",
            self.object
        ));
        suspend::turn_off(&mut self.object);
        Transition::Stopped
    }

    fn gate(&mut self, old: &Ray, grown: &[Growth]) {
        let mut started = suspend::record_for_gates(old);
        for growth in grown {
            // Nothing but the gate: under `upgradeStrategy: Recreate`, a label would restart all pods.
            started.gate(growth.set());
            // An autoscaler grows all day, and needs no telling.
            if !self.object.is_elastic() {
                self.warnings.push(format!(
                    "this needs more quota ({growth}); the new pods wait until it is reserved"
                ));
            }
        }
        self.restore(old, Some(started));
    }

    /// Puts back the placement that the write may have dropped, and warns of edits that do nothing yet.
    pub(super) fn keep_as_it_is(&mut self, old: &Ray) -> Transition {
        self.warn_of_ignored_replicas(old);
        self.warn_of_late_labels(old);
        self.warnings.extend(notice::edits::late_change(old, &self.object));
        self.restore(old, old.started());
        Transition::Kept
    }

    fn restore(&mut self, old: &Ray, started: Option<StartRecord>) {
        if old.kind() == Kind::RayCluster {
            self.object.suspend_mut().get_or_insert(false);
        }
        let Some(mut started) = started else { return };
        let mut sets = Vec::new();
        self.object.edit_templates(|name, template| {
            sets.push(name.to_owned());
            let Some(added) = started.added.get_mut(name) else { return };
            // A selector that the user drops was part of the reservation, so it becomes ours.
            if old.kind() == Kind::RayCluster
                && !added.labels.is_empty()
                && let Some(placed) = old.template(name)
            {
                added.node_selector.extend(&placed.spec.node_selector);
            }
            // What the user writes is theirs, even if an adopted object had another value.
            added.node_selector.retain(|key, _| !template.spec.node_selector.contains_key(key));
            added.tolerations.retain(|toleration| !template.spec.tolerations.contains(toleration));
            if template.spec.has_drain_timeout() {
                added.drain_timeout = None;
            }
        });
        self.tell_new_groups_of_notice(old, &mut started);
        started.added.retain(|name, _| sets.contains(name) || self.object.fault.is_some());
        suspend::place(&mut self.object, &started);
    }

    /// The other groups were told as the cluster started.
    fn tell_new_groups_of_notice(&self, old: &Ray, started: &mut StartRecord) {
        let owner = self.request.parent.unwrap_or(&self.object);
        if old.kind() == Kind::RayCluster
            && let Some(length) = Notice::length(owner, owner.queue(), self.context)
        {
            for group in self.object.worker_groups() {
                if old.template(&group.pod_set()).is_none() {
                    notice::telling_ray::set_drain_timeout_of_new(started, group, length);
                }
            }
        }
    }

    fn warn_of_ignored_replicas(&mut self, old: &Ray) {
        let mut groups = old.worker_groups().iter().zip(self.object.worker_groups());
        let is_resized = groups.any(|(before, after)| before.pod_count() != after.pod_count());
        let status = &old.status;
        let children = [
            &status.ray_cluster_name,
            &status.active_service_status.ray_cluster_name,
            &status.pending_service_status.ray_cluster_name,
        ];
        if is_resized && let Some(child) = children.into_iter().find(|name| !name.is_empty()) {
            self.warnings.push(format!("KubeRay does not apply replicas to a cluster that exists; to resize it, edit RayCluster/{child}"));
        }
    }

    /// Warns of changed labels that a Workload cannot follow while it has quota.
    fn warn_of_late_labels(&mut self, old: &Ray) {
        if old.is_suspended() {
            return;
        }
        let mut changed = vec![old.queue_label(), keys::TIME_LIMIT];
        changed.retain(|key| old.meta.label(key) != self.object.meta.label(key));
        // Kueue lets one WorkloadPriorityClass take the place of another, but not of none.
        let had_class = old.meta.label(keys::PRIORITY_CLASS).is_some();
        let has_class = self.object.meta.label(keys::PRIORITY_CLASS).is_some();
        let applies_at_once = old.kind() == Kind::RayService && has_class;
        if had_class != has_class && !applies_at_once {
            changed.push(keys::PRIORITY_CLASS);
        }
        for key in changed {
            self.warnings.push(format!("a change of {key} applies from the next admission"));
        }
    }
}

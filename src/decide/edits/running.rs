//! Edits to an object that is running.

use super::{Refusal, Review};
use crate::model::api::{JobState, Kind, Ray, Role, Started, Workload, keys};
use crate::model::claim::placement::beyond_reservation;
use crate::model::claim::{Context, suspend};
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
        let is_short =
            |short: &Growth| !matches!(short, Growth::Count { .. }) || Role::named(set).is_some();
        let covers = |workload: &&Workload| {
            !beyond_reservation(&[workload], &wanted, self.context.catalog).iter().any(is_short)
        };
        !reserved.is_empty() && reserved.iter().all(covers)
    }

    pub(super) fn keep_running(&mut self, old: &Ray) -> Result<(), Refusal> {
        if old.kind() == Kind::RayJob {
            // Its cluster exists apart from it, but the submitter may be yet to come.
            let is_submitted = old.status.job_deployment_status == JobState::Running;
            match self
                .submitter_growth(old)
                .filter(|growth| !is_submitted && !self.is_reserved(old, growth))
            {
                Some(growth) => self.requeue(&growth),
                None => self.keep_as_it_is(old),
            }
            return Ok(());
        }
        let mut grown = growth_of_spec(old, &self.object, self.context);
        grown.retain(|growth| !self.is_reserved(old, growth));
        // An autoscaler cannot be told, so its pods wait at their gate with the reason.
        let spreads = |growth: &&Growth| {
            matches!(growth, Growth::Count { from: 1.., .. })
                && !old.autoscales()
                && self.is_confined(&self.object, growth.set())
        };
        let larger = grown.iter().find(|growth| matches!(growth, Growth::Pod { .. }));
        if let Some(growth) = grown.iter().find(spreads).filter(|_| larger.is_none()) {
            return Err(Refusal::GrowsInOneDomain(growth.set().to_owned()));
        }
        match (larger, self.request.parent) {
            // Suspending a child would fail its job or take its service down.
            (Some(growth), Some(parent)) => {
                return Err(Refusal::LargerChild {
                    cluster: old.target(),
                    parent: parent.target(),
                    growth: Box::new(growth.clone()),
                });
            }
            (Some(growth), None) => self.requeue(growth),
            (None, _) if grown.is_empty() => self.keep_as_it_is(old),
            (None, _) => self.gate(old, &grown),
        }
        Ok(())
    }

    fn submitter_growth(&self, old: &Ray) -> Option<Growth> {
        let rules = self.context.pod_set_rules(old);
        let [before, after] =
            [&suspend::unplaced(old), &self.object].map(|job| submitter_set(job, &rules));
        growth(before.as_slice(), after.as_slice()).pop()
    }

    fn requeue(&mut self, growth: &Growth) {
        self.warnings.push(format!(
            "this needs more quota ({growth}), so {} is stopped and queued again",
            self.object
        ));
        suspend::turn_off(&mut self.object);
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

    /// Manifests for Kueue often say `rayClusterConfig.suspend: true`, and mean "queue me".
    pub(super) fn let_clusters_start(&mut self) {
        if self.context.suspends_its_clusters(&self.object) {
            self.object.resume_cluster_spec();
            self.warnings.push(
                "rayClusterConfig.suspend stays false, since the queue decides when its clusters run; before KubeRay 1.7, stop a service by deactivating its Workload".to_owned(),
            );
        }
    }

    /// Puts back what the write may have dropped, and says what it will not achieve.
    pub(super) fn keep_as_it_is(&mut self, old: &Ray) {
        self.warn_of_idle_edits(old);
        self.restore(old, old.started());
    }

    fn restore(&mut self, old: &Ray, started: Option<Started>) {
        if old.kind() == Kind::RayCluster {
            self.object.suspend_mut().get_or_insert(false);
        }
        if let Some(waiting) = old.meta.annotation(keys::WAITING_WORKERS) {
            self.object.meta.annotate(keys::WAITING_WORKERS, waiting);
        }
        if let Some(mut started) = started {
            let mut sets = Vec::new();
            self.object.edit_templates(|name, template| {
                sets.push(name.to_owned());
                let Some(added) = started.added.get_mut(name) else { return };
                // A selector that the user drops was part of the reservation, so it becomes ours.
                if let Some(placed) = old
                    .template(name)
                    .filter(|_| old.kind() == Kind::RayCluster && !added.labels.is_empty())
                {
                    added.node_selector.extend(&placed.spec.node_selector);
                }
                // What the user writes is theirs, even if an adopted object had another value.
                added.node_selector.retain(|key, _| !template.spec.node_selector.contains_key(key));
                added
                    .tolerations
                    .retain(|toleration| !template.spec.tolerations.contains(toleration));
            });
            started.added.retain(|name, _| sets.contains(name) || self.object.fault.is_some());
            suspend::place(&mut self.object, &started);
        }
    }

    fn warn_of_idle_edits(&mut self, old: &Ray) {
        let counts = |ray: &Ray| -> Vec<u32> {
            ray.worker_groups().iter().map(|group| group.pod_count()).collect()
        };
        let status = &old.status;
        let children = [
            &status.ray_cluster_name,
            &status.active_service_status.ray_cluster_name,
            &status.pending_service_status.ray_cluster_name,
        ];
        let is_resized =
            counts(old).iter().zip(counts(&self.object)).any(|(before, after)| *before != after);
        if let Some(child) =
            children.into_iter().find(|name| !name.is_empty()).filter(|_| is_resized)
        {
            self.warnings.push(format!("KubeRay does not apply replicas to a cluster that exists; to resize it, edit RayCluster/{child}"));
        }
        let changed = [keys::QUEUE, keys::TIME_LIMIT]
            .into_iter()
            .filter(|key| old.meta.label(key) != self.object.meta.label(key));
        // Kueue lets one WorkloadPriorityClass take the place of another, but not of none.
        let has_class = |ray: &Ray| ray.meta.label(keys::PRIORITY_CLASS).is_some();
        let applies_at_once = old.kind() == Kind::RayService && has_class(&self.object);
        let waits = has_class(old) != has_class(&self.object) && !applies_at_once;
        let changed = changed.chain(waits.then_some(keys::PRIORITY_CLASS));
        let notes: Vec<String> = changed
            .map(|key| format!("a change of {key} applies from the next admission"))
            .collect();
        if !old.is_suspended() {
            self.warnings.extend(notes);
        }
    }

    /// A job that stopped borrowing would, when suspended, delete the cluster that it borrowed.
    pub(super) fn refuse_change_of_cluster(&self, old: &Ray) -> Result<(), Refusal> {
        if old.fault.is_some() {
            return Ok(());
        }
        if old.borrows_cluster() != self.object.borrows_cluster() {
            return Err(Refusal::ClusterSelectorChanged(old.target()));
        }
        let rules = self.context.pod_set_rules(old);
        let requests = |job: &Ray| submitter_set(job, &rules).map(|set| set.total());
        if old.borrows_cluster()
            && (requests(old) != requests(&self.object) || self.submitter_growth(old).is_some())
        {
            return Err(Refusal::SubmitterChanged(old.target()));
        }
        Ok(())
    }
}

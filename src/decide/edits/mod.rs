//! What the webhook makes of a write to a Ray object.
//!
//! It never starts anything. It holds new objects, keeps running ones as we placed them, and meets
//! growth in the very write that asks for it, because KubeRay acts before any controller could.

mod change;
mod job;
mod manifest;
mod refusal;
mod running;
mod second_pass;
pub mod slips;
#[cfg(test)]
mod tests;
mod wrapper;

use std::mem::discriminant;

use crate::decide::activity::{drain, idle};
pub use crate::decide::bursts::replicas::needs_pods;
use crate::decide::multikueue::edits::Dispatch;
use crate::model::api::{Kind, Pod, Ray, Role, Started, StringMap, Workload, keys};
use crate::model::claim::suspend::{self, Policy};
use crate::model::claim::{Context, DEFAULT_PRIORITY_CLASS, DEFAULT_QUEUE, initializing_timeout};
use crate::model::podsets::{Fault, admission_gates, faults, pod_sets};
pub use change::Change;
pub use job::{review_job, review_ownerless_job};
use manifest::Manifest;
pub use refusal::Refusal;
pub use wrapper::{Wrapper, asks_for_more};

pub struct Request<'a> {
    /// `None` on creation.
    pub old: Option<&'a Ray>,
    pub new: &'a Ray,
    change: &'a Change,
    /// The RayJob or RayService that owns the object.
    pub parent: Option<&'a Ray>,
    /// The cluster that the write makes a RayJob borrow.
    pub selected: Option<&'a Ray>,
    /// The object's Workloads as they are now, if [`needs_workloads`] says so.
    pub workloads: Vec<&'a Workload>,
    /// The object's pods, if [`needs_pods`] says so.
    pub pods: Vec<&'a Pod>,
    /// Filled in if [`asks_for_more`] says so.
    pub wrapper: Wrapper,
    pub dispatch: Dispatch,
}

impl<'a> Request<'a> {
    pub fn new(change: &'a Change, parent: Option<&'a Ray>) -> Self {
        Self {
            old: change.old.as_ref(),
            new: &change.new,
            change,
            parent,
            selected: None,
            workloads: Vec::new(),
            pods: Vec::new(),
            wrapper: Wrapper::default(),
            dispatch: Dispatch::default(),
        }
    }

    /// Whether the user sets `suspend: false` on purpose, and not by applying the same manifest again.
    fn resumes(&self) -> bool {
        let is_meant = self.change.manifest.as_ref().is_none_or(|manifest| manifest.was_suspended);
        is_meant && self.old.is_some_and(Ray::is_suspended) && !self.new.is_suspended()
    }
}

/// Few writes depend on the Workloads, and those cannot rely on a cache.
pub fn needs_workloads(request: &Request, context: &Context) -> bool {
    if request.old.is_some_and(Ray::is_dispatched) {
        return request.dispatch.changes_spec;
    }
    let Some(old) =
        request.old.filter(|old| context.manages(old) && old.kind() != Kind::RayService)
    else {
        return false;
    };
    (request.resumes() && !context.is_overruled(old))
        || (old.is_on() && running::changes_pods(old, &as_the_user_means_it(request), context))
}

#[derive(Debug)]
pub struct Accepted {
    pub object: Ray,
    pub warnings: Vec<String>,
}

pub fn review(request: &Request, context: &Context) -> Result<Accepted, Refusal> {
    if let Some(cluster) = request.selected.filter(|cluster| cluster.is_draining()) {
        return Err(Refusal::SelectsDraining(cluster.target()));
    }
    let is_managed = |ray: &Ray| {
        !context.is_wrapped(ray, request.parent)
            && (context.manages(ray)
                || request.parent.is_some_and(|parent| {
                    context.manages(parent) || context.is_wrapped(parent, None)
                }))
    };
    let managed_before = request.old.filter(|old| is_managed(old));
    let mut review =
        Review { request, context, object: as_the_user_means_it(request), warnings: Vec::new() };
    review.settle_queue(managed_before)?;
    let is_outside = wrapper::is_outside(request, managed_before.is_some(), context)?;
    review.object.meta.set_flag(keys::OUTSIDE_WRAPPER, is_outside);
    if managed_before.is_none() && !is_managed(&review.object) {
        review.object = request.new.clone();
        review.object.meta.annotations.retain(|key, _| !keys::is_ours(key));
    } else {
        review.settle_managed_by()?;
        review.refuse_new_faults(managed_before)?;
        review.refuse_what_kuberay_rejects(managed_before)?;
        review.refuse_bad_bursts(managed_before)?;
        review.refuse_a_flood_of_pods(managed_before)?;
        review.drop_forged_labels();
        match managed_before {
            None => review.take_in(),
            Some(old) => {
                let mut old = old.clone();
                suspend::translate_gates(&mut old);
                review.update(&old)?;
            }
        }
        if !review.object.is_dispatched() {
            review.keep_timeout_parked();
            review.let_clusters_start();
            review.keep_revision();
        }
    }
    let Review { mut object, mut warnings, .. } = review;
    // KubeRay copies the labels and annotations of a job or a service, whose user has been warned.
    if request.parent.is_none() {
        let mut written = request.new.clone();
        written.meta.labels.clone_from(&object.meta.labels);
        warnings.extend(slips::new_slips(request.old, &written, context));
    }
    warnings.extend(drain::deletion::review_edit(request.old, request.new, &mut object));
    warnings.extend(idle::review_edit(request.old, &mut object, context)?);
    Ok(Accepted { object, warnings })
}

/// The new object without anything of ours, which a copy or an earlier read may carry.
fn as_the_user_means_it(request: &Request) -> Ray {
    let mut ray = request.new.clone();
    for started in [Some(request.new), request.old].into_iter().flatten().filter_map(Ray::started) {
        suspend::remove_placement(&mut ray, &without_the_users_own(started, request));
    }
    if ray.kind() == Kind::RayCluster {
        suspend::remove_kueues_gates(&mut ray);
    }
    if let Some(parked) = request.old.and_then(|old| old.meta.annotation(keys::PARKED_TIMEOUT)) {
        ray.meta.annotate(keys::PARKED_TIMEOUT, parked);
    }
    if ray.kind() == Kind::RayService {
        initializing_timeout::unpark(&mut ray);
    }
    match request.old {
        None => suspend::unpark(&mut ray),
        Some(old) => {
            if let Some(policy) =
                manifest::intended_policy(old, request.new, request.change.manifest.as_ref())
            {
                Policy::set_on(policy, &mut ray);
            }
        }
    }
    ray.meta.annotations.retain(|key, _| !keys::is_ours(key));
    ray.meta.set_flag(keys::AUTOSCALED, request.old.is_some_and(Ray::was_autoscaled));
    ray
}

/// A node selector or toleration that the user writes is theirs from then on, though we had added it.
fn without_the_users_own(mut started: Started, request: &Request) -> Started {
    for (set, added) in &mut started.added {
        let Some(template) = request.new.template(set) else { continue };
        // Only a template that was replaced whole has lost our labels.
        let has_our_label = |key| template.meta().labels.contains_key(key);
        let is_replaced = !added.labels.is_empty() && !added.labels.keys().any(has_our_label);
        let applied = request
            .change
            .manifest
            .as_ref()
            .filter(|_| set == Role::Head.name())
            .map(|manifest| &manifest.head);
        if let Some(written) = is_replaced.then_some(template).or(applied) {
            let rest = added.clone().missing_from(written);
            (added.node_selector, added.tolerations) = (rest.node_selector, rest.tolerations);
        }
    }
    started
}

pub struct Review<'a> {
    pub request: &'a Request<'a>,
    pub context: &'a Context<'a>,
    /// Starts as the user means it, and ends as it is stored.
    pub object: Ray,
    pub warnings: Vec<String>,
}

impl Review<'_> {
    /// Gives a new object the default queue, and lets no managed one leave its queue unseen.
    fn settle_queue(&mut self, managed_before: Option<&Ray>) -> Result<(), Refusal> {
        if self.object.queue().is_some() {
            return Ok(());
        }
        let meta = &mut self.object.meta;
        let takes_default = self.request.old.is_none() && self.request.parent.is_none();
        let default = self.context.default_queue(&meta.namespace).filter(|_| takes_default);
        let kept = managed_before.and_then(Ray::queue);
        if let Some(queue) = kept.filter(|queue| *queue != DEFAULT_QUEUE) {
            self.warnings
                .push(format!("the label {} cannot be removed; it stays {queue:?}", keys::QUEUE));
        }
        if let Some(queue) = kept.or(default) {
            meta.labels.set(keys::QUEUE, queue.to_owned());
        } else if takes_default
            && meta.labels.contains_key(keys::QUEUE)
            && self.context.selects_namespace(&meta.namespace)
        {
            return Err(Refusal::EmptyQueue);
        }
        Ok(())
    }

    fn default_priority_class(&mut self) {
        let (catalog, meta) = (self.context.catalog, &mut self.object.meta);
        let applies = catalog.kueue.defaults_priority_class
            && catalog.priority(Kind::WorkloadPriorityClass, DEFAULT_PRIORITY_CLASS).is_ok();
        if applies && meta.label(keys::PRIORITY_CLASS).is_none_or(str::is_empty) {
            meta.labels.set(keys::PRIORITY_CLASS, DEFAULT_PRIORITY_CLASS);
        }
    }

    /// KubeRay would see the timeout before the controller could take it away again.
    fn keep_timeout_parked(&mut self) {
        let may_wait = |old: &Ray| {
            old.meta.annotation(keys::PARKED_TIMEOUT).is_some() || self.object.is_suspended()
        };
        if self.object.kind() == Kind::RayService && self.request.old.is_none_or(may_wait) {
            initializing_timeout::park(&mut self.object);
        }
    }

    /// A fault that was there already never blocks a write, so the object can still be suspended.
    fn refuse_new_faults(&self, managed_before: Option<&Ray>) -> Result<(), Refusal> {
        // A child's faults are its parent's, and refusing KubeRay would tell nobody.
        if self.request.old.is_none() && self.request.parent.is_some() {
            return Ok(());
        }
        let known =
            managed_before.map(|old| self.faults(&suspend::unplaced(old))).unwrap_or_default();
        let is_new =
            |fault: &Fault| !known.iter().any(|old| discriminant(old) == discriminant(fault));
        let faults: Vec<Fault> = self.faults(&self.object).into_iter().filter(is_new).collect();
        if faults.is_empty() {
            Ok(())
        } else {
            Err(Refusal::Faults { object: self.object.target(), faults })
        }
    }

    /// It would be admitted, and hold quota for pods that KubeRay never makes.
    fn refuse_what_kuberay_rejects(&self, managed_before: Option<&Ray>) -> Result<(), Refusal> {
        let (before, now) = &self.request.change.objections;
        let mut objections = now.clone();
        if managed_before.is_some() {
            objections.retain(|objection| !before.contains(objection));
        }
        if objections.is_empty() || (self.request.old.is_none() && self.request.parent.is_some()) {
            return Ok(());
        }
        Err(Refusal::KubeRayWouldReject { object: self.object.target(), objections })
    }

    /// KubeRay copies it to each cluster that it makes, which so tells whether it is out of date.
    fn keep_revision(&mut self) {
        let Request { old, new, change, parent, .. } = self.request;
        let stored = old.and_then(|old| old.meta.annotation(keys::REVISION));
        let revision = match (old, self.object.kind()) {
            (Some(old), Kind::RayService) if change.edits_cluster => {
                Some(old.meta.generation.saturating_add(1).to_string())
            }
            (_, Kind::RayService) => stored.map(str::to_owned),
            _ if parent.is_some() => {
                new.meta.annotation(keys::REVISION).or(stored).map(str::to_owned)
            }
            _ => None,
        };
        if let Some(revision) = revision {
            self.object.meta.annotate(keys::REVISION, revision);
        }
    }

    fn faults(&self, ray: &Ray) -> Vec<Fault> {
        faults(
            ray,
            &pod_sets(ray, &self.context.pod_set_rules(ray)),
            self.context.catalog.versions.pod_set_limit,
        )
    }

    /// A group's `labels` beat its template's, so they could charge its pods to another claim.
    fn drop_forged_labels(&mut self) {
        let drop = |labels: &mut StringMap| {
            labels.retain(|key, _| ![keys::CLAIM, keys::BURST_UID].contains(&key))
        };
        self.object.edit_templates(|_, template| {
            template.metadata.iter_mut().for_each(|meta| drop(&mut meta.labels))
        });
        if let Some(cluster) = self.object.cluster_mut() {
            drop(&mut cluster.head_group_spec.labels);
            cluster.worker_group_specs.iter_mut().for_each(|group| drop(&mut group.labels));
        }
    }

    /// The object is new, or has just been given a queue.
    fn take_in(&mut self) {
        if self.request.old.is_none() && self.request.parent.is_none() {
            self.default_priority_class();
        }
        let ray = &mut self.object;
        if ray.borrows_cluster() || ray.has_ended() {
            return;
        }
        let is_new = self.request.old.is_none();
        let says_suspend = is_new && ray.is_suspended() && !ray.is_child();
        // It is a copy of a paused object, such as one that is restored from a backup.
        let is_paused = says_suspend && self.request.new.meta.has_flag(keys::PAUSED);
        ray.meta.set_flag(keys::PAUSED, is_paused);
        ray.meta.set_flag(keys::CREATED_SUSPENDED, says_suspend && !is_paused);
        if ray.kind() == Kind::RayService || ray.is_dispatched() {
            // A service's clusters are held one by one; the service itself must run to make them.
            if is_new && ray.is_suspended() && !is_paused {
                *ray.suspend_mut() = Some(false);
            }
            return;
        }
        if self.request.old.is_some_and(Ray::is_on) {
            self.warnings.push("it is stopped until its queue admits it".to_owned());
        }
        suspend::turn_off(ray);
    }

    fn update(&mut self, old: &Ray) -> Result<(), Refusal> {
        self.refuse_change_of_cluster(old)?;
        self.refuse_late_changes(old)?;
        let manifest = self.request.change.manifest.as_ref();
        // `suspend: true` in the manifest that it was created from means "queue me", for good.
        let created_suspended = old.meta.has_flag(keys::CREATED_SUSPENDED);
        let repeats_itself =
            manifest.is_some_and(|manifest| created_suspended || manifest.was_suspended);
        let says_suspend = self.object.is_suspended();
        self.object.meta.set_flag(
            keys::CREATED_SUSPENDED,
            created_suspended && (manifest.is_none() || says_suspend),
        );
        if says_suspend && repeats_itself && !old.is_suspended() {
            *self.object.suspend_mut() = Some(false);
        }

        if old.is_dispatched() {
            self.keep_dispatched(old)?;
        } else if old.kind() == Kind::RayService {
            self.object.meta.set_flag(keys::PAUSED, self.object.is_suspended());
            self.keep_as_it_is(old);
        } else if old.borrows_cluster() {
            self.keep_as_it_is(old);
        } else if old.has_ended() {
            self.keep_ended(old);
        } else if old.is_suspended() {
            if !says_suspend {
                self.warnings.push("it stays suspended until its queue admits it".to_owned());
            }
            self.note_resumption(old);
            self.object.meta.set_flag(keys::PARTLY_GROWN, old.meta.has_flag(keys::PARTLY_GROWN));
            if says_suspend {
                self.keep_paused(old);
            }
            suspend::turn_off(&mut self.object);
        } else if self.object.is_suspended() || self.object.is_idle_suspended() {
            // KubeRay would make the pods again as soon as `idleSuspend` is cleared, so it is suspended too.
            self.object.meta.set_flag(keys::PAUSED, self.object.is_suspended());
            suspend::turn_off(&mut self.object);
        } else {
            self.keep_running(old)?;
            self.delete_waiting_pods_first(old);
        }
        Ok(())
    }

    /// A cluster that KubeRay rejected is queued again by an edit, which may have corrected it.
    fn keep_paused(&mut self, old: &Ray) {
        if let Some(why) = old.meta.annotation(keys::REJECTED) {
            if self.request.change.edits_cluster {
                return;
            }
            self.object.meta.annotate(keys::REJECTED, why);
        }
        self.object.meta.set_flag(keys::PAUSED, old.meta.has_flag(keys::PAUSED));
    }

    /// Kueue takes no new admission gate on a Workload, and a prebuilt one in use cannot be swapped.
    fn refuse_late_changes(&self, old: &Ray) -> Result<(), Refusal> {
        if self.request.parent.is_some() {
            return Ok(());
        }
        let is_new = |gate: &&str| !admission_gates(&old.meta).contains(gate);
        let new_gate = admission_gates(&self.object.meta).into_iter().find(is_new);
        if let Some(gate) = new_gate.filter(|_| old.is_suspended() && !old.is_paused()) {
            return Err(Refusal::LateAdmissionGate { object: old.target(), gate: gate.to_owned() });
        }
        match old
            .prebuilt_workload()
            .filter(|name| old.is_on() && self.object.prebuilt_workload() != Some(name))
        {
            Some(name) => {
                Err(Refusal::PrebuiltInUse { object: old.target(), name: name.to_owned() })
            }
            None => Ok(()),
        }
    }

    /// Its user may not edit Workloads, so this is how they queue it again after its time limit.
    fn note_resumption(&mut self, old: &Ray) {
        let mut workloads = self.request.workloads.iter().filter(|_| self.request.resumes());
        let deactivated = workloads.find(|workload| workload.deactivation_by_kueue().is_some());
        if let Some(uid) = deactivated
            .map(|workload| workload.meta.uid.as_str())
            .or(old.meta.annotation(keys::RESUMED))
        {
            self.object.meta.annotate(keys::RESUMED, uid);
        }
    }

    /// KubeRay fails a finished job that is suspended, and would gain nothing by it.
    fn keep_ended(&mut self, old: &Ray) {
        if self.object.is_suspended() && !old.is_suspended() {
            self.warnings.push("the job has ended, so `suspend` is ignored; delete its RayCluster to free the quota".to_owned());
        }
        if self.object.is_suspended() && (!old.is_suspended() || Policy::parked_on(old).is_some()) {
            *self.object.suspend_mut() = Some(false);
        }
        self.keep_as_it_is(old);
    }
}

//! The webhook's part: our queue label, and refusing an object that Kueue would take too.

use super::probe::Reach;
use crate::decide::edits::{Overlap, Refusal, Request, Review};
use crate::model::api::{Ray, keys};
use crate::model::claim::{Context, DEFAULT_QUEUE};

/// Whether the write makes an object ours by our label, while the built-in integration is on.
pub fn opts_in(request: &Request, context: &Context) -> bool {
    let new = request.new;
    if new.is_child() || !context.catalog.built_in.is_on_for(new.kind()) {
        return false;
    }
    // Kueue queues no wrapper in a namespace that is left to us, so none is taken at its word there.
    if request.old.is_none() && namespace_queue(new, context).is_some() {
        return true;
    }
    let gains_our_label = has_our_label(new) && !request.old.is_some_and(has_our_label);
    gains_our_label && context.wrapper(new).is_none()
}

/// Whether the write is to an object of the built-in integration's, and must pass as it is.
pub fn is_left_to_built_in(request: &Request, context: &Context) -> bool {
    let catalog = context.catalog;
    catalog.leaves_to_built_in(request.new)
        && request.old.is_none_or(|old| catalog.leaves_to_built_in(old))
        && !opts_in(request, context)
}

/// An empty label counts here, so that it is refused rather than ignored.
fn has_our_label(ray: &Ray) -> bool {
    ray.meta.labels.contains_key(keys::OWN_QUEUE)
}

/// MultiKueue's copy of an object stays with the integration that its label names.
fn namespace_queue<'a>(ray: &Ray, context: &Context<'a>) -> Option<&'a str> {
    if ray.is_from_manager() { None } else { context.catalog.namespace_queue(&ray.meta.namespace) }
}

impl Review<'_> {
    /// Settles which of the two queue labels the object has.
    pub fn settle_own_label(&mut self, managed_before: Option<&Ray>) -> Result<(), Refusal> {
        let is_new = self.request.old.is_none();
        let is_beside_built_in = self.context.catalog.built_in.is_on_for(self.object.top_kind());
        let kept = managed_before.and_then(Ray::own_queue);
        if let Some(queue) = namespace_queue(&self.object, self.context)
            && !self.object.is_child()
        {
            if is_new || (is_beside_built_in && kept.is_some()) {
                self.replace_kueues_label();
            }
            if is_new && self.object.queue().is_none() {
                self.object.meta.labels.set(keys::OWN_QUEUE, queue);
            }
            if let Some(kept) = kept
                && self.object.queue().is_none()
            {
                // The user's manifest need not have the label that we added.
                self.object.meta.labels.set(keys::OWN_QUEUE, kept);
            }
        }
        if kept.is_none() && has_our_label(&self.object) && self.object.own_queue().is_none() {
            return Err(Refusal::EmptyQueue(keys::OWN_QUEUE));
        }
        if !is_beside_built_in {
            self.keep_default_queue_off_its_pods();
            return Ok(());
        }
        if kept.is_none() && !opts_in(self.request, self.context) {
            return Ok(());
        }
        match self.overlap(managed_before) {
            Some(overlap) => {
                Err(Refusal::KueueWouldTakeIt { object: self.object.target(), overlap })
            }
            None => Ok(()),
        }
    }

    /// In a namespace that is left to us, a manifest that has Kueue's label goes on working.
    fn replace_kueues_label(&mut self) {
        let Some(queue) = self.object.kueues_queue().map(str::to_owned) else { return };
        let names_its_own = self.request.old.is_none() && self.object.own_queue().is_some();
        let labels = &mut self.object.meta.labels;
        labels.remove(keys::QUEUE);
        if !names_its_own {
            labels.set(keys::OWN_QUEUE, queue);
        }
    }

    /// Kueue's pod integration puts a pod in the `default` LocalQueue, and charges it again, unless the
    /// Ray object above it has Kueue's label.
    fn keep_default_queue_off_its_pods(&mut self) {
        if let Some(queue) = self.object.own_queue().map(str::to_owned)
            && self.object.kueues_queue().is_none()
            && self.context.default_queue(&self.object.meta.namespace).is_some()
        {
            self.object.meta.labels.set(keys::QUEUE, queue);
        }
    }

    /// Why Kueue would act on the object too. What the object had before never blocks a write.
    fn overlap(&self, managed_before: Option<&Ray>) -> Option<Overlap> {
        let object = &self.object;
        let namespace = object.meta.namespace.clone();
        let catalog = self.context.catalog;
        match self.request.kueues_reach {
            Some(Reach::DefaultQueue) => return Some(Overlap::DefaultQueue(namespace)),
            Some(Reach::EveryJob) => return Some(Overlap::EveryJob(namespace)),
            None => {}
        }
        if catalog.built_in_manages(object.top_kind(), &namespace)
            && let Some(queue) = object.kueues_queue()
        {
            return Some(match managed_before {
                Some(_) => Overlap::HandedOver,
                None if queue == DEFAULT_QUEUE && self.has_default_queue() => {
                    Overlap::DefaultQueue(namespace)
                }
                None => Overlap::BothLabels,
            });
        }
        let was = |test: fn(&Ray) -> bool| managed_before.is_some_and(test);
        if is_elastic_job(object) && !was(is_elastic_job) {
            return Some(Overlap::ElasticJob);
        }
        if queues_its_pods(object) && !was(queues_its_pods) {
            return Some(Overlap::LabelledPods);
        }
        None
    }

    fn has_default_queue(&self) -> bool {
        self.context.catalog.local_queue(&self.object.meta.namespace, DEFAULT_QUEUE).is_some()
    }
}

fn is_elastic_job(ray: &Ray) -> bool {
    ray.meta.has_flag(keys::ELASTIC)
}

/// Whether a group or a pod template has Kueue's label, for which Kueue's pod integration takes each pod.
fn queues_its_pods(ray: &Ray) -> bool {
    let head = ray.cluster().map(|cluster| &cluster.head_group_spec.labels);
    let mut of_groups = ray.worker_groups().iter().map(|group| &group.labels).chain(head);
    let mut found = of_groups.any(|labels| labels.contains_key(keys::QUEUE));
    ray.clone().edit_templates(|_, template| {
        found |= template.meta().labels.contains_key(keys::QUEUE);
    });
    found
}

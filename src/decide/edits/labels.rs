//! The labels that the webhook adds, keeps and drops.

use super::{Refusal, Review};
use crate::model::api::{Kind, Ray, StringMap, keys};
use crate::model::claim::{DEFAULT_PRIORITY_CLASS, DEFAULT_QUEUE};

impl Review<'_> {
    /// Gives a new object the default queue, and lets no managed one leave its queue unseen.
    pub(super) fn settle_queue(&mut self, managed_before: Option<&Ray>) -> Result<(), Refusal> {
        if self.object.queue().is_some() {
            return Ok(());
        }
        let meta = &mut self.object.meta;
        if let Some(old) = managed_before
            && let Some(queue) = old.queue()
        {
            let key = old.queue_label();
            if queue != DEFAULT_QUEUE {
                self.warnings
                    .push(format!("the label {key} cannot be removed; it stays {queue:?}"));
            }
            meta.labels.set(key, queue);
            return Ok(());
        }
        if !self.request.creates_top_level_object() {
            return Ok(());
        }
        if let Some(queue) = self.context.default_queue(&meta.namespace) {
            meta.labels.set(keys::QUEUE, queue.to_owned());
        } else if meta.labels.contains_key(keys::QUEUE)
            && self.context.selects_namespace(&meta.namespace)
        {
            return Err(Refusal::EmptyQueue(keys::QUEUE));
        }
        Ok(())
    }

    pub(super) fn default_priority_class(&mut self) {
        let catalog = self.context.catalog;
        let meta = &mut self.object.meta;
        let applies = catalog.kueue.defaults_priority_class
            && catalog.priority(Kind::WorkloadPriorityClass, DEFAULT_PRIORITY_CLASS).is_ok();
        if applies && meta.label(keys::PRIORITY_CLASS).is_none_or(str::is_empty) {
            meta.labels.set(keys::PRIORITY_CLASS, DEFAULT_PRIORITY_CLASS);
        }
    }

    /// A group's `labels` beat its template's, so they could charge its pods to another claim.
    pub(super) fn drop_forged_labels(&mut self) {
        self.object.edit_templates(|_, template| {
            if let Some(meta) = &mut template.metadata {
                drop_payer_labels(&mut meta.labels);
            }
        });
        if let Some(cluster) = self.object.cluster_mut() {
            drop_payer_labels(&mut cluster.head_group_spec.labels);
            for group in &mut cluster.worker_group_specs {
                drop_payer_labels(&mut group.labels);
            }
        }
    }
}

fn drop_payer_labels(labels: &mut StringMap) {
    labels.remove(keys::CLAIM);
    labels.remove(keys::BURST_UID);
}

//! A prebuilt Workload is the user's: we never create or delete it, or change its spec.

use super::queueing::cannot_queue;
use super::{Outcome, Situation, Step};
use crate::api::{Condition, ConditionType, Role, Workload};
use crate::podsets::growth;

impl<'a> Situation<'a> {
    /// The name of the prebuilt Workload, until a slice or a service's upgrade has outgrown it.
    pub(super) fn prebuilt(&self) -> Option<&'a str> {
        let is_spent = match self.claim.workloads.iter().find(|workload| self.is_prebuilt(workload))
        {
            Some(prebuilt) => prebuilt
                .condition(ConditionType::FINISHED)
                .is_some_and(|c| c.reason == Condition::REPLACED),
            None => self.claim.service.is_some_and(|service| {
                !service.status.active_service_status.ray_cluster_name.is_empty()
            }),
        };
        self.claim.prebuilt_workload().filter(|_| !is_spent)
    }

    pub(super) fn is_prebuilt(&self, workload: &Workload) -> bool {
        self.claim.prebuilt_workload() == Some(&workload.meta.name)
    }

    /// Kueue admits a slice first, and may fail to finish the Workload that it replaces.
    pub(super) fn finish_replaced(&self, prebuilt: &Workload) -> Step {
        self.set_condition("finish", prebuilt, Condition::replaced())
    }

    pub(super) fn queue_prebuilt(&self, name: &str) -> Outcome {
        let prebuilt = self.claim.workloads.iter().find(|workload| self.is_prebuilt(workload));
        if let Some(step) = self.withdraw_all_but(prebuilt.copied()) {
            return Ok(Some(step));
        }
        let missing = || {
            cannot_queue(format!(
                "the prebuilt Workload {name:?} does not exist, or has another owner"
            ))
        };
        let prebuilt = prebuilt.ok_or_else(missing)?;
        if let Some(finished) = prebuilt.condition(ConditionType::FINISHED).filter(|c| c.is_true())
        {
            return Err(cannot_queue(format!(
                "the prebuilt Workload {name:?} is finished: {}",
                finished.message
            )));
        }
        Ok(self.finish_if_out_of_sync(prebuilt).or_else(|| self.make_admissible(prebuilt)))
    }

    pub(super) fn finish_if_out_of_sync(&self, prebuilt: &Workload) -> Option<Step> {
        let mut wanted = self.wanted_sets();
        wanted.retain(|set| set.role() != Role::RedisCleanup);
        let shortfall = growth(&prebuilt.held_sets(), &wanted).into_iter().next()?;
        let message = format!("It does not cover the Ray object: {shortfall}");
        Some(self.set_condition(
            "finish",
            prebuilt,
            Condition::new(ConditionType::FINISHED, true, "OutOfSync", message),
        ))
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};

    use crate::api::{Kind, Object, keys};
    use crate::config::Config;
    use crate::lifecycle::{Context, Step, decide};
    use crate::support::shapes::*;
    use crate::support::stand_in::{merged, name};
    use crate::world::{Catalog, ClaimId, World};

    fn pending(name: &str) -> Value {
        let set = |name| json!({"name": name, "count": 1, "template": template("1")});
        let sets = [set("head"), set("workers")];
        kueue("Workload", name, json!({"queueName": "queue", "podSets": sets}))
    }

    fn reserved(name: &str) -> Value {
        let holds = |kind| json!({"type": kind, "status": "True"});
        let ours = json!({
            "metadata": {"labels": {keys::CLAIM: "x"}, "finalizers": [keys::PODS_FINALIZER]},
            "status": {"conditions": [holds("QuotaReserved"), holds("Admitted")]},
        });
        merged(&pending(name), &ours)
    }

    /// The next step for a running cluster that names the Workload "prebuilt".
    fn next_step(workloads: [Value; 2]) -> Option<Step> {
        let cluster = labelled(keys::PREBUILT, "prebuilt", ray("RayCluster", plain()));
        let cluster = annotated(keys::STARTED, r#"{"claim": "x"}"#, cluster);
        let mut world = World::default();
        let workloads = workloads.map(|workload| (Kind::Workload, workload));
        for (kind, object) in workloads.into_iter().chain([(Kind::RayCluster, cluster)]) {
            let meta = json!({"namespace": "ns", "uid": name(&object), "resourceVersion": "1"});
            let stored = merged(&object, &json!({"metadata": meta})).to_string();
            world.apply(Object::decode(kind, &stored).unwrap(), Timestamp::MIN);
        }
        let (config, catalog) = (Config::default(), Catalog::default());
        let context = Context { config: &config, catalog: &catalog, now: Timestamp::UNIX_EPOCH };
        decide(&world.claim(&ClaimId::new("ns", "x")), &context).step
    }

    #[test]
    fn one_that_a_slice_has_just_replaced_is_finished_and_kept() {
        let slice = annotated(keys::SLICE_REPLACES, "ns/prebuilt", reserved("slice"));
        let write = &next_step([reserved("prebuilt"), slice]).unwrap().writes[0];
        assert_eq!(write.target.name, "prebuilt");
        assert!(write.body.to_string().contains("WorkloadSliceReplaced"), "{write:?}");
    }

    #[test]
    fn one_that_is_named_during_a_run_is_left_alone() {
        let step = next_step([reserved("ours"), pending("prebuilt")]);
        assert!(step.is_none(), "{step:?}");
    }
}

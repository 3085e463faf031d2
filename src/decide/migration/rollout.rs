//! During an upgrade, this webhook serves while version 0.1.0 still holds the Lease.
//!
//! That version knows only Kueue's gate, and stops a cluster that grows behind any other. So a
//! cluster gets that gate until one of our leaders has seen it, which then translates the gate.

use crate::model::api::{Ray, Workload, keys};
use crate::model::claim::suspend;

/// Whether the write would give a worker group our gate for the first time.
pub fn gains_our_gate(old: &Ray, new: &Ray) -> bool {
    new.worker_groups().iter().any(|group| {
        group.template.spec.has_gate(keys::QUOTA_GATE)
            && !has_gate(old, &group.pod_set(), keys::QUOTA_GATE)
    })
}

/// Version 0.1.0 leaves the `job-uid` label off its Workloads, and each later leader adds the label.
pub fn awaits_new_leader(workloads: &[&Workload]) -> bool {
    !workloads.is_empty()
        && workloads.iter().all(|workload| {
            workload.meta.label(keys::JOB_UID).is_none() && workload.meta.any_controller().is_some()
        })
}

/// Puts Kueue's gate in the place of those that the write would add.
pub fn gate_as_released(old: &Ray, new: &mut Ray) {
    let Some(mut started) = new.started() else { return };
    suspend::remove_placement(new, &started);
    for (set, added) in &mut started.added {
        let is_gated = added.gates.iter().any(|gate| gate == keys::QUOTA_GATE);
        if is_gated && !has_gate(old, set, keys::QUOTA_GATE) {
            added.gates.retain(|gate| has_gate(old, set, gate));
            added.gates.push(keys::ELASTIC.to_owned());
        }
    }
    suspend::place(new, &started);
}

fn has_gate(ray: &Ray, pod_set: &str, gate: &str) -> bool {
    ray.template(pod_set).is_some_and(|template| template.spec.has_gate(gate))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use support::shapes::*;
    use support::stand_in::merged;

    use super::*;
    use crate::decide::edits::Change;
    use crate::decide::edits::{Request, review};
    use crate::model::api::Kind;
    use crate::model::api::decode;
    use crate::model::catalog::Catalog;
    use crate::model::claim::Context;
    use crate::model::config::Config;
    use crate::model::podsets::tests::decoded;

    fn running(replicas: u32, gates: &[&str]) -> Ray {
        let named: Value = gates.iter().map(|name| json!({"name": name})).collect();
        let gated = json!({"template": {"spec": {"schedulingGates": named}}});
        let groups = [merged(&group("workers", replicas), &gated)];
        let cluster =
            ray("RayCluster", spec(json!({"suspend": false, "workerGroupSpecs": groups})));
        let record = json!({"claim": "uid", "added": {"workers": {"gates": gates}}});
        decoded(&annotated(keys::STARTED, &record.to_string(), cluster))
    }

    fn reviewed(old: &Ray, new: &Ray) -> Ray {
        let (config, catalog) = (Config::default(), Catalog::default());
        let context = Context { config: &config, catalog: &catalog, now: jiff::Timestamp::MIN };
        let (old, new) = (json!(old).to_string(), json!(new).to_string());
        let change = Change::read(Kind::RayCluster, Some(&old), &new, "").unwrap();
        review(&Request::new(&change, None), &context).unwrap().object
    }

    #[test]
    fn the_released_leader_gets_the_gates_that_its_own_webhook_would_give() {
        let (kueues, topology) = (keys::ELASTIC, keys::TOPOLOGY_GATE);
        for (before, replicas, after) in [
            (&[][..], 2, &[kueues][..]),
            (&[topology], 2, &[topology, kueues]),
            (&[kueues], 2, &[kueues]),
            (&[kueues], 1, &[kueues]),
        ] {
            let old = running(1, before);
            let mut new = reviewed(&old, &running(replicas, before));
            assert!(gains_our_gate(&old, &new));
            gate_as_released(&old, &mut new);
            let wanted = running(replicas, after);
            assert_eq!(new.template("workers"), wanted.template("workers"));
            assert_eq!(new.started(), wanted.started());
        }
    }

    #[test]
    fn a_group_that_has_our_gate_or_needs_none_is_left_alone() {
        for (gates, replicas) in [(&[keys::QUOTA_GATE, keys::TOPOLOGY_GATE][..], 2), (&[], 1)] {
            let old = running(1, gates);
            assert!(!gains_our_gate(&old, &reviewed(&old, &running(replicas, gates))));
        }
    }

    #[test]
    fn one_labelled_workload_shows_that_a_new_leader_has_been_at_work() {
        let owner = json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "x", "uid": "uid", "controller": true});
        let workload = |metadata: Value| -> Workload {
            let object = merged(&kueue("Workload", "x", json!({})), &json!({"metadata": metadata}));
            decode(&object.to_string()).unwrap()
        };
        let released = workload(json!({"ownerReferences": [owner]}));
        let ours = workload(json!({"ownerReferences": [owner], "labels": {keys::JOB_UID: "uid"}}));
        let orphan = workload(json!({}));
        assert!(awaits_new_leader(&[&released]));
        for workloads in [&[&released, &ours][..], &[&orphan], &[]] {
            assert!(!awaits_new_leader(workloads));
        }
    }
}

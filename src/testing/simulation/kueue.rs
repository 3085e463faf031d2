//! Kueue: the embedded admitter, with the habits of the real one that it lacks.

use serde_json::Value;
use support::stand_in::items;

use super::server::{Actor, Server};
use crate::decide::embedded;
use crate::model::api::{Condition, ConditionType, Kind, Write, keys};

#[derive(Default)]
pub struct Kueue {
    /// Admissions that are decided, and not yet written.
    overdue: Vec<Write>,
}

impl Kueue {
    pub fn admit(&self, server: &mut Server) {
        finish_orphans(server);
        for write in self.decide(server).iter().filter(|write| write.target.kind == Kind::Workload)
        {
            server.write(write, Actor::System);
        }
    }

    /// Kueue writes an admission with no `resourceVersion`, so it can land on a newer spec.
    pub fn admit_late(&mut self, server: &mut Server) {
        let decided = self.decide(server);
        for mut write in std::mem::replace(&mut self.overdue, decided) {
            let key = (write.target.kind, write.target.name.clone());
            let Some((uid, _)) = write.basis.take() else { continue };
            let assigned = items(&write.body["status"]["admission"]["podSetAssignments"]).len();
            let is_still_valid = |workload: &Value| {
                let is_untouched = workload["status"]["conditions"].is_null()
                    && workload["metadata"]["uid"] == uid;
                is_untouched && items(&workload["spec"]["podSets"]).len() == assigned
            };
            if server.objects.get(&key).is_some_and(is_still_valid) {
                server.write(&write, Actor::System);
            }
        }
    }

    fn decide(&self, server: &Server) -> Vec<Write> {
        embedded::round(&server.truth, server.now).writes
    }
}

/// Kueue frees the quota of a Workload that was made for a job and has lost all its owners.
fn finish_orphans(server: &mut Server) {
    let orphans = server.truth.workloads().filter(|workload| {
        let stored = &server.objects[&(Kind::Workload, workload.meta.name.clone())];
        workload.meta.label(keys::JOB_UID).is_some()
            && items(&stored["metadata"]["ownerReferences"]).is_empty()
            && !workload.meta.is_terminating()
            && !workload.is_finished()
    });
    let finish = |orphan| {
        Write::status(orphan, |status| {
            Condition::new(ConditionType::FINISHED, true, "OwnerNotFound", "")
                .set_in(&mut status.conditions, server.now)
        })
    };
    for write in orphans.map(finish).collect::<Vec<_>>() {
        server.write(&write, Actor::System);
    }
}

//! What lets a cleanup pod run uncovered, or rayquota stop something. Each covers one event.

use std::collections::BTreeSet;

use serde_json::Value;
use support::audit::{claim_of, holds_quota, is_cleanup};
use support::stand_in::{has_condition, is_owned_by, is_terminating, label, name};

use super::promises::{has_ended, is_burst, is_on, uid};
use super::server::{Actor, Server};
use crate::model::api::Kind;

#[derive(Default)]
pub struct Excuses {
    /// Clusters that were suspended when they were deleted, by name.
    deleted_idle: BTreeSet<String>,
    /// Clusters that were being deleted while cleanup was not accounted for, by name.
    deleted_unaccounted: BTreeSet<String>,
    /// Clusters whose user replaced their templates after deleting them, which no webhook sees, by name.
    replaced_late: BTreeSet<String>,
    /// Those of them whose cleanup Job was made while the webhook was down.
    unplaced: BTreeSet<String>,
    /// Claims whose present run may be stopped. The cause may pass while the write is on its way.
    revoked: BTreeSet<String>,
    /// Workloads that rayquota deleted itself, which is no reason to stop anything, by UID.
    discarded: BTreeSet<String>,
}

impl Excuses {
    /// After every write.
    pub fn observe(&mut self, server: &Server, old: Option<&Value>, new: &Value, actor: Actor) {
        let is_just_deleted = is_terminating(new) && !old.is_some_and(is_terminating);
        let (claim, cluster) = (claim_of(new), label(new, "ray.io/cluster"));
        if new["kind"] == "RayCluster" && actor == Actor::User && old.is_some_and(is_terminating) {
            self.replaced_late.insert(name(new).to_owned());
        }
        let is_unseen_job = new["kind"] == "Job" && old.is_none() && !server.is_webhook_up;
        if is_unseen_job && self.replaced_late.contains(cluster) {
            self.unplaced.insert(cluster.to_owned());
        }
        if new["kind"] == "Workload" {
            if is_just_deleted && actor == Actor::Rayquota {
                self.discarded.insert(uid(new).to_owned());
            }
            if self.is_revoked(new) {
                self.revoked.insert(claim.to_owned());
            }
        } else if new["kind"] == "RayCluster" || new["kind"] == "RayJob" {
            let is_suspended = new["spec"]["suspend"] == true;
            if new["kind"] == "RayCluster" && is_just_deleted {
                self.deleted_idle.extend(is_suspended.then(|| name(new).to_owned()));
                self.observe_gate(server);
            }
            // Its cluster has yet to follow it, even if that is orphaned.
            if new["kind"] == "RayJob" && is_suspended && is_terminating(new) {
                self.revoked.insert(claim.to_owned());
            }
            if old.is_some_and(|old| !is_on(old)) && is_on(new) {
                let mut workloads = server.all(Kind::Workload).filter(|w| claim_of(w) == claim);
                if !workloads.any(|workload| self.is_revoked(workload)) {
                    self.revoked.remove(claim);
                }
            }
        }
    }

    /// After a change of the configuration, too.
    pub fn observe_gate(&mut self, server: &Server) {
        if !server.config.accounts_for_cleanup() {
            let leaving = server.all(Kind::RayCluster).filter(|cluster| is_terminating(cluster));
            self.deleted_unaccounted.extend(leaving.map(|cluster| name(cluster).to_owned()));
        }
    }

    fn is_revoked(&self, workload: &Value) -> bool {
        let was_taken = is_terminating(workload) && !self.discarded.contains(uid(workload));
        !is_burst(workload)
            && holds_quota(workload)
            && (has_condition(workload, "Evicted") || was_taken)
    }

    pub fn was_deleted_idle(&self, cluster: &str) -> bool {
        self.deleted_idle.contains(cluster)
    }

    pub fn may_run_uncovered(&self, pod: &Value) -> bool {
        let cluster = label(pod, "ray.io/cluster");
        is_cleanup(pod)
            && (self.was_deleted_idle(cluster)
                || self.deleted_unaccounted.contains(cluster)
                || self.unplaced.contains(cluster))
    }

    fn has_lost_its_burst(&self, server: &Server, pod: &Value) -> bool {
        let id = label(pod, "rayquota.dev/burst-uid");
        let is_sound = |burst: &Value| {
            let was_taken = is_terminating(burst) && !self.discarded.contains(uid(burst));
            uid(burst) == id && !has_condition(burst, "Evicted") && !was_taken
        };
        !id.is_empty() && !server.all(Kind::Workload).any(is_sound)
    }

    /// Never for a restart or a changed setting: only for eviction, or for what a user did.
    pub fn may_stop(&self, server: &Server, stopped: &Value) -> bool {
        if stopped["kind"] == "Job" {
            return server.owner_of(stopped).is_none_or(has_ended);
        }
        let claim = claim_of(stopped);
        let is_due = |job: &Value| {
            if stopped["kind"] == "RayJob" {
                !server.all(Kind::RayCluster).any(|child| is_owned_by(child, job) && is_on(child))
            } else {
                !is_on(job)
            }
        };
        self.revoked.contains(claim)
            || self.has_lost_its_burst(server, stopped)
            || server.all(Kind::RayJob).any(|job| uid(job) == claim && is_due(job))
    }
}

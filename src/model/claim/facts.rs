//! A claim at one moment, read once for all the rules.

use super::{Account, Cause, Claim, Context, Demand, Notice, Phase, Pods, Reservation, Subject};
use crate::model::api::{ClusterQueueSpec, Ray, Workload};

pub struct Facts<'a> {
    pub claim: &'a Claim<'a>,
    pub context: &'a Context<'a>,
    pub subject: Subject<'a>,
    pub reservation: Reservation<'a>,
    pub pods: Pods<'a>,
    pub demand: Demand<'a>,
    /// The notice that its pods get if they are evicted.
    pub notice: Option<Notice>,
    /// Why the claim's pods must stop, if they must.
    pub cause: Option<Cause<'a>>,
    pub phase: Phase,
}

impl<'a> Facts<'a> {
    pub fn read(claim: &'a Claim<'a>, context: &'a Context<'a>) -> Self {
        let subject = Subject::read(claim, context);
        let reservation = Reservation::read(claim);
        let pods = Pods::read(claim, &subject, context);
        let notice = Notice::read(claim, &subject, &reservation, context);
        let cause = Cause::find(claim, &subject, &reservation, notice, context);
        let is_stopping = cause.is_some();
        let account = Account::read(claim, &reservation, context);
        let demand =
            Demand::new(account, claim, &subject, &reservation, &pods, is_stopping, context);
        let phase = Phase::read(claim, &subject, &reservation, &pods, is_stopping, context);
        Self { claim, context, subject, reservation, pods, demand, notice, cause, phase }
    }

    /// The spec of the ClusterQueue in which the core has its quota.
    pub fn cluster_queue(&self) -> Option<&'a ClusterQueueSpec> {
        self.context.catalog.cluster_queue_spec(self.reservation.core?.cluster_queue()?)
    }

    /// Whether the Workload's empty places are kept for new pods, and not given back.
    ///
    /// Kueue cannot replace a failed node, or assign a delayed topology, in a Workload that has
    /// reclaimable pods. It then stops counting that Workload, and overbooks the queue.
    pub fn keeps_places_of(&self, workload: &Workload) -> bool {
        self.phase == Phase::Running
            && self.subject.wants_to_run
            && workload.is_topology_aware()
            && !workload.is_revoked()
    }

    /// Whether the cluster was already running when rayquota began to manage it. Such a cluster is
    /// left running, so that widening rayquota's scope restarts nothing.
    pub fn predates_us(&self) -> bool {
        let claim = self.claim;
        !claim.subject.iter().chain(&claim.clusters).any(|ray| ray.is_recorded())
            && !claim.subject.is_some_and(Ray::is_suspended)
            && claim.running_cluster().is_some()
            && !self.pods.present.is_empty()
    }
}

//! The controller's loop, with its I/O replaced by turns. All that it knows dies with it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use jiff::Timestamp;

use super::server::{Actor, Server};
use crate::decide::lifecycle::{
    Backoff, Freshness, decide, decide_from_cache, decide_from_summary, decide_on_fresh_view,
    next_reconcile,
};
use crate::decide::step::{Action, Step};
use crate::model::api::{Kind, Reply, Write};
use crate::model::cache::{Cache, Expectations, Summary};
use crate::model::claim::usage::holdings;
use crate::model::claim::{Claim, ClaimId, Context};

/// How many decisions have been taken on a summary that left bursts out.
pub static SUMMARIZED: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Controller {
    pub cache: Cache,
    /// How much of each kind's log the watches have delivered.
    delivered: BTreeMap<Kind, usize>,
    due: BTreeSet<ClaimId>,
    timers: BTreeMap<ClaimId, Timestamp>,
    expectations: BTreeMap<ClaimId, Expectations>,
    backoffs: BTreeMap<ClaimId, Backoff>,
    summaries: BTreeMap<ClaimId, Summary>,
    /// Decided on, and not yet at the API server.
    in_flight: Vec<(ClaimId, Action, Write)>,
}

impl Controller {
    pub fn start(server: &mut Server) -> Self {
        server.is_webhook_up = true;
        let mut controller = Self::default();
        controller.cache.catalog = server.truth.catalog.clone();
        for object in server.truth.objects() {
            controller.due.extend(controller.cache.apply(object.clone(), server.now));
        }
        controller.delivered = server.log.iter().map(|(kind, log)| (*kind, log.len())).collect();
        controller
    }

    /// Another replica takes the Lease. Its cache lags as far as this one's does.
    pub fn hand_over(&mut self) {
        self.due = self.cache.claims();
        self.expectations =
            self.due.iter().map(|id| (id.clone(), Expectations::inherited())).collect();
        self.timers.clear();
        self.backoffs.clear();
        self.summaries.clear();
        self.in_flight.clear();
    }

    /// Each watch delivers all that it has, or with `random` any part of it.
    pub fn receive(&mut self, server: &Server, mut random: Option<&mut Rng>) {
        for (kind, log) in &server.log {
            let from = self.delivered.entry(*kind).or_default();
            let to = random.as_mut().map_or(log.len(), |random| {
                [*from, random.usize(*from..=log.len()), log.len()][random.usize(0..3)]
            });
            for (object, is_gone) in &log[std::mem::replace(from, to)..to] {
                self.due.extend(if *is_gone {
                    self.cache.remove(object)
                } else {
                    self.cache.apply(object.clone(), server.now)
                });
            }
        }
    }

    pub fn has_work(&self, now: Timestamp) -> bool {
        !self.due.is_empty()
            || !self.in_flight.is_empty()
            || self.next_wake().is_some_and(|time| time <= now)
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.timers.values().min().copied()
    }

    /// Sends one write, and looks at each claim that is due. With `random`, writes can fail.
    pub fn work(&mut self, server: &mut Server, random: Option<&mut Rng>) {
        if !server.is_webhook_up {
            return;
        }
        if !self.in_flight.is_empty() {
            let (id, action, write) = self.in_flight.remove(0);
            let reply = match random.map(|random| random.u32(0..12)) {
                Some(0) => Reply::Unknown("never arrived".to_owned()),
                Some(1) => Reply::Unknown(format!(
                    "lost the reply {:?}",
                    server.write(&write, Actor::Rayquota)
                )),
                _ => server.write(&write, Actor::Rayquota),
            };
            if matches!(reply, Reply::Unknown(_) | Reply::Refused(_)) {
                self.due.insert(id.clone());
            }
            self.backoffs.entry(id.clone()).or_default().wrote(action, &write, &reply, server.now);
            self.expectations.entry(id).or_default().wrote(&write, &reply, &self.cache, server.now);
        }
        self.due
            .extend(self.timers.extract_if(.., |_, time| *time <= server.now).map(|(id, _)| id));
        let is_free = |id: &ClaimId| self.in_flight.iter().all(|(busy, ..)| busy != id);
        for id in self.due.extract_if(.., is_free).collect::<Vec<_>>() {
            self.reconcile(server, id);
        }
    }

    fn reconcile(&mut self, server: &mut Server, id: ClaimId) {
        let context =
            Context { config: &server.config, catalog: &self.cache.catalog, now: server.now };
        let expectations = self.expectations.entry(id.clone()).or_default();
        let backoff = self.backoffs.entry(id.clone()).or_default();
        let claim = self.summaries.entry(id.clone()).or_default().claim(&self.cache, &id);
        if !claim.left_out.is_empty() {
            assert_same_as_whole(&self.cache, &claim, &context);
        }
        let decision = match decide_from_cache(&self.cache, &claim, expectations, backoff, &context)
        {
            Freshness::Wait => None,
            Freshness::Decided(decision) => Some(decision),
            Freshness::NeedsFreshView => {
                let reads = expectations.reads(&self.cache.claim(&id));
                let answers = reads.iter().flat_map(|read| server.read(read)).collect();
                let fresh = expectations.refresh(&self.cache, &id, answers, server.now);
                Some(decide_on_fresh_view(&fresh, &id, expectations, backoff, &context))
            }
        };
        if let Some(decision) = &decision {
            let announced = decision.steps.iter().filter_map(|step| step.event.as_ref());
            for event in announced.chain(&decision.standing) {
                (<&str>::from(event.reason), &event.message).hash(&mut server.history);
            }
        }
        let (next_reconcile, step) = match decision {
            Some(decision) => (
                next_reconcile(&decision, expectations, server.now),
                decision.steps.into_iter().next(),
            ),
            None => (Some(server.now + Expectations::PATIENCE), None),
        };
        self.timers.remove(&id);
        self.timers.extend(next_reconcile.map(|time| (id.clone(), time)));
        if let Some(Step { action, writes, .. }) = step {
            self.in_flight.extend(writes.into_iter().map(|write| (id.clone(), action, write)));
        }
    }
}

/// Leaving bursts out must change neither the decision nor what the meter counts.
fn assert_same_as_whole(cache: &Cache, summarized: &Claim, context: &Context) {
    SUMMARIZED.fetch_add(1, Ordering::Relaxed);
    let whole = cache.claim(&summarized.id);
    let (found, wanted) =
        (decide_from_summary(cache, summarized, context), decide(&whole, context));
    assert_eq!(format!("{found:?}"), format!("{wanted:?}"));

    let millicores = |claim: &Claim| {
        let (mut reserved, mut used) = (0.0, 0.0);
        for holding in holdings(claim, context) {
            for amount in holding.amounts().filter(|amount| amount.resource == "cpu") {
                reserved += amount.reserved;
                used += amount.used;
            }
        }
        [reserved, used].map(|cores| (cores * 1000.0).round())
    };
    assert_eq!(millicores(summarized), millicores(&whole));
}

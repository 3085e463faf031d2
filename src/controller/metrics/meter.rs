//! Resource-seconds and evictions, which only the leader counts.
//!
//! Each claim's amounts hold from one reconciliation to the next, and are added up then and on each
//! scrape. So a job that lives between two scrapes is counted, and no counter ever falls.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use prometheus::core::Collector;
use prometheus::{Counter, CounterVec, GaugeVec, IntCounterVec, Registry};
use tokio::time::Instant;

use super::job_totals::JobTotals;
use super::series::{opts, register};
use crate::model::api::{Condition, Workload};
use crate::model::catalog::Catalog;
use crate::model::claim::usage::{Amount, Holding, holdings};
use crate::model::claim::{Claim, ClaimId, Context};

const LABELS: [&str; 5] = ["cluster_queue", "namespace", "flavor", "role", "resource"];
/// How long the series of a deleted namespace stay, for every Prometheus to see where they ended.
const LINGER: Duration = Duration::from_secs(3600);

pub struct Meter {
    reserved: CounterVec,
    used: CounterVec,
    unscheduled: CounterVec,
    evictions: IntCounterVec,
    leader_since: GaugeVec,
    /// When this replica began to lead, or `None` while another leads.
    since: Option<Timestamp>,
    claims: HashMap<ClaimId, MeteredClaim>,
    /// The namespaces that have series, each with the last time that it was known to exist.
    namespaces: HashMap<String, Instant>,
}

struct MeteredClaim {
    counted_until: Instant,
    /// What each second adds to which series.
    rates: Box<[(Counter, f64)]>,
    /// The UIDs of its Workloads whose present eviction has been counted.
    evicted: Box<[String]>,
    job: Option<Box<JobTotals>>,
}

impl MeteredClaim {
    fn count_until(&mut self, now: Instant) {
        let seconds = now.saturating_duration_since(self.counted_until).as_secs_f64();
        self.counted_until = self.counted_until.max(now);
        self.rates.iter().for_each(|(counter, rate)| counter.inc_by(rate.max(0.0) * seconds));
        self.job.iter_mut().for_each(|job| job.add(seconds));
    }
}

impl Meter {
    pub(super) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let seconds = |name, help| register(registry, CounterVec::new(opts(name, help), &LABELS)?);
        let evictions = IntCounterVec::new(
            opts("evictions_total", "Evictions that stop a Ray object, or shrink it"),
            &["cluster_queue", "reason", "effect"],
        )?;
        let leader_since = opts("leader_since_seconds", "When the leader began to count");
        Ok(Self {
            reserved: seconds(
                "resource_reserved_seconds_total",
                "Quota reserved over time, in core-seconds and byte-seconds",
            )?,
            used: seconds(
                "resource_used_seconds_total",
                "What live pods requested over time, in core-seconds and byte-seconds",
            )?,
            unscheduled: seconds(
                "resource_unscheduled_seconds_total",
                "Quota reserved over time for pods that had no node, in core-seconds and byte-seconds",
            )?,
            evictions: register(registry, evictions)?,
            leader_since: register(registry, GaugeVec::new(leader_since, &[])?)?,
            since: None,
            claims: HashMap::new(),
            namespaces: HashMap::new(),
        })
    }

    pub fn start(&mut self, now: Timestamp) {
        self.since = Some(now);
        // `usage` tells terms apart by this value, even those of several installations.
        self.leader_since.with_label_values::<&str>(&[]).set(now.as_duration().as_secs_f64());
    }

    /// The counters stay, so that what they gained since the last scrape is not lost.
    pub fn stop(&mut self, end_of_term: Instant) {
        self.count_until(end_of_term);
        self.since = None;
        self.claims = HashMap::new();
        self.leader_since.reset();
    }

    pub fn count_until(&mut self, now: Instant) {
        self.claims.values_mut().for_each(|metered| metered.count_until(now));
    }

    /// Counts the claim at its old amounts until `now`, and at its present ones from then on.
    pub fn observe(&mut self, claim: &Claim, context: &Context, now: Instant) {
        let Some(since) = self.since else { return };
        let holdings = holdings(claim, context);
        let namespace = &claim.id.namespace;
        let (id, evicted, job) = match self.claims.remove_entry(&claim.id) {
            Some((id, mut old)) => {
                old.count_until(now);
                (id, old.evicted, old.job)
            }
            None => {
                let Some(first) = holdings.first() else { return };
                self.begin_series(&first.cluster_queue, namespace, now);
                // Evictions from before our term were the last leader's to count.
                let older =
                    evictions(claim).filter(|(_, at)| at.last_transition_time < Some(since));
                let evicted = older.map(|(workload, _)| workload.meta.uid.clone()).collect();
                (claim.id.clone(), evicted, JobTotals::for_job(claim, since).map(Box::new))
            }
        };
        // An evicted or paused job keeps its totals until its last event.
        let is_unfinished = claim.job().is_some_and(|job| {
            !job.has_ended() || claim.workloads.iter().any(|workload| !workload.is_finished())
        });
        if holdings.is_empty() && !is_unfinished {
            return;
        }
        let mut metered = MeteredClaim {
            counted_until: now,
            rates: self.rates(namespace, &holdings),
            evicted: self.count_evictions(claim, &evicted),
            job,
        };
        metered.job.iter_mut().for_each(|job| job.follow(claim, &holdings));
        self.claims.insert(id, metered);
    }

    /// What a job that has ended, or was deleted, has come to.
    pub fn totals(&self, id: &ClaimId) -> Option<String> {
        self.claims.get(id)?.job.as_ref()?.summary()
    }

    fn rates(&self, namespace: &str, holdings: &[Holding]) -> Box<[(Counter, f64)]> {
        // A cluster can have thousands of bursts, and they share a few series.
        let mut totals: Vec<([&str; 5], Amount)> = Vec::new();
        for holding in holdings {
            for amount in holding.amounts() {
                let queue = &*holding.cluster_queue;
                let role = holding.role.name();
                let labels = [queue, namespace, amount.flavor, role, amount.resource];
                match totals.iter_mut().rfind(|(known, ..)| *known == labels) {
                    Some((_, total)) => {
                        total.reserved += amount.reserved;
                        total.used += amount.used;
                        total.unscheduled += amount.unscheduled;
                    }
                    None => totals.push((labels, amount)),
                }
            }
        }
        let mut rates = Vec::new();
        for (labels, total) in totals {
            rates.push((self.reserved.with_label_values(&labels), total.reserved));
            rates.push((self.used.with_label_values(&labels), total.used));
            // The series exists even at zero, which tells "none" from "not counted".
            let unscheduled = self.unscheduled.with_label_values(&labels);
            if total.unscheduled > 0.0 {
                rates.push((unscheduled, total.unscheduled));
            }
        }
        rates.into()
    }

    fn begin_series(&mut self, cluster_queue: &str, namespace: &str, now: Instant) {
        self.namespaces.insert(namespace.to_owned(), now);
        // `increase` misses the first count of a series that it has not seen at zero.
        for effect in ["stop", "shrink"] {
            self.evictions.with_label_values(&[cluster_queue, "Preempted", effect]);
        }
    }

    fn count_evictions(&self, claim: &Claim, known: &[String]) -> Box<[String]> {
        let new = evictions(claim).filter(|(workload, _)| !known.contains(&workload.meta.uid));
        for (workload, Condition { reason, .. }) in new {
            let stops = evictions(claim).any(|(workload, _)| !workload.is_burst());
            let effect = if !workload.is_burst() {
                "stop"
            } else if stops || reason.ends_with("QueueStopped") {
                // The burst goes with its core, whose eviction is counted.
                continue;
            } else {
                "shrink"
            };
            let queue = workload.cluster_queue().unwrap_or_default();
            self.evictions.with_label_values(&[queue, reason, effect]).inc();
        }
        evictions(claim).map(|(workload, _)| workload.meta.uid.clone()).collect()
    }

    /// Keeps the series from piling up where namespaces come and go.
    pub fn forget_deleted_namespaces(&mut self, catalog: &Catalog, now: Instant) {
        let gone = self.namespaces.extract_if(|name, seen| {
            if catalog.namespace_uid(name).is_some() {
                *seen = now;
            }
            now.saturating_duration_since(*seen) > LINGER
        });
        for (namespace, _) in gone {
            remove_series(&self.reserved, &namespace);
            remove_series(&self.used, &namespace);
            remove_series(&self.unscheduled, &namespace);
        }
    }
}

/// The evictions that have yet to be carried out.
fn evictions<'a>(claim: &Claim<'a>) -> impl Iterator<Item = (&'a Workload, &'a Condition)> {
    let with_quota = claim.workloads.iter().filter(|workload| workload.has_reservation());
    with_quota.filter_map(|workload| Some((*workload, workload.eviction()?)))
}

fn remove_series(counters: &CounterVec, namespace: &str) {
    for series in counters.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: HashMap<&str, &str> =
            series.get_label().iter().map(|label| (label.name(), label.value())).collect();
        if labels.get("namespace") == Some(&namespace) {
            counters.remove(&labels).ok();
        }
    }
}

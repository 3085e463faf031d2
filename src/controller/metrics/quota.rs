//! The gauges of quota, drains and waits, which the leader works out on each scrape.

use std::collections::BTreeMap;

use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Registry};

use super::series::{opts, register};
use crate::decide::activity::drain::Awaited;
use crate::decide::activity::idle;
use crate::model::api::Resources;
use crate::model::cache::Cache;
use crate::model::claim::usage::usage;
use crate::model::claim::{Claim, Context};
use crate::model::config::Gate;

const LABELS: [&str; 3] = ["cluster_queue", "namespace", "role"];

/// Sums stay exact until they are written out.
#[derive(Default)]
struct Sums(BTreeMap<Vec<String>, Resources>);

impl Sums {
    fn add(&mut self, labels: &[&str], amounts: &Resources) {
        self.0
            .entry(labels.iter().map(|&label| label.to_owned()).collect())
            .or_default()
            .add(amounts);
    }

    fn export(
        self,
        registry: &Registry,
        name: &str,
        help: &str,
        extra: &[&str],
    ) -> prometheus::Result<()> {
        let gauges = register(
            registry,
            GaugeVec::new(opts(name, help), &[&LABELS, extra, &["resource"]].concat())?,
        )?;
        for (labels, amounts) in self.0 {
            for (resource, amount) in amounts.iter() {
                let values: Vec<&str> =
                    labels.iter().map(String::as_str).chain([resource]).collect();
                gauges.with_label_values(&values).set(amount.to_f64());
            }
        }
        Ok(())
    }
}

/// The gauges of one scrape. They are worked out anew each time, so they cannot drift.
pub struct Tally {
    registry: Registry,
    stuck: GaugeVec,
    longest_wait: GaugeVec,
    burst_pods: GaugeVec,
    reserved: Sums,
    pending: Sums,
    used: Sums,
    unscheduled: Sums,
    uncovered: Sums,
    idle: Sums,
}

impl Tally {
    /// Sets the gauges that need no claim. The caller then adds each claim.
    pub fn new(cache: &Cache, context: &Context) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let gauges =
            |name, help, labels| register(&registry, GaugeVec::new(opts(name, help), labels)?);
        let gates = gauges("feature_enabled", "Whether a feature gate is on", &["name", "stage"])?;
        for gate in Gate::ALL {
            let is_on = context.config.feature_gates.is_on(gate);
            gates.with_label_values(&[gate.name(), gate.stage()]).set(is_on.into());
        }
        let draining = gauges(
            "draining_clusters",
            "Deleted clusters that wait for their jobs",
            &["namespace", "awaiting"],
        )?;
        let awaited_jobs = gauges(
            "drain_awaited_jobs",
            "Ray jobs that deleted clusters wait for",
            &["namespace"],
        )?;
        for cluster in cache.draining_clusters() {
            let namespace = cluster.meta.namespace.as_str();
            let (awaiting, jobs) = match Awaited::by(cluster) {
                Some(Awaited::Jobs { count, .. }) => ("jobs", count),
                _ => ("dashboard", 0),
            };
            draining.with_label_values(&[namespace, awaiting]).inc();
            awaited_jobs.with_label_values(&[namespace]).add(jobs as f64);
        }
        let stuck = gauges("stuck_pods", "Terminating pods that were given up on", &["namespace"])?;
        let longest_wait = gauges(
            "longest_wait_seconds",
            "Age of the oldest pending Workload",
            &["cluster_queue", "namespace"],
        )?;
        let burst_pods = gauges(
            "burst_pods",
            "Workers whose quota is reserved in bursts",
            &["cluster_queue", "namespace"],
        )?;

        Ok(Self {
            registry,
            stuck,
            longest_wait,
            burst_pods,
            reserved: Sums::default(),
            pending: Sums::default(),
            used: Sums::default(),
            unscheduled: Sums::default(),
            uncovered: Sums::default(),
            idle: Sums::default(),
        })
    }

    pub fn add(&mut self, claim: &Claim, context: &Context) {
        let lines = usage(claim, context);
        let namespace = &claim.id.namespace;
        let is_idle = idle::idleness(claim, context).is_some();
        for line in &lines {
            let labels = [line.cluster_queue.as_str(), namespace, line.role.name()];
            self.reserved.add(&labels, &line.reserved);
            self.pending.add(&labels, &line.pending);
            self.used.add(&labels, &line.used);
            if !line.unscheduled.is_empty() {
                self.unscheduled.add(&labels, &line.unscheduled);
            }
            if is_idle {
                self.idle.add(&labels, &line.reserved);
            }
            if line.burst_pods > 0 {
                self.burst_pods.with_label_values(&labels[..2]).add(line.burst_pods.into());
            }
            if let Some(gap) = line.gap {
                self.uncovered.add(&[labels.as_slice(), &[gap.into()]].concat(), &line.uncovered);
            }
        }
        let waiting = claim.workloads.iter().find(|workload| workload.is_pending());
        if let Some(line) = lines.iter().find(|line| line.pending_pods > 0)
            && let Some(since) = waiting.and_then(|workload| workload.queued_at())
        {
            let gauge = self.longest_wait.with_label_values(&[&line.cluster_queue, namespace]);
            gauge.set(gauge.get().max(context.now.duration_since(since).as_secs_f64().floor()));
        }
        let terminating =
            || claim.pods.iter().filter(|pod| pod.is_live() && pod.meta.is_terminating());
        if !lines.is_empty() && terminating().next().is_some() {
            let count = terminating().filter(|pod| context.is_stuck(&pod.meta)).count();
            self.stuck.with_label_values(&[namespace]).add(count as f64);
        }
    }

    pub(super) fn gather(self) -> prometheus::Result<Vec<MetricFamily>> {
        let registry = &self.registry;
        self.reserved.export(
            registry,
            "resource_reserved",
            "Quota reserved, in cores and bytes",
            &[],
        )?;
        self.pending.export(
            registry,
            "resource_pending",
            "Quota waited for, in cores and bytes",
            &[],
        )?;
        self.used.export(
            registry,
            "resource_used",
            "What live pods request, in cores and bytes",
            &[],
        )?;
        self.unscheduled.export(
            registry,
            "resource_unscheduled",
            "Quota reserved for pods that have no node, in cores and bytes",
            &[],
        )?;
        self.uncovered.export(
            registry,
            "resource_uncovered",
            "What live pods request beyond their reservation",
            &["reason"],
        )?;
        self.idle.export(
            registry,
            "resource_idle",
            "Quota that idle clusters hold, in cores and bytes",
            &[],
        )?;
        Ok(registry.gather())
    }
}

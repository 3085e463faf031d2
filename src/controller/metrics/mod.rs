//! Prometheus series. No label holds the name of a Ray object.

mod job_totals;
mod meter;
mod quota;
mod series;
#[cfg(test)]
mod tests;

use parking_lot::Mutex;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    Registry, TextEncoder, exponential_buckets,
};

use meter::Meter;
pub use quota::Tally;
use series::{opts, register};

pub struct Metrics {
    registry: Registry,
    leader: IntGauge,
    pub meter: Mutex<Meter>,
    pub admission_wait: HistogramVec,
    pub notice_wait: CounterVec,
    pub reconciles: IntCounterVec,
    pub reconcile_duration: HistogramVec,
    pub writes: IntCounterVec,
    pub events: IntCounterVec,
    pub panics: IntCounter,
    pub watch_broken: GaugeVec,
    pub webhook_requests: IntCounterVec,
    pub webhook_duration: HistogramVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter =
            |name, help, labels| register(&registry, IntCounterVec::new(opts(name, help), labels)?);
        let histogram = |name, help, labels, smallest| {
            let opts = HistogramOpts::from(opts(name, help))
                .buckets(exponential_buckets(smallest, 4.0, 10)?);
            register(&registry, HistogramVec::new(opts, labels)?)
        };
        Ok(Self {
            leader: register(
                &registry,
                IntGauge::with_opts(opts("leader", "Whether this replica holds the Lease"))?,
            )?,
            meter: Meter::new(&registry)?.into(),
            admission_wait: histogram(
                "admission_wait_seconds",
                "Time from joining a queue to starting",
                &["cluster_queue"],
                0.25,
            )?,
            notice_wait: register(
                &registry,
                CounterVec::new(
                    opts(
                        "notice_wait_seconds_total",
                        "Time that preemptors waited for pods with notice",
                    ),
                    &["cluster_queue"],
                )?,
            )?,
            reconciles: counter("reconcile_total", "Reconciliations, by result", &["result"])?,
            reconcile_duration: histogram(
                "reconcile_duration_seconds",
                "Time that one reconciliation takes",
                &[],
                0.000_062_5,
            )?,
            writes: counter(
                "writes_total",
                "Writes to the API server, by step and result",
                &["action", "result"],
            )?,
            events: counter("events_total", "Attempts to record an event, by result", &["result"])?,
            panics: register(
                &registry,
                IntCounter::with_opts(opts("panics_total", "Panics, each of which is a bug"))?,
            )?,
            watch_broken: register(
                &registry,
                GaugeVec::new(
                    opts("watch_broken_seconds", "How long a watch has been broken, or 0"),
                    &["watch"],
                )?,
            )?,
            webhook_requests: counter(
                "webhook_requests_total",
                "Admission requests, by kind and result",
                &["kind", "result"],
            )?,
            webhook_duration: histogram(
                "webhook_duration_seconds",
                "Time inside the webhook",
                &["kind"],
                0.000_062_5,
            )?,
            registry,
        })
    }

    /// Only the leader has a `tally` to give, or sums over replicas would count all twice.
    pub fn render(&self, tally: Option<Tally>) -> prometheus::Result<String> {
        self.leader.set(tally.is_some().into());
        let mut families = self.registry.gather();
        if let Some(tally) = tally {
            families.extend(tally.gather()?);
        }
        TextEncoder::new().encode_to_string(&families)
    }
}

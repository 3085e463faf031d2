//! The scrape targets that led in a period, and which of them are one process under other labels.
//!
//! `rayquota_leader_since_seconds` tells. Its value names a term of office, whatever its labels are.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::grid::Grid;
use super::scope::{Scope, is_own};
use crate::client::prometheus::{Labels, Prometheus, Series};

/// No series is scraped less often than this.
const LONGEST_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

pub struct Targets {
    all: Vec<Target>,
    start: Timestamp,
    /// How exact the times of the terms are.
    step: SignedDuration,
}

pub struct Target {
    /// Those that Prometheus gave it.
    labels: Labels,
    /// In order, and at least one.
    terms: Vec<Term>,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

struct Term {
    /// In Unix time.
    since: f64,
    first_seen: Timestamp,
    last_seen: Timestamp,
}

impl Targets {
    pub async fn read(
        prometheus: &mut Prometheus,
        scope: &Scope,
        start: Timestamp,
        end: Timestamp,
    ) -> anyhow::Result<Self> {
        let grid = Grid::over(start - LONGEST_INTERVAL, end);
        let query = format!("max_over_time({}[{}ms])", scope.leaders(), grid.step.as_millis());
        Ok(Self::new(grid.query(prometheus, &query).await?, start, grid.step))
    }

    pub fn new(leaders: Vec<Series>, start: Timestamp, step: SignedDuration) -> Self {
        Self { all: leaders.into_iter().filter_map(Target::new).collect(), start, step }
    }

    /// The target of a counter's series, if it led in the period. A relabelling may have given the
    /// series further labels.
    pub fn find(&self, series: &Labels) -> Option<&Target> {
        let has_labels = |target: &&Target| {
            let mut labels = target.labels.iter().filter(|(name, _)| !is_own(name));
            labels.all(|(name, value)| series.get(name) == Some(value))
        };
        // Targets may differ only in a `namespace` of their own, which the series may have too.
        let shared = |target: &&Target| {
            target.labels.iter().filter(|&(name, value)| series.get(name) == Some(value)).count()
        };
        self.all.iter().filter(has_labels).max_by_key(shared)
    }

    pub fn are_one_process(&self, one: &Target, other: &Target) -> bool {
        // The leaders of two installations may have begun at the same time.
        let has_one_address = || one.labels.get("instance") == other.labels.get("instance");
        let mut pairs = one.terms.iter().cartesian_product(&other.terms);
        pairs.any(|(a, b)| a.since == b.since && (has_one_address() || !self.overlap(a, b)))
    }

    pub fn were_scraped_together(&self, one: &Target, other: &Target) -> bool {
        one.terms.iter().cartesian_product(&other.terms).any(|(a, b)| self.overlap(a, b))
    }

    fn overlap(&self, one: &Term, other: &Term) -> bool {
        let shared =
            one.last_seen.min(other.last_seen).duration_since(one.first_seen.max(other.first_seen));
        shared > self.step + LONGEST_INTERVAL
    }

    pub fn has_several_installations(&self) -> bool {
        let mut pairs = self.all.iter().tuple_combinations();
        pairs.any(|(a, b)| self.were_scraped_together(a, b) && !self.are_one_process(a, b))
    }

    /// Whether a series of this process that is first seen in the period also began in it.
    pub fn shows_new_series(&self, target: &Target) -> bool {
        let mut same = self.all.iter().filter(|other| self.are_one_process(target, other));
        target.began() >= self.start.as_second() as f64
            || same.any(|other| other.first_seen <= self.start + self.step)
    }

    /// Whether the process began to lead in the period, and long before it was first scraped.
    pub fn was_found_late(&self, target: &Target) -> bool {
        let expected = target.first_seen - self.step - LONGEST_INTERVAL;
        (self.start.as_second() as f64..expected.as_second() as f64).contains(&target.began())
    }
}

impl Target {
    fn new(Series { mut labels, points }: Series) -> Option<Self> {
        labels.remove("__name__");
        let mut terms: Vec<Term> = Vec::new();
        for (time, since) in points {
            match terms.last_mut() {
                Some(term) if term.since == since => term.last_seen = time,
                _ => terms.push(Term { since, first_seen: time, last_seen: time }),
            }
        }
        let first_seen = terms.first()?.first_seen;
        let last_seen = terms.last()?.last_seen;
        Some(Self { labels, terms, first_seen, last_seen })
    }

    fn began(&self) -> f64 {
        self.terms.first().map_or(0.0, |term| term.since)
    }
}

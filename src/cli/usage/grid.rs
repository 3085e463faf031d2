//! The times at which a period is looked at.

use jiff::{SignedDuration, Timestamp};

use crate::client::prometheus::{Prometheus, Series};

/// Prometheus gives no more than 11,000 points for a series.
const MOST_STEPS: i64 = 10_000;
const SHORTEST_STEP: SignedDuration = SignedDuration::from_millis(100);

/// Times at even steps, of which the last is `end`.
pub struct Grid {
    pub first: Timestamp,
    pub end: Timestamp,
    pub step: SignedDuration,
}

impl Grid {
    pub fn over(start: Timestamp, end: Timestamp) -> Self {
        let length = end.as_millisecond() - start.as_millisecond();
        let step = SignedDuration::from_millis(length / MOST_STEPS).max(SHORTEST_STEP);
        let rest = length % i64::try_from(step.as_millis()).unwrap_or(i64::MAX);
        Self { first: start + SignedDuration::from_millis(rest), end, step }
    }

    pub async fn query(
        &self,
        prometheus: &mut Prometheus,
        query: &str,
    ) -> anyhow::Result<Vec<Series>> {
        let mut found = prometheus.query_range(query, (self.first, self.end), self.step).await?;
        for series in &mut found {
            series.points.retain(|(time, _)| (self.first..=self.end).contains(time));
        }
        Ok(found)
    }
}

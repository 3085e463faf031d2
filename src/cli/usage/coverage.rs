//! The parts of a period for which Prometheus has data from a leader.

use anyhow::Context as _;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::grid::Grid;
use super::scope::Scope;
use crate::client::prometheus::Prometheus;
use crate::model::duration;

pub struct Coverage {
    /// The start of the period, or of the data if that is later.
    pub start: Timestamp,
    pub gaps: Vec<DataGap>,
    /// Why `start` is later than was asked for, if it is.
    late_start: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct DataGap {
    start: Timestamp,
    end: Timestamp,
}

/// The first step with data, and the gaps after it.
async fn survey(
    prometheus: &mut Prometheus,
    scope: &Scope,
    grid: &Grid,
) -> anyhow::Result<(Timestamp, Vec<DataGap>)> {
    let leaders = scope.leaders();
    let found = grid.query(prometheus, &format!("count({leaders})")).await?;
    let points = found.into_iter().flat_map(|series| series.points);
    let counted = points.map(|(time, _)| time).collect_vec();
    let first = counted.first().with_context(|| {
        let Grid { first, end, .. } = grid;
        let name = leaders.trim_end_matches("{}");
        format!("it has no {name} from {first:.0} to {end:.0}; see that it scrapes every replica")
    })?;
    Ok((*first, gaps(grid, &counted)))
}

/// The runs of missing steps after the first that is there.
fn gaps(&Grid { end, step, .. }: &Grid, counted: &[Timestamp]) -> Vec<DataGap> {
    let pairs = counted.iter().copied().chain([end + step]).tuple_windows();
    let apart = pairs.filter(|(before, after)| after.duration_since(*before) >= step * 2);
    apart.map(|(before, after)| DataGap { start: before, end: after - step }).collect()
}

impl Coverage {
    pub async fn read(
        prometheus: &mut Prometheus,
        scope: &Scope,
        start: Timestamp,
        end: Timestamp,
    ) -> anyhow::Result<Self> {
        let grid = Grid::over(start, end);
        let (first, gaps) = survey(prometheus, scope, &grid).await?;
        if first == grid.first {
            return Ok(Self { start: first, gaps, late_start: None });
        }
        // The data may be far shorter than the period, and then finer steps see more.
        let (first, gaps) = survey(prometheus, scope, &Grid::over(first - grid.step, end)).await?;
        let retention = prometheus.retention().await;
        let age = Timestamp::now().duration_since(start);
        let late_start = Some(late_start(first, age, retention.as_deref()));
        Ok(Self { start: first, gaps, late_start })
    }

    pub fn warnings(&self) -> Vec<String> {
        let length = |gap: &DataGap| gap.end.duration_since(gap.start);
        let mut warnings = Vec::from_iter(self.late_start.clone());
        if let Some(longest) = self.gaps.iter().max_by_key(|gap| length(gap)) {
            let total = self.gaps.iter().map(length).sum::<SignedDuration>();
            let total = SignedDuration::from_secs(total.as_secs().max(1));
            let gaps = match self.gaps.len() {
                1 => format!("a gap of {total:#}"),
                count => format!("{count} gaps of {total:#} in all, the longest"),
            };
            warnings.push(format!(
        "the period has {gaps} from {:.0}. No leader was scraped then, so hours may be missing",
        longest.start
    ));
        }
        warnings
    }
}

fn late_start(first: Timestamp, age: SignedDuration, retention: Option<&str>) -> String {
    let by_time = retention.and_then(|text| text.split(' ').next());
    let cause = match by_time.filter(|text| duration::parse(text).is_ok_and(|kept| kept < age)) {
        Some(kept) => format!("the period passes Prometheus's retention of {kept}"),
        None => "Prometheus has no data from rayquota at the start of the period".to_owned(),
    };
    format!("{cause}, so it is counted from {first:.0}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_gap_is_a_run_of_missing_steps_also_at_the_end() {
        let grid = Grid::over(at(0), at(100_000));
        let is_missing = |step: &i64| matches!(step, 0..5 | 20..23 | 9_999..);
        let counted: Vec<_> = (0..=10_000).filter(|n| !is_missing(n)).map(|n| at(n * 10)).collect();
        let expected =
            [(190, 220), (99_980, 100_000)].map(|(a, b)| DataGap { start: at(a), end: at(b) });
        assert_eq!(gaps(&grid, &counted), expected);
    }

    #[test]
    fn retention_is_blamed_only_if_it_is_shorter_than_the_period() {
        let month = SignedDuration::from_hours(30 * 24);
        let blames = |retention| late_start(at(0), month, retention).contains("retention of 15d");
        let all = [Some("15d"), Some("15d or 10GiB"), Some("10GiB"), Some("1y"), Some("5w"), None];
        assert_eq!(all.map(blames), [true, true, false, false, false, false]);
    }
}

//! What each counter gained in a period.
//!
//! `increase` guesses at both ends of a series, and misses what a new one had by its first scrape.
//! So the samples themselves are subtracted. But a series that is new to Prometheus need not have
//! started at zero: when labels change, an old counter goes on under new ones.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::scope::{OWN_LABELS, Scope, own_value};
use super::targets::{Target, Targets};
use crate::client::prometheus::{Labels, Prometheus};
use crate::model::claim::usage::hours::hours;

/// More hours than this are hardly gained before a first scrape, by a series that gains fewer after.
const LIKELY_FIRST_HOURS: f64 = 24.0;

/// What one counter of rayquota's gained, in all its replicas and under all labels.
pub struct Gain {
    /// Only rayquota's own.
    pub labels: Labels,
    pub seconds: f64,
    /// First samples that are not in `seconds`, since they may be from before the period.
    pub left_out: f64,
    /// It was reset while it was scraped twice, so a part may be counted twice or not at all.
    pub is_inexact: bool,
}

/// What Prometheus has of one series.
#[derive(Clone, Copy, Default)]
struct Samples {
    /// The last from before the period.
    before: Option<f64>,
    lowest: Option<f64>,
    last: Option<f64>,
    /// Prometheus's own estimate, if a restart has reset the counter in the period.
    increase: Option<f64>,
}

impl Samples {
    fn last(&self) -> f64 {
        self.last.or(self.before).unwrap_or_default()
    }

    fn lowest(&self) -> f64 {
        self.lowest.unwrap_or(self.last())
    }

    fn growth(&self) -> f64 {
        self.last() - self.lowest()
    }
}

/// A counter under one set of labels.
struct Stretch<'a> {
    /// `None` if it did not lead in the period.
    target: Option<&'a Target>,
    samples: Samples,
}

pub async fn read(
    prometheus: &mut Prometheus,
    scope: &Scope,
    targets: &Targets,
    counter: &str,
    (start, end): (Timestamp, Timestamp),
) -> anyhow::Result<Vec<Gain>> {
    let period = format!("{}ms", end.duration_since(start).as_millis().max(1));
    let before =
        scope.query(counter, |series| format!("last_over_time({series}[1d] offset {period})"));
    let lowest = scope.query(counter, |series| format!("min_over_time({series}[{period}])"));
    let last = scope.query(counter, |series| format!("last_over_time({series}[{period}])"));
    let increase = scope.query(counter, |series| {
        format!("increase({series}[{period}]) and resets({series}[{period}]) > 0")
    });
    let mut all = BTreeMap::<Labels, Samples>::new();
    let mut fill = async |query: &str, store: fn(&mut Samples, f64)| {
        for (mut labels, value) in prometheus.query(query, end).await? {
            labels.remove("__name__");
            store(all.entry(labels).or_default(), value);
        }
        anyhow::Ok(())
    };
    fill(&before, |samples, value| samples.before = Some(value)).await?;
    fill(&lowest, |samples, value| samples.lowest = Some(value)).await?;
    fill(&last, |samples, value| samples.last = Some(value)).await?;
    fill(&increase, |samples, value| samples.increase = Some(value)).await?;
    Ok(gains(all, targets))
}

fn gains(all: BTreeMap<Labels, Samples>, targets: &Targets) -> Vec<Gain> {
    let mut by_counter = BTreeMap::<Labels, Vec<Stretch>>::new();
    for (labels, samples) in all {
        let own = OWN_LABELS.map(|name| (name.to_owned(), own_value(&labels, name).to_owned()));
        let stretch = Stretch { target: targets.find(&labels), samples };
        by_counter.entry(own.into()).or_default().push(stretch);
    }
    let mut gains = Vec::new();
    for (labels, mut stretches) in by_counter {
        stretches.sort_by(|a, b| {
            let first_seen = |one: &Stretch| one.target.map(|target| target.first_seen);
            let is_new = |one: &Stretch| one.samples.before.is_none();
            let order = (first_seen(a), is_new(a)).cmp(&(first_seen(b), is_new(b)));
            order.then(a.samples.last().total_cmp(&b.samples.last()))
        });
        let mut gain = Gain { labels, seconds: 0.0, left_out: 0.0, is_inexact: false };
        for (index, stretch) in stretches.iter().enumerate() {
            gain.add(stretch, &stretches[..index], targets);
        }
        gains.push(gain);
    }
    gains
}

impl Gain {
    fn add(&mut self, stretch: &Stretch, earlier: &[Stretch], targets: &Targets) {
        let samples = &stretch.samples;
        if let Some(target) = stretch.target
            && let Some((old_target, old)) = last_of_same_process(target, earlier, targets)
        {
            let is_reset = samples.increase.is_some();
            let is_outlasted = old_target.last_seen > target.last_seen;
            let ends_later = old_target.last_seen < target.last_seen;
            self.is_inexact |= is_reset && targets.were_scraped_together(target, old_target);
            let own_start = samples.before.filter(|before| *before <= samples.lowest());
            let counted_up_to = old.last().max(own_start.unwrap_or_default());
            self.seconds += match samples.increase {
                _ if is_outlasted => 0.0,
                Some(increase) if ends_later => increase,
                // A restart came between the two.
                None if ends_later && samples.last() < old.last() => samples.last(),
                _ => (samples.last() - counted_up_to).max(0.0),
            };
        } else if let Some(increase) = samples.increase {
            self.seconds += increase;
        } else if let Some(before) = samples.before {
            let is_reset = before > samples.lowest();
            self.seconds += if is_reset { samples.last() } else { samples.last() - before };
        } else {
            self.seconds += samples.growth();
            self.add_first_sample(stretch, earlier, targets);
        }
    }

    fn add_first_sample(&mut self, stretch: &Stretch, earlier: &[Stretch], targets: &Targets) {
        let first = stretch.samples.lowest();
        let growth = stretch.samples.growth();
        // A replica that has led keeps its counters, and may be relabelled while they stand still.
        let stood_still = earlier.iter().any(|other| other.samples.last() == first);
        if stood_still || (stretch.target.is_none() && growth == 0.0) {
            return;
        }
        let resource = own_value(&self.labels, "resource");
        let is_likely = first <= growth || hours(resource, first) <= LIKELY_FIRST_HOURS;
        let is_from_period = stretch.target.is_some_and(|target| {
            targets.was_found_late(target) || (is_likely && targets.shows_new_series(target))
        });
        if is_from_period {
            self.seconds += first;
        } else {
            self.left_out += first;
        }
    }
}

/// The stretch up to whose end this process's counter has been added already.
fn last_of_same_process<'a>(
    target: &Target,
    earlier: &[Stretch<'a>],
    targets: &Targets,
) -> Option<(&'a Target, Samples)> {
    let led = earlier.iter().filter_map(|stretch| Some((stretch.target?, stretch.samples)));
    let same = led.filter(|(other, _)| targets.are_one_process(target, other));
    same.max_by(|(a, of_a), (b, of_b)| {
        a.last_seen.cmp(&b.last_seen).then(of_a.last().total_cmp(&of_b.last()))
    })
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::client::prometheus::Series;

    /// A target as `job/instance`, the hour at which its term began, and when it was scraped as the
    /// leader. The period is from hour 100 to hour 110.
    type Leader = (&'static str, i64, [i64; 2]);
    /// A target, its counter's value before the period, and its first and last in it.
    type Counter = (&'static str, Option<f64>, [f64; 2]);

    /// The hours that are counted, and those that are left out.
    fn counted(leaders: &[Leader], counters: &[Counter]) -> [f64; 2] {
        let at = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let labels = |target: &str| {
            let values = target.split('/').map(String::from);
            Labels::from_iter(["job", "instance"].map(String::from).into_iter().zip(values))
        };
        let leaders = leaders.iter().map(|&(target, since, seen)| Series {
            labels: labels(target),
            points: seen.map(|hour| (at(hour), since as f64 * 3600.0)).into(),
        });
        let targets = Targets::new(leaders.collect(), at(100), SignedDuration::from_secs(1));
        let counters = counters.iter().map(|&(target, before, values)| {
            let [lowest, last] = values.map(|hours| Some(hours * 3600.0));
            let before = before.map(|hours| hours * 3600.0);
            (labels(target), Samples { before, lowest, last, increase: None })
        });
        let gain = gains(counters.collect(), &targets).remove(0);
        [gain.seconds / 3600.0, gain.left_out / 3600.0]
    }

    const OLD: Counter = ("old/a", Some(700.0), [700.0, 705.0]);

    #[test]
    fn a_counter_goes_on_under_new_labels() {
        for new in ["new/a", "new/b"] {
            let leaders = [("old/a", 1, [100, 105]), (new, 1, [106, 110])];
            assert_eq!(counted(&leaders, &[OLD, (new, None, [706.0, 710.0])]), [10.0, 0.0]);
        }
    }

    #[test]
    fn one_process_that_is_scraped_twice_counts_once_and_two_count_twice() {
        for (other, expected) in [("new/a", 5.0), ("old/b", 10.0)] {
            let leaders = [("old/a", 1, [100, 110]), (other, 1, [100, 110])];
            assert_eq!(counted(&leaders, &[OLD, (other, OLD.1, OLD.2)]), [expected, 0.0]);
        }
    }

    #[test]
    fn a_replica_that_once_led_brings_its_hours_along() {
        let first = ("old/a", 1, [100, 105]);
        assert_eq!(counted(&[first], &[OLD, ("new/a", None, [705.0, 705.0])]), [5.0, 0.0]);
        let again = [first, ("new/a", 108, [108, 110])];
        assert_eq!(counted(&again, &[OLD, ("new/a", None, [705.0, 707.0])]), [7.0, 0.0]);
    }

    #[test]
    fn a_first_sample_counts_only_if_it_is_from_the_period() {
        let new = |since, seen, first| {
            counted(&[("x/a", since, [seen, 110])], &[("x/a", None, [first, first + 3.0])])
        };
        assert_eq!(new(105, 105, 2.0), [5.0, 0.0], "a new leader");
        assert_eq!(new(1, 100, 2.0), [5.0, 0.0], "a new team");
        assert_eq!(new(101, 109, 64.0), [67.0, 0.0], "a new leader that was found late");
        assert_eq!(new(1, 105, 2.0), [3.0, 2.0], "an old leader that was found late");
        assert_eq!(new(1, 100, 700.0), [3.0, 700.0], "a label of ours was rewritten");
    }
}

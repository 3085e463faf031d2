//! The period that `--since` and `--until` name.

use anyhow::{Context as _, ensure};
use clap::Args;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::model::duration;

#[derive(Args)]
pub struct Period {
    /// How far back from the end to look, or a date or time to start at
    #[arg(long, default_value = "7d", value_parser = start, value_name = "TIME")]
    since: Start,
    /// A date or time to end at, such as 2027-01-01 or 2027-01-01T09:00+01:00; in UTC unless it
    /// says otherwise [default: now]
    #[arg(long, value_parser = time, value_name = "TIME")]
    until: Option<Timestamp>,
}

#[derive(Clone)]
enum Start {
    BeforeEnd(SignedDuration),
    At(Timestamp),
}

impl Period {
    /// The start and the end. A period that is not over yet ends `now`.
    pub fn bounds(&self, now: Timestamp) -> anyhow::Result<(Timestamp, Timestamp)> {
        let until = self.until.unwrap_or(now);
        let start = match self.since {
            Start::BeforeEnd(length) => until.checked_sub(length).ok(),
            Start::At(time) => Some(time),
        };
        let start = start.filter(|start| start.as_second() > 0);
        let start = start.context("--since reaches back before 1970")?;
        let end = until.min(now);
        ensure!(start < end, "the period would start at {start:.0}, and end at {end:.0}");
        Ok((start, end))
    }
}

fn start(text: &str) -> Result<Start, String> {
    match (duration::parse(text), time(text)) {
        (Ok(length), _) => Ok(Start::BeforeEnd(length)),
        (_, Ok(time)) => Ok(Start::At(time)),
        (Err(error), _) => Err(format!("{error}, nor a date such as 2027-01-01")),
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = |_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?);
    // Prometheus keeps no finer times.
    let rounded = |time: Timestamp| Timestamp::from_millisecond(time.as_millisecond());
    let time = text.parse().or_else(in_utc).and_then(rounded);
    time.map_err(|_| "expected a date or a time, such as 2027-01-01 or 2027-01-01T09:00+01:00")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(since: &str, until: &str) -> String {
        let period = Period { since: start(since).unwrap(), until: Some(time(until).unwrap()) };
        match period.bounds(time("2027-01-15").unwrap()) {
            Ok((start, end)) => format!("{start} {end}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_length_counts_back_from_the_end_and_the_end_is_no_later_than_now() {
        assert_eq!(
            bounds("1d", "2027-01-02T09:00+01:00"),
            "2027-01-01T08:00:00Z 2027-01-02T08:00:00Z"
        );
        assert_eq!(bounds("2027-01-01", "2027-02-01"), "2027-01-01T00:00:00Z 2027-01-15T00:00:00Z");
        assert!(bounds("2027-01-02 10:00", "2027-01-01").starts_with("the period would start"));
        assert!(time("01/02/2027").is_err() && start("7").is_err());
    }
}

//! Lengths of time that users write, where days and weeks make sense.

use jiff::{SignedDuration, Span, SpanRelativeTo};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration of a second or more, such as 90m, 2h or 7d")]
pub struct NotADuration(String);

const LONGEST_QUOTE: usize = 40;

/// A day is 24 hours.
pub fn parse(text: &str) -> Result<SignedDuration, NotADuration> {
    if let Ok(span) = text.parse::<Span>()
        && let Ok(duration) = span.to_duration(SpanRelativeTo::days_are_24_hours())
        && duration.as_secs() > 0
    {
        return Ok(duration);
    }
    Err(NotADuration(text.chars().take(LONGEST_QUOTE).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_days_and_weeks_and_nothing_vague() {
        let seconds = |text| parse(text).map(|duration| duration.as_secs()).ok();
        let good = ["1s", "1h30m", "1.5h", "7d", "2w"].map(seconds);
        assert_eq!(good, [1, 5400, 5400, 604_800, 1_209_600].map(Some));
        for bad in ["", "120", "0s", "500ms", "-2h", "2h ago", "1mo", "1y", "soon", "9999999999d"] {
            assert_eq!(seconds(bad), None, "{bad}");
        }
    }
}

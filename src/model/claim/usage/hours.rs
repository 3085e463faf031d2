//! Resource-seconds as people read them.

use crate::model::api::Resources;

const GIB: f64 = (1_u64 << 30) as f64;

/// Core-hours, device-hours, or GiB-hours for what is measured in bytes.
pub fn hours(resource: &str, seconds: f64) -> f64 {
    let hours = seconds / 3600.0;
    if Resources::is_in_bytes(resource) { hours / GIB } else { hours }
}

/// With three significant digits, and all those before the point.
pub fn rounded(hours: f64) -> String {
    let decimals = if hours > 0.0 { (2.0 - hours.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{hours:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_job_and_a_long_month_are_both_readable() {
        let all = [0.0, 0.001_234, 1.0, 12.34, 123_456.7].map(rounded);
        assert_eq!(all, ["0", "0.00123", "1.00", "12.3", "123457"]);
        assert_eq!([hours("cpu", 5400.0), hours("hugepages-2Mi", 7200.0 * GIB)], [1.5, 2.0]);
    }
}

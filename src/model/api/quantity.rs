//! Kubernetes quantities in exact arithmetic.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
/// Kubernetes caps a quantity here, and so do we.
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS_PER_UNIT;
/// Each suffix is 1000 times the one before.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Each suffix is 1024 times the one before.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Debug, Default, serde_with::SerializeDisplay)]
pub struct Quantity {
    nanos: i128,
    /// Whether to print with a suffix such as `Gi`. Comparisons ignore this.
    binary: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a quantity; write a number with an optional suffix, such as 500m or 2Gi")]
pub struct NotAQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self::milli(0);

    pub const fn milli(amount: i64) -> Self {
        Self { nanos: amount as i128 * 1_000_000, binary: false }
    }

    pub const fn mebi(amount: i64) -> Self {
        Self { nanos: amount as i128 * (1 << 20) * NANOS_PER_UNIT, binary: true }
    }

    /// An approximation, for Prometheus and for comparing sizes.
    pub fn to_f64(self) -> f64 {
        self.nanos as f64 / NANOS_PER_UNIT as f64
    }

    pub fn in_decimal(self) -> Self {
        Self { binary: false, ..self }
    }

    pub fn scaled_by(self, factor: Self) -> Self {
        self.with(self.nanos.saturating_mul(factor.nanos) / NANOS_PER_UNIT)
    }

    /// The next multiple of `step`.
    pub fn round_up(self, step: Self) -> Self {
        self.with(self.nanos + (-self.nanos).checked_rem_euclid(step.nanos).unwrap_or(0))
    }

    /// The amount as a plain number, such as `18.5`, rounded up to a thousandth.
    pub fn as_count(self) -> String {
        decimal(self.nanos, NANOS_PER_UNIT, 3)
    }

    /// The amount in the largest unit that fits, such as `36.5Gi`, rounded up to a hundredth.
    pub fn as_bytes(self) -> String {
        let units = (0..).map(|step| NANOS_PER_UNIT << (10 * step));
        let fitting = BINARY_SUFFIXES.iter().zip(units).filter(|(_, unit)| *unit <= self.nanos);
        let (suffix, unit) = fitting.last().unwrap_or((&"", NANOS_PER_UNIT));
        decimal(self.nanos, unit, 2) + suffix
    }

    /// One of `parts` equal shares.
    pub fn share(self, parts: u32) -> Self {
        self.with(self.nanos.checked_div(parts.into()).unwrap_or(0))
    }

    fn with(self, nanos: i128) -> Self {
        Self { nanos: nanos.clamp(-MAX_NANOS, MAX_NANOS), ..self }
    }

    /// The operand whose kind of suffix a result takes: `self`, unless that is zero.
    fn spelled_like(self, other: Self) -> Self {
        if self.nanos == 0 { other } else { self }
    }

    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(number_end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
            return None;
        }
        let (tens, twos) = suffix_powers(suffix)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|b| b - b'0');
        let shift = tens - i64::try_from(fraction.len()).ok()?;
        let nanos = scale_up(digits.collect(), twos, shift);
        let sign = if text.starts_with('-') { -1 } else { 1 };
        Some(Self { nanos: 0, binary: twos > 0 }.with(sign * nanos))
    }
}

fn decimal(nanos: i128, unit: i128, places: u32) -> String {
    let scale = 10_u128.pow(places);
    let steps = (nanos.unsigned_abs() * scale).div_ceil(unit.unsigned_abs());
    let sign = if nanos < 0 { "-" } else { "" };
    let width = places as usize;
    let text = format!("{sign}{}.{:0width$}", steps / scale, steps % scale);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// The powers of ten and of two that turn a number with this suffix into nano-units.
fn suffix_powers(suffix: &str) -> Option<(i64, u32)> {
    if let Some((step, _)) = (0..).zip(DECIMAL_SUFFIXES).find(|(_, s)| *s == suffix) {
        return Some((3 * step, 0));
    }
    if let Some((step, _)) = (0..).zip(BINARY_SUFFIXES).find(|(_, s)| *s == suffix) {
        return Some((9, 10 * step));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((9 + i64::from(exponent), 0))
}

/// `digits × 2^twos × 10^shift`, rounded up. Works digit by digit, so no length overflows.
fn scale_up(mut digits: Vec<u8>, twos: u32, shift: i64) -> i128 {
    digits.reverse();
    let dropped = usize::try_from(-shift).unwrap_or(0).min(digits.len() + 40);
    digits.resize(digits.len().max(dropped), 0);
    let (fraction, whole) = digits.split_at(dropped);
    let mut carry = 0_i128;
    let mut inexact = false;
    for &digit in fraction {
        let product = (i128::from(digit) << twos) + carry;
        inexact |= product % 10 != 0;
        carry = product / 10;
    }
    let append = |sum: i128, &digit: &u8| sum.saturating_mul(10).saturating_add(digit.into());
    let zeros = u32::try_from(shift.max(0)).unwrap_or(u32::MAX);
    (whole.iter().rev().fold(0, append))
        .saturating_mul(1 << twos)
        .saturating_mul(10_i128.saturating_pow(zeros))
        .saturating_add(carry + i128::from(inexact))
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        Self::parse(text).ok_or_else(|| NotAQuantity(text.to_owned()))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let units = self.nanos / NANOS_PER_UNIT;
        let binary = self.binary && self.nanos % NANOS_PER_UNIT == 0 && units.abs() >= 1024;
        let (mut amount, base, mut suffixes) = if binary {
            (units, 1024, BINARY_SUFFIXES.as_slice())
        } else {
            (self.nanos, 1000, DECIMAL_SUFFIXES.as_slice())
        };
        while amount % base == 0 && suffixes.len() > 1 {
            amount /= base;
            suffixes = &suffixes[1..];
        }
        write!(f, "{amount}{}", suffixes[0])
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.spelled_like(other).with(self.nanos + other.nanos)
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.spelled_like(other).with(self.nanos - other.nanos)
    }
}

impl Mul<u32> for Quantity {
    type Output = Self;

    fn mul(self, count: u32) -> Self {
        self.with(self.nanos.saturating_mul(count.into()))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An unquoted number such as 0.1 prints as the digits that were typed, so none is lost.
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.trim().parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn prints_as_kubernetes_does() {
        for (given, canonical) in [
            ("0Mi", "0"),
            ("1000m", "1"),
            ("2.2", "2200m"),
            (".5", "500m"),
            ("5.", "5"),
            ("+1k", "1k"),
            ("-1.5", "-1500m"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("0.5Ki", "512"),
            ("0.001Ki", "1024m"),
            ("40G", "40G"),
            ("1e3", "1k"),
            ("12E-3", "12m"),
            ("1E", "1E"),
            ("0.1n", "1n"),
            ("1e-2000000000", "1n"),
            ("0e2000000000", "0"),
            ("1e999", "9223372036854775807"),
            ("8Ei", "9223372036854775807"),
            ("0.50000000000000000000000000000000000000000000Gi", "512Mi"),
            ("0.0000000000000000001Ei", "115292151n"),
        ] {
            assert_eq!(quantity(given).to_string(), canonical, "{given}");
        }
    }

    #[test]
    fn people_get_short_amounts_that_are_never_too_small() {
        let counts = ["0", "18500m", "100", "1n"].map(|text| quantity(text).as_count());
        assert_eq!(counts, ["0", "18.5", "100", "0.001"]);
        let sizes = ["0", "16", "37376Mi", "1293699904k", "1025Mi", "8Ei"];
        let sizes = sizes.map(|text| quantity(text).as_bytes());
        assert_eq!(sizes, ["0", "16", "36.5Gi", "1.18Ti", "1.01Gi", "8Ei"]);
    }

    #[test]
    fn refuses_what_is_no_quantity() {
        for text in ["", ".", "-", "Gi", "1.2.3", "1gb", "1 Gi", "1e", "1e1.5", "--1", "1é"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn arithmetic_is_exact_and_never_overflows() {
        assert_eq!(quantity("0.1") + quantity("0.2"), quantity("300m"));
        assert_eq!(
            (Quantity::ZERO + quantity("512Mi") * 2 + quantity("256Mi")).to_string(),
            "1280Mi"
        );
        assert_eq!(quantity("8Ei") * u32::MAX + quantity("8Ei"), quantity("8Ei"));
    }

    #[test]
    fn printing_loses_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let suffix =
                random.choice(DECIMAL_SUFFIXES.iter().chain(&BINARY_SUFFIXES).collect::<Vec<_>>());
            let given =
                quantity(&format!("{}.{}{}", random.u16(..), random.u8(..), suffix.unwrap()));
            assert_eq!(quantity(&given.to_string()), given);
        }
    }

    #[test]
    fn unquoted_numbers_are_read_as_typed() {
        let read: Vec<Quantity> = serde_json::from_str("[0.1, 2, 1e9]").unwrap();
        assert_eq!(read, [quantity("100m"), quantity("2"), quantity("1G")]);
    }
}

//! The hours of a period, and the three ways to print them.

use std::collections::BTreeMap;

use clap::ValueEnum;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cli::{layout, output};
use crate::client::prometheus::Prometheus;
use crate::model::api::Resources;
use crate::model::claim::usage::hours::{hours, rounded};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Grouping {
    Namespace,
    Queue,
    Flavor,
    Role,
}

impl Grouping {
    fn name(self) -> &'static str {
        self.into()
    }

    fn label(self) -> &'static str {
        if self == Self::Queue { "cluster_queue" } else { self.name() }
    }
}

pub struct Sheet {
    keys: Vec<Grouping>,
    /// By the keys' values, and then the resource.
    rows: BTreeMap<(Vec<String>, String), Hours>,
}

#[derive(Default)]
struct Hours {
    reserved: f64,
    used: f64,
}

impl Hours {
    /// The share of the reserved hours that no pod used.
    fn wasted(&self) -> Option<f64> {
        if self.reserved > 0.0 { Some((1.0 - self.used / self.reserved).max(0.0)) } else { None }
    }
}

/// A PromQL expression for what each series of the counter gained in the last `milliseconds`.
///
/// `increase` guesses at both ends of a series, and misses what a new one had by its first scrape.
/// Use `increase` only where a restart has reset the counter. Otherwise the gain is the last value,
/// less the one from before the period, if there is one and the counter has not been reset since.
fn gain(counter: &str, milliseconds: i128) -> String {
    let range = format!("{counter}[{milliseconds}ms]");
    let last = format!("max_over_time({range})");
    let before = format!("last_over_time({counter}[1d] offset {milliseconds}ms)");
    let baseline = format!("({before} <= min_over_time({range})) or 0 * {last}");
    format!("(({last} - ({baseline})) unless resets({range}) > 0) or increase({range})")
}

impl Sheet {
    pub async fn read(
        prometheus: &mut Prometheus,
        keys: Vec<Grouping>,
        start: Timestamp,
        end: Timestamp,
    ) -> anyhow::Result<Self> {
        let mut rows = BTreeMap::<_, Hours>::new();
        let by = keys.iter().map(|key| key.label()).join(", ");
        let milliseconds = end.duration_since(start).as_millis().max(1);
        for which in ["reserved", "used"] {
            let gain = gain(&format!("rayquota_resource_{which}_seconds_total"), milliseconds);
            let query = format!("sum by ({by}, resource) ({gain}) > 0");
            for (labels, seconds) in prometheus.query(&query, end).await? {
                let label = |name: &str| labels.get(name).cloned().unwrap_or_default();
                let values = keys.iter().map(|key| label(key.label())).collect();
                let row = rows.entry((values, label("resource"))).or_default();
                let cell = if which == "used" { &mut row.used } else { &mut row.reserved };
                *cell = hours(&label("resource"), seconds);
            }
        }
        Ok(Self { keys, rows })
    }

    pub fn table(&self) -> String {
        let names = self.keys.iter().map(|key| key.name());
        let header = names.chain(["resource", "reserved", "used", "wasted"]).map(str::to_uppercase);
        let rows = self.rows.iter().sorted_by_key(|((values, resource), _)| {
            (values, !Resources::is_accelerator(resource))
        });
        let rows = rows.map(|((values, resource), hours)| {
            let unit = if Resources::is_in_bytes(resource) { "Gi" } else { "" };
            let [reserved, used] = [hours.reserved, hours.used].map(|all| rounded(all) + unit);
            let wasted = hours.wasted().map(|share| format!("{:.1}%", share * 100.0));
            let rest = [resource.clone(), reserved, used, wasted.unwrap_or_default()];
            let cells = values.iter().cloned().chain(rest);
            cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }).collect()
        });
        layout::table(&[header.collect()].into_iter().chain(rows).collect_vec())
    }

    fn columns(&self) -> impl Iterator<Item = &'static str> {
        let rest = ["resource", "unit", "reserved", "used", "wastedShare"];
        self.keys.iter().map(|key| key.name()).chain(rest)
    }

    fn records(&self) -> impl Iterator<Item = Vec<Value>> {
        let number = |exact: f64| (exact * 1e6).round() / 1e6;
        self.rows.iter().map(move |((values, resource), hours)| {
            let unit = if Resources::is_in_bytes(resource) { "GiB-hours" } else { "hours" };
            let texts = values.iter().map(String::as_str).chain([resource, unit]);
            let numbers = [Some(hours.reserved), Some(hours.used), hours.wasted()];
            texts.map(Value::from).chain(numbers.map(|exact| json!(exact.map(number)))).collect()
        })
    }

    pub fn json(&self) -> Value {
        self.records().map(|record| Value::from_iter(self.columns().zip(record))).collect()
    }

    pub fn csv(&self) -> String {
        let lines = self.records().map(|record| record.iter().map(csv_cell).join(","));
        [self.columns().join(",")].into_iter().chain(lines).map(|line| line + "\n").collect()
    }
}

fn csv_cell(value: &Value) -> String {
    let Value::String(text) = value else {
        return value.as_f64().map(|number| number.to_string()).unwrap_or_default();
    };
    let mut text = output::printable(text);
    // A spreadsheet would run such a cell as a formula.
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        text.insert(0, '\'');
    }
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text_in_a_spreadsheet() {
        let cells = ["team-a", "=1+1", "a,\"b\"", "a\nb"].map(|text| csv_cell(&text.into()));
        assert_eq!(cells, ["team-a", "'=1+1", "\"a,\"\"b\"\"\"", "a\\nb"]);
    }
}

//! The hours of a period, and the three ways to print them.

use std::collections::BTreeMap;

use clap::ValueEnum;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::counters::{self, Gain};
use super::scope::{Scope, own_value};
use super::targets::Targets;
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
    /// Why the hours may be wrong.
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Hours {
    reserved: f64,
    used: f64,
    /// `None` if it was counted by a release that did not know of it.
    unscheduled: Option<f64>,
}

impl Hours {
    /// The share of the reserved hours that no pod used.
    fn wasted(&self) -> Option<f64> {
        if self.reserved > 0.0 { Some((1.0 - self.used / self.reserved).max(0.0)) } else { None }
    }
}

impl Sheet {
    pub async fn read(
        prometheus: &mut Prometheus,
        scope: &Scope,
        keys: Vec<Grouping>,
        start: Timestamp,
        end: Timestamp,
    ) -> anyhow::Result<Self> {
        let targets = Targets::read(prometheus, scope, start, end).await?;
        let mut read = async |which: &str| {
            let counter = format!("rayquota_resource_{which}_seconds_total");
            counters::read(prometheus, scope, &targets, &counter, (start, end)).await
        };
        let reserved = read("reserved").await?;
        let used = read("used").await?;
        let unscheduled = read("unscheduled").await?;

        let mut sheet = Self { keys, rows: BTreeMap::new(), warnings: doubts(&reserved) };
        sheet.add(&reserved, |row| &mut row.reserved);
        sheet.add(&used, |row| &mut row.used);
        sheet.add(&unscheduled, |row| row.unscheduled.get_or_insert_default());
        sheet.rows.retain(|_, row| row.reserved > 0.0 || row.used > 0.0);
        if targets.has_several_installations() {
            let warning = "several installations led at once, and their hours are added up; choose one with --selector";
            sheet.warnings.push(warning.to_owned());
        }
        if sheet.rows.is_empty() && scope.is_narrowed() {
            sheet.warnings.push("no hours match --namespace or --selector".to_owned());
        }
        Ok(sheet)
    }

    fn add(&mut self, gains: &[Gain], column: fn(&mut Hours) -> &mut f64) {
        for Gain { labels, seconds, .. } in gains {
            let values = self.keys.iter().map(|key| own_value(labels, key.label()).to_owned());
            let resource = own_value(labels, "resource");
            let row = self.rows.entry((values.collect(), resource.to_owned())).or_default();
            *column(row) += hours(resource, *seconds);
        }
    }

    pub fn table(&self) -> String {
        let names = self.keys.iter().map(|key| key.name());
        let header = names
            .chain(["resource", "reserved", "used", "wasted", "unscheduled"])
            .map(str::to_uppercase);
        let rows = self.rows.iter().sorted_by_key(|((values, resource), _)| {
            (values, !Resources::is_accelerator(resource))
        });
        let rows = rows.map(|((values, resource), hours)| {
            let [reserved, used] = [hours.reserved, hours.used].map(|all| readable(resource, all));
            let unscheduled = hours.unscheduled.map(|all| readable(resource, all));
            let wasted = hours.wasted().map(|share| format!("{:.1}%", share * 100.0));
            let rest = [
                resource.clone(),
                reserved,
                used,
                wasted.unwrap_or_default(),
                unscheduled.unwrap_or_default(),
            ];
            let cells = values.iter().cloned().chain(rest);
            cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }).collect()
        });
        layout::table(&[header.collect()].into_iter().chain(rows).collect_vec())
    }

    fn columns(&self) -> impl Iterator<Item = &'static str> {
        let rest = ["resource", "unit", "reserved", "used", "wastedShare", "unscheduled"];
        self.keys.iter().map(|key| key.name()).chain(rest)
    }

    fn records(&self) -> impl Iterator<Item = Vec<Value>> {
        let number = |exact: f64| (exact * 1e6).round() / 1e6;
        self.rows.iter().map(move |((values, resource), hours)| {
            let unit = if Resources::is_in_bytes(resource) { "GiB-hours" } else { "hours" };
            let texts = values.iter().map(String::as_str).chain([resource, unit]);
            let numbers =
                [Some(hours.reserved), Some(hours.used), hours.wasted(), hours.unscheduled];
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

fn readable(resource: &str, hours: f64) -> String {
    rounded(hours) + if Resources::is_in_bytes(resource) { "Gi" } else { "" }
}

fn doubts(reserved: &[Gain]) -> Vec<String> {
    let mut left_out = BTreeMap::<&str, f64>::new();
    for gain in reserved.iter().filter(|gain| gain.left_out > 0.0) {
        let resource = own_value(&gain.labels, "resource");
        *left_out.entry(resource).or_default() += hours(resource, gain.left_out);
    }
    let mut warnings = Vec::new();
    if !left_out.is_empty() {
        let amounts = left_out.iter().map(|(name, all)| format!("{name} {}", readable(name, *all)));
        warnings.push(format!(
            "some series first appear with hours that may be from before the period, as when labels change. Those hours are left out, so up to these may be missing: {}",
            amounts.format(", ")
        ));
    }
    if reserved.iter().any(|gain| gain.is_inexact) {
        let warning = "a replica restarted while it was scraped under two sets of labels, so its hours may be inexact; choose one set with --selector";
        warnings.push(warning.to_owned());
    }
    warnings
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

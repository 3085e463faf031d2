//! `rayquota usage`: the resource-hours that Prometheus has stored.

mod access;
mod counters;
mod coverage;
mod grid;
mod period;
mod scope;
mod sheet;
mod targets;

use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;

use super::output;
use access::Access;
use coverage::Coverage;
use period::Period;
use scope::Scope;
use sheet::{Grouping, Sheet};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    scope: Scope,
    /// What to sum by; several may be given, with commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "namespace")]
    by: Vec<Grouping>,
    /// How to print it
    #[arg(long, short, value_enum, default_value_t = SheetFormat::Table)]
    output: SheetFormat,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, ValueEnum)]
enum SheetFormat {
    Table,
    Csv,
    Json,
}

pub async fn usage(options: &Options) -> anyhow::Result<ExitCode> {
    let keys = options.by.iter().sorted().dedup().count();
    ensure!(keys == options.by.len(), "--by names a key twice");
    let mut prometheus = options.access.open()?;
    let now = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
    let (start, end) = options.period.bounds(now)?;

    let read = async {
        let Options { scope, by, .. } = options;
        let coverage = Coverage::read(&mut prometheus, scope, start, end).await?;
        let sheet = Sheet::read(&mut prometheus, scope, by.clone(), coverage.start, end).await?;
        anyhow::Ok((sheet, coverage))
    };
    let failed = || format!("cannot get usage from Prometheus at {}", options.access.prometheus);
    let (sheet, coverage) = read.await.with_context(failed)?;

    let theirs = prometheus.warnings.iter().sorted().dedup();
    let mut warnings = coverage.warnings();
    warnings.extend_from_slice(&sheet.warnings);
    warnings.extend(theirs.map(|warning| format!("Prometheus says: {warning}")));
    for warning in &warnings {
        output::complain("warning", warning);
    }
    output::say(&match options.output {
        SheetFormat::Table => {
            format!("Resource-hours from {:.0} to {end:.0}\n\n{}", coverage.start, sheet.table())
        }
        SheetFormat::Csv => sheet.csv(),
        SheetFormat::Json => {
            let all = json!({
                "start": coverage.start,
                "end": end,
                "gaps": coverage.gaps,
                "warnings": warnings,
                "usage": sheet.json(),
            });
            format!("{all:#}\n")
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

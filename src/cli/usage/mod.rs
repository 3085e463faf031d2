//! `rayquota usage`: the resource-hours that Prometheus has stored.

mod coverage;
mod sheet;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use clap::{Args, ValueEnum};
use http::Uri;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use super::output;
use crate::client::prometheus::Prometheus;
use crate::model::duration;
use coverage::Coverage;
use sheet::{Grouping, Sheet};

#[derive(Args)]
pub struct Options {
    /// The Prometheus that scrapes rayquota
    #[arg(long, value_parser = url, value_name = "URL")]
    prometheus: Uri,
    /// How far back to look
    #[arg(long, default_value = "7d", value_parser = duration::parse, value_name = "TIME")]
    since: SignedDuration,
    /// What to sum by; several may be given, with commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "namespace")]
    by: Vec<Grouping>,
    /// A file with a bearer token for Prometheus
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A PEM file with the CA of Prometheus's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// How to print it
    #[arg(long, short, value_enum, default_value_t = SheetFormat::Table)]
    output: SheetFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum SheetFormat {
    Table,
    Csv,
    Json,
}

fn url(text: &str) -> Result<Uri, &'static str> {
    const EXPECTED: &str = "expected a URL such as http://localhost:9090";
    let Ok(url) = text.parse::<Uri>() else { return Err(EXPECTED) };
    if !matches!(url.scheme_str(), Some("http" | "https")) || url.query().is_some() {
        return Err(EXPECTED);
    }
    if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err("a user and password are not supported; use --token-file");
    }
    Ok(url)
}

pub async fn usage(options: &Options) -> anyhow::Result<ExitCode> {
    let keys = options.by.iter().sorted().dedup().count();
    ensure!(keys == options.by.len(), "--by names a key twice");
    let token = options.token_file.as_deref().map(|path| named(path, read_token)).transpose()?;
    let authorities = options.certificate_authority.as_deref();
    let authorities = authorities.map(|path| named(path, read_certificates)).transpose()?;
    let mut prometheus = Prometheus::new(&options.prometheus, token, authorities)?;
    let end = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
    let start = end.checked_sub(options.since).ok().filter(|start| start.as_second() > 0);
    let start = start.context("--since reaches back before 1970")?;

    let read = async {
        let coverage = Coverage::read(&mut prometheus, start, end).await?;
        let keys = options.by.clone();
        anyhow::Ok((Sheet::read(&mut prometheus, keys, coverage.start, end).await?, coverage))
    };
    let failed = || format!("cannot get usage from Prometheus at {}", options.prometheus);
    let (sheet, coverage) = read.await.with_context(failed)?;

    let theirs = prometheus.warnings.iter().sorted().dedup();
    let mut warnings = coverage.warnings();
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

fn named<T>(path: &Path, read: fn(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    read(path).with_context(|| path.display().to_string())
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let token = fs::read_to_string(path)?.trim().to_owned();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_token, "it must hold a token and nothing else");
    Ok(token)
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<Vec<u8>>> {
    let pem = fs::read(path)?;
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(&pem).map_ok(|der| der.to_vec()).try_collect()?;
    ensure!(!all.is_empty(), "it holds no PEM certificate");
    Ok(all)
}

//! `rayquota run`: the controller's flags and its logging.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::options::{self, ConfigOptions, Connection};
use crate::controller::listen::BindAddress;
use crate::controller::startup::replica::{self, ReplicaSettings};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    config: ConfigOptions,
    /// The namespace that rayquota is installed in
    #[arg(long, default_value = "rayquota-system", value_parser = options::namespace)]
    namespace: String,
    /// Who reserves the quota
    #[arg(long, value_enum, default_value_t = Admitter::Kueue)]
    admission: Admitter,
    /// Where the webhook listens
    #[arg(long, default_value = ":9443", value_name = "[IP]:PORT")]
    webhook_bind_address: BindAddress,
    /// A folder with tls.crt and tls.key to serve, in place of a certificate of rayquota's own
    #[arg(long, value_name = "FOLDER")]
    webhook_cert_dir: Option<PathBuf>,
    /// Where /metrics is served
    #[arg(long, default_value = ":8080", value_name = "[IP]:PORT")]
    metrics_bind_address: BindAddress,
    /// Where /healthz and /readyz are served
    #[arg(long, default_value = ":8081", value_name = "[IP]:PORT")]
    health_probe_bind_address: BindAddress,
    /// How long the webhook serves on after SIGTERM, while traffic moves to other replicas
    #[arg(long, default_value = "0s", value_parser = duration, value_name = "TIME")]
    shutdown_delay: Duration,
    /// How log lines look
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Admitter {
    Kueue,
    /// A small built-in scheduler, for clusters that have Kueue's CRDs and no Kueue
    Embedded,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed =
        text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.ok_or("expected a duration such as 5s")
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let config = options.config.load()?;
    start_logging(&options);
    let settings = ReplicaSettings {
        namespace: options.namespace,
        is_embedded: options.admission == Admitter::Embedded,
        webhook_address: options.webhook_bind_address,
        webhook_cert_dir: options.webhook_cert_dir,
        metrics_address: options.metrics_bind_address,
        health_address: options.health_probe_bind_address,
        shutdown_delay: options.shutdown_delay,
    };
    replica::run(&settings, config, async || options.connection.open().await).await?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging(options: &Options) {
    let filter = Targets::new()
        .with_target("rayquota", options.log_level)
        .with_default(options.log_level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = tracing_subscriber::registry().with(filter);
    match options.log_format {
        LogFormat::Text => logs.with(lines.with_ansi(std::io::stderr().is_terminal())).init(),
        LogFormat::Json => logs.with(lines.json().flatten_event(true)).init(),
    }
}

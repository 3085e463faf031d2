//! `rayquota run`: checks the installation, then wires the parts together.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::{Args, ValueEnum};
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{ConfigOptions, Connection};
use crate::client::ApiClient;
use crate::client::watch::{self, Source};
use crate::controller::endpoints;
use crate::controller::http::serve;
use crate::controller::leader::{self, Inbox};
use crate::controller::lease::{self, Election};
use crate::controller::listen::BindAddress;
use crate::controller::startup::neighbours;
use crate::controller::startup::preflight::{self, Subject};
use crate::controller::state::State;
use crate::controller::webhook::Webhook;
use crate::controller::webhook::certificates::Certificates;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    config: ConfigOptions,
    /// The namespace that rayquota is installed in
    #[arg(long, default_value = "rayquota-system", value_parser = super::namespace)]
    namespace: String,
    /// Who reserves the quota
    #[arg(long, value_enum, default_value_t = Admission::Kueue)]
    admission: Admission,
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
enum Admission {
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
    let mut stop = pin!(stop_signal()?);
    let state = Arc::new(State::new(options.connection.open().await?, config)?);
    let (inbox, mut tasks) = (Arc::new(Inbox::default()), JoinSet::new());
    let listener = bind(options.webhook_bind_address, "the webhook")?;
    let identity = lease::identity(listener.local_addr()?);
    let (webhook, acceptor) = tokio::select! {
        started = start(&options, &state, &inbox, &mut tasks) => started?,
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    let mut election = Election::new(Arc::clone(&state), &options.namespace, identity);
    election.campaign().await;
    state.set_ready(true);
    tracing::info!(accounts_for_cleanup = state.config.accounts_for_cleanup(), "ready");

    let until_stopped = async {
        let admits = options.admission == Admission::Embedded;
        tokio::select! {
            () = election.lead(async || leader::run(&state, &inbox, admits).await) => {}
            () = stop => {}
        }
        state.set_ready(false);
        tokio::join!(election.resign(), tokio::time::sleep(options.shutdown_delay));
    };
    let handler = move |request| Arc::clone(&webhook).handle(request);
    tokio::select! {
        () = serve(listener, Some(acceptor), handler, until_stopped) => Ok(ExitCode::SUCCESS),
        ended = tasks.join_next() => bail!("a task that should run for ever ended: {ended:?}"),
    }
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Starts what every replica runs.
async fn start(
    options: &Options,
    state: &Arc<State>,
    inbox: &Arc<Inbox>,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<(Arc<Webhook>, tokio_rustls::TlsAcceptor)> {
    let listener = bind(options.health_probe_bind_address, "the probes")?;
    tasks.spawn(endpoints::serve_probes(listener, Arc::clone(state)));
    let listener = bind(options.metrics_bind_address, "the metrics")?;
    tasks.spawn(endpoints::serve_metrics(listener, Arc::clone(state)));

    let (api, is_embedded) = (&state.api.patient(), options.admission == Admission::Embedded);
    let own_username = preflight::own_username(api).await?;
    check_installation(api, &own_username, &options.namespace, is_embedded).await?;
    let (versions, settings) = neighbours::discover(api).await?;
    // Not a reason to stop: the webhook fails closed, so that would block every Ray object.
    versions.faults().iter().for_each(|fault| tracing::error!("{fault}"));
    versions.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    Arc::make_mut(&mut state.cache.write().catalog).versions = versions;
    Arc::make_mut(&mut state.cache.write().catalog).kueue = settings;
    let certificates =
        Certificates::start(api.clone(), &options.namespace, options.webhook_cert_dir.clone())
            .await?;
    let acceptor = certificates.acceptor()?;
    tasks.spawn(certificates.keep_fresh());
    fill_cache(state, is_embedded, inbox, tasks).await;
    Ok((Arc::new(Webhook::new(Arc::clone(state), own_username)), acceptor))
}

async fn check_installation(
    api: &ApiClient,
    user: &str,
    namespace: &str,
    is_embedded: bool,
) -> anyhow::Result<()> {
    let mut faults = preflight::missing_crds(api).await?;
    let missing =
        preflight::missing_permissions(api, Subject::Caller, namespace, is_embedded).await?;
    faults.extend(preflight::describe_missing(user, &missing, is_embedded));
    if is_embedded
        && neighbours::kueue_namespace(api)
            .await
            .or_else(|error| if missing.is_empty() { Err(error) } else { Ok(None) })?
            .is_some()
    {
        faults.push("Kueue is installed, and two schedulers would give the same quota out twice; drop --admission=embedded".to_owned());
    }
    if !faults.is_empty() {
        bail!("{}", faults.join(". Also, "));
    }
    Ok(())
}

/// Starts the watches, and returns when each has listed what there is.
async fn fill_cache(
    state: &Arc<State>,
    is_embedded: bool,
    inbox: &Arc<Inbox>,
    tasks: &mut JoinSet<()>,
) {
    let lists = Source::all(!is_embedded).into_iter().map(|source| {
        let ((filled, is_filled), state, inbox) =
            (oneshot::channel(), Arc::clone(state), Arc::clone(inbox));
        tasks.spawn(async move {
            watch::follow(&state.api, &state.cache, source, None, filled, |touched| {
                inbox.report(touched)
            })
            .await
        });
        is_filled
    });
    join_all(lists.collect::<Vec<_>>()).await;
}

fn bind(address: BindAddress, what: &str) -> anyhow::Result<TcpListener> {
    address.listen().with_context(|| format!("cannot listen on {} for {what}", address.preferred))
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

//! `rayquota run`: checks the installation, then wires the parts together.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, bail};
use clap::{Args, ValueEnum};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::{join_all, pending, ready};
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{ConfigOptions, Connection};
use crate::cluster::Cluster;
use crate::controller::watch::{self, Source};
use crate::controller::{self, Request, embedded, preflight};
use crate::http::{Response, respond, serve, text};
use crate::metrics::Metrics;
use crate::state::State;
use crate::webhook::Webhook;
use crate::webhook::certificates::Certificates;
use crate::world::{ClaimId, World};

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
    #[arg(long, default_value = ":9443", value_parser = address, value_name = "[IP]:PORT")]
    webhook_bind_address: SocketAddr,
    /// Where /metrics is served
    #[arg(long, default_value = ":8080", value_parser = address, value_name = "[IP]:PORT")]
    metrics_bind_address: SocketAddr,
    /// Where /healthz and /readyz are served
    #[arg(long, default_value = ":8081", value_parser = address, value_name = "[IP]:PORT")]
    health_probe_bind_address: SocketAddr,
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

fn address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse().map_err(|_| "expected an address such as 127.0.0.1:8080 or :8080".to_owned())
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let config = options.config.load()?;
    start_logging(&options);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let cluster = options.connection.open().await?;
    let metrics = Metrics::new(&config)?;
    let state = Arc::new(State {
        cluster,
        config,
        cache: World::default().into(),
        metrics,
        is_ready: false.into(),
    });

    let mut tasks = JoinSet::new();
    let listener = bind(options.webhook_bind_address, "the webhook").await?;
    let (webhook, acceptor) = tokio::select! {
        started = start(&options, &state, &mut tasks) => started?,
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    state.is_ready.store(true, Ordering::Relaxed);
    tracing::info!(accounts_for_cleanup = state.config.accounts_for_cleanup(), "ready");
    tokio::select! {
        () = serve(listener, Some(acceptor), move |request| Arc::clone(&webhook).handle(request), stop) => Ok(ExitCode::SUCCESS),
        ended = tasks.join_next() => bail!("a task that should run for ever ended: {ended:?}"),
    }
}

async fn start(
    options: &Options,
    state: &Arc<State>,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<(Arc<Webhook>, tokio_rustls::TlsAcceptor)> {
    for (address, what, handler) in [
        (options.health_probe_bind_address, "the probes", probe as fn(&State, &str) -> Response),
        (options.metrics_bind_address, "the metrics", scrape),
    ] {
        let state = Arc::clone(state);
        let handler = move |request: http::Request<_>| ready(handler(&state, request.uri().path()));
        tasks.spawn(serve(bind(address, what).await?, None, handler, pending()));
    }
    let (cluster, is_embedded) = (&state.cluster, options.admission == Admission::Embedded);
    let own_username = preflight::own_username(cluster).await?;
    check_installation(cluster, &own_username, &options.namespace, is_embedded).await?;
    if let Some(limit) = preflight::pod_set_limit(cluster).await? {
        Arc::make_mut(&mut state.cache.write().catalog).pod_set_limit = limit;
    }
    let certificates = Certificates::start(cluster.clone(), &options.namespace).await?;
    let acceptor = certificates.acceptor();
    tasks.spawn(certificates.keep_fresh());

    let ((sender, requests), changed) = (unbounded(), Arc::new(Notify::new()));
    fill_cache(state, is_embedded, &sender, &changed, tasks).await;
    tasks.spawn(controller::run(Arc::clone(state), requests, sender));
    if is_embedded {
        tasks.spawn(embedded::run(Arc::clone(state), changed));
    }
    Ok((Arc::new(Webhook { state: Arc::clone(state), own_username }), acceptor))
}

async fn check_installation(
    cluster: &Cluster,
    user: &str,
    namespace: &str,
    is_embedded: bool,
) -> anyhow::Result<()> {
    let mut faults = preflight::missing_crds(cluster).await?;
    let missing = preflight::missing_permissions(cluster, None, namespace, is_embedded).await?;
    faults.extend(preflight::describe_missing(user, &missing, is_embedded));
    if is_embedded
        && preflight::kueue_namespace(cluster)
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
    requests: &UnboundedSender<Request>,
    changed: &Arc<Notify>,
    tasks: &mut JoinSet<()>,
) {
    let lists = Source::all(is_embedded).into_iter().map(|source| {
        let ((filled, is_filled), requests, changed) =
            (oneshot::channel(), requests.clone(), Arc::clone(changed));
        let on_change = move |claims: BTreeSet<ClaimId>| {
            changed.notify_one();
            for message in claims {
                requests
                    .unbounded_send(Request { message, run_at: tokio::time::Instant::now() })
                    .ok();
            }
        };
        let state = Arc::clone(state);
        tasks.spawn(async move {
            watch::follow(&state.cluster, &state.cache, source, None, filled, on_change).await
        });
        is_filled
    });
    join_all(lists.collect::<Vec<_>>()).await;
}

async fn bind(address: SocketAddr, what: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} for {what}"))
}

fn probe(state: &State, path: &str) -> Response {
    match (path, state.is_ready.load(Ordering::Relaxed)) {
        ("/healthz", _) | ("/readyz", true) => text(StatusCode::OK, "ok\n"),
        ("/readyz", false) => text(StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        _ => text(StatusCode::NOT_FOUND, "try /healthz or /readyz\n"),
    }
}

fn scrape(state: &State, path: &str) -> Response {
    if path != "/metrics" {
        return text(StatusCode::NOT_FOUND, "try /metrics\n");
    }
    let cache = state.cache.read();
    let context = state.context(&cache);
    // Figures from a cache that is still filling would be wrong, which is worse than missing.
    match state.metrics.render(state.is_ready.load(Ordering::Relaxed).then_some((&cache, &context)))
    {
        Ok(page) => respond(StatusCode::OK, prometheus::TEXT_FORMAT, page),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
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

//! A replica's life: check the installation, fill the cache, serve and campaign, then stop.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::neighbours;
use super::preflight::{self, Grantee};
use super::signals::stop_signal;
use super::work_thread::WorkThread;
use crate::client::ApiClient;
use crate::client::watch::{self, Source};
use crate::controller::built_in::{Follower, Kueue};
use crate::controller::http::serve;
use crate::controller::leader::{self, Inbox};
use crate::controller::lease::{self, Election};
use crate::controller::listen::BindAddress;
use crate::controller::state::ReplicaState;
use crate::controller::webhook::Webhook;
use crate::controller::webhook::certificates::Certificates;
use crate::controller::{endpoints, panics};
use crate::model::config::{BuiltIn, Config};

/// What the flags of `rayquota run` say.
pub struct ReplicaSettings {
    pub namespace: String,
    /// Whether rayquota admits Workloads itself, in place of Kueue.
    pub is_embedded: bool,
    pub webhook_address: BindAddress,
    pub webhook_cert_dir: Option<PathBuf>,
    pub metrics_address: BindAddress,
    pub health_address: BindAddress,
    pub shutdown_delay: Duration,
}

/// Runs until the process is told to stop. Signals are caught before `connect` begins.
pub async fn run(
    settings: &ReplicaSettings,
    config: Config,
    connect: impl AsyncFn() -> anyhow::Result<ApiClient>,
) -> anyhow::Result<()> {
    let mut stop = pin!(stop_signal()?);
    let state = Arc::new(ReplicaState::new(connect().await?, connect().await?, config)?);
    panics::report_to(state.metrics.panics.clone());
    let inbox = Arc::new(Inbox::default());
    let work = {
        let state = Arc::clone(&state);
        let inbox = Arc::clone(&inbox);
        let is_embedded = settings.is_embedded;
        WorkThread::start(async move || leader::run(&state, &inbox, is_embedded).await)?
    };
    let mut tasks = JoinSet::new();
    let listener = bind(settings.webhook_address, "the webhook")?;
    let identity = lease::identity(listener.local_addr()?);
    let (webhook, acceptor) = tokio::select! {
        started = start(settings, &state, &inbox, &work, &mut tasks) => started?,
        () = &mut stop => return Ok(()),
    };
    let mut election = Election::new(Arc::clone(&state), &settings.namespace, identity);
    election.campaign().await;
    state.set_ready(true);
    tracing::info!(accounts_for_cleanup = state.config.accounts_for_cleanup(), "ready");

    let until_stopped = async {
        tokio::select! {
            () = election.lead(async || work.lead().await) => {}
            () = stop => {}
        }
        state.set_ready(false);
        tokio::join!(election.resign(), tokio::time::sleep(settings.shutdown_delay));
    };
    let handler = move |request| Arc::clone(&webhook).handle(request);
    tokio::select! {
        () = serve(listener, Some(acceptor), handler, until_stopped) => Ok(()),
        ended = tasks.join_next() => bail!("a task that should run for ever ended: {ended:?}"),
    }
}

/// Starts what every replica runs, whether or not it leads.
async fn start(
    settings: &ReplicaSettings,
    state: &Arc<ReplicaState>,
    inbox: &Arc<Inbox>,
    work: &WorkThread,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<(Arc<Webhook>, TlsAcceptor)> {
    let listener = bind(settings.health_address, "the probes")?;
    tasks.spawn(endpoints::serve_probes(listener, Arc::clone(state)));
    let listener = {
        let _on_work_thread = work.runtime.enter();
        bind(settings.metrics_address, "the metrics")?
    };
    tasks.spawn_on(endpoints::serve_metrics(listener, Arc::clone(state)), &work.runtime);
    let pulsing = Arc::clone(state);
    tasks.spawn_on(async move { pulsing.health.pulse().await }, &work.runtime);

    let api = &state.api.patient();
    let own_username = preflight::own_username(api).await?;
    check_installation(api, &own_username, &settings.namespace, settings.is_embedded).await?;
    let (versions, kueue) = neighbours::discover(api).await?;
    // These faults do not stop us: the webhook fails closed, so that would block every Ray object.
    versions.faults().iter().for_each(|fault| tracing::error!("{fault}"));
    versions.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    Arc::make_mut(&mut state.cache.write().catalog).versions = versions;
    Arc::make_mut(&mut state.cache.write().catalog).kueue = kueue;
    let certificates =
        Certificates::start(api.clone(), &settings.namespace, settings.webhook_cert_dir.clone())
            .await?;
    let acceptor = certificates.acceptor()?;
    tasks.spawn(certificates.keep_fresh());
    fill_cache(state, settings.is_embedded, inbox, work, tasks).await;
    follow_built_in(state, inbox, work, tasks).await?;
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
        preflight::missing_permissions(api, Grantee::Caller, namespace, is_embedded).await?;
    faults.extend(preflight::describe_missing(user, &missing, is_embedded));
    if is_embedded {
        match neighbours::kueue_namespace(api).await {
            Ok(Some(_)) => faults.push("Kueue is installed, and two schedulers would give the same quota out twice; drop --admission=embedded".to_owned()),
            Err(error) if missing.is_empty() => return Err(error.into()),
            // A missing permission may be why the lookup failed, and is among the faults already.
            Err(_) | Ok(None) => {}
        }
    }
    if !faults.is_empty() {
        bail!("{}", faults.join(". Also, "));
    }
    Ok(())
}

/// Starts the watches, and returns when each has listed what there is.
async fn fill_cache(
    state: &Arc<ReplicaState>,
    is_embedded: bool,
    inbox: &Arc<Inbox>,
    work: &WorkThread,
    tasks: &mut JoinSet<()>,
) {
    let mut first_lists = Vec::new();
    for source in Source::all(!is_embedded) {
        let (filled, first_list) = oneshot::channel();
        first_lists.push(first_list);
        let state = Arc::clone(state);
        let inbox = Arc::clone(inbox);
        let health = state.health.add_watch(source.name());
        let watch = async move {
            let ReplicaState { work_api, cache, .. } = &*state;
            let report = |touched| inbox.report(touched);
            watch::follow_with_health(work_api, cache, source, &health, filled, report).await
        };
        tasks.spawn_on(watch, &work.runtime);
    }
    join_all(first_lists).await;
}

/// Learns which objects Kueue's built-in integration is in charge of, and keeps that up to date.
async fn follow_built_in(
    state: &Arc<ReplicaState>,
    inbox: &Arc<Inbox>,
    work: &WorkThread,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<()> {
    if state.config.trial {
        state.cache.write().set_built_in(BuiltIn::in_trial());
    } else if let Some(kueue) = Kueue::find(&state.api.patient()).await? {
        let state = Arc::clone(state);
        let inbox = Arc::clone(inbox);
        let (looked, first_look) = oneshot::channel();
        let following = async move {
            let follower = Follower::start(kueue, &state).await;
            looked.send(()).ok();
            follower.run(&state, |touched| inbox.report(touched)).await
        };
        tasks.spawn_on(following, &work.runtime);
        first_look.await?;
    }
    Ok(())
}

fn bind(address: BindAddress, what: &str) -> anyhow::Result<TcpListener> {
    address.listen().with_context(|| format!("cannot listen on {} for {what}", address.preferred))
}

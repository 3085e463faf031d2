//! The health probes and `/metrics`.

use std::future::{pending, ready};
use std::sync::Arc;

use http::{Request, StatusCode};
use tokio::net::TcpListener;

use super::http::{Response, respond, serve, text};
use super::metrics::Tally;
use super::state::ReplicaState;
use super::{metering, panics};

/// A scrape lets other work run after this many claims, which take a few milliseconds. The watches
/// and the leader's loops share its thread.
const CLAIMS_PER_TURN: usize = 64;

pub async fn serve_probes(listener: TcpListener, state: Arc<ReplicaState>) {
    let handler = move |request: Request<_>| ready(probe(&state, request.uri().path()));
    serve(listener, None, handler, pending()).await;
}

pub async fn serve_metrics(listener: TcpListener, state: Arc<ReplicaState>) {
    let handler =
        move |request: Request<_>| scrape(Arc::clone(&state), request.uri().path().to_owned());
    serve(listener, None, handler, pending()).await;
}

fn probe(state: &ReplicaState, path: &str) -> Response {
    match path {
        "/readyz" if !state.is_ready() => {
            text(StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n")
        }
        "/healthz" if state.health.needs_restart() => {
            text(StatusCode::SERVICE_UNAVAILABLE, "the work thread is stuck\n")
        }
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
        _ => text(StatusCode::NOT_FOUND, "try /healthz or /readyz\n"),
    }
}

async fn scrape(state: Arc<ReplicaState>, path: String) -> Response {
    if path != "/metrics" {
        return text(StatusCode::NOT_FOUND, "try /metrics\n");
    }
    // The meter comes first, since Prometheus dates a sample by the start of the scrape.
    metering::prepare_scrape(&state);
    for (watch, time) in state.health.watches() {
        state.metrics.watch_broken.with_label_values(&[watch]).set(time.as_secs_f64().floor());
    }
    match tally(&state).await.and_then(|tally| state.metrics.render(tally)) {
        Ok(page) => respond(StatusCode::OK, prometheus::TEXT_FORMAT, page),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

async fn tally(state: &ReplicaState) -> prometheus::Result<Option<Tally>> {
    if !state.leads() {
        return Ok(None);
    }
    let (mut tally, claims) = {
        let cache = state.cache.read();
        (Tally::new(&cache, &state.context(&cache))?, Vec::from_iter(cache.claims()))
    };
    for ids in claims.chunks(CLAIMS_PER_TURN) {
        tokio::task::yield_now().await;
        let cache = state.cache.read();
        let context = state.context(&cache);
        for id in ids {
            panics::contain(|| tally.add(&cache.claim(id), &context));
        }
    }
    Ok(Some(tally))
}

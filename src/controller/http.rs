//! A small HTTP/1 server, with or without TLS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, StatusCode};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub type Response = http::Response<Full<Bytes>>;

/// The API server drops an unused connection sooner, so we never close one that it is about to use.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// The TLS handshake may take this long, and so may the head of the first request.
const GREETING: Duration = Duration::from_secs(5);
/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 32 << 10;
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, message: impl Into<Bytes>) -> Response {
    respond(status, "text/plain; charset=utf-8", message)
}

/// Serves until `stop`, then lets the requests in flight finish.
pub async fn serve<H, F>(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    handler: H,
    stop: impl Future<Output = ()>,
) where
    H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let connections = GracefulShutdown::new();
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept = async {
        while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
            let socket = match listener.accept().await {
                Ok((socket, _)) => socket,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            socket.set_nodelay(true).ok();
            let tls = tls.clone();
            let handler = handler.clone();
            let watcher = connections.watcher();
            tokio::spawn(async move {
                let _permit = permit;
                match tls {
                    None => converse(socket, handler, watcher).await,
                    Some(tls) => match timeout(GREETING, tls.accept(socket)).await {
                        Ok(Ok(stream)) => converse(stream, handler, watcher).await,
                        failure => tracing::debug!(?failure, "TLS handshake failed"),
                    },
                }
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(listener);
    timeout(SHUTDOWN_DEADLINE, connections.shutdown()).await.ok();
}

async fn converse<H, F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: H,
    watcher: Watcher,
) where
    H: Fn(Request<Incoming>) -> F + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let greeted = Arc::new(Notify::new());
    let greeting = Arc::clone(&greeted);
    let service = service_fn(move |request| {
        greeting.notify_one();
        let response = handler(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut server = http1::Builder::new();
    let connection = server
        .timer(TokioTimer::new())
        .header_read_timeout(KEEP_ALIVE)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        result = watcher.watch(connection) => tracing::trace!(?result, "connection ended"),
        Err(_) = timeout(GREETING, greeted.notified()) => tracing::debug!("no request came"),
    }
}

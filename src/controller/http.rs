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
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub type Response = http::Response<Full<Bytes>>;

/// The API server drops an unused connection after 90 seconds, so we never close one that it is about
/// to use. That goes for a new one too: it opens some for requests that then find another free.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// As long as the API server itself allows.
const HANDSHAKE: Duration = Duration::from_secs(10);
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
                    Some(tls) => match timeout(HANDSHAKE, tls.accept(socket)).await {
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
    let service = service_fn(move |request| {
        let response = handler(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut server = http1::Builder::new();
    let connection = server
        .timer(TokioTimer::new())
        .header_read_timeout(KEEP_ALIVE)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let result = watcher.watch(connection).await;
    tracing::trace!(?result, "connection ended");
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::time::{Instant, sleep};

    use super::*;

    /// For how long the API server keeps a connection in its pool.
    const POOLED: Duration = Duration::from_secs(90);
    const REQUEST: &[u8] = b"POST /mutate HTTP/1.1\r\n\r\n";

    fn connect(connections: &GracefulShutdown) -> DuplexStream {
        let (client, server) = duplex(MAX_HEAD_BYTES);
        let handler = |_| async { text(StatusCode::OK, "") };
        tokio::spawn(converse(server, handler, connections.watcher()));
        client
    }

    #[tokio::test(start_paused = true)]
    async fn a_pooled_connection_stays_open_before_its_first_request_and_after_it() {
        let connections = GracefulShutdown::new();
        let mut client = connect(&connections);
        for _ in 0..2 {
            sleep(POOLED).await;
            client.write_all(REQUEST).await.unwrap();
            let mut reply = Vec::with_capacity(MAX_HEAD_BYTES);
            client.read_buf(&mut reply).await.unwrap();
            assert!(reply.starts_with(b"HTTP/1.1 200"), "{}", reply.escape_ascii());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_without_a_whole_request_is_closed() {
        let connections = GracefulShutdown::new();
        for sent in [&b""[..], b"POST /mut"] {
            let start = Instant::now();
            let mut client = connect(&connections);
            client.write_all(sent).await.unwrap();
            assert_eq!(client.read_to_end(&mut Vec::new()).await.unwrap(), 0);
            assert_eq!(start.elapsed().as_secs(), KEEP_ALIVE.as_secs());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_unused_connection_does_not_hold_up_a_shutdown() {
        let connections = GracefulShutdown::new();
        let _client = connect(&connections);
        sleep(Duration::from_secs(1)).await;
        timeout(Duration::from_secs(1), connections.shutdown()).await.unwrap();
    }
}

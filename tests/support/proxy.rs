//! What a proxy in front of the API server is made of.

use std::path::{Path, PathBuf};

use futures::{Stream, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use serde_json::json;

use super::api::Api;
use super::serving::{Request, Response, streamed};

/// A kubeconfig that leads to a proxy, which adds the credentials.
pub fn kubeconfig(folder: &Path, port: u16) -> PathBuf {
    let config = json!({
        "current-context": "proxy",
        "clusters": [{"name": "proxy", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
        "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
    });
    let path = folder.join(format!("proxy-{port}.kubeconfig"));
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

pub fn is_watch(request: &Request) -> bool {
    request.uri().query().is_some_and(|query| query.contains("watch=true"))
}

pub fn status(code: u16) -> String {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": "Injected", "message": "injected"}).to_string()
}

/// The watch event that makes a client list again.
pub fn expired() -> String {
    format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", status(410))
}

/// The status of the API server's reply, and its lines as they come.
pub async fn forward(
    api: &Api,
    request: Request,
) -> Result<(u16, impl Stream<Item = String> + use<>), String> {
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    let body = body.collect().await.map_err(|error| error.to_string())?.to_bytes();
    let sent = api.client.send(http::Request::from_parts(head, body.into())).await;
    let (head, body) = sent.map_err(|error| error.to_string())?.into_parts();
    let reader = body.into_data_stream().map_err(std::io::Error::other).into_async_read();
    let lines =
        futures::AsyncBufReadExt::lines(reader).take_while(|line| std::future::ready(line.is_ok()));
    Ok((head.status.as_u16(), lines.map(|line| line.unwrap() + "\n")))
}

pub fn relayed((status, lines): (u16, impl Stream<Item = String> + Send + 'static)) -> Response {
    let mut response = streamed(lines);
    *response.status_mut() = status.try_into().unwrap();
    response
}

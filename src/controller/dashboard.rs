//! Asking a cluster's Ray dashboard which jobs are pending or running.
//!
//! The address is that of the cluster's own head pod, never a Service, which a user could point
//! anywhere. The token is the one that this pod is given itself.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Container, Pod, SecretKeySelector};
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::api::{Kind, Ray, keys};
use crate::cluster::{Cluster, Error};
use crate::lifecycle::drain::Answer;

const DEFAULT_PORT: u16 = 8265;
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct Job {
    status: String,
    submission_id: Option<String>,
    job_id: Option<String>,
}

enum Token {
    Known(String),
    /// With the reason, which matters only if the dashboard turns out to want one.
    Unknown(String),
}

/// Fails if the API server does, which says nothing about the dashboard.
pub async fn live_jobs(api: &Cluster, cluster: &Ray) -> Result<Answer, Error> {
    let Some((ip, container)) = head(api, cluster).await? else {
        return Ok(Answer::Silent("it has no running head pod".to_owned()));
    };
    let token = token(api, &cluster.meta.namespace, &container).await?;
    let named =
        container.ports.iter().flatten().find(|port| port.name.as_deref() == Some("dashboard"));
    let port =
        named.and_then(|port| u16::try_from(port.container_port).ok()).unwrap_or(DEFAULT_PORT);
    Ok(match tokio::time::timeout(DEADLINE, ask(SocketAddr::new(ip, port), token)).await {
        Ok(answer) => answer.unwrap_or_else(|error| Answer::Silent(format!("{error:#}"))),
        Err(_) => {
            Answer::Silent(format!("the dashboard gave no answer in {} s", DEADLINE.as_secs()))
        }
    })
}

async fn head(api: &Cluster, cluster: &Ray) -> Result<Option<(IpAddr, Container)>, Error> {
    let selector =
        format!("{}={},{}=head", keys::RAY_CLUSTER, cluster.meta.name, keys::RAY_NODE_TYPE);
    let pods = api.list_whole(Kind::Pod, &cluster.meta.namespace, &selector).await?;
    let locate = |pod: Pod| {
        let owners = pod.metadata.owner_references?;
        let is_its = owners.iter().any(|owner| owner.uid == cluster.meta.uid);
        // The address of a pod that has ended may be another's by now.
        let status =
            pod.status.filter(|status| is_its && status.phase.as_deref() == Some("Running"))?;
        Some((status.pod_ip?.parse().ok()?, pod.spec?.containers.into_iter().next()?))
    };
    Ok(pods.iter().filter_map(|raw| serde_json::from_str(raw.get()).ok()).find_map(locate))
}

async fn token(api: &Cluster, namespace: &str, head: &Container) -> Result<Token, Error> {
    let variable = head.env.iter().flatten().rfind(|variable| variable.name == "RAY_AUTH_TOKEN");
    let source =
        variable.and_then(|variable| variable.value_from.as_ref()?.secret_key_ref.as_ref());
    let Some(SecretKeySelector { name, key, .. }) = source else {
        let unset = || {
            Token::Unknown(
                "the dashboard wants a token, and the head's env has no RAY_AUTH_TOKEN".to_owned(),
            )
        };
        return Ok(variable
            .and_then(|variable| variable.value.clone())
            .map_or_else(unset, Token::Known));
    };
    let secret: Value = match api
        .get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}"))
        .await
    {
        Err(error) if error.code() == Some(403) => {
            return Ok(Token::Unknown(format!(
                "rayquota may not read its token from Secret {name}; ask an admin to apply manifests/read-tokens.yaml"
            )));
        }
        other => other?.unwrap_or_default(),
    };
    let bytes = secret["data"][key].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
    let missing = || Token::Unknown(format!("Secret {name} does not exist, or has no {key}"));
    Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map_or_else(missing, Token::Known))
}

/// Follows no redirect and uses no proxy. No error quotes the reply, since errors reach users.
async fn ask(address: SocketAddr, token: Token) -> anyhow::Result<Answer> {
    let mut request = Request::get("/api/jobs/").header(HOST, address.to_string());
    let if_locked = match token {
        Token::Known(token) => {
            request = request.header("x-ray-authorization", format!("Bearer {}", token.trim()));
            "the dashboard refuses the head's token".to_owned()
        }
        Token::Unknown(why) => why,
    };
    let request =
        request.body(Empty::<Bytes>::new()).context("its token is not one line of text")?;
    let socket = TcpStream::connect(address).await.context("cannot reach the dashboard")?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let exchange = async move {
        let response =
            sender.send_request(request).await.context("the dashboard did not answer")?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return Ok(Answer::Locked(if_locked));
            }
            other => bail!("the dashboard answered {other}"),
        }
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| anyhow!("cannot read the dashboard's answer: {error}"))?;
        live_ids(&body.to_bytes()).map(Answer::Jobs)
    };
    tokio::join!(exchange, connection).0
}

fn live_ids(body: &[u8]) -> anyhow::Result<Vec<String>> {
    let jobs: Vec<Job> = serde_json::from_slice(body)
        .ok()
        .context("the dashboard's answer is not a list of jobs")?;
    // A status that we do not know is not an end.
    let live = jobs
        .into_iter()
        .filter(|job| !["SUCCEEDED", "FAILED", "STOPPED"].contains(&job.status.as_str()));
    Ok(live
        .map(|job| {
            job.submission_id
                .unwrap_or_else(|| format!("driver {}", job.job_id.unwrap_or_default()))
        })
        .collect())
}

//! Asking a cluster's Ray dashboard which jobs are pending or running, and whether it is idle.
//!
//! The address is that of the cluster's own head pod, never a Service, which a user could point
//! anywhere. The token is the one that this pod is given itself.

mod replies;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, Secret, SecretKeySelector};
use tokio::net::TcpStream;

use super::{ApiClient, Error};
use crate::decide::activity::drain::{Answer, Unanswered};
use crate::decide::activity::idle::Activity;
use crate::model::api::names::is_label_value;
use crate::model::api::{Kind, Meta, Ray, keys};

const DEFAULT_PORT: u16 = 8265;
/// For all the requests of one look.
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 32 << 20;
const JOBS: &str = "/api/jobs/";
/// Only the detailed form has an actor's resources.
const ACTORS: &str = "/api/v0/actors?detail=true&limit=1000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the dashboard answered {0}")]
    Status(StatusCode),
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

struct Dashboard {
    address: SocketAddr,
    token: Token,
}

enum Token {
    Known(String),
    /// With the reason, which matters only if the dashboard turns out to want one.
    Unknown(String),
}

struct Head {
    ip: IpAddr,
    container: Container,
    is_ready: bool,
}

pub async fn live_jobs(api: &ApiClient, cluster: &Ray) -> Result<Answer, Error> {
    let list = async |dashboard: &Dashboard| Ok(replies::jobs(&dashboard.get(JOBS).await?)?.live);
    ask(api, cluster, list).await
}

pub async fn activity(
    api: &ApiClient,
    cluster: &Ray,
) -> Result<Result<Activity, Unanswered>, Error> {
    ask(api, cluster, Dashboard::activity).await
}

/// Fails if the API server does, which says nothing about the dashboard.
async fn ask<T>(
    api: &ApiClient,
    cluster: &Ray,
    questions: impl AsyncFnOnce(&Dashboard) -> Result<T, Failure>,
) -> Result<Result<T, Unanswered>, Error> {
    let Some(head) = head(api, cluster).await? else {
        let error = "it has no running head pod".to_owned();
        return Ok(Err(Unanswered::Silent { error, is_head_ready: false }));
    };
    let token = token(api, &cluster.meta.namespace, &head.container).await?;
    let dashboard = Dashboard { address: SocketAddr::new(head.ip, port(&head.container)), token };
    let late = |_| Err(anyhow!("the dashboard gave no answer in {} s", DEADLINE.as_secs()).into());
    let answer = tokio::time::timeout(DEADLINE, questions(&dashboard)).await.unwrap_or_else(late);
    Ok(answer.map_err(|failure| match failure {
        Failure::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            Unanswered::Locked(match dashboard.token {
                Token::Known(_) => "the dashboard refuses the head's token".to_owned(),
                Token::Unknown(why) => why,
            })
        }
        other => Unanswered::Silent { error: other.to_string(), is_head_ready: head.is_ready },
    }))
}

/// KubeRay turns `rayStartParams` into a command line, which shows what the running head was told.
fn port(head: &Container) -> u16 {
    let generated =
        head.env.iter().flatten().filter(|variable| variable.name == "KUBERAY_GEN_RAY_START_CMD");
    let scripts = head.command.iter().chain(&head.args).flatten();
    let scripts = scripts.chain(generated.filter_map(|variable| variable.value.as_ref()));
    let mut words = scripts
        .flat_map(|script| script.split([' ', '\n', '=', ';', '"', '\'']))
        .filter(|word| !word.is_empty());
    let told =
        words.find(|word| *word == "--dashboard-port").and_then(|_| words.next()?.parse().ok());
    let named = head.ports.iter().flatten().find(|port| port.name.as_deref() == Some("dashboard"));
    told.or_else(|| named?.container_port.try_into().ok()).unwrap_or(DEFAULT_PORT)
}

async fn head(api: &ApiClient, cluster: &Ray) -> Result<Option<Head>, Error> {
    let Meta { name, namespace, uid, .. } = &cluster.meta;
    if !is_label_value(name) {
        return Ok(None);
    }
    let selector = format!("{}={name},{}=head", keys::RAY_CLUSTER, keys::RAY_NODE_TYPE);
    let pods = api.undecoded(Kind::Pod, namespace).list(&selector).await?;
    let locate = |pod: Pod| {
        let is_its = pod.metadata.owner_references?.iter().any(|owner| owner.uid == *uid);
        // The address of a pod that has ended may be another's by now.
        let status =
            pod.status.filter(|status| is_its && status.phase.as_deref() == Some("Running"))?;
        let is_ready =
            status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
        Some(Head {
            is_ready,
            ip: status.pod_ip?.parse().ok()?,
            container: pod.spec?.containers.into_iter().next()?,
        })
    };
    Ok(pods.iter().filter_map(|raw| serde_json::from_str(raw.json()).ok()).find_map(locate))
}

async fn token(api: &ApiClient, namespace: &str, head: &Container) -> Result<Token, Error> {
    let variable = head.env.iter().flatten().rfind(|variable| variable.name == "RAY_AUTH_TOKEN");
    let source =
        variable.and_then(|variable| variable.value_from.as_ref()?.secret_key_ref.as_ref());
    let Some(SecretKeySelector { name, key, .. }) = source else {
        let unset = "the dashboard wants a token, and the head's env has no RAY_AUTH_TOKEN";
        let value = variable.and_then(|variable| variable.value.clone());
        return Ok(value.map_or_else(|| Token::Unknown(unset.to_owned()), Token::Known));
    };
    let secret = match api.namespaced::<Secret>(namespace).get(name).await {
        Err(error) if error.code() == Some(403) => {
            return Ok(Token::Unknown(format!(
                "rayquota may not read its token from Secret {name}; ask an admin to set the chart's readTokens.enabled, or to apply manifests/read-tokens.yaml"
            )));
        }
        other => other?,
    };
    let bytes = secret.and_then(|secret| Some(secret.data?.remove(key)?.0));
    let missing = || Token::Unknown(format!("Secret {name} does not exist, or has no {key}"));
    Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map_or_else(missing, Token::Known))
}

impl Dashboard {
    /// The cheapest question comes first, and the first sign of work ends the look.
    async fn activity(&self) -> Result<Activity, Failure> {
        let asked_at = Timestamp::now();
        let drivers = replies::drivers(&self.get("/api/component_activities").await?)?;
        if drivers.is_active {
            return Ok(Activity::Busy);
        }
        // This adds the jobs that are pending, and those that never connect to Ray.
        let jobs = replies::jobs(&self.get(JOBS).await?)?;
        if !jobs.live.is_empty()
            || self.serves().await?
            || replies::has_actor_with_resources(&self.get(ACTORS).await?)?
        {
            return Ok(Activity::Busy);
        }
        Ok(Activity::Idle { last_used: drivers.last_used(&jobs, asked_at) })
    }

    async fn serves(&self) -> Result<bool, Failure> {
        match self.get("/api/serve/applications/").await {
            // Ray's answer where Serve is not installed, and so cannot be running.
            Err(Failure::Status(StatusCode::NOT_IMPLEMENTED)) => Ok(false),
            reply => Ok(replies::has_application(&reply?)?),
        }
    }

    /// Follows no redirect and uses no proxy. No error quotes the reply, since errors reach users.
    async fn get(&self, path: &str) -> Result<Bytes, Failure> {
        let mut request = Request::get(path).header(HOST, self.address.to_string());
        if let Token::Known(token) = &self.token {
            request = request.header("x-ray-authorization", format!("Bearer {}", token.trim()));
        }
        let request =
            request.body(Empty::<Bytes>::new()).context("its token is not one line of text")?;
        let socket =
            TcpStream::connect(self.address).await.context("cannot reach the dashboard")?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket))
            .await
            .context("cannot reach the dashboard")?;
        let exchange = async move {
            let response =
                sender.send_request(request).await.context("the dashboard did not answer")?;
            if response.status() != StatusCode::OK {
                return Err(Failure::Status(response.status()));
            }
            let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
            let unread = |error| anyhow!("cannot read the dashboard's answer: {error}");
            Ok(body.map_err(unread)?.to_bytes())
        };
        tokio::join!(exchange, connection).0
    }
}

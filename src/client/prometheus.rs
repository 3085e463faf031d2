//! Prometheus's HTTP API, on the HTTP and TLS client that the API server is called with.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::proxy;

/// A little over Prometheus's own limit for a query, whose error says more.
const DEADLINE: Duration = Duration::from_secs(130);
const MAX_REPLY_BYTES: usize = 256 << 20;
/// A shorter header value is no secret, and hiding it would garble a message.
const SHORTEST_SECRET: usize = 4;

pub struct Prometheus {
    client: kube::Client,
    headers: HeaderMap,
    /// What Prometheus has said of its own answers, such as that they are partial.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct PrometheusReply<T> {
    data: Option<T>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Results<T> {
    result: Vec<T>,
}

/// Epoch seconds, and the value as text.
type Point = (f64, String);
pub type Labels = BTreeMap<String, String>;

/// One series of a range query.
pub struct Series {
    pub labels: Labels,
    pub points: Vec<(Timestamp, f64)>,
}

impl Prometheus {
    /// With no `authorities`, the system's are trusted.
    pub fn new(
        url: &Uri,
        headers: HeaderMap,
        authorities: Option<Vec<Vec<u8>>>,
    ) -> anyhow::Result<Self> {
        let mut config = kube::Config::new(url.clone());
        config.default_retry = false;
        // Plain HTTP must work where the system has no trust store.
        config.root_cert = match authorities {
            None if url.scheme_str() == Some("http") => Some(Vec::new()),
            given => given,
        };
        config.proxy_url = proxy::variable("HTTPS_PROXY").parse().ok();
        Ok(Self { client: proxy::client(config)?, headers, warnings: Vec::new() })
    }

    pub async fn query(
        &mut self,
        query: &str,
        at: Timestamp,
    ) -> anyhow::Result<Vec<(Labels, f64)>> {
        #[derive(Deserialize)]
        struct Sample {
            metric: Labels,
            value: Point,
        }
        let parameters = [("query", query), ("time", &at.to_string())];
        let samples: Results<Sample> = self.get("query", &parameters).await?;
        samples.result.into_iter().map(|one| Ok((one.metric, number(&one.value.1)?))).collect()
    }

    pub async fn query_range(
        &mut self,
        query: &str,
        (start, end): (Timestamp, Timestamp),
        step: SignedDuration,
    ) -> anyhow::Result<Vec<Series>> {
        #[derive(Deserialize)]
        struct Samples {
            metric: Labels,
            values: Vec<Point>,
        }
        let start = start.to_string();
        let end = end.to_string();
        let step = format!("{}ms", step.as_millis());
        let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        let found: Results<Samples> = self.get("query_range", &parameters).await?;
        let point = |(seconds, value): Point| {
            let time = Timestamp::from_millisecond((seconds * 1e3).round() as i64)?;
            anyhow::Ok((time, number(&value)?))
        };
        let series = |Samples { metric, values }| {
            let points = values.into_iter().map(point).collect::<Result<_, _>>()?;
            Ok(Series { labels: metric, points })
        };
        found.result.into_iter().map(series).collect()
    }

    /// Returns text such as `15d` or `15d or 10GiB`. Other servers with this API do not tell.
    pub async fn retention(&mut self) -> Option<String> {
        let mut status: serde_json::Value = self.get("status/runtimeinfo", &[]).await.ok()?;
        serde_json::from_value(status.get_mut("storageRetention")?.take()).ok()
    }

    async fn get<T: DeserializeOwned>(
        &mut self,
        endpoint: &str,
        parameters: &[(&str, &str)],
    ) -> anyhow::Result<T> {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let mut request =
            Request::get(format!("/api/v1/{endpoint}?{query}")).body(Vec::new().into())?;
        request.headers_mut().clone_from(&self.headers);
        let exchange = async {
            let (head, body) = self.client.send(request).await.map_err(root_cause)?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
            anyhow::Ok((head.status, body.map_err(|error| anyhow!("{error}"))?.to_bytes()))
        };
        let late = || format!("no answer in {} s", DEADLINE.as_secs());
        let (status, body) =
            tokio::time::timeout(DEADLINE, exchange).await.with_context(late)??;
        match (status, serde_json::from_slice(&body)) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                bail!(
                    "it answered {status}; give a token that it accepts with --token-file, or the headers that it needs with --header-file"
                )
            }
            (StatusCode::OK, Ok(PrometheusReply { data: Some(data), warnings, .. })) => {
                let warnings = warnings.into_iter().map(|text| redact(text, &self.headers));
                self.warnings.extend(warnings);
                Ok(data)
            }
            (_, Ok(PrometheusReply { error: Some(error), .. })) => {
                bail!("it answered {status}: {}", redact(error, &self.headers))
            }
            _ => bail!(
                "it answered {status}, and not as Prometheus does; give the URL that /api/v1 is under"
            ),
        }
    }
}

fn number(text: &str) -> anyhow::Result<f64> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
    number.context("it gave a value that is not a number")
}

/// A server may quote the headers that it was sent.
fn redact(mut text: String, headers: &HeaderMap) -> String {
    for (name, value) in headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        let secret = match value.split_once(' ') {
            Some((_scheme, credentials)) if name == AUTHORIZATION => credentials,
            _ => &value,
        };
        if secret.len() >= SHORTEST_SECRET {
            text = text.replace(secret, "[hidden]");
        }
    }
    text
}

/// The errors that wrap the root cause say only that a call failed.
fn root_cause(error: kube::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error).root_cause())
}

//! Prometheus's HTTP API, on the HTTP and TLS client that the API server is called with.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::proxy;

/// A little over Prometheus's own limit for a query, whose error says more.
const DEADLINE: Duration = Duration::from_secs(130);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub struct Prometheus {
    client: kube::Client,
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

impl Prometheus {
    /// With no `authorities`, the system's are trusted.
    pub fn new(
        url: &Uri,
        token: Option<String>,
        authorities: Option<Vec<Vec<u8>>>,
    ) -> anyhow::Result<Self> {
        let mut config = kube::Config::new(url.clone());
        config.default_retry = false;
        config.auth_info.token = token.map(Into::into);
        // Plain HTTP must work where the system has no trust store.
        config.root_cert = match authorities {
            None if url.scheme_str() == Some("http") => Some(Vec::new()),
            given => given,
        };
        config.proxy_url = proxy::variable("HTTPS_PROXY").parse().ok();
        Ok(Self { client: proxy::client(config)?, warnings: Vec::new() })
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
        let read = |Sample { metric, value: (_, value) }| {
            let number = value.parse::<f64>().ok().filter(|number| number.is_finite());
            Ok((metric, number.context("it gave a value that is not a number")?))
        };
        samples.result.into_iter().map(read).collect()
    }

    /// The steps from `start` to `end` at which the query has any result.
    pub async fn times_with_data(
        &mut self,
        query: &str,
        (start, end): (Timestamp, Timestamp),
        step: SignedDuration,
    ) -> anyhow::Result<Vec<Timestamp>> {
        #[derive(Deserialize)]
        struct Series {
            values: Vec<Point>,
        }
        let start = start.to_string();
        let end = end.to_string();
        let step = format!("{}ms", step.as_millis());
        let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        let series: Results<Series> = self.get("query_range", &parameters).await?;
        let points = series.result.into_iter().flat_map(|series| series.values);
        let time =
            |(seconds, _): Point| Timestamp::from_millisecond((seconds * 1e3).round() as i64);
        Ok(points.map(time).collect::<Result<_, _>>()?)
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
        let request =
            Request::get(format!("/api/v1/{endpoint}?{query}")).body(Vec::new().into())?;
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
                bail!("it answered {status}; give a token that it accepts with --token-file")
            }
            (StatusCode::OK, Ok(PrometheusReply { data: Some(data), warnings, .. })) => {
                self.warnings.extend(warnings);
                Ok(data)
            }
            (_, Ok(PrometheusReply { error: Some(error), .. })) => {
                bail!("it answered {status}: {error}")
            }
            _ => bail!(
                "it answered {status}, and not as Prometheus does; give the URL that /api/v1 is under"
            ),
        }
    }
}

/// The errors that wrap the root cause say only that a call failed.
fn root_cause(error: kube::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error).root_cause())
}

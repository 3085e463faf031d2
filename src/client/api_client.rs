//! Calls to the API server, each with a deadline.

use std::path::Path;
use std::time::Duration;

use http::{Method, Request};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{kubeconfig, proxy};
use crate::model::api::DecodeError;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(30);
/// Two attempts must fit in the 10 s that the API server waits for the webhook.
const HASTY_DEADLINE: Duration = Duration::from_secs(4);
/// The API server ends each watch after this long, so a longer silence means a dead connection.
pub const WATCH_SECONDS: u32 = 60;

#[derive(Clone)]
pub struct ApiClient {
    pub client: kube::Client,
    /// How often a call is repeated after a fault that may pass.
    retries: u32,
    deadline: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(DecodeError),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same call may succeed later.
    pub fn may_pass(&self) -> bool {
        !matches!(self.code(), Some(400..=428))
    }

    /// The admission webhook that failed or denied the call. A Status has no field for its name.
    pub fn webhook(&self) -> Option<&str> {
        let Self::Refused { message, .. } = self else { return None };
        message.split_once("webhook \"")?.1.split('"').next()
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                // A patch that names the UID of an object that has been replaced is called invalid.
                let mut causes = status.details.iter().flat_map(|details| &details.causes);
                let is_replaced = causes.any(|cause| cause.field == "metadata.uid");
                let code = if is_replaced { 409 } else { status.code };
                Self::Refused { code, message: status.message }
            }
            kube::Error::BuildRequest(why) => Self::Refused { code: 400, message: why.to_string() },
            kube::Error::SerdeError(why) => Self::Unreadable(why.into()),
            other => Self::Unreachable(format!("{:#}", anyhow::Error::new(other))),
        }
    }
}

pub(super) fn unless_absent<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

impl ApiClient {
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let mut config = kubeconfig::load(kubeconfig, context).await?;
        // Every caller retries by deciding anew, which beats repeating a write that has aged.
        config.default_retry = false;
        config.read_timeout = Some(Duration::from_secs(WATCH_SECONDS.into()) + DEADLINE);
        Ok(Self::new(proxy::client(config)?))
    }

    pub fn new(client: kube::Client) -> Self {
        Self { client, retries: 0, deadline: DEADLINE }
    }

    /// A client for the checks at start, where giving up would cost a crash loop's back-off.
    pub fn patient(&self) -> Self {
        Self { retries: 5, ..self.clone() }
    }

    /// A client for the webhook, where a user waits and a failure refuses their write.
    pub fn hasty(&self) -> Self {
        Self { retries: 1, deadline: HASTY_DEADLINE, ..self.clone() }
    }

    /// Every call goes through here, for its deadline and its retries.
    pub(super) async fn send<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let once = || async {
            let late =
                |_| Error::Unreachable(format!("no answer in {} s", self.deadline.as_secs()));
            Ok::<_, Error>(tokio::time::timeout(self.deadline, call()).await.map_err(late)??)
        };
        for attempt in 0..self.retries {
            match once().await {
                Err(error) if error.may_pass() => {
                    tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(attempt)).await
                }
                settled => return settled,
            }
        }
        once().await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<T, Error> {
        self.call_accepting("application/json", method, path, body).await
    }

    pub(super) async fn call_accepting<T: DeserializeOwned>(
        &self,
        accept: &str,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<T, Error> {
        let request = Request::builder().method(method).uri(path).header("Accept", accept);
        let request = match body {
            Some((content_type, body)) => {
                request.header("Content-Type", content_type).body(body.to_string().into_bytes())
            }
            None => request.body(Vec::new()),
        };
        let request = request
            .map_err(|error| Error::Refused { code: 400, message: format!("{path}: {error}") })?;
        let text = self.send(|| self.client.request_text(request.clone())).await?;
        serde_json::from_str(&text).map_err(|error| Error::Unreadable(error.into()))
    }

    /// `None` if there is nothing at `path`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        unless_absent(self.call(Method::GET, path, None).await)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, Error> {
        self.call(Method::POST, path, Some(("application/json", body))).await
    }
}

//! Asking a cluster's Ray dashboard which jobs are pending or running, and whether it is idle.
//!
//! The address is that of the cluster's own head pod, never a Service, which a user could point
//! anywhere. The token is the one that the head pod itself is given.

mod head;
mod replies;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{ApiClient, Error};
use crate::decide::activity::drain::{Answer, Unanswered};
use crate::decide::activity::idle::Activity;
use crate::model::api::Ray;
use head::Token;

/// All the requests of one look share this deadline.
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 32 << 20;
/// A longer reply needs a place in `LARGE_REPLIES`.
const ORDINARY_REPLY_BYTES: usize = 256 << 10;
/// Any number of dashboards are asked at a time, so this is what bounds the memory for replies.
static LARGE_REPLIES: Semaphore = Semaphore::const_new(12);
const JOBS: &str = "/api/jobs/";
/// Only the detailed form has an actor's resources.
const ACTORS: &str = "/api/v0/actors?detail=true&limit=1000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE";

#[derive(Debug, thiserror::Error)]
enum LookError {
    #[error("the dashboard answered {0}")]
    Status(StatusCode),
    #[error("too many large replies are being read")]
    NoPlace,
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

/// One look at a cluster's dashboard. Only [`Dashboard::find`] calls the API server.
pub struct Dashboard {
    address: SocketAddr,
    token: Token,
    is_head_ready: bool,
    place_for_large_replies: Option<SemaphorePermit<'static>>,
}

impl Dashboard {
    pub async fn find(api: &ApiClient, cluster: &Ray) -> Result<Result<Self, Unanswered>, Error> {
        let Some(head) = head::find(api, cluster).await? else {
            let error = "it has no running head pod".to_owned();
            return Ok(Err(Unanswered::Silent { error, is_head_ready: false }));
        };
        Ok(Ok(Self {
            address: head.dashboard,
            token: head::token(api, &cluster.meta.namespace, &head.container).await?,
            is_head_ready: head.is_ready,
            place_for_large_replies: None,
        }))
    }

    pub async fn live_jobs(self) -> Answer {
        self.look(Self::read_live_jobs).await
    }

    pub async fn activity(self) -> Result<Activity, Unanswered> {
        self.look(Self::read_activity).await
    }

    async fn look<T>(
        mut self,
        questions: impl AsyncFn(&mut Self) -> Result<T, LookError>,
    ) -> Result<T, Unanswered> {
        let error = loop {
            match tokio::time::timeout(DEADLINE, questions(&mut self)).await {
                Ok(Ok(answer)) => return Ok(answer),
                // Waiting for a place is not the dashboard's silence, so the look begins anew.
                Ok(Err(LookError::NoPlace)) => {
                    self.place_for_large_replies = LARGE_REPLIES.acquire().await.ok();
                }
                Ok(Err(error)) => break error,
                Err(_) => {
                    break anyhow!("the dashboard gave no answer in {} s", DEADLINE.as_secs())
                        .into();
                }
            }
        };
        Err(match error {
            LookError::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Unanswered::Locked(match self.token {
                    Token::Known(_) => "the dashboard refuses the head's token".to_owned(),
                    Token::Unknown(why) => why,
                })
            }
            _ => Unanswered::Silent { error: error.to_string(), is_head_ready: self.is_head_ready },
        })
    }

    async fn read_live_jobs(&mut self) -> Result<Vec<String>, LookError> {
        Ok(replies::jobs(&self.get(JOBS).await?)?.live)
    }

    /// The cheapest question comes first, and the first sign of work ends the look.
    async fn read_activity(&mut self) -> Result<Activity, LookError> {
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

    async fn serves(&mut self) -> Result<bool, LookError> {
        match self.get("/api/serve/applications/").await {
            // Ray's answer where Serve is not installed, and so cannot be running.
            Err(LookError::Status(StatusCode::NOT_IMPLEMENTED)) => Ok(false),
            reply => Ok(replies::has_application(&reply?)?),
        }
    }

    /// Follows no redirect and uses no proxy. No error quotes the reply, since errors reach users.
    async fn get(&mut self, path: &str) -> Result<Vec<u8>, LookError> {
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
                return Err(LookError::Status(response.status()));
            }
            self.read_body(response.into_body()).await
        };
        tokio::join!(exchange, connection).0
    }

    async fn read_body(&mut self, body: Incoming) -> Result<Vec<u8>, LookError> {
        let mut body = Limited::new(body, MAX_REPLY_BYTES);
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| anyhow!("cannot read the dashboard's answer: {error}"))?;
            let Some(data) = frame.data_ref() else { continue };
            bytes.extend_from_slice(data);
            if bytes.len() > ORDINARY_REPLY_BYTES && self.place_for_large_replies.is_none() {
                let place = LARGE_REPLIES.try_acquire().map_err(|_| LookError::NoPlace)?;
                self.place_for_large_replies = Some(place);
            }
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use support::serving::{Server, reply};

    use super::*;

    #[tokio::test]
    async fn only_a_large_reply_waits_for_a_place() {
        let live_jobs = async |id_bytes: usize| {
            let answer = move |_| async move {
                let id = "x".repeat(id_bytes);
                Ok(reply(200, json!([{"status": "RUNNING", "submission_id": id}])))
            };
            let server = Server::http(false, answer).await;
            let dashboard = Dashboard {
                address: SocketAddr::from(([127, 0, 0, 1], server.port)),
                token: Token::Unknown(String::new()),
                is_head_ready: true,
                place_for_large_replies: None,
            };
            dashboard.live_jobs().await.ok().map(|ids| ids[0].len())
        };
        let all_places = LARGE_REPLIES.acquire_many(12).await.unwrap();
        assert_eq!(live_jobs(1).await, Some(1));
        let mut large = std::pin::pin!(live_jobs(ORDINARY_REPLY_BYTES));
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut large).await.is_err());
        drop(all_places);
        assert_eq!(large.await, Some(ORDINARY_REPLY_BYTES));
    }
}

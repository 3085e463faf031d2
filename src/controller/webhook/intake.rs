//! Taking in a request's body in bounded time and memory.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// A review holds the old object and the new, so this is over twice the API server's own limit.
const MAX_BYTES: usize = 7 << 20;
/// Bodies up to this size need no share of the budget, so large ones cannot crowd them out.
const ORDINARY_BYTES: usize = 64 << 10;
const BUDGET_BYTES: usize = 4 * MAX_BYTES;
/// A parsed value takes far more memory than its text. A large Ray object has some thousands.
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 100;
const DEADLINE: Duration = Duration::from_secs(5);

/// Why a request gets no review.
#[derive(Debug, thiserror::Error)]
pub enum BadRequest {
    #[error("the body took over {} s", DEADLINE.as_secs())]
    Late,
    #[error("the body is over {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the body has over {MAX_VALUES} values, or over {MAX_DEPTH} levels")]
    TooComplex,
    #[error("the body broke off")]
    BrokenOff,
    #[error("not an AdmissionReview: {0}")]
    NotAReview(serde_json::Error),
}

impl BadRequest {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Late => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge | Self::TooComplex => StatusCode::PAYLOAD_TOO_LARGE,
            Self::BrokenOff | Self::NotAReview(_) => StatusCode::BAD_REQUEST,
        }
    }
}

pub struct Intake(Arc<Semaphore>);

/// JSON of tolerable size and shape. It holds its share of the budget until it is dropped.
pub struct Received {
    bytes: Vec<u8>,
    _share: Option<OwnedSemaphorePermit>,
}

impl Received {
    /// A reply can echo much of its request, so the reply keeps the share until it is sent.
    pub fn into_reply(mut self, reply: String) -> Bytes {
        self.bytes = reply.into();
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Default for Intake {
    fn default() -> Self {
        Self(Semaphore::new(BUDGET_BYTES).into())
    }
}

impl Intake {
    pub async fn receive(
        &self,
        body: impl Body<Data = Bytes> + Unpin,
    ) -> Result<Received, BadRequest> {
        let received = timeout(DEADLINE, self.read(body)).await.map_err(|_| BadRequest::Late)??;
        check_shape(&received.bytes)?;
        Ok(received)
    }

    async fn read(
        &self,
        mut body: impl Body<Data = Bytes> + Unpin,
    ) -> Result<Received, BadRequest> {
        let declared =
            body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        let expected = declared.unwrap_or(MAX_BYTES);
        let share = match u32::try_from(expected) {
            _ if expected <= ORDINARY_BYTES => None,
            Ok(bytes) if expected <= MAX_BYTES => {
                Arc::clone(&self.0).acquire_many_owned(bytes).await.ok()
            }
            _ => return Err(BadRequest::TooLarge),
        };
        let mut bytes = Vec::with_capacity(declared.unwrap_or(0));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| BadRequest::BrokenOff)?;
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > expected {
                return Err(BadRequest::TooLarge);
            }
            bytes.extend_from_slice(data);
        }
        Ok(Received { bytes, _share: share })
    }
}

fn check_shape(json: &[u8]) -> Result<(), BadRequest> {
    let mut values = 0;
    let mut depth = 0_usize;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'{' | b'[' => {
                values += 1;
                depth += 1;
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if values > MAX_VALUES || depth > MAX_DEPTH {
            return Err(BadRequest::TooComplex);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_unsent_reply_counts_against_the_budget() {
        let (intake, size) = (Intake::default(), 2 * ORDINARY_BYTES);
        let body = http_body_util::Full::new(Bytes::from(vec![b' '; size]));
        let reply = intake.receive(body).await.unwrap().into_reply("{}".to_owned());
        assert_eq!(intake.0.available_permits(), BUDGET_BYTES - size);
        drop(reply);
        assert_eq!(intake.0.available_permits(), BUDGET_BYTES);
    }

    #[test]
    fn only_structure_outside_strings_counts() {
        let quoted = format!(r#"["\\", "\"{}"]"#, "[,".repeat(MAX_VALUES));
        assert!(check_shape(quoted.as_bytes()).is_ok());
        assert!(check_shape(&[b'['; MAX_DEPTH + 1]).is_err());
        assert!(check_shape(format!(r#"["\\"{}]"#, ",0".repeat(MAX_VALUES)).as_bytes()).is_err());
    }
}

//! Writes that arrive just as Kueue's built-in integration is turned off.

use std::time::Duration;

use super::Webhook;
use super::protocol::Denial;
use crate::controller::built_in::Kueue;
use crate::decide::trial::probe::State;
use crate::model::api::Ray;

/// This is long enough to take over, and leaves time for the review within the API server's 10 seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(100);

impl Webhook {
    /// Returns once either Kueue's webhook or ours is sure to hold the object back.
    pub(super) async fn await_whoever_is_in_charge(&self, ray: &Ray) -> Result<(), Denial> {
        let is_left = || self.state.cache.read().catalog.leaves_to_built_in(ray);
        if self.state.config.trial || !is_left() {
            return Ok(());
        }
        let api = &self.state.api.hasty();
        let found = Kueue::find(api).await;
        if let Some(kueue) = found.map_err(|error| Denial::Lookup("Kueue".to_owned(), error))? {
            let configured = kueue.configured(api).await;
            let evidence =
                kueue.evidence(ray.top_kind(), configured.as_ref(), api, &self.state).await;
            if evidence.state(true) == State::On {
                return Ok(());
            }
        }
        let taken_over = async {
            while is_left() {
                tokio::time::sleep(PAUSE).await;
            }
        };
        tokio::time::timeout(LONGEST_WAIT, taken_over).await.map_err(|_| Denial::Switching)
    }
}

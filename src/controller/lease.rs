//! Leader election. Every write is guarded by the Lease's version, and no two clocks are compared:
//! a Lease has expired when we ourselves have seen it stand still for long enough.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::state::ReplicaState;
use crate::client::Error;
use crate::model::api::short_hash;

pub const LEASE: &str = "rayquota";
/// How long the others wait for a silent leader.
const DURATION: Duration = Duration::from_secs(15);
/// How long a leader acts after asking for a renewal. The rest is for its writes to land.
const TERM: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(5);

pub struct Election {
    state: Arc<ReplicaState>,
    namespace: String,
    identity: String,
    /// The Lease as we last wrote it, which spares the leader a read.
    written: Option<Lease>,
    rival: Option<Sighting>,
}

/// Another replica's Lease, and when we first saw this version of it.
struct Sighting {
    version: Option<String>,
    at: Instant,
}

/// The identity is unique, since two processes in one network namespace cannot both listen on
/// `bound`. A restarted process has the same identity, and so takes its own Lease back at once.
pub fn identity(bound: SocketAddr) -> String {
    let read = |name: &str| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
    let network = read("random/boot_id").zip(fs::read_link("/proc/self/ns/net").ok());
    let place = match network {
        Some(network) => format!("{network:?}"),
        None => format!("{} {}", Timestamp::now(), std::process::id()),
    };
    let host = read("hostname").unwrap_or_default();
    format!("{}_{}", host.trim(), short_hash(&format!("{place} {bound}"), 12))
}

impl Election {
    pub fn new(state: Arc<ReplicaState>, namespace: &str, identity: String) -> Self {
        Self { state, namespace: namespace.to_owned(), identity, written: None, rival: None }
    }

    /// Never returns. `work` is started for each term of office, and dropped at its end.
    pub async fn lead(&mut self, work: impl AsyncFn()) {
        let state = Arc::clone(&self.state);
        loop {
            while !state.leads() {
                sleep(PERIOD).await;
                if state.health.lasting_fault().is_none() {
                    self.campaign().await;
                }
            }
            tracing::info!(identity = self.identity, "leading");
            let lapse = async {
                while let Some(end) = state.end_of_term() {
                    sleep_until(end).await;
                }
            };
            let renewals = async {
                while state.leads() {
                    sleep(PERIOD).await;
                    if let Some(fault) = state.health.lasting_fault() {
                        return Some(fault);
                    }
                    self.campaign().await;
                }
                None
            };
            let fault = tokio::select! {
                biased;
                () = lapse => None,
                fault = renewals => fault,
                () = work() => None,
            };
            match fault {
                Some(fault) => {
                    tracing::error!("{fault}; giving up the Lease, and serving only the webhook");
                    self.resign().await;
                }
                None => tracing::warn!("lost the Lease; serving only the webhook"),
            }
        }
    }

    /// One attempt to take or renew the Lease.
    pub async fn campaign(&mut self) {
        let began = Instant::now();
        match timeout(ATTEMPT_DEADLINE, self.take()).await {
            Ok(Ok(true)) => *self.state.leads_until.lock() = Some(began + TERM),
            Ok(Ok(false)) => self.state.end_term(),
            Ok(Err(error)) if error.code() == Some(409) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot take or renew the Lease"),
            Err(_) => tracing::warn!("cannot take or renew the Lease: no answer"),
        }
    }

    /// Lets another replica take over at once. No further write of ours begins.
    pub async fn resign(&mut self) {
        self.state.end_term();
        self.written = None;
        let release = async {
            self.state.writes_have_landed().await;
            // An attempt that we gave up on may have taken the Lease, or may yet land and conflict.
            while let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) {
                lease.spec.get_or_insert_default().holder_identity = None;
                match self.store(&lease).await {
                    Err(error) if error.code() == Some(409) => {}
                    other => return other.map(drop),
                }
            }
            Ok(())
        };
        match timeout(ATTEMPT_DEADLINE, release).await {
            Ok(Ok(())) => tracing::info!("not holding the Lease"),
            failure => tracing::warn!(?failure, "cannot hand the Lease over; it will expire"),
        }
    }

    async fn take(&mut self) -> Result<bool, Error> {
        let current = match self.written.take() {
            Some(written) => Some(written),
            None => self.read().await?,
        };
        if !self.is_free(current.as_ref()) {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        let mut lease = current.unwrap_or_default();
        lease.metadata.name = Some(LEASE.to_owned());
        let is_renewal = self.holds(&lease);
        let spec = lease.spec.get_or_insert_default();
        if !is_renewal {
            *spec = LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                acquire_time: now.clone(),
                lease_transitions: Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1))),
                ..LeaseSpec::default()
            };
        }
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        spec.renew_time = now;
        self.written = Some(self.store(&lease).await?);
        self.rival = None;
        Ok(true)
    }

    /// Whether we may take the Lease: it is ours or nobody's, or its holder has stopped renewing it.
    fn is_free(&mut self, lease: Option<&Lease>) -> bool {
        let version = match lease {
            Some(lease) if self.holds(lease) || holder(lease).is_empty() => return true,
            Some(lease) => lease.metadata.resource_version.clone(),
            None if self.rival.is_none() => return true,
            // Whoever held a Lease that was deleted may not know yet.
            None => None,
        };
        match &self.rival {
            Some(seen) if seen.version == version => seen.at.elapsed() >= DURATION,
            _ => {
                self.rival = Some(Sighting { version, at: Instant::now() });
                false
            }
        }
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == self.identity
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        self.state.api.namespaced(&self.namespace).get(LEASE).await
    }

    async fn store(&self, lease: &Lease) -> Result<Lease, Error> {
        let leases = self.state.api.namespaced(&self.namespace);
        match lease.metadata.resource_version {
            Some(_) => leases.replace(LEASE, lease).await,
            None => leases.create(lease).await,
        }
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::client::tests::{Requests, failure, scripted};
    use crate::model::config::Config;

    fn election(replies: Vec<(u16, Value)>) -> (Election, Requests) {
        let (api, requests) = scripted(replies);
        let state = ReplicaState::new(api.clone(), api, Config::default()).unwrap();
        (Election::new(state.into(), "n", "us".to_owned()), requests)
    }

    fn stored(version: &str, holder: &str) -> (u16, Value) {
        let metadata = json!({"name": LEASE, "resourceVersion": version});
        (
            200,
            json!({"metadata": metadata, "spec": {"holderIdentity": holder, "leaseTransitions": 4}}),
        )
    }

    #[tokio::test]
    async fn a_lease_is_created_renewed_and_given_back_by_its_version() {
        let (mut election, requests) = election(vec![
            failure(404, ""),
            stored("1", "us"),
            stored("2", "us"),
            stored("2", "us"),
            failure(409, ""),
            stored("3", "us"),
            stored("4", ""),
        ]);
        election.campaign().await;
        election.campaign().await;
        assert!(election.state.leads());
        election.resign().await;
        let requests = requests.lock();
        let writes = requests.iter().filter(|(line, _)| !line.starts_with("GET"));
        let writes: Value = writes
            .map(|(line, lease)| {
                json!([
                    line.split(' ').next(),
                    lease["metadata"]["resourceVersion"],
                    lease["spec"]["holderIdentity"]
                ])
            })
            .collect();
        assert_eq!(
            writes,
            json!([
                ["POST", null, "us"],
                ["PUT", "1", "us"],
                ["PUT", "2", null],
                ["PUT", "3", null]
            ])
        );
        // The API server takes a MicroTime only with six decimals.
        let spec = &requests[1].1["spec"];
        assert_eq!(spec["renewTime"].as_str().unwrap().len(), "2030-01-01T00:00:00.000000Z".len());
        assert_eq!([&spec["leaseTransitions"], &spec["leaseDurationSeconds"]], [0, 15]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_whose_watch_stays_broken_gives_the_lease_up_and_does_not_take_it_again() {
        let (mut election, requests) = election(vec![stored("1", "us"); 100]);
        let state = Arc::clone(&election.state);
        state.health.add_watch("pods");
        let leading = futures::future::join(
            election.lead(async || std::future::pending().await),
            state.health.pulse(),
        );
        timeout(Duration::from_secs(120), leading).await.unwrap_err();
        assert!(!state.leads());
        let requests = requests.lock();
        let writes = requests.iter().filter(|(line, _)| line.starts_with("PUT"));
        let holders = Vec::from_iter(writes.map(|(_, lease)| &lease["spec"]["holderIdentity"]));
        let (last, renewals) = holders.split_last().unwrap();
        assert!(last.is_null() && renewals.len() == 29, "{holders:?}");
    }

    #[tokio::test]
    async fn neither_a_held_lease_nor_a_conflict_makes_a_leader() {
        let (mut election, requests) =
            election(vec![stored("1", "them"), stored("2", ""), failure(409, "")]);
        election.campaign().await;
        election.campaign().await;
        assert!(!election.state.leads());
        assert_eq!(requests.lock()[2].1["spec"]["leaseTransitions"], 5);
    }
}

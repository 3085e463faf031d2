//! Whether the cache has caught up with our own writes and with our reads from the API server.
//!
//! Acting twice on one old state could let two pods in on one pod's quota.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::{Cache, fresh};
use crate::model::api::{Object, Read, Reply, Write};
use crate::model::claim::{Claim, ClaimId};

#[derive(Clone, Debug, Default)]
pub struct Expectations {
    expected: Vec<Expected>,
    /// A write may or may not have been applied.
    in_doubt: bool,
    /// The last leader may have written what the cache does not show yet.
    is_inherited: bool,
    /// When we last began to expect something.
    since: Timestamp,
    /// The UIDs of the pods that the cache had when we began to read a fresh view.
    cached_before: HashSet<String>,
    /// A hash of what limits the claim's pods, as the last fresh view found it.
    pub checked_bounds: Option<u64>,
}

#[derive(Clone, Debug)]
struct Expected {
    uid: String,
    version: u64,
    /// Whether the cache has had the object. If so, a missing object is deleted, and not late.
    was_cached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// The cache shows all that we expect.
    Cache,
    /// The cache is behind, and the watch should soon deliver what is missing.
    Wait,
    /// A write's result is unknown, or the watch is too late. Read the claim from the API server.
    OnlyApiServer,
}

impl Expectations {
    pub const PATIENCE: SignedDuration = SignedDuration::from_secs(5);

    pub fn inherited() -> Self {
        Self { is_inherited: true, ..Self::default() }
    }

    pub fn is_inherited(&self) -> bool {
        self.is_inherited
    }

    pub fn trust(&mut self, cache: &Cache, now: Timestamp) -> Trust {
        self.expected.retain(|expected| match cache.get(&expected.uid) {
            Some(cached) => cached.meta().version() < expected.version,
            None => !expected.was_cached,
        });
        if self.is_clear() {
            Trust::Cache
        } else if self.in_doubt || now.duration_since(self.since) >= Self::PATIENCE {
            Trust::OnlyApiServer
        } else {
            Trust::Wait
        }
    }

    pub fn is_clear(&self) -> bool {
        self.expected.is_empty() && !self.in_doubt
    }

    /// What to read for a fresh view of the claim.
    pub fn reads(&mut self, claim: &Claim) -> Vec<Read> {
        self.cached_before = claim.pods.iter().map(|pod| pod.meta.uid.clone()).collect();
        fresh::reads(claim, self.is_clear() && !self.is_inherited)
    }

    /// The claim as the API server's `answers` to [`Self::reads`] show it.
    pub fn refresh(
        &mut self,
        cache: &Cache,
        id: &ClaimId,
        answers: Vec<Object>,
        now: Timestamp,
    ) -> Cache {
        let fresh = fresh::view(cache, id, answers, now);
        self.expect_fresh_view(fresh.objects(), cache, now);
        fresh
    }

    /// Forgets all that was expected before, and expects the cache to catch up with `fresh`.
    pub fn expect_fresh_view<'a>(
        &mut self,
        fresh: impl Iterator<Item = &'a Object>,
        cache: &Cache,
        now: Timestamp,
    ) {
        // A pod that left while we read is in the answers, and will never be in the cache again.
        let before = std::mem::take(&mut self.cached_before);
        *self = Self::default();
        for meta in fresh.map(Object::meta) {
            match cache.get(&meta.uid) {
                Some(cached) if cached.meta().version() >= meta.version() => {}
                None if before.contains(&meta.uid) => {}
                cached => self.expect(&meta.uid, meta.version(), cached.is_some(), now),
            }
        }
        self.since = now;
    }

    pub fn wrote(&mut self, write: &Write, reply: &Reply, cache: &Cache, now: Timestamp) {
        match (reply, &write.basis) {
            (Reply::Applied(_) | Reply::Outdated, Some((uid, version))) => {
                // If the cache lacks the object, the write came from a fresh view, and
                // `expect_fresh_view` already waits for the object.
                self.expect(uid, version + 1, true, now);
            }
            (Reply::Applied(Some(uid)), None) => self.expect(uid, 0, cache.get(uid).is_some(), now),
            (Reply::Applied(None) | Reply::Refused(_), _) => {}
            (Reply::Outdated | Reply::Unknown(_), _) => self.in_doubt = true,
        }
    }

    fn expect(&mut self, uid: &str, version: u64, was_cached: bool, now: Timestamp) {
        self.expected.push(Expected { uid: uid.to_owned(), version, was_cached });
        self.since = now;
    }
}

//! When to make a certificate, and which one to serve.
//!
//! Each is self-signed. All that are kept are trusted, and a new one is served only after the API
//! server has had time to learn of it, so a rotation fails no request.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(60 * 24);
const TRUSTED_AFTER: SignedDuration = SignedDuration::from_mins(5);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub certificate: String,
    pub key: String,
    pub hosts: Vec<String>,
    pub issued_at: Timestamp,
}

impl Credential {
    fn issue(hosts: &[String], now: Timestamp) -> Result<Self, rcgen::Error> {
        let epoch = rcgen::date_time_ymd(1970, 1, 1);
        let convert = |time: Timestamp| epoch + time.as_duration().unsigned_abs();
        let mut params = rcgen::CertificateParams::new(hosts)?;
        let name = format!("rayquota {}", now.as_second());
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
        params.not_before = convert(now - CLOCK_SKEW);
        params.not_after = convert(now + LIFETIME);
        let key = rcgen::KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), hosts: hosts.to_vec(), issued_at: now })
    }

    fn age(&self, now: Timestamp) -> SignedDuration {
        now.duration_since(self.issued_at)
    }
}

/// The credentials to keep, oldest first. Never empty.
pub fn rotate(
    stored: &[Credential],
    hosts: &[String],
    now: Timestamp,
) -> Result<Vec<Credential>, rcgen::Error> {
    let mut kept = stored.to_vec();
    kept.retain(|old| old.hosts == hosts && (-CLOCK_SKEW..LIFETIME).contains(&old.age(now)));
    if kept.last().is_none_or(|newest| newest.age(now) >= RENEW_AFTER) {
        kept.push(Credential::issue(hosts, now)?);
    }
    Ok(kept)
}

pub fn to_serve(kept: &[Credential], now: Timestamp) -> Option<&Credential> {
    kept.iter().rfind(|credential| credential.age(now) >= TRUSTED_AFTER).or(kept.first())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_served_was_trusted_earlier_and_has_not_expired() {
        let hosts = ["a.b.svc".to_owned()];
        let start: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut kept = rotate(&[], &hosts, start).unwrap();
        let mut served = vec![kept[0].clone()];
        for minutes in (0..200 * 24 * 60).step_by(4) {
            let now = start + SignedDuration::from_mins(minutes);
            let trusted_before = kept.clone();
            kept = rotate(&kept, &hosts, now).unwrap();
            let current = to_serve(&kept, now).unwrap();
            assert!(
                trusted_before.contains(current) && current.age(now) < LIFETIME && kept.len() <= 2
            );
            served.push(current.clone());
            served.dedup();
        }
        assert_eq!(served.len(), 4);
    }

    #[test]
    fn a_renamed_service_gets_a_new_certificate_at_once() {
        let now = Timestamp::now();
        let old = rotate(&[], &["old.svc".to_owned()], now).unwrap();
        let kept = rotate(&old, &["new.svc".to_owned()], now).unwrap();
        assert_eq!(to_serve(&kept, now).unwrap().hosts, ["new.svc"]);
    }
}

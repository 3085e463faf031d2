//! What the dashboard's replies mean. One that is unclear or incomplete is an error.

use std::collections::BTreeMap;

use anyhow::{Context as _, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

fn read<T: DeserializeOwned>(body: &[u8], what: &str) -> anyhow::Result<T> {
    // serde's error would quote the reply.
    serde_json::from_slice(body)
        .ok()
        .with_context(|| format!("the dashboard's answer is not {what}"))
}

pub struct Jobs {
    /// The IDs of the jobs that are pending or running.
    pub live: Vec<String>,
    /// When the last job ended, in seconds by the head's clock.
    last_end: Option<f64>,
}

pub fn jobs(body: &[u8]) -> anyhow::Result<Jobs> {
    #[derive(Deserialize)]
    struct Job {
        status: String,
        submission_id: Option<String>,
        job_id: Option<String>,
        end_time: Option<f64>,
    }
    let jobs: Vec<Job> = read(body, "a list of jobs")?;
    let last_end = jobs.iter().filter_map(|job| Some(job.end_time? / 1000.0)).reduce(f64::max);
    // A status that we do not know is not an end.
    let is_live = |job: &Job| !["SUCCEEDED", "FAILED", "STOPPED"].contains(&job.status.as_str());
    let id = |job: Job| {
        job.submission_id.unwrap_or_else(|| format!("driver {}", job.job_id.unwrap_or_default()))
    };
    Ok(Jobs { live: jobs.into_iter().filter(is_live).map(id).collect(), last_end })
}

/// Ray's drivers, and whatever else the cluster's own activity hook reports on.
pub struct Drivers {
    pub is_active: bool,
    /// The head's clock as it answered, in seconds.
    clock: f64,
    last_end: Option<f64>,
}

pub fn drivers(body: &[u8]) -> anyhow::Result<Drivers> {
    #[derive(Deserialize)]
    struct Component {
        is_active: String,
        timestamp: f64,
        last_activity_at: Option<f64>,
    }
    let all: BTreeMap<String, Component> = read(body, "a report of activity")?;
    let driver = all.get("driver").context("the dashboard's answer says nothing of drivers")?;
    Ok(Drivers {
        is_active: all.values().any(|component| component.is_active != "INACTIVE"),
        clock: driver.timestamp,
        last_end: all.values().filter_map(|component| component.last_activity_at).reduce(f64::max),
    })
}

impl Drivers {
    /// When a driver or job last ended, by our clock, which may differ from the head's.
    pub fn last_used(&self, jobs: &Jobs, asked_at: Timestamp) -> Option<Timestamp> {
        let last_end = self.last_end.into_iter().chain(jobs.last_end).reduce(f64::max)?;
        let age = SignedDuration::try_from_secs_f64((self.clock - last_end).max(0.0)).ok()?;
        asked_at.checked_sub(age).ok()
    }
}

pub fn has_application(body: &[u8]) -> anyhow::Result<bool> {
    #[derive(Deserialize)]
    struct Serve {
        applications: BTreeMap<String, IgnoredAny>,
    }
    Ok(!read::<Serve>(body, "a list of Serve applications")?.applications.is_empty())
}

pub fn has_actor_with_resources(body: &[u8]) -> anyhow::Result<bool> {
    #[derive(Deserialize)]
    struct ActorsReply {
        data: Data,
    }
    #[derive(Deserialize)]
    struct Data {
        result: ActorList,
    }
    #[derive(Deserialize)]
    struct ActorList {
        total: usize,
        num_after_truncation: usize,
        num_filtered: usize,
        partial_failure_warning: Option<String>,
        result: Vec<Actor>,
    }
    #[derive(Deserialize)]
    struct Actor {
        required_resources: BTreeMap<String, f64>,
    }
    let listing = read::<ActorsReply>(body, "a list of actors")?.data.result;
    // A `node:` resource only pins an actor to a node. Serve leaves such helpers behind.
    let is_held = |(name, amount): (&String, &f64)| *amount > 0.0 && !name.starts_with("node:");
    let has_one = listing.result.iter().flat_map(|actor| &actor.required_resources).any(is_held);
    let is_whole = listing.num_after_truncation >= listing.total
        && listing.result.len() >= listing.num_filtered
        && listing.partial_failure_warning.is_none_or(|warning| warning.is_empty());
    ensure!(has_one || is_whole, "the dashboard lists only some of the actors");
    Ok(has_one)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use support::stand_in::merged;

    use super::*;

    fn bytes(reply: Value) -> Vec<u8> {
        reply.to_string().into()
    }

    fn component(state: &str, last: Option<u32>) -> Value {
        json!({"is_active": state, "reason": null, "timestamp": 5000.0, "last_activity_at": last})
    }

    #[test]
    fn only_inactive_components_are_idle() {
        let is_active = |reply| drivers(&bytes(reply)).map(|drivers| drivers.is_active).ok();
        let [quiet, active, failed] = ["INACTIVE", "ACTIVE", "ERROR"].map(|s| component(s, None));
        assert_eq!(is_active(json!({"driver": quiet})), Some(false));
        assert_eq!(is_active(json!({"driver": failed})), Some(true));
        assert_eq!(is_active(json!({"driver": quiet, "jupyter": active})), Some(true));
        assert_eq!(is_active(json!({})), None);
    }

    #[test]
    fn the_last_use_does_not_depend_on_the_heads_clock() {
        let last_used = |driver_end, job_end: Option<u32>| {
            let drivers = drivers(&bytes(json!({"driver": component("INACTIVE", driver_end)})));
            let jobs = jobs(&bytes(json!([{"status": "FAILED", "end_time": job_end}])));
            let time = drivers.unwrap().last_used(&jobs.unwrap(), Timestamp::constant(100, 0));
            time.map(Timestamp::as_second)
        };
        assert_eq!(last_used(None, None), None);
        assert_eq!(last_used(Some(4970), Some(4_960_000)), Some(70));
        assert_eq!(last_used(Some(4970), Some(4_990_000)), Some(90));
        assert_eq!(last_used(None, Some(5_001_000)), Some(100));
    }

    #[test]
    fn a_list_of_actors_that_may_hide_one_is_no_answer() {
        let has_actor = |resources: Value, changes: Value| {
            let actors = json!([{"required_resources": resources}]);
            let whole =
                json!({"total": 9, "num_after_truncation": 9, "num_filtered": 1, "result": actors});
            let reply = json!({"data": {"result": merged(&whole, &changes)}});
            has_actor_with_resources(&bytes(reply)).ok()
        };
        let helper = json!({"node:__internal_head__": 0.001, "CPU": 0});
        assert_eq!(has_actor(helper.clone(), json!({})), Some(false));
        assert_eq!(has_actor(json!({"GPU": 0.5}), json!({"total": 10})), Some(true));
        for cut in [
            json!({"total": 10}),
            json!({"num_filtered": 2}),
            json!({"partial_failure_warning": "a node is down"}),
            json!({"result": [{"actor_id": "no detail"}]}),
        ] {
            assert_eq!(has_actor(helper.clone(), cut.clone()), None, "{cut}");
        }
    }
}

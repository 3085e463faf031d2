//! The preemptors that wait for other Workloads' notices to end.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::deadline;
use crate::decide::event::{Event, Reason};
use crate::decide::why::Why;
use crate::model::api::Workload;
use crate::model::api::eviction::PreemptionMessage;
use crate::model::cache::Cache;

pub struct Preemptor<'a> {
    pub workload: &'a Workload,
    /// When the last of its victims' notices ends.
    pub until: Timestamp,
}

impl Preemptor<'_> {
    /// It names no victim, since that may be another tenant's.
    pub fn event(&self) -> Event {
        Event::normal(Reason::WaitingForNotice, Why::VictimsHaveNotice(self.until).to_string())
    }
}

pub fn preemptors(cache: &Cache) -> Vec<Preemptor<'_>> {
    let mut by_uid: BTreeMap<&str, Preemptor> = BTreeMap::new();
    for victim in cache.workloads() {
        if let Some(until) = deadline::recorded(victim)
            && let Some(workload) = preemptor_of(victim, cache)
            && workload.is_in_line()
        {
            let known = by_uid.entry(&workload.meta.uid).or_insert(Preemptor { workload, until });
            known.until = known.until.max(until);
        }
    }
    by_uid.into_values().collect()
}

fn preemptor_of<'a>(victim: &Workload, cache: &'a Cache) -> Option<&'a Workload> {
    cache.preemptor(&PreemptionMessage::parse(&victim.eviction()?.message)?.preemptor)
}

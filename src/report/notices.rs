//! When the notices end that objects have, or wait for.

use super::entry::Entry;
use super::state::EntryState;
use crate::decide::notice::{deadline, waiting};
use crate::decide::why::Why;
use crate::model::api::{Kind, Target};
use crate::model::cache::Cache;

pub(super) fn note_deadlines<'a>(entries: impl Iterator<Item = &'a mut Entry>, cache: &Cache) {
    let preemptors = waiting::preemptors(cache);
    for entry in entries {
        let own = entry.workloads.iter().filter_map(|name| {
            cache.named(Target::new(Kind::Workload, &entry.namespace, name))?.as_workload()
        });
        entry.notice_ends = own.filter_map(deadline::recorded).max();

        let mut of_its_victims = None;
        let mut in_its_queue = None;
        for waiting::Preemptor { workload, until } in &preemptors {
            let meta = &workload.meta;
            if meta.namespace == entry.namespace && entry.workloads.contains(&meta.name) {
                of_its_victims = of_its_victims.max(Some(*until));
            } else if entry.state == EntryState::Waiting
                && cache.catalog.cluster_queue_of(workload) == Some(&entry.cluster_queue)
            {
                in_its_queue = in_its_queue.max(Some(*until));
            }
        }
        entry.awaited_notice_ends = of_its_victims.or(in_its_queue);
        let why =
            of_its_victims.map(Why::VictimsHaveNotice).or(in_its_queue.map(Why::BehindANotice));
        if let Some(why) = why {
            entry.add_cause(&why.to_string());
        }
    }
}

//! What `status` prints for people.

use itertools::{Itertools, chain};
use jiff::Timestamp;

use super::queue_table::queues;
use crate::cli::layout::{annotated_table, paragraph, table};
use crate::cli::output::{coloured, header, printable, row};
use crate::model::api::{Kind, Quantity, Resources};
use crate::report::duration;
use crate::report::entry::Entry;
use crate::report::history;
use crate::report::job_result::JobOutcome;
use crate::report::state::EntryState;
use crate::report::status::{Query, StatusReport};
use crate::report::wait::{Holder, Wait};

/// How many holders a table names.
pub const MOST_HOLDERS: usize = 10;

pub fn overview(status: &StatusReport, query: Query, now: Timestamp) -> String {
    let entries = chain(&status.objects, &status.other_workloads);
    let services = status.objects.iter().filter(|entry| entry.kind == Kind::RayService.name());
    let services = services.map(|entry| (&entry.namespace, &entry.name)).collect_vec();
    let rows = entries.sorted_by(|a, b| a.order().cmp(&b.order())).map(|entry| {
        let priority = entry.priority.map_or("-".to_owned(), |priority| priority.to_string());
        let is_upgrading =
            services.iter().filter(|key| **key == (&entry.namespace, &entry.name)).count() > 1;
        let reason = chain(news(entry, now), [entry.reason.clone()]).join(". ");
        row([
            &entry.namespace,
            &name(entry, is_upgrading),
            &entry.cluster_queue,
            &state(entry, now),
            &accelerators(entry),
            &priority,
            &since(entry.created, now),
            &reason,
        ])
    });
    let rows =
        chain([header("NAMESPACE|OBJECT|QUEUE|STATE|ACCELERATORS|PRIORITY|AGE|REASON")], rows);
    let rows =
        rows.map(|cells| cells[usize::from(query.namespace.is_some())..].to_vec()).collect_vec();
    let tables = match query.kind {
        Some(kind) if rows.len() == 1 => format!("No {}s.\n", kind.name()),
        Some(_) => annotated_table(rows.iter()),
        None if rows.len() == 1 => format!("{}\nNo Ray objects.\n", queues(status)),
        None => format!("{}\n{}", queues(status), annotated_table(rows.iter())),
    };
    tables + &devices_note(chain(&status.objects, &status.other_workloads))
}

/// What has happened to the object, if that explains how it is now.
fn news(entry: &Entry, now: Timestamp) -> Option<String> {
    if let Some(preemption) = &entry.preemption
        && !preemption.is_in_history
        && matches!(entry.state, EntryState::Waiting | EntryState::Stopping)
    {
        return Some(preemption.sentence(now));
    }
    Some(history::news(&entry.history, entry.state, now)?.sentence(now))
}

fn devices_note<'a>(mut entries: impl Iterator<Item = &'a Entry>) -> String {
    let note = "DRA devices are left out of what is pending. They count as reserved and used only if Kueue maps their class to a resource.";
    if entries.any(|entry| entry.claims_devices) {
        format!("\n{}", paragraph(note))
    } else {
        String::new()
    }
}

fn name(entry: &Entry, with_cluster: bool) -> String {
    if with_cluster
        && entry.kind == Kind::RayService.name()
        && let Some(cluster) = entry.clusters.first()
    {
        return format!("{}/{} ({cluster})", entry.kind, entry.name);
    }
    format!("{}/{}", entry.kind, entry.name)
}

fn since(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map_or("-".to_owned(), |time| duration(now.duration_since(time).as_secs()))
}

fn plain_state(entry: &Entry) -> String {
    let is_unscheduled = entry.unscheduled.is_some()
        && matches!(entry.state, EntryState::Starting | EntryState::Running);
    match &entry.result {
        Some(result) if entry.state == EntryState::Finished => result.outcome.to_string(),
        _ if entry.serving && is_unscheduled => "Serving, unscheduled".to_owned(),
        _ if entry.serving => "Serving".to_owned(),
        _ if is_unscheduled => "Unscheduled".to_owned(),
        _ => entry.state.to_string(),
    }
}

fn state(entry: &Entry, now: Timestamp) -> String {
    let or_more = if entry.position_is_minimum { "+" } else { "" };
    let time = entry.waiting_since.map(|time| since(Some(time), now));
    let place = entry.position.map(|position| format!("#{position}{or_more}"));
    chain!([plain_state(entry)], time, place).join(" ")
}

/// The accelerators that the object holds, each with its flavor, and those that it waits for.
fn accelerators(entry: &Entry) -> String {
    let held = entry.reserved.iter();
    let wanted = entry.pending.iter().map(|(resource, amount)| ("wanted", resource, amount));
    let counts = chain(held, wanted)
        .filter(|(_, resource, amount)| {
            Resources::is_accelerator(resource) && *amount > Quantity::ZERO
        })
        .map(|(label, resource, amount)| {
            format!(
                "{} {} {label}",
                amount.as_count(),
                resource.rsplit('/').next().unwrap_or_default()
            )
        });
    let mut counts = counts.collect_vec();
    if entry.claims_devices {
        counts.push("DRA".to_owned());
    }
    or_dash(counts.join(", "))
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".to_owned() } else { text }
}

/// A table after an empty line, or nothing if there are no rows.
fn section(names: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = chain([header(names)], rows).collect_vec();
    if rows.len() > 1 { format!("\n{}", table(&rows)) } else { String::new() }
}

pub fn details(entry: &Entry, now: Timestamp) -> String {
    let is_well = !entry.is_unsound()
        && entry.state != EntryState::Waiting
        && entry.unscheduled.is_none()
        && entry.result.as_ref().is_none_or(|result| result.outcome == JobOutcome::Succeeded);
    let title =
        format!("{}: {}\n", printable(&name(entry, true)), coloured(&plain_state(entry), is_well));
    let place = entry.position.map(|position| {
        let or_more = if entry.position_is_minimum { " or later" } else { "" };
        let queue = &entry.cluster_queue;
        let waited = since(entry.waiting_since, now);
        let priority = entry.priority.unwrap_or_default();
        format!("Number {position}{or_more} in line in ClusterQueue {queue}, after {waited}, with priority {priority}")
    });
    let unrecorded = entry.preemption.iter().filter(|preemption| !preemption.is_in_history);
    let happenings = chain(
        unrecorded.map(|preemption| preemption.sentence(now)),
        entry.history.iter().map(|happening| happening.sentence(now)),
    );
    // The reason may already quote Kueue's message, and then a second copy would be noise.
    let words = entry.wait.iter().filter_map(|wait| wait.kueue_says.as_ref());
    let words = words
        .filter(|words| !entry.reason.contains(*words))
        .map(|words| format!("Kueue last said: {words}"));
    let lines =
        chain!([entry.reason.clone()], place, happenings, words).map(|line| paragraph(&line));

    let sets = entry.pod_sets.iter().sorted_by_key(|set| set.role).map(|set| {
        let pods = |count: u32, amounts: &Resources| {
            if count == 0 { "0".to_owned() } else { format!("{count} ({})", amounts.for_people()) }
        };
        // Most pods use just what is reserved for them, and then their count says it all.
        let live = if set.used == set.reserved {
            set.live_pods.to_string()
        } else {
            pods(set.live_pods, &set.used)
        };
        let reserved = pods(set.reserved_pods, &set.reserved);
        let pending = pods(set.pending_pods, &set.pending);
        row([&set.pod_set, &or_dash(set.flavors.iter().join(",")), &reserved, &live, &pending])
    });
    let sets = section("PODSET|FLAVOR|RESERVED|LIVE PODS|PENDING", sets);
    let wait = entry.wait.iter().map(|wait| wait_sections(wait, &entry.cluster_queue));
    chain!([title], lines, [sets], wait, [devices_note([entry].into_iter())]).collect()
}

fn wait_sections(wait: &Wait, queue: &str) -> String {
    let short =
        wait.short.flavors().map(|(flavor, amounts)| row([&amounts.for_people(), &flavor, &queue]));
    let more = wait.holders.len().checked_sub(MOST_HOLDERS).filter(|more| *more > 0);
    let holders = wait.holders.iter().take(MOST_HOLDERS).map(|holder| holder_row(holder, wait));
    let holders = holders.chain(more.map(|more| vec![format!("and {more} more")]));
    [
        section("SHORT|FLAVOR|QUEUE", short),
        section("HELD BY|QUEUE|PRIORITY|HOLDS", holders),
        section("WHAT WOULD HELP", wait.advice.iter().map(|advice| row([advice]))),
    ]
    .concat()
}

fn holder_row(holder: &Holder, wait: &Wait) -> Vec<String> {
    let holds = match wait.short.flavors().count() {
        0 | 1 => holder.holds.total().for_people(),
        _ => holder.holds.for_people(),
    };
    let (name, priority) = match holder.object.as_str() {
        "" => ("(other namespaces)".to_owned(), "?".to_owned()),
        object => (format!("{}/{object}", holder.namespace), holder.priority.to_string()),
    };
    let borrowing = if holder.borrowing { " (borrowing)" } else { "" };
    let leaving = if holder.leaving { " (leaving)" } else { "" };
    vec![name, format!("{}{borrowing}", holder.cluster_queue), priority, holds + leaving]
}

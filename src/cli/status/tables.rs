//! What `status` prints for people.

use itertools::{Itertools, chain};
use jiff::Timestamp;

use super::MOST_HOLDERS;
use crate::cli::layout::{annotated_table, paragraph, table};
use crate::cli::output::{coloured, header, printable, row};
use crate::model::api::{ByFlavor, Kind, Quantity, Resources};
use crate::report::duration;
use crate::report::entry::Entry;
use crate::report::job_result::Outcome;
use crate::report::queues::{Figures, Queue};
use crate::report::state::State;
use crate::report::status::{Query, Status};
use crate::report::wait::{Holder, Wait};

pub fn overview(status: &Status, query: Query, now: Timestamp) -> String {
    let entries = chain(&status.objects, &status.other_workloads);
    let services = status.objects.iter().filter(|entry| entry.kind == Kind::RayService.name());
    let services = services.map(|entry| (&entry.namespace, &entry.name)).collect_vec();
    let rows = entries.sorted_by(|a, b| a.order().cmp(&b.order())).map(|entry| {
        let priority = entry.priority.map_or("-".to_owned(), |priority| priority.to_string());
        let is_upgrading =
            services.iter().filter(|key| **key == (&entry.namespace, &entry.name)).count() > 1;
        let is_recent = matches!(entry.state, State::Waiting | State::Stopping);
        let preemption = entry.preemption.iter().filter(|_| is_recent).map(|it| it.sentence(now));
        let reason = chain(preemption, [entry.reason.clone()]).join(". ");
        let (state, gpus, age) =
            (state(entry, now), accelerators(entry), since(entry.created, now));
        row([
            &entry.namespace,
            &name(entry, is_upgrading),
            &entry.cluster_queue,
            &state,
            &gpus,
            &priority,
            &age,
            &reason,
        ])
    });
    let rows =
        chain([header("NAMESPACE|OBJECT|QUEUE|STATE|ACCELERATORS|PRIORITY|AGE|REASON")], rows);
    let rows =
        rows.map(|cells| cells[usize::from(query.namespace.is_some())..].to_vec()).collect_vec();
    match query.kind {
        Some(kind) if rows.len() == 1 => format!("No {}s.\n", kind.name()),
        Some(_) => annotated_table(rows.iter()),
        None if rows.len() == 1 => format!("{}\nNo Ray objects.\n", queues(status)),
        None => format!("{}\n{}", queues(status), annotated_table(rows.iter())),
    }
}

fn queues(status: &Status) -> String {
    if status.queues.is_empty() {
        return "No queues.\n".to_owned();
    }
    let mut rows = vec![header("QUEUE|RESOURCE|FLAVOR|QUOTA|RESERVED|BORROWED|FREE|USED|PENDING")];
    for queue in &status.queues {
        rows.extend(figure_rows(&queue.name, &queue.by_flavor, Some(queue)));
    }
    for cohort in &status.cohorts {
        rows.extend(figure_rows(&format!("cohort {}", cohort.name), &cohort.by_flavor, None));
    }
    table(&rows)
}

/// What is used and pending has no flavor, so a resource with several has a row for all of them.
fn figure_rows(name: &str, figures: &Figures, queue: Option<&Queue>) -> Vec<Vec<String>> {
    let Figures { quota, reserved, borrowed, free } = figures;
    let is_known = queue.is_none_or(|queue| queue.quota.is_some());
    let listed: ByFlavor = [quota, reserved].into_iter().cloned().sum();
    let flavorless = queue.iter().flat_map(|queue| [&queue.used, &queue.pending]).collect_vec();
    let mut resources = listed.total();
    flavorless.iter().for_each(|amounts| resources.fill_from(amounts));
    if resources.is_empty() {
        resources = Resources::new(0, 0);
    }
    let mut rows = Vec::new();
    for resource in resources.names_by_interest() {
        let line = |label: &str, pick: &dyn Fn(&ByFlavor) -> Resources, is_whole: bool| {
            let cell = |amounts| pick(amounts).readable(resource);
            let if_known = |amounts| if is_known { cell(amounts) } else { "?".to_owned() };
            let cells = [if_known(quota), cell(reserved), if_known(borrowed), if_known(free)];
            let totals = flavorless.iter().filter(|_| is_whole).map(|all| all.readable(resource));
            chain!(row([&name, &resource, &label]), cells, totals).collect_vec()
        };
        let flavors =
            listed.iter().filter(|each| each.1 == resource).map(|each| each.0).collect_vec();
        let is_single = flavors.len() == 1;
        rows.extend(flavors.iter().map(|flavor| line(flavor, &|all| all.of(flavor), is_single)));
        if !is_single && queue.is_some() {
            rows.push(line(if flavors.is_empty() { "-" } else { "(all)" }, &ByFlavor::total, true));
        }
    }
    rows
}

fn name(entry: &Entry, with_cluster: bool) -> String {
    let cluster =
        entry.clusters.first().filter(|_| with_cluster && entry.kind == Kind::RayService.name());
    let cluster = cluster.map(|cluster| format!(" ({cluster})")).unwrap_or_default();
    format!("{}/{}{cluster}", entry.kind, entry.name)
}

fn since(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map_or("-".to_owned(), |time| duration(now.duration_since(time).as_secs()))
}

fn plain_state(entry: &Entry) -> String {
    match &entry.result {
        Some(result) if entry.state == State::Finished => result.outcome.to_string(),
        _ if entry.serving => "Serving".to_owned(),
        _ => entry.state.to_string(),
    }
}

fn state(entry: &Entry, now: Timestamp) -> String {
    let or_more = if entry.position_is_minimum { "+" } else { "" };
    let time = entry.waiting_since.map(|time| since(Some(time), now));
    let place = entry.position.map(|position| format!("#{position}{or_more}"));
    chain!([plain_state(entry)], time, place).join(" ")
}

/// Those that it holds, each with its flavor, and those that it waits for.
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
    or_dash(counts.collect_vec().join(", "))
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".to_owned() } else { text }
}

/// Nothing, if there are no rows.
fn section(names: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = chain([header(names)], rows).collect_vec();
    if rows.len() > 1 { format!("\n{}", table(&rows)) } else { String::new() }
}

pub fn details(entry: &Entry, now: Timestamp) -> String {
    let is_well = !entry.is_unsound()
        && entry.state != State::Waiting
        && entry.result.as_ref().is_none_or(|result| result.outcome == Outcome::Succeeded);
    let title =
        format!("{}: {}\n", printable(&name(entry, true)), coloured(&plain_state(entry), is_well));
    let place = entry.position.map(|position| {
        let or_more = if entry.position_is_minimum { " or later" } else { "" };
        let (queue, waited) = (&entry.cluster_queue, since(entry.waiting_since, now));
        let priority = entry.priority.unwrap_or_default();
        format!("Number {position}{or_more} in line in ClusterQueue {queue}, after {waited}, with priority {priority}")
    });
    let preemption = entry.preemption.as_ref().map(|preemption| preemption.sentence(now));
    let words = entry.wait.iter().filter_map(|wait| wait.kueue_says.as_ref());
    let words = words
        .filter(|words| !entry.reason.contains(*words))
        .map(|words| format!("Kueue last said: {words}"));
    let lines =
        chain!([entry.reason.clone()], place, preemption, words).map(|line| paragraph(&line));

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
        let (reserved, pending) =
            (pods(set.reserved_pods, &set.reserved), pods(set.pending_pods, &set.pending));
        row([&set.pod_set, &or_dash(set.flavors.iter().join(",")), &reserved, &live, &pending])
    });
    let sets = section("PODSET|FLAVOR|RESERVED|LIVE PODS|PENDING", sets);
    let wait = entry.wait.iter().map(|wait| wait_sections(wait, &entry.cluster_queue));
    chain!([title], lines, [sets], wait).collect()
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
    let mark = |is_set: bool, word: &str| if is_set { format!(" ({word})") } else { String::new() };
    let queue = holder.cluster_queue.clone() + &mark(holder.borrowing, "borrowing");
    row([&name, &queue, &priority, &(holds + &mark(holder.leaving, "leaving"))])
}

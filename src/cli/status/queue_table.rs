//! The table of queues and cohorts.

use itertools::{Itertools, chain};

use crate::cli::layout::table;
use crate::cli::output::{header, row};
use crate::model::api::{ByFlavor, Resources};
use crate::report::queues::{Figures, QueueReport};
use crate::report::status::StatusReport;

pub fn queues(status: &StatusReport) -> String {
    if status.queues.is_empty() {
        return "No queues.\n".to_owned();
    }
    let mut rows = vec![header("QUEUE|RESOURCE|FLAVOR|QUOTA|RESERVED|BORROWED|FREE|USED|PENDING")];
    let with_unscheduled = status.queues.iter().any(|queue| !queue.unscheduled.is_empty());
    if with_unscheduled {
        rows[0].push("UNSCHEDULED".to_owned());
    }
    for queue in &status.queues {
        let mut flavorless = vec![&queue.used, &queue.pending];
        if with_unscheduled {
            flavorless.push(&queue.unscheduled);
        }
        rows.extend(figure_rows(&queue.name, &queue.by_flavor, Some(queue), &flavorless));
    }
    for cohort in &status.cohorts {
        rows.extend(figure_rows(&format!("cohort {}", cohort.name), &cohort.by_flavor, None, &[]));
    }
    table(&rows)
}

/// What is used and pending has no flavor, so a resource with several flavors also has a row
/// for their total.
fn figure_rows(
    name: &str,
    figures: &Figures,
    queue: Option<&QueueReport>,
    flavorless: &[&Resources],
) -> Vec<Vec<String>> {
    let Figures { quota, reserved, borrowed, free } = figures;
    let is_known = queue.is_none_or(|queue| queue.quota.is_some());
    let listed: ByFlavor = [quota, reserved].into_iter().cloned().sum();
    let or_more = |is_minimum: bool| if is_minimum { "+" } else { "" };
    let after_reserved = or_more(queue.is_some_and(|queue| queue.reserved_is_minimum));
    let after_usage = or_more(queue.is_some_and(|queue| queue.usage_is_minimum));
    let mut resources = listed.total();
    for amounts in flavorless {
        resources.fill_from(amounts);
    }
    if resources.is_empty() {
        resources = Resources::new(0, 0);
    }
    let mut rows = Vec::new();
    for resource in resources.names_by_interest() {
        let line = |label: &str, pick: &dyn Fn(&ByFlavor) -> Resources| {
            let cell = |amounts| pick(amounts).readable(resource);
            let if_known = |amounts| if is_known { cell(amounts) } else { "?".to_owned() };
            let reserved = cell(reserved) + after_reserved;
            let cells = [if_known(quota), reserved, if_known(borrowed), if_known(free)];
            chain(row([&name, &resource, &label]), cells).collect_vec()
        };
        let totals =
            flavorless.iter().map(|amounts| amounts.readable(resource) + after_usage).collect_vec();
        let flavors =
            listed.iter().filter(|each| each.1 == resource).map(|each| each.0).collect_vec();
        if let [flavor] = flavors[..] {
            rows.push([line(flavor, &|all| all.in_flavor(flavor)), totals].concat());
            continue;
        }
        for flavor in &flavors {
            rows.push(line(flavor, &|all| all.in_flavor(flavor)));
        }
        if queue.is_some() {
            let label = if flavors.is_empty() { "-" } else { "(all)" };
            rows.push([line(label, &ByFlavor::total), totals].concat());
        }
    }
    rows
}

//! What `doctor` prints for people. However large the cluster is, each part names only its largest few.

use std::cmp::Reverse;

use itertools::Itertools;

use super::findings::{Finding, Findings, Verdict};
use super::look::Look;
use super::next::{self, Next};
use crate::cli::output::printable;
use crate::model::api::{Quantity, Resources};
use crate::report::naming::some_of;
use crate::report::survey::{QueueChange, Survey, Switch, Tally};

const MOST_CAUSES: usize = 4;
const MOST_QUEUES: usize = 3;
const MOST_REFUSALS: usize = 2;
const MOST_RESOURCES: usize = 3;

/// Colours a text, given whether it is good news.
pub type Paint = fn(&str, bool) -> String;

pub fn after_installation(findings: &Findings, next: &Next, paint: Paint) -> String {
    join([findings.iter().map(|one| finding(one, paint)).collect(), text(next)])
}

pub fn before_installation(look: &Look, findings: &Findings, paint: Paint) -> String {
    let mut trial = look.trial.as_ref().map(next::where_a_trial_works).unwrap_or_default();
    if !look.needed.is_empty() {
        trial.push("rayquota's configuration (`config` in the chart) needs:".to_owned());
        trial.extend(look.needed.iter().map(next::setting));
    }
    let survey = look.survey.iter();
    let remarks = findings.iter().filter(|finding| finding.result != Verdict::Ok);
    join([
        text(&[heading(look)]),
        text(&survey.clone().flat_map(|survey| present(survey, look)).collect_vec()),
        text(&survey.flat_map(after_a_switch).collect_vec()),
        text(&trial),
        remarks.map(|one| finding(one, paint)).collect(),
        text(&look.next),
    ])
}

fn join<const N: usize>(paragraphs: [String; N]) -> String {
    paragraphs.iter().filter(|paragraph| !paragraph.is_empty()).join("\n")
}

fn text(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn finding(Finding { check, result, message }: &Finding, paint: Paint) -> String {
    let result = paint(&format!("{:7}", result.to_string()), *result == Verdict::Ok);
    format!("{result} {check}: {}\n", printable(message))
}

fn heading(look: &Look) -> String {
    let Some(survey) = &look.survey else { return "rayquota is not installed.".to_owned() };
    let place = match &look.namespace {
        Some(namespace) => format!("namespace {namespace}"),
        None if survey.objects == 0 => "any namespace".to_owned(),
        None => counted(survey.namespaces, "namespace"),
    };
    let objects = counted(survey.objects, "Ray object");
    format!("rayquota is not installed. Looked at {objects} in {place}; `-o json` has the details.")
}

fn present(survey: &Survey, look: &Look) -> Vec<String> {
    let mut lines = Vec::new();
    if survey.finds_a_gain() {
        lines.extend(uncovered(survey));
        lines.push(above_minimum(&survey.above_minimum));
    } else {
        let limit = if look.is_incomplete { "in what could be read" } else { "just now" };
        lines.push(format!("There is nothing to gain {limit}: Kueue counts each queued pod, and none could give way."));
    }
    let unqueued = &survey.without_queue;
    if !unqueued.objects.is_empty() {
        let objects = counted(unqueued.objects.len(), "object");
        let names = some_of(&unqueued.largest_first(), 1);
        lines.push(format!("In no queue: {objects}, with {}: {names}", pods(unqueued)));
    }
    lines
}

fn uncovered(survey: &Survey) -> Vec<String> {
    if survey.uncovered.is_empty() {
        return vec!["Running without quota: no pod of a queued object".to_owned()];
    }
    let total = Tally {
        pods: survey.uncovered.values().fold(0, |sum, tally| tally.pods.saturating_add(sum)),
        amounts: survey.uncovered.values().map(|tally| tally.amounts.clone()).sum(),
        ..Tally::default()
    };
    let mut lines = vec![format!("Running without quota, or with too little: {}", pods(&total))];
    let mut causes = survey.uncovered.iter().sorted_by_key(|(_, tally)| Reverse(tally.weight()));
    for (cause, tally) in causes.by_ref().take(MOST_CAUSES) {
        let names = some_of(&tally.largest_first(), 1);
        lines.push(format!("  {} {cause} ({}): {names}", tally.pods, amounts(&tally.amounts)));
    }
    let others = causes.map(|(cause, tally)| format!("{} {cause}", tally.pods)).join(", ");
    if !others.is_empty() {
        lines.push(format!("  {others}"));
    }
    lines
}

fn above_minimum(workers: &Tally) -> String {
    if workers.pods == 0 {
        return "Above minReplicas, and so able to give way: no worker".to_owned();
    }
    let objects = counted(workers.objects.len(), "object");
    format!("Above minReplicas, and so able to give way: {} of {objects}", pods(workers))
}

fn after_a_switch(survey: &Survey) -> Vec<String> {
    let Switch { queues, refused, interrupted } = &survey.switch;
    if survey.objects == 0 {
        return Vec::new();
    }
    let restarts = match interrupted.as_slice() {
        [] => "restart nothing".to_owned(),
        names => format!("stop {}", some_of(names, 2)),
    };
    let mut lines = vec![if queues.is_empty() {
        format!("A switch would {restarts}, and change no queue's figures.")
    } else {
        let changed = counted(queues.len(), "queue");
        format!(
            "A switch would {restarts}. As objects are admitted anew, it would change {changed}:"
        )
    }];
    let largest = queues.iter().sorted_by_key(|(_, change)| Reverse(change.weight())).collect_vec();
    for (name, change) in largest.iter().take(MOST_QUEUES) {
        lines.push(format!("  {name}: {}", queue(change)));
    }
    let others = largest.iter().skip(MOST_QUEUES).map(|(name, _)| name).collect_vec();
    if !others.is_empty() {
        lines.push(format!("  also {}", some_of(&others, 3)));
    }
    if refused.is_empty() {
        lines.push("It would refuse no object.".to_owned());
    } else {
        let such_as = if refused.len() > MOST_REFUSALS { ", such as" } else { "" };
        let objects = counted(refused.len(), "object");
        lines.push(format!("It would refuse, or not admit again, {objects}{such_as}:"));
        let first = refused.iter().take(MOST_REFUSALS);
        lines.extend(first.map(|(name, why)| format!("  {name}: {why}")));
    }
    lines
}

fn queue(change: &QueueChange) -> String {
    let mut parts = Vec::new();
    for (verb, now, then) in [
        ("reserved", &change.reserved, &change.reserved_then),
        ("pending", &change.pending, &change.pending_then),
    ] {
        let moved: Resources = [now.beyond(then), then.beyond(now)].into_iter().sum();
        let mut figures = moved
            .names_by_interest()
            .take(MOST_RESOURCES)
            .map(|name| format!("{name} {} -> {}", now.readable(name), then.readable(name)));
        if !moved.is_empty() {
            parts.push(format!("{verb} {}", figures.join(", ")));
        }
    }
    parts.join("; ")
}

fn pods(tally: &Tally) -> String {
    let pods = counted(tally.pods as usize, "pod");
    if tally.pods == 0 { pods } else { format!("{pods} ({})", amounts(&tally.amounts)) }
}

fn amounts(all: &Resources) -> String {
    let names = all.names_by_interest().filter(|name| all.get(name) > Quantity::ZERO);
    let shown = names.take(MOST_RESOURCES).collect_vec();
    all.only(|name| shown.contains(&name)).for_people()
}

fn counted(number: usize, noun: &str) -> String {
    match number {
        0 => format!("no {noun}"),
        1 => format!("1 {noun}"),
        _ => format!("{number} {noun}s"),
    }
}

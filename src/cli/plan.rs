//! `rayquota plan`: what manifests, or a change of settings, would reserve.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use itertools::{Itertools, chain};
use jiff::Timestamp;
use serde_json::json;

use super::files::{self, Found};
use super::output::{self, Format};
use super::snapshot::Snapshot;
use super::{ConfigOptions, Installation, layout};
use crate::decide::bursts::replicas::check_waiting_pods;
use crate::decide::edits::slips::{refused_cleanup_pod, unknown_keys};
use crate::decide::notice;
use crate::model::api::{Object, PodSet, PodSpec, Ray, Resources, Workload, Write, keys};
use crate::model::cache::Cache;
use crate::model::claim::desired_workload::WorkloadBuilder;
use crate::model::claim::{Context, suspend};
use crate::model::podsets::{at_minimum, faults, pod_sets};
use crate::report::change::{self, Impact};
use crate::report::fit::verdicts;

/// Counting them takes the cluster's ResourceClaimTemplates, and Kueue's `deviceClassMappings`.
const DEVICES_LEFT_OUT: &str = "the amounts leave out DRA devices";

#[derive(Args)]
pub struct Options {
    /// Files, folders, or - for standard input. Queues among them are used to say what fits
    #[arg(required_unless_present = "live", value_name = "FILE|DIR|-")]
    paths: Vec<PathBuf>,
    /// Read the cluster instead, and show what --feature-gates or --config would change there
    #[arg(long, conflicts_with = "paths")]
    live: bool,
    /// For files, json and yaml print a v1 List of the Workloads
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    /// The namespace of objects that name none [default: default]; with --live, the only one to count
    #[arg(short, long, value_parser = super::namespace)]
    namespace: Option<String>,
    /// Count all namespaces, as --live does anyway
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    installation: Installation,
}

struct Planned {
    object: String,
    workload: Workload,
    /// The optional workers, which the object asks for once it runs.
    bursts: Vec<PodSet>,
}

pub async fn plan(options: &Options) -> anyhow::Result<ExitCode> {
    if options.live { plan_change(options).await } else { plan_files(options) }
}

async fn plan_change(options: &Options) -> anyhow::Result<ExitCode> {
    let namespace = options.namespace.as_deref();
    let snapshot = Snapshot::take(&options.installation, namespace).await?;
    snapshot.print_notes();
    let changed = options.config.load_or(snapshot.config.clone())?;
    let cache = snapshot.cache.read();
    let context = |config| Context { config, catalog: &cache.catalog, now: Timestamp::now() };
    let impact = change::impact(&cache, namespace, &context(&snapshot.config), &context(&changed));
    let is_counted = |workload: &&Workload| {
        !workload.is_finished() && namespace.is_none_or(|name| workload.meta.namespace == name)
    };
    let mut sets =
        cache.workloads().filter(is_counted).flat_map(|workload| &workload.spec.pod_sets);
    if sets.any(PodSet::claims_devices) {
        let warning = format!(
            "some pods have resourceClaims; {DEVICES_LEFT_OUT} that Kueue has not reserved yet"
        );
        output::complain("warning", &warning);
    }
    output::print(options.output, &json!(impact), || change_table(&impact))?;
    Ok(ExitCode::SUCCESS)
}

fn change_table(impact: &Impact) -> String {
    let header = "QUEUE|RESOURCE|RESERVED|AT ONCE|ONCE READMITTED|PENDING|PENDING THEN";
    let mut rows = vec![output::header(header)];
    for (name, queue) in &impact.queues {
        let figures = [
            &queue.reserved,
            &queue.reserved_at_once,
            &queue.reserved_once_readmitted,
            &queue.pending,
            &queue.pending_then,
        ];
        let all: Resources = figures.into_iter().cloned().sum();
        for resource in all.names_by_interest() {
            let amounts = figures.map(|amounts| amounts.readable(resource));
            rows.push(chain(output::row([name, &resource]), amounts).collect());
        }
    }
    let mut lines = impact.refused.clone();
    lines.extend(impact.interrupted.iter().map(|object| format!("{object} would be interrupted")));
    if impact.interrupted.is_empty() && impact.caveats.is_empty() {
        lines.push("No running cluster would restart.".to_owned());
    }
    lines.extend(impact.caveats.iter().map(|caveat| (*caveat).to_owned()));
    layout::table(&rows) + &lines.iter().map(|line| layout::paragraph(line)).collect::<String>()
}

fn plan_files(options: &Options) -> anyhow::Result<ExitCode> {
    let config = options.config.load()?;
    let mut cache = Cache::default();
    let mut rays = Vec::new();
    let mut has_failed = false;
    let mut fail = |message: &str| {
        output::complain("error", message);
        has_failed = true;
    };
    let namespace = options.namespace.as_deref().unwrap_or("default");
    files::visit(&options.paths, namespace, |file, found| match found {
        Ok(Found::Ray(ray, objections)) => match &ray.fault {
            Some(fault) => fail(&format!("{file}: {ray}: {fault}")),
            // A clone has none of the spare capacity that decoding leaves.
            None => rays.push((file.to_owned(), ray.clone(), objections)),
        },
        Ok(Found::Setting(mut other)) => {
            if let Object::ClusterQueue(queue) = &mut other {
                queue.meta.uid.clone_from(&queue.meta.name);
            }
            cache.apply(other, Timestamp::MIN);
        }
        Ok(Found::QuotaRules(rules)) => Arc::make_mut(&mut cache.catalog).quota_rules = Some(rules),
        Ok(Found::RepeatedKey(path)) => {
            let warning = format!("{file}: the key {path} is repeated, and the last one wins");
            output::complain("warning", &warning);
        }
        Err(error) => fail(&format!("{file}: {error:#}")),
    });
    if rays.is_empty() && !has_failed {
        output::complain("warning", "found no RayCluster, RayJob or RayService");
    }
    let context = Context { config: &config, catalog: &cache.catalog, now: Timestamp::MIN };
    // A dump of a cluster lists a job's cluster beside the job, and that cluster must not count twice.
    let uids: BTreeSet<String> = rays.iter().map(|(_, ray, _)| ray.meta.uid.clone()).collect();
    rays.retain(|(_, ray, _)| !ray.meta.controller().is_some_and(|(_, by)| uids.contains(&by.uid)));
    let mut planned: Vec<Planned> = rays
        .into_iter()
        .filter_map(|(file, ray, objections)| plan_one(&file, &ray, objections, &context))
        .collect();
    let verdicts =
        verdicts(&cache, &planned.iter().map(|planned| &planned.workload).collect::<Vec<_>>());
    for (planned, verdict) in planned.iter_mut().zip(verdicts) {
        if let Some(verdict) = verdict {
            planned.workload.meta.annotate(keys::VERDICT, verdict);
        }
    }
    let items = planned.iter().map(|planned| Write::create(&planned.workload).body);
    match options.output {
        Format::Table => output::say(&table(&planned))?,
        format => output::print_list(format, items)?,
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn plan_one(file: &str, ray: &Ray, objections: Vec<String>, context: &Context) -> Option<Planned> {
    let mut ray = suspend::unplaced(ray);
    ray.meta.uid.clear();
    if ray.queue().is_none()
        && let Some(queue) = context.default_queue(&ray.meta.namespace)
    {
        ray.meta.labels.set(keys::QUEUE, queue);
    }
    let rules = context.pod_set_rules(&ray);
    let mut bursts = pod_sets(&ray, &rules);
    let sets = if ray.burst_class().is_some() || context.autoscales_on_topology(&ray, &ray) {
        pod_sets(&at_minimum(ray.clone()), &rules)
    } else {
        bursts.clone()
    };
    for (all, core) in bursts.iter_mut().zip(&sets) {
        all.count = all.count.saturating_sub(core.count);
    }
    bursts.retain(|set| set.count > 0);
    let warn =
        |why: &str| output::complain("warning", &format!("{file}: {ray} would be refused: {why}"));
    for fault in faults(&ray, &sets, context.catalog.versions.pod_set_limit) {
        warn(&fault.to_string());
    }
    for objection in &objections {
        warn(objection);
    }
    if let Err(refusal) = check_waiting_pods(&ray) {
        warn(&refusal.to_string());
    }
    if let Err(refusal) = notice::edits::check_object(None, &ray, context.config) {
        warn(&refusal.to_string());
    }
    let useless_notice = notice::edits::slip(&ray, context);
    for slip in chain!(unknown_keys(&ray), refused_cleanup_pod(&ray, context), useless_notice) {
        output::complain("warning", &format!("{file}: {ray}: {slip}"));
    }
    let with_devices = chain!(&sets, &bursts).filter(|set| set.claims_devices());
    let with_devices = with_devices.map(|set| &set.name).unique().join(", ");
    if !with_devices.is_empty() {
        let warning =
            format!("{file}: {ray}: {DEVICES_LEFT_OUT}, which the pods of {with_devices} claim");
        output::complain("warning", &warning);
    }
    if sets.is_empty() {
        return None;
    }
    let builder = WorkloadBuilder { owner: &ray, subject: &ray };
    let mut workload = builder.build(sets, context);
    // The class may well exist in the cluster; here its value is simply unknown.
    builder.set_priority(&mut workload.spec, context).ok();
    if !bursts.is_empty() {
        let counts: BTreeMap<_, _> = bursts.iter().map(|set| (&set.name, set.count)).collect();
        workload.meta.annotate(keys::PLANNED_BURSTS, json!(counts).to_string());
    }
    // Manifests repeat their pods, so each kind of pod is kept once.
    for set in workload.spec.pod_sets.iter_mut().chain(&mut bursts) {
        set.template.spec = PodSpec::clone(&set.template.spec).into();
    }
    bursts.shrink_to_fit();
    Some(Planned { object: ray.to_string(), workload: workload.clone(), bursts })
}

fn table(planned: &[Planned]) -> String {
    if planned.is_empty() {
        return String::new();
    }
    let workloads = || planned.iter().map(|planned| &planned.workload);
    let total: Resources = workloads().map(Workload::total_charge).sum();
    let mut shown = total.clone();
    shown.fill_from(&Resources::new(0, 0));
    for set in planned.iter().flat_map(|planned| &planned.bursts) {
        shown.fill_from(&set.total());
    }
    let columns = shown.names_by_interest().collect_vec();
    let row = |object: &str, set: &str, pods: u64, amounts: &Resources, note: &str| {
        let amounts = columns.iter().map(|resource| amounts.readable(resource));
        chain!(output::row([&object, &set, &pods]), amounts, [note.to_owned()]).collect_vec()
    };
    let pods = |workload: &Workload| -> u64 {
        workload.spec.pod_sets.iter().map(|set| u64::from(set.count)).sum()
    };
    let one_namespace = workloads().map(|workload| &workload.meta.namespace).all_equal();

    let header =
        chain!(&["OBJECT", "PODSET", "PODS"], &columns, &[""]).map(|name| name.to_uppercase());
    let rows_of = |Planned { object, workload, bursts }: &Planned| {
        let qualified = format!("{}/{object}", workload.meta.namespace);
        let object = if one_namespace { object } else { &qualified };
        let sets = workload.spec.pod_sets.iter().enumerate().map(|(index, set)| {
            let note =
                if set.claims_devices() { "and DRA devices, which are not counted" } else { "" };
            row(
                if index == 0 { object } else { "" },
                &set.name,
                set.count.into(),
                &set.total(),
                note,
            )
        });
        let verdict = workload.meta.annotation(keys::VERDICT).unwrap_or_default();
        let sum = row("", "total", pods(workload), &workload.total_charge(), verdict);
        let optional = bursts.iter().map(|set| {
            row("", &set.name, set.count.into(), &set.total(), "in bursts, as far as there is room")
        });
        chain!(sets, [sum], optional).collect_vec()
    };
    let sum = if planned.len() > 1 {
        Some(row("TOTAL", "", workloads().map(pods).sum(), &total, ""))
    } else {
        None
    };
    layout::annotated_table(chain!([header.collect()], planned.iter().flat_map(rows_of), sum))
}

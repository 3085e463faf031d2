//! `rayquota plan`: what manifests would reserve.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::output::{self, Format};
use super::{ConfigOptions, files};
use crate::api::{Object, Ray, Resources, Workload, Write};
use crate::lifecycle::draft::Applicant;
use crate::lifecycle::{Context, switch};
use crate::podsets::{faults, pod_sets};
use crate::world::World;

#[derive(Args)]
pub struct Options {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE|DIR|-")]
    paths: Vec<PathBuf>,
    /// json and yaml print a v1 List of the Workloads
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default")]
    namespace: String,
    #[command(flatten)]
    config: ConfigOptions,
}

struct Planned {
    object: String,
    workload: Workload,
}

pub fn plan(options: &Options) -> anyhow::Result<ExitCode> {
    let config = options.config.load()?;
    let (mut world, mut rays, mut has_failed) = (World::default(), Vec::new(), false);
    let mut fail = |message: &str| {
        output::complain("error", message);
        has_failed = true;
    };
    for found in files::objects(&options.paths, &options.namespace) {
        match found {
            Ok((file, Object::Ray(ray))) => match &ray.fault {
                Some(fault) => fail(&format!("{file}: {ray}: {fault}")),
                None => rays.push((file, *ray)),
            },
            Ok((_, setting @ Object::Setting(..))) => drop(world.apply(setting, Timestamp::MIN)),
            Ok(_) => {}
            Err(message) => fail(&message),
        }
    }
    let context = Context { config: &config, catalog: &world.catalog, now: Timestamp::MIN };
    // A dump of a cluster lists a job's cluster beside the job, and it must not count twice.
    let has_parent_here = |ray: &Ray| {
        ray.meta
            .controller()
            .is_some_and(|(_, owner)| rays.iter().any(|(_, other)| other.meta.uid == owner.uid))
    };
    let tops = rays.iter().filter(|(_, ray)| !has_parent_here(ray));
    let planned: Vec<Planned> =
        tops.filter_map(|(file, ray)| plan_one(file, ray, &context)).collect();
    if rays.is_empty() && !has_failed {
        output::complain("warning", "found no RayCluster, RayJob or RayService");
    }
    let items: Value =
        planned.iter().map(|planned| Write::create(&planned.workload).body).collect();
    output::print(
        options.output,
        &json!({"apiVersion": "v1", "kind": "List", "items": items}),
        || table(&planned),
    )?;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn plan_one(file: &str, ray: &Ray, context: &Context) -> Option<Planned> {
    let mut ray = switch::unplaced(ray);
    ray.meta.uid.clear();
    let sets = pod_sets(&ray, &context.rules(&ray.meta.namespace));
    for fault in faults(&ray, &sets, context.catalog.pod_set_limit) {
        output::complain("warning", &format!("{file}: {ray} would be refused: {fault}"));
    }
    sets.first()?;
    let applicant = Applicant { owner: &ray, subject: &ray };
    let mut workload = applicant.draft(sets, context);
    // The class may well exist in the cluster; here its value is simply unknown.
    applicant.set_priority(&mut workload.spec, context).ok();
    Some(Planned { object: ray.to_string(), workload })
}

fn table(planned: &[Planned]) -> String {
    if planned.is_empty() {
        return String::new();
    }
    let total: Resources = planned.iter().map(|planned| planned.workload.total_charge()).sum();
    let others: BTreeSet<&str> = total
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !["cpu", "memory"].contains(name))
        .collect();
    let columns: Vec<&str> = ["cpu", "memory"].into_iter().chain(others).collect();
    let row = |object: &str, set: &str, pods: u64, amounts: &Resources| -> Vec<String> {
        let amounts = columns.iter().map(|resource| amounts.get(resource).to_string());
        [object.to_owned(), set.to_owned(), pods.to_string()].into_iter().chain(amounts).collect()
    };
    let pods = |workload: &Workload| {
        workload.spec.pod_sets.iter().map(|set| u64::from(set.count)).sum::<u64>()
    };
    let several_namespaces = planned
        .iter()
        .any(|other| other.workload.meta.namespace != planned[0].workload.meta.namespace);

    let mut rows = vec![
        ["OBJECT", "PODSET", "PODS"]
            .iter()
            .chain(&columns)
            .map(|name| name.to_uppercase())
            .collect(),
    ];
    for Planned { object, workload } in planned {
        let object = if several_namespaces {
            format!("{}/{object}", workload.meta.namespace)
        } else {
            object.clone()
        };
        for (index, set) in workload.spec.pod_sets.iter().enumerate() {
            rows.push(row(
                if index == 0 { &object } else { "" },
                &set.name,
                set.count.into(),
                &set.total(),
            ));
        }
        rows.push(row("", "total", pods(workload), &workload.total_charge()));
    }
    if planned.len() > 1 {
        rows.push(row(
            "TOTAL",
            "",
            planned.iter().map(|planned| pods(&planned.workload)).sum(),
            &total,
        ));
    }
    output::table(&rows)
}

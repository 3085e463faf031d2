//! What scripts and dashboards rely on: flags, settings, the keys of JSON output, and metrics.
//!
//! The fixture has one fact about a released version on each line. Today's may have more.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use support::api::until;
use support::control_plane::parse_manifests;
use support::scrape::fetch;
use support::shapes::*;
use support::stand_in::{is_terminating, items, merged, name, text};

use super::recording::NAMESPACE;
use super::released::{self, Released};
use super::v0_1::states::{Dashboard, begin_drain, prepare_queue, waiting_job};
use crate::case::{Case, is_cleanup};
use crate::drain::waiting_for_jobs;
use crate::helm::{CHART, helm, output_of};
use crate::stack::{binary_path, outside_the_checkout};
use crate::submit::scratch;
use crate::{Test, tests};

const FIXTURE: &str = "interface.txt";
/// Every value of the released chart, and so every configuration key, away from its default.
const VALUES: &str = "values.yaml";
const COMMANDS: [&str; 9] =
    ["run", "submit", "logs", "status", "usage", "doctor", "plan", "detach", "completion"];
/// Queries select on the values of these labels.
const ENUMERATED: [&str; 6] = ["role", "reason", "awaiting", "resource", "name", "stage"];

type Facts = BTreeSet<String>;

pub fn tests() -> Vec<Test> {
    tests![all_that_was_released_still_works]
}

pub fn tests_of_the_binaries() -> Vec<Test> {
    tests![the_fixture_is_true_of("0.1.0"), the_fixture_is_true_of("0.2.0")]
}

async fn all_that_was_released_still_works(case: &Case) {
    case.stack.restart_rayquota(impatient(), &[]).await;
    let dashboard = set_the_scene(case).await;
    for version in ["0.1.0", "0.2.0"] {
        assert_fixture_holds(case, Released(version), &binary_path(), CHART).await;
    }
    clear_the_scene(case, &dashboard).await;
}

async fn the_fixture_is_true_of(case: &Case, version: &str) {
    let release = Released(version);
    let (program, chart) = (release.binary(), release.chart());
    let config = scratch(case, "impatient.json", impatient());
    let replicas = release.install(case, vec![format!("--config={config}")]).await;
    let dashboard = set_the_scene(case).await;
    if released::is_recording() {
        let mut facts = flags_in_help(&program).await;
        facts.extend(settings(case, release, &program, &chart).await);
        facts.extend(outputs(case, &program).await);
        let lines: String = facts.into_iter().map(|fact| fact + "\n").collect();
        fs::write(release.file(FIXTURE), lines).unwrap();
    }
    assert_fixture_holds(case, release, &program, &chart).await;
    clear_the_scene(case, &dashboard).await;
    replicas.terminate(0).await;
}

async fn assert_fixture_holds(case: &Case, release: Released<'_>, program: &Path, chart: &str) {
    let fixture = fs::read_to_string(release.file(FIXTURE)).unwrap();
    let mut lasting = settings(case, release, program, chart).await;
    for usage in fixture.lines().filter_map(|fact| fact.strip_prefix("flag ")) {
        accepts(program, usage).await.unwrap_or_else(|error| panic!("{usage}: {error}"));
        lasting.insert(format!("flag {usage}"));
    }
    until("all that was released", async || {
        let shown = outputs(case, program).await;
        let is_missing = |fact: &&str| !lasting.contains(*fact) && !shown.contains(*fact);
        let missing: Vec<&str> = fixture.lines().filter(is_missing).collect();
        missing.is_empty().then_some(()).ok_or(format!("that these are missing: {missing:#?}"))
    })
    .await;
}

fn impatient() -> Value {
    json!({"stuckPodTimeout": "2s"})
}

/// Objects that run, wait, drain and are stuck, since some keys and series show only then.
async fn set_the_scene(case: &Case) -> Dashboard {
    prepare_queue(case).await;
    // Room for the waiting job alone, since one that can never fit has no holders to wait for.
    case.set_flavors(&[(&case.name, "32")]).await;
    let dashboard = Dashboard::start().await;
    let head = json!({"template": {"spec": {"terminationGracePeriodSeconds": 1}}});
    let lone = spec(json!({"headGroupSpec": head, "workerGroupSpecs": []}));
    case.create(named("stuck", ray("RayCluster", lone))).await;
    case.create(named("deferred", waiting_for_jobs("fault-tolerant", dashboard.server.port))).await;
    case.create(waiting_job()).await;
    case.reaches(3200, 3000).await;
    case.hold("termination").await;
    case.excuse("stuck", is_terminating).await;
    case.delete("RayCluster", "stuck", "Background").await;
    begin_drain(case, "deferred").await;
    case.reaches(2200, 3000).await;
    case.has_metric("rayquota_stuck_pods", &[], 1.0).await;
    case.has_event("Waiting", "").await;
    dashboard
}

async fn clear_the_scene(case: &Case, dashboard: &Dashboard) {
    // rayquota gives up on a deleted cluster after a second here, and real KubeRay can be slower.
    case.excuse("deferred", is_cleanup).await;
    case.hold("").await;
    dashboard.end_job();
    case.delete("RayJob", "waiting", "Background").await;
    case.is_empty().await;
}

/// The parser checks each flag and its value before it gets to `--help`.
async fn accepts(program: &Path, usage: &str) -> Result<String, String> {
    let mut command = outside_the_checkout(program);
    command.args(usage.split(' ')).arg("--help");
    output_of(command).await
}

/// Each flag of the released version, with each value that its help names, or else one that it takes.
async fn flags_in_help(program: &Path) -> Facts {
    let mut facts = Facts::new();
    for command in COMMANDS {
        // An early release lacks some of the commands.
        let help = accepts(program, &format!("{command} -h")).await.unwrap_or_default();
        let entries = help.replace("\n          ", " ");
        let is_flag = |line: &&str| line.starts_with('-') && !line.starts_with("-h,");
        for entry in entries.lines().map(str::trim).filter(is_flag) {
            let words = entry.split([' ', ',', '[']).filter(|word| !word.is_empty());
            for flag in words.take_while(|word| word.starts_with('-')) {
                let usages = usages(program, &format!("{command} {flag}"), entry).await;
                assert!(!usages.is_empty(), "no value suits {command} {flag}");
                facts.extend(usages.iter().map(|usage| format!("flag {usage}")));
            }
        }
    }
    facts
}

async fn usages(program: &Path, flag: &str, help: &str) -> Vec<String> {
    if let Some((_, listed)) = help.split_once("[possible values: ") {
        let values = listed.trim_end_matches(']').split(", ");
        return values.map(|value| format!("{flag}={value}")).collect();
    }
    if !help.contains(" <") {
        return vec![flag.to_owned()];
    }
    // Version 0.1.0 also took amounts on which no Ray can start, such as 1 byte.
    if flag.ends_with("-memory") {
        return vec![format!("{flag}=1Gi")];
    }
    for value in
        ["debug", "1", "1s", ":1", "KubeRayAccountForRedisCleanup=false", "http://localhost"]
    {
        let usage = format!("{flag}={value}");
        if accepts(program, &usage).await.is_ok() {
            return vec![usage];
        }
    }
    Vec::new()
}

/// Standard output, whatever the exit code, since `doctor` finds faults in a test's cluster.
async fn printed(case: &Case, program: &Path, arguments: &str) -> Value {
    let mut command = tokio::process::Command::from(outside_the_checkout(program));
    let arguments = arguments.replace(" -- ", &format!(" -n {} -- ", case.name));
    command.env("KUBECONFIG", &case.api().kubeconfig).args(arguments.split(' '));
    if !arguments.contains(" -- ") {
        command.args(["-n", &case.name, "-o", "json"]);
    }
    let output = command.output().await.unwrap();
    let documents = parse_manifests(&String::from_utf8(output.stdout).unwrap());
    documents
        .last()
        .cloned()
        .unwrap_or_else(|| panic!("{arguments}: {}", String::from_utf8_lossy(&output.stderr)))
}

/// Where the chart puts the released values, and what their configuration makes a job reserve.
async fn settings(case: &Case, release: Released<'_>, program: &Path, chart: &str) -> Facts {
    let rendered = helm(case, &["template", chart, "--values", &release.file(VALUES)]).await;
    let rendered = parse_manifests(&rendered.unwrap());
    let find = |kind: &str| rendered.iter().find(|object| object["kind"] == kind).unwrap();
    let (deployment, file) =
        (&find("Deployment")["spec"], text(&find("ConfigMap")["data"]["config.yaml"]));
    let container = &deployment["template"]["spec"]["containers"][0];
    let placed = json!({
        "replicas": deployment["replicas"], "image": container["image"],
        "resources": container["resources"], "config": parse_manifests(file)[0],
    });
    let mut facts: Facts =
        leaves("", &placed).iter().map(|(path, value)| format!("value {path} {value}")).collect();
    let defaults = parse_manifests(&helm(case, &["template", chart]).await.unwrap());
    let (by_default, with_values) = (fields(&defaults), fields(&rendered));
    facts.extend(with_values.difference(&by_default).map(|field| format!("rendered {field}")));
    let objects = |all: &[Value]| Facts::from_iter(all.iter().map(kind_and_name));
    let left_out = &objects(&defaults) - &objects(&rendered);
    facts.extend(left_out.iter().map(|object| format!("not rendered {object}")));

    let (config, job) =
        (scratch(case, "config.yaml", file), scratch(case, "job.json", planned_job()));
    let plan = printed(case, program, &format!("plan {job} --config={config}")).await;
    let workload = &plan["items"][0];
    facts.insert(format!("planned label {}", workload["metadata"]["labels"]["team"]));
    for set in items(&workload["spec"]["podSets"]) {
        let cpu = support::audit::used(&set["template"]);
        facts.insert(format!("planned {} {} of {cpu}m", text(&set["name"]), set["count"]));
    }
    facts
}

fn kind_and_name(object: &Value) -> String {
    format!("{}/{}", text(&object["kind"]), name(object))
}

/// Every field of these objects, but for checksums and for texts that any release may reword.
fn fields(objects: &[Value]) -> Facts {
    let mut facts = Facts::new();
    for object in objects {
        for (path, value) in leaves("", object) {
            if ![".data.", "checksum", ".spec.groups"].iter().any(|part| path.contains(part)) {
                facts.insert(format!("{} {path} {value}", kind_and_name(object)));
            }
        }
    }
    facts
}

fn planned_job() -> Value {
    labelled("team", "a", ray("RayJob", fault_tolerant()))
}

async fn outputs(case: &Case, program: &Path) -> Facts {
    let local_queue = kueue("LocalQueue", "queue", json!({"clusterQueue": "team"}));
    // Its workers are smaller than KubeRay's init container, so that their PodSet shows that too.
    let mut small = named("small", planned_job());
    small["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"] = template("100m");
    let inputs = [
        planned_job(),
        small,
        merged(&local_queue, &json!({"metadata": {"namespace": case.name}})),
        cluster_queue("team", &[("default", "1")]),
        kueue("ResourceFlavor", "default", json!({})),
    ];
    let file =
        scratch(case, "inputs.json", json!({"apiVersion": "v1", "kind": "List", "items": inputs}));
    let mut facts = series(&fetch(case.stack.metrics_port, "/metrics").await.unwrap());
    for (title, arguments) in [
        ("status", "status"),
        ("status-of-one", "status rayjob/waiting"),
        ("plan", &format!("plan {file}")),
        ("plan-live", "plan --live --feature-gates=KubeRayAccountForRedisCleanup=false"),
        ("doctor", "doctor"),
        (
            "submit",
            "submit --dry-run --keep-for=7d --runtime-env-json={\"pip\":[]} -- python job.py",
        ),
    ] {
        for (path, value) in leaves("", &printed(case, program, arguments).await) {
            let path = path.replace(&case.name, NAMESPACE);
            facts.insert(format!("key {title} {path} {}", type_of(value)));
        }
    }
    facts
}

/// Each value that holds no others, with its path as jq writes it. A null counts as absent.
fn leaves<'a>(path: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(all) if !all.is_empty() => {
            all.iter().flat_map(|item| leaves(&format!("{path}[]"), item)).collect()
        }
        Value::Object(all) if !all.is_empty() => {
            all.iter().flat_map(|(key, item)| leaves(&format!("{path}.{key}"), item)).collect()
        }
        leaf => vec![(path.to_owned(), leaf)],
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// A label more would split a series and break a query that joins on it, so the sets must be equal.
fn series(page: &str) -> Facts {
    let describe = |line: &str| {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            return Some(format!("metric {name_and_type}"));
        }
        let (sample, _) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
        let (name, labels) = sample.split_once('{').unwrap_or((sample, ""));
        let pairs = labels.trim_end_matches('}').split(',').filter_map(|pair| {
            let (key, _) = pair.split_once('=')?;
            Some(if ENUMERATED.contains(&key) { pair } else { key })
        });
        Some(format!("series {name}{{{}}}", Vec::from_iter(BTreeSet::from_iter(pairs)).join(",")))
    };
    page.lines().filter_map(describe).collect()
}

//! Resource-hours: the counters, a job's totals, and `rayquota usage` on a real Prometheus.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use support::api::until;
use support::control_plane::loopback;
use support::scrape::fetch;
use support::serving::{CERTIFICATE, Request, Server, reply};
use support::shapes::*;
use support::stand_in::{items, text};
use support::{audit, mirror};
use tokio::task::JoinSet;

use crate::bursts::{between, newcomer, shrinkable};
use crate::case::{Case, expect};
use crate::history::uid;
use crate::monitoring::{query, start_prometheus, stop_prometheus, write};
use crate::replicas::Replicas;
use crate::stack::binary;
use crate::{Test, alone, tests};

const RESERVED: &str = "rayquota_resource_reserved_seconds_total";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        a_jobs_last_event_has_what_the_counters_have,
        evictions_tell_a_shrink_from_a_stop,
        it_reads_stored_hours_exactly_and_says_what_is_missing,
        it_is_true_when_labels_change_and_in_a_shared_store,
    ];
    all.extend(alone(tests![it_is_true_through_a_change_of_leader]));
    all
}

/// The standard output and standard error of `rayquota usage`, or the latter if it fails.
pub async fn usage(url: &str, flags: &str) -> Result<(String, String), String> {
    let mut command = tokio::process::Command::from(binary());
    command.args(["usage", "--prometheus", url]).args(flags.split_whitespace());
    let output = command.output().await.unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok((out, errors)) } else { Err(errors) }
}

fn cpu_of(case: &Case) -> [String; 2] {
    [format!("namespace=\"{}\"", case.name), "resource=\"cpu\"".to_owned()]
}

async fn a_jobs_last_event_has_what_the_counters_have(case: &Case) {
    let counted =
        async || case.stack.metric(RESERVED, &cpu_of(case).each_ref().map(|l| &**l)).await;
    case.create(ray("RayJob", plain())).await;
    case.runs(2500).await;
    until("some hours", async || expect(counted().await > 3.0, true)).await;
    case.end_jobs("SUCCEEDED").await;
    case.has_event("Finished", "it holds no quota. Resource-hours").await;
    let events = case.list("Event").await;
    let told =
        events.iter().find_map(|event| text(&event["message"]).split_once(": reserved cpu "));
    let hours: f64 = told.unwrap().1.split(',').next().unwrap().parse().unwrap();
    // The event has three digits, and leaves out the time that its own write takes.
    let counted = counted().await;
    assert!((3.0..counted * 1.01).contains(&(hours * 3600.0)), "{hours} h of {counted} s");
}

async fn evictions_tell_a_shrink_from_a_stop(case: &Case) {
    let queue = format!("cluster_queue=\"{}\"", case.name);
    let are_counted = async |wanted: [f64; 2]| {
        let count = async |effect| {
            let labels = [&queue, "reason=\"Preempted\"", effect];
            case.stack.metric("rayquota_evictions_total", &labels).await
        };
        let found = async || expect([count("shrink").await, count("stop").await], wanted);
        until("the evictions", found).await
    };
    case.set_quota("2").await;
    case.create(shrinkable("RayCluster", between(0, 1))).await;
    case.runs(2000).await;
    case.create(newcomer("1")).await;
    case.has_event("Shrinking", "").await;
    are_counted([1.0, 0.0]).await;
    case.has_pods(1, "newcomer", |pod| pod.to_string().contains("newcomer")).await;
    case.create(urgent("2")).await;
    case.has_pods(1, "urgent", |pod| pod.to_string().contains("urgent")).await;
    are_counted([1.0, 2.0]).await;
}

/// Six hours up to now, with a sample each minute.
///
/// `a` leads for the first three, nobody for half an hour, and then `b`. A job of `short` lives
/// between two scrapes.
fn stored_history() -> String {
    let now = Timestamp::now().as_second();
    let mut text = String::new();
    let mut series = |name: &str, labels: &str, minutes: [i64; 2], value: &dyn Fn(i64) -> i64| {
        for minute in minutes[0]..=minutes[1] {
            let (value, time) = (value(minute - minutes[0]), now - (360 - minute) * 60);
            writeln!(text, "rayquota_{name}{{{labels}}} {value} {time}").unwrap();
        }
    };
    series("leader_since_seconds", r#"instance="a""#, [0, 180], &|_| 1);
    series("leader_since_seconds", r#"instance="b""#, [210, 360], &|_| now - 150 * 60);
    for (which, gpus) in [("reserved", 8), ("used", 6), ("unscheduled", 1)] {
        let name = format!("resource_{which}_seconds_total");
        let labels = |instance, namespace, resource| {
            format!(
                r#"instance="{instance}",cluster_queue="shared",namespace="{namespace}",flavor="h100",role="worker",resource="{resource}""#
            )
        };
        // It had counted for long before Prometheus's data begins.
        let at_work = |minute: i64| 1_000_000 + (minute - 10).clamp(0, 120) * 60 * gpus;
        series(&name, &labels("a", "vision", "nvidia.com/gpu"), [0, 180], &at_work);
        let for_an_hour = |minute: i64| (minute + 1).min(60) * 60 * gpus;
        series(&name, &labels("b", "vision", "nvidia.com/gpu"), [210, 360], &for_an_hour);
        if which == "unscheduled" {
            continue;
        }
        series(&name, &labels("b", "short", "memory"), [300, 360], &|_| 1800 << 30);
        // A restart sets this one back to zero.
        series(&name, &labels("b", "twice", "cpu"), [210, 330], &|minute| match minute {
            ..50 => minute.min(30) * 60,
            _ => (minute - 50).min(30) * 60,
        });
    }
    text + "# EOF\n"
}

async fn prometheus_with(case: &Case, history: String) -> u16 {
    let history = write(case, "history.txt", history);
    let mut promtool = tokio::process::Command::new("promtool");
    promtool.args(["tsdb", "create-blocks-from", "openmetrics"]).arg(&history);
    let made = promtool.arg(history.with_file_name("data")).output().await.unwrap();
    assert!(made.status.success(), "{made:?}");
    let port = start_prometheus(case, json!({}), &["--storage.tsdb.retention.time=2d"]);
    until("Prometheus", async || fetch(port, "/-/ready").await).await;
    port
}

async fn it_reads_stored_hours_exactly_and_says_what_is_missing(case: &Case) {
    let port = prometheus_with(case, stored_history()).await;
    let url = format!("http://{}", loopback(port));

    let (table, warnings) = usage(&url, "").await.unwrap();
    let expected = "\
NAMESPACE   RESOURCE         RESERVED   USED      WASTED   UNSCHEDULED
short       memory           0.500Gi    0.500Gi   0.0%     -
twice       cpu              1.00       1.00      0.0%     -
vision      nvidia.com/gpu   24.0       18.0      25.0%    3.00
";
    assert!(table.ends_with(expected), "{table}");
    for part in ["passes Prometheus's retention of 2d", "has a gap of 2"] {
        assert!(warnings.contains(part), "{warnings}");
    }
    // This period begins while a counter stands still, and has no gap.
    let csv = "queue,flavor,resource,unit,reserved,used,wastedShare,unscheduled\nshared,h100,memory,GiB-hours,0.5,0.5,0,\n";
    let recent = "--since 65m --by queue,flavor -o csv";
    assert_eq!(usage(&url, recent).await, Ok((csv.to_owned(), String::new())));

    let guard = move |request: Request| async move {
        let path = request.uri().to_string();
        Ok(match (request.headers().get("authorization"), path.strip_prefix("/prometheus")) {
            (Some(token), Some(path)) if token == "Bearer s3cret" => {
                reply(200, fetch(port, path).await?)
            }
            (Some(_), None) => reply(404, "not here"),
            _ => reply(401, ""),
        })
    };
    let guarded = Server::http(true, guard).await;
    let root = format!("https://localhost:{}", guarded.port);
    let url = format!("{root}/prometheus/");
    let token = format!("--token-file {}", write(case, "token", "s3cret\n").display());
    let authority = write(case, "ca.pem", CERTIFICATE.cert.pem());
    let authority = format!("--certificate-authority {}", authority.display());
    let all = format!("{recent} {token} {authority}");
    assert_eq!(usage(&url, &all).await.unwrap().0, csv);
    for (url, flags, cause) in [
        (&url, &authority, "401 Unauthorized; give a token"),
        (&url, &token, "certificate"),
        (&root, &all, "404 Not Found, and not as Prometheus does"),
        (&url, &token.replace("token-file", "certificate-authority"), "no PEM certificate"),
        (&url, &"--since 7".to_owned(), "is not a duration"),
    ] {
        let error = usage(url, flags).await.unwrap_err();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
    stop_prometheus(case);
}

/// The first five hours of yesterday, in which each team has one GPU, and has had it for a month.
/// Each `cluster` is an installation whose labels change in another way.
fn relabelled_history(midnight: i64) -> String {
    let mut text = String::new();
    let mut line = |name: &str, labels: &str, minutes: [i64; 2], value: &dyn Fn(i64) -> i64| {
        for minute in minutes[0]..=minutes[1] {
            writeln!(
                text,
                "rayquota_{name}{{{labels}}} {} {}",
                value(minute),
                midnight + minute * 60
            )
            .unwrap();
        }
    };
    let team = r#"namespace="vision""#;
    let exported = r#"namespace="rayquota-system",exported_namespace="vision""#;
    let scrapes = [
        (1, "renamed", "old", team, [0, 120]),
        (1, "renamed", "new", team, [121, 360]),
        (2, "twice", "old", team, [0, 360]),
        (2, "twice", "new", team, [60, 360]),
        (3, "honored", "old", exported, [0, 120]),
        (3, "honored", "new", team, [121, 360]),
        (4, "joined", "new", team, [180, 360]),
        (5, "teams", "new", team, [0, 360]),
    ];
    let target =
        |cluster, job| format!(r#"cluster="{cluster}",job="{job}",instance="{cluster}:8080""#);
    for (since, cluster, job, _, minutes) in scrapes {
        line("leader_since_seconds", &target(cluster, job), minutes, &|_| since);
    }
    let other_team = (5, "teams", "new", r#"namespace="speech""#, [0, 360]);
    for (_, cluster, job, team, minutes) in scrapes.into_iter().chain([other_team]) {
        let labels = format!(r#"{},{team},resource="nvidia.com/gpu""#, target(cluster, job));
        line("resource_reserved_seconds_total", &labels, minutes, &|minute| {
            (718 * 60 + minute) * 60
        });
    }
    text + "# EOF\n"
}

async fn it_is_true_when_labels_change_and_in_a_shared_store(case: &Case) {
    const DAY: i64 = 24 * 3600;
    let midnight = (Timestamp::now().as_second() / DAY - 1) * DAY;
    let port = prometheus_with(case, relabelled_history(midnight)).await;
    let guard = move |request: Request| async move {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        Ok(match (header("x-scope-orgid"), header("x-api-key")) {
            (Some("ml"), Some("s3cret")) => {
                reply(200, fetch(port, &request.uri().to_string()).await?)
            }
            (_, key) => reply(400, json!({"error": format!("no tenant for {key:?}")})),
        })
    };
    let shared = Server::http(false, guard).await;
    let url = format!("http://{}", loopback(shared.port));
    let secrets = write(case, "headers", "# For Mimir\r\nX-Api-Key: s3cret\r\n");
    let secrets = format!("--header-file {}", secrets.display());
    let until = Timestamp::from_second(midnight + 5 * 3600).unwrap();
    let hours = async |flags: &str| {
        let all =
            format!("{secrets} -H X-Scope-OrgID:ml --since 5h --until {until} -o csv {flags}");
        let (csv, warnings) = usage(&url, &all).await.unwrap();
        let rows = csv.lines().skip(1).map(|row| row.replace(",nvidia.com/gpu,hours,", " "));
        (Vec::from_iter(rows).join(" ").replace(",0,1,", ""), warnings)
    };
    for flags in [
        "-l cluster=renamed",
        "-l cluster=twice",
        "-l cluster=honored",
        "-l cluster=honored -n vision",
        "-l cluster=teams -n vision",
    ] {
        assert_eq!(hours(flags).await, ("vision 5".to_owned(), String::new()), "{flags}");
    }
    let (all, warnings) = hours("").await;
    assert_eq!(all, "speech 5 vision 22");
    for part in ["may be missing: nvidia.com/gpu 721", "several installations"] {
        assert!(warnings.contains(part), "{warnings}");
    }
    assert!(hours("-l cluster=teams -n nobody").await.1.contains("no hours match"));

    let wrong = format!("--header-file {}", write(case, "wrong", "s3cret\n").display());
    for (flags, cause) in [
        (&*secrets, "no tenant for Some(\"[hidden]\")"),
        (&*wrong, "line 1: expected one header"),
        ("--header X-Api-Key: s3cret", "--header number 1: expected one header"),
    ] {
        let error = usage(&url, flags).await.unwrap_err();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
    stop_prometheus(case);
}

/// When a watch of the test's own saw each object of one kind take so many millicores.
#[derive(Clone, Default)]
struct Truth(Arc<Mutex<Vec<(Timestamp, String, i64)>>>);

impl Truth {
    fn record(
        case: &Case,
        kind: &'static str,
        size: fn(&Value) -> i64,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (truth, namespace) = (Self::default(), case.name.clone());
        let changes = Arc::clone(&truth.0);
        tasks.spawn(mirror::changes(case.api(), kind).for_each(move |(object, is_deleted)| {
            if object["metadata"]["namespace"] == namespace {
                let size = if is_deleted { 0 } else { size(&object) };
                changes.lock().push((Timestamp::now(), uid(&object).to_owned(), size));
            }
            std::future::ready(())
        }));
        truth
    }

    fn hours_until(&self, end: Timestamp) -> f64 {
        let (mut sizes, mut total) = (BTreeMap::new(), 0.0);
        for (time, uid, size) in self.0.lock().iter().filter(|(time, ..)| *time < end) {
            let change = size - sizes.insert(uid.clone(), *size).unwrap_or(0);
            total += change as f64 * end.duration_since(*time).as_secs_f64();
        }
        total / 1000.0 / 3600.0
    }
}

async fn it_is_true_through_a_change_of_leader(case: &Case) {
    /// Each leader counts at least these many core-seconds of a cluster of 40.
    const SHARE: f64 = 160.0;
    let mut watches = JoinSet::new();
    let reserved = Truth::record(case, "Workload", audit::reserved, &mut watches);
    let of_pod = |pod: &Value| if audit::is_live(pod) { audit::used(pod) } else { 0 };
    let used = Truth::record(case, "Pod", of_pod, &mut watches);
    let replicas = Replicas::start(&case.stack, &case.stack.kubeconfig).await;
    let targets = replicas.ports.map(|[_, metrics, _]| loopback(metrics).to_string());
    let scraping = json!({"job_name": "rayquota", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]});
    let port = start_prometheus(case, json!({"scrape_configs": [scraping]}), &[]);
    until("a scrape", async || expect(query(port, "rayquota_leader == 1").await?.len(), 1)).await;
    let labels = cpu_of(case);
    let counted = async |index| replicas.metric(index, RESERVED, &[&labels[0], &labels[1]]).await;

    // Nobody counts while nobody leads, so only a small cluster runs throughout.
    let first = replicas.leader().await;
    case.create(named("steady", urgent("200m"))).await;
    case.create(named("first", urgent("40"))).await;
    until("the first share", async || expect(counted(first).await > SHARE, true)).await;
    case.delete("RayCluster", "first", "Background").await;
    case.runs(200).await;
    let all = format!("sum({RESERVED}{{{}}}) >= {}", labels.join(","), counted(first).await);
    until("its last scrape", async || expect(query(port, &all).await?.len(), 1)).await;
    replicas.signal(first, "TERM");
    until("a new leader", async || expect(replicas.leader().await, 1 - first)).await;
    case.create(named("second", urgent("40"))).await;
    until("the second share", async || expect(counted(1 - first).await > SHARE, true)).await;

    // On a busy machine, the two watches and the scrapes lag. Waiting dilutes that, but `until`
    // gives up before it could dilute a share that was lost or counted twice.
    until("usage within 2%", async || {
        let (json, _) = usage(&format!("http://{}", loopback(port)), "--since 1h -o json").await?;
        let report: Value = serde_json::from_str(&json).unwrap();
        let end = text(&report["end"]).parse().unwrap();
        let is_ours = |row: &&Value| row["namespace"] == case.name && row["resource"] == "cpu";
        let row = items(&report["usage"]).iter().find(is_ours).ok_or(json)?;
        let ratios = [("reserved", &reserved), ("used", &used)]
            .map(|(column, truth)| row[column].as_f64().unwrap() / truth.hours_until(end));
        let is_close = ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.02);
        is_close.then_some(()).ok_or(format!("{ratios:?} of the truth"))
    })
    .await;
    stop_prometheus(case);
    case.is_tight().await;
    replicas.terminate(1 - first).await;
}

//! What a notice is worth to real Ray Train and Ray Serve. The job is the one in the examples.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::control_plane::free_port;
use support::scrape::fetch;
use support::shapes::*;
use support::stand_in::{label, merged, name, text};

use crate::bursts::{between, newcomer, shrinkable};
use crate::case::{Case, expect};
use crate::real_kubelet::{Kubelet, is_head};
use crate::{Test, alone, tests};

const JOB: &str = include_str!("../../manifests/examples/notice/rayjob.yaml");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/examples/notice/train.py");

/// Two replicas that each fit on half a worker, and answer with the name of their pod.
const APPLICATION: &str = r#"
import asyncio, os, sys, ray
from ray import serve

@serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 0.5})
class Answer:
    async def __call__(self):
        await asyncio.sleep(0.2)
        return f"{os.environ['HOSTNAME']} {os.getpid()}"

serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": int(sys.argv[1])})
serve.run(Answer.bind())
"#;

pub fn tests() -> Vec<Test> {
    alone(tests![
        a_preempted_job_resumes_where_it_was,
        without_notice_it_starts_from_nothing,
        an_elastic_job_shrinks_and_grows_back,
        a_serve_replica_moves,
    ])
}

/// As `until`, for what may take a whole notice and a start of Ray.
async fn in_the_end<T>(what: &str, check: impl Fn() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_mins(6);
    loop {
        match check() {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "never saw {what}; last saw {seen}"),
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn example_job() -> Value {
    labelled(QUEUE, "queue", named("x", serde_saphyr::from_str(JOB).unwrap()))
}

/// One run of the script, on one head.
struct Training<'a> {
    kubelet: &'a Kubelet<'a>,
    process: &'a str,
}

impl<'a> Training<'a> {
    /// Plays the submitter, with `flags` after those of the example.
    async fn start(case: &Case, kubelet: &'a Kubelet<'a>, process: &'a str, flags: &str) -> Self {
        let head = in_the_end("a head", || kubelet.head().ok_or(String::new())).await;
        let storage = case.stack.plane.folder.join(format!("{}-checkpoints", case.name));
        let job = example_job();
        let mut arguments = vec![SCRIPT];
        arguments.extend(text(&job["spec"]["entrypoint"]).split(' ').skip(2));
        arguments.extend(["--storage", storage.to_str().unwrap()]);
        arguments.extend(flags.split(' '));
        kubelet.run_python(process, &head, &arguments);
        Self { kubelet, process }
    }

    /// The step and the number of workers in each line that says this.
    fn said(&self, what: &str) -> Vec<(u32, u32)> {
        let numbers = |line: &str| {
            let mut words = line.split_once(what)?.1.split_whitespace();
            Some((words.next()?.parse().ok()?, words.nth(1)?.parse().ok()?))
        };
        let mut said: Vec<_> = self.kubelet.log(self.process).lines().filter_map(numbers).collect();
        // Ray Train passes each printed line on twice.
        said.dedup();
        said
    }

    /// Waits until it has made five steps since it last started, on so many workers.
    async fn runs_on(&self, workers: u32) {
        in_the_end(&format!("steps on {workers} workers"), || {
            let start = self.said("Starting after step").pop();
            match (start, self.said("Finished step").pop()) {
                (Some((first, size)), Some((step, on)))
                    if size == workers && on == workers && step >= first + 5 =>
                {
                    Ok(())
                }
                _ => Err(self.kubelet.log(self.process)),
            }
        })
        .await;
    }
}

/// For how many seconds the heads, or else the workers, that have ended ran on after TERM.
fn stays(kubelet: &Kubelet, of_heads: bool) -> Vec<u64> {
    let nodes = kubelet.nodes().into_iter().filter(|node| is_head(&node.pod) == of_heads);
    nodes.filter_map(|node| Some(node.stayed?.as_secs())).collect()
}

/// Preempts a job that saves only on notice, and takes 45 seconds to. Returns the last step of its
/// first run, and the step after which its second starts.
async fn preempt_and_resume(
    case: &Case,
    kubelet: &Kubelet<'_>,
    notice: Option<&str>,
) -> (u32, u32) {
    case.set_quota("2500m").await;
    let mut job = merged(&example_job(), &json!({"metadata": {"annotations": {NOTICE: notice}}}));
    job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"] = 1.into();
    case.create(job).await;
    let flags = "--max-workers 1 --save-every 1000 --save-seconds 45";
    let first = Training::start(case, kubelet, "first", flags).await;
    first.runs_on(1).await;

    case.create(urgent("2500m")).await;
    in_the_end("both pods gone", || {
        expect(kubelet.nodes().iter().all(|node| node.stayed.is_some()), true)
    })
    .await;
    case.has_pods(1, "urgent", |pod| label(pod, "ray.io/cluster") == "urgent").await;
    case.delete("RayCluster", "urgent", "Background").await;
    let second = Training::start(case, kubelet, "second", flags).await;
    second.runs_on(1).await;
    assert_eq!(case.get("RayJob", "x").await["status"]["failed"].as_i64().unwrap_or(0), 0);

    let (last, _) = first.said("Finished step").pop().unwrap();
    let (resumed, _) = second.said("Starting after step")[0];
    eprintln!(
        "With the notice {notice:?}, it stopped after step {last} and went on after {resumed}. Its worker stayed {:?} s, and its head {:?} s",
        stays(kubelet, false),
        stays(kubelet, true)
    );
    (last, resumed)
}

async fn a_preempted_job_resumes_where_it_was(case: &Case) {
    Kubelet::run(case, async |kubelet| {
        let (last, resumed) = preempt_and_resume(case, kubelet, Some("2m")).await;
        assert_eq!(resumed, last);
        let longest = [true, false].map(|of_heads| stays(kubelet, of_heads)[0]).into_iter().max();
        assert!(longest < Some(110), "a pod stayed until Ray's deadline");
    })
    .await;
}

async fn without_notice_it_starts_from_nothing(case: &Case) {
    Kubelet::run(case, async |kubelet| {
        assert_eq!(preempt_and_resume(case, kubelet, None).await.1, 0);
    })
    .await;
}

async fn an_elastic_job_shrinks_and_grows_back(case: &Case) {
    Kubelet::run(case, async |kubelet| {
        case.set_quota("4500m").await;
        case.create(example_job()).await;
        let training = Training::start(case, kubelet, "job", "--save-every 20").await;
        training.runs_on(3).await;
        let starts_before = training.said("Starting after step").len();
        case.create(newcomer("2")).await;
        training.runs_on(1).await;
        case.has_pods(1, "newcomer", |pod| label(pod, "ray.io/cluster") == "newcomer").await;
        let (last_on_three, _) = *training.said("Finished step").iter().rfind(|(_, on)| *on == 3).unwrap();
        assert_eq!(training.said("Starting after step")[starts_before].0, last_on_three);
        case.delete("RayCluster", "newcomer", "Background").await;
        training.runs_on(3).await;

        let mut last_saved = 0;
        for line in kubelet.log("job").lines() {
            let step = |what| line.split_once(what)?.1.split(' ').next()?.parse::<u32>().ok();
            last_saved = step("Saved step ").unwrap_or(last_saved);
            assert!(step("Starting after step ").is_none_or(|first| first >= last_saved), "{line}");
        }
        assert_eq!(kubelet.nodes().iter().filter(|node| is_head(&node.pod)).count(), 1);
        let steps = training.said("Finished step");
        eprintln!(
            "It started after these steps, on so many workers: {:?}. It made {} steps to reach step {}. The evicted workers stayed {:?} s",
            training.said("Starting after step"),
            steps.len(),
            steps.last().unwrap().0,
            stays(kubelet, false)
        );
    })
    .await;
}

async fn a_serve_replica_moves(case: &Case) {
    Kubelet::run(case, async |kubelet| {
        case.set_quota("3").await;
        case.create(annotated(NOTICE, "2m", shrinkable("RayCluster", between(1, 2)))).await;
        let is_up = |pod: &Value| kubelet.log(name(pod)).contains("Ray runtime started");
        in_the_end("three nodes", || expect(kubelet.nodes().iter().filter(|node| is_up(&node.pod)).count(), 3)).await;
        let port = free_port();
        kubelet.run_python("serve", &kubelet.head().unwrap(), &["-c", APPLICATION, &port.to_string()]);

        let answers = RefCell::new(Vec::<String>::new());
        let failures = Cell::new(0);
        let client = async || {
            loop {
                match fetch(port, "/").await {
                    Ok(answer) => answers.borrow_mut().push(answer),
                    Err(_) => {
                        failures.set(failures.get() + 1);
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                }
            }
        };
        // How many pods, and how many replicas, gave the last 40 answers.
        let answering = || {
            let answers = answers.borrow();
            let replicas: BTreeSet<&String> = answers.iter().rev().take(40).collect();
            let pods: BTreeSet<_> = replicas.iter().map(|answer| answer.split(' ').next()).collect();
            (pods.len(), replicas.len())
        };
        let eviction = async {
            in_the_end("a replica on each worker", || expect(answering(), (2, 2))).await;
            failures.set(0);
            let before = answers.borrow().len();
            case.create(newcomer("1")).await;
            in_the_end("the worker gone", || expect(stays(kubelet, false).len(), 1)).await;
            in_the_end("both replicas on one worker", || expect(answering(), (1, 2))).await;
            case.has_pods(1, "newcomer", |pod| label(pod, "ray.io/cluster") == "newcomer").await;
            answers.borrow().len() - before
        };
        let answered = tokio::select! {
            answered = eviction => answered,
            _ = futures::future::join_all([client(), client(), client(), client()]) => unreachable!(),
        };
        let (failed, stayed) = (failures.get(), stays(kubelet, false));
        eprintln!("{failed} requests failed, and {answered} were answered. The worker stayed {stayed:?} s");
        assert_eq!(failed, 0);
    })
    .await;
}

//! `rayquota.dev/idle-timeout`.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use support::api::until;
use support::serving::{Request, Server, reply};
use support::shapes::*;
use support::stand_in::{label, merged, name, text};

use crate::case::{Case, expect};
use crate::drain::head_container;
use crate::{Test, alone, tests};

const TIMEOUT: &str = "rayquota.dev/idle-timeout";
const SINCE: &str = "rayquota.dev/idle-since";

const DRIVERS: &str = "/api/component_activities";
const JOBS: &str = "/api/jobs/";
const SERVE: &str = "/api/serve/applications/";
const ACTORS: &str = "/api/v0/actors";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        it_is_warned_and_paused_and_can_be_resumed,
        all_that_is_not_known_to_be_idle_is_busy,
        work_that_begins_during_the_last_look_is_seen,
        a_local_queue_limits_its_running_clusters_and_not_its_jobs,
    ];
    all.extend(alone(tests![the_idle_time_survives_a_restart]));
    all
}

/// A stand-in for the dashboard of a Ray that starts out idle.
pub struct Dashboard {
    pub server: Server,
    state: Arc<Mutex<Answering>>,
}

struct Answering {
    /// By path.
    replies: BTreeMap<&'static str, (u16, Value)>,
    looks: usize,
}

fn drivers(state: &str) -> (u16, Value) {
    (200, json!({"driver": {"is_active": state, "timestamp": 1e9, "last_activity_at": 9e8}}))
}

/// One actor is listed, of so many that are alive.
fn actors(resources: Value, alive: u32) -> (u16, Value) {
    let listed = json!([{"state": "ALIVE", "required_resources": resources}]);
    let all =
        json!({"total": 9, "num_after_truncation": 9, "num_filtered": alive, "result": listed});
    (200, json!({"result": true, "data": {"result": all}}))
}

impl Dashboard {
    pub async fn start() -> Self {
        Self::with_last_question(async || false).await
    }

    /// A driver connects if `connects` says so, while the last question of a look is answered.
    async fn with_last_question<F>(connects: impl Fn() -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        let replies = BTreeMap::from([
            (DRIVERS, drivers("INACTIVE")),
            (JOBS, (200, json!([{"status": "SUCCEEDED", "end_time": 9e11}]))),
            (SERVE, (200, json!({"applications": {}}))),
            (ACTORS, actors(json!({}), 1)),
        ]);
        let state = Arc::new(Mutex::new(Answering { replies, looks: 0 }));
        let shared = Arc::clone(&state);
        let answer = move |request: Request| {
            let (state, connects) = (Arc::clone(&shared), connects());
            async move {
                let path = request.uri().path();
                if path == ACTORS && connects.await {
                    state.lock().replies.insert(DRIVERS, drivers("ACTIVE"));
                }
                let mut state = state.lock();
                state.looks += usize::from(path == DRIVERS);
                let (code, body) = &state.replies[path];
                Ok(reply(*code, body))
            }
        };
        Self { server: Server::http(false, answer).await, state }
    }

    fn answer(&self, path: &'static str, with: (u16, Value)) {
        self.state.lock().replies.insert(path, with);
    }

    fn looks(&self) -> usize {
        self.state.lock().looks
    }

    async fn has_had(&self, looks: usize) {
        until(&format!("{looks} looks"), async || expect(self.looks() >= looks, true)).await;
    }

    pub fn cluster(&self, name: &str, timeout: Option<&str>) -> Value {
        lone_head(name, self.server.port, timeout)
    }
}

pub fn lone_head(name: &str, port: u16, timeout: Option<&str>) -> Value {
    let mut cluster = named(name, ray("RayCluster", spec(json!({"workerGroupSpecs": []}))));
    head_container(&mut cluster)["ports"] = json!([{"name": "dashboard", "containerPort": port}]);
    merged(&cluster, &json!({"metadata": {"annotations": {TIMEOUT: timeout}}}))
}

/// The clusters that have ever been taken for idle.
pub fn ever_idle(case: &Case) -> Vec<String> {
    let states = case.stack.history.so_far(&case.name, &["RayCluster"]);
    let marked = states.iter().filter(|(cluster, _)| !idle_since(cluster).is_empty());
    let mut names: Vec<String> = marked.map(|(cluster, _)| name(cluster).to_owned()).collect();
    names.sort();
    names.dedup();
    names
}

fn limit(text: &str) -> Value {
    json!({"metadata": {"annotations": {TIMEOUT: text}}})
}

fn idle_since(cluster: &Value) -> &str {
    text(&cluster["metadata"]["annotations"][SINCE])
}

/// Once its head runs, since the look after the first is a minute later.
pub async fn allow_an_hour(case: &Case, name: &str) {
    let runs =
        |pod: &Value| label(pod, "ray.io/cluster") == name && pod["status"]["phase"] == "Running";
    case.has_pods(1, "running", runs).await;
    case.patch("RayCluster", name, limit("1h")).await;
}

pub async fn is_paused(case: &Case, name: &str) {
    let paused = "/metadata/annotations/rayquota.dev~1paused";
    case.has_field("RayCluster", name, paused, "true").await;
}

async fn it_is_warned_and_paused_and_can_be_resumed(case: &Case) {
    let dashboard = Dashboard::start().await;
    dashboard.answer(SERVE, (501, json!("Serve is not installed")));
    let refusal = case.try_create(dashboard.cluster("x", Some("soon"))).await.unwrap_err();
    assert!(refusal.contains("\"soon\" is not a duration"), "{refusal}");
    case.create(dashboard.cluster("x", Some("4s"))).await;
    case.has_event("Idle", "its idle timeout is 4s. Unless a driver connects").await;
    let patch = r#"{"spec":{"suspend":false}}"#;
    let resume = format!("kubectl patch raycluster x -n {} --type merge -p '{patch}'", case.name);
    case.has_event("IdlePaused", &resume).await;
    is_paused(case, "x").await;
    case.reaches(0, 0).await;

    dashboard.answer(DRIVERS, drivers("ACTIVE"));
    case.kubectl(&["patch", "raycluster", "x", "--type", "merge", "-p", patch], &Value::Null).await;
    case.runs(1000).await;
    assert_eq!(idle_since(&case.get("RayCluster", "x").await), "");
}

async fn all_that_is_not_known_to_be_idle_is_busy(case: &Case) {
    let mut busy = Vec::new();
    for (name, path, answer) in [
        ("driver", DRIVERS, drivers("ACTIVE")),
        ("pending", JOBS, (200, json!([{"submission_id": "train", "status": "PENDING"}]))),
        ("serving", SERVE, (200, json!({"applications": {"app": {}}}))),
        ("actor", ACTORS, actors(json!({"GPU": 1.0}), 1)),
        ("truncated", ACTORS, actors(json!({}), 2)),
        ("failing", SERVE, (503, json!({"applications": {}}))),
        ("locked", DRIVERS, (401, Value::Null)),
        ("borrowed", JOBS, (200, json!([]))),
    ] {
        let dashboard = Dashboard::start().await;
        dashboard.answer(path, answer);
        busy.push((name, dashboard));
    }
    // It waits for ever, so the dashboard never hears of it.
    let borrower = job(Value::Null, json!({"clusterSelector": {"ray.io/cluster": "borrowed"}}));
    case.create(labelled(QUEUE, "missing", borrower)).await;
    let (idle, unlimited) = (Dashboard::start().await, Dashboard::start().await);
    case.create(unlimited.cluster("unlimited", None)).await;
    for (name, dashboard) in busy.iter().map(|(name, own)| (*name, own)).chain([("idle", &idle)]) {
        case.create(dashboard.cluster(name, Some("1s"))).await;
    }
    is_paused(case, "idle").await;
    for (_, dashboard) in &busy {
        dashboard.has_had(3).await;
    }
    case.has_event("DashboardSilent", "counts as busy: the dashboard lists only some").await;
    case.has_event("DashboardSilent", "answered 503").await;
    case.has_event("DashboardLocked", "has no RAY_AUTH_TOKEN").await;
    assert_eq!((ever_idle(case), unlimited.looks()), (vec!["idle".to_owned()], 0));
}

async fn work_that_begins_during_the_last_look_is_seen(case: &Case) {
    let (api, path) = (case.api().clone(), case.path("RayCluster", "x"));
    // With so short a limit, the first look after the warning is the one that would pause it.
    let is_warned = move || {
        let (api, path) = (api.clone(), path.clone());
        async move { api.get(&path).await.unwrap().to_string().contains("idle-warned") }
    };
    let dashboard = Dashboard::with_last_question(is_warned).await;
    case.create(dashboard.cluster("x", Some("1s"))).await;
    case.has_event("Idle", "").await;
    until("the idle time gone", async || {
        expect(idle_since(&case.get("RayCluster", "x").await), "")
    })
    .await;
    assert_eq!(case.get("RayCluster", "x").await["spec"]["suspend"], false);
    case.assert_nothing_restarted().await;
}

async fn a_local_queue_limits_its_running_clusters_and_not_its_jobs(case: &Case) {
    let (own, of_job) = (Dashboard::start().await, Dashboard::start().await);
    case.create(own.cluster("notebook", None)).await;
    case.create(ray("RayJob", of_job.cluster("x", None)["spec"].take())).await;
    case.runs(2500).await;
    case.patch("LocalQueue", "queue", limit("2s")).await;
    case.has_event("IdlePaused", "its LocalQueue's idle timeout is 2s").await;
    case.runs(1500).await;
    assert_eq!(of_job.looks(), 0);
    let warning = case.patch("RayCluster", "notebook", limit("1d")).await;
    assert!(warning.contains("can only shorten"), "{warning}");

    case.patch("LocalQueue", "queue", limit("two hours")).await;
    case.has_event("IdleTimeoutIgnored", "\"two hours\" is not a duration").await;
}

async fn the_idle_time_survives_a_restart(case: &Case) {
    let dashboard = Dashboard::start().await;
    case.create(dashboard.cluster("x", None)).await;
    allow_an_hour(case, "x").await;
    case.has_metric("rayquota_resource_idle", &[], 1.0).await;
    let (_, status) =
        case.stack.rayquota(&["status", "--namespace", &case.name, "raycluster/x"]).await;
    assert!(status.contains("has been idle for "), "{status}");
    let before = case.get("RayCluster", "x").await;

    case.stack.restart_rayquota(json!({}), &[]).await;
    dashboard.has_had(2).await;
    case.has_metric("rayquota_resource_idle", &[], 1.0).await;
    assert_eq!(idle_since(&case.get("RayCluster", "x").await), idle_since(&before));

    case.patch("RayCluster", "x", limit("1s")).await;
    case.has_event("IdlePaused", &format!("idle since {}", idle_since(&before))).await;
    assert_eq!(case.stack.metric("rayquota_writes_total", &["note-idle"]).await, 0.0);
}

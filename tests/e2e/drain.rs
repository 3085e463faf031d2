//! `ray.io/wait-for-job-completion`.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use support::api::until;
use support::control_plane::read_manifests;
use support::serving::{Request, Server, reply};
use support::shapes::*;
use support::stand_in::{is_terminating, merged};

use crate::case::{Case, expect, is_cleanup};
use crate::excuses::any_pod;
use crate::{Test, alone, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        it_waits_for_its_jobs("plain", "Background"),
        it_waits_for_its_jobs("plain", "Foreground"),
        it_waits_for_its_jobs("fault-tolerant", "Background"),
        it_waits_for_its_jobs("fault-tolerant", "Foreground"),
        it_needs_no_queue("plain"),
        it_needs_no_queue("fault-tolerant"),
        preemption_wins("plain"),
        preemption_wins("fault-tolerant"),
        removing_the_finalizer_deletes_at_once("plain"),
        removing_the_finalizer_deletes_at_once("fault-tolerant"),
        a_deferred_deletion_can_be_cancelled_and_not_forged,
        a_waiting_cluster_is_deleted_at_once,
        its_namespace_can_be_deleted,
        the_dashboard_is_asked_where_ray_was_told_to_listen,
        a_job_that_has_yet_to_reach_the_dashboard_is_awaited,
        the_token_goes_to_its_head_if_an_admin_allows_it,
    ];
    all.extend(alone(tests![only_silence_has_a_limit]));
    all
}

/// A stand-in for Ray's Jobs API.
struct Dashboard {
    server: Server,
    state: Arc<Mutex<Answering>>,
}

struct Answering {
    with: (u16, Value),
    wants_token: bool,
    /// The authorization of each request so far.
    seen: Vec<String>,
}

impl Dashboard {
    async fn start() -> Self {
        let jobs = json!([
            {"type": "SUBMISSION", "submission_id": "train", "job_id": null, "status": "PENDING"},
            {"type": "SUBMISSION", "submission_id": "old", "job_id": "01", "status": "FAILED"},
            {"type": "DRIVER", "submission_id": null, "job_id": "02", "status": "RUNNING"},
        ]);
        let state = Arc::new(Mutex::new(Answering {
            with: (200, jobs),
            wants_token: false,
            seen: Vec::new(),
        }));
        let shared = Arc::clone(&state);
        let answer = move |request: Request| {
            assert_eq!(request.uri(), "/api/jobs/");
            let mut state = shared.lock();
            let token = request.headers().get("x-ray-authorization");
            state.seen.push(token.map_or("", |token| token.to_str().unwrap()).to_owned());
            let code = if state.wants_token && token.is_none() { 401 } else { state.with.0 };
            std::future::ready(Ok(reply(code, &state.with.1)))
        };
        Self { server: Server::http(false, answer).await, state }
    }

    fn finish_jobs(&self) {
        self.state.lock().with = (200, json!([{"submission_id": "train", "status": "STOPPED"}]));
    }

    async fn is_asked_again(&self, times: usize) {
        let wanted = self.state.lock().seen.len() + times;
        until("more questions", async || expect(self.state.lock().seen.len() >= wanted, true))
            .await;
    }
}

pub fn waiting_for_jobs(shape: &str, port: u16) -> Value {
    let mut cluster = ray("RayCluster", if shape == "plain" { plain() } else { fault_tolerant() });
    cluster["metadata"]["finalizers"] = json!(["ray.io/wait-for-job-completion"]);
    head_container(&mut cluster)["ports"] = json!([{"name": "dashboard", "containerPort": port}]);
    cluster
}

pub fn head_container(cluster: &mut Value) -> &mut Value {
    &mut cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
}

fn reservation(shape: &str) -> i64 {
    if shape == "plain" { 2000 } else { 2200 }
}

/// Returns what the caller is told, as a warning or a refusal.
pub async fn ask_to_delete(case: &Case, options: Value) -> Result<String, String> {
    let reply = case.api().call("DELETE", &case.path("RayCluster", "x"), &options).await;
    reply.map(|reply| reply.warnings.concat())
}

async fn draining(case: &Case, shape: &str) -> Dashboard {
    let dashboard = Dashboard::start().await;
    case.create(waiting_for_jobs(shape, dashboard.server.port)).await;
    case.reaches(reservation(shape), 2000).await;
    ask_to_delete(case, json!({})).await.ok();
    case.has_event("Draining", "train").await;
    dashboard
}

async fn it_waits_for_its_jobs(case: &Case, shape: &str, policy: &str) {
    let dashboard = Dashboard::start().await;
    case.create(waiting_for_jobs(shape, dashboard.server.port)).await;
    case.reaches(reservation(shape), 2000).await;
    match ask_to_delete(case, json!({"propagationPolicy": policy})).await {
        Ok(warning) => assert!(
            (shape, policy) == ("plain", "Background") && warning.contains("when its Ray jobs"),
            "{warning}"
        ),
        Err(refusal) => assert!(refusal.contains("the deletion is deferred"), "{refusal}"),
    }
    case.has_event("Draining", "these Ray jobs end: driver 02, train").await;
    case.has_metric("rayquota_drain_awaited_jobs", &[], 2.0).await;
    let (is_sound, status) = case.stack.rayquota(&["status", "--check", "-n", &case.name]).await;
    assert!(
        is_sound && status.contains("Draining") && status.contains("driver 02, train"),
        "{status}"
    );
    let borrower = job(Value::Null, json!({"clusterSelector": {"ray.io/cluster": "x"}}));
    assert!(case.try_create(borrower).await.unwrap_err().contains("takes no new jobs"));
    assert!(ask_to_delete(case, json!({"propagationPolicy": "Foreground"})).await.is_err());

    dashboard.is_asked_again(2).await;
    case.reaches(reservation(shape), 2000).await;
    case.assert_nothing_restarted().await;
    dashboard.finish_jobs();
    case.is_empty().await;
    case.has_event("Drained", "").await;
}

async fn it_needs_no_queue(case: &Case, shape: &str) {
    case.excuse("x", any_pod).await;
    let dashboard = Dashboard::start().await;
    case.create(labelled(QUEUE, Value::Null, waiting_for_jobs(shape, dashboard.server.port))).await;
    case.reaches(0, 2000).await;
    ask_to_delete(case, json!({})).await.ok();
    case.has_event("Draining", "train").await;
    case.assert_nothing_restarted().await;
    dashboard.finish_jobs();
    case.is_empty().await;
}

async fn preemption_wins(case: &Case, shape: &str) {
    case.set_quota("3").await;
    let _dashboard = draining(case, shape).await;
    case.create(urgent("3")).await;
    case.runs(3000).await;
    case.has_event("DrainEnded", "it is evicted").await;
    assert_eq!(case.only("RayCluster").await["metadata"]["name"], "urgent");
    assert_eq!(case.history().await.iter().any(|(pod, _)| is_cleanup(pod)), shape != "plain");
}

async fn removing_the_finalizer_deletes_at_once(case: &Case, shape: &str) {
    let _dashboard = draining(case, shape).await;
    case.patch("RayCluster", "x", json!([{"op": "remove", "path": "/metadata/finalizers/0"}]))
        .await;
    case.is_empty().await;
}

async fn a_deferred_deletion_can_be_cancelled_and_not_forged(case: &Case) {
    let dashboard = draining(case, "fault-tolerant").await;
    let request = |value: Value| json!({"metadata": {"annotations": {"rayquota.dev/deletion-requested": value}}});
    let is_requested = async || {
        let cluster = case.get("RayCluster", "x").await;
        is_terminating(&cluster)
            || cluster["metadata"]["annotations"].to_string().contains("deletion-requested")
    };
    case.patch("RayCluster", "x", json!({"metadata": {"labels": {"other": "edit"}}})).await;
    assert!(is_requested().await);
    assert!(case.patch("RayCluster", "x", request(Value::Null)).await.contains("is cancelled"));
    dashboard.finish_jobs();
    case.patch("RayCluster", "x", request("2030-01-01T00:00:00Z".into())).await;
    assert!(ask_to_delete(case, json!({"dryRun": ["All"]})).await.is_err());
    assert!(!is_requested().await);
    case.has_metric("rayquota_draining_clusters", &[], 0.0).await;
    case.assert_nothing_restarted().await;
}

async fn a_waiting_cluster_is_deleted_at_once(case: &Case) {
    case.set_quota("1").await;
    let dashboard = Dashboard::start().await;
    case.create(waiting_for_jobs("plain", dashboard.server.port)).await;
    assert_eq!(ask_to_delete(case, json!({})).await, Ok(String::new()));
    case.is_empty().await;
}

async fn a_job_that_has_yet_to_reach_the_dashboard_is_awaited(case: &Case) {
    case.set_quota("2").await;
    let dashboard = Dashboard::start().await;
    dashboard.finish_jobs();
    case.create(waiting_for_jobs("plain", dashboard.server.port)).await;
    case.runs(2000).await;
    case.create(named(
        "last",
        job(Value::Null, json!({"clusterSelector": {"ray.io/cluster": "x"}})),
    ))
    .await;
    case.has_gated(1).await;
    ask_to_delete(case, json!({})).await.unwrap();
    case.has_event("Draining", "RayJob/last").await;
    case.assert_nothing_restarted().await;
    case.delete("RayJob", "last", "Background").await;
    case.is_empty().await;
}

async fn its_namespace_can_be_deleted(case: &Case) {
    let _dashboard = draining(case, "plain").await;
    case.api().call("DELETE", &case.namespace_path(), &Value::Null).await.unwrap();
    until("the namespace gone", async || {
        expect(case.api().get(&case.namespace_path()).await.is_err(), true)
    })
    .await;
}

/// The shipped role, bound in the test's namespace alone.
pub async fn allow_reading_tokens(case: &Case) {
    let [role, binding] = &read_manifests(Path::new("manifests/read-tokens.yaml"))[..] else {
        panic!()
    };
    let binding =
        merged(binding, &json!({"kind": "RoleBinding", "metadata": {"namespace": case.name}}));
    case.api().install(&[role.clone(), binding]).await;
}

pub async fn with_token(case: &Case, mut cluster: Value, token: &str) -> Value {
    case.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "auth"}, "stringData": {"auth_token": token}})).await;
    cluster["spec"]["authOptions"] = json!({"mode": "token", "secretName": "auth"});
    cluster
}

async fn the_token_goes_to_its_head_if_an_admin_allows_it(case: &Case) {
    let dashboard = Dashboard::start().await;
    dashboard.state.lock().wants_token = true;
    case.create(with_token(case, waiting_for_jobs("plain", dashboard.server.port), "s3cret").await)
        .await;
    case.runs(2000).await;
    until("the head running", async || {
        expect(case.live_pods().await.iter().all(|pod| pod["status"]["phase"] == "Running"), true)
    })
    .await;
    ask_to_delete(case, json!({})).await.unwrap();
    case.has_event("DashboardLocked", "apply manifests/read-tokens.yaml").await;
    assert_eq!(dashboard.state.lock().seen.concat(), "");
    allow_reading_tokens(case).await;
    case.has_event("Draining", "train").await;
    assert_eq!(dashboard.state.lock().seen.last().unwrap(), "Bearer s3cret");
    dashboard.finish_jobs();
    case.is_empty().await;
}

async fn only_silence_has_a_limit(case: &Case) {
    case.stack.restart_rayquota(json!({"drainSilenceTimeout": "5s"}), &[]).await;
    let dashboard = draining(case, "fault-tolerant").await;
    dashboard.is_asked_again(3).await;
    case.assert_nothing_restarted().await;
    dashboard.state.lock().with = (200, json!({"not": "a list"}));
    case.has_event("DashboardSilent", "not a list of jobs").await;
    case.has_event("DrainAbandoned", "has not answered for 5s").await;
    case.is_empty().await;
}

async fn the_dashboard_is_asked_where_ray_was_told_to_listen(case: &Case) {
    let dashboard = Dashboard::start().await;
    let mut cluster = waiting_for_jobs("plain", support::control_plane::free_port());
    cluster["spec"]["headGroupSpec"]["rayStartParams"]["dashboard-port"] =
        dashboard.server.port.to_string().into();
    case.create(cluster).await;
    case.runs(2000).await;
    ask_to_delete(case, json!({})).await.unwrap();
    case.has_event("Draining", "train").await;
    dashboard.finish_jobs();
    case.is_empty().await;
}

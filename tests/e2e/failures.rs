//! rayquota's own failures: a panic, a stall, a broken watch, a lost event and a lost race.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::StreamExt;
use http_body_util::BodyExt;
use serde_json::json;
use support::api::{Api, until};
use support::proxy;
use support::scrape::fetch;
use support::serving::{Request, Response, Server, reply};
use support::shapes::*;
use tokio::sync::watch;

use crate::availability::lease;
use crate::case::{Case, expect};
use crate::idle::{Dashboard, is_paused};
use crate::monitoring::{query, start_alerting, stop_prometheus};
use crate::replicas::Replicas;
use crate::{Test, alone, tests};

const PAUSED: &str = "/metadata/annotations/rayquota.dev~1paused";

pub fn tests() -> Vec<Test> {
    let mut all = tests![a_claim_that_panics_backs_off_and_the_others_go_on];
    all.extend(alone(tests![
        stuck_work_holds_up_neither_the_webhook_nor_the_probes_nor_the_lease,
        no_event_is_lost_and_an_idle_cluster_is_not_paused_unwarned,
    ]));
    all
}

pub fn slow_tests() -> Vec<Test> {
    alone(tests![
        a_lost_race_is_no_refusal,
        a_leader_with_a_broken_watch_hands_over,
        a_leader_that_stays_stuck_hands_over,
        settings_of_kueue_that_cannot_be_read_are_named_in_the_log,
    ])
}

/// While this file exists, a debug build fails in that way on the namespace's claims.
pub fn fault(case: &Case, kind: &str) -> PathBuf {
    case.stack.plane.folder.join(format!("{}.{kind}", case.name))
}

async fn a_claim_that_panics_backs_off_and_the_others_go_on(case: &Case) {
    fs::write(fault(case, "panic"), "").unwrap();
    case.create(ray("RayCluster", plain())).await;
    case.has_event("InternalError", "It keeps trying").await;
    assert!(case.stack.metric("rayquota_panics_total", &[]).await >= 1.0);

    let other = Case::begin(Arc::clone(&case.stack), format!("{}-other", case.name)).await;
    other.create(ray("RayCluster", plain())).await;
    other.runs(2000).await;
    other.end().await;
    assert_eq!(case.list("Workload").await.len(), 0);

    fs::remove_file(fault(case, "panic")).unwrap();
    case.runs(2000).await;
}

/// The leader stalls while it holds the cache's lock.
async fn stall(case: &Case) {
    fs::write(fault(case, "stall"), "").unwrap();
    case.create(ray("RayCluster", plain())).await;
    until("the stall", async || expect(fault(case, "stalled").exists(), true)).await;
}

async fn stuck_work_holds_up_neither_the_webhook_nor_the_probes_nor_the_lease(case: &Case) {
    stall(case).await;
    let renewed = lease(case).await["renewTime"].take();
    // The second is reviewed while a watch has the first to deliver.
    for name in ["y", "z"] {
        let stored = case.create(named(name, ray("RayCluster", plain()))).await;
        assert_eq!(stored["spec"]["suspend"], true);
    }
    for path in ["/healthz", "/readyz"] {
        fetch(case.stack.probe_port, path).await.unwrap();
    }
    until("a renewal", async || expect(lease(case).await["renewTime"] == renewed, false)).await;
    fs::remove_file(fault(case, "stall")).unwrap();
    case.runs(6000).await;
}

async fn a_leader_that_stays_stuck_hands_over(case: &Case) {
    // Only the stack's own process looks for injected faults.
    let replicas = Replicas::prepare(&case.stack, &case.stack.kubeconfig).await;
    case.stack.restart_rayquota(json!({}), &[]).await;
    replicas.revive(1).await;
    stall(case).await;
    case.runs(2000).await;
    case.stack.await_webhook().await;
    fs::remove_file(fault(case, "stall")).unwrap();
    assert_eq!(replicas.leader().await, 1);
    replicas.terminate(1).await;
}

/// Restarts the stack's process, so that it reaches the API server through `handler`.
async fn behind_proxy<F>(
    case: &Case,
    handler: impl Fn(Api, Request) -> F + Clone + Send + 'static,
) -> Server
where
    F: Future<Output = Result<Response, String>> + Send + 'static,
{
    let stack = &case.stack;
    let api = Api::connect(&stack.kubeconfig).await;
    let server = Server::http(false, move |request| handler(api.clone(), request)).await;
    stack.kill_rayquota();
    let kubeconfig = proxy::kubeconfig(&stack.plane.folder, server.port);
    let ports = [stack.webhook_port, stack.metrics_port, stack.probe_port];
    let mut command = stack.run_command(&kubeconfig, ports);
    command.args(stack.upstream.is_none().then_some("--admission=embedded"));
    stack.plane.processes.spawn("rayquota", &mut command);
    until("rayquota ready", async || fetch(stack.probe_port, "/readyz").await).await;
    stack.await_webhook().await;
    server
}

async fn no_event_is_lost_and_an_idle_cluster_is_not_paused_unwarned(case: &Case) {
    let is_busy = Arc::new(AtomicBool::new(true));
    let refused_warnings = Arc::new(AtomicUsize::new(0));
    let (busy, refused) = (Arc::clone(&is_busy), Arc::clone(&refused_warnings));
    let _proxy = behind_proxy(case, move |api, request| {
        let (is_busy, refused) = (busy.load(Ordering::SeqCst), Arc::clone(&refused));
        async move {
            if !is_busy || !request.uri().path().starts_with("/apis/events.k8s.io") {
                return proxy::forward(&api, request).await.map(proxy::relayed);
            }
            let body = request.into_body().collect().await.unwrap().to_bytes();
            if String::from_utf8_lossy(&body).contains(r#""reason":"Idle""#) {
                refused.fetch_add(1, Ordering::SeqCst);
            }
            Ok(reply(429, proxy::status(429)))
        }
    })
    .await;
    let dashboard = Dashboard::start().await;
    case.create(dashboard.cluster("x", Some("1s"))).await;
    // With so short a limit, the look after a warning is the one that would pause it.
    until("a second warning", async || {
        assert_eq!(case.get("RayCluster", "x").await.pointer(PAUSED), None);
        expect(refused_warnings.load(Ordering::SeqCst) >= 2, true)
    })
    .await;

    is_busy.store(false, Ordering::SeqCst);
    is_paused(case, "x").await;
    for reason in ["Started", "Idle", "IdlePaused"] {
        case.has_event(reason, "").await;
    }
    case.reaches(0, 0).await;
    case.stack.kill_rayquota();
}

async fn a_lost_race_is_no_refusal(case: &Case) {
    let invalid = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&invalid);
    // A rival makes each change to a pod first.
    let _proxy = behind_proxy(case, move |api, request| {
        let count = Arc::clone(&count);
        async move {
            if request.method() != "PATCH" || !request.uri().path().contains("/pods/") {
                return proxy::forward(&api, request).await.map(proxy::relayed);
            }
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let send = async || {
                let mut copy = http::Request::from_parts(head.clone(), body.clone().into());
                copy.headers_mut().remove("host");
                api.client.send(copy).await.unwrap().status().as_u16()
            };
            send().await;
            let code = send().await;
            count.fetch_add(usize::from(code == 422), Ordering::SeqCst);
            Ok(reply(code, proxy::status(code)))
        }
    })
    .await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set_replicas("x", 2).await;
    case.runs(3000).await;
    let writes = async |labels| case.stack.metric("rayquota_writes_total", labels).await;
    until("the lost race", async || expect(writes(&["ungate"]).await > 0.0, true)).await;
    assert!(invalid.load(Ordering::SeqCst) > 0);
    assert_eq!(writes(&["result=\"error\""]).await, 0.0);
    assert!(case.list("Event").await.iter().all(|event| event["reason"] != "WriteRefused"));
    case.is_tight().await;
    case.stack.kill_rayquota();
}

async fn a_leader_with_a_broken_watch_hands_over(case: &Case) {
    let (cut, is_cut) = watch::channel(false);
    let standby = Replicas::prepare(&case.stack, &case.stack.kubeconfig).await;
    let _proxy = behind_proxy(case, move |api, request| {
        let mut is_cut = is_cut.clone();
        async move {
            if !proxy::is_watch(&request) || !request.uri().path().ends_with("/rayclusters") {
                return proxy::forward(&api, request).await.map(proxy::relayed);
            }
            if *is_cut.borrow() {
                return Ok(reply(500, proxy::status(500)));
            }
            let (status, lines) = proxy::forward(&api, request).await?;
            let until_cut = async move { drop(is_cut.wait_for(|is_cut| *is_cut).await) };
            Ok(proxy::relayed((status, lines.take_until(until_cut))))
        }
    })
    .await;
    standby.revive(1).await;
    let prometheus = start_alerting(case);
    let alerts = async || query(prometheus, "ALERTS{alertname='RayquotaWatchBroken'}").await;
    let broken_for = async || case.stack.metric("rayquota_watch_broken_seconds", &[]).await;
    until("working watches", async || expect(broken_for().await, 0.0)).await;
    assert_eq!(standby.leader().await, 0);

    cut.send_replace(true);
    until("a broken watch", async || expect(broken_for().await > 0.0, true)).await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    assert_eq!(standby.leader().await, 1);
    let alert = until("the alert", async || alerts().await?.pop().ok_or(String::new())).await;
    assert_eq!(alert["metric"]["watch"], "rayclusters");
    fetch(case.stack.probe_port, "/readyz").await.unwrap();

    cut.send_replace(false);
    standby.terminate(1).await;
    assert_eq!((standby.leader().await, broken_for().await), (0, 0.0));
    stop_prometheus(case);
    case.stack.kill_rayquota();
}

async fn settings_of_kueue_that_cannot_be_read_are_named_in_the_log(case: &Case) {
    let path = "/api/v1/namespaces/kueue-system/configmaps/kueue-manager-config";
    let before = case.api().get(path).await.unwrap()["data"].take();
    let broken = json!({"data": {"controller_manager_config.yaml": "- a list"}});
    case.api().call("PATCH", path, &broken).await.unwrap();
    case.stack.restart_rayquota(json!({}), &[]).await;
    case.api().call("PATCH", path, &json!({"data": before})).await.unwrap();
    let log = case.stack.log();
    assert!(log.contains("kueue-system/kueue-manager-config: expected a mapping. Assuming"));
}

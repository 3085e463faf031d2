//! Two replicas, their Lease, and what happens while none runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use support::api::{Api, collection, until};
use support::proxy;
use support::serving::{Request, Server, reply};
use support::shapes::*;
use support::stand_in::text;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::case::{Case, expect};
use crate::excuses::any_pod;
use crate::replicas::Replicas;
use crate::{Test, alone, tests};

const SECRET: &str = "/api/v1/namespaces/rayquota-system/secrets/rayquota-webhook-certificates";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        oversized_nested_and_slow_requests_are_refused,
        a_made_up_review_cannot_opt_a_cluster_in_to_deletion
    ];
    all.extend(alone(tests![
        the_other_replica_takes_over("killed"),
        the_other_replica_takes_over("paused"),
        a_leader_that_cannot_renew_stops_first,
        a_rolling_restart_fails_no_request,
        a_certificate_rotation_fails_no_request,
        an_outage_touches_only_ray_objects,
    ]));
    all
}

pub async fn lease(case: &Case) -> Value {
    case.api().get(&(collection("Lease", "rayquota-system") + "/rayquota")).await.unwrap()["spec"]
        .take()
}

async fn the_other_replica_takes_over(case: &Case, how: &str) {
    let replicas = Replicas::start(&case.stack, &case.stack.kubeconfig).await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    let (old, namespace) = (replicas.leader().await, format!("namespace=\"{}\"", case.name));
    let reserved = async |index| {
        replicas.metric(index, "rayquota_resource_reserved", &[&namespace, "\"cpu\""]).await
    };
    assert_eq!((reserved(old).await, reserved(1 - old).await), (2.0, 0.0));
    assert_eq!(replicas.metric(1 - old, "rayquota_writes_total", &[]).await, 0.0);

    if how == "killed" {
        replicas.kill(old)
    } else {
        replicas.signal(old, "STOP")
    }
    // The API server's connections to a paused replica each fail one request.
    until("a creation", async || case.try_create(named("y", ray("RayCluster", plain()))).await)
        .await;
    case.runs(4000).await;
    if how == "killed" {
        replicas.revive(old).await
    } else {
        replicas.signal(old, "CONT")
    }
    assert_eq!(replicas.leader().await, 1 - old);
    assert_eq!((reserved(old).await, reserved(1 - old).await), (0.0, 4.0));
    case.assert_nothing_restarted().await;
    replicas.stop().await;
}

async fn a_leader_that_cannot_renew_stops_first(case: &Case) {
    let (api, is_cut_off) =
        (Api::connect(&case.stack.kubeconfig).await, Arc::new(AtomicBool::new(false)));
    let cut = Arc::clone(&is_cut_off);
    let filter = move |request: Request| {
        let (api, fails) =
            (api.clone(), cut.load(Ordering::SeqCst) && request.uri().path().contains("/leases"));
        async move {
            if fails {
                Ok(reply(500, proxy::status(500)))
            } else {
                proxy::forward(&api, request).await.map(proxy::relayed)
            }
        }
    };
    let server = Server::http(false, filter).await;
    let mut replicas =
        Replicas::start(&case.stack, &proxy::kubeconfig(&case.stack.plane.folder, server.port))
            .await;
    assert_eq!(replicas.leader().await, 0);
    replicas.kubeconfig.clone_from(&case.stack.kubeconfig);
    replicas.revive(1).await;

    is_cut_off.store(true, Ordering::SeqCst);
    until("the second leading", async || {
        // In this order, since the second only ever gains the lead, and the first only loses it.
        let leads = [
            replicas.metric(1, "rayquota_leader", &[]).await,
            replicas.metric(0, "rayquota_leader", &[]).await,
        ];
        assert_ne!(leads, [1.0, 1.0]);
        expect(leads, [1.0, 0.0])
    })
    .await;
    let writes = replicas.metric(0, "rayquota_writes_total", &[]).await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    assert_eq!(replicas.metric(0, "rayquota_writes_total", &[]).await, writes);
    replicas.stop().await;
}

/// Keeps the webhook busy for as long as `disturbance` takes. Every request must pass.
async fn under_load(case: &Case, disturbance: impl Future<Output = ()>) {
    let (path, probe) =
        (collection("RayCluster", &case.name) + "?dryRun=All", ray("RayCluster", plain()));
    let requests = async || {
        for _ in 0..100_000 {
            assert_eq!(
                case.api().call("POST", &path, &probe).await.unwrap().body["spec"]["suspend"],
                true
            );
            // At full speed, the load would take both cores from the other tests.
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = disturbance => {}
        _ = futures::future::join(requests(), requests()) => panic!("the disturbance outlasted the load"),
    }
}

async fn a_rolling_restart_fails_no_request(case: &Case) {
    let replicas = Replicas::start(&case.stack, &case.stack.kubeconfig).await;
    under_load(case, async {
        for _ in 0..2 {
            let (leader, holder) =
                (replicas.leader().await, lease(case).await["holderIdentity"].take());
            replicas.terminate(leader).await;
            assert_ne!(lease(case).await["holderIdentity"], holder);
            assert_eq!(replicas.leader().await, 1 - leader);
            replicas.revive(leader).await;
        }
    })
    .await;
    replicas.stop().await;
}

async fn certificates(case: &Case) -> Vec<Value> {
    let secret = case.api().get(SECRET).await.unwrap();
    serde_json::from_slice(
        &BASE64_STANDARD.decode(text(&secret["data"]["certificates.json"])).unwrap(),
    )
    .unwrap()
}

/// A TLS connection to the webhook that trusts one stored certificate.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub async fn connect(port: u16, trusted: &[Value]) -> Result<TlsStream<TcpStream>, String> {
    let mut roots = rustls::RootCertStore::empty();
    for stored in trusted {
        roots
            .add(CertificateDer::from_pem_slice(text(&stored["certificate"]).as_bytes()).unwrap())
            .unwrap();
    }
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let host = "rayquota-webhook.rayquota-system.svc".try_into().unwrap();
    tokio_rustls::TlsConnector::from(Arc::new(config))
        .connect(host, socket)
        .await
        .map_err(|error| error.to_string())
}

async fn a_certificate_rotation_fails_no_request(case: &Case) {
    let replicas = Replicas::start(&case.stack, &case.stack.kubeconfig).await;
    let age_newest = async |age: SignedDuration| {
        let mut stored = certificates(case).await;
        stored.last_mut().unwrap()["issuedAt"] = (Timestamp::now() - age).to_string().into();
        let patch = json!({"stringData": {"certificates.json": json!(stored).to_string()}});
        case.api().call("PATCH", SECRET, &patch).await.unwrap();
        stored.len()
    };
    under_load(case, async {
        let count = age_newest(SignedDuration::from_hours(61 * 24)).await;
        let hooks = collection("MutatingWebhookConfiguration", "") + "/rayquota";
        until("a successor trusted", async || {
            let bundle =
                case.api().get(&hooks).await?["webhooks"][0]["clientConfig"]["caBundle"].take();
            expect(
                CertificateDer::pem_slice_iter(&BASE64_STANDARD.decode(text(&bundle)).unwrap())
                    .count(),
                count + 1,
            )
        })
        .await;
        age_newest(SignedDuration::from_mins(6)).await;
        let successor = certificates(case).await.split_off(count);
        for [webhook, ..] in replicas.ports {
            until("the successor served", async || connect(webhook, &successor).await).await;
        }
        // The API server now has to shake hands anew.
        replicas.terminate(0).await;
        replicas.revive(0).await;
        replicas.terminate(1).await;
    })
    .await;
    replicas.terminate(0).await;
}

/// The status code of the webhook's reply.
pub async fn send(case: &Case, request: String) -> String {
    let mut stream = connect(case.stack.webhook_port, &certificates(case).await).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).await.ok();
    String::from_utf8(reply).unwrap().split(' ').nth(1).unwrap_or("closed").to_owned()
}

fn post(length: usize, body: &str) -> String {
    format!("POST /mutate HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
}

async fn a_made_up_review_cannot_opt_a_cluster_in_to_deletion(case: &Case) {
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.reaches(2200, 2000).await;
    let mut cluster = case.get("RayCluster", "x").await;
    cluster["metadata"]["finalizers"] = json!(["ray.io/wait-for-job-completion"]);
    let kind = json!({"group": "ray.io", "version": "v1", "kind": "RayCluster"});
    let review = json!({"request": {"uid": "1", "kind": kind, "oldObject": cluster}}).to_string();
    assert_eq!(send(case, post(review.len(), &review)).await, "200");
    let stored = case.get("RayCluster", "x").await["metadata"].take();
    assert_eq!(stored["annotations"].get("rayquota.dev/deletion-requested"), None);
}

async fn oversized_nested_and_slow_requests_are_refused(case: &Case) {
    let (deep, wide) = ("[".repeat(100_000), format!("[{}0]", "0,".repeat(1_000_000)));
    let requests = [
        post(1 << 30, ""),
        post(deep.len(), &deep),
        post(wide.len(), &wide),
        post(100, "{"),
        post(2, "{}"),
    ];
    let replies = futures::future::join_all(requests.map(|request| send(case, request))).await;
    assert_eq!(replies, ["413", "413", "413", "408", "400"]);
    case.stack.await_webhook().await;
}

async fn an_outage_touches_only_ray_objects(case: &Case) {
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    case.stack.kill_rayquota();
    assert!(case.try_create(named("new", ray("RayJob", plain()))).await.is_err());
    assert!(
        case.try_patch(
            "RayCluster",
            "x",
            json!({"spec": {"workerGroupSpecs": [group("workers", 9)]}})
        )
        .await
        .is_err()
    );

    case.excuse("plain", any_pod).await;
    let pod =
        support::stand_in::merged(&template("1"), &json!({"spec": {"restartPolicy": "Never"}}));
    case.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "plain"}, "spec": pod["spec"]})).await;
    case.create(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "plain"}, "spec": {"template": pod}})).await;
    case.reaches(2000, 4000).await;
    let other = format!("{}-other", case.name);
    case.create_global(
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}}),
    )
    .await;
    let path = format!("/api/v1/namespaces/{other}");
    case.api().call("DELETE", &path, &Value::Null).await.unwrap();
    until("the namespace gone", async || expect(case.api().get(&path).await.is_err(), true)).await;
}

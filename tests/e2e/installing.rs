//! Installing, upgrading and uninstalling with Helm.

use serde_json::{Value, json};
use support::api::{collection, until};
use support::serving::{Server, reply};
use support::shapes::*;
use support::stand_in::{items, merged};

use crate::case::{Case, expect, is_cleanup};
use crate::drain::{ask_to_delete, waiting_for_jobs};
use crate::excuses::any_pod;
use crate::growth::elastic;
use crate::helm::{CHART, Release, output_of};
use crate::stack::{binary, outside_the_checkout};
use crate::upgrade::released::{self, Released};
use crate::{Test, alone, tests};

const GATE_OFF: &str = "--set=config.featureGates.KubeRayAccountForRedisCleanup=false";

pub fn tests() -> Vec<Test> {
    let mut all = tests![a_viewer_of_one_namespace_can_run_status];
    all.extend(alone(tests![
        the_chart_installs_a_working_rayquota,
        a_narrowed_webhook_leaves_other_namespaces_alone,
        an_upgrade_from_the_released_chart_restarts_nothing("0.1.0", "--reuse-values"),
        an_upgrade_from_the_released_chart_restarts_nothing("0.1.0", "--reset-then-reuse-values"),
        an_upgrade_from_the_released_chart_restarts_nothing("0.2.0", "--reuse-values"),
        an_upgrade_from_the_released_chart_restarts_nothing("0.2.0", "--reset-then-reuse-values"),
        uninstalling_strands_nothing,
        uninstalling_waits_for_a_drain,
        detach_finds_rayquota_in_any_namespace,
        uninstalling_leaves_alone_what_was_handed_over,
    ]));
    all
}

async fn installed<'a>(case: &'a Case, flags: &[&str]) -> Release<'a> {
    let release = Release::install(case, CHART, flags).await;
    release.start().await;
    case.stack.await_webhook().await;
    release
}

/// A dashboard whose one job never ends.
async fn busy_dashboard() -> Server {
    let jobs = json!([{"submission_id": "train", "status": "RUNNING"}]);
    Server::http(false, move |_| std::future::ready(Ok(reply(200, &jobs)))).await
}

async fn stop_waiting_for_jobs(case: &Case) {
    case.patch("RayCluster", "x", json!([{"op": "remove", "path": "/metadata/finalizers/0"}]))
        .await;
    case.is_empty().await;
}

async fn the_chart_installs_a_working_rayquota(case: &Case) {
    let release = installed(case, &[GATE_OFF]).await;
    case.create(ray("RayCluster", fault_tolerant())).await;
    case.runs(2000).await;
    assert_eq!(case.only("Workload").await["spec"]["podSets"][2], json!(null));
    case.excuse("x", is_cleanup).await;
    release.discard().await;
}

async fn a_narrowed_webhook_leaves_other_namespaces_alone(case: &Case) {
    case.excuse("outside", any_pod).await;
    let narrowing = "--set-string=webhook.namespaceSelector.matchLabels.trial=yes";
    let release = Release::install(case, CHART, &[narrowing]).await;
    // No replica runs yet, so this would be refused if the webhook saw it.
    until("a write that passes the webhook by", async || {
        case.try_create(named("outside", ray("RayCluster", plain()))).await
    })
    .await;
    release.start().await;
    case.reaches(0, 2000).await;
    let arguments = ["status", "-n", &case.name, "--install-namespace", &release.namespace];
    let (_, status) = case.stack.rayquota(&arguments).await;
    assert!(status.contains("Unmanaged"), "{status}");
    case.assert_nothing_restarted().await;
    case.delete("RayCluster", "outside", "Background").await;
    case.is_empty().await;
    case.end_excuses().await;

    let labels = json!({"metadata": {"labels": {"trial": "yes"}}});
    case.api().call("PATCH", &case.namespace_path(), &labels).await.unwrap();
    let dry_run = collection("RayCluster", &case.name) + "?dryRun=All";
    until("the webhook at work", async || {
        let stored = case.api().call("POST", &dry_run, &ray("RayCluster", plain())).await?.body;
        expect(&stored["spec"]["suspend"], &json!(true))
    })
    .await;
    case.create(ray("RayCluster", plain())).await;
    case.runs(2000).await;
    release.discard().await;
}

async fn an_upgrade_from_the_released_chart_restarts_nothing(
    case: &Case,
    version: &str,
    reuse: &str,
) {
    let values =
        [GATE_OFF, "--set=image=mirror/rayquota:old,replicas=3,resources.limits.memory=2Gi"];
    let release = Release::install(case, &Released(version).chart(), &values).await;
    let before_the_upgrade = if released::has_binaries() {
        outside_the_checkout(&Released(version).binary())
    } else {
        binary()
    };
    // As the admin, since today's binary needs more than that chart's roles grant.
    release.start_as(before_the_upgrade, &case.api().kubeconfig).await;
    case.stack.await_webhook().await;
    let dashboard = busy_dashboard().await;
    case.create(waiting_for_jobs("fault-tolerant", dashboard.port)).await;
    case.runs(2000).await;
    let certificates =
        async || release.get("Secret", "rayquota-webhook-certificates").await["data"].take();
    let before = (certificates().await, case.only("Workload").await["metadata"]["uid"].take());

    let changes = "--set=ports.webhook=19443,uninstallHook.enabled=false";
    release.helm(&["upgrade", "rayquota", CHART, reuse, changes]).await.unwrap();
    let deployment = release.get("Deployment", "rayquota").await["spec"].take();
    let pod = &deployment["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(
        json!([
            deployment["replicas"],
            container["image"],
            container["resources"]["limits"],
            pod["securityContext"]
        ]),
        json!([3, "mirror/rayquota:old", {"memory": "2Gi"}, {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}])
    );
    let ports = items(&container["ports"]).iter().map(|port| port["containerPort"].clone());
    assert_eq!(ports.collect::<Value>(), json!([19443, 8080, 8081]));
    assert_eq!(release.helm(&["get", "hooks", "rayquota"]).await.unwrap().trim(), "");

    release.start().await;
    case.stack.await_webhook().await;
    assert_eq!(case.stack.metric("rayquota_feature_enabled", &["RedisCleanup"]).await, 0.0);
    // A further upgrade keeps the path that rayquota has given its hook meanwhile.
    release.helm(&["upgrade", "rayquota", CHART, reuse]).await.unwrap();
    until("the deletion recorded", async || {
        let refusal = ask_to_delete(case, json!({})).await.unwrap_err();
        refusal.contains("the deletion is deferred").then_some(()).ok_or(refusal)
    })
    .await;
    case.has_event("Draining", "train").await;
    assert_eq!(
        (certificates().await, case.only("Workload").await["metadata"]["uid"].take()),
        before
    );
    case.assert_nothing_restarted().await;
    case.excuse("x", is_cleanup).await;
    stop_waiting_for_jobs(case).await;
    release.discard().await;
}

async fn uninstalling_strands_nothing(case: &Case) {
    let release = installed(case, &[]).await;
    case.set_quota("9").await;
    let dashboard = busy_dashboard().await;
    case.create(waiting_for_jobs("fault-tolerant", dashboard.port)).await;
    case.create(named("job", ray("RayJob", plain()))).await;
    case.create(named("service", ray("RayService", plain()))).await;
    case.create(named("growing", elastic("RayCluster", plain()))).await;
    case.reaches(8700, 8500).await;
    case.set_replicas("growing", 2).await;
    case.has_gated(1).await;
    case.create(named("waiting", ray("RayCluster", plain()))).await;
    case.has_event("Waiting", "").await;

    for running in ["x", "job", "service", "growing"] {
        case.excuse(running, any_pod).await;
    }
    let (ending, printed) = release.uninstall().await;
    assert!(ending.is_ok() && printed.contains("runs on, without quota"), "{ending:?} {printed}");
    assert_eq!(case.list("Workload").await, [Value::Null; 0]);
    case.has_gated(0).await;
    case.assert_nothing_restarted().await;
    assert_eq!(case.get("RayCluster", "waiting").await["spec"]["suspend"], true);
    let kinds = "all,secrets,configmaps,serviceaccounts,leases,roles,rolebindings,pdb,clusterroles,clusterrolebindings,mutatingwebhookconfigurations";
    let ours = "--selector=app.kubernetes.io/name in (rayquota, rayquota-uninstall)";
    until("nothing of the release left", async || {
        let arguments = ["get", kinds, ours, "--output=name", "--namespace", &release.namespace];
        expect(case.api().kubectl(&arguments, "").await?.as_str(), "")
    })
    .await;
    assert_eq!(case.api().list("Lease", &release.namespace).await, Ok(Vec::new()));

    // Embedded admission ended with rayquota, so only Kueue can show the queue empty.
    if case.stack.upstream.is_some() {
        case.reaches(0, 9500).await;
    }
    case.kubectl(
        &["delete", "rayjobs,rayservices,rayclusters", "--all", "--timeout=120s"],
        &Value::Null,
    )
    .await;
    case.has_pods(0, "live", support::audit::is_live).await;
    case.stack.restore().await;
}

async fn uninstalling_waits_for_a_drain(case: &Case) {
    let release = installed(case, &[]).await;
    let dashboard = busy_dashboard().await;
    case.create(waiting_for_jobs("plain", dashboard.port)).await;
    case.runs(2000).await;
    ask_to_delete(case, json!({})).await.unwrap();

    let (ending, printed) = release.uninstall().await;
    assert!(ending.is_err(), "{ending:?}");
    assert!(printed.contains(&format!("wait for their jobs: {}/x", case.name)), "{printed}");
    case.stack.await_webhook().await;
    case.runs(2000).await;
    case.assert_nothing_restarted().await;

    stop_waiting_for_jobs(case).await;
    let (ending, printed) = release.uninstall().await;
    assert!(ending.is_ok(), "{ending:?} {printed}");
}

async fn detach_finds_rayquota_in_any_namespace(case: &Case) {
    let release = Release::install(case, CHART, &[]).await;
    let (is_done, report) = case.stack.rayquota(&["detach", "--force"]).await;
    assert!(is_done, "{report}");
    assert_eq!(release.get("Deployment", "rayquota").await["spec"]["replicas"], 0);
    release.discard().await;
}

async fn uninstalling_leaves_alone_what_was_handed_over(case: &Case) {
    case.set_quota("2").await;
    case.create(elastic("RayCluster", plain())).await;
    case.runs(2000).await;
    case.set_replicas("x", 2).await;
    case.has_gated(1).await;
    case.stack.kill_rayquota();
    let (_, report) = case.stack.rayquota(&["detach", "--force"]).await;
    assert!(report.contains("Stopped rayquota"), "{report}");
    let handed_over = async || {
        let cluster = case.get("RayCluster", "x").await;
        (cluster["spec"].clone(), case.list("Workload").await.len())
    };
    let before = handed_over().await;

    let (is_done, report) = case.stack.rayquota(&["detach", "--uninstall"]).await;
    assert!(is_done && before.1 > 0, "{report}");
    assert_eq!(handed_over().await, before);
    case.has_gated(1).await;
}

async fn a_viewer_of_one_namespace_can_run_status(case: &Case) {
    case.set_quota("1").await;
    case.create(ray("RayCluster", plain())).await;
    case.has_event("Waiting", "").await;
    case.create(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "user"}}),
    )
    .await;
    let kubeconfig = case.stack.plane.kubeconfig_for(&case.name, "user").await;
    let binding = |role: &str| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": case.name},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": "user", "namespace": case.name}],
        })
    };
    let status_shows = async |part: &str| {
        until(part, async || {
            let mut command = binary();
            command.env("KUBECONFIG", &kubeconfig).args([
                "status",
                "-n",
                &case.name,
                "raycluster/x",
            ]);
            let status = output_of(command).await?;
            status.contains(part).then_some(()).ok_or(status)
        })
        .await;
    };
    case.create(binding("view")).await;
    status_shows("RayCluster/x: Waiting").await;
    let everywhere = json!({"kind": "ClusterRoleBinding"});
    case.create_global(merged(&binding("rayquota-view-queues"), &everywhere)).await;
    status_shows("SHORT").await;
}

//! Tests of what `doctor` says about a site that it has read.

use insta::assert_snapshot;
use serde_json::{Value, json};
use support::shapes::{GPU, kueue};
use support::stand_in::{merged, text};

use super::findings::{Findings, Verdict};
use super::site::{Kueue, Operator, Site};
use super::{checks, look, next, screen, webhook};
use crate::client::tests::{failure, scripted};
use crate::decide::lifecycle::Scene;
use crate::model::api::{Kind, Object, keys};
use crate::model::cache::Cache;
use crate::model::config::{Config, Program, RayCrds};
use crate::report::compatibility::{KueueConfig, OperatorConfig};
use crate::report::survey::tests::{cluster, ended_job, exact, resized, upgrading_service};

fn built_in() -> Value {
    json!({"integrations": {"frameworks": ["ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"]}})
}

fn operator(image: &str, file: Value) -> Vec<Operator> {
    let config = OperatorConfig::new(&Default::default(), Ok(file));
    vec![Operator { config, program: Program::new(&Value::Null, image, &[]) }]
}

fn site(cache: Cache, kueue: Value) -> Site<'static> {
    let config = KueueConfig::new(&kueue, "kueue-system").unwrap();
    let program = Program::new(&kueue, "kueue:v0.19.2", &[]);
    Site {
        home: "rayquota-system",
        namespace: None,
        context_namespace: "ns",
        missing_crds: Ok(Vec::new()),
        crd_releases: Ok((None, RayCrds::Newer)),
        kueue: Ok(Some(Kueue { config, program, is_misnamed: false })),
        operators: Ok(operator("operator:v1.7.0", json!({}))),
        cache: Ok(cache),
    }
}

fn plain(text: &str, _: bool) -> String {
    text.to_owned()
}

fn first_screen(site: &Site) -> String {
    let mut findings = Findings::default();
    let look = look::look(site, &mut findings);
    screen::before_installation(&look, &findings, plain)
}

/// The checks that call nothing.
fn findings(site: &Site, config: Option<&Config>) -> Findings {
    let mut findings = Findings::default();
    checks::crds(site, &mut findings);
    checks::versions(site, &mut findings);
    checks::kueue(site, config, &Ok(false), &mut findings);
    checks::kuberay(site, config, &mut findings);
    checks::objects(site, &mut findings);
    findings
}

fn trial() -> Config {
    Config { trial: true, ..Config::default() }
}

fn with_default_queue(scene: &Scene) -> Scene {
    scene.add(kueue("LocalQueue", "default", json!({"clusterQueue": "team"})))
}

/// Each scene in a namespace and a ClusterQueue of its own, both named `team-NUMBER`.
fn side_by_side(scenes: impl Iterator<Item = Scene>) -> Cache {
    let mut cache = Cache::default();
    for (number, scene) in scenes.enumerate() {
        let team = format!("\"team-{number}\"");
        for (kind, object) in scene.objects() {
            let json = object.to_string().replace("\"ns\"", &team).replace("\"team\"", &team);
            let json = json.replace("\"uid\":\"", &format!("\"uid\":\"{number}-"));
            cache.apply(Object::decode(kind, &json).unwrap(), scene.now);
        }
    }
    cache
}

#[test]
fn a_site_with_nothing_to_gain_is_told_so() {
    assert_snapshot!(first_screen(&site(exact().cache(), built_in())), @"
    rayquota is not installed. Looked at 1 Ray object in 1 namespace; `-o json` has the details.

    There is nothing to gain just now: Kueue counts each queued pod, and none could give way.

    A switch would restart nothing, and change no queue's figures.
    It would refuse no object.

    A trial works in ns.

    Next, install a trial, which leaves Kueue as it is (docs/trial.md):
      helm install rayquota CHART --namespace rayquota-system --create-namespace --set trial=true
      # or: kubectl apply -f target/dist/trial.yaml
    Then label a new Ray object in ns with rayquota.dev/queue-name=queue in place of Kueue's label.
    ");
    let empty = first_screen(&site(Cache::default(), built_in()));
    assert!(empty.contains("no Ray object in any") && empty.contains("nothing to gain"), "{empty}");
}

#[test]
fn a_large_site_with_every_kind_of_finding_fits_one_screen() {
    let gpu = json!({"cpu": "1", "memory": "512Mi", GPU: "8"});
    let kinds = [
        resized(&cluster(json!({}), 1), "workers-1", gpu.clone()),
        resized(&ended_job(), "workers-0", gpu),
        with_default_queue(&upgrading_service()),
        exact().without("kueues").label("x", keys::QUEUE, ()),
        exact().deactivate("kueues", "Deactivated"),
        exact().without("kueues").annotate("x", keys::RAY_IN_PLACE_RESIZE, "{}"),
    ];
    let mut site = site(side_by_side(kinds.into_iter().cycle().take(204)), built_in());
    let sidecar = json!({"name": "logs", "resources": {"requests": {"cpu": "100m"}}});
    site.operators = Ok(operator("operator:v1.7.0", json!({"workerSidecarContainers": [sidecar]})));
    let screen = first_screen(&site);
    let rows: usize = screen.lines().map(|line| line.len().div_ceil(120).max(1)).sum();
    assert!(rows <= 40, "{rows} rows:\n{screen}");
    assert_snapshot!(screen, @r#"
    rayquota is not installed. Looked at 204 Ray objects in 204 namespaces; `-o json` has the details.

    Running without quota, or with too little: 374 pods (nvidia.com/gpu 544, cpu 340, memory 170Gi)
      68 of a job that has ended (nvidia.com/gpu 272, cpu 68, memory 34Gi): team-1/RayJob/x and 33 more
      34 beyond the reserved number (nvidia.com/gpu 136, cpu 34, memory 17Gi): team-0/RayCluster/x and 33 more
      34 larger than reserved (nvidia.com/gpu 136): team-0/RayCluster/x and 33 more
      102 still there after a stop (cpu 102, memory 51Gi): team-10/RayCluster/x and 33 more
      102 never admitted, 34 of a service's second cluster
    Above minReplicas, and so able to give way: 68 pods (nvidia.com/gpu 272, cpu 68, memory 34Gi) of 34 objects
    In no queue: 34 objects, with 102 pods (cpu 102, memory 51Gi): team-105/RayCluster/x and 33 more

    A switch would restart nothing. As objects are admitted anew, it would change 170 queues:
      team-1: reserved nvidia.com/gpu 0 -> 8, cpu 0 -> 2, memory 0 -> 1Gi
      team-103: reserved nvidia.com/gpu 0 -> 8, cpu 0 -> 2, memory 0 -> 1Gi
      team-109: reserved nvidia.com/gpu 0 -> 8, cpu 0 -> 2, memory 0 -> 1Gi
      also team-115, team-121, team-127 and 164 more
    It would refuse, or not admit again, 34 objects, such as:
      team-101/RayCluster/x: the annotation ray.io/ippr lets Ray resize its pods beyond their quota; remove it, and request the largest size
      team-107/RayCluster/x: the annotation ray.io/ippr lets Ray resize its pods beyond their quota; remove it, and request the largest size

    A trial works in team-0, team-1, team-10, team-100, team-101 and 165 more.
    A trial does not work in team-104, team-110, team-116 and 31 more: the LocalQueue `default` makes Kueue take every object.
    To leave a whole namespace to rayquota, label it rayquota.dev/queue-name=QUEUE, add {key: rayquota.dev/queue-name, operator: DoesNotExist} to Kueue's managedJobsNamespaceSelector, and restart Kueue.
    rayquota's configuration (`config` in the chart) needs:
      kuberay.workerSidecarContainers: [{"name":"logs","resources":{"requests":{"cpu":"100m"}}}]

    Next, install a trial, which leaves Kueue as it is (docs/trial.md):
      helm install rayquota CHART --namespace rayquota-system --create-namespace --set trial=true
      # or: kubectl apply -f target/dist/trial.yaml
    Then label a new Ray object in team-0 with rayquota.dev/queue-name=queue in place of Kueue's label.
    "#);

    let all = json!(look::look(&site, &mut Findings::default()));
    let count = |pointer: &str| all.pointer(pointer).unwrap().as_object().unwrap().len();
    assert_eq!(count("/survey/uncovered/jobEnded/objects"), 34);
    assert_eq!(count("/survey/switch/refused"), 34);
    assert_eq!(count("/trial/works"), 170);
    assert!(Config::parse(all["configuration"].to_string().as_bytes()).is_ok());
}

#[test]
fn what_could_not_be_read_is_said_and_not_guessed() {
    let mut cache = side_by_side([exact(), cluster(json!({}), 1)].into_iter());
    std::sync::Arc::make_mut(&mut cache.catalog).unread = vec![Kind::Workload, Kind::ClusterQueue];
    let site = Site {
        context_namespace: "team-0",
        kueue: Err("it is forbidden".to_owned()),
        operators: Err("so is this".to_owned()),
        ..site(cache, built_in())
    };
    assert_snapshot!(first_screen(&site), @"
    rayquota is not installed. Looked at 1 Ray object in namespace team-0; `-o json` has the details.

    There is nothing to gain in what could be read: Kueue counts each queued pod, and none could give way.

    A switch would restart nothing, and change no queue's figures.
    It would refuse no object.

    unknown versions: could not read Kueue's release and feature gates, nor KubeRay's release and feature gates
    unknown kueue: assuming the defaults: it is forbidden
    unknown kuberay: assuming the defaults: so is this
    unknown objects: you may not list all workloads, clusterqueues

    Next, install a trial, which leaves Kueue as it is (docs/trial.md):
      helm install rayquota CHART --namespace rayquota-system --create-namespace --set trial=true
      # or: kubectl apply -f target/dist/trial.yaml
    ");
}

#[test]
fn a_trial_works_unless_kueue_takes_every_object_or_the_queue_dispatches() {
    let check = kueue("AdmissionCheck", "far", json!({"controllerName": keys::MULTIKUEUE}));
    let strategy = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "far"}]}});
    let scenes = [
        exact(),
        with_default_queue(&exact()),
        with_default_queue(&exact()).label("ns", keys::OWN_QUEUE, "queue"),
        exact().add(check).edit("team", json!({"spec": strategy})),
        exact().without("queue"),
    ];
    let verdicts = |changes: Value| {
        let cache = side_by_side(scenes.iter().cloned());
        json!(checks::trial_namespaces(&site(cache, merged(&built_in(), &changes))))
    };
    let left_to_us =
        json!({"matchExpressions": [{"key": keys::OWN_QUEUE, "operator": "DoesNotExist"}]});
    assert_snapshot!(verdicts(json!({})), @r#"{"blocked":{"defaultQueue":["team-1","team-2"],"onlyMultiKueue":["team-3"]},"works":{"team-0":["queue"]}}"#);
    assert_snapshot!(verdicts(json!({"managedJobsNamespaceSelector": left_to_us, "manageJobsWithoutQueueName": true})), @r#"{"blocked":{"managesAllJobs":["team-0","team-1"],"onlyMultiKueue":["team-3"]},"works":{"team-2":["default","queue"]}}"#);
}

#[test]
fn what_a_removed_rayquota_has_left_is_stranded() {
    let faults = |scene: Scene| {
        let mut findings = Findings::default();
        look::look(&site(scene.cache(), built_in()), &mut findings);
        let stranded = json!(findings).as_array().unwrap().clone().into_iter();
        let stranded = stranded.filter(|finding| finding["result"] == "fault");
        stranded.map(|finding| text(&finding["message"]).to_owned()).collect::<String>()
    };
    assert_eq!(faults(exact()), "");
    let ours = exact().label("x", keys::QUEUE, ()).label("x", keys::OWN_QUEUE, "queue");
    assert_snapshot!(faults(ours.label("kueues", keys::CLAIM, "x")), @"rayquota is gone, and has left ns/RayCluster/x, with ns/Workload/kueues; run `rayquota detach --uninstall`, or install it again");
    assert!(
        faults(exact().finalizers("kueues", &[keys::PODS_FINALIZER])).contains("Workload/kueues")
    );
    assert!(faults(exact().label("ns", keys::OWN_QUEUE, "queue")).contains("namespace ns"));
}

#[test]
fn a_trial_ends_with_the_switch_and_what_that_needs() {
    let changes = json!({"managedJobsNamespaceSelector": {"matchLabels": {"kueue": "on"}}});
    let site = site(exact().cache(), merged(&built_in(), &changes));
    let next = next::during_a_trial(&site, &trial(), checks::trial_namespaces(&site).as_ref());
    assert_snapshot!(screen::after_installation(&findings(&site, Some(&trial())), &next, plain), @r#"
    ok      crds: KubeRay's and Kueue's are there
    ok      versions: no release or feature gate was found that rayquota cannot work with
    ok      kueue: its built-in integration has the Ray objects without rayquota's label
    ok      kuberay: the operator's settings match the configuration
    ok      objects: none is charged by both rayquota and Kueue

    A trial works in ns.
    To try it, label a new Ray object in ns with rayquota.dev/queue-name=queue in place of Kueue's label.
    Before the switch, rayquota's configuration needs:
      managedJobsNamespaceSelector: {"matchLabels":{"kueue":"on"}}
    Next, switch (docs/trial.md):
      helm upgrade rayquota CHART --namespace rayquota-system --reuse-values --set trial=false
      # or: kubectl apply -f target/dist/install.yaml
    Then move the Ray kinds from Kueue's frameworks to externalFrameworks, and restart Kueue.
    "#);
}

#[test]
fn an_object_that_both_would_charge_is_a_fault() {
    let objects = |scene: &Scene, kueue: Value| {
        let mut findings = Findings::default();
        checks::objects(&site(scene.cache(), kueue), &mut findings);
        screen::after_installation(&findings, &Vec::new(), plain)
    };
    let claimed = exact().label("kueues", keys::CLAIM, "x");
    assert_snapshot!(objects(&claimed, built_in()), @"fault   objects: the built-in integration is on, and rayquota still has Workloads for ns/RayCluster/x; run `rayquota detach`");
    assert!(objects(&claimed, json!({})).starts_with("ok"));
    let ours = claimed.label("x", keys::QUEUE, ()).label("x", keys::OWN_QUEUE, "queue");
    assert!(objects(&ours, built_in()).starts_with("ok"));
    let both = with_default_queue(&ours).label("x", keys::QUEUE, "queue");
    assert!(objects(&both, json!({})).starts_with("ok"));
    let left_to_us = with_default_queue(&exact()).label("ns", keys::OWN_QUEUE, "queue");
    assert!(objects(&left_to_us, built_in()).contains("rayquota refuses new Ray objects"));
    assert!(objects(&left_to_us, json!({})).starts_with("ok"));
    assert_snapshot!(objects(&with_default_queue(&ours), built_in()), @"fault   objects: in namespace ns, the LocalQueue `default` makes Kueue take every object, so it would charge the new pods of RayCluster/x again; delete that LocalQueue, or label the Namespace rayquota.dev/queue-name=QUEUE, add {key: rayquota.dev/queue-name, operator: DoesNotExist} to Kueue's managedJobsNamespaceSelector, and restart Kueue");
}

#[test]
fn no_check_is_ok_that_could_not_be_made() {
    let unknown = |change: &dyn Fn(&mut Site), config: Option<&Config>| {
        let mut site = site(exact().cache(), built_in());
        change(&mut site);
        let findings = findings(&site, config);
        let with = |verdict| findings.iter().filter(move |finding| finding.result == verdict);
        let mut checks: Vec<_> = with(Verdict::Unknown).map(|finding| finding.check).collect();
        checks.dedup();
        assert!(with(Verdict::Ok).all(|finding| !checks.contains(&finding.check)));
        assert!(!findings.has_fault());
        checks.join(" ")
    };
    let config = trial();
    let config = Some(&config);
    assert_eq!(unknown(&|_| {}, config), "");
    assert_eq!(unknown(&|_| {}, None), "kueue kuberay");
    assert_eq!(unknown(&|site| site.missing_crds = Err(String::new()), config), "crds");
    assert_eq!(unknown(&|site| site.crd_releases = Err(String::new()), config), "versions");
    assert_eq!(unknown(&|site| site.kueue = Err(String::new()), config), "versions kueue objects");
    assert_eq!(unknown(&|site| site.operators = Err(String::new()), config), "versions kuberay");
    assert_eq!(unknown(&|site| site.cache = Err(String::new()), config), "objects");
    let by_digest =
        |site: &mut Site| site.operators = Ok(operator("operator@sha256:0a", json!({})));
    assert_eq!(unknown(&by_digest, config), "versions");
    let file = || json!({"workerSidecarContainers": [{"resources": 1}]});
    let malformed = |site: &mut Site| site.operators = Ok(operator("operator:v1.7.0", file()));
    assert_eq!(unknown(&malformed, config), "kuberay");
}

#[tokio::test]
async fn the_webhook_is_tried_with_the_label_that_it_should_heed() {
    let held = || (201, json!({"metadata": {"annotations": {keys::CREATED_SUSPENDED: "true"}}}));
    let passed = || (201, json!({}));
    let refused = failure(400, r#"admission webhook "ray.rayquota.dev" denied the request"#);
    let full = Config::default();
    let trial = trial();
    let (own, kueues) = (keys::OWN_QUEUE, keys::QUEUE);
    for (config, kueue, replies, label, expected) in [
        (Some(&full), json!({}), vec![held()], kueues, "ok"),
        (Some(&trial), built_in(), vec![held()], own, "ok"),
        (Some(&full), built_in(), vec![held()], own, "ok"),
        (Some(&trial), built_in(), vec![passed()], own, "fault   webhook: it is not called"),
        (Some(&trial), built_in(), vec![refused], own, "warning webhook: it answers"),
        (Some(&full), json!({}), vec![passed(), passed()], kueues, "fault   webhook: Ray objects"),
        (Some(&full), json!({}), vec![passed(), held()], kueues, "fault   webhook: it heeds only"),
        (None, json!({}), vec![passed(), held()], kueues, "unknown"),
        (Some(&full), json!({}), vec![failure(403, "")], kueues, "unknown"),
    ] {
        let site = Site { context_namespace: "default", ..site(exact().cache(), kueue) };
        let (api, requests) = scripted(replies);
        let mut findings = Findings::default();
        let namespaces = checks::trial_namespaces(&site);
        webhook::check(&api, &site, config, namespaces.as_ref(), &mut findings).await;
        let found = screen::after_installation(&findings, &Vec::new(), plain);
        assert_eq!(found.lines().count(), 1, "{found}");
        assert!(found.starts_with(expected), "{expected}: {found}");
        let (line, probe) = &requests.lock()[0];
        assert_eq!(probe["metadata"]["labels"], json!({label: "doctor"}));
        assert_eq!(line.contains("/namespaces/ns/"), label == own, "{line}");
    }
}

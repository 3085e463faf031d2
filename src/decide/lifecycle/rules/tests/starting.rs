use super::*;

#[test]
fn an_admitted_cluster_is_placed_and_resumed() {
    let queued = Scene::cluster(spec(json!({"workerGroupSpecs": []}))).queued();
    assert_snapshot!(queued.later(90).admit("main").outcome("start"), @"
    Reserved: start, after 1m 30s in team
    patch RayCluster/x
      + spec.headGroupSpec.template.annotations.kueue.x-k8s.io/workload: main
      + spec.headGroupSpec.template.labels.kueue.x-k8s.io/cluster-queue-name: team
      + spec.headGroupSpec.template.labels.kueue.x-k8s.io/local-queue-name: queue
      + spec.headGroupSpec.template.labels.kueue.x-k8s.io/podset: head
      + spec.headGroupSpec.template.labels.rayquota.dev/claim: x
      + spec.headGroupSpec.template.spec.nodeSelector.pool: a
      ~ spec.suspend: true -> false
      + started.added.head.annotations.kueue.x-k8s.io/workload: main
      + started.added.head.labels.kueue.x-k8s.io/cluster-queue-name: team
      + started.added.head.labels.kueue.x-k8s.io/local-queue-name: queue
      + started.added.head.labels.kueue.x-k8s.io/podset: head
      + started.added.head.labels.rayquota.dev/claim: x
      + started.added.head.nodeSelector.pool: a
      + started.claim: x
    event Started: Started on cpu 1, memory 512Mi from ClusterQueue team
    ");
}

#[test]
fn a_start_waits_for_the_admission_checks() {
    assert_snapshot!(Scene::cluster(plain()).queued().reserve("main").outcome("start"), @"Reserved: nothing");
}

#[test]
fn nothing_starts_on_a_reservation_that_it_has_outgrown() {
    assert_snapshot!(Scene::cluster(plain()).admitted().scale("workers", 2).outcome("start"), @"Ending: not a rule of this phase");
}

#[test]
fn a_job_is_resumed_with_its_templates_as_they_are() {
    assert_snapshot!(Scene::job(fault_tolerant()).admitted().outcome("start"), @"
    Reserved: start, after 0s in team
    patch RayJob/x
      + finalizers: rayquota.dev/redis-cleanup
      ~ spec.suspend: true -> false
      + started.claim: x
    event Started: Started on cpu 2.7, memory 1.45Gi from ClusterQueue team
    ");
}

#[test]
fn a_flavor_that_is_missing_is_waited_for() {
    assert_snapshot!(Scene::cluster(plain()).admitted().without("default").outcome("start"), @r#"Reserved: obstacle, warning CannotStart: Cannot start: ResourceFlavor "default" does not exist"#);
}

#[test]
fn a_flavor_that_contradicts_the_template_deactivates_the_workload() {
    let head = json!({"template": {"spec": {"nodeSelector": {"pool": "b"}}}});
    let scene = Scene::cluster(spec(json!({"headGroupSpec": head}))).admitted();
    assert_snapshot!(scene.outcome("start"), @"
    Reserved: deactivate
    patch Workload/main
      + spec.active: false
    warning CannotStart: Cannot start: PodSet head is given two values for pool; make its template, ResourceFlavors and admission checks agree, and set the Workload's spec.active to true
    ");
}

#[test]
fn what_multikueue_sends_elsewhere_does_not_start_here() {
    let check = kueue("AdmissionCheck", "dispatch", json!({"controllerName": keys::MULTIKUEUE}));
    let checked = json!({"status": {"admissionChecks": [{"name": "dispatch", "state": "Ready"}]}});
    let scene = Scene::cluster(plain()).add(check).admitted().edit("main", checked);
    assert_snapshot!(scene.outcome("start"), @"Reserved: obstacle, warning MultiKueueUnsupported: Its queue sends work to other clusters (AdmissionCheck dispatch), and it was created before that, so it has no spec.managedBy. It will not start here; create it again");
}

#[test]
fn a_jobs_cluster_starts_on_the_jobs_reservation() {
    let scene = Scene::job(spec(json!({"workerGroupSpecs": []}))).initializing();
    assert_snapshot!(scene.outcome("start_next_cluster"), @"
    Running: start, on a fresh view
    patch RayCluster/child
      + spec.headGroupSpec.template.annotations.kueue.x-k8s.io/workload: main
      + spec.headGroupSpec.template.labels.kueue.x-k8s.io/cluster-queue-name: team
      + spec.headGroupSpec.template.labels.kueue.x-k8s.io/local-queue-name: queue
      + spec.headGroupSpec.template.labels.kueue.x-k8s.io/podset: head
      + spec.headGroupSpec.template.labels.rayquota.dev/claim: x
      + spec.headGroupSpec.template.spec.nodeSelector.pool: a
      ~ spec.suspend: true -> false
      + started.added.head.annotations.kueue.x-k8s.io/workload: main
      + started.added.head.labels.kueue.x-k8s.io/cluster-queue-name: team
      + started.added.head.labels.kueue.x-k8s.io/local-queue-name: queue
      + started.added.head.labels.kueue.x-k8s.io/podset: head
      + started.added.head.labels.rayquota.dev/claim: x
      + started.added.head.nodeSelector.pool: a
      + started.claim: x
    ");
}

#[test]
fn a_jobs_cluster_waits_for_what_is_left_of_the_last_attempt() {
    let scene = Scene::job(plain()).initializing();
    let old_cluster = scene.add_cluster("x", "earlier", plain()).terminating("earlier");
    assert_snapshot!(old_cluster.outcome("start_next_cluster"), @"Running: nothing");

    let old_pod = scene.pod("head").label("head", keys::RAY_CLUSTER, "earlier");
    assert_snapshot!(old_pod.outcome("start_next_cluster"), @"Running: nothing");
}

#[test]
fn a_job_with_optional_workers_is_submitted_on_its_minimum() {
    let started = optional(Scene::job(with_workers(5))).initializing().after("start_next_cluster");
    assert_eq!(started.get("child")["spec"]["workerGroupSpecs"][0]["replicas"], 0);
    assert_snapshot!(started.outcome("leave_minimum"), @"Running: nothing");
    let submitted = started.edit("x", json!({"status": {"jobDeploymentStatus": "Running"}}));
    assert_snapshot!(submitted.outcome("leave_minimum"), @"
    Running: scale-up
    patch RayCluster/child
      ~ spec.workerGroupSpecs[workers].replicas: 0 -> 5
      - started.atMinimum: true
    ");
}

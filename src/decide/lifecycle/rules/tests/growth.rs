use super::*;

#[test]
fn a_group_that_lacks_quota_gets_a_burst() {
    assert_snapshot!(Scene::cluster(plain()).running().outcome("grow"), @"Running: nothing");
    assert_snapshot!(growing(2).outcome("grow"), @"
    Running: create-workload
    create Workload/raycluster-x-b4d96
      + annotations.rayquota.dev/subject: RayCluster/x
      + finalizers: rayquota.dev/pods-remain
      + labels.kueue.x-k8s.io/job-uid: x
      + labels.rayquota.dev/burst: needed
      + labels.rayquota.dev/claim: x
      + ownerReferences[ns]: Namespace
      + ownerReferences[x]: RayCluster, controller
      + spec.podSets[workers]: 1 of cpu 1, memory 512Mi
      + spec.priority: 0
      + spec.queueName: queue
    event Growing: Asked for cpu 1, memory 512Mi more, to grow
    ");
}

#[test]
fn a_cluster_does_not_grow_while_the_workload_that_it_overtook_waits() {
    let preempted = |cause: &str| {
        let message = format!(
            "Previously: Preempted to accommodate a workload (UID: rival, JobUID: j) due to {cause}"
        );
        let rival = kueue("Workload", "rival", json!({"queueName": "other"}));
        let requeued = growing(2).add(rival).condition("main", "Requeued", true, "Preempted");
        requeued.change("main", |core| {
            let condition = json!({"type": "Preempted", "status": "False", "message": message});
            core["status"]["conditions"].as_array_mut().unwrap().push(condition);
        })
    };
    let grows = |scene: &Scene| scene.due().contains(&"grow");
    let overtaken = preempted("Fair Sharing within the cohort");
    assert!(!grows(&overtaken));
    assert!(grows(&overtaken.without("rival")));
    assert!(grows(&overtaken.admit("rival")));
    assert!(grows(&overtaken.later(9).condition("rival", "Requeued", true, "Preempted")));
    let waited = overtaken.condition("main", "QuotaReserved", false, "Pending").later(31);
    assert!(grows(&waited.admit("main")));
    assert!(grows(&preempted("reclamation within the cohort")));
}

#[test]
fn a_waiting_burst_follows_the_replicas() {
    let asked = growing(2).asked("burst");
    assert_snapshot!(asked.outcome("grow"), @"Running: nothing");
    assert_snapshot!(asked.scale("workers", 1).outcome("grow"), @"
    Running: remove-finalizer
    patch Workload/burst
      - finalizers: rayquota.dev/pods-remain
    ");
}

#[test]
fn a_slice_that_an_earlier_release_asked_for_is_withdrawn() {
    let scene =
        Scene::cluster(plain()).running().slice("slice", "main", &[("head", 1), ("workers", 2)]);
    assert_snapshot!(scene.outcome("grow"), @"
    Running: remove-finalizer
    patch Workload/slice
      - finalizers: rayquota.dev/pods-remain
    ");
}

#[test]
fn a_slice_that_an_earlier_release_got_is_the_core() {
    let sliced = growing(3).slice("slice", "main", &[("head", 1), ("workers", 3)]).admit("slice");
    assert_eq!(sliced.without("main").due(), ["ungate_pods", "report_readiness"]);
}

#[test]
fn only_what_is_above_the_minimum_is_optional() {
    let priority = |min: u32| {
        let scene = optional(growing(3)).change("x", |cluster| {
            cluster["spec"]["workerGroupSpecs"][0]["minReplicas"] = min.into()
        });
        let burst = scene.asked("burst").get("burst").clone();
        json!([burst["metadata"]["labels"][keys::BURST], burst["spec"]["priority"]])
    };
    assert_eq!([1, 2].map(priority), [json!(["optional", -1000]), json!(["needed", 0])]);
}

#[test]
fn a_burst_is_as_large_as_the_pods_that_wait() {
    let larger = json!({"spec": {"containers": template("3")["spec"]["containers"]}});
    let asked = growing(2).edit("workers-1", larger.clone()).asked("burst");
    let pod = &asked.get("burst")["spec"]["podSets"][0]["template"]["spec"];
    assert_eq!(pod["containers"][0]["resources"]["requests"]["cpu"], "3");
    let too_small = growing(2).asked("burst").admit("burst").edit("workers-1", larger);
    assert_eq!(too_small.due()[1..3], ["release_bursts", "grow"]);
}

#[test]
fn a_waiting_burst_that_is_activated_again_keeps_its_place() {
    let deactivated = growing(2).asked("burst").deactivate("burst", "Deactivated");
    assert_snapshot!(deactivated.outcome("grow"), @"Running: nothing");
    let activated = deactivated.edit("burst", json!({"spec": {"active": true}}));
    assert_snapshot!(activated.outcome("grow"), @"Running: nothing");
}

#[test]
fn a_group_with_topology_slices_grows_by_whole_slices() {
    let slices =
        json!({"annotations": {keys::TOPOLOGY_SLICE: "rack", keys::TOPOLOGY_SLICE_SIZE: "4"}});
    let grows = |replicas| {
        let scene = growing(replicas).change("x", |cluster| {
            cluster["spec"]["workerGroupSpecs"][0]["template"]["metadata"] = slices.clone()
        });
        scene.annotate("main", keys::FINGERPRINT, ()).due().contains(&"grow")
    };
    assert_eq!([4, 5].map(grows), [false, true]);
}

/// The count, the label and the priority of each burst that waits.
fn queued(scene: &Scene) -> Vec<(u32, bool, i32)> {
    scene.with_facts(|facts| {
        let requests = facts.reservation.waiting_bursts_for("workers").into_iter();
        let mut all: Vec<_> = requests
            .map(|burst| (burst.spec.pod_sets[0].count, burst.is_optional(), burst.priority()))
            .collect();
        all.sort();
        all
    })
}

fn with_minimum(scene: Scene, min: u32) -> Scene {
    scene.change("x", |cluster| cluster["spec"]["workerGroupSpecs"][0]["minReplicas"] = min.into())
}

#[test]
fn a_whole_growth_joins_the_queue_in_one_step() {
    assert_eq!(queued(&growing(33).after("grow")), [(2, false, 0); 16]);
    let mixed = with_minimum(optional(growing(4)), 2).after("grow");
    assert_eq!(queued(&mixed), [(1, false, 0), (1, true, -1000), (1, true, -1000)]);
    assert!(!mixed.due().contains(&"grow"));
}

#[test]
fn a_waiting_burst_never_outranks_its_core() {
    let class = |scene: &Scene, value: i32| scene.edit("spare", json!({"value": value}));
    assert_eq!(queued(&class(&optional(growing(2)), 10).after("grow")), [(1, true, 0)]);

    let asked = optional(growing(2)).asked("burst");
    assert_eq!(asked.get("burst")["spec"].get("priorityClassRef"), None);
    assert_eq!(queued(&class(&asked, 10).after("grow")), [(1, true, 0)]);
    let lowered = asked.edit("main", json!({"spec": {"priority": -2000}}));
    assert_eq!(queued(&lowered.after("grow")), [(1, true, -2000)]);
}

#[test]
fn a_burst_for_several_hosts_is_halved_once_for_each_refusal() {
    let hosts = merged(&group("workers", 1), &json!({"numOfHosts": 2, "maxReplicas": 100}));
    let running =
        Scene::cluster(spec(json!({"workerGroupSpecs": [hosts]}))).running().pod("workers-1");
    let asked = running.scale("workers", 65).gate_group("workers", keys::QUOTA_GATE).after("grow");
    let smallest = |scene: &Scene| queued(scene)[0].0;
    assert_eq!(smallest(&asked), 8);
    assert!(!asked.due().contains(&"grow"));
    assert_eq!(smallest(&asked.later(3).after("grow")), 4);
}

#[test]
fn an_evicted_worker_that_hangs_holds_up_no_other() {
    let grown = growing(2).asked("burst").admit("burst").after("ungate_pods");
    let hanging = grown.evict("burst", "Preempted").terminating("workers-1");
    assert_snapshot!(hanging.outcome("grow"), @"Running: nothing");
    assert_eq!(queued(&hanging.scale("workers", 4).after("grow")), [(1, false, 0); 2]);
}

#[test]
fn a_burst_that_timed_out_is_used_again_so_that_kueue_counts_its_retries() {
    let grown = growing(2).asked("burst").admit("burst").after("ungate_pods");
    let evicted = grown
        .evict("burst", "PodsReadyTimeout")
        .edit("burst", json!({"status": {"requeueState": {"count": 1}}}));
    let replaced = evicted.terminating("workers-1").gated_pod("workers-2", keys::QUOTA_GATE);
    assert_snapshot!(replaced.outcome("grow"), @"Running: nothing");

    let requeued = replaced.without("workers-1").after("release_bursts");
    assert_snapshot!(requeued.scale("workers", 1).outcome("grow"), @"Running: nothing");
    assert_snapshot!(requeued.outcome("grow"), @"
    Running: hold
    patch Workload/burst
      ~ status.conditions[QuotaReserved]: False (OnHold) -> False (Pending)
    ");
    let given_up = requeued.edit("burst", json!({"spec": {"active": false}}));
    let given_up = given_up.evict("burst", "DeactivatedDueToRequeuingLimitExceeded");
    assert_eq!(
        given_up.scale("workers", 5).later(3600).due(),
        ["report_readiness", "report_waiting_workers"]
    );
}

#[test]
fn a_replacement_leaves_a_flavor_that_is_retired() {
    let elastic = Scene::cluster(plain()).annotate("x", keys::ELASTIC, "true").running();
    let replaced = elastic.gated_pod("workers-0", keys::QUOTA_GATE);
    let with_flavor = |flavor| replaced.add(cluster_queue("team", &[(flavor, "9")]));
    assert_eq!(with_flavor("default").due(), ["ungate_pods"]);
    assert_eq!(with_flavor("new").due()[..2], ["grow", "reclaim"]);
    assert_eq!(replaced.without("default").due()[..2], ["grow", "reclaim"]);
}

#[test]
fn on_a_topology_flavor_each_autoscaled_replica_is_a_burst() {
    let autoscaled = merged(&with_workers(40), &json!({"enableInTreeAutoscaling": true}));
    let scene = Scene::cluster(autoscaled)
        .add(cluster_queue("team", &[("default", "99")]))
        .add(kueue("LocalQueue", "queue", json!({"clusterQueue": "team"})));
    let in_core = |scene: &Scene| scene.queued().get("main")["spec"]["podSets"][1]["count"].clone();
    assert_eq!(in_core(&scene), 40);
    let on_racks = scene.edit("default", json!({"spec": {"topologyName": "racks"}}));
    assert_eq!(in_core(&on_racks), 0);
    let asked = on_racks.admitted().after("start").after("grow").after("grow");
    assert_eq!(queued(&asked), [(1, false, 0); 40]);
}

#[test]
fn a_growth_is_queued_whole_unless_it_is_new_and_can_neither_start_nor_preempt() {
    let created = |scene: &Scene| scene.outcome("grow").matches("create Workload").count();
    let name = growing(5).get("main")["status"]["admission"]["clusterQueue"].clone();
    let preempting = growing(5).add(cluster_queue(name.as_str().unwrap(), &[("default", "2")]));
    assert_eq!(created(&preempting), 4);

    let patient = preempting.edit(name.as_str().unwrap(), json!({"spec": {"preemption": null}}));
    assert_eq!(created(&patient), 1);
    let asked = patient.asked("first");
    assert_eq!([&asked, &asked.later(1), &asked.admit("first")].map(created), [0, 3, 3]);
}

#[test]
fn a_waiting_burst_does_not_preempt_a_newer_one_of_its_own_by_age() {
    let queue = |policy: &str| {
        let preemption = json!({"preemption": {"withinClusterQueue": policy}});
        support::shapes::kueue("ClusterQueue", "team", preemption)
    };
    let both = growing(3).add(queue("LowerPriority")).asked("older").later(5).asked("newer");
    let admitted = both.admit("newer");
    assert!(!admitted.due().contains(&"grow"));
    let by_age = admitted.add(queue("LowerOrNewerEqualPriority")).after("grow");
    assert_eq!(by_age.get("older")["spec"]["priority"], -1);
    assert_eq!(
        by_age.admit("older").after("follow_core_priority").get("older")["spec"]["priority"],
        0
    );
}

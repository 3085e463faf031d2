//! The audit sees each kind of gap and of spare quota, and nothing else.

use serde_json::{Value, json};
use support::audit::{CLAIM, Peaks, Terms, covered, millicores, reserved, tight, used};
use support::shapes::{group, ray, spec, template};
use support::stand_in::merged;

fn worker(requests: Value) -> Value {
    let labels = json!({CLAIM: "c", "ray.io/node-type": "worker", "ray.io/group": "Workers"});
    let containers = json!([{"name": "ray", "resources": {"requests": requests}}]);
    json!({"kind": "Pod", "metadata": {"labels": labels}, "spec": {"containers": containers}})
}

/// With one PodSet, of pods that each have 1 CPU.
fn workload(set: &str, [asked, granted, reclaimed]: [u32; 3]) -> Value {
    let usage = json!({"cpu": granted.to_string()});
    json!({
        "kind": "Workload",
        "metadata": {"labels": {CLAIM: "c"}},
        "spec": {"podSets": [{"name": set, "count": asked}]},
        "status": {
            "conditions": (["QuotaReserved", "Admitted"].map(|kind| json!({"type": kind, "status": "True"}))),
            "admission": {"podSetAssignments": [{"name": set, "count": granted, "resourceUsage": usage}]},
            "reclaimablePods": [{"name": set, "count": reclaimed}],
        },
    })
}

fn cluster(replicas: u32, cpu: &str) -> Value {
    let workers = merged(&group("Workers", replicas), &json!({"template": template(cpu)}));
    let cluster = ray("RayCluster", spec(json!({"workerGroupSpecs": [workers]})));
    merged(&cluster, &json!({"metadata": {"uid": "c"}}))
}

fn at_rest(objects: &[&Value], peaks: &Peaks) -> Result<(), String> {
    tight(objects, &Terms { accounts_for_cleanup: true, is_given_up: &|_| false, peaks })
}

#[test]
fn quantities_are_read_in_thousandths() {
    let quantities = [json!("250m"), json!("1.5"), json!(2), json!("3k"), json!("0.5Ki")];
    assert_eq!(quantities.each_ref().map(millicores), [250, 1500, 2000, 3_000_000, 512_000]);
}

#[test]
fn a_gap_in_any_resource_or_pod_set_is_seen() {
    let quota = workload("workers", [1, 1, 0]);
    let pod = worker(json!({"cpu": "0.5"}));
    assert_eq!(used(&pod), 500);
    assert_eq!(covered("c", &[&quota, &pod]), Ok(()));
    for (members, gap) in [
        ([&quota, &worker(json!({"nvidia.com/gpu": 1}))].as_slice(), "nvidia.com/gpu 1"),
        (&[&quota, &worker(json!({"memory": "1Ki"}))], "memory 1024"),
        (&[&quota, &pod, &pod], "1 of 2 pods"),
        (&[&workload("head", [1, 1, 0]), &pod], "1 of 1 pods"),
    ] {
        assert!(covered("c", members).unwrap_err().ends_with(gap), "{gap}");
    }
}

#[test]
fn the_pool_is_covered_by_its_totals() {
    let (wrapper, pod) = (workload("wrapped-0", [1, 1, 0]), worker(json!({"cpu": "1"})));
    assert_eq!(covered("", &[&wrapper, &pod]), Ok(()));
    assert!(covered("", &[&wrapper, &pod, &pod]).unwrap_err().ends_with("cpu 1"));
}

#[test]
fn partial_grants_of_several_workloads_add_up() {
    let (core, burst) = (workload("workers", [1, 1, 0]), workload("workers", [20, 5, 18]));
    assert_eq!((reserved(&workload("workers", [20, 5, 1])), reserved(&burst)), (5000, 2000));
    let (pod, peaks) = (worker(json!({"cpu": "1"})), Peaks::default());
    assert_eq!(covered("c", &[&core, &burst, &pod, &pod, &pod]), Ok(()));
    assert!(covered("c", &[&core, &burst, &pod, &pod, &pod, &pod]).is_err());
    assert_eq!(at_rest(&[&core, &burst, &cluster(3, "1"), &pod, &pod], &peaks), Ok(()));
    let spare = at_rest(&[&core, &burst, &cluster(2, "1"), &pod, &pod], &peaks);
    assert!(spare.unwrap_err().ends_with("1 of 3 pods"));
}

#[test]
fn a_place_may_exceed_its_pod_only_under_the_reservation_that_saw_it_lowered() {
    let (quota, pod) = (workload("workers", [1, 1, 0]), worker(json!({"cpu": "400m"})));
    let (before, after, mut peaks) = (cluster(1, "1"), cluster(1, "400m"), Peaks::default());
    peaks.observe("c", [&quota, &before].into_iter());
    assert_eq!(at_rest(&[&quota, &after, &pod], &peaks), Ok(()));
    peaks.observe("c", [&after].into_iter());
    assert!(at_rest(&[&quota, &after, &pod], &peaks).unwrap_err().ends_with("cpu 600m"));
}

use super::*;

#[test]
fn the_cluster_says_what_waits_once_kueue_has_said_why() {
    let asked = growing(3).asked("burst");
    assert_snapshot!(asked.outcome("report_waiting_workers"), @"Running: wake in 15s");
    let refused = asked.condition("burst", "QuotaReserved", false, "Pending");
    assert_snapshot!(refused.outcome("report_waiting_workers"), @r#"
    Running: note-waiting
    patch RayCluster/x
      + annotations.rayquota.dev/waiting-workers: {"workers":{"message":"(its message)","pods":2,"reason":"Quota"}}
    obstacle, event GrowthWaiting: New pods wait for quota: (its message)
    wake in 15s
    "#);
    let noted = refused.after("report_waiting_workers");
    assert_snapshot!(noted.scale("workers", 1).outcome("report_waiting_workers"), @r#"
    Running: note-waiting
    patch RayCluster/x
      - annotations.rayquota.dev/waiting-workers: {"workers":{"message":"(its message)","pods":2,"reason":"Quota"}}
    wake in 15s
    "#);
}

#[test]
fn a_strict_fifo_queue_that_rewords_its_refusal_causes_no_write() {
    let refused = growing(3).asked("burst").condition("burst", "QuotaReserved", false, "Pending");
    let reworded = refused.after("report_waiting_workers").change("burst", |burst| {
        burst["status"]["conditions"][0]["message"] = "another flavor is short too".into();
    });
    assert!(reworded.due().contains(&"report_waiting_workers"));
    let strict =
        support::shapes::kueue("ClusterQueue", "team", json!({"queueingStrategy": "StrictFIFO"}));
    assert!(!reworded.add(strict).due().contains(&"report_waiting_workers"));
}

use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::merged;

use super::*;
use crate::model::api::{Kind, LocalQueue, Setting, Target, keys};
use crate::model::catalog::Catalog;
use crate::model::claim::Context;
use crate::model::config::Config;
use crate::model::podsets::tests::decoded;

fn review_once(
    old: Option<&Value>,
    new: &Value,
    catalog: &Catalog,
) -> Result<(Value, String), String> {
    let (kind, old) = (decoded(new).kind(), old.map(Value::to_string));
    let change = Change::read(kind, old.as_deref(), &new.to_string(), "kubectl-patch").unwrap();
    let context = Context { config: &Config::default(), catalog, now: jiff::Timestamp::MIN };
    let accepted =
        review(&Request::new(&change, None), &context).map_err(|refusal| refusal.to_string())?;
    let mut object = new.clone();
    json_patch::patch(&mut object, &change.patch_to(&accepted.object)).unwrap();
    Ok((object, accepted.warnings.concat()))
}

/// The object as it would be stored, and the warnings. A second pass must change neither.
fn stored(old: Option<&Value>, new: &Value) -> Result<(Value, String), String> {
    let mut catalog = Catalog::default();
    let ray = decoded(new);
    let queue = Target::new(Kind::LocalQueue, &ray.meta.namespace, "queue");
    catalog.set(queue, Some(Setting::LocalQueue(LocalQueue::default())));
    let (object, warnings) = review_once(old, new, &catalog)?;
    assert_eq!(review_once(old, &object, &catalog), Ok((object.clone(), warnings.clone())));
    let without_note = merged(&object, &json!({"status": null}));
    Ok((merged(&without_note, &json!({"status": new["status"]})), warnings))
}

fn created(object: &Value) -> Value {
    stored(None, object).unwrap().0
}

fn patched(old: &Value, patch: Value) -> (Value, String) {
    stored(Some(old), &merged(old, &patch)).unwrap()
}

/// As the controller leaves it, in the stored form that every later release must read.
fn running(cluster: Value) -> Value {
    let record = json!({"claim": "uid", "added": {"head": {"nodeSelector": {"pool": "a"}}}});
    let placed = json!({"suspend": false, "headGroupSpec": {"template": {"spec": {"nodeSelector": {"pool": "a"}}}}});
    annotated(
        "rayquota.dev/started",
        &record.to_string(),
        ray("RayCluster", merged(&cluster, &placed)),
    )
}

#[test]
fn fields_that_we_do_not_know_survive() {
    let mut object = ray("RayCluster", spec(json!({"future": {"field": 1}})));
    object["spec"]["headGroupSpec"]["template"]["metadata"] = json!({"name": "kept"});
    assert_eq!(created(&object), merged(&object, &json!({"spec": {"suspend": true}})));
}

#[test]
fn system_namespaces_are_left_alone() {
    let object = merged(&urgent("1"), &json!({"metadata": {"namespace": "kueue-system"}}));
    assert_eq!(created(&object), object);
}

#[test]
fn a_copy_of_a_running_cluster_is_queued_without_its_placement() {
    let copy = created(&named("copy", running(plain())));
    assert_eq!(copy, named("copy", ray("RayCluster", spec(json!({"suspend": true})))));
}

#[test]
fn edits_that_need_no_more_quota_keep_it_running_and_placed() {
    let old = running(with_workers(3));
    let mut smaller = template("500m");
    smaller["spec"]["containers"][0]["image"] = "ray:next".into();
    for patch in [
        json!({"spec": {"suspend": null}}),
        json!({"spec": {"workerGroupSpecs": [group("workers", 2)]}}),
        json!({"spec": {"workerGroupSpecs": [group("workers", 3), group("empty", 0)]}}),
        json!({"spec": {"headGroupSpec": {"template": smaller}}}),
        json!({"spec": {"headGroupSpec": {"template": {"spec": {"nodeSelector": null}}}}}),
        json!({"metadata": {"annotations": null}}),
    ] {
        let (new, warnings) = patched(&old, patch.clone());
        let selector = &new["spec"]["headGroupSpec"]["template"]["spec"]["nodeSelector"];
        assert_eq!(
            (&new["spec"]["suspend"], selector, warnings.as_str()),
            (&json!(false), &json!({"pool": "a"}), ""),
            "{patch}"
        );
    }
}

#[test]
fn every_edit_that_needs_larger_pods_suspends_in_the_same_write() {
    let head = |pod: Value| json!({"spec": {"headGroupSpec": {"template": {"spec": pod}}}});
    for (patch, why) in [
        (json!({"spec": {"enableInTreeAutoscaling": true}}), "cpu 0.5, memory 512Mi more"),
        (
            json!({"metadata": {"annotations": {"ray.io/ft-enabled": "true"}}}),
            "redis-cleanup pods are new",
        ),
        (head(json!({"nodeSelector": {"pool": "b"}})), "node selector"),
        (head(json!({"runtimeClassName": "kata"})), "runtime class"),
    ] {
        let (new, warnings) = patched(&running(plain()), patch);
        assert!(new["spec"]["suspend"] == true && warnings.contains(why), "{why}: {warnings}");
        let left = new.to_string().replace(keys::HISTORY, "");
        assert!(!left.contains("rayquota.dev/") && !left.contains("\"a\""), "{new}");
    }
}

#[test]
fn a_fault_that_was_there_blocks_nothing() {
    let old = running(spec(json!({"workerGroupSpecs": [group("head", 1)]})));
    let paused = decoded(&patched(&old, json!({"spec": {"suspend": true}})).0);
    assert_eq!(Vec::from_iter(paused.meta.annotations.keys()), [keys::HISTORY, keys::PAUSED]);
    let unreadable = ray("RayCluster", json!({"suspend": true, "headGroupSpec": 7}));
    assert_eq!(patched(&unreadable, json!({"spec": {"suspend": false}})).0, unreadable);
}

#[test]
fn edits_to_a_parked_policy_reach_the_users_own() {
    let policy = |name: &str| json!({"policy": name});
    let legacy = json!({"onSuccess": policy("DeleteNone"), "onFailure": policy("DeleteWorkers")});
    let rules =
        json!({"deletionRules": [{"policy": "DeleteSelf", "condition": {"jobStatus": "FAILED"}}]});
    let waiting = created(&job(
        plain(),
        json!({"shutdownAfterJobFinishes": null, "deletionStrategy": legacy}),
    ));
    assert_eq!(waiting["spec"]["deletionStrategy"]["onSuccess"], policy("DeleteCluster"));
    for (edit, expected) in [
        (json!({"entrypoint": "other"}), legacy.clone()),
        (
            json!({"deletionStrategy": {"onSuccess": policy("DeleteSelf")}}),
            merged(&legacy, &json!({"onSuccess": policy("DeleteSelf")})),
        ),
        (json!({"deletionStrategy": rules}), rules.clone()),
        (json!({"deletionStrategy": null}), Value::Null),
    ] {
        let (new, _) = patched(&waiting, json!({"spec": edit}));
        let parked: Value = serde_json::from_str(
            new["metadata"]["annotations"]["rayquota.dev/parked-policy"].as_str().unwrap(),
        )
        .unwrap();
        assert_eq!(
            (&parked["deletionStrategy"], &new["spec"]["shutdownAfterJobFinishes"]),
            (&expected, &json!(true))
        );
    }
}

#[test]
fn a_finished_job_is_not_suspended_and_a_borrower_cannot_stop_borrowing() {
    let finished =
        merged(&ray("RayJob", plain()), &json!({"status": {"jobDeploymentStatus": "Complete"}}));
    let (new, warning) = patched(&finished, json!({"spec": {"suspend": true}}));
    assert!(new["spec"]["suspend"] == false && warning.contains("has ended"));

    let borrower = created(&job(plain(), json!({"clusterSelector": {"ray.io/cluster": "shared"}})));
    assert_eq!(borrower["spec"]["suspend"], Value::Null);
    let owning = merged(&borrower, &json!({"spec": {"clusterSelector": null}}));
    assert!(stored(Some(&borrower), &owning).unwrap_err().contains("create a new RayJob"));
}

#[test]
fn pods_cannot_be_charged_to_another_claim() {
    let forged = json!({"labels": {"rayquota.dev/claim": "victim"}});
    let head = merged(&forged, &json!({"template": {"metadata": forged}}));
    assert!(
        !created(&ray("RayCluster", spec(json!({"headGroupSpec": head}))))
            .to_string()
            .contains("victim")
    );
}

#[test]
fn growing_in_place_changes_nothing_in_a_template_but_its_gates() {
    let hosts = merged(&group("workers", 1), &json!({"numOfHosts": 2}));
    for grown in [group("workers", 2), group("renamed", 1), hosts] {
        let (new, warning) =
            patched(&running(plain()), json!({"spec": {"workerGroupSpecs": [grown]}}));
        assert_eq!(new["spec"]["workerGroupSpecs"][0], merged(&grown, &our_gates()));
        assert!(new["spec"]["suspend"] == false && warning.contains("new pods wait"), "{warning}");
    }
}

fn our_gates() -> Value {
    let gates = json!([{"name": "rayquota.dev/quota"}, {"name": "kueue.x-k8s.io/topology"}]);
    json!({"template": {"spec": {"schedulingGates": gates}}})
}

#[test]
fn the_user_of_an_adopted_service_may_choose_another_pool() {
    let adopted = running(plain());
    let old = merged(
        &ray("RayService", adopted["spec"].clone()),
        &json!({"metadata": adopted["metadata"]}),
    );
    let head = json!({"headGroupSpec": {"template": {"spec": {"nodeSelector": {"pool": "b"}}}}});
    let (new, _) = patched(&old, json!({"spec": {"rayClusterConfig": head}}));
    assert_eq!(new["spec"], merged(&old["spec"], &json!({"rayClusterConfig": head})));
}

#[test]
fn kueues_gate_gives_way_to_ours() {
    let gated = |name: &str| json!({"template": {"spec": {"schedulingGates": [{"name": name}]}}});
    let workers = |gate| json!([merged(&group("workers", 1), &gated(gate))]);
    let cluster = spec(
        json!({"headGroupSpec": gated(keys::ELASTIC), "workerGroupSpecs": workers(keys::ELASTIC)}),
    );
    let (new, _) = patched(&running(cluster.clone()), json!({"metadata": {"labels": {"a": "b"}}}));
    assert_eq!(
        new["spec"]["workerGroupSpecs"],
        json!([merged(&group("workers", 1), &our_gates())])
    );
    let (paused, _) = patched(&new, json!({"spec": {"suspend": true}}));
    for stored in [paused, created(&ray("RayCluster", cluster))] {
        assert!(!stored.to_string().contains("schedulingGates"), "{stored}");
    }
}

#[test]
fn what_the_built_in_integration_refuses_is_refused() {
    let gated = |gates| annotated(keys::GATED_BY, gates, ray("RayCluster", plain()));
    let prebuilt = |name| labelled(keys::PREBUILT, name, running(plain()));
    let waiting = created(&gated("example.com/a, example.com/b"));
    let regated = |gates| annotated(keys::GATED_BY, gates, waiting.clone());
    for (old, new, cause) in [
        (None, labelled(QUEUE, "", ray("RayJob", plain())), "is empty"),
        (None, gated("approval"), "such as example.com/approval"),
        (None, gated("example.com/a,example.com/a"), "distinct"),
        (Some(&waiting), regated("example.com/c"), "example.com/c cannot be added"),
        (Some(&prebuilt("first")), prebuilt("second"), "runs on the prebuilt Workload first"),
    ] {
        let refusal = stored(old, &new).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(stored(Some(&waiting), &regated("example.com/b")).is_ok());
}

#[test]
fn an_idle_timeout_is_the_users_and_must_be_a_duration() {
    let timed = |text, object| annotated(keys::IDLE_TIMEOUT, text, object);
    let (kept, warnings) = stored(None, &timed("1d", ray("RayCluster", plain()))).unwrap();
    assert_eq!(
        (&kept["metadata"]["annotations"], &*warnings),
        (&json!({keys::IDLE_TIMEOUT: "1d"}), "")
    );
    assert_eq!(
        stored(Some(&kept), &timed("120", kept.clone())).unwrap_err(),
        r#"the annotation rayquota.dev/idle-timeout cannot be read: "120" is not a duration of a second or more, such as 90m, 2h or 7d"#
    );
    // One that was there already must not keep it from being paused.
    patched(&timed("120", running(plain())), json!({"spec": {"suspend": true}}));
    for unfit in [ray("RayJob", plain()), labelled(QUEUE, Value::Null, ray("RayCluster", plain()))]
    {
        assert!(stored(None, &timed("2h", unfit)).unwrap().1.contains("is ignored"));
    }
}

#[test]
fn the_idle_time_cannot_be_edited_and_ends_with_the_run() {
    let since = |object: &Value| object["metadata"]["annotations"][keys::IDLE_SINCE].clone();
    let idle = annotated(keys::IDLE_SINCE, "2030-01-01T00:00:00Z", running(plain()));
    for forged in [json!(null), json!("2040-01-01T00:00:00Z")] {
        let patch = json!({"metadata": {"annotations": {keys::IDLE_SINCE: forged}}});
        assert_eq!(since(&patched(&idle, patch.clone()).0), since(&idle));
        assert_eq!(since(&patched(&running(plain()), patch).0), Value::Null);
    }
    assert_eq!(since(&patched(&idle, json!({"spec": {"suspend": true}})).0), Value::Null);
    assert_eq!(since(&created(&idle)), Value::Null);
}

#[test]
fn a_copy_of_a_paused_object_stays_paused() {
    for kind in Kind::RAY {
        let mut live = created(&ray(kind.name(), plain()));
        live["spec"]["suspend"] = false.into();
        let (paused, _) = patched(&live, json!({"spec": {"suspend": true}}));
        let restored = decoded(&created(&paused));
        assert!(restored.is_paused() && restored.is_suspended(), "{kind:?}");
    }
}

#[test]
fn idle_suspend_pauses_a_cluster_until_it_is_cleared() {
    let (idle, _) = patched(&running(plain()), json!({"spec": {"idleSuspend": true}}));
    assert!(decoded(&idle).is_paused() && decoded(&idle).is_suspended());
    let woken = decoded(&patched(&idle, json!({"spec": {"idleSuspend": false}})).0);
    assert!(!woken.is_paused() && woken.is_suspended());
}

#[test]
fn what_cannot_be_counted_is_refused_with_the_reason() {
    let standby = |enabled: bool| {
        let options = json!({"activePassiveHeadOptions": {"enabled": enabled}});
        merged(&fault_tolerant(), &json!({"gcsFaultToleranceOptions": options}))
    };
    for kind in Kind::RAY.map(Kind::name) {
        assert!(stored(None, &ray(kind, standby(true))).unwrap_err().contains("second head"));
        assert!(stored(None, &ray(kind, standby(false))).is_ok());
        let resizable = annotated("ray.io/ippr", "{}", ray(kind, plain()));
        assert!(stored(None, &resizable).unwrap_err().contains("resize its pods"));
    }
}

#[test]
fn only_a_new_objection_of_kuberays_refuses_a_write() {
    let long = named(&"n".repeat(60), running(plain()));
    assert!(stored(None, &long).unwrap_err().contains("at most 53"));
    assert!(stored(None, &labelled(keys::QUEUE, Value::Null, long.clone())).is_ok());
    assert_eq!(patched(&long, json!({"spec": {"suspend": true}})).0["spec"]["suspend"], true);
}

#[test]
fn a_slip_is_named_once() {
    for (slip, warning) in [
        (
            json!({"annotations": {"rayquota.dev/idle-timout": "2h"}}),
            "annotation rayquota.dev/idle-timeout?",
        ),
        (
            json!({"labels": {"rayquota.dev/burst-class": "spare"}}),
            "rayquota.dev/burst-priority-class?",
        ),
        (json!({"labels": {keys::IDLE_TIMEOUT: "2h"}}), "make it an annotation"),
        (json!({"labels": {keys::QUEUE: "qeueu"}}), "no LocalQueue \"qeueu\""),
        (json!({"labels": {keys::PRIORITY_CLASS: "hihg"}}), "no WorkloadPriorityClass \"hihg\""),
    ] {
        for kind in Kind::RAY {
            let written = merged(&ray(kind.name(), plain()), &json!({"metadata": slip}));
            let (object, warnings) = stored(None, &written).unwrap();
            assert!(warnings.contains(warning), "{warnings}");
            assert_eq!(patched(&object, json!({"metadata": {"labels": {"a": "b"}}})).1, "");
        }
    }
}

#[test]
fn a_service_gets_a_revision_for_a_real_edit_and_none_for_another_spelling() {
    let service = created(&ray("RayService", plain()));
    let has_revision = |head: Value| {
        let edit = json!({"spec": {"rayClusterConfig": {"headGroupSpec": head}}});
        decoded(&patched(&service, edit).0).meta.annotation(keys::REVISION).is_some()
    };
    assert!(has_revision(json!({"rayStartParams": {"num-cpus": "0"}})));
    assert!(has_revision(json!({"template": template("2")})));
    assert!(!has_revision(json!({"template": template("1000m")})));
    assert!(!has_revision(json!({"template": {"metadata": {}}, "enableIngress": false})));
}

#[test]
fn a_rejected_cluster_is_queued_again_by_an_edit_of_its_spec() {
    let (paused, _) = patched(&running(plain()), json!({"spec": {"suspend": true}}));
    let rejected = annotated(keys::REJECTED, "why", paused);
    let relabelled = decoded(&patched(&rejected, json!({"metadata": {"labels": {"a": "b"}}})).0);
    assert!(relabelled.is_paused() && relabelled.rejection() == Some("why"));
    let edited = decoded(&patched(&rejected, json!({"spec": {"rayVersion": "3"}})).0);
    assert!(!edited.is_paused() && edited.rejection().is_none());
}

#[test]
fn a_forged_note_of_a_first_pass_hides_nothing() {
    let hidden = json!({"metadata": {"annotations": {"ray.io/ippr": null}, "labels": null}, "spec": {"workerGroupSpecs": null}});
    let note = json!({"status": {"reason": format!("rayquota.dev/overwritten={hidden}")}});
    let resizable = annotated("ray.io/ippr", "{}", ray("RayCluster", plain()));
    assert!(stored(None, &merged(&resizable, &note)).unwrap_err().contains("resize"));
    let negative = ray(
        "RayCluster",
        spec(json!({"workerGroupSpecs": [merged(&group("w", 1), &json!({"replicas": -1}))]})),
    );
    assert!(stored(None, &merged(&negative, &note)).unwrap_err().contains("negative"));
}

#[test]
fn a_group_that_is_appended_to_a_service_counts_toward_the_limit_of_waiting_pods() {
    let service = created(&ray("RayService", plain()));
    let huge = json!({"replicas": 20000, "minReplicas": 20000, "maxReplicas": 20000});
    let groups = [group("workers", 1), merged(&group("more", 1), &huge)];
    let edit = json!({"spec": {"rayClusterConfig": {"workerGroupSpecs": groups}}});
    assert!(
        stored(Some(&service), &merged(&service, &edit)).unwrap_err().contains("at most 10000")
    );
}

#[test]
fn users_can_neither_forge_nor_lose_the_history() {
    let history = |object: &Value| object["metadata"]["annotations"][keys::HISTORY].clone();
    let set = |value: Value| json!({"metadata": {"annotations": {keys::HISTORY: value}}});
    for kind in ["RayCluster", "RayJob", "RayService"] {
        let new = created(&annotated(keys::HISTORY, "forged", ray(kind, plain())));
        assert_eq!(history(&new), Value::Null);
        assert_eq!(history(&patched(&new, set("forged".into())).0), Value::Null);
        let old = annotated(keys::HISTORY, "ours", new);
        for value in [json!("forged"), Value::Null] {
            assert_eq!(patched(&old, set(value)).0, old);
        }
    }
}

#[test]
fn a_users_pause_or_larger_pods_go_into_the_history() {
    use crate::model::api::history::History;
    let history = |object: &Value| History::read(&decoded(object).meta);
    let pause = || json!({"spec": {"suspend": true}});
    for old in [running(plain()), created(&ray("RayService", plain()))] {
        let paused = patched(&old, pause()).0;
        assert_eq!(history(&paused).paused.unwrap().reason, "Suspended");
        let resumed = patched(&paused, json!({"spec": {"suspend": false}})).0;
        assert_eq!(history(&resumed), history(&paused));
    }
    let larger = json!({"spec": {"headGroupSpec": {"template": template("2")}}});
    let History { paused, stopped, .. } = history(&patched(&running(plain()), larger).0);
    assert_eq!((paused, stopped.unwrap().reason.as_str()), (None, "Outgrown"));
}

#[test]
fn a_notice_that_is_unreadable_or_too_long_is_refused() {
    for kind in Kind::RAY {
        let with =
            |text| annotated(NOTICE, text, ray(kind.name(), spec(json!({"rayVersion": "2.61.0"}))));
        assert_eq!(created(&with("5m"))["metadata"]["annotations"][NOTICE], "5m");
        assert_eq!(stored(None, &with("5m")).unwrap().1, "");
        assert!(stored(None, &with("301s")).unwrap_err().contains("may be at most 5m"));
        for text in ["soon", "120", "", "0s", "-2m"] {
            assert!(stored(None, &with(text)).unwrap_err().contains("such as 90s or 2m"), "{text}");
        }
        assert!(stored(None, &labelled(keys::QUEUE, Value::Null, with("soon"))).is_ok());
    }
    // An admin has lowered the cap since.
    let old = annotated(NOTICE, "1h", running(plain()));
    assert_eq!(patched(&old, json!({"spec": {"suspend": true}})).0["spec"]["suspend"], true);
}

#[test]
fn a_notice_that_ray_cannot_use_gets_a_warning() {
    for (version, is_too_old) in [
        ("2.56.1", true),
        ("2.9.0", true),
        ("2.57.0", false),
        ("3.0.0.dev0", false),
        ("nightly", false),
    ] {
        let cluster =
            annotated(NOTICE, "2m", ray("RayCluster", spec(json!({"rayVersion": version}))));
        assert_eq!(stored(None, &cluster).unwrap().1.contains("too old"), is_too_old, "{version}");
    }
    let late = json!({"metadata": {"annotations": {NOTICE: "2m"}}});
    assert!(patched(&running(plain()), late).1.contains("only when its cluster next starts"));
}

#[test]
fn a_running_cluster_keeps_what_ray_was_told_and_a_new_group_is_told_too() {
    let head_env = "/spec/headGroupSpec/template/spec/containers/0/env";
    let ours = json!({"name": DRAIN_TIMEOUT, "value": "110"});
    let other = json!({"name": "A", "value": "a"});
    let with_env = |env: Value| {
        let mut cluster =
            annotated(NOTICE, "2m", ray("RayCluster", spec(json!({"suspend": false}))));
        cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = env;
        cluster
    };
    let record = json!({"claim": "uid", "added": {"head": {"drainTimeout": 110}}}).to_string();
    let old = annotated(keys::STARTED, &record, with_env(json!([other, ours])));
    let replaced = |env: Value| stored(Some(&old), &with_env(env)).unwrap().0;
    assert_eq!(replaced(json!([other])).pointer(head_env), old.pointer(head_env));

    let own = json!([{"name": DRAIN_TIMEOUT, "value": "60"}, other]);
    let (paused, _) = patched(&replaced(own.clone()), json!({"spec": {"suspend": true}}));
    assert_eq!(paused.pointer(head_env), Some(&own));
    let (paused, _) = patched(&old, json!({"spec": {"suspend": true}}));
    assert_eq!(paused.pointer(head_env), Some(&json!([other])));

    let groups = json!({"spec": {"workerGroupSpecs": [group("workers", 1), group("new", 1)]}});
    let grown = patched(&old, groups).0["spec"]["workerGroupSpecs"].take();
    let env = |index: usize| &grown[index]["template"]["spec"]["containers"][0]["env"];
    assert_eq!((env(0), env(1)), (&Value::Null, &json!([ours])));
}

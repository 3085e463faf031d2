use serde_json::{Value, json};
use support::shapes::*;
use support::stand_in::merged;

use super::probe::{Evidence, Reach, State};
use crate::decide::edits::{Change, Request, review};
use crate::model::api::{Kind, Object, keys};
use crate::model::cache::Cache;
use crate::model::claim::Context;
use crate::model::config::{BuiltIn, Config};
use crate::model::podsets::tests::decoded;

const KINDS: [&str; 3] = ["RayCluster", "RayJob", "RayService"];

/// The namespace `ns`, which has the LocalQueue `queue`.
#[derive(Clone)]
struct Site {
    cache: Cache,
    config: Config,
    reach: Option<Reach>,
    queue_dispatches: Option<bool>,
}

impl Site {
    fn new(built_in: BuiltIn) -> Self {
        let mut cache = Cache::default();
        cache.set_built_in(built_in);
        Self { cache, config: Config::default(), reach: None, queue_dispatches: None }
            .with_queue("queue")
    }

    fn trial() -> Self {
        Self::new(BuiltIn::in_trial())
    }

    fn with(mut self, kind: Kind, object: Value) -> Self {
        self.cache.apply(Object::decode(kind, &object.to_string()).unwrap(), jiff::Timestamp::MIN);
        self
    }

    fn with_queue(self, name: &str) -> Self {
        self.with(Kind::LocalQueue, in_namespace(&kueue("LocalQueue", name, json!({}))))
    }

    fn left_to_us(self) -> Self {
        let meta = json!({"name": "ns", "labels": {OWN_QUEUE: "fallback"}});
        self.with(Kind::Namespace, json!({"metadata": meta}))
    }

    fn review_once(&self, old: Option<&Value>, new: &Value) -> Result<Value, String> {
        let old = old.map(Value::to_string);
        let change =
            Change::read(decoded(new).kind(), old.as_deref(), &new.to_string(), "").unwrap();
        let config = &self.config;
        let context = Context { config, catalog: &self.cache.catalog, now: jiff::Timestamp::MIN };
        let mut request = Request::new(&change, None);
        request.kueues_reach = self.reach;
        request.dispatch.queue_dispatches = self.queue_dispatches;
        let accepted = review(&request, &context).map_err(|refusal| refusal.to_string())?;
        let mut object = new.clone();
        json_patch::patch(&mut object, &change.patch_to(&accepted.object)).unwrap();
        Ok(object)
    }

    /// The object as it would be stored. A second pass must not change it.
    fn write(&self, old: Option<&Value>, new: &Value) -> Result<Value, String> {
        let stored = self.review_once(old, &in_namespace(new))?;
        assert_eq!(self.review_once(old, &stored).as_ref(), Ok(&stored));
        Ok(merged(&stored, &json!({"status": null})))
    }

    fn create(&self, new: Value) -> Result<Value, String> {
        self.write(None, &new)
    }
}

fn in_namespace(object: &Value) -> Value {
    merged(object, &json!({"metadata": {"namespace": "ns"}}))
}

fn ours(kind: &str) -> Value {
    opted_in(ray(kind, plain()))
}

fn unlabelled(object: Value) -> Value {
    labelled(QUEUE, Value::Null, labelled(OWN_QUEUE, Value::Null, object))
}

fn labels(object: Result<Value, String>) -> Value {
    object.unwrap()["metadata"]["labels"].take()
}

#[test]
fn what_the_built_in_integration_has_passes_as_it_is() {
    for kind in KINDS {
        let theirs = in_namespace(&annotated(keys::PAUSED, "true", ray(kind, plain())));
        for object in [unlabelled(theirs.clone()), theirs] {
            assert_eq!(Site::trial().create(object.clone()).as_ref(), Ok(&object));
            let paused = merged(&object, &json!({"spec": {"suspend": true}}));
            assert_eq!(Site::trial().write(Some(&object), &paused), Ok(paused));
        }
    }
}

#[test]
fn our_label_queues_an_object_before_and_after_the_switch() {
    for site in [Site::trial(), Site::new(BuiltIn::default())] {
        for kind in ["RayCluster", "RayJob"] {
            let stored = site.create(ours(kind)).unwrap();
            assert_eq!(
                stored,
                in_namespace(&merged(&ours(kind), &json!({"spec": {"suspend": true}})))
            );
            let kept = site.write(Some(&stored), &unlabelled(stored.clone()));
            assert_eq!(labels(kept), json!({OWN_QUEUE: "queue"}));
        }
    }
}

#[test]
fn an_object_that_kueue_would_take_too_is_refused_with_the_remedy() {
    let trial = Site::trial;
    let reaching = |reach| Site { reach: Some(reach), ..trial() };
    for kind in KINDS {
        let pod = json!({"template": {"metadata": {"labels": {QUEUE: "queue"}}}});
        let labelled_pods = opted_in(ray(kind, spec(json!({"headGroupSpec": pod}))));
        let head = json!({"headGroupSpec": {"labels": {QUEUE: "queue"}}});
        for (site, object, remedy) in [
            (trial(), opted_in(ray(kind, spec(head))), "would queue each pod again"),
            (trial(), labelled(QUEUE, "queue", ours(kind)), "keep only one"),
            (
                trial().with_queue("default"),
                labelled(QUEUE, "default", ours(kind)),
                "named default",
            ),
            (reaching(Reach::DefaultQueue), ours(kind), "kubectl label namespace ns"),
            (reaching(Reach::DefaultQueue).left_to_us(), ray(kind, plain()), "restart Kueue"),
            (reaching(Reach::EveryJob), ours(kind), "manageJobsWithoutQueueName"),
            (trial(), annotated(keys::ELASTIC, "true", ours(kind)), "grow in place"),
            (trial(), labelled_pods, "a pod template has the label"),
            (trial(), labelled(OWN_QUEUE, "", ours(kind)), "rayquota.dev/queue-name is empty"),
            (trial(), labelled(OWN_QUEUE, "A_B", ours(kind)), "rayquota.dev/queue-name is \"A_B\""),
            (
                Site { queue_dispatches: Some(true), ..trial() },
                ours(kind),
                "MultiKueue cannot send",
            ),
        ] {
            let refusal = site.create(object).unwrap_err();
            assert!(refusal.contains(remedy), "{kind}: {refusal}");
        }
    }
}

#[test]
fn no_edit_puts_both_integrations_in_charge() {
    let site = Site::trial();
    let theirs = in_namespace(&ray("RayCluster", plain()));
    let both = labelled(OWN_QUEUE, "queue", theirs.clone());
    assert!(site.write(Some(&theirs), &both).unwrap_err().contains("keep only one"));
    let stored = site.create(ours("RayCluster")).unwrap();
    for edited in [&both, &theirs] {
        assert!(site.write(Some(&stored), edited).unwrap_err().contains("delete it and create it"));
    }
    let moved = site.write(Some(&theirs), &ours("RayCluster")).unwrap();
    assert_eq!(moved["spec"]["suspend"], true);
}

#[test]
fn every_new_object_gets_our_label_in_a_namespace_that_is_left_to_us() {
    let site = Site::trial().left_to_us();
    for kind in KINDS {
        assert_eq!(labels(site.create(unlabelled(ours(kind)))), json!({OWN_QUEUE: "fallback"}));
        let stored = site.create(ray(kind, plain())).unwrap();
        assert_eq!(stored["metadata"]["labels"], json!({OWN_QUEUE: "queue"}));
        let applied_again = labelled(QUEUE, "other", stored.clone());
        assert_eq!(labels(site.write(Some(&stored), &applied_again)), json!({OWN_QUEUE: "other"}));
        let older = in_namespace(&ray(kind, plain()));
        assert_eq!(site.write(Some(&older), &older), Ok(older));
    }
}

#[test]
fn a_made_up_wrapper_does_not_get_around_a_namespace_that_is_left_to_us() {
    let owner = json!({"apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper", "name": "w", "uid": "w", "controller": true});
    let wrapped =
        merged(&ray("RayCluster", plain()), &json!({"metadata": {"ownerReferences": [owner]}}));
    assert_eq!(Site::trial().left_to_us().create(wrapped).unwrap()["spec"]["suspend"], true);
}

#[test]
fn our_label_works_outside_the_selector_that_we_share_with_kueue() {
    let mut site = Site::new(BuiltIn::default());
    site.config = Config::parse(b"managedJobsNamespaceSelector: {matchLabels: {a: b}}").unwrap();
    assert_eq!(site.create(ours("RayCluster")).unwrap()["spec"]["suspend"], true);
    let stored = site.left_to_us().create(ray("RayCluster", plain())).unwrap();
    assert_eq!(stored["spec"]["suspend"], true);
}

#[test]
fn after_the_switch_kueues_label_keeps_our_pods_out_of_the_default_queue() {
    let site = Site::new(BuiltIn::default()).with_queue("default");
    assert_eq!(labels(site.create(ours("RayJob"))), json!({OWN_QUEUE: "queue", QUEUE: "queue"}));
}

#[test]
fn we_keep_the_kinds_and_namespaces_that_the_built_in_integration_leaves() {
    let is_held = |file: Value, kind| {
        let stored = Site::new(BuiltIn::configured(&file)).create(ray(kind, plain())).unwrap();
        stored["spec"]["suspend"] == true
    };
    let jobs = json!({"integrations": {"frameworks": ["pod", "ray.io/rayjob"]}});
    assert!(!is_held(jobs.clone(), "RayJob"));
    assert!(is_held(jobs.clone(), "RayCluster"));
    let elsewhere = json!({"managedJobsNamespaceSelector": {"matchLabels": {"team": "other"}}});
    assert!(is_held(merged(&jobs, &elsewhere), "RayJob"));
}

#[test]
fn the_integration_is_off_only_once_no_pod_of_kueues_can_have_it_on() {
    use State::*;
    let (yes, no) = (Some(true), Some(false));
    // Kueue's answer, its ConfigMap, a rollout, what we went by, and the result.
    for (answers, is_configured, is_rolling_out, was_on, state) in [
        (yes, yes, false, false, On),
        (yes, yes, true, true, On),
        (yes, no, false, true, On),
        (yes, no, true, true, Leaving),
        (no, no, true, true, Leaving),
        (no, no, false, true, Off),
        (no, yes, false, true, Off),
        (no, yes, true, false, Off),
        (None, yes, false, false, Off),
        (None, yes, false, true, On),
        (None, None, false, true, On),
        (None, no, false, true, Off),
    ] {
        let evidence = Evidence { answers, is_configured, is_rolling_out };
        assert_eq!(evidence.state(was_on), state, "{evidence:?} {was_on}");
    }
}

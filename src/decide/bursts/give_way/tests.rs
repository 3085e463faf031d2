use serde_json::{Value, json};
use support::shapes::{cluster_queue, kueue, template};
use support::stand_in::merged;

use super::*;
use crate::model::api::{Kind, Object, keys};

const SHORT: &str = "couldn't assign flavors to pod set main: insufficient unused quota";

/// Queues and Workloads. Every pod asks for one CPU, and each object is a second younger than the last.
#[derive(Clone, Default)]
struct Site(Vec<Value>);

impl Site {
    fn with(mut self, object: Value) -> Self {
        let name = &object["metadata"]["name"];
        let uid = format!("{}-{name}", object["kind"]);
        let created = Timestamp::from_second(self.0.len() as i64).unwrap();
        self.0.push(merged(
            &object,
            &json!({"metadata": {"uid": uid, "creationTimestamp": created}}),
        ));
        self
    }

    /// Changes the object that was added last.
    fn patched(mut self, patch: Value) -> Self {
        json_patch::merge(self.0.last_mut().unwrap(), &patch);
        self
    }

    fn queue(self, name: &str, cpu: &str, spec: Value) -> Self {
        self.with(kueue("LocalQueue", name, json!({"clusterQueue": name})))
            .with(merged(&cluster_queue(name, &[("default", cpu)]), &json!({"spec": spec})))
    }

    fn waiting(self, name: &str, queue: &str, pods: u32) -> Self {
        let set = json!({"name": "main", "count": pods, "template": template("1")});
        let refusal = json!({"type": "QuotaReserved", "status": "False", "message": SHORT, "observedGeneration": 0});
        self.with(kueue("Workload", name, json!({"queueName": queue, "podSets": [set]})))
            .patched(json!({"status": {"conditions": [refusal]}}))
    }

    fn running(self, name: &str, queue: &str, pods: u32) -> Self {
        let assigned = json!({"name": "main", "count": pods, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": pods}});
        let admission = json!({"clusterQueue": queue, "podSetAssignments": [assigned]});
        let conditions = json!([{"type": "QuotaReserved", "status": "True"}]);
        self.waiting(name, queue, pods)
            .patched(json!({"status": {"admission": admission, "conditions": conditions}}))
    }

    fn optional(self, name: &str, queue: &str, pods: u32) -> Self {
        self.running(name, queue, pods).patched(
            json!({"metadata": {"labels": {keys::BURST: "optional"}}, "spec": {"priority": -1000}}),
        )
    }

    fn cache(&self) -> Cache {
        let mut cache = Cache::default();
        for object in &self.0 {
            cache.apply(decoded(object), Timestamp::MIN);
        }
        cache
    }

    fn victims(&self) -> Vec<String> {
        victims(&self.cache())
    }
}

fn decoded(object: &Value) -> Object {
    let kind = Kind::find(Kind::Workload.api_version(), object["kind"].as_str().unwrap());
    Object::decode(kind.unwrap(), &object.to_string()).unwrap()
}

/// The bursts that are evicted, once Kueue has had its turn.
fn victims(cache: &Cache) -> Vec<String> {
    let mut contention = Contention::default();
    assert_eq!(contention.look(cache, at(0)).evictions, []);
    let writes = contention.look(cache, at(2)).evictions.into_iter().flat_map(|step| step.writes);
    let mut names: Vec<String> = writes.map(|write| write.target.name).collect();
    names.sort();
    names
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

/// A queue of 4 CPUs, of which optional bursts hold 1 and 2.
fn full_queue(spec: Value) -> Site {
    let site = Site::default().queue("team", "4", spec).running("core", "team", 1);
    site.optional("small", "team", 1).optional("large", "team", 2)
}

const NONE: [&str; 0] = [];

#[test]
fn only_the_shortfall_is_given_up_and_only_for_what_would_then_fit() {
    let victims = |pods| full_queue(json!({})).waiting("job", "team", pods).victims();
    assert_eq!([1, 2, 3, 4].map(victims), [&["small"][..], &["large"], &["large", "small"], &[]]);
    let set = json!({"name": "main", "count": 9, "minCount": 2, "template": template("1")});
    let flexible = full_queue(json!({}))
        .waiting("job", "team", 9)
        .patched(json!({"spec": {"podSets": [set]}}));
    assert_eq!(flexible.victims(), ["large"]);
}

#[test]
fn what_a_queue_may_borrow_counts() {
    let cohort = json!({"cohortName": "all"});
    let site = Site::default().queue("lender", "3", cohort.clone()).queue("team", "1", cohort);
    let borrowing = site.optional("a", "team", 1).optional("b", "team", 1).optional("c", "team", 2);
    assert_eq!(borrowing.waiting("job", "team", 1).victims().len(), 1);
}

#[test]
fn workers_give_way_to_another_queue_only_while_they_borrow() {
    let site = |nominal: &str, pool: &str| {
        let groups = cluster_queue("", &[("default", pool)])["spec"]["resourceGroups"].take();
        let member = json!({"cohortName": "all"});
        Site::default()
            .with(kueue("Cohort", "all", json!({"resourceGroups": groups})))
            .queue("team", nominal, member.clone())
            .queue("other", "0", member)
            .optional("burst", "team", 2)
            .waiting("job", "other", 1)
    };
    assert_eq!(site("0", "2").victims(), ["burst"]);
    assert_eq!(site("2", "0").victims(), NONE);
}

#[test]
fn nothing_is_given_up_for_what_kueue_would_not_admit() {
    let job = |spec| full_queue(spec).waiting("job", "team", 1);
    let limited = json!({"type": "QuotaReserved", "status": "False", "message": "resources didn't satisfy LimitRange constraints", "observedGeneration": 0});
    for site in [
        job(json!({"namespaceSelector": {"matchLabels": {"team": "another"}}})),
        job(json!({"stopPolicy": "Hold"})),
        job(json!({})).patched(json!({"status": {"conditions": [limited]}})),
        job(json!({})).patched(json!({"spec": {"active": false}})),
        job(json!({})).patched(json!({"spec": {"priority": -2000}})),
    ] {
        assert_eq!(site.victims(), NONE);
    }
}

#[test]
fn in_a_strict_queue_only_the_first_in_line_counts() {
    let strict = || full_queue(json!({"queueingStrategy": "StrictFIFO"}));
    assert_eq!(strict().waiting("huge", "team", 4).waiting("job", "team", 1).victims(), NONE);
    // A Workload that was preempted keeps its place.
    let requeued = json!({"type": "Requeued", "status": "True", "lastTransitionTime": at(1000)});
    let older =
        strict().waiting("older", "team", 2).patched(json!({"status": {"conditions": [requeued]}}));
    assert_eq!(older.waiting("job", "team", 1).victims(), ["large"]);
}

#[test]
fn what_kueue_is_already_evicting_is_counted_first() {
    let conditions =
        json!([{"type": "QuotaReserved", "status": "True"}, {"type": "Evicted", "status": "True"}]);
    let site = Site::default().queue("team", "3", json!({})).optional("burst", "team", 1);
    let leaving =
        site.running("victim", "team", 2).patched(json!({"status": {"conditions": conditions}}));
    assert_eq!(leaving.clone().waiting("job", "team", 2).victims(), NONE);
    assert_eq!(leaving.waiting("job", "team", 3).victims(), ["burst"]);
}

#[test]
fn the_room_is_kept_for_half_a_minute_and_not_made_again_for_half_an_hour() {
    let short = full_queue(json!({})).waiting("job", "team", 1);
    let mut roomy = short.clone();
    roomy.0.retain(|object| object["metadata"]["name"] != "small");
    let mut contention = Contention::default();
    let mut look = |site: &Site, seconds| {
        let verdict = contention.look(&site.cache(), at(seconds));
        (verdict.evictions.len(), verdict.contended.len())
    };
    assert_eq!([look(&short, 0), look(&short, 2)], [(0, 1), (1, 1)]);
    assert_eq!([look(&roomy, 4), look(&roomy, 33), look(&roomy, 34)], [(0, 1), (0, 1), (0, 0)]);
    assert_eq!([look(&short, 40), look(&short, 50)], [(0, 0), (0, 0)]);
    assert_eq!([look(&short, 1834), look(&short, 1836)], [(0, 1), (1, 1)]);
}

#[test]
fn a_new_leader_goes_on_making_room() {
    let eviction = json!({"type": "Evicted", "status": "True", "reason": "Preempted", "message": "It gives way to /job, which is waiting for its quota"});
    let leaving =
        json!({"status": {"conditions": [{"type": "QuotaReserved", "status": "True"}, eviction]}});
    let site = Site::default().queue("team", "2", json!({})).optional("staying", "team", 1);
    let cache =
        site.optional("leaving", "team", 1).patched(leaving).waiting("job", "team", 1).cache();
    let verdict = Contention::inherited(&cache).look(&cache, at(0));
    assert_eq!(verdict.contended, [("team".to_owned(), "/job".to_owned())].into());
    assert_eq!(verdict.evictions, []);
}

#[test]
fn optional_workers_give_way_to_a_burst_that_waits_below_its_priority() {
    let by_age = json!({"preemption": {"withinClusterQueue": "LowerOrNewerEqualPriority"}});
    let site = Site::default()
        .queue("team", "1", by_age)
        .optional("spare", "team", 1)
        .patched(json!({"spec": {"priority": 0}}));
    let lowered =
        json!({"metadata": {"labels": {keys::BURST: "needed"}}, "spec": {"priority": -1}});
    assert_eq!(site.waiting("needed", "team", 1).patched(lowered).victims(), ["spare"]);
}

/// The owner's quota of 4 is all lent, and its job of 3 would not fit without the optional worker.
fn lender_waits(owner: Value, borrowers_quota: &str) -> Site {
    let member = json!({"cohortName": "all"});
    Site::default()
        .queue("owner", "4", merged(&member, &owner))
        .queue("third", "0", member.clone())
        .queue("team", borrowers_quota, member)
        .running("long", "third", 3)
        .optional("burst", "team", 1 + borrowers_quota.parse::<u32>().unwrap())
}

#[test]
fn nothing_is_given_up_that_kueue_would_keep_for_another_queue() {
    let victims = |owner: Value, rival_pods| {
        let site = lender_waits(owner, "0").waiting("job", "team", 1);
        site.waiting("rival", "owner", rival_pods).victims()
    };
    let strict = json!({"queueingStrategy": "StrictFIFO"});
    assert_eq!(victims(strict.clone(), 3), NONE);
    // Kueue sets this rival aside.
    assert_eq!(victims(json!({}), 3), ["burst"]);
    // Kueue keeps nothing for what exceeds its queue's quota, or for a queue that can reclaim.
    assert_eq!(victims(strict.clone(), 5), ["burst"]);
    let reclaims = json!({"preemption": {"reclaimWithinCohort": "Any"}});
    assert_eq!(victims(merged(&strict, &reclaims), 3), ["burst"]);
}

#[test]
fn of_two_workloads_within_their_own_quota_the_older_gets_the_room() {
    let site = || lender_waits(json!({"queueingStrategy": "StrictFIFO"}), "1");
    assert_eq!(site().waiting("job", "team", 1).waiting("rival", "owner", 3).victims(), ["burst"]);
    assert_eq!(site().waiting("rival", "owner", 3).waiting("job", "team", 1).victims(), NONE);
}

#[test]
fn a_rival_that_must_borrow_keeps_only_what_it_may_and_only_if_it_surely_comes_first() {
    let site = |borrowing_limit: Value| {
        let mut strict = cluster_queue("", &[("default", "4")])["spec"].take();
        strict["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowingLimit"] =
            borrowing_limit;
        let member = json!({"cohortName": "all"});
        Site::default()
            .queue(
                "owner",
                "4",
                merged(&merged(&strict, &member), &json!({"queueingStrategy": "StrictFIFO"})),
            )
            .queue("lender", "1", member.clone())
            .queue("team", "0", member)
            .running("long", "owner", 4)
            .optional("burst", "team", 1)
            .waiting("rival", "owner", 3)
            .waiting("job", "team", 1)
    };
    assert_eq!(site(Value::Null).victims(), NONE);
    assert_eq!(site(json!(0)).victims(), ["burst"]);
    let nested = site(Value::Null).with(kueue("Cohort", "all", json!({"parentName": "root"})));
    assert_eq!(nested.victims(), ["burst"]);
    let mut fair = site(Value::Null).cache();
    std::sync::Arc::make_mut(&mut fair.catalog).kueue.shares_fairly = true;
    assert_eq!(victims(&fair), ["burst"]);
}

#[test]
fn room_is_made_first_for_a_workload_that_need_not_borrow() {
    let member = json!({"cohortName": "all"});
    let site = Site::default().queue("owner", "3", member.clone()).queue("team", "0", member);
    let full = site.optional("small", "team", 1).optional("large", "team", 2);
    assert_eq!(full.waiting("older", "team", 1).waiting("job", "owner", 2).victims(), ["large"]);
}

#[test]
fn a_workload_whose_refusal_keeps_changing_is_a_rival_until_it_is_set_aside() {
    let flavors = cluster_queue("", &[("default", "4"), ("spot", "0")])["spec"].take();
    let site = lender_waits(flavors, "0").waiting("job", "team", 1).waiting("rival", "owner", 3);
    let mut cache = site.cache();
    let mut contention = Contention::default();
    let mut look = |refusals, seconds| {
        for _ in 0..refusals {
            cache.apply(decoded(site.0.last().unwrap()), at(seconds));
        }
        let resolution = contention.look(&cache, at(seconds));
        assert!(!resolution.evictions.is_empty() || contention.is_due(at(seconds)));
        (resolution.evictions.len(), resolution.contended.len())
    };
    assert_eq!([look(10, 0), look(10, 2), look(10, 4)], [(0, 0); 3]);
    // Any Workload is refused anew when quota comes free, and that does not make it a rival.
    assert_eq!([look(1, 6), look(1, 8)], [(0, 3), (1, 3)]);
}

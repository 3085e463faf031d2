//! Seeded users' actions on two replicas, while processes are killed and paused and calls fail.
//! The seed fixes the choices; how they interleave is up to the machine.

mod faults;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use support::api::{Api, until};
use support::audit::{self, claim_of};
use support::proxy;
use support::serving::Server;
use support::stand_in::{has_condition, is_terminating, label, name, text};

use crate::availability::lease;
use crate::bursts::is_burst;
use crate::case::{Case, expect, is_cleanup};
use crate::excuses::{Excuses, any_pod};
use crate::history::{State, uid, version};
use crate::replicas::Replicas;
use crate::{Test, alone, tests};
use faults::{Fault, Faults};
use users::Users;

const QUOTA: i64 = 12_000;
const PACE: Duration = Duration::from_millis(400);
/// Enough for every disaster to strike.
const STEPS: usize = 84;
const STEPS_PER_DISASTER: usize = 12;

pub fn tests() -> Vec<Test> {
    alone(tests![every_promise_survives])
}

#[derive(Clone, Copy, Debug)]
enum Disaster {
    Kill,
    Terminate,
    Pause,
    ExpireWatches,
    RestartKueue,
    RestartApiServer,
}

async fn every_promise_survives(case: &Case) {
    let number = |name: &str, default: u64| {
        std::env::var(name).map_or(default, |text| text.parse().unwrap())
    };
    let (mut random, steps) =
        (Rng::with_seed(number("CHAOS_SEED", 1)), number("CHAOS_STEPS", STEPS as u64) as usize);
    case.set_quota_with_gpus(&format!("{QUOTA}m")).await;
    let faults = Arc::new(Faults::new(Api::connect(&case.stack.kubeconfig).await, random.fork()));
    let handler = Arc::clone(&faults);
    let server = Server::http(false, move |request| Arc::clone(&handler).handle(request)).await;
    let replicas =
        Replicas::start(&case.stack, &proxy::kubeconfig(&case.stack.plane.folder, server.port))
            .await;
    for object in users::calm_objects() {
        case.create(object).await;
    }
    case.reaches(5200, 5000).await;

    faults.are_on.store(true, Ordering::SeqCst);
    let (mut users, mut disasters) = (Users::new(case), Vec::new());
    for round in 0..steps.div_ceil(STEPS_PER_DISASTER) {
        if disasters.is_empty() {
            use Disaster::*;
            disasters =
                vec![Kill, Kill, Terminate, Pause, ExpireWatches, RestartKueue, RestartApiServer];
            random.shuffle(&mut disasters);
        }
        let (disaster, mut dice) = (disasters.remove(0), random.fork());
        let actions = async {
            for step in 0..STEPS_PER_DISASTER {
                users.act(&mut random, round * STEPS_PER_DISASTER + step).await;
                tokio::time::sleep(PACE).await;
            }
        };
        tokio::join!(actions, strike(disaster, case, &replicas, &faults, &mut dice));
    }
    faults.are_on.store(false, Ordering::SeqCst);
    let fired = Fault::RANDOM.map(|fault| (fault, faults.count(fault)));
    eprintln!("{steps} actions; {fired:?}");
    assert!(steps < STEPS || fired.iter().all(|(_, count)| *count > 0), "a fault never fired");

    // With room for all, whatever still waits was forgotten.
    let under_quota = case.history().await;
    let bursts = || under_quota.iter().map(|(object, _)| object).filter(|object| is_burst(object));
    let is_partial = |burst: &&Value| {
        let granted = &burst["status"]["admission"]["podSetAssignments"][0]["count"];
        granted.is_number() && *granted != burst["spec"]["podSets"][0]["count"]
    };
    let distinct = |bursts: &mut dyn Iterator<Item = &Value>| {
        bursts.map(|b| b["metadata"]["uid"].to_string()).collect::<BTreeSet<_>>().len()
    };
    let evicted = distinct(&mut bursts().filter(|burst| has_condition(burst, "Evicted")));
    let (all, partial) = (distinct(&mut bursts()), distinct(&mut bursts().filter(is_partial)));
    eprintln!("{all} bursts, {partial} granted in part, {evicted} evicted");
    assert!(steps < STEPS || all > 0, "no cluster grew");
    // In a short run, that is up to chance.
    assert!(steps < 3 * STEPS || evicted > 0, "no burst was evicted");
    case.end_jobs("").await;
    case.set_quota_with_gpus("1000").await;
    comes_to_rest(case, &faults).await;
    case.is_tight().await;
    assert_no_needless_restart(&case.history().await);

    for object in users.objects().await {
        case.delete(text(&object["kind"]), name(&object), "Background").await;
    }
    case.is_empty().await;
    excuse_cleanup_of_suspended_clusters(case);
    assert_never_overbooked(&under_quota, &case.excuses);
    replicas.stop().await;
}

async fn strike(
    disaster: Disaster,
    case: &Case,
    replicas: &Replicas<'_>,
    faults: &Faults,
    random: &mut Rng,
) {
    tokio::time::sleep(PACE * random.u32(0..8)).await;
    let leader = replicas.leader().await;
    let assert_silent = async || {
        let leads = replicas.metric(leader, "rayquota_leader", &[]).await;
        assert_eq!(leads, 0.0, "the leader still answers after {disaster:?}");
    };
    let process = |name| case.stack.plane.processes.id(name);
    match disaster {
        Disaster::Kill => {
            replicas.kill(leader);
            assert_silent().await;
            if random.bool() {
                replicas.leader().await;
            }
            replicas.revive(leader).await;
        }
        Disaster::Terminate => {
            replicas.terminate(leader).await;
            replicas.revive(leader).await;
        }
        Disaster::Pause => {
            replicas.signal(leader, "STOP");
            assert_silent().await;
            if random.bool() {
                replicas.leader().await;
            } else {
                tokio::time::sleep(PACE * 5).await
            }
            replicas.signal(leader, "CONT");
        }
        Disaster::RestartKueue if case.stack.upstream.is_some() => {
            let before = process("kueue");
            case.stack.restart_kueue(json!({})).await;
            assert_ne!(process("kueue"), before);
        }
        Disaster::ExpireWatches | Disaster::RestartKueue => {
            let before = faults.count(Fault::ExpiredWatch);
            until("a watch expire", async || {
                let has_fired = faults.count(Fault::ExpiredWatch) > before;
                if !has_fired {
                    faults.expire_watches();
                }
                expect(has_fired, true)
            })
            .await;
        }
        Disaster::RestartApiServer => {
            let before = process("apiserver");
            case.stack.plane.restart_api_server().await;
            assert_ne!(process("apiserver"), before);
        }
    }
}

/// Nothing waits, leaks or is uncovered, and nothing is written over several renewals of the Lease.
async fn comes_to_rest(case: &Case, faults: &Faults) {
    until("rest", async || {
        let writes = faults.writes.load(Ordering::SeqCst);
        let (is_sound, status) =
            case.stack.rayquota(&["status", "--check", "-n", &case.name]).await;
        if !is_sound
            || ["Waiting", "Starting", "Stopping", "Deleted"]
                .iter()
                .any(|state| status.contains(state))
        {
            return Err(status);
        }
        let mut renewals = BTreeSet::new();
        until("renewals", async || {
            renewals.insert(lease(case).await["renewTime"].to_string());
            expect(renewals.len(), 5)
        })
        .await;
        expect(faults.writes.load(Ordering::SeqCst) - writes, 0)
    })
    .await;
}

/// KubeRay cleans up after a cluster that was waiting or paused too, when it has no quota.
pub fn excuse_cleanup_of_suspended_clusters(case: &Case) {
    let mut deleted = BTreeSet::new();
    for (cluster, _) in case.stack.history.so_far(&case.name, &["RayCluster"]) {
        // One that is paused only after its deletion keeps its quota.
        let is_just_deleted = is_terminating(&cluster) && deleted.insert(name(&cluster).to_owned());
        if is_just_deleted && cluster["spec"]["suspend"] == true {
            case.excuses.add(name(&cluster), is_cleanup, version(&cluster)..u64::MAX);
        }
    }
}

/// KubeRay goes on creating a cluster's pods until it sees that the cluster is deleted.
pub fn excuse_pods_of_deleted_clusters(case: &Case) {
    let (mut deleted, mut seen) = (BTreeSet::new(), BTreeSet::new());
    for (object, is_gone) in case.stack.history.so_far(&case.name, &["RayCluster", "Pod"]) {
        if object["kind"] == "RayCluster" {
            if is_gone || is_terminating(&object) {
                deleted.insert(uid(&object).to_owned());
            }
        } else if seen.insert(uid(&object).to_owned())
            && deleted.contains(text(&object["metadata"]["ownerReferences"][0]["uid"]))
        {
            case.excuses.add(name(&object), any_pod, version(&object)..u64::MAX);
        }
    }
}

fn assert_never_overbooked(history: &[State], excuses: &Excuses) {
    let mut used = BTreeMap::new();
    let counts = |(pod, _): &&State| pod["kind"] == "Pod" && !excuses.allow(pod, version(pod));
    for (pod, is_deleted) in history.iter().filter(counts) {
        used.insert(text(&pod["metadata"]["uid"]), if *is_deleted { 0 } else { audit::used(pod) });
        let total: i64 = used.values().sum();
        assert!(total <= QUOTA, "{total}m in use after pod {} changed", name(pod));
    }
}

/// A calm object's head may go only while its Workload is evicted.
fn assert_no_needless_restart(history: &[State]) {
    let (mut evicted, mut leaving) = (BTreeSet::new(), BTreeSet::new());
    for (object, is_deleted) in history {
        let is_calm_head =
            name(object).starts_with(users::CALM) && label(object, "ray.io/node-type") == "head";
        if has_condition(object, "Evicted") && !is_burst(object) {
            evicted.insert(claim_of(object));
        } else if is_calm_head
            && (*is_deleted || is_terminating(object))
            && leaving.insert(text(&object["metadata"]["uid"]))
        {
            assert!(
                evicted.remove(claim_of(object)),
                "{} was restarted for no reason",
                name(object)
            );
        }
    }
}

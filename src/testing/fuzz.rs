//! Mutation fuzzing of whatever reads a user's bytes. Nothing may panic, and each target checks a
//! property too. `ROUNDS=1000000 cargo test fuzz` runs longer, and `SEED=7` tries other inputs.

use std::cell::Cell;
use std::convert::Infallible;
use std::mem::discriminant;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Parser;
use http_body_util::{BodyExt, Full};
use jiff::Timestamp;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::{self, RngAlgorithm, RngSeed, TestRunner};
use serde_json::{Value, json};
use support::shapes::{cluster_queue, fault_tolerant, job, ray};
use support::stand_in::merged;

use crate::cli::submit::job::{Flags, Inputs, Submission, WorkingDir};
use crate::client::ApiClient;
use crate::controller::state::ReplicaState;
use crate::controller::webhook::Webhook;
use crate::model::api::{Kind, Object, Quantity, Ray, keys};
use crate::model::cache::Cache;
use crate::model::claim::Context;
use crate::model::config::{Config, Gates};
use crate::model::input;
use crate::report;

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "", "-", "+", ".", "e", "E9", "Ki", "Ei", "m", "n", "0", "-1", "9223372036854775808", "1e2147483647", "é", "\u{feff}",
    "\0", "\n", "\n---\n", ": ", "- ", "&a ", "*a", "<<: *a\n", "{", "[", "\"", "true", "head", "9999-12-30T22:00:00Z",
];

/// A target returns whether its input got as far as its check. One in fifty must.
fn rounds<S: Strategy>(inputs: S, target: impl Fn(S::Value) -> bool) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u32>().unwrap());
    let (all, checked) = (number("ROUNDS").unwrap_or(1000), Cell::new(0));
    let mut runner = TestRunner::new(test_runner::Config {
        cases: all,
        max_shrink_iters: 10_000,
        rng_algorithm: RngAlgorithm::XorShift,
        // The same seed finds a failure again, so there is no need for a file of them.
        rng_seed: RngSeed::Fixed(number("SEED").unwrap_or(0).into()),
        failure_persistence: None,
        ..test_runner::Config::default()
    });
    let outcome = runner.run(&inputs, |input| {
        checked.set(checked.get() + u32::from(target(input)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let checked = checked.get();
    assert!(all < 1000 || checked >= all / 50, "only {checked} of {all} rounds checked anything");
}

fn fragments() -> impl Strategy<Value = String> {
    vec(select(FRAGMENTS), 1..5).prop_map(|fragments| fragments.concat())
}

/// Where some bytes are replaced, how many, and with what.
#[derive(Debug)]
struct Splice(Index, usize, Vec<u8>);

fn splices() -> impl Strategy<Value = Vec<Splice>> {
    // One time in eight, the new text is any single byte.
    let new = (fragments(), 0..8 * 256_u16).prop_map(|(text, number)| {
        u8::try_from(number).map_or_else(|_| text.into_bytes(), |byte| vec![byte])
    });
    vec(
        (any::<Index>(), 0..8_usize, new).prop_map(|(at, length, new)| Splice(at, length, new)),
        1..4,
    )
}

fn mangle_bytes(text: &str, splices: &[Splice]) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for Splice(at, length, new) in splices {
        let start = at.index(bytes.len() + 1);
        bytes.splice(start..bytes.len().min(start + length), new.iter().copied());
    }
    bytes
}

fn mangle_text(text: &str, splices: &[Splice]) -> String {
    String::from_utf8_lossy(&mangle_bytes(text, splices)).into_owned()
}

fn mangled_text(samples: &'static [&str]) -> impl Strategy<Value = String> {
    (select(samples), splices()).prop_map(|(sample, splices)| mangle_text(sample, &splices))
}

fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    for (key, field) in value.as_object().into_iter().flatten() {
        pointers(field, format!("{here}/{}", key.replace('~', "~0").replace('/', "~1")), all);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{here}/{index}"), all);
    }
    all.push(here);
}

/// A change to one value in a JSON document.
#[derive(Debug)]
struct Mutation {
    at: Index,
    how: u8,
    /// Chooses the new value, where `how` leaves a choice.
    pick: Index,
    splices: Vec<Splice>,
}

fn mutations() -> impl Strategy<Value = Vec<Mutation>> {
    let parts = (any::<Index>(), 0..8_u8, any::<Index>(), splices());
    vec(parts.prop_map(|(at, how, pick, splices)| Mutation { at, how, pick, splices }), 0..4)
}

/// Replaces a few values, mostly with others of their type, so that the damage gets past decoding.
fn mangle(mut object: Value, mutations: &[Mutation]) -> Value {
    for Mutation { at, how, pick, splices } in mutations {
        let mut all = Vec::new();
        pointers(&object, String::new(), &mut all);
        let other = object.pointer(pick.get::<String>(&all)).unwrap().clone();
        let slot = object.pointer_mut(at.get::<String>(&all)).unwrap();
        *slot = match (how, slot.take()) {
            (0, _) => other,
            (1, _) => {
                pick.get(&[json!(null), json!([]), json!({}), json!([[]]), json!(0.5)]).clone()
            }
            (_, Value::Bool(old)) => json!(!old),
            (_, Value::Number(_)) => {
                json!(pick.get(&[0, -1, 7, i32::MAX.into(), i32::MIN.into(), i64::MAX]))
            }
            (2 | 3, Value::String(_)) => mangle_text("", &splices[..1]).into(),
            (_, Value::String(old)) => mangle_text(&old, splices).into(),
            (_, Value::Array(old)) => [old.clone(), old].concat().into(),
            (_, old) => old,
        };
    }
    object
}

/// Whether every field of `sample` is there with its type, as a CRD's schema would see to.
fn has_shape_of(sample: &Value, object: &Value) -> bool {
    let mut all = Vec::new();
    pointers(sample, String::new(), &mut all);
    all.iter()
        .all(|at| sample.pointer(at).map(discriminant) == object.pointer(at).map(discriminant))
}

/// A valid Ray object with many features, and some of our annotations, which may be damaged.
fn samples() -> impl Strategy<Value = (Kind, Value)> {
    let annotations = proptest::array::uniform5(proptest::option::of(mutations()));
    (select(&Kind::RAY), any::<[bool; 4]>(), annotations)
        .prop_map(|(kind, features, annotations)| (kind, sample(kind, features, annotations)))
}

fn sample(
    kind: Kind,
    [is_suspended, autoscales, has_rules, has_ended]: [bool; 4],
    annotations: [Option<Vec<Mutation>>; 5],
) -> Value {
    let pod = json!({"template": {
        "metadata": {"annotations": {keys::REQUIRED_TOPOLOGY: "rack", keys::TOPOLOGY_SLICE: "host", keys::TOPOLOGY_SLICE_SIZE: "1"}},
        "spec": {"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "pool"}], "overhead": {"cpu": "1m"}},
    }});
    let extra = json!({"suspend": is_suspended, "enableInTreeAutoscaling": autoscales, "headGroupSpec": pod});
    let mut cluster = merged(&fault_tolerant(), &extra);
    cluster["workerGroupSpecs"][0]["numOfHosts"] = 2.into();
    let rules = json!([{"policy": "DeleteWorkers", "condition": {"jobStatus": "SUCCEEDED", "ttlSeconds": 1}}]);
    let mut object = match kind {
        Kind::RayJob if has_rules => job(
            cluster,
            json!({"shutdownAfterJobFinishes": false, "deletionStrategy": {"deletionRules": rules}}),
        ),
        _ => ray(kind.name(), cluster),
    };
    let records = [
        (keys::STARTED, json!({"claim": "u", "added": {"head": {"nodeSelector": {"pool": "a"}}}})),
        (keys::PARKED_POLICY, json!({"deletionStrategy": {"deletionRules": rules}})),
        (keys::LAST_APPLIED, json!({"spec": {"suspend": true}})),
        (keys::AWAITED, json!({"answer": {"since": "2030-01-01T00:00:00Z", "error": ""}})),
        (keys::DELETION_REQUESTED, json!("")),
    ];
    for ((key, value), mutations) in records.into_iter().zip(annotations) {
        if let Some(mutations) = mutations {
            object["metadata"]["annotations"][key] = mangle(value, &mutations).to_string().into();
        }
    }
    let labels = json!({keys::SUBMITTED: "true", keys::TIME_LIMIT: "60"});
    let metadata = json!({"uid": "u", "namespace": "n", "finalizers": [keys::DRAIN_FINALIZER], "labels": labels});
    let ended = json!({"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED", "endTime": "2030-01-01T00:00:00Z"});
    let rest = json!({"metadata": metadata, "status": has_ended.then_some(ended)});
    json_patch::merge(&mut object, &rest);
    object
}

fn mangled_samples() -> impl Strategy<Value = (Kind, Value)> {
    (samples(), mutations()).prop_map(|((kind, object), changes)| (kind, mangle(object, &changes)))
}

#[test]
fn a_quantity_reads_back_as_itself() {
    rounds(mangled_text(&["1", "1.5Gi", "100m", "12e3", "0.000000001"]), |text| {
        let Ok(quantity) = text.parse::<Quantity>() else { return false };
        assert_eq!(quantity.to_string().parse::<Quantity>().unwrap(), quantity);
        true
    });
}

#[test]
fn a_file_is_read_or_refused_with_a_reason() {
    let samples = &[
        include_str!("../../config/manager/config.yaml"),
        include_str!("../../manifests/examples/rayjob.yaml"),
    ];
    let files =
        (select(samples), splices()).prop_map(|(file, splices)| mangle_bytes(file, &splices));
    rounds((files, mangled_text(&["KubeRayAccountForRedisCleanup=true,"])), |(bytes, gates)| {
        let gates = gates.parse::<Gates>();
        let documents = input::documents(&bytes).into_iter().map(Result::err);
        let errors = documents.chain([Config::parse(&bytes).err()]).flatten();
        let reasons: Vec<_> = errors
            .map(|error| error.to_string())
            .chain(gates.err().map(|error| error.to_string()))
            .collect();
        assert!(reasons.iter().all(|why| !why.is_empty()));
        !reasons.is_empty()
    });
}

#[test]
fn any_stored_object_is_reported_on() {
    let queues = mutations()
        .prop_map(|changes| mangle(cluster_queue("queue", &[("default", "8")]), &changes));
    rounds((mangled_samples(), queues), |((kind, object), queue)| {
        let (mut cache, config) = (Cache::default(), Config::default());
        let Ok(object) = Object::decode(kind, &object.to_string()) else { return false };
        let name = object.meta().name.clone();
        // One that records another's claim is shown with that claim, which is not here.
        let has_own_claim = object.as_ray().is_some_and(|ray| ray.claim() == ray.meta.uid);
        for object in
            Object::decode(Kind::ClusterQueue, &queue.to_string()).into_iter().chain([object])
        {
            cache.apply(object, Timestamp::MIN);
        }
        let context = Context { config: &config, catalog: &cache.catalog, now: Timestamp::MAX };
        let entries =
            report::status::status(&cache, &context, Default::default(), &Default::default())
                .objects;
        let reported: Vec<_> =
            entries.iter().map(|entry| (entry.kind.as_str(), &entry.name)).collect();
        assert!(!has_own_claim || reported == [(kind.name(), &name)], "{reported:?}");
        has_own_claim
    });
}

#[test]
fn a_submitted_job_is_one_that_we_can_read() {
    #[derive(Parser)]
    struct Command {
        #[arg(long)]
        filename: bool,
        #[command(flatten)]
        flags: Flags,
    }
    let flags = vec![
        "--image=i",
        "--worker-replicas=2",
        "--head-gpu=1",
        "--ray-version=3",
        "--keep-for=1d",
        "--submitter-backoff-limit=1",
    ];
    let chosen = subsequence(flags.clone(), 0..=flags.len());
    rounds((chosen, mangled_samples(), any::<bool>()), |(chosen, (_, manifest), has_folder)| {
        let flags = Command::parse_from(["submit", "--filename"].into_iter().chain(chosen)).flags;
        let inputs = Inputs {
            manifest: Some(manifest),
            runtime_env: None,
            working_dir: has_folder.then(|| WorkingDir::Zip(Vec::new())),
        };
        let Ok(mut submission) = Submission::new(&flags, inputs, "tag") else { return false };
        submission.direct_to(Some("n"), "queue");
        assert_eq!(Ray::decode(Kind::RayJob, &submission.job.to_string()).unwrap().fault, None);
        true
    });
}

#[test]
fn the_webhook_lets_no_new_cluster_or_job_start() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _within = runtime.enter();
    let not_found = tower::service_fn(async |_| {
        let status = json!({"status": "Failure", "code": 404}).to_string();
        Ok::<_, Infallible>(http::Response::builder().status(404).body(Full::from(status)).unwrap())
    });
    let api = ApiClient::new(kube::Client::new::<_, Full<hyper::body::Bytes>, _>(not_found, "n"));
    let state = ReplicaState::new(api.clone(), api, Config::default());
    let webhook = Arc::new(Webhook::new(Arc::new(state.unwrap()), "rayquota".to_owned()));
    let send = |body: Vec<u8>| {
        let response =
            runtime.block_on(Arc::clone(&webhook).handle(http::Request::new(Full::from(body))));
        let body = runtime.block_on(response.into_body().collect()).unwrap().to_bytes();
        serde_json::from_slice::<Value>(&body).unwrap_or_default()["response"].take()
    };
    let writes = (samples(), mutations(), proptest::option::of(mutations())).prop_map(
        |((kind, sample), new, old)| {
            let mut new = mangle(sample.clone(), &new);
            // The API server sends no nulls.
            crate::model::api::drop_nulls(&mut new);
            (kind, new, old.map(|old| mangle(sample.clone(), &old)), sample)
        },
    );
    rounds((writes, splices()), |((kind, mut new, old, sample), splices)| {
        let group = json!({"group": "ray.io", "version": "v1", "kind": kind.name()});
        let review = json!({"request": {"uid": "1", "kind": group, "namespace": "n", "object": new, "oldObject": old}});
        send(mangle_bytes(&review.to_string(), &splices));
        send(merged(&review, &json!({"request": {"object": null}})).to_string().into());
        let response = send(review.to_string().into());

        if response["allowed"] != true {
            return false;
        }
        let patch = response["patch"]
            .as_str()
            .map_or(b"[]".to_vec(), |patch| BASE64_STANDARD.decode(patch).unwrap());
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        let is_new = old.is_none() && new["status"].is_null();
        // The API server would refuse the user's write.
        if let Err(error) = json_patch::patch(&mut new, &patch) {
            assert!(!has_shape_of(&sample, &new), "{patch} does not apply to {new}: {error}");
            return false;
        }
        let is_queued =
            new["metadata"]["labels"][keys::QUEUE].as_str().is_some_and(|queue| !queue.is_empty());
        let must_wait = is_queued && is_new && kind != Kind::RayService;
        assert!(!must_wait || new["spec"]["suspend"] == true, "{new}");
        must_wait
    });
}

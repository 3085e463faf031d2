//! Seeded histories that drive the real lifecycle, cache, webhook logic and embedded admitter.
//!
//! Users, KubeRay, Kubernetes and rayquota take turns at random. Watches lag, writes fail or are
//! refused, replies are lost, the controller crashes, and another replica takes over.
//! `SEED=7 cargo test simulation -- --nocapture` replays one
//! history and prints its writes; `HISTORIES=100000` runs more of them.

mod audit_tests;
mod controller;
mod excuses;
mod kubernetes;
mod kueue;
mod mishaps;
mod notice_tests;
mod promises;
mod server;
mod users;

use std::hash::Hasher;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::{Value, json};
use support::shapes::{kueue, queue_with_gpus, spare_class, urgent_class};
use support::stand_in::{self, Scene, kubelet, merged, text};

use crate::model::cache::Cache;
use controller::Controller;
use kueue::Kueue;
use mishaps::Mishaps;
use promises::Auditor;
use server::{Actor, Server};
use users::Users;

const NAMESPACE: &str = "team";
const TURNS: usize = 250;
const HISTORIES: u64 = 200;
/// As `hack/test.sh --long` makes it. It is enough for every kind of mishap to occur.
const LONG_RUN: usize = 2000;
/// Histories with rare races, which run whatever the count. Mishaps would lead them elsewhere.
const RARE_SEEDS: [u64; 4] = [2015, 7426, 10_723, 12_998];

struct Simulation {
    random: Rng,
    server: Server,
    controller: Controller,
    users: Users,
    kueue: Kueue,
    mishaps: Mishaps,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut server = Server::new(Auditor::default());
        let placement = json!({"nodeLabels": {"pool": "a"}, "tolerations": [{"key": "pool", "operator": "Exists"}]});
        for object in [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
            kueue("ResourceFlavor", "default", placement),
            queue_with_gpus("queue", "8"),
            merged(
                &kueue("LocalQueue", "queue", json!({"clusterQueue": "queue"})),
                &json!({"metadata": {"namespace": NAMESPACE}}),
            ),
            urgent_class(),
            spare_class(),
        ] {
            server.create(object, Actor::System).unwrap();
        }
        let mut users = Users::default();
        if seed % 3 == 1 && !RARE_SEEDS.contains(&seed) {
            users.notices = Some(Rng::with_seed(seed.rotate_left(32)));
        }
        Self {
            random: Rng::with_seed(seed),
            controller: Controller::start(&mut server),
            server,
            users,
            kueue: Kueue::default(),
            mishaps: Mishaps::new(seed, !RARE_SEEDS.contains(&seed)),
        }
    }

    fn turn(&mut self) {
        let Self { random, server, controller, users, kueue, mishaps } = self;
        server.now += SignedDuration::from_millis(random.i64(0..400));
        match random.u32(0..100) {
            0..7 => users.act(server, random),
            7..32 => controller.receive(server, Some(random)),
            32..62 => controller.work(server, Some(random)),
            62..68 => kueue.admit(server),
            68..71 => kueue.admit_late(server),
            71 => controller.hand_over(),
            72..99 => {
                let share = random.f32();
                act(server, &controller.cache, || random.f32() < share);
            }
            _ if server.is_webhook_up && random.bool() => server.is_webhook_up = false,
            _ => {
                users.reconfigure(server, random);
                *controller = Controller::start(server);
            }
        }
        mishaps.strike(server);
    }

    /// Lets everyone finish, with no more faults. Panics if the writes never stop.
    fn settle(&mut self) {
        let Self { server, controller, kueue, .. } = self;
        server.refused = None;
        if !server.is_webhook_up {
            *controller = Controller::start(server);
        }
        let mut quiet_since = None;
        for _ in 0..1000 {
            let before = server.version;
            server.now += SignedDuration::from_secs(1);
            controller.receive(server, None);
            while controller.has_work(server.now) {
                controller.work(server, None);
            }
            kueue.admit(server);
            act(server, &controller.cache, || true);
            if server.version == before {
                match controller.next_wake() {
                    Some(time) => server.now = server.now.max(time),
                    None if quiet_since == Some(before) => return,
                    // KubeRay has deadlines of its own.
                    None => {
                        (quiet_since, server.now) =
                            (Some(before), server.now + SignedDuration::from_secs(20))
                    }
                }
            }
        }
        panic!("Quiet: the writes never stop");
    }

    fn run(&mut self) {
        (0..TURNS).for_each(|_| self.turn());
        self.settle();
        promises::assert_tight(&self.server);

        let at_rest = self.server.version;
        self.controller = Controller::start(&mut self.server);
        self.settle();
        assert_eq!(self.server.version, at_rest, "Stateless: a restart at rest caused writes");

        self.users.make_room(&mut self.server);
        self.settle();
        promises::assert_tight(&self.server);
        promises::assert_all_run(&self.server);

        for kinds in [["RayJob", "RayService"], ["RayCluster", "Job"], ["Pod", "Pod"]] {
            self.users.delete_all(&mut self.server, &kinds);
            self.settle();
        }
        promises::assert_nothing_left(&self.server);
    }
}

/// KubeRay, the kubelet, the Job controller and the garbage collector each look at some objects.
fn act(server: &mut Server, cache: &Cache, mut chosen: impl FnMut() -> bool) {
    let keys: Vec<_> = server
        .objects
        .keys()
        .filter(|(kind, _)| kind.is_namespaced() && chosen())
        .cloned()
        .collect();
    for key in keys {
        kubernetes::collect_garbage(server, &key);
        let Some(object) = server.objects.get(&key) else { continue };
        let objects: Vec<&Value> = server.objects.values().collect();
        let scene = Scene { namespace: server.namespace(), objects, now: server.now };
        let ops = match text(&object["kind"]) {
            "Pod" if server.auditor.is_wedged(object) => Vec::new(),
            "Pod" => kubelet::run(&scene, object),
            "Job" => kubernetes::run_job(&scene, object),
            _ => stand_in::kuberay(&scene, object),
        };
        ops.into_iter().for_each(|op| server.perform(op, cache));
    }
}

#[test]
fn every_history_keeps_the_five_promises() {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds: Vec<u64> = match number("SEED") {
        Some(seed) => vec![seed],
        None => (0..number("HISTORIES").unwrap_or(HISTORIES)).chain(RARE_SEEDS).collect(),
    };
    let [refusals, partial_grants, evicted_bursts, notices] = [0; 4].map(AtomicUsize::new);
    let hash = AtomicU64::new(0);
    let run = |seed: &u64| {
        let mut simulation = Simulation::new(*seed);
        simulation.server.is_verbose = seeds.len() == 1;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulation.run()));
        refusals.fetch_add(simulation.server.refusals, Ordering::Relaxed);
        partial_grants.fetch_add(simulation.server.auditor.partial_grants, Ordering::Relaxed);
        evicted_bursts.fetch_add(simulation.server.auditor.evicted_bursts, Ordering::Relaxed);
        notices.fetch_add(simulation.server.auditor.noticed.len(), Ordering::Relaxed);
        hash.fetch_add(simulation.server.history.finish(), Ordering::Relaxed);
        outcome.is_err().then_some(*seed)
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let shares = seeds.chunks(seeds.len().div_ceil(threads));
        let workers: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().filter_map(run).take(5).collect::<Vec<_>>()))
            .collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    println!("The hash of all writes and events is {:016x}.", hash.into_inner());
    assert!(failed.is_empty(), "replay with SEED set to one of {failed:?}");
    let summarized = controller::SUMMARIZED.load(Ordering::Relaxed);
    assert!(seeds.len() < HISTORIES as usize || summarized > 0, "no summary left a burst out");
    assert!(seeds.len() < HISTORIES as usize || notices.into_inner() > 0, "no pod got notice");
    let mishaps = [refusals, partial_grants, evicted_bursts].map(AtomicUsize::into_inner);
    assert!(seeds.len() < LONG_RUN || !mishaps.contains(&0), "too few: {mishaps:?}");
}

//! One run: users act, and the site is checked each time that it has come to rest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::audit::{self, Amounts, holds_quota};
use support::stand_in::{items, name, text};

use super::actors::Actors;
use super::ledger::Ledger;
use super::objects::RayObject;
use super::site::{POOL, flavor_name};
use super::stage::{Integration, Stage};
use super::status::Status;
use super::steps::{Action, Step};
use super::world::{World, is_in_line, is_stuck, object_of};
use super::{losses, waiting};
use crate::bursts::is_burst;
use crate::chaos::{excuse_cleanup_of_suspended_clusters, excuse_pods_of_deleted_clusters};
use crate::history::{State, version};
use crate::replay::covered;
use crate::waiting::View;

/// Longer than rayquota waits before it asks Kueue for less, or has optional workers give way.
const QUIET: Duration = Duration::from_secs(4);
/// Longer than KubeRay waits for a pod that it made and never saw.
const PATIENCE: Duration = Duration::from_secs(50);
/// One timer may start another. rayquota keeps room for 30 seconds for each Workload in turn, and on a
/// busy machine each Workload in turn may miss a short readiness timeout twice.
const TIME_TO_SETTLE: Duration = Duration::from_mins(5);
const RECORDED: [&str; 5] = ["RayService", "RayJob", "RayCluster", "Pod", "Workload"];

/// By the name of the check, what it found.
pub type Faults = BTreeMap<&'static str, String>;

pub struct Run<'a> {
    stage: &'a Stage<'a>,
    actors: Actors<'a>,
    /// What was done, for a person to read.
    pub lines: Vec<String>,
    pub faults: Faults,
    began: Instant,
}

impl<'a> Run<'a> {
    pub fn new(stage: &'a Stage<'a>) -> Self {
        let (lines, faults) = Default::default();
        Self { stage, actors: Actors::new(stage), lines, faults, began: Instant::now() }
    }

    /// It stops acting at the first rest at which a check fails.
    pub async fn play(&mut self, steps: &[Step]) {
        for Step { number, action, pause } in steps {
            self.act(&format!("{number}."), action).await;
            tokio::time::sleep(*pause).await;
        }
        for queue in 0..self.stage.site.queues.len() {
            self.actors.set_stop_policy(queue, "None").await;
        }
        self.come_to_rest().await;
        if self.faults.is_empty() && self.stage.integration == Integration::Rayquota {
            self.follow_advice().await;
        }
        if self.faults.is_empty() {
            self.empty_the_queues().await;
            self.come_to_rest().await;
        }
        if self.faults.is_empty() {
            self.leave_nothing().await;
        }
        self.check_history().await;
    }

    async fn act(&mut self, label: &str, action: &Action) {
        let seconds = self.began.elapsed().as_secs_f32();
        let version = self.stage.case.next_version().await;
        let outcome = match self.actors.perform(action).await {
            Ok(()) => String::new(),
            Err(why) => format!(" (no effect: {why:.200})"),
        };
        self.lines
            .push(format!("  {label:>4} {seconds:4.1} s, version {version}: {action}{outcome}"));
    }

    fn note(&mut self, check: &'static str, outcome: Result<(), String>) {
        if let Err(found) = outcome {
            self.faults.insert(check, found);
        }
    }

    /// Writes every state of every object to a file, one on each line.
    pub fn save_states(&self, file: &Path) {
        let line = |(object, is_deleted)| {
            json!({"deleted": is_deleted, "object": object}).to_string() + "\n"
        };
        std::fs::write(file, self.states(&RECORDED).into_iter().map(line).collect::<String>())
            .unwrap();
    }

    /// Every state so far of the objects in both namespaces.
    fn states(&self, kinds: &[&str]) -> Vec<State> {
        let Stage { case, others, .. } = self.stage;
        let mut states = case.stack.history.so_far(&case.name, kinds);
        states.extend(case.stack.history.so_far(&others.name, kinds));
        states.sort_by_key(|(object, _)| version(object));
        states
    }

    /// The version of each object, and the number of rayquota's writes, even those that failed.
    async fn activity(&self) -> BTreeSet<String> {
        let mut marks = BTreeSet::new();
        for object in RECORDED.iter().flat_map(|kind| self.stage.list(kind)) {
            // Kueue tries the first of a StrictFIFO queue without pause, and may word each refusal anew.
            let waits = object["kind"] == "Workload" && is_in_line(&object);
            let field = if waits { "generation" } else { "resourceVersion" };
            marks.insert(format!("{} at {field} {}", name(&object), object["metadata"][field]));
        }
        if self.stage.integration == Integration::Rayquota {
            let writes = self.stage.case.stack.metric("rayquota_writes_total", &[]).await;
            marks.insert(format!("rayquota at {writes} writes"));
        }
        marks
    }

    /// Waits until nothing changes and every check holds. Timers run out meanwhile, so a check
    /// counts as failed only once nothing has changed for long, or at the deadline.
    async fn come_to_rest(&mut self) {
        let (began, mut changed_at) = (Instant::now(), Instant::now());
        let since = self.stage.case.next_version().await;
        let (mut seen, mut quiet_since) = (self.activity().await, Instant::now());
        let mut found = Faults::from([("It settles", "it was never quiet".to_owned())]);
        while began.elapsed() < TIME_TO_SETTLE && changed_at.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let activity = self.activity().await;
            if activity != seen {
                if began.elapsed() >= PATIENCE && self.has_preempted_in_circles(since).await {
                    return self.lines.push("       Kueue preempts in circles".to_owned());
                }
                if let Some(last) = found.get_mut("It settles") {
                    *last = format!(
                        "it is never quiet: {:?}",
                        Vec::from_iter(activity.difference(&seen))
                    );
                }
                (seen, quiet_since, changed_at) = (activity, Instant::now(), Instant::now());
            } else if quiet_since.elapsed() >= QUIET {
                let faults = self.check_at_rest().await;
                if self.activity().await != seen {
                    continue;
                }
                if faults.is_empty() {
                    return self.lines.push("       The site is at rest".to_owned());
                }
                (found, quiet_since) = (faults, Instant::now());
            }
        }
        self.faults.extend(found);
    }

    async fn has_preempted_in_circles(&self, since: u64) -> bool {
        let mut meanwhile = self.states(&["Workload"]);
        meanwhile.retain(|(state, _)| version(state) >= since);
        waiting::preempts_in_circles(&World::read(self.stage).await, &meanwhile)
    }

    async fn check_at_rest(&self) -> Faults {
        let (world, case) = (World::read(self.stage).await, &self.stage.case);
        let (objects, journal) = (|| self.actors.objects.values(), &self.actors.journal);
        let mut outcomes = vec![
            ("Kueue agrees", check_kueues_count(&world)),
            (
                "What fits, runs",
                waiting::check(&world, objects(), journal, &self.states(&["Workload"])),
            ),
        ];
        if self.stage.integration == Integration::Rayquota {
            outcomes.push(("Tight", case.audit_tight(View::Mirror(case)).await.map(drop)));
            let status = Status::read(case).await;
            outcomes.push((
                "Status is true",
                status.and_then(|status| status.check(&world, objects(), journal)),
            ));
        }
        outcomes.into_iter().filter_map(|(check, outcome)| Some((check, outcome.err()?))).collect()
    }

    /// Gives the first object that `status` advises so the highest priority, after which it must get quota.
    async fn follow_advice(&mut self) {
        let Ok(status) = Status::read(&self.stage.case).await else { return };
        let advised = self
            .actors
            .objects
            .values()
            .find(|object| status.advises_higher_priority(&object.name));
        let Some(object) = advised.cloned() else { return };
        let since = self.stage.case.next_version().await;
        self.act("then", &Action::Prioritize { object: object.clone(), class: "top" }).await;
        self.come_to_rest().await;

        let world = World::read(self.stage).await;
        let mut asked = world.of(&object.name, "Workload");
        asked.retain(|core| is_in_line(core) && !is_burst(core));
        let has_had_quota = self.states(&["Workload"]).iter().any(|(later, _)| {
            version(later) >= since
                && holds_quota(later)
                && asked.iter().any(|core| name(core) == name(later))
        });
        // `status` says that it cannot tell what topology and fair sharing do.
        let site = self.stage.site;
        let is_beyond_status =
            site.has_topology || site.has_fair_sharing || site.has_admission_fair_sharing;
        let is_excused = is_beyond_status
            || world.all("Pod").any(is_stuck)
            || waiting::is_out_of_step(&world, object.queue, &self.states(&["Workload"]))
            || waiting::is_blocked_by_kueues_rules(&world, object.queue, &asked);
        if !asked.is_empty() && !has_had_quota && !is_excused {
            self.note(
                "Status is true",
                Err(format!("{} took its advice, and still waits", object.name)),
            );
        }
    }

    /// Mends the nodes, and leaves only one Ray object in each queue.
    async fn empty_the_queues(&mut self) {
        self.act("then", &Action::RestoreNodes).await;
        self.actors.free_wedged_pods().await;
        let kind = self.stage.site.kind_of_plain_jobs();
        for job in self.stage.others.list(kind).await {
            self.stage.others.delete(kind, name(&job), "Background").await;
        }
        self.lines.push("       No pod hangs, and the plain Jobs are deleted".to_owned());
        let mut kept = BTreeMap::new();
        let objects: Vec<RayObject> = self.actors.objects.values().cloned().collect();
        for object in objects {
            if let Some(earlier) = kept.insert(object.queue, object) {
                self.act("then", &Action::Delete { object: earlier, in_foreground: false }).await;
            }
        }
    }

    async fn leave_nothing(&mut self) {
        for object in self.actors.objects.clone().into_values() {
            self.act("then", &Action::Delete { object, in_foreground: false }).await;
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            let left: Vec<Value> = RECORDED.iter().flat_map(|kind| self.stage.list(kind)).collect();
            let Some(first) = left.first() else { return };
            if Instant::now() > deadline {
                return self.note(
                    "Tight",
                    Err(format!("{} {} is left in the end", text(&first["kind"]), name(first))),
                );
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn check_history(&mut self) {
        let case = &self.stage.case;
        let states = self.states(&RECORDED);
        let losses = losses::check(&states, self.stage.site, &self.actors.journal);
        self.note("No loss without a cause", losses);
        let given = self.stage.site.notices.check(&states, &self.actors.journal);
        self.note("Notice is given", given.map(|pods| eprintln!("{pods} pods got notice")));
        self.note("Harmless", check_others_are_untouched(&states));

        excuse_cleanup_of_suspended_clusters(case);
        excuse_pods_of_deleted_clusters(case);
        let states = case.stack.history.so_far(&case.name, &["Pod", "Workload"]);
        self.note("Covered", covered(&states, &case.excuses));
        for pool in &self.stage.site.pools {
            let flavor = flavor_name(&case.name, *pool);
            let outcome = covered(&only_flavor(&states, &flavor), &case.excuses);
            self.note(
                "Covered in each flavor",
                outcome.map_err(|gap| format!("in {flavor}: {gap}")),
            );
        }
    }
}

/// Each ClusterQueue's own count equals what its Workloads hold.
fn check_kueues_count(world: &World) -> Result<(), String> {
    let ledger = Ledger::now(world);
    for (queue, stored) in world.cluster_queues.iter().enumerate() {
        for (index, pool) in world.site.pools.iter().enumerate() {
            let flavor = flavor_name(world.prefix, *pool);
            let reserved = items(&stored["status"]["flavorsReservation"])
                .iter()
                .filter(|each| each["name"] == flavor);
            let totals = reserved.flat_map(|each| items(&each["resources"]));
            let counted: Amounts = totals
                .map(|each| (text(&each["name"]), audit::millicores(&each["total"])))
                .collect();
            let held = ledger.used(queue, index);
            if counted.beyond(held).or(held.beyond(&counted)).is_some() {
                return Err(format!(
                    "{} counts {counted} of {flavor}, and its Workloads hold {held}",
                    name(stored)
                ));
            }
        }
    }
    Ok(())
}

/// rayquota never writes to what belongs to a plain Job.
fn check_others_are_untouched(states: &[State]) -> Result<(), String> {
    for (object, _) in states.iter().filter(|(object, _)| object_of(object).starts_with("batch")) {
        if items(&object["metadata"]["managedFields"])
            .iter()
            .any(|entry| entry["manager"] == "rayquota")
        {
            return Err(format!("rayquota wrote to {}", name(object)));
        }
    }
    Ok(())
}

/// The history as it would be if the other flavors, and the pods on them, did not exist. A pod that
/// selects no flavor could run on any, and so is in the history of each.
fn only_flavor(states: &[State], flavor: &str) -> Vec<State> {
    let narrowed = |(object, is_deleted): &State| {
        if object["kind"] == "Workload" {
            return (audit::only_flavor(object, flavor), *is_deleted);
        }
        let selected = object["spec"]["nodeSelector"][POOL].as_str();
        (object.clone(), *is_deleted || selected.is_some_and(|other| other != flavor))
    };
    states.iter().map(narrowed).collect()
}

//! `rayquota status` is true: at rest it agrees with the objects, and with the ledger.

use serde_json::Value;
use support::audit::{self, holds_quota};
use support::stand_in::{has_condition, is_terminating, items, name, text};

use super::actors::Journal;
use super::ledger::{Ledger, Pods};
use super::objects::RayObject;
use super::waiting::wants_to_run;
use super::world::{World, is_in_line, is_running, is_stuck};
use crate::bursts::is_burst;
use crate::case::Case;

pub struct Status {
    is_sound: bool,
    report: Value,
}

impl Status {
    pub async fn read(case: &Case) -> Result<Self, String> {
        let (is_sound, printed) =
            case.stack.rayquota(&["status", "--check", "-n", &case.name, "-o", "json"]).await;
        // If the check fails, a line about that follows the report.
        match serde_json::Deserializer::from_str(&printed).into_iter().next() {
            Some(Ok(report)) => Ok(Self { is_sound, report }),
            _ => Err(printed),
        }
    }

    /// A RayService has one for each of its clusters.
    fn entries(&self, object: &str) -> Vec<&Value> {
        items(&self.report["objects"]).iter().filter(|entry| entry["name"] == object).collect()
    }

    pub fn advises_higher_priority(&self, object: &str) -> bool {
        let mut advice =
            self.entries(object).into_iter().flat_map(|entry| items(&entry["wait"]["advice"]));
        advice.any(|advice| text(advice).contains("a priority above"))
    }

    pub fn check<'a>(
        &self,
        world: &World,
        objects: impl Iterator<Item = &'a RayObject>,
        journal: &Journal,
    ) -> Result<(), String> {
        // Kueue frees the quota of a Workload that it deactivates, and `status` rightly says so.
        if !self.is_sound && !world.all("Pod").any(is_stuck) {
            let reasons: Vec<&Value> =
                items(&self.report["objects"]).iter().map(|entry| &entry["reason"]).collect();
            return Err(format!("`status --check` fails: {reasons:?}"));
        }
        for object in objects {
            self.check_reserved(world, object)?;
            self.check_state(world, object, journal)?;
            self.check_unscheduled(world, object)?;
            self.check_verdicts(world, object)?;
        }
        Ok(())
    }

    fn check_reserved(&self, world: &World, object: &RayObject) -> Result<(), String> {
        let mut workloads = world.of(&object.name, "Workload");
        workloads.retain(|workload| workload["spec"]["active"] != false);
        let held: i64 = workloads.into_iter().map(audit::reserved).sum();
        let by_flavor = self
            .entries(&object.name)
            .into_iter()
            .filter_map(|entry| entry["reserved"].as_object());
        let amounts =
            by_flavor.flat_map(|flavors| flavors.values()).filter_map(|amounts| amounts.get("cpu"));
        let said: i64 = amounts.map(audit::millicores).sum();
        if said == held {
            Ok(())
        } else {
            Err(format!("it says that {} has {said}m, and it has {held}m", object.name))
        }
    }

    fn check_state(
        &self,
        world: &World,
        object: &RayObject,
        journal: &Journal,
    ) -> Result<(), String> {
        let workloads = world.of(&object.name, "Workload");
        let truth = if world.has_stuck_pod(&object.name) {
            return Ok(());
        } else if !wants_to_run(world, object, journal) {
            &["Paused", "Finished"][..]
        } else if workloads
            .iter()
            .any(|core| !is_burst(core) && holds_quota(core) && has_condition(core, "Evicted"))
        {
            &["Stopping"]
        } else if world.of(&object.name, "Pod").into_iter().any(is_running) {
            &["Running"]
        } else if workloads.iter().any(|workload| holds_quota(workload)) {
            &["Starting"]
        } else {
            &["Waiting"]
        };
        let said: Vec<&str> =
            self.entries(&object.name).iter().map(|entry| text(&entry["state"])).collect();
        if said.iter().any(|state| truth.contains(state)) {
            Ok(())
        } else {
            Err(format!("it calls {} {said:?}, and not {truth:?}", object.name))
        }
    }

    fn check_unscheduled(&self, world: &World, object: &RayObject) -> Result<(), String> {
        let is_refused = |pod: &&Value| {
            let mut conditions = items(&pod["status"]["conditions"]).iter();
            !is_terminating(pod)
                && pod["status"]["phase"] == "Pending"
                && conditions.any(|condition| condition["reason"] == "Unschedulable")
        };
        let truth = world.of(&object.name, "Pod").into_iter().filter(is_refused).count() as u64;
        let entries = self.entries(&object.name);
        let said: u64 =
            entries.iter().filter_map(|entry| entry["unscheduled"]["pods"].as_u64()).sum();
        if said == truth {
            Ok(())
        } else {
            Err(format!("it calls {said} pods of {} unscheduled, and not {truth}", object.name))
        }
    }

    fn check_verdicts(&self, world: &World, object: &RayObject) -> Result<(), String> {
        let entries = self.entries(&object.name);
        let mut waiting = world.of(&object.name, "Workload");
        waiting.retain(|core| is_in_line(core) && !is_burst(core));
        for core in waiting {
            let entry = entries
                .iter()
                .find(|entry| items(&entry["workloads"]).contains(&name(core).into()));
            let entry = entry.ok_or_else(|| format!("it does not show {}", name(core)))?;
            let fits =
                |ledger: Ledger| ledger.place(object.queue, &Pods::of_workload(core)).is_some();
            let is_true = match text(&entry["wait"]["verdict"]) {
                "fits" => fits(Ledger::now(world)),
                "waits" => !fits(Ledger::now(world)),
                // An upgrade may never fit beside its own old cluster.
                "never" => !fits(Ledger::empty(world)) || entries.len() > 1,
                _ => true,
            };
            if !is_true {
                return Err(format!("its verdict on {} is wrong: {}", name(core), entry["wait"]));
            }
        }
        Ok(())
    }
}

//! Generated sites on real Kueue, KubeRay and kube-scheduler. `hack/explore.sh` runs them.
//!
//! The chaos test varies the failures. This varies the site, and asks more than whether the accounts
//! are right. A seed fixes the site and the history; how they interleave is up to the machine.

mod actors;
mod ledger;
mod losses;
mod notices;
mod objects;
mod run;
mod site;
mod stage;
mod status;
mod steps;
mod waiting;
mod world;

use std::collections::BTreeSet;
use std::time::Instant;

use fastrand::Rng;

use crate::case::Case;
use crate::{Test, alone, tests};
use run::{Faults, Run};
use site::Site;
use stage::{Integration, Stage};
use steps::Step;

/// Those of the suite.
const SEEDS: [u64; 3] = [1, 2, 3];

pub fn tests() -> Vec<Test> {
    alone(tests![generated_sites_pass_every_check])
}

/// The numbers in a variable, if it is set.
fn numbers(variable: &str) -> Option<Vec<u64>> {
    let text = std::env::var(variable).ok().filter(|text| !text.is_empty())?;
    Some(text.split([',', '\n']).map(|number| number.parse().unwrap()).collect())
}

struct Explorer<'a> {
    case: &'a Case,
    integration: Integration,
    runs: usize,
}

struct Outcome {
    steps: Vec<Step>,
    lines: Vec<String>,
    faults: Faults,
}

async fn generated_sites_pass_every_check(case: &Case) {
    let integration = match std::env::var_os("EXPLORE_BUILT_IN") {
        Some(_) => Integration::BuiltIn,
        None => Integration::Rayquota,
    };
    let replays = numbers("EXPLORE_REPLAYS").map_or(0, |replays| replays[0]);
    let mut explorer = Explorer { case, integration, runs: 0 };
    let mut failed = Vec::new();
    for seed in numbers("EXPLORE_SEEDS").unwrap_or(SEEDS.into()) {
        let (began, mut random) = (Instant::now(), Rng::with_seed(seed));
        let mut site = Site::draw(&mut random);
        site.is_trial = integration == Integration::Rayquota && seed % 4 == 3;
        if integration == Integration::Rayquota {
            site.notices = notices::Notices::draw(seed);
        }
        let mut steps = steps::draw(&mut random, &site);
        if let Some(chosen) = numbers("EXPLORE_STEPS") {
            steps = steps::only(&steps, |number| chosen.contains(&(number as u64)));
        }
        let outcome = explorer.run(seed, &site, steps).await;
        if outcome.faults.is_empty() {
            eprintln!("Seed {seed} passed in {} s", began.elapsed().as_secs());
        } else {
            failed.push(seed);
            report(seed, &site, &explorer.shorten(seed, &site, outcome, replays).await);
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

impl Explorer<'_> {
    async fn run(&mut self, seed: u64, site: &Site, steps: Vec<Step>) -> Outcome {
        self.runs += 1;
        let name = format!("seed{seed}-run{}", self.runs);
        let stage = Stage::set(&self.case.stack, &name, site, self.integration).await;
        let mut run = Run::new(&stage);
        tokio::select! {
            () = run.play(&steps) => {}
            () = stage.answer_checks() => {}
        }
        if !run.faults.is_empty() {
            run.save_states(&self.case.stack.plane.folder.join(format!("{name}.jsonl")));
        }
        stage.clear().await;
        Outcome { steps, lines: run.lines, faults: run.faults }
    }

    /// Leaves out all the steps about one thing, and then single steps, for as long as a check that
    /// failed still does. Each try is a whole run, so there are only so many.
    async fn shorten(
        &mut self,
        seed: u64,
        site: &Site,
        mut best: Outcome,
        replays: u64,
    ) -> Outcome {
        let topics: BTreeSet<&str> = best.steps.iter().map(|step| step.action.topic()).collect();
        let mut cuts: Vec<Vec<usize>> = Vec::new();
        for topic in topics {
            let about_it = best.steps.iter().filter(|step| step.action.topic() == topic);
            cuts.push(about_it.map(|step| step.number).collect());
        }
        // The objects that a fault names are the least likely to be beside the point.
        let is_named = |cut: &Vec<usize>| {
            let step = best.steps.iter().find(|step| step.number == cut[0]).unwrap();
            best.faults.values().any(|found| found.contains(step.action.topic()))
        };
        cuts.retain(|cut| !is_named(cut));
        cuts.sort_by_key(|cut| std::cmp::Reverse(cut.len()));
        cuts.extend(best.steps.iter().rev().map(|step| vec![step.number]));

        let mut replays_left = replays;
        for cut in cuts {
            let steps = steps::only(&best.steps, |number| !cut.contains(&number));
            if replays_left == 0 || steps.len() == best.steps.len() {
                continue;
            }
            replays_left -= 1;
            eprintln!("Seed {seed} failed; trying it without the steps {cut:?}");
            let shorter = self.run(seed, site, steps).await;
            if shorter.faults.keys().any(|check| best.faults.contains_key(check)) {
                best = shorter;
            }
        }
        best
    }
}

fn report(seed: u64, site: &Site, Outcome { steps, lines, faults }: &Outcome) {
    let numbers: Vec<String> = steps.iter().map(|step| step.number.to_string()).collect();
    let found: Vec<String> =
        faults.iter().map(|(check, found)| format!("  {check}: {found}")).collect();
    eprintln!(
        "Seed {seed} failed\n{}\nThe site\n{site}  {}\nThe history\n{}",
        found.join("\n"),
        site.notices,
        lines.join("\n")
    );
    eprintln!("To replay it: hack/explore.sh --steps {} {seed}", numbers.join(","));
    eprintln!("Add --built-in to see whether Kueue's own integration has the fault too.\n");
}

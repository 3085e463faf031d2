//! rayquota on a real API server, with the shipped manifests and ServiceAccount.
//!
//! By default, admission is embedded and KubeRay is a stand-in. If `RAYQUOTA_UPSTREAM` names a
//! folder with Kueue and the KubeRay operator, the same tests run on those, and some more.

mod case;
mod excuses;
mod fleet;
mod helm;
mod history;
mod replay;
mod replicas;
mod stack;
mod stacks;
mod waiting;

mod admission;
mod answers;
mod availability;
mod bursts;
mod chaos;
mod chart_values;
mod commands;
mod connecting;
mod deletion;
mod drain;
mod edits;
mod explore;
mod failures;
mod forgery;
mod growth;
mod idle;
mod image;
mod installing;
mod jobs;
mod kueue;
mod looking;
mod manual;
mod migration;
mod monitoring;
mod multikueue;
mod neighbours;
mod notice;
mod operations;
mod real_autoscaler;
mod real_kubelet;
mod real_notice;
mod real_ray;
mod services;
mod submit;
mod switching;
mod tenants;
mod topology;
mod trial;
mod unscheduled;
mod upgrade;
mod usage;
mod verdicts;
mod versions;
mod webhook_trust;
mod wrappers;

use std::process::ExitCode;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use support::upstream::Upstream;

use case::Case;
use stacks::Stacks;

type Body = Box<dyn for<'a> Fn(&'a Case) -> LocalBoxFuture<'a, ()> + Send>;

pub struct Test {
    name: String,
    body: Body,
    /// It restarts or reconfigures something, so no other test may use its cluster meanwhile.
    runs_alone: bool,
    /// It is left out of a quick run.
    is_slow: bool,
}

/// Lists tests: `name`, or `name("argument", ...)` for one that takes strings.
#[macro_export]
macro_rules! tests {
    ($($name:ident $(($($argument:expr),+))?),+ $(,)?) => {
        vec![$($crate::Test {
            name: [module_path!().trim_start_matches("e2e::"), stringify!($name) $($(, $argument)+)?].join("::"),
            body: Box::new(move |case| Box::pin($name(case $($(, $argument)+)?))),
            runs_alone: false,
            is_slow: false,
        }),+]
    };
}

/// Most such tests wait on real timers, such as the Lease's.
fn alone(tests: Vec<Test>) -> Vec<Test> {
    tests.into_iter().map(|test| Test { runs_alone: true, is_slow: true, ..test }).collect()
}

fn in_every_run(tests: Vec<Test>) -> Vec<Test> {
    tests.into_iter().map(|test| Test { is_slow: false, ..test }).collect()
}

/// The tests to run, and for those that cannot run here, the reason.
fn all_tests() -> (Vec<Test>, Vec<(&'static str, Vec<Test>)>) {
    let modules = [
        admission::tests,
        edits::tests,
        deletion::tests,
        jobs::tests,
        growth::tests,
        bursts::tests,
        tenants::tests,
        services::tests,
        neighbours::tests,
        commands::tests,
        answers::tests,
        manual::tests,
        monitoring::tests,
        chart_values::tests,
        installing::tests,
        connecting::tests,
        webhook_trust::tests,
        operations::tests,
        submit::tests,
        drain::tests,
        idle::tests,
        notice::tests,
        usage::tests,
        forgery::tests,
        switching::tests,
        trial::tests,
        wrappers::tests,
        versions::tests,
        upgrade::tests,
        availability::tests,
        failures::tests,
        chaos::tests,
    ];
    let mut tests: Vec<Test> = modules.iter().flat_map(|tests| tests()).collect();
    let mut left_out = Vec::new();
    for (can_run, reason, more) in [
        (
            Upstream::is_given(),
            "they need real Kueue and KubeRay, and RAYQUOTA_UPSTREAM is not set",
            [
                kueue::tests,
                tenants::tests_of_kueues_scheduler,
                topology::tests,
                neighbours::tests_of_kueue_and_kuberay,
                looking::tests,
                migration::tests,
                trial::tests_beside_the_built_in,
                manual::tests_beside_the_built_in,
                multikueue::tests,
                verdicts::tests,
                failures::slow_tests,
                unscheduled::tests,
                answers::tests_on_real_kueue,
                explore::tests,
            ]
            .iter()
            .flat_map(|tests| tests())
            .collect(),
        ),
        (
            Upstream::can_pause_services(),
            "before KubeRay 1.7, a RayService cannot be paused",
            edits::tests_that_pause_a_service(),
        ),
        (
            Upstream::is_given() && Upstream::can_pause_services(),
            "they need real Kueue, and real KubeRay 1.7 or later",
            multikueue::tests_that_pause_a_service(),
        ),
        (
            std::env::var_os("RAYQUOTA_RAY").is_some(),
            "they need a real Ray; see hack/test-ray.sh",
            [real_ray::tests, real_autoscaler::tests, real_notice::tests]
                .iter()
                .flat_map(|tests| tests())
                .collect(),
        ),
        (
            std::env::var_os("RAYQUOTA_ONLY_LOOPBACK").is_some(),
            "they need a network of their own; hack/test-image.sh runs them",
            image::tests(),
        ),
        (
            upgrade::released::has_binaries(),
            "they need the released binaries, and RAYQUOTA_RELEASES is not set",
            upgrade::tests_of_the_released_binaries(),
        ),
    ] {
        if can_run { tests.extend(more) } else { left_out.push((reason, more)) }
    }
    if std::env::var_os("RAYQUOTA_QUICK").is_some() {
        let slow = tests.extract_if(.., |test| test.is_slow).collect();
        left_out.push(("they are slow; `hack/test.sh --all` runs them", slow));
    }
    tests.sort_by_key(|test| !test.runs_alone);
    (tests, left_out)
}

fn report_left_out(arguments: &Arguments, reason: &str, tests: &[Test]) {
    let trials = tests.iter().map(|test| Trial::test(&test.name, || Ok(())));
    match trials.filter(|trial| !arguments.is_filtered_out(trial)).count() {
        0 => {}
        count => eprintln!("Left out {count} of the tests: {reason}."),
    }
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let stacks = Arc::new(Stacks::new());
    let (tests, left_out) = all_tests();
    // Those that wait for a cluster of their own must not keep the others from the shared one.
    let alone = tests.iter().filter(|test| test.runs_alone).count();
    arguments.test_threads.get_or_insert(alone + stacks::TESTS_ON_SHARED_CLUSTER);
    let trials = tests.into_iter().enumerate().map(|(index, test)| {
        let (stacks, runtime) = (Arc::clone(&stacks), runtime.handle().clone());
        Trial::test(test.name.clone(), move || {
            runtime.block_on(stacks.lend(test.runs_alone, async |stack| {
                let case = Case::begin(stack, format!("test-{index}")).await;
                (test.body)(&case).await;
                case.end().await;
                // The next test on its cluster may look at every namespace.
                if test.runs_alone {
                    case.delete_namespace().await;
                }
            }));
            Ok(())
        })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    left_out.iter().for_each(|(reason, tests)| report_left_out(&arguments, reason, tests));
    stacks.stop(conclusion.has_failed());
    conclusion.exit_code()
}

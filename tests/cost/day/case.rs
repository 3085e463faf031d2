//! What is compared, and the objects that set each case up.

use serde::Serialize;
use serde_json::{Value, json};
use support::day::arrivals::{Arrival, TEAMS};
use support::day::{GPUS_PER_NODE, NODES_PER_TEAM};
use support::shapes::*;
use support::stand_in::merged;

use crate::stage::Subject;

const NOTICE_SECONDS: u32 = 120;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Setup {
    /// Kueue's built-in integration
    BuiltIn,
    /// The same with a long grace period, which is the nearest that it has to a notice
    LongGrace,
    /// rayquota, with no annotation
    Plain,
    /// rayquota, with a notice for each job
    Notice,
    /// The same, and half of the jobs have optional workers
    SomeElastic,
    /// The same, and all do
    AllElastic,
}

/// One setup, with jobs that save so many minutes apart. It has a cohort and nodes of its own.
#[derive(Clone, Copy, Serialize)]
pub struct Case {
    #[serde(serialize_with = "by_title")]
    pub setup: Setup,
    pub checkpoint_minutes: u32,
}

fn by_title<S: serde::Serializer>(setup: &Setup, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(setup.title())
}

impl Setup {
    pub fn subject(self) -> Subject {
        match self {
            Self::BuiltIn | Self::LongGrace => Subject::BuiltIn,
            _ => Subject::Rayquota,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::BuiltIn => "Built-in",
            Self::LongGrace => "Built-in, long grace period",
            Self::Plain => "rayquota, nothing opts in",
            Self::Notice => "Notice, no job elastic",
            Self::SomeElastic => "Notice, some jobs elastic",
            Self::AllElastic => "Notice, all jobs elastic",
        }
    }

    /// An elastic job needs half of its workers.
    pub fn fewest_workers(self, job: &Arrival) -> u32 {
        if self == Self::AllElastic || (self == Self::SomeElastic && job.elastic_from < 0.5) {
            job.workers.div_ceil(2)
        } else {
            job.workers
        }
    }

    pub fn cluster(self, job: &Arrival, cohort: &str, name: &str) -> Value {
        let fewest = self.fewest_workers(job);
        let sizes = json!({"minReplicas": fewest, "maxReplicas": job.workers});
        let mut spec =
            spec(json!({"workerGroupSpecs": [merged(&group("workers", job.workers), &sizes)]}));
        spec["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["resources"]["limits"] =
            json!({GPU: GPUS_PER_NODE.to_string()});
        spec["rayVersion"] = "2.61.0".into();
        if self == Self::LongGrace {
            for holder in ["/headGroupSpec", "/workerGroupSpecs/0"] {
                let pod = &mut spec.pointer_mut(holder).unwrap()["template"]["spec"];
                pod["terminationGracePeriodSeconds"] = NOTICE_SECONDS.into();
            }
        }
        let mut cluster = named(name, ray("RayCluster", spec));
        cluster["metadata"]["namespace"] = namespace(cohort, job.team).into();
        if matches!(self, Self::Notice | Self::SomeElastic | Self::AllElastic) {
            cluster = annotated(NOTICE, &format!("{NOTICE_SECONDS}s"), cluster);
        }
        if fewest < job.workers {
            cluster = annotated("rayquota.dev/burst-priority-class", "spare", cluster);
        }
        cluster
    }
}

/// A team's namespace and its ClusterQueue have this name.
pub fn namespace(cohort: &str, team: &str) -> String {
    format!("{cohort}-{team}")
}

/// A namespace and two queues for each team. Only GPUs are scarce.
pub fn queues(cohort: &str) -> Vec<Value> {
    let mut objects = Vec::new();
    for team in &TEAMS {
        let name = namespace(cohort, team.name);
        let mut queue = queue_with_gpus(&name, "1000");
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["nominalQuota"] =
            (NODES_PER_TEAM * GPUS_PER_NODE).to_string().into();
        queue["spec"]["cohortName"] = cohort.into();
        queue["spec"]["preemption"]["reclaimWithinCohort"] = "Any".into();
        objects.extend(crate::stage::team(&name, queue));
    }
    objects
}

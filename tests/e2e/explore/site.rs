//! A drawn site: Kueue's settings, the queues and flavors, and the nodes.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};
use support::shapes::{GPU, kueue};
use support::stand_in::merged;

use crate::kueue::HOST;

/// The node label that tells the flavors apart.
pub const POOL: &str = "example.com/pool";
pub const SLOT: &str = "example.com/slot";
pub const NODE_CPUS: i64 = 2;

/// Those that Kueue 0.20 turns on.
const NEXT_GATES: [&str; 4] = [
    "UnadmittedWorkloadsObservability",
    "WorkloadPriorityClassDefaulting",
    "RecomputeAssignmentUponPreemptionTargetsOverlap",
    "TASCacheTopologyTree",
];

#[derive(Debug)]
pub struct Site {
    /// Kueue's built-in integration is on. The other tenants run RayClusters on it, in place of Jobs.
    pub is_trial: bool,
    /// In the order in which every queue tries them.
    pub pools: Vec<Pool>,
    pub has_topology: bool,
    pub spare_nodes: i64,
    pub sharing: Sharing,
    pub queues: Vec<Queue>,
    pub has_fair_sharing: bool,
    pub has_admission_fair_sharing: bool,
    pub readiness: Readiness,
    pub deletes_finished_workloads: bool,
    pub limit_range: Option<LimitRange>,
    pub has_next_gates: bool,
    pub notices: super::notices::Notices,
}

/// The nodes of one flavor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Standard,
    /// Tainted, and its flavor adds the toleration.
    Spot,
    /// Tainted, and only pods that have the toleration may use it.
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    NoCohort,
    Cohort,
    /// The cohort has so many CPUs of the first flavor, and its queues have none of their own.
    SharedPool(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    Default,
    BlockAdmission,
    /// A timeout of seconds, and one retry.
    ShortTimeout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitRange {
    DefaultMemory,
    /// More than the cleanup pod asks for.
    MinimumCpu,
}

#[derive(Debug)]
pub struct Queue {
    /// Its nominal quota in each pool.
    pub cpus: Vec<i64>,
    pub borrowing_limit: Option<i64>,
    pub lending_limit: Option<i64>,
    pub within_queue: &'static str,
    pub reclaim: &'static str,
    pub preempts_to_borrow: bool,
    pub is_strict_fifo: bool,
    pub has_check: bool,
    /// Its `namespaceSelector` leaves out the namespace of the plain Jobs.
    pub refuses_others: bool,
}

pub fn one_in(random: &mut Rng, chances: u32) -> bool {
    random.u32(..chances) == 0
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Pool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Spot => "spot",
            Self::Gpu => "gpu",
        }
    }

    /// Fewer than its CPUs, so that either can run out first.
    pub fn gpus_beside(self, cpus: i64) -> i64 {
        if self == Self::Gpu { (2 * cpus + 2) / 3 } else { 0 }
    }

    pub fn taints(self) -> Value {
        match self {
            Self::Standard => json!([]),
            Self::Spot | Self::Gpu => json!([{"key": self.name(), "effect": "NoSchedule"}]),
        }
    }

    pub fn tolerations(self) -> Value {
        json!([{"key": self.name(), "operator": "Exists", "effect": "NoSchedule"}])
    }
}

impl Queue {
    fn draw(random: &mut Rng, pools: usize, sharing: Sharing) -> Self {
        let mut cpus =
            vec![if matches!(sharing, Sharing::SharedPool(_)) { 0 } else { random.i64(4..=8) }];
        cpus.resize_with(pools, || random.i64(1..=3));
        let has_limits = sharing == Sharing::Cohort;
        let reclaim = match sharing {
            Sharing::NoCohort => "Never",
            _ => pick(random, &["Never", "LowerPriority", "Any"]),
        };
        let policies = ["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"];
        Self {
            cpus,
            borrowing_limit: (has_limits && one_in(random, 3)).then(|| random.i64(0..=3)),
            lending_limit: (has_limits && one_in(random, 3)).then(|| random.i64(0..=3)),
            within_queue: pick(random, &policies),
            reclaim,
            preempts_to_borrow: reclaim != "Never" && one_in(random, 3),
            is_strict_fifo: one_in(random, 4),
            has_check: one_in(random, 6),
            refuses_others: one_in(random, 6),
        }
    }
}

impl Site {
    pub fn draw(random: &mut Rng) -> Self {
        let mut pools = vec![Pool::Standard];
        pools.extend([Pool::Spot, Pool::Gpu].into_iter().filter(|_| one_in(random, 3)));
        let shared = Sharing::SharedPool(random.i64(6..=10));
        let sharing = pick(random, &[Sharing::NoCohort, Sharing::Cohort, Sharing::Cohort, shared]);
        let queues = if sharing == Sharing::NoCohort { 1 } else { pick(random, &[2, 2, 3]) };
        let readiness = [Readiness::BlockAdmission, Readiness::ShortTimeout];
        let limit_ranges = [LimitRange::DefaultMemory, LimitRange::MinimumCpu];
        Self {
            is_trial: false,
            queues: (0..queues).map(|_| Queue::draw(random, pools.len(), sharing)).collect(),
            pools,
            has_topology: one_in(random, 3),
            spare_nodes: random.i64(0..=1),
            sharing,
            has_fair_sharing: sharing != Sharing::NoCohort && one_in(random, 4),
            has_admission_fair_sharing: one_in(random, 6),
            readiness: if random.bool() { Readiness::Default } else { pick(random, &readiness) },
            deletes_finished_workloads: one_in(random, 3),
            limit_range: one_in(random, 3).then(|| pick(random, &limit_ranges)),
            has_next_gates: random.bool(),
            notices: Default::default(),
        }
    }

    pub fn kind_of_plain_jobs(&self) -> &'static str {
        if self.is_trial { "RayCluster" } else { "Job" }
    }

    pub fn kueue_configuration(&self) -> Value {
        let mut config = json!({});
        if self.has_next_gates {
            NEXT_GATES.iter().for_each(|gate| config["featureGates"][gate] = true.into());
        }
        if self.has_fair_sharing {
            let strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"];
            config["fairSharing"] = json!({"preemptionStrategies": strategies});
        }
        if self.has_admission_fair_sharing {
            config["admissionFairSharing"] =
                json!({"usageHalfLifeTime": "30s", "usageSamplingInterval": "5s"});
        }
        if self.deletes_finished_workloads {
            config["objectRetentionPolicies"] = json!({"workloads": {"afterFinished": "0s"}});
        }
        match self.readiness {
            Readiness::Default => {}
            Readiness::BlockAdmission => {
                config["waitForPodsReady"] = json!({"timeout": "30m", "blockAdmission": true});
            }
            Readiness::ShortTimeout => {
                let retries = json!({"backoffBaseSeconds": 1, "backoffLimitCount": 1});
                config["waitForPodsReady"] =
                    json!({"timeout": "12s", "requeuingStrategy": retries});
            }
        }
        config
    }

    /// The cohort's own CPUs in a pool.
    pub fn shared_cpus(&self, pool: usize) -> i64 {
        match self.sharing {
            Sharing::SharedPool(cpus) if pool == 0 => cpus,
            _ => 0,
        }
    }

    /// Flavors, queues and all else that has no namespace. Their names begin with `prefix`.
    pub fn global_objects(&self, prefix: &str) -> Vec<Value> {
        let mut objects = Vec::new();
        if self.has_topology {
            let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": HOST}]);
            objects.push(kueue("Topology", prefix, json!({"levels": levels})));
        }
        for &pool in &self.pools {
            let flavor = flavor_name(prefix, pool);
            let mut spec = json!({"nodeLabels": {POOL: flavor}, "nodeTaints": pool.taints()});
            if pool == Pool::Spot {
                spec["tolerations"] = pool.tolerations();
            }
            if self.has_topology {
                spec["topologyName"] = prefix.into();
            }
            objects.push(kueue("ResourceFlavor", &flavor, spec));
        }
        if let Sharing::SharedPool(cpus) = self.sharing {
            let groups = self.resource_groups(prefix, &[cpus], &json!({}));
            objects.push(kueue("Cohort", prefix, json!({"resourceGroups": groups})));
        }
        for (index, queue) in self.queues.iter().enumerate() {
            let name = queue_name(prefix, index);
            objects.push(kueue("ClusterQueue", &name, self.queue_spec(prefix, queue)));
        }
        objects
    }

    fn queue_spec(&self, prefix: &str, queue: &Queue) -> Value {
        let mut limits = json!({});
        if let Some(limit) = queue.borrowing_limit {
            limits["borrowingLimit"] = limit.into();
        }
        if let Some(limit) = queue.lending_limit {
            limits["lendingLimit"] = limit.into();
        }
        let mut spec = json!({
            "namespaceSelector": {},
            "resourceGroups": self.resource_groups(prefix, &queue.cpus, &limits),
            "preemption": {"withinClusterQueue": queue.within_queue, "reclaimWithinCohort": queue.reclaim},
        });
        if self.sharing != Sharing::NoCohort {
            spec["cohortName"] = prefix.into();
        }
        if queue.preempts_to_borrow {
            spec["preemption"]["borrowWithinCohort"] = json!({"policy": "LowerPriority"});
        }
        if queue.is_strict_fifo {
            spec["queueingStrategy"] = "StrictFIFO".into();
        }
        if queue.has_check {
            spec["admissionChecksStrategy"] = json!({"admissionChecks": [{"name": prefix}]});
        }
        if queue.refuses_others {
            spec["namespaceSelector"]["matchLabels"] =
                json!({"kubernetes.io/metadata.name": prefix});
        }
        if self.has_admission_fair_sharing {
            spec["admissionScope"] = json!({"admissionMode": "UsageBasedAdmissionFairSharing"});
        }
        spec
    }

    /// The limits apply to the CPUs of the first flavor.
    fn resource_groups(&self, prefix: &str, cpus: &[i64], limits: &Value) -> Value {
        let mut flavors = Vec::new();
        for (&pool, &cpus) in self.pools.iter().zip(cpus) {
            let mut cpu = json!({"name": "cpu", "nominalQuota": cpus});
            if pool == Pool::Standard {
                cpu = merged(&cpu, limits);
            }
            let memory = json!({"name": "memory", "nominalQuota": "1000Gi"});
            let gpus = json!({"name": GPU, "nominalQuota": pool.gpus_beside(cpus)});
            flavors
                .push(json!({"name": flavor_name(prefix, pool), "resources": [cpu, memory, gpus]}));
        }
        json!([{"coveredResources": ["cpu", "memory", GPU], "flavors": flavors}])
    }

    pub fn limit_range(&self) -> Option<Value> {
        let limit = match self.limit_range? {
            LimitRange::DefaultMemory => {
                json!({"type": "Container", "defaultRequest": {"memory": "1Gi"}})
            }
            LimitRange::MinimumCpu => json!({"type": "Pod", "min": {"cpu": "250m"}}),
        };
        let spec = json!({"limits": [limit]});
        Some(
            json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits"}, "spec": spec}),
        )
    }

    /// Enough for all the quota, unless they are fragmented or lost.
    /// A node that replaces another has its `SLOT`, and a name with a new `generation`.
    pub fn nodes(&self, prefix: &str, generation: u64) -> Vec<Value> {
        let mut nodes = Vec::new();
        for (index, &pool) in self.pools.iter().enumerate() {
            let of_queues: i64 = self.queues.iter().map(|queue| queue.cpus[index]).sum();
            let cpus = of_queues + self.shared_cpus(index);
            for number in 0..(cpus + NODE_CPUS - 1) / NODE_CPUS + self.spare_nodes {
                let flavor = flavor_name(prefix, pool);
                let slot = format!("{flavor}-{number}");
                let name = format!("{slot}-{generation}");
                let labels = json!({POOL: flavor, SLOT: slot, "rack": format!("{flavor}-{}", number / 2), HOST: name});
                let gpus = pool.gpus_beside(NODE_CPUS);
                let capacity = json!({"cpu": NODE_CPUS, "memory": "64Gi", "pods": 20, GPU: gpus});
                nodes.push(json!({
                    "metadata": {"name": name, "labels": labels},
                    "spec": {"taints": pool.taints()},
                    "status": {"allocatable": capacity},
                }));
            }
        }
        nodes
    }
}

pub fn flavor_name(prefix: &str, pool: Pool) -> String {
    format!("{prefix}-{}", pool.name())
}

/// The LocalQueue in front of it, in both namespaces, has the same name.
pub fn queue_name(prefix: &str, index: usize) -> String {
    format!("{prefix}-q{index}")
}

/// The names of the features that are on, after a comma each.
pub fn features(all: &[(bool, &str)]) -> String {
    all.iter().filter(|(is_on, _)| *is_on).map(|(_, name)| format!(", {name}")).collect()
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pools, sharing, readiness, .. } = self;
        let settings = features(&[
            (
                self.is_trial,
                "a trial, where the plain Jobs are the built-in integration's RayClusters",
            ),
            (self.has_topology, "topology"),
            (self.has_fair_sharing, "fair sharing"),
            (self.has_admission_fair_sharing, "admission fair sharing"),
            (self.deletes_finished_workloads, "afterFinished 0s"),
            (self.has_next_gates, "the gates of Kueue 0.20"),
        ]);
        writeln!(f, "  Flavors {pools:?}, {sharing:?}, readiness {readiness:?}{settings}")?;
        if let Some(limit_range) = self.limit_range {
            writeln!(f, "  LimitRange {limit_range:?}")?;
        }
        for (index, queue) in self.queues.iter().enumerate() {
            let Queue { cpus, within_queue, reclaim, .. } = queue;
            write!(f, "  q{index}: CPUs {cpus:?}, preempts {within_queue}, reclaims {reclaim}")?;
            if let Some(limit) = queue.borrowing_limit {
                write!(f, ", borrows up to {limit}")?;
            }
            if let Some(limit) = queue.lending_limit {
                write!(f, ", lends up to {limit}")?;
            }
            let options = features(&[
                (queue.preempts_to_borrow, "borrowWithinCohort"),
                (queue.is_strict_fifo, "StrictFIFO"),
                (queue.has_check, "an admission check"),
                (queue.refuses_others, "refuses the plain Jobs' namespace"),
            ]);
            writeln!(f, "{options}")?;
        }
        Ok(())
    }
}

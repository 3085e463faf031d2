//! What the rules need to know about a claim's Ray object, whatever its kind.

use jiff::Timestamp;

use crate::model::api::{Condition, JobState, PodSet, Ray};

pub struct Subject<'a> {
    pub kind: SubjectKind<'a>,
    pub run: Run<'a>,
    /// The object whose spec says what pods there will be: the cluster, or a job that has none yet.
    pub current: Option<&'a Ray>,
    /// That object without what we added to its templates, and at the size that it starts with.
    pub as_written: Option<Ray>,
    /// The PodSets that a new core would need.
    pub pod_sets: Vec<PodSet>,
    /// The WorkloadPriorityClass of the workers above `minReplicas`, if they are optional.
    pub burst_class: Option<&'a str>,
    /// The core holds only `minReplicas`, and bursts hold the other workers.
    pub starts_at_minimum: bool,
    /// The object is not paused, finished or being deleted.
    pub wants_to_run: bool,
    /// What to report as `PodsReady`, if that does not depend on the cluster's pods.
    pub is_ready: Option<bool>,
    /// The `Finished` condition for the core, once the object has ended for good.
    pub ending: Option<Condition>,
    /// The RayJob or RayService whose templates KubeRay copies to new clusters. If Kueue's built-in
    /// integration started it, those templates hold a placement.
    pub parent: Option<&'a Ray>,
    pub stopping: Stopping<'a>,
}

#[derive(Clone, Copy)]
pub enum SubjectKind<'a> {
    /// A RayCluster of its own, a RayService's first or active cluster, or an object that is gone.
    Cluster,
    /// A cluster that a RayService prepares or retires beside its active one.
    Upgrade,
    Job(&'a Ray),
    /// A RayJob with a `clusterSelector`. It cannot be suspended, and starts when its submitter pod
    /// is ungated.
    BorrowingJob(&'a Ray),
    /// An object that MultiKueue runs in another Kubernetes cluster.
    Dispatched,
}

/// How far a job has got. A job keeps its quota from its start to its end, also between its clusters.
#[derive(Clone, Copy)]
pub enum Run<'a> {
    /// The subject is no job, or a job that waits, has ended or is being deleted.
    NotUnderWay,
    /// KubeRay has yet to make the cluster for the job's next attempt.
    AwaitsCluster,
    /// KubeRay has made this cluster for the job. The webhook suspends each such cluster as it is made.
    ClusterToStart(&'a Ray),
    /// The job's cluster runs, or its user has paused it.
    HasCluster,
    /// The job is suspended, and KubeRay has yet to delete its running cluster.
    Suspending,
    /// MultiKueue runs a copy, whose pods we cannot see.
    Elsewhere,
}

/// How the subject is made to stop. A cluster that is not named here is suspended.
#[derive(Default)]
pub struct Stopping<'a> {
    /// The RayJob to suspend in the place of its cluster.
    pub suspend_instead: Option<&'a Ray>,
    /// Clusters that nothing will use again, which we delete.
    pub left_over: Vec<&'a Ray>,
    /// Clusters that KubeRay is about to delete, which we leave to it.
    pub doomed: Vec<&'a Ray>,
    /// KubeRay deletes the job's clusters in the end, also those that are suspended.
    pub deletes_clusters: bool,
    /// The pods are in another Kubernetes cluster, and count as running until this time.
    pub awaited_until: Option<Timestamp>,
}

impl<'a> Subject<'a> {
    /// Whether it is a job that has started and not ended, whether or not it has a cluster just now.
    pub fn is_under_way(&self) -> bool {
        match self.run {
            Run::AwaitsCluster | Run::ClusterToStart(_) | Run::HasCluster | Run::Elsewhere => true,
            Run::NotUnderWay | Run::Suspending => false,
        }
    }

    /// Whether it is under way, and its next cluster is yet to be made or started here.
    pub fn awaits_cluster(&self) -> bool {
        matches!(self.run, Run::AwaitsCluster | Run::ClusterToStart(_) | Run::Elsewhere)
    }

    pub fn cluster_to_start(&self) -> Option<&'a Ray> {
        match self.run {
            Run::ClusterToStart(cluster) => Some(cluster),
            _ => None,
        }
    }

    pub fn is_suspending(&self) -> bool {
        matches!(self.run, Run::Suspending)
    }

    pub fn is_upgrade(&self) -> bool {
        matches!(self.kind, SubjectKind::Upgrade)
    }

    /// Whether it is a job that KubeRay will not submit until every pod of its cluster runs.
    pub fn awaits_whole_cluster(&self) -> bool {
        self.job().is_some_and(|job| {
            matches!(job.status.job_deployment_status, JobState::New | JobState::Initializing)
        })
    }

    /// Whether KubeRay deletes the submitter when the job is suspended.
    pub fn deletes_submitter(&self) -> bool {
        self.job().is_some_and(Ray::heeds_suspend)
    }

    fn job(&self) -> Option<&'a Ray> {
        match self.kind {
            SubjectKind::Job(job) | SubjectKind::BorrowingJob(job) => Some(job),
            SubjectKind::Cluster | SubjectKind::Upgrade | SubjectKind::Dispatched => None,
        }
    }
}

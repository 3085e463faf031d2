//! What a decision comes to: some writes, and what to tell the user about them.

use jiff::SignedDuration;
use strum::IntoStaticStr;

use crate::api::{Kind, Ray, Workload, Write};

/// The most writes in one step, so that a large cluster does not starve the others.
const BATCH: usize = 32;

/// Names a step in logs, and in the metric `rayquota_writes_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    AddFinalizer,
    Adopt,
    ApplyPolicy,
    ClearReclaimed,
    CreateWorkload,
    Deactivate,
    DeleteCluster,
    DeleteDeactivated,
    DeletePods,
    DeleteWorkload,
    EndDrain,
    Finish,
    ForgetWorkers,
    GiveWay,
    GuardCleanup,
    Hold,
    LabelPods,
    LabelWorkload,
    MovePods,
    NoteAwaited,
    NoteBusy,
    NoteIdle,
    NoteWaiting,
    ParkTimeout,
    PauseIdle,
    PauseRejected,
    PodsReady,
    Reclaim,
    RecordEnd,
    RecordStart,
    Release,
    RemoveFinalizer,
    RestorePolicy,
    RestoreTimeout,
    ScaleDown,
    ScaleUp,
    SetPriority,
    Start,
    Stop,
    StopSubmitter,
    TranslateGates,
    Ungate,
    UngateCleanup,
    UpdateWorkload,
    WarnIdle,
}

/// An event's reason. The manual lists them.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
pub enum Reason {
    Adopted,
    CannotQueue,
    CannotStart,
    ClusterReplaced,
    DashboardLocked,
    DashboardSilent,
    Deleted,
    Dispatched,
    DrainAbandoned,
    DrainEnded,
    Drained,
    Draining,
    Evicted,
    Finished,
    Growing,
    GrowthWaiting,
    Idle,
    IdlePaused,
    IdleTimeoutIgnored,
    MultiKueueUnsupported,
    Paused,
    PodStuck,
    PolicyApplied,
    PriorityClassMissing,
    QuotaKept,
    QuotaReleased,
    QuotaReturned,
    Requeued,
    Shrinking,
    Started,
    Stopped,
    SubmitterStopped,
    Unadmitted,
    UpgradeWaiting,
    Waiting,
    WriteRefused,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    /// Any subset of them may succeed.
    pub writes: Vec<Write>,
    pub event: Option<Event>,
    /// The step rests on something being absent, which a cache that lags cannot show.
    pub needs_fresh_view: bool,
    pub gives_quota_back: bool,
    /// On the step that ends a wait for quota: the ClusterQueue, and how long the wait was.
    pub waited: Option<(String, SignedDuration)>,
}

/// A Kubernetes event on the object that the user made.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: Reason,
    pub message: String,
}

impl Event {
    pub fn normal(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason, message: message.into() }
    }

    pub fn warning(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

impl Step {
    pub fn new(action: Action, write: Write) -> Self {
        let writes = vec![write];
        Self {
            action,
            writes,
            event: None,
            needs_fresh_view: false,
            gives_quota_back: false,
            waited: None,
        }
    }

    /// `None` if there is nothing to write.
    pub fn batch(action: Action, writes: impl IntoIterator<Item = Write>) -> Option<Self> {
        let mut writes = writes.into_iter().take(BATCH);
        let mut step = Self::new(action, writes.next()?);
        step.writes.extend(writes);
        Some(step)
    }

    /// Joins the steps of each action into a batch, in the place of the first. They must be
    /// independent of each other, and alike but for their writes.
    pub fn merged(steps: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut batches: Vec<Self> = Vec::new();
        for step in steps.into_iter().take(BATCH) {
            match batches.iter_mut().find(|batch| batch.action == step.action) {
                Some(batch) => batch.writes.extend(step.writes),
                None => batches.push(step),
            }
        }
        batches
    }

    pub fn edit_ray(action: Action, ray: &Ray, change: impl FnOnce(&mut Ray)) -> Self {
        let mut after = ray.clone();
        change(&mut after);
        Self::new(action, Write::edit(ray.kind(), &ray.meta, ray, &after))
    }

    pub fn edit_workload(
        action: Action,
        workload: &Workload,
        change: impl FnOnce(&mut Workload),
    ) -> Self {
        Self::new(action, Write::edit_workload(workload, change))
    }

    pub fn delete_cluster(cluster: &Ray) -> Self {
        Self::new(Action::DeleteCluster, Write::delete(Kind::RayCluster, &cluster.meta))
    }

    /// Marks a step that returns quota, which always rests on pods being absent.
    pub fn giving_quota_back(self) -> Self {
        Self { gives_quota_back: true, ..self.on_fresh_view() }
    }

    /// How the event for one of its writes begins, if that write is refused.
    pub fn cannot(&self, write: &Write) -> String {
        format!("Cannot write {} ({})", write.target, <&str>::from(self.action))
    }

    pub fn with_event(self, event: Event) -> Self {
        Self { event: Some(event), ..self }
    }

    pub fn on_fresh_view(self) -> Self {
        Self { needs_fresh_view: true, ..self }
    }
}

//! What a decision comes to: some writes, and what to tell the user about them.

use jiff::SignedDuration;
use strum::IntoStaticStr;

use crate::decide::event::Event;
use crate::decide::why::FailedWrite;
use crate::model::api::{Kind, Ray, Workload, Write};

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
    GiveNotice,
    GiveWay,
    GuardCleanup,
    Hold,
    KeepCluster,
    LabelPods,
    LabelWorkload,
    LetClusterGo,
    MovePods,
    NoteAwaited,
    NoteBusy,
    NoteDeadline,
    NoteIdle,
    NoteWaiting,
    ParkTimeout,
    PauseIdle,
    PauseRejected,
    PodsReady,
    Reclaim,
    RecordEnd,
    RecordHistory,
    RecordStart,
    Release,
    RemoveFinalizer,
    RestorePolicy,
    RestoreTimeout,
    ScaleDown,
    ScaleUp,
    SetPriority,
    ShortenNotice,
    Start,
    Stop,
    StopSubmitter,
    TranslateGates,
    Ungate,
    UngateCleanup,
    UpdateWorkload,
    WarnIdle,
}

/// What a step does to the claim. Whoever treats some steps differently from others goes by this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// It makes an object ours. Nothing may start until that has succeeded.
    TakesOver,
    /// It asks for quota, lets pods run on quota, or reports how that is going.
    Grows,
    /// It suspends or deletes a cluster or a job.
    StopsCluster,
    DeletesPods,
    /// It tells Ray's autoscaler about workers that are going to be deleted.
    LowersReplicas,
    /// It deletes a Workload that holds no quota.
    Withdraws,
    ReturnsQuota,
    /// It lets a deletion that waits for us go on.
    UnblocksDeletion,
    Other,
}

impl Action {
    /// There is no catch-all arm, so that whoever adds an action has to say what it does.
    fn effect(self) -> Effect {
        use Action::*;
        match self {
            AddFinalizer | Adopt | RecordStart => Effect::TakesOver,
            CreateWorkload | NoteWaiting | PodsReady | Ungate | UpdateWorkload => Effect::Grows,
            DeleteCluster | Stop => Effect::StopsCluster,
            DeletePods | GiveNotice | ShortenNotice => Effect::DeletesPods,
            KeepCluster | NoteDeadline | RecordHistory => Effect::Other,
            ScaleDown => Effect::LowersReplicas,
            DeleteWorkload => Effect::Withdraws,
            EndDrain | LetClusterGo | UngateCleanup => Effect::UnblocksDeletion,
            ApplyPolicy | ClearReclaimed | Deactivate | DeleteDeactivated | Finish
            | ForgetWorkers | GiveWay | GuardCleanup | Hold | LabelPods | LabelWorkload
            | MovePods | NoteAwaited | NoteBusy | NoteIdle | ParkTimeout | PauseIdle
            | PauseRejected | Reclaim | RecordEnd | Release | RemoveFinalizer | RestorePolicy
            | RestoreTimeout | ScaleUp | SetPriority | Start | StopSubmitter | TranslateGates
            | WarnIdle => Effect::Other,
        }
    }
}

impl Effect {
    /// Whether running pods are lost.
    pub fn interrupts(self) -> bool {
        matches!(self, Self::StopsCluster | Self::DeletesPods | Self::LowersReplicas)
    }

    /// Whether the step only winds something down, and so is safe on objects that are not ours yet.
    pub fn ends_something(self) -> bool {
        matches!(
            self,
            Self::StopsCluster | Self::DeletesPods | Self::ReturnsQuota | Self::UnblocksDeletion
        )
    }

    /// Whether, in a cluster that has workers, the step takes away nothing but workers and quota.
    pub fn only_shrinks(self) -> bool {
        matches!(
            self,
            Self::DeletesPods | Self::LowersReplicas | Self::Withdraws | Self::ReturnsQuota
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub effect: Effect,
    /// The writes are independent of each other, and any subset of them may succeed.
    pub writes: Vec<Write>,
    pub event: Option<Event>,
    /// The step rests on something being absent, which a cache that lags cannot show.
    pub needs_fresh_view: bool,
    /// On the step that ends a wait for quota: the ClusterQueue, and how long the wait was.
    pub waited: Option<(String, SignedDuration)>,
}

impl Step {
    pub fn new(action: Action, write: Write) -> Self {
        let writes = vec![write];
        Self {
            action,
            writes,
            event: None,
            needs_fresh_view: false,
            effect: action.effect(),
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
        Self { effect: Effect::ReturnsQuota, ..self.on_fresh_view() }
    }

    /// Names one of the step's writes for the event that reports its failure.
    pub fn cannot(&self, write: &Write) -> FailedWrite {
        FailedWrite { target: write.target.clone(), action: self.action.into() }
    }

    pub fn with_event(self, event: Event) -> Self {
        Self { event: Some(event), ..self }
    }

    pub fn on_fresh_view(self) -> Self {
        Self { needs_fresh_view: true, ..self }
    }
}

//! Why the webhook refuses a write. Each message gives the cause and the fix.

use crate::decide::notice::edits::BadNotice;
use crate::model::api::{Resources, Target, keys};
use crate::model::duration::NotADuration;
use crate::model::podsets::{Fault, Growth};

/// KubeRay makes every pod that a cluster asks for, with or without quota, as fast as it can.
pub const MOST_WAITING_PODS: u64 = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{object} cannot be queued: {}", Vec::from_iter(faults.iter().map(Fault::to_string)).join(". Also, "))]
    Faults { object: Target, faults: Vec<Fault> },
    #[error("KubeRay would reject {object}: {}", objections.join(". Also, "))]
    KubeRayWouldReject { object: Target, objections: Vec<String> },
    #[error("the label {0} is empty; name a LocalQueue, or remove the label")]
    EmptyQueue(&'static str),
    #[error("both rayquota and Kueue's built-in integration would take {object}: {overlap}")]
    KueueWouldTakeIt { object: Target, overlap: Overlap },
    #[error("MultiKueue cannot send {0} to a worker cluster while it has the label {ours}; use {kueues} instead", ours = keys::OWN_QUEUE, kueues = keys::QUEUE)]
    OwnLabelWithMultiKueue(Target),
    #[error("{object} is in its queue already, so {gate} cannot be added to {key}; create it again", key = keys::GATED_BY)]
    LateAdmissionGate { object: Target, gate: String },
    #[error(
        "{object} runs on the prebuilt Workload {name}; suspend it before you name another, or none"
    )]
    PrebuiltInUse { object: Target, name: String },
    #[error(
        "{cluster} runs on a reservation for smaller pods ({growth}); change {parent} instead, so that it makes a new cluster"
    )]
    LargerChild { cluster: Target, parent: Target, growth: Box<Growth> },
    #[error(
        "{object} runs on the Workload of its wrapper, which is short of {short} for this; change the wrapper instead"
    )]
    OutgrowsWrapper { object: Target, short: Resources },
    #[error(
        "clusterSelector cannot be added to or removed from {0} while it has a queue; create a new RayJob"
    )]
    ClusterSelectorChanged(Target),
    #[error(
        "the submitter of {0} cannot be resized or moved, since its Job may exist already; create a new RayJob"
    )]
    SubmitterChanged(Target),
    #[error(
        "{object} could have {pods} pods that wait for quota, and at most {MOST_WAITING_PODS} may, since KubeRay creates them all at once; lower its replicas"
    )]
    TooManyWaitingPods { object: Target, pods: u64 },
    #[error("{key} names the WorkloadPriorityClass {0:?}, which does not exist; create it, or name another", key = keys::BURST_CLASS)]
    UnknownBurstClass(String),
    #[error("the worker group {0} must stay in one topology domain, and the autoscaler's new workers could land in another; set its minReplicas and maxReplicas to one number, or use {key} alone", key = keys::PREFERRED_TOPOLOGY)]
    AutoscalesInOneDomain(String),
    #[error(
        "the worker group {0} must stay in one topology domain, and new workers could land in another; suspend the cluster, change it and resume it, so that all are placed anew"
    )]
    GrowsInOneDomain(String),
    #[error(
        "{0} was created to run in this cluster, so it cannot be handed to MultiKueue; create it again, in the queue that MultiKueue serves"
    )]
    LateDispatch(Target),
    #[error(
        "the spec.managedBy of {0} leaves it to MultiKueue, and its queue has no MultiKueue check; choose one that has, or create it without that field"
    )]
    QueueDoesNotDispatch(Target),
    #[error(
        "{0} has quota, and MultiKueue copies no edits to a worker cluster; set spec.suspend to true, wait until its Workload is gone, then change it and resume it"
    )]
    EditsDispatched(Target),
    #[error("{0} is being deleted, and takes no new jobs; select another cluster")]
    SelectsDraining(Target),
    #[error("the annotation {key} cannot be read: {0}", key = keys::IDLE_TIMEOUT)]
    UnreadableIdleTimeout(#[from] NotADuration),
    #[error(transparent)]
    Notice(#[from] BadNotice),
}

/// Why Kueue would act on an object that has our queue label.
#[derive(Debug, thiserror::Error)]
pub enum Overlap {
    #[error("it has the labels {} and {}; keep only one", keys::OWN_QUEUE, keys::QUEUE)]
    BothLabels,
    #[error(
        "it has had the label {}, and cannot be given {}; to hand it to Kueue, delete it and create it with that label alone",
        keys::OWN_QUEUE,
        keys::QUEUE
    )]
    HandedOver,
    #[error("the namespace {0} has a LocalQueue named default, so Kueue queues its Ray objects and their pods whatever their labels. {remedy}", remedy = leave_the_namespace(.0))]
    DefaultQueue(String),
    #[error("Kueue has manageJobsWithoutQueueName, so it queues the Ray objects in the namespace {0} whatever their labels. {remedy}", remedy = leave_the_namespace(.0))]
    EveryJob(String),
    #[error(
        "the annotation {} has Kueue put its own scheduling gate on the pods; remove it, since rayquota lets any cluster grow in place",
        keys::ELASTIC
    )]
    ElasticJob,
    #[error(
        "a pod template has the label {}, so Kueue would queue each pod again; remove it",
        keys::QUEUE
    )]
    LabelledPods,
}

fn leave_the_namespace(namespace: &str) -> String {
    let key = keys::OWN_QUEUE;
    format!(
        "Use another namespace, or have an admin leave this one to rayquota: run `kubectl label namespace {namespace} {key}=QUEUE`, add {{key: {key}, operator: DoesNotExist}} to the matchExpressions of Kueue's managedJobsNamespaceSelector, and restart Kueue"
    )
}

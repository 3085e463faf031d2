//! Every label, annotation, finalizer and gate that rayquota reads or writes.

pub const OWN_PREFIX: &str = "rayquota.dev/";
/// Label that users set on Ray objects in place of Kueue's, which the built-in integration then ignores.
/// On a Namespace, it gives every new Ray object there this label.
pub const OWN_QUEUE: &str = "rayquota.dev/queue-name";
/// Label on Workloads and pods: the UID of the RayCluster or RayJob that they are charged to.
pub const CLAIM: &str = "rayquota.dev/claim";
/// Annotation on Workloads: the object that they are charged to, as `Kind/name`.
pub const SUBJECT: &str = "rayquota.dev/subject";
/// Annotation on the Workloads of a RayService's clusters: that service, as `Kind/name`.
pub const OWNER: &str = "rayquota.dev/owner";
/// Annotation on Workloads: what the user had asked for when the Workload was made.
pub const FINGERPRINT: &str = "rayquota.dev/fingerprint";
/// Annotation on Workloads: tells whether the Workload is what we would make now.
pub const DIGEST: &str = "rayquota.dev/digest";
/// Annotation on running Ray objects: their claim, and what we added to their templates.
pub const STARTED: &str = "rayquota.dev/started";
/// Annotation on Ray objects that their user suspended.
pub const PAUSED: &str = "rayquota.dev/paused";
/// Annotation on Ray objects whose manifest says `suspend: true` and means "queue me".
pub const CREATED_SUSPENDED: &str = "rayquota.dev/created-suspended";
/// Annotation on suspended RayJobs: the user's deletion policy.
pub const PARKED_POLICY: &str = "rayquota.dev/parked-policy";
/// Annotation on RayServices that have yet to start: the user's `ray.io/initializing-timeout`.
pub const PARKED_TIMEOUT: &str = "rayquota.dev/parked-timeout";
/// Annotation on suspended Ray objects: the UID of the deactivated Workload that their user gave up.
pub const RESUMED: &str = "rayquota.dev/resumed";
/// Annotation on Ray objects that name a wrapper as their owner, and that the wrapper does not pay for.
pub const OUTSIDE_WRAPPER: &str = "rayquota.dev/outside-wrapper";
/// Label on RayJobs that `rayquota submit` made.
pub const SUBMITTED: &str = "rayquota.dev/submitted";
/// Annotation on RayClusters: when a deletion was asked for that the webhook put off.
pub const DELETION_REQUESTED: &str = "rayquota.dev/deletion-requested";
/// Annotation on draining RayClusters: what they wait for.
pub const AWAITED: &str = "rayquota.dev/awaited";
/// Annotation on the Workloads that `plan` prints, if their queue is among its inputs.
pub const VERDICT: &str = "rayquota.dev/verdict";
/// Annotation on the Workloads that `plan` prints: by PodSet, how many more pods would come in bursts.
pub const PLANNED_BURSTS: &str = "rayquota.dev/planned-bursts";
/// Annotation that users set on Ray objects: the WorkloadPriorityClass for workers above `minReplicas`.
pub const BURST_CLASS: &str = "rayquota.dev/burst-priority-class";
/// Label on the Workloads that are bursts: `optional` with the burst priority class, and otherwise `needed`.
pub const BURST: &str = "rayquota.dev/burst";
/// Label on pods: the UID of the burst that pays for the pod.
pub const BURST_UID: &str = "rayquota.dev/burst-uid";
/// Label on pods: the number of the pod's multi-host replica within its burst.
pub const BURST_RANK: &str = "rayquota.dev/burst-rank";
/// Annotation on running RayClusters: for each group, how many workers wait for quota and why.
pub const WAITING_WORKERS: &str = "rayquota.dev/waiting-workers";
/// Annotation on autoscaling RayClusters that have run, whose `replicas` are the autoscaler's.
pub const AUTOSCALED: &str = "rayquota.dev/autoscaled";
/// Annotation that users set on RayClusters, and admins on LocalQueues: how long a cluster may be idle.
pub const IDLE_TIMEOUT: &str = "rayquota.dev/idle-timeout";
/// Annotation on running RayClusters: since when Ray has been idle.
pub const IDLE_SINCE: &str = "rayquota.dev/idle-since";
/// Annotation on idle RayClusters: when their user was warned of the pause.
pub const IDLE_WARNED: &str = "rayquota.dev/idle-warned";
/// Annotation that users set on Ray objects, and admins on LocalQueues: how long evicted pods get to leave.
pub const EVICTION_NOTICE: &str = "rayquota.dev/eviction-notice";
/// Annotation on evicted Workloads: when the notice of their last pod ends.
pub const NOTICE_ENDS: &str = "rayquota.dev/notice-ends";
/// Finalizer on a RayJob's cluster, while its pods have notice.
pub const NOTICE_FINALIZER: &str = "rayquota.dev/notice";
/// Annotation on RayJobs that have ended in a worker cluster: `Succeeded` or `Failed`.
pub const ENDED: &str = "rayquota.dev/ended";
/// Annotation on RayServices, which KubeRay copies to their clusters: the value changes with `rayClusterConfig`.
pub const REVISION: &str = "rayquota.dev/revision";
/// Annotation on RayClusters that we paused because KubeRay rejects them: KubeRay's reason.
pub const REJECTED: &str = "rayquota.dev/rejected";
/// Annotation on RayClusters that we stopped while some of their workers waited for quota.
pub const PARTLY_GROWN: &str = "rayquota.dev/partly-grown";
/// Annotation on Ray objects: when and why each was last paused, stopped, shrunk and disrupted.
pub const HISTORY: &str = "rayquota.dev/history";
/// Finalizer on Workloads.
pub const PODS_FINALIZER: &str = "rayquota.dev/pods-remain";
/// Finalizer on fault-tolerant RayJobs.
pub const CLEANUP_FINALIZER: &str = "rayquota.dev/redis-cleanup";
/// Scheduling gate on pods that wait for quota.
pub const QUOTA_GATE: &str = "rayquota.dev/quota";

/// The annotations that users may set.
pub const FOR_USERS: [&str; 3] = [BURST_CLASS, EVICTION_NOTICE, IDLE_TIMEOUT];
/// The labels and annotations that we put on Ray objects, and that a copy of one may carry.
pub const ON_RAY_OBJECTS: [&str; 20] = [
    AUTOSCALED,
    AWAITED,
    CREATED_SUSPENDED,
    DELETION_REQUESTED,
    ENDED,
    HISTORY,
    IDLE_SINCE,
    IDLE_WARNED,
    OUTSIDE_WRAPPER,
    OWN_QUEUE,
    PARKED_POLICY,
    PARKED_TIMEOUT,
    PARTLY_GROWN,
    PAUSED,
    REJECTED,
    RESUMED,
    REVISION,
    STARTED,
    SUBMITTED,
    WAITING_WORKERS,
];
/// What we note on an idle cluster.
pub const IDLE_MARKS: [&str; 2] = [IDLE_SINCE, IDLE_WARNED];
/// The gates that are ours to lift. Kueue's gate is on clusters that its built-in integration, or an
/// earlier release of ours, started.
pub const QUOTA_GATES: [&str; 2] = [QUOTA_GATE, ELASTIC];
/// The quota gates, and the gate that Kueue lifts as it assigns a pod to a topology domain.
pub const ALL_GATES: [&str; 3] = [QUOTA_GATE, ELASTIC, TOPOLOGY_GATE];

pub const KUEUE_PREFIX: &str = "kueue.x-k8s.io/";
pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
pub const TIME_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";
pub const PREBUILT: &str = "kueue.x-k8s.io/prebuilt-workload-name";
pub const GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";
pub const PROVISIONING_PREFIX: &str = "provreq.kueue.x-k8s.io/";
pub const JOB_UID: &str = "kueue.x-k8s.io/job-uid";
pub const IN_USE_FINALIZER: &str = "kueue.x-k8s.io/resource-in-use";
pub const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";
pub const MULTIKUEUE_ORIGIN: &str = "kueue.x-k8s.io/multikueue-origin";
pub const PROVISIONING: &str = "kueue.x-k8s.io/provisioning-request";
pub const POD_SET: &str = "kueue.x-k8s.io/podset";
pub const LOCAL_QUEUE: &str = "kueue.x-k8s.io/local-queue-name";
pub const CLUSTER_QUEUE: &str = "kueue.x-k8s.io/cluster-queue-name";
pub const WORKLOAD: &str = "kueue.x-k8s.io/workload";
/// An annotation, and the scheduling gate of Kueue's built-in integration.
pub const ELASTIC: &str = "kueue.x-k8s.io/elastic-job";
pub const SLICE_REPLACES: &str = "kueue.x-k8s.io/workload-slice-replacement-for";
pub const FIRST_SLICE: &str = "kueue.x-k8s.io/workload-slice-name";
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
pub const POD_SET_PREFIX: &str = "kueue.x-k8s.io/podset-";
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
pub const UNCONSTRAINED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
pub const TOPOLOGY_SLICE: &str = "kueue.x-k8s.io/podset-slice-required-topology";
pub const TOPOLOGY_SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
pub const TOPOLOGY_LAYERS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
pub const TOPOLOGY_GROUP: &str = "kueue.x-k8s.io/podset-group-name";

pub const RAY_CLUSTER: &str = "ray.io/cluster";
pub const RAY_NODE_TYPE: &str = "ray.io/node-type";
pub const RAY_GROUP: &str = "ray.io/group";
pub const RAY_ORIGIN_KIND: &str = "ray.io/originated-from-crd";
pub const RAY_ORIGIN_NAME: &str = "ray.io/originated-from-cr-name";
pub const RAY_REPLICA_INDEX: &str = "ray.io/worker-group-replica-index";
pub const RAY_REPLICA_NAME: &str = "ray.io/worker-group-replica-name";
pub const RAY_HOST_INDEX: &str = "ray.io/replica-host-index";
pub const RAY_INITIALIZING_TIMEOUT: &str = "ray.io/initializing-timeout";
pub const RAY_FAULT_TOLERANT: &str = "ray.io/ft-enabled";
pub const RAY_STORAGE_NAMESPACE: &str = "ray.io/external-storage-namespace";
pub const RAY_IN_PLACE_RESIZE: &str = "ray.io/ippr";
/// Environment variable: for how many seconds a Ray node runs on after it is told to end.
pub const RAY_DRAIN_TIMEOUT: &str = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S";
pub const DRAIN_FINALIZER: &str = "ray.io/wait-for-job-completion";
pub const RAY_CLEANUP_FINALIZER: &str = "ray.io/gcs-ft-redis-cleanup-finalizer";

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The garbage collector holds this finalizer while it sets an object's dependents free.
pub const ORPHAN_FINALIZER: &str = "orphan";
/// The garbage collector holds this finalizer while it deletes an object's dependents.
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// Whether only rayquota may set the key.
pub fn is_ours(key: &str) -> bool {
    key.starts_with(OWN_PREFIX) && !FOR_USERS.contains(&key)
}

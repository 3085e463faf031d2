//! What a test can wait for in its namespace.

use serde_json::Value;
use support::api::until;
use support::audit::{self, Amounts, Terms};
use support::stand_in::{has_condition, is_terminating, items, text};

use crate::case::{Case, expect};
use crate::replay::peaks;

/// Where a check reads its objects.
#[derive(Clone, Copy)]
pub enum View<'a> {
    /// It costs the API server nothing, and may lag.
    Mirror(&'a Case),
    ApiServer(&'a Case),
}

impl View<'_> {
    pub async fn list(self, kind: &str) -> Vec<Value> {
        match self {
            Self::Mirror(case) => case.stack.mirror.list(kind, &case.name),
            Self::ApiServer(case) => case.list(kind).await,
        }
    }

    pub async fn get(self, kind: &str, name: &str) -> Value {
        match self {
            Self::Mirror(case) => case.stack.mirror.get(kind, &case.name, name).unwrap_or_default(),
            Self::ApiServer(case) => case.get(kind, name).await,
        }
    }

    async fn only(self, kind: &str) -> Result<Value, String> {
        let mut all = self.list(kind).await;
        expect(all.len(), 1).map(|()| all.remove(0))
    }

    /// What the ClusterQueue's own scheduler counts, over all flavors.
    async fn charged(self) -> Amounts {
        let queue = match self {
            Self::Mirror(case) => {
                case.stack.mirror.get("ClusterQueue", "", &case.name).unwrap_or_default()
            }
            Self::ApiServer(case) => case.cluster_queue().await,
        };
        let flavors = items(&queue["status"]["flavorsReservation"]).iter();
        let totals = flavors.flat_map(|flavor| items(&flavor["resources"]));
        let amount = |each: &Value| {
            Amounts::from_iter([(text(&each["name"]), audit::millicores(&each["total"]))])
        };
        totals.map(amount).sum()
    }
}

impl Case {
    /// Polls the mirror until `check` gives a value, and then has the API server confirm it.
    pub async fn wait<T>(&self, what: &str, check: impl AsyncFn(View) -> Result<T, String>) -> T {
        until(what, async || {
            check(View::Mirror(self)).await?;
            check(View::ApiServer(self)).await
        })
        .await
    }

    /// Checks that no claim holds more than it needs, and returns the objects that it saw.
    pub async fn audit_tight(&self, view: View<'_>) -> Result<Vec<Value>, String> {
        let mut objects = Vec::new();
        for kind in ["RayJob", "RayCluster", "Pod", "Workload"] {
            objects.extend(view.list(kind).await);
        }
        let states = self.stack.history.so_far(&self.name, &["RayJob", "RayCluster", "Workload"]);
        let terms = Terms {
            accounts_for_cleanup: self.stack.accounts_for_cleanup(),
            is_given_up: &|_| false,
            peaks: &peaks(&states),
        };
        audit::tight(&objects.iter().collect::<Vec<_>>(), &terms)?;
        Ok(objects)
    }

    /// Waits until no claim holds more than it needs, and the ClusterQueue charges just that.
    pub async fn is_tight(&self) {
        self.wait("tight reservations", async |view| {
            let objects = self.audit_tight(view).await?;
            let is_charged = |workload: &&Value| {
                workload["status"]["admission"]["clusterQueue"] == self.name
                    && workload["spec"]["active"] != false
            };
            let held: Amounts = objects.iter().filter(is_charged).map(audit::charge).sum();
            let charged = view.charged().await;
            match charged.beyond(&held).or(held.beyond(&charged)) {
                Some(_) => Err(format!("the queue charge {charged}, and Workloads hold {held}")),
                None => Ok(()),
            }
        })
        .await;
    }

    /// Waits until there is exactly one.
    pub async fn only(&self, kind: &str) -> Value {
        self.wait(&format!("one {kind}"), async |view| view.only(kind).await).await
    }

    /// The millicores that the ClusterQueue's own scheduler counts.
    pub async fn reserved(&self) -> i64 {
        View::ApiServer(self).charged().await.get("cpu")
    }

    /// Waits until these many millicores are reserved, and these many used by pods on nodes.
    pub async fn reaches(&self, reserved: i64, used: i64) {
        self.wait(&format!("{reserved}m reserved and {used}m used"), async |view| {
            let mut pods = view.list("Pod").await;
            pods.retain(audit::is_live);
            let are_bound = pods.iter().all(|pod| pod["spec"]["nodeName"].is_string());
            let workloads = view.list("Workload").await;
            let active = workloads.iter().filter(|workload| workload["spec"]["active"] != false);
            let found = (
                view.charged().await.get("cpu"),
                active.map(audit::reserved).sum(),
                pods.iter().map(audit::used).sum(),
                are_bound,
            );
            expect(found, (reserved, reserved, used, true))
        })
        .await;
    }

    pub async fn runs(&self, millicores: i64) {
        self.reaches(millicores, millicores).await;
    }

    /// Waits until nothing of a deleted object is left.
    pub async fn is_empty(&self) {
        self.reaches(0, 0).await;
        for kind in ["Workload", "RayCluster", "RayJob", "RayService"] {
            self.has(kind, 0, "remaining", |_| true).await;
        }
    }

    /// Waits until so many objects of the kind match.
    pub async fn has(
        &self,
        kind: &str,
        count: usize,
        what: &str,
        matches: impl Fn(&Value) -> bool,
    ) -> Vec<Value> {
        self.wait(&format!("{count} {what} {kind}s"), async |view| {
            let mut objects = view.list(kind).await;
            objects.retain(&matches);
            expect(objects.len(), count).map(|()| objects)
        })
        .await
    }

    pub async fn has_pods(
        &self,
        count: usize,
        what: &str,
        matches: impl Fn(&Value) -> bool,
    ) -> Vec<Value> {
        self.has("Pod", count, what, matches).await
    }

    pub async fn has_terminating(&self, count: usize) {
        self.has_pods(count, "terminating", is_terminating).await;
    }

    pub async fn has_gated(&self, count: usize) {
        self.has_pods(count, "gated", |pod| pod["spec"]["schedulingGates"].is_array()).await;
    }

    pub async fn has_field(&self, kind: &str, name: &str, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        self.wait(&format!("{pointer} = {value}"), async |view| {
            expect(view.get(kind, name).await.pointer(pointer), Some(&value))
        })
        .await;
    }

    pub async fn job_is(&self, state: &str) {
        self.has_field("RayJob", "x", "/status/jobDeploymentStatus", state).await;
    }

    /// Waits until Kueue has marked the object at this path as active.
    pub async fn is_active(&self, path: &str) {
        until(&format!("{path} active"), async || {
            let object = self.api().get(path).await?;
            has_condition(&object, "Active").then_some(()).ok_or(object["status"].to_string())
        })
        .await;
    }

    /// Waits until the only Workload has the condition, and returns it.
    pub async fn has_condition(&self, kind: &str, status: &str) -> Value {
        self.wait(&format!("{kind}={status}"), async |view| {
            let workload = view.only("Workload").await?;
            let conditions = &workload["status"]["conditions"];
            let is_wanted =
                |condition: &&Value| condition["type"] == kind && condition["status"] == status;
            items(conditions).iter().find(is_wanted).cloned().ok_or(conditions.to_string())
        })
        .await
    }

    /// Waits for an event of ours with this reason, whose message has this text.
    pub async fn has_event(&self, reason: &str, part: &str) {
        self.wait(&format!("the event {reason}: {part}"), async |view| {
            let mut events = view.list("Event").await;
            events.retain(|event| event["reportingComponent"] == "rayquota.dev/controller");
            let told: Vec<(&str, &str)> = events
                .iter()
                .map(|event| (text(&event["reason"]), text(&event["message"])))
                .collect();
            if told.iter().any(|told| told.0 == reason && told.1.contains(part)) {
                Ok(())
            } else {
                Err(format!("{told:?}"))
            }
        })
        .await;
    }

    /// Waits until a series sums to `value` over this namespace's CPU samples with these labels.
    pub async fn has_metric(&self, series: &str, labels: &[&str], value: f64) {
        let namespace = format!("namespace=\"{}\"", self.name);
        let cpu = series.contains("resource").then_some("resource=\"cpu\"");
        let labels: Vec<&str> =
            labels.iter().copied().chain([namespace.as_str()]).chain(cpu).collect();
        let thousandths = |amount: f64| (amount * 1000.0).round();
        until(&format!("{series} {labels:?} = {value}"), async || {
            expect(thousandths(self.stack.metric(series, &labels).await), thousandths(value))
        })
        .await;
    }
}

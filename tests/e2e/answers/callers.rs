//! Asking `status` as an admin and as users with one namespace, and comparing the answers.

use serde_json::{Value, json};
use support::api::{Api, api_version, collection, until};
use support::stand_in::{items, text};

use crate::case::Case;

/// What every caller must be told alike.
const FACTS: [&str; 12] = [
    "kind",
    "name",
    "state",
    "leaked",
    "reserved",
    "pending",
    "podSets",
    "priority",
    "history",
    "preemption",
    "unscheduled",
    "result",
];

pub struct Callers<'a> {
    case: &'a Case,
    /// The flag for a user who has the role `edit` in the namespace.
    pub tenant: String,
    /// The same for one who has `view` there, and `rayquota-view-queues` too.
    pub viewer: String,
}

pub struct Answers {
    pub admin: Value,
    pub tenant: Value,
    pub viewer: Value,
}

fn binding(kind: &str, name: &str, role: &str, case: &Case, account: &str) -> Value {
    json!({
        "apiVersion": api_version("Role"), "kind": kind, "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": case.name}],
    })
}

async fn account(case: &Case, name: &str, role: &str, readable: &str) -> String {
    case.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}))
        .await;
    case.create(binding("RoleBinding", name, role, case, name)).await;
    let kubeconfig = case.stack.plane.kubeconfig_for(&case.name, name).await;
    let api = Api::connect(&kubeconfig).await;
    until("the roles in force", async || {
        api.list("RayJob", &case.name).await?;
        api.get(readable).await
    })
    .await;
    format!("--kubeconfig={}", kubeconfig.display())
}

impl<'a> Callers<'a> {
    pub async fn new(case: &'a Case) -> Self {
        let role = "rayquota-view-queues";
        case.create_global(binding("ClusterRoleBinding", &case.name, role, case, "viewer")).await;
        let tenant = account(case, "tenant", "edit", &collection("Pod", &case.name)).await;
        let viewer = account(case, "viewer", "view", &collection("ClusterQueue", "")).await;
        Self { case, tenant, viewer }
    }

    /// Runs a command in the namespace. `caller` is a flag, or empty for the admin.
    pub async fn run(&self, caller: &str, command: &str) -> (bool, String) {
        let line = format!("{command} -n {} {caller}", self.case.name);
        self.case.stack.rayquota(&Vec::from_iter(line.split_whitespace())).await
    }

    /// Waits until the caller's table has all these parts, on however many lines.
    pub async fn is_told(&self, caller: &str, command: &str, parts: &[&str]) -> String {
        until(&format!("{command}: {parts:?}"), async || {
            let printed = self.run(caller, command).await.1;
            let words = Vec::from_iter(printed.split_whitespace()).join(" ");
            if parts.iter().all(|part| words.contains(part)) { Ok(words) } else { Err(printed) }
        })
        .await
    }

    async fn entry(&self, caller: &str, object: &str) -> Result<Value, String> {
        let (is_sound, printed) =
            self.run(caller, &format!("status {object} --check -o json")).await;
        // Notes follow the report.
        match serde_json::Deserializer::from_str(&printed).into_iter::<Value>().next() {
            Some(Ok(mut report)) if is_sound => Ok(report["objects"][0].take()),
            _ => Err(printed),
        }
    }

    /// Waits until the admin's entry for the object `is_ready`, and the users are told nothing else.
    pub async fn agree(&self, object: &str, is_ready: impl Fn(&Value) -> bool) -> Answers {
        until(&format!("one answer about {object}"), async || {
            let admin = self.entry("", object).await?;
            if !is_ready(&admin) {
                return Err(admin.to_string());
            }
            let (tenant, viewer) = tokio::try_join!(
                self.entry(&self.tenant, object),
                self.entry(&self.viewer, object)
            )?;
            for user in [&tenant, &viewer] {
                if let Some(key) = contradiction(&admin, user) {
                    return Err(format!("{key} differs:\n{admin}\n{user}"));
                }
            }
            Ok(Answers { admin, tenant, viewer })
        })
        .await
    }
}

fn contradiction(admin: &Value, user: &Value) -> Option<&'static str> {
    if let Some(key) = FACTS.into_iter().find(|key| admin[key] != user[key]) {
        return Some(key);
    }
    let (truth, wait) = (&admin["wait"], &user["wait"]);
    let is_named_by_admin = |holder: &Value| {
        text(&holder["object"]).is_empty() || items(&truth["holders"]).contains(holder)
    };
    if !items(&wait["holders"]).iter().all(is_named_by_admin) {
        return Some("holders");
    }
    if wait["verdict"] == "unknown" && truth["verdict"] != "unknown" {
        let says_so = wait["advice"].to_string().contains("you may not read");
        return if says_so { None } else { Some("advice") };
    }
    if wait["verdict"] != truth["verdict"] || wait["short"] != truth["short"] {
        return Some("wait");
    }
    if user["reason"] == admin["reason"] { None } else { Some("reason") }
}

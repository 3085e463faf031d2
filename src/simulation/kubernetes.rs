//! The Job controller and the garbage collector, as far as Ray objects meet them.

use serde_json::{Value, json};

use super::server::{Actor, Key, Server, key_of};
use crate::support::stand_in::{
    Op, Scene, has_condition, has_finalizer, is_owned_by, is_terminating, name, owned,
    set_finalizer, set_status,
};

pub const FOREGROUND: &str = "foregroundDeletion";
pub const ORPHAN: &str = "orphan";

pub fn run_job(scene: &Scene, job: &Value) -> Vec<Op> {
    let pods: Vec<&Value> =
        scene.all("Pod").filter(|pod| is_owned_by(pod, job) && !is_terminating(pod)).collect();
    if is_terminating(job) || has_condition(job, "Complete") {
        Vec::new()
    } else if pods.iter().any(|pod| pod["status"]["phase"] == "Succeeded") {
        set_status(job, &json!({"conditions": [{"type": "Complete", "status": "True"}]}))
    } else if job["spec"]["suspend"] == true {
        pods.into_iter().cloned().map(Op::Delete).collect()
    } else if pods.is_empty()
        && !(job["spec"]["backoffLimit"] == 0 && scene.all("Pod").any(|pod| is_owned_by(pod, job)))
    {
        let pod = format!("{}-{}", name(job), scene.now.as_millisecond());
        vec![Op::Create(owned(job, "v1", "Pod", &pod, &job["spec"]["template"]))]
    } else {
        Vec::new()
    }
}

/// One step for one object, so that others can act in between.
pub fn collect_garbage(server: &mut Server, key: &Key) {
    let Some(object) = server.objects.get(key) else { return };
    let dependents = || server.objects.values().filter(|other| is_owned_by(other, object));
    let blocks = |dependent: &Value| {
        dependent["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] == true
    };
    let finalizer =
        [ORPHAN, FOREGROUND].into_iter().find(|finalizer| has_finalizer(object, finalizer));
    let next = dependents()
        .find(|dependent| finalizer == Some(ORPHAN) || !is_terminating(dependent))
        .map(key_of);
    match (finalizer, next) {
        (Some(ORPHAN), Some(dependent)) => drop(server.patch(
            &dependent,
            &json!({"metadata": {"ownerReferences": null}}),
            Actor::System,
        )),
        (Some(_), Some(dependent)) => server.delete(&dependent, Some(FOREGROUND), Actor::System),
        (Some(finalizer), None) if !dependents().any(blocks) => {
            set_finalizer(object, finalizer, false)
                .into_iter()
                .for_each(|op| server.perform(op, &Default::default()));
        }
        _ if object["metadata"]["ownerReferences"][0].is_object()
            && server.owner_of(object).is_none() =>
        {
            server.delete(key, None, Actor::System)
        }
        _ => {}
    }
}
